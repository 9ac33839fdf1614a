"""Made-up dispatch and combine calls, and the assertions that the tests of both share."""

import ml_dtypes
import numpy as np

from sqekit import dispatch
from sqekit.dispatch import reference

BFLOAT16 = ml_dtypes.bfloat16


def tokens(random, batch, hidden, dtype=np.float16):
    sizes = np.exp2(random.integers(-6, 7, (batch, 1)))
    return (random.standard_normal((batch, hidden), np.float32) * sizes).astype(dtype)


def routing(random, batch, top_k, experts):
    return np.argsort(random.random((batch, experts)), axis=1)[:, :top_k].astype(np.int32)


def make_call(
    seed=0, *, ranks=2, batch=4, hidden=1024, top_k=2, experts=4, dtype=np.float16, weighted=False, **more
):
    """Keyword arguments for `dispatch.run`, `Group.dispatch` and the reference. `batch` may be a list."""
    random = np.random.default_rng(seed)
    batches = batch if isinstance(batch, list) else [batch] * ranks
    ids = experts + sum(more.get(f"{kind}_expert_num", 0) for kind in ("zero", "copy", "const"))
    call = {
        "xs": [tokens(random, size, hidden, dtype) for size in batches],
        "expert_ids": [routing(random, size, top_k, ids) for size in batches],
        "moe_expert_num": experts,
    }
    if weighted:
        call["expert_scales"] = [random.random((size, top_k), np.float32) for size in batches]
    return call | more


def open_group(call, **machine):
    attributes = {
        name: call[name] for name in ("moe_expert_num", "shared_expert_rank_num", "comm_alg") if name in call
    }
    return dispatch.Group(ep_world_size=len(call["xs"]), **attributes, **{"cores": 4} | machine)


def assert_exact(outputs, call):
    assert dispatch.differences(outputs, reference.dispatch(**call)) == []


def check_dispatch(call, **machine):
    """Demands the reference's outputs and no finding on a fresh group; returns the stats."""
    with open_group(call, **machine) as group:
        assert_exact(group.dispatch(**call), call)
        assert group.world.findings == []
        return group.stats


def combine_call(call, outputs, seed=0):
    """The combine that follows `call`, with new rows in place of the experts' results."""
    random = np.random.default_rng(seed)
    hidden, dtype = call["xs"][0].shape[1], call["xs"][0].dtype
    dispatch_only = ("xs", "scales", "quant_mode", "y_dtype")
    return {name: value for name, value in call.items() if name not in dispatch_only} | {
        "expand_x": [tokens(random, len(output.expand_x), hidden, dtype) for output in outputs],
        "assist_info_for_combine": [output.assist_info_for_combine for output in outputs],
        "ep_send_counts": [output.ep_recv_counts for output in outputs],
    }


def assert_combined(results, call):
    for result, expected in zip(results, reference.combine(**call), strict=True):
        assert result.dtype == expected.dtype
        np.testing.assert_array_equal(result.view(np.uint16), expected.view(np.uint16))


def elastic_info(ranks, kept, experts, shared_ranks=0):
    old_to_new = [kept.index(pe) if pe in kept else -1 for pe in range(ranks)]
    return np.array(
        [1, len(kept), shared_ranks, experts, *old_to_new, *kept, *[-1] * (ranks - len(kept))], np.int32
    )
