"""The full-mesh kernel is bit-exact against the reference, with no finding, across the operator's range."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from moe_cases import (
    BFLOAT16,
    assert_combined,
    assert_exact,
    check_dispatch,
    combine_call,
    elastic_info,
    make_call,
    open_group,
    tokens,
)

from sqekit import device_model, dispatch

LOOPS = pytest.mark.parametrize("receive", ["batched", "per_fragment"])
PATHS = pytest.mark.parametrize("max_batch", [32, 33], ids=["serial", "non_serial"])
# quant_mode, y_dtype, and the form of `scales`
QUANTISATIONS = [
    *[(0, None, None), (0, "hifloat8", None), (1, "hifloat8", "one")],
    *[(1, "int8", form) for form in ("one", "row", "table")],
    *[(2, name, form) for name in ("int8", "e4m3", "e5m2") for form in (None, "table")],
    *[(3, name, form) for name in ("e4m3", "e5m2") for form in (None, "table")],
    *[(4, name, None) for name in ("e4m3", "e5m2", "e2m1", "e1m2")],
    *[(5, name, None) for name in ("e4m3", "e5m2")],
]


def quantised(call, mode, y_dtype, form, table_rows):
    hidden, random = call["xs"][0].shape[1], np.random.default_rng(1)
    shape = {"one": (1,), "row": (hidden,), "table": (table_rows, hidden)}.get(form)
    scales = shape and [random.random(shape, np.float32) + 0.5 for _ in call["xs"]]
    return call | {"quant_mode": mode, "y_dtype": y_dtype, "scales": scales}


@LOOPS
@PATHS
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("shared_experts", "shared_ranks"), [(0, 0), (1, 1), (1, 3), (2, 4)])
@pytest.mark.parametrize("nums_type", [0, 1])
def test_paths_experts_and_weights(receive, max_batch, weighted, shared_experts, shared_ranks, nums_type):
    shape = {"ranks": 5, "batch": [7, 1, 9, 4, 6], "top_k": 3, "experts": 20, "global_bs": 5 * max_batch}
    shared = {"shared_expert_num": shared_experts, "shared_expert_rank_num": shared_ranks}
    call = make_call(**shape, **shared, weighted=weighted, expert_token_nums_type=nums_type)
    check_dispatch(call, receive=receive, shared_expert_num=shared_experts, cores=6)


@LOOPS
@PATHS
@pytest.mark.parametrize(("mode", "y_dtype", "form"), QUANTISATIONS)
def test_every_quantisation_with_an_unaligned_hidden_size(receive, max_batch, mode, y_dtype, form):
    hidden, dtype = 1062 if y_dtype in ("e2m1", "e1m2") else 1061, BFLOAT16 if max_batch == 32 else np.float16
    shared = {"shared_expert_num": 2, "shared_expert_rank_num": 2}
    call = make_call(ranks=4, hidden=hidden, dtype=dtype, weighted=True, global_bs=4 * max_batch, **shared)
    call["xs"][1][2] = 0
    check_dispatch(quantised(call, mode, y_dtype, form, 6), receive=receive)


@pytest.mark.parametrize(
    ("x_dtype", "scales_dtype", "columns"),
    [
        ("hifloat8", "float32", 1),
        ("e4m3", "float32", 9),
        ("e4m3", "e8m0", 33),
        ("e5m2", "float32", 8192),  # larger on the wire than two bytes per element
        ("e5m2", "e8m0", 7),
        ("e2m1", "e8m0", 256),
        ("e1m2", "e8m0", 3),
    ],
)
def test_quantised_input_passes_through_with_its_scales(x_dtype, scales_dtype, columns):
    random, width = np.random.default_rng(0), 4096 if x_dtype in ("e2m1", "e1m2") else 8192
    call = make_call(weighted=True, x_dtype=x_dtype, scales_dtype=scales_dtype)
    call["xs"] = random.integers(0, 256, (2, 4, width), np.uint8)
    call["scales"] = random.integers(0, 256, (2, 4, columns)).astype("u1" if scales_dtype == "e8m0" else "f4")
    check_dispatch(call)
    output = dispatch.run(**call, cores=2)[1]
    source, token, _ = output.assist_info_for_combine.T
    assert output.expand_x.tobytes() == call["xs"][source, token].tobytes()
    assert output.dynamic_scales.tobytes() == call["scales"][source, token].tobytes()


def test_unpacked_float4_is_packed():
    x = np.resize(np.float32([0.5, -6]), (2, 1, 1024)).astype(ml_dtypes.float4_e2m1fn)
    scales = np.ones((2, 1, 32), ml_dtypes.float8_e8m0fnu)
    output = dispatch.run(x, [[[0]], [[0]]], moe_expert_num=2, scales=scales, cores=2)[0]
    assert output.expand_x.tolist() == [[0xF1] * 512] * 2


@pytest.mark.parametrize("hidden", [1024, 1025, 1183, 1184, 1185, 1199, 1200, 1201, 8191, 8192])
def test_hidden_sizes_around_block_boundaries(hidden):
    check_dispatch(make_call(hidden=hidden, weighted=True))


@PATHS
@pytest.mark.parametrize("mask_axes", [1, 2])
def test_masks_and_special_experts(max_batch, mask_axes):
    special = {"zero_expert_num": 1, "copy_expert_num": 2, "const_expert_num": 1}
    call = make_call(
        ranks=3, batch=9, shared_expert_rank_num=1, weighted=True, global_bs=3 * max_batch, **special
    )
    masks = (
        np.arange(9) < [[9], [0], [4]] if mask_axes == 1 else np.random.default_rng(0).random((3, 9, 2)) < 0.5
    )
    check_dispatch(call | {"x_active_mask": masks})


def test_minus_one_is_no_expert():
    call = make_call(ranks=3, shared_expert_rank_num=1)
    call["expert_ids"][0][1] = -1
    check_dispatch(call)
    assert dispatch.run(**call)[0].expert_token_nums.tolist() == [12]


@PATHS
@pytest.mark.parametrize("batches", [[0, 3, 2], [0, 0, 0]], ids=["empty_sender", "all_empty"])
@pytest.mark.parametrize("comm_alg", ["fullmesh_v2", "sdma_only"])
def test_empty_ranks_still_take_part(max_batch, batches, comm_alg):
    call = make_call(
        ranks=3, batch=batches, experts=6, weighted=True, global_bs=3 * max_batch, comm_alg=comm_alg
    )
    call["expert_ids"] = [np.tile([0, 3], (batch, 1)) for batch in batches]  # and rank 2 receives nothing
    check_dispatch(call, allow_small=True)


@pytest.mark.parametrize(
    ("shared_ranks", "kept", "shared_ranks_kept"),
    [(0, [0, 1, 6, 7], 0), (0, [5, 2, 7], 0), (0, [3], 0), (2, [1, 4, 6], 1), (2, [2, 3], 0)],
)
def test_scale_down(shared_ranks, kept, shared_ranks_kept):
    experts = 2 * (len(kept) - shared_ranks_kept)
    call = make_call(ranks=8, experts=experts, weighted=True, shared_expert_rank_num=shared_ranks)
    call["moe_expert_num"] = 2 * (8 - shared_ranks)
    call["elastic_info"] = elastic_info(8, kept, experts, shared_ranks_kept)
    call["xs"] = [x if pe in kept else None for pe, x in enumerate(call["xs"])]
    check_dispatch(call)
    outputs = dispatch.run(**call, cores=2)
    assert [pe for pe, output in enumerate(outputs) if len(output.ep_recv_counts)] == sorted(kept)
    assert {source for out in outputs for source in out.assist_info_for_combine[:, 0]} == set(
        range(len(kept))
    )


def test_elastic_info_that_is_off_changes_no_output():
    call = make_call(ranks=4, experts=8)
    assert_exact(dispatch.run(**call, elastic_info=np.zeros(12, np.int32), cores=3), call)


@LOOPS
@PATHS
def test_the_most_fragments(receive, max_batch):
    shape = {"ranks": 4, "batch": 8, "top_k": 32, "experts": 2048, "global_bs": 4 * max_batch}
    call = make_call(**shape, shared_expert_rank_num=2)
    assert len(dispatch.reference.dispatch(**call)[3].ep_recv_counts) == 4096
    check_dispatch(call, receive=receive, cores=16, profile="a3")


@pytest.mark.parametrize("comm_alg", ["fullmesh_v2", "sdma_only"])
def test_more_ranks_than_a_profile_has_cores_or_channels(comm_alg):
    call = make_call(ranks=60, batch=1, top_k=32, experts=56, comm_alg=comm_alg)
    call |= {"shared_expert_num": 4, "shared_expert_rank_num": 4}
    with open_group(call, shared_expert_num=4, cores=3) as group:
        assert_exact(outputs := group.dispatch(**call), call)
        assert_combined(group.combine(**(back := combine_call(call, outputs))), back)
        assert group.world.findings == []


def test_the_largest_batch_and_top_k_on_the_smallest_ub():
    call = make_call(batch=[512, 1], top_k=32, experts=32, weighted=True, global_bs=1024)
    check_dispatch(call | {"x_active_mask": [np.ones((512, 32), bool), None]}, profile="a3", cores=2)


@pytest.mark.parametrize(("fragments", "polls"), [(63, 1), (64, 1), (65, 2)])
def test_a_poll_walks_at_most_64_fragments(fragments, polls):
    """One core sends to itself, so all has landed; three-block records leave room for 84."""
    call = make_call(batch=22, top_k=3, experts=132, quant_mode=2)
    call["expert_ids"] = [np.arange(66).reshape(22, 3)] * 2
    call["x_active_mask"] = [
        ids < limit for ids, limit in zip(call["expert_ids"], (fragments, 0), strict=True)
    ]
    stats = check_dispatch(call, cores=1)
    assert (stats.widest_batch, stats.receive.polls) == (min(fragments, 64), polls)


@pytest.mark.parametrize("weighted", [False, True])
def test_partly_ready_batches(weighted):
    call = make_call(ranks=4, batch=[1, 40, 40, 40], top_k=4, experts=16, global_bs=160, weighted=weighted)
    assert sum(check_dispatch(call, seed=seed, cores=3).partly_ready_batches for seed in range(4)) > 0


@LOOPS
def test_fragments_longer_than_the_buffers(receive):
    call = make_call(batch=40, experts=2, weighted=True)
    stats = check_dispatch(call, receive=receive, profile=device_model.profile("a5", ub_bytes=16384))
    assert stats.batches >= 4 * 40 / 3


@pytest.mark.parametrize("profile", ["a2", "a3", "a5"])
@pytest.mark.parametrize("ranks", [4, 16])
def test_all_cores_of_each_profile(profile, ranks):
    check_dispatch(make_call(ranks=ranks, batch=8, top_k=8, experts=128), profile=profile, cores=None)


@PATHS
@pytest.mark.parametrize("comm_alg", ["fullmesh_v2", "double_plane", "sdma_only"])
def test_the_strictest_reading_of_the_hardware(max_batch, comm_alg):
    strict = {
        "barrier_completes_flush": False,
        "flush_at_kernel_end": False,
        "invalidate_at_kernel_start": False,
    }
    strict |= {"remote_write_needs_fence": True, "event_ids_shared": True}
    shape = {"batch": 12, "experts": 32, "weighted": True, "global_bs": 2 * max_batch, "comm_alg": comm_alg}
    with open_group(make_call(**shape), profile=device_model.profile("a3", **strict)) as group:
        for seed in range(3):
            call = make_call(seed, **shape)
            assert_exact(outputs := group.dispatch(**call), call)
            assert_combined(group.combine(**(back := combine_call(call, outputs))), back)
        assert group.world.findings == []


@st.composite
def legal_calls(draw):
    shared_experts = draw(st.integers(0, 3))
    shared_ranks = shared_experts * draw(st.integers(1, 2))
    routed_ranks, local = draw(st.integers(1 if shared_ranks else 2, 4)), draw(st.sampled_from([1, 2, 5, 17]))
    ranks, experts = shared_ranks + routed_ranks, routed_ranks * local
    special = {f"{kind}_expert_num": draw(st.integers(0, 2)) for kind in ("zero", "copy", "const")}
    batches = draw(st.lists(st.integers(1, 9), min_size=ranks, max_size=ranks))
    top_k = draw(st.integers(1, min(6, experts + sum(special.values()))))
    comm_alg = draw(st.sampled_from(["fullmesh_v2"] * 4 + ["double_plane", "sdma_only"]))
    mode, y_dtype, form = draw(st.sampled_from(QUANTISATIONS[: None if comm_alg == "fullmesh_v2" else 1]))
    hidden = draw(st.integers(1024, 2500))
    call = make_call(
        draw(st.integers(0, 999)),
        batch=batches,
        hidden=hidden + hidden % 2 * (y_dtype in ("e2m1", "e1m2")),
        top_k=top_k,
        experts=experts,
        dtype=draw(st.sampled_from([np.float16, BFLOAT16])),
        weighted=draw(st.booleans()),
        global_bs=ranks * draw(st.sampled_from([max(batches), 33, 512])),
        shared_expert_num=shared_experts,
        shared_expert_rank_num=shared_ranks,
        expert_token_nums_type=draw(st.integers(0, 1)),
        receive=draw(st.sampled_from(["batched", "per_fragment"])),
        comm_alg=comm_alg,
        **special,
    )
    random = np.random.default_rng(draw(st.integers(0, 999)))
    call["x_active_mask"] = [
        (None, np.arange(size) < random.integers(size + 1), random.random((size, top_k)) < 0.6)[
            random.integers(3)
        ]
        for size in batches
    ]
    if draw(st.booleans()):
        call["elastic_info"] = elastic_info(ranks, random.permutation(ranks).tolist(), experts, shared_ranks)
    return quantised(call, mode, y_dtype, form, shared_experts + experts)


@settings(max_examples=120, deadline=None, derandomize=True, database=None)
@given(legal_calls(), st.sampled_from([2, 3, 5, 9]), st.integers(0, 999))
def test_random_legal_configurations_dispatch_and_combine(call, cores, seed):
    with open_group(call, cores=cores, seed=seed) as group:
        assert_exact(outputs := group.dispatch(**call), call)
        random, x = np.random.default_rng(seed), call["xs"][0]
        back = combine_call(call, outputs, seed) | {"ori_x": call["xs"]}
        for name in ("const_expert_alpha_1", "const_expert_alpha_2", "const_expert_v"):
            back[name] = [tokens(random, call["const_expert_num"], x.shape[1], x.dtype) for _ in outputs]
        assert_combined(group.combine(**back), back)
        assert group.world.findings == []
