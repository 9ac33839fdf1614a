"""Illegal input is refused before launch, with the rank, token or number at fault and what is allowed."""

import re

import ml_dtypes
import numpy as np
import pytest
from moe_cases import BFLOAT16, check_dispatch, combine_call, elastic_info, make_call, open_group

from sqekit import device_model, dispatch

F4, FP8 = np.float32, ml_dtypes.float8_e4m3fn


def ids_with(token, row):
    ids = make_call()["expert_ids"]
    ids[1] = ids[1].astype(np.int64)
    ids[1][token] = row
    return {"expert_ids": ids}


def xs(*shapes, dtype=np.float16):
    return {"xs": [np.zeros(shape, dtype) for shape in shapes]}


def elastic(*info):
    return {"ranks": 4, "elastic_info": np.array(info)}


REFUSALS = [
    ({"ranks": 1}, "ep_world_size is 1; allowed: 2 to 1024"),
    ({"ep_world_size": 1025}, "ep_world_size is 1025; allowed: 2 to 1024"),
    ({"ep_world_size": 4}, "expert_ids has 2 entries; it must hold one tensor for each of the 4 ranks"),
    ({"moe_expert_num": 2050}, "moe_expert_num is 2050; allowed: 1 to 2048"),
    ({"moe_expert_num": 5}, "moe_expert_num is 5; allowed: a multiple of the 2 routed ranks"),
    ({"moe_expert_num": 4.0}, "moe_expert_num is 4.0; it must be an integer"),
    (
        {"ranks": 3, "moe_expert_num": 2048, "shared_expert_rank_num": 2},
        "per rank is 6144; allowed: 1 to 4096",
    ),
    ({"zero_expert_num": -1}, "zero_expert_num is -1; allowed: 0 to"),
    ({"shared_expert_num": 5}, "shared_expert_num is 5; allowed: 0 to 4"),
    ({"shared_expert_num": 2}, "shared_expert_num is 2; allowed: 0 to 1 (as there is no shared rank)"),
    ({"shared_expert_rank_num": 2}, "shared_expert_rank_num is 2; allowed: 0 to 1"),
    ({"shared_expert_rank_num": 1, "shared_expert_num": 0}, "a multiple of shared_expert_num, 0"),
    ({"ranks": 4, "shared_expert_rank_num": 3, "shared_expert_num": 2}, "a multiple of shared_expert_num, 2"),
    ({"group_ep": ""}, "the length of group_ep is 0; allowed: 1 to 127"),
    ({"group_ep": None}, "group_ep is None; it must be the group's name"),
    ({"cores": 2.0}, "cores is 2.0; it must be an integer"),
    ({"window_bytes": 2e8}, "window_bytes is 200000000.0; it must be an integer"),
    ({"tp_world_size": 2}, "tp_world_size is 2; allowed: 0 to 1"),
    ({"expert_shard_type": 1}, "expert_shard_type is 1; allowed: 0"),
    ({"expert_token_nums_type": 2}, "expert_token_nums_type is 2; allowed: 0 to 1"),
    ({"comm_alg": "hierarchy"}, "comm_alg is 'hierarchy'; allowed: fullmesh_v2, double_plane, sdma_only"),
    ({"receive": "fast"}, "receive is 'fast'; allowed: batched, per_fragment"),
    ({"cores": 57}, "cores is 57; allowed: 1 to 56"),
    ({"cores": 1, "batch": 33}, "the kernel needs 2"),
    ({"batch": 513}, "rank 0: the number of tokens is 513; allowed: 1 to 512"),
    ({"batch": [4, 0]}, "rank 1: the number of tokens is 0; allowed: 1 to 512 (mask a token out"),
    (
        {"batch": [4, 5]},
        "rank 1: 5 tokens, but global_bs=0 means 4 on each rank; these batches need global_bs=10",
    ),
    ({"batch": [4, 3]}, "these batches need global_bs=8"),
    ({"global_bs": 6}, "rank 0: 4 tokens, but global_bs=6 means 3"),
    ({"global_bs": 9}, "global_bs is 9; allowed: 0 or a multiple of ep_world_size, 2"),
    ({"global_bs": 1026}, "global_bs is 1026; allowed: 0 to 1024"),
    ({"hidden": 1023}, "hidden size is 1023; allowed: 1024 to 8192 (allow_small=True lifts the minimum)"),
    ({"hidden": 8193, "allow_small": True}, "hidden size is 8193; allowed: 1 to 8192"),
    ({"top_k": 33, "experts": 64}, "top-k of expert_ids is 33; allowed: 1 to 32"),
    ({"top_k": 3, "moe_expert_num": 2}, "top-k of expert_ids is 3; allowed: 1 to 2"),
    (xs((4, 1024), (4, 1056)), "rank 1: the hidden size is 1056, but 1024 on rank 0"),
    (xs((4, 1024), (3, 1024)), "rank 1: x has shape (3, 1024); expected (4, hidden)"),
    (xs((4, 1024), (4, 1024), dtype=F4), "x in quant_mode 0 is float32; allowed: float16, bfloat16"),
    (xs((4, 1024), (4, 1024), dtype=np.float64), "rank 0: the type of x is float64"),
    (
        xs((4, 1024), (4, 1024), dtype=np.uint8),
        "rank 0: x holds raw uint8 elements; name their type with x_dtype",
    ),
    ({"xs": [np.zeros((4, 1024), np.float16), None]}, "rank 1: x is missing"),
    (
        {"xs": [np.zeros((4, 1024), t) for t in (np.float16, BFLOAT16)]},
        "rank 1: the type of x is bfloat16, but",
    ),
    ({"xs": 5}, "x must hold one tensor for each rank"),
    (xs((4, 1024), (4, 1024), dtype=np.int16), "x holds raw int16 elements; name their type with x_dtype"),
    (
        {"xs": np.full((2, 4, 1024), 0x21, np.uint8).view("V1"), "x_dtype": "e2m1"},
        "rank 0: x has bytes that are not one e2m1 code; give packed pairs as uint8",
    ),
    (
        {"dtype": FP8, "scales": np.ones((2, 4, 8), F4), "scales_dtype": "e8m0"},
        "rank 0: scales is float32, but scales_dtype says e8m0",
    ),
    ({"x_dtype": "e4m3"}, "x is float16, but x_dtype says e4m3"),
    ({"expert_ids": [[[0, 1], [2]]] * 2}, "rank 0: expert_ids is not a rectangular array"),
    ({"expert_ids": np.zeros((2, 4, 2))}, "rank 0: expert_ids is float64; expected integers"),
    (ids_with(2, [0, 4]), "rank 1: token 2 names expert 4; allowed: 0 to 3, or -1 for none"),
    (ids_with(0, [-2, 1]), "rank 1: token 0 names expert -2"),
    (ids_with(3, [2**32, 1]), "rank 1: token 3 names expert 4294967296"),
    (ids_with(2, [3, 3]), "rank 1: token 2 names expert 3 twice"),
    (
        {"x_active_mask": [None, [True, False, True, True]]},
        "rank 1: x_active_mask is True at token 2 after a False",
    ),
    ({"x_active_mask": np.ones((2, 4, 3), bool)}, "x_active_mask has shape (4, 3); expected (4, 2)"),
    ({"x_active_mask": np.ones((2, 4), int)}, "x_active_mask is int64; expected bool"),
    ({"expert_scales": np.ones((2, 4), F4)}, "rank 0: expert_scales has shape (4,); expected (4, 2)"),
    ({"expert_scales": [np.ones((4, 2), F4), None]}, "rank 1: expert_scales is missing"),
    ({"performance_info": np.zeros((2, 3), int)}, "performance_info has shape (3,); expected (2"),
    ({"quant_mode": 6}, "quant_mode is 6; allowed: 0 to 5"),
    ({"y_dtype": "int8"}, "y_dtype in quant_mode 0 is int8; allowed: float16, hifloat8"),
    ({"y_dtype": "fp9"}, "y_dtype is fp9; the known types are"),
    ({"quant_mode": 3}, "y_dtype in quant_mode 3 is int8; allowed: e4m3, e5m2"),
    ({"quant_mode": 5, "y_dtype": "e2m1"}, "y_dtype in quant_mode 5 is e2m1"),
    ({"quant_mode": 4, "y_dtype": "e2m1", "hidden": 1025}, "e2m1 packs two per byte"),
    ({"quant_mode": 1}, "scales is missing; quant_mode 1 to int8 takes (1,) or (1024,) or (4, 1024)"),
    ({"quant_mode": 1, "y_dtype": "hifloat8", "scales": np.ones(1024, F4)}, "to hifloat8 takes (1,)"),
    ({"quant_mode": 2, "scales": np.ones(1024, F4)}, "quant_mode 2 to int8 takes None or (4, 1024)"),
    ({"quant_mode": 1, "experts": 2, "scales": np.ones((2, 1024), F4)}, "a row per rank or a row per expert"),
    ({"quant_mode": 4, "y_dtype": "e4m3", "scales": np.ones(1, F4)}, "quant_mode 4 to e4m3 takes None"),
    ({"scales": np.ones((2, 4, 1), F4)}, "quant_mode 0 to float16 takes None"),
    ({"dtype": FP8}, "scales is missing; an x of e4m3 needs (tokens, c)"),
    ({"dtype": FP8, "scales": np.ones((2, 4, 1025), F4)}, "with c from 1 to 1024"),
    ({"dtype": FP8, "scales": np.ones((2, 3, 8), F4)}, "rank 0: scales has shape (3, 8); expected (4, c)"),
    ({"dtype": FP8, "quant_mode": 2}, "x in quant_mode 2 is e4m3"),
    ({"dtype": ml_dtypes.float4_e2m1fn, "scales": np.ones((2, 4, 8), F4)}, "is float32; allowed: e8m0"),
    ({"comm_alg": "double_plane", "quant_mode": 2}, "moves float16 or bfloat16 only"),
    ({"comm_alg": "sdma_only", "profile": "a5"}, "which profile a5 cannot; use a2 or a3"),
    (elastic(1, 2, 0, 2), "elastic_info has shape (4,); 4 ranks need (12,)"),
    (
        elastic(1, 2, 0, 4, 0, 1, -1, -1, 0, 1, -1, -1),
        "elastic_info: the number of experts per rank is 2; allowed: 1",
    ),
    (elastic(1, 2, 2, 2, 0, 1, -1, -1, 0, 1, -1, -1), "a routed rank must remain"),
    (elastic(1, 2, 0, 2, 0, -1, 1, -1, 0, 1, -1, -1), "old_to_new[1] is -1; allowed: 1"),
    (elastic(1, 2, 0, 2, 0, 1, -1, -1, 0, 0, -1, -1), "new_to_old names rank 0 twice"),
    (elastic(1, 2, 0, 2, 0, 1, -1, -1, 0, 4, -1, -1), "new_to_old[1] is 4; allowed: 0 to 3"),
    (elastic(*elastic_info(4, [0, 1], 2)), "the 2 routed experts that remain after scale-down"),
    ({"elastic_info": [[0] * 8, [1] * 8]}, "rank 1: elastic_info differs"),
    (
        {"profile": device_model.profile("a5", ub_bytes=8192)},
        "sending a row needs 9216 bytes of UB; a core has 8192",
    ),
    (
        {"hidden": 8192, "experts": 512, "profile": device_model.profile("a5", ub_bytes=40960)},
        "receiving one record",
    ),
    ({"profile": device_model.profile("a5", memory_bytes=1 << 22), "batch": 512}, "not enough device memory"),
]


@pytest.mark.parametrize(("options", "message"), REFUSALS, ids=[message[:50] for _, message in REFUSALS])
def test_refused(options, message):
    with pytest.raises(dispatch.InputError, match=re.escape(message)):
        dispatch.run(**make_call(**options))


def test_expert_ids_must_fit_32_bits():
    with pytest.raises(dispatch.InputError, match="special ones included, is 2147483648"):
        dispatch.run(**make_call(), zero_expert_num=2**31 - 4)


def test_a_misspelt_argument_gets_a_suggestion():
    with pytest.raises(TypeError, match="did you mean 'quant_mode'"):
        dispatch.run(**make_call(), quantmode=2)
    with pytest.raises(TypeError, match="no ep_rank_id: one call serves all ranks"):
        dispatch.run(**make_call(), ep_rank_id=0)


def test_a_window_one_byte_short_is_refused_and_an_exact_one_is_enough():
    call = make_call(batch=32)
    call["expert_ids"] = [np.tile([2, 3], (32, 1))] * 2  # the last section fills up
    needed = 2 * 32 * (4 * 2560 + 2 * 2560) + 2048
    with pytest.raises(dispatch.InputError, match=f"the window has {needed - 1} bytes.* need {needed}"):
        dispatch.run(**call, window_bytes=needed - 1)
    with open_group(call, window_bytes=needed) as group:
        for _ in range(2):
            assert group.dispatch(**call)[1].ep_recv_counts.tolist() == [32, 64, 96, 128]


def test_a_window_beyond_4_gib_does_not_wrap():
    call = make_call(batch=2, hidden=8192, experts=512, global_bs=1024)
    call["expert_ids"] = [[[255, 511], [0, 256]]] * 2
    with pytest.raises(dispatch.InputError, match="need 9431943168"):
        dispatch.run(**call, window_bytes=9431943168 % 2**32)
    check_dispatch(call)


def test_padding_rows_that_repeat_an_expert_are_refused_unless_masked():
    call = make_call(top_k=4)
    call["expert_ids"][1][2:] = 0
    with pytest.raises(
        dispatch.InputError, match=re.escape("rank 1: token 2 names expert 0 twice, in [0, 0, 0, 0]")
    ):
        dispatch.run(**call)
    check_dispatch(call | {"x_active_mask": [None, np.arange(4) < 2]})


@pytest.mark.parametrize("hidden", [1, 4, 239])
def test_small_shapes_on_request(hidden):
    check_dispatch(make_call(hidden=hidden, quant_mode=2, allow_small=True))


def bad_combines():
    call = make_call()
    back = combine_call(call, dispatch.reference.dispatch(**call))
    rows, triples, counts = (back[name] for name in ("expand_x", "assist_info_for_combine", "ep_send_counts"))
    for change, message in [
        (
            {"expand_x": [row.astype(np.int8) for row in rows]},
            "expand_x is int8; combine takes float16 or bfloat16",
        ),
        (
            {"expand_x": [rows[0], rows[1].view(np.uint16)], "x_dtype": "float16"},
            "rank 1: expand_x is uint16; combine takes float16 or bfloat16",
        ),
        ({"tp_send_counts": [[1], [1]]}, "tp_send_counts must be None"),
        ({"expand_scales": [[1.0], None]}, "expand_scales must be None; give the weights as expert_scales"),
        ({"expand_x": [rows[0], rows[1][:-1]]}, "rank 1: ep_send_counts ends at"),
        ({"ep_send_counts": [counts[0][::-1], counts[1]]}, "it must be dispatch's ep_recv_counts"),
        (
            {"ep_send_counts": [counts[0], counts[1][:2]]},
            "rank 1: ep_send_counts has shape (2,); expected (4",
        ),
        ({"assist_info_for_combine": [triples[0], triples[1] + [0, 4, 0]]}, "rank 1: row 0 has the triple"),
        (
            {"x_active_mask": [None, np.arange(4) < 3]},
            "rank 1: slot 0 of token 3 awaits 0 row and would get 1",
        ),
        ({"copy_expert_num": 1}, "ori_x is missing"),
        ({"const_expert_num": 1, "ori_x": call["xs"]}, "const_expert_alpha_1 is missing"),
        ({"shared_expert_x": np.zeros((2, 4, 1024), F4)}, "shared_expert_x is float32; expected float16"),
        ({"comm_quant_mode": 2}, "int8 in transit is not modelled"),
    ]:
        yield pytest.param(back | change, message, id=message[:50])


@pytest.mark.parametrize(("call", "message"), list(bad_combines()))
def test_combine_refused(call, message):
    with open_group(make_call()) as group, pytest.raises(dispatch.InputError, match=re.escape(message)):
        group.combine(**call)
