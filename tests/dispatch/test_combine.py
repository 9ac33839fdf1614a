"""Combine, and the whole MoE layer."""

from pathlib import Path

import numpy as np
import pytest
from moe_cases import (
    BFLOAT16,
    assert_combined,
    assert_exact,
    combine_call,
    elastic_info,
    make_call,
    open_group,
)

from sqekit import dispatch

GRANITE = Path(__file__).parents[2] / "examples" / "data" / "granite-layer12.npz"
KERNELS = pytest.mark.parametrize("comm_alg", ["fullmesh_v2", "double_plane", "sdma_only"])


def expert(ids, rows):
    """A function that tells experts, rows and columns apart."""
    return (np.roll(rows, 1, axis=-1) * (ids[..., None] / 16 - 1) + ids[..., None] / 64).astype(np.float16)


@KERNELS
def test_a_layer_on_the_granite_input_equals_the_dense_computation(comm_alg):
    with np.load(GRANITE) as data:
        x, ids, weights = data["x"], data["expert_ids"], data["expert_scales"]
    with dispatch.Group(ep_world_size=4, moe_expert_num=32, comm_alg=comm_alg) as group:
        outputs = group.dispatch(x, ids, expert_scales=weights)
        assert_exact(outputs, {"xs": x, "expert_ids": ids, "expert_scales": weights, "moe_expert_num": 32})
        results = [
            expert(np.repeat(8 * rank + np.arange(8), output.expert_token_nums), output.expand_x)
            for rank, output in enumerate(outputs)
        ]
        triples = [output.assist_info_for_combine for output in outputs]
        y = group.combine(results, ids, triples, [output.ep_recv_counts for output in outputs], weights)
        assert group.world.findings == []

    dense = np.zeros(x.shape, np.float32)
    for k in range(8):
        dense += weights[:, :, k, None] * expert(ids[:, :, k], x)
    assert np.stack(y).tobytes() == dense.astype(np.float16).tobytes()


@pytest.mark.parametrize("by_kernel", [False, True])
def test_each_kind_of_expert_by_worked_example(by_kernel):
    def rows(*values):
        return np.repeat(np.float16(values)[:, None], 1024, axis=1)

    # Rank 0 is shared; rank 1 has routed expert 0. Ids 1, 2 and 3 are a zero, a copy and a constant expert.
    call = {
        "expand_x": [rows(100, 200), rows(8)],
        "expert_ids": [[[0, 1, 2, 3]], [[3, 2, 1, 0]]],
        "assist_info_for_combine": [[[0, 0, 4], [1, 0, 4]], [[0, 0, 0]]],
        "ep_send_counts": [[1, 2], [1, 1]],
        "expert_scales": [[[0.5, 9, 2, 0.25]], [[1, 3, 9, 9]]],
        "x_active_mask": [[[True] * 4], [[True, True, True, False]]],
        "ori_x": [rows(3), rows(5)],
        "shared_expert_x": [rows(1000), rows(-1000)],
        "const_expert_alpha_1": [np.float16([2])] * 2,
        "const_expert_alpha_2": [np.float16([10])] * 2,
        "const_expert_v": [rows(7)] * 2,
    }
    attributes = {"moe_expert_num": 1, "shared_expert_rank_num": 1}
    attributes |= {"zero_expert_num": 1, "copy_expert_num": 1, "const_expert_num": 1}
    with dispatch.Group(ep_world_size=2, cores=2, **attributes) as group:
        results = (group.combine if by_kernel else dispatch.reference.combine)(**call, **attributes)
    assert results[0].tolist() == rows(4 + 6 + 0.25 * 76 + 100 + 1000).tolist()
    assert results[1].tolist() == rows(80 + 15 + 200 - 1000).tolist()


@KERNELS
def test_special_experts_keep_their_ids_after_a_scale_down(comm_alg):
    """Of 4 routed experts 2 remain. Id 4 is still the zero expert, and 5 the copy expert."""
    call = make_call(ranks=4, batch=1, comm_alg=comm_alg, elastic_info=elastic_info(4, [3, 1], 2))
    call |= {"expert_ids": [[[4, 5, 1]]] * 4, "zero_expert_num": 1, "copy_expert_num": 1}
    with open_group(call) as group:
        outputs = group.dispatch(**call)
        assert [len(output.expand_x) for output in outputs] == [0, 2, 0, 0]
        back = combine_call(call, outputs) | {
            "expand_x": [output.expand_x for output in outputs],
            "expert_scales": [[[100, 1, 2]]] * 4,
            "ori_x": [-x for x in call["xs"]],
        }
        results = group.combine(**back)
    assert_combined(results, back)
    assert [results[pe].tolist() for pe in (1, 3)] == [call["xs"][pe].tolist() for pe in (1, 3)]


def test_a_group_for_quantised_tokens_still_combines():
    call = make_call()
    back = combine_call(call, dispatch.reference.dispatch(**call))
    with open_group(call, x_dtype="hifloat8", scales_dtype="float32") as group:
        assert_combined(group.combine(**back), back)


def test_the_sum_is_rounded_once():
    call = make_call(batch=1, top_k=4)
    back = combine_call(call, outputs := dispatch.reference.dispatch(**call))
    back["expand_x"] = [
        np.where(out.assist_info_for_combine[:, 2:] == 0, 2048, np.ones(1024)).astype("f2") for out in outputs
    ]
    with open_group(call) as group:
        assert set(np.ravel(group.combine(**back))) == {
            2052
        }  # 2051 is a tie; float16 steps would stay at 2048


@KERNELS
@pytest.mark.parametrize(
    "options",
    [
        {"dtype": BFLOAT16, "hidden": 8191},
        {"hidden": 1200, "weighted": True, "x_active_mask": np.arange(4) < [[4], [0], [2], [1]]},
        {"weighted": True, "shared_expert_num": 2, "shared_expert_rank_num": 2},
        {"batch": [0, 5, 1, 40], "global_bs": 160, "allow_small": True},
        {"moe_expert_num": 8, "elastic_info": elastic_info(4, [3, 1], 4)},
    ],
    ids=["wide", "masked", "shared", "unequal", "scaled_down"],
)
def test_combine_matches_the_reference(comm_alg, options):
    call = make_call(ranks=4, comm_alg=comm_alg, **options)
    with open_group(call) as group:
        back = combine_call(call, group.dispatch(**call))
        assert_combined(group.combine(**back), back)
        assert group.world.findings == []


@KERNELS
@pytest.mark.parametrize("seed", range(3))
def test_a_rank_that_awaits_no_row_cannot_lap_its_peers(comm_alg, seed):
    made = []
    for index in range(6):
        call = make_call(index, comm_alg=comm_alg, x_active_mask=[None, np.zeros(4, bool)])
        made.append(combine_call(call, dispatch.reference.dispatch(**call), index))
    with open_group(call, seed=seed) as group:
        for pending, back in [(group.queue_combine(**back), back) for back in made]:
            assert_combined(pending.result(), back)
        assert group.world.findings == []


def test_the_operators_padded_outputs_and_empty_weights_are_accepted():
    call = make_call()
    back = combine_call(call, dispatch.reference.dispatch(**call))
    padded = {
        "expand_x": [np.pad(rows, [(0, 5), (0, 0)]) for rows in back["expand_x"]],
        "assist_info_for_combine": [np.pad(t.ravel(), (0, 999)) for t in back["assist_info_for_combine"]],
        "expert_scales": [np.empty(0, np.float32)] * 2,
        "tp_send_counts": [None, None],
        "expand_scales": None,
    }
    with open_group(call) as group:
        assert_combined(group.combine(**back | padded), back)
