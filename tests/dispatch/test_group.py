"""Many calls on the same windows."""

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
from sqekit.device_model import Hazard
from sqekit.dispatch import calls, full_mesh


@pytest.mark.parametrize("receive", ["batched", "per_fragment"])
@pytest.mark.parametrize("batch", [6, 33], ids=["serial", "non_serial"])
def test_five_calls_in_a_row(receive, batch):
    made = [make_call(seed, ranks=3, batch=batch, experts=36, top_k=4, weighted=True) for seed in range(5)]
    with open_group(made[0], receive=receive) as group:
        for call in made:
            assert_exact(group.dispatch(**call), call)
        assert group.world.findings == []


@pytest.mark.parametrize("comm_alg", ["fullmesh_v2", "double_plane", "sdma_only"])
@pytest.mark.parametrize("batch", [6, 33], ids=["serial", "non_serial"])
def test_queued_calls_let_ranks_run_ahead(monkeypatch, comm_alg, batch):
    kernel, started, running, overlaps = calls.moe_kernel, {}, {}, []

    def watched(core, *arguments):
        me = core.pe, core.index
        running[me] = started[me] = started.get(me, 0) + 1
        overlaps.append(max(running.values()) - min(running.values()))
        kernel(core, *arguments)
        del running[me]

    monkeypatch.setattr(calls, "moe_kernel", watched)
    for seed in range(3):
        started.clear()
        made = [make_call(5 * seed + i, ranks=3, batch=batch, experts=6, comm_alg=comm_alg) for i in range(5)]
        with open_group(made[0], seed=seed) as group:
            queued = [group.queue_dispatch(**call) for call in made]
            for pending, call in zip(queued, made, strict=True):
                assert_exact(pending.result(), call)
            assert group.world.findings == []
    assert max(overlaps) == 1


@pytest.mark.parametrize("queued", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_shape_mode_kernel_and_direction_may_change_from_call_to_call(queued, seed):
    random, checks = np.random.default_rng(seed), []
    with dispatch.Group(ep_world_size=4, moe_expert_num=4, profile="a3", cores=4, seed=seed) as group:
        for index in range(24):
            variant = random.choice(
                [{}, {"quant_mode": 2}, {"comm_alg": "sdma_only"}, {"receive": "per_fragment"}]
            )
            shape = {"batch": int(random.choice([1, 5, 34])), "hidden": int(random.integers(1024, 2000))}
            call = make_call(index, ranks=4, experts=int(random.choice([4, 32])), **shape, **variant)
            if random.random() < 0.4:
                call = combine_call(call, dispatch.reference.dispatch(**call), index)
                checks.append((assert_combined, group.queue_combine(**call), call))
            else:
                checks.append((assert_exact, group.queue_dispatch(**call), call))
            if not queued:
                group.synchronize()
        for check, pending, call in checks:
            check(pending.result(), call)
        assert group.world.findings == []


def test_ranks_may_leave_and_come_back():
    with dispatch.Group(ep_world_size=4, moe_expert_num=8, cores=4) as group:
        made = []
        for seed, kept in enumerate([[0, 1, 2, 3], [0, 3], [0, 1, 2, 3], [1, 2], [2, 1], [2], [3, 0, 1]]):
            call = make_call(
                seed, ranks=4, experts=2 * len(kept), elastic_info=elastic_info(4, kept, 2 * len(kept))
            )
            made.append(call | {"moe_expert_num": 8})
        for pending, call in [(group.queue_dispatch(**call), call) for call in made]:
            assert_exact(pending.result(), call)
        assert group.world.findings == []


def test_a_queued_call_keeps_the_inputs_as_they_were():
    call = make_call()
    with open_group(call) as group:
        pending = group.queue_dispatch(**call)
        call["xs"][0][:] = 0
    assert_exact(pending.result(), make_call())


def test_a_refused_call_leaves_the_group_usable():
    call = make_call()
    with open_group(call, window_bytes=200_000) as group:
        pending = group.queue_dispatch(**call)
        with pytest.raises(dispatch.InputError, match="window"):
            group.queue_dispatch(**make_call(batch=64))
        assert_exact(pending.result(), call)


def test_a_rank_that_drops_out_is_a_hang_and_ends_the_group(monkeypatch):
    kernel, call = full_mesh.dispatch, make_call()
    monkeypatch.setattr(full_mesh, "dispatch", lambda core, *rest: core.pe == 0 and kernel(core, *rest))
    with open_group(call) as group:
        with pytest.raises(Hazard, match="status") as caught:
            group.dispatch(**call)
        assert caught.value.findings[0].kind == "hang"
        with pytest.raises(RuntimeError, match="earlier call failed"):
            group.dispatch(**call)


def test_a_closed_group_says_so():
    with open_group(call := make_call()) as group:
        pass
    with pytest.raises(RuntimeError, match="closed"):
        group.dispatch(**call)


def test_inputs_may_be_strided_byte_swapped_or_wider_than_needed():
    call = make_call(weighted=True)
    odd = {
        "xs": [np.asfortranarray(call["xs"][0]), call["xs"][1].astype(">f2")],
        "expert_ids": [call["expert_ids"][0].astype(np.uint8), call["expert_ids"][1].astype(np.int64)],
        "expert_scales": np.float64(call["expert_scales"]),
        "moe_expert_num": np.int64(4),
        "performance_info": np.zeros((2, 2), np.int64),
    }
    assert_exact(dispatch.run(**odd, cores=2), call)


def test_one_array_of_factors_serves_every_rank():
    call, table = make_call(quant_mode=2), np.random.default_rng(0).random((4, 1024), np.float32)
    assert_exact(dispatch.run(**call, scales=table, cores=2), call | {"scales": [table, table]})


@pytest.mark.parametrize("scales", [0.5, np.float32(0.5), np.array(0.5), [0.5, 0.5], np.full((2, 1), 0.5)])
def test_a_static_factor_may_be_a_bare_number(scales):
    call = make_call(experts=2, quant_mode=1, scales=scales)
    call["xs"] = np.full((2, 4, 1024), 7, np.float16)
    outputs = dispatch.run(**call, cores=2)
    assert outputs[0].expand_x.tolist() == [[4] * 1024] * 8
    assert_exact(outputs, call)


def test_a_smoothing_table_is_per_expert_even_with_one_expert_per_rank():
    call = make_call(experts=2, quant_mode=2, scales=np.float32([[127], [254]]).repeat(1024, axis=1))
    call["xs"] = np.ones((2, 4, 1024), np.float16)
    outputs = dispatch.run(**call, cores=2)
    assert [output.dynamic_scales.tolist() for output in outputs] == [[1] * 8, [2] * 8]
    assert_exact(outputs, call)


def test_attributes_may_be_arrays_without_axes_as_an_npz_file_gives_them():
    call = make_call(ranks=3, quant_mode=2, shared_expert_num=1, shared_expert_rank_num=1)
    loaded = {name: np.array(value) for name, value in call.items()}
    assert_exact(outputs := dispatch.run(**loaded, cores=2), call)
    assert_exact(outputs, loaded)


def test_empty_expert_scales_count_as_none():
    call = make_call(expert_scales=np.empty((2, 0), np.float32))
    outputs = dispatch.run(**call, cores=2)
    assert outputs[0].expand_scales is None
    assert_exact(outputs, call)


def test_torch_tensors_that_numpy_cannot_take_are_refused():
    torch = pytest.importorskip("torch")
    x = torch.ones(4, 1024, dtype=torch.bfloat16)
    for odd, message in [(x.to_sparse(), "not one dense"), (list(x), "not one dense"), (x.to("meta"), "CPU")]:
        with pytest.raises(dispatch.InputError, match=f"rank 1: x .*{message}"):
            dispatch.run(**make_call() | {"xs": [x, odd]})


def test_torch_tensors():
    torch = pytest.importorskip("torch")
    call = make_call(dtype=BFLOAT16, weighted=True, quant_mode=2, x_active_mask=np.ones((2, 4), bool))
    xs = [torch.tensor(x.astype(np.float32), dtype=torch.bfloat16, requires_grad=True) for x in call["xs"]]
    tensors = {
        name: torch.tensor(np.array(call[name])) for name in ("expert_ids", "expert_scales", "x_active_mask")
    }
    outputs = dispatch.run(**call | tensors | {"xs": xs}, y_dtype=torch.float8_e4m3fn, cores=2)
    assert_exact(outputs, call | {"y_dtype": "e4m3"})

    codes, scales = np.random.default_rng(0).integers(0, 256, (2, 2, 4, 1024), np.uint8)
    for name, dtype in (("e5m2", torch.float8_e5m2), ("e2m1", torch.float4_e2m1fn_x2)):
        tensors = {
            "xs": torch.tensor(codes).view(dtype),
            "scales": torch.tensor(scales).view(torch.float8_e8m0fnu),
        }
        raw = {"xs": codes, "scales": scales, "x_dtype": name, "scales_dtype": "e8m0"}
        assert_exact(dispatch.run(**make_call() | tensors, cores=2), make_call() | raw)


def test_differences_names_the_rank_output_and_place():
    call = make_call(weighted=True)
    good, bad = dispatch.reference.dispatch(**call), dispatch.reference.dispatch(**call)
    good[1].expand_x[2, 5], bad[1].expand_x[2, 5] = 0.0, -0.0
    assert dispatch.differences(bad, good) == [
        "rank 1: expand_x differs in 1 of its elements; at [2, 5] it is -0.0, expected 0.0"
    ]
    assert "rank 0: expand_scales is missing" in dispatch.differences(
        dispatch.reference.dispatch(**make_call()), good
    )
    assert (
        "expected float16" in dispatch.differences(dispatch.reference.dispatch(**call, quant_mode=2), good)[0]
    )
    assert dispatch.differences(good[:1], good) == ["1 ranks, expected 2"]


def test_an_outputs_memory_is_reused_only_once_every_view_of_it_has_gone():
    random = np.random.default_rng(0)
    ids = np.tile(np.arange(4, dtype=np.int32), (2, 64, 1))

    def first_ranks_rows():
        return group.dispatch(random.random((2, 64, 4096)).astype(np.float16), ids)[0].expand_x

    with dispatch.Group(ep_world_size=2, moe_expert_num=4, cores=4) as group:
        piece = first_ranks_rows()[:2].T.view(np.uint16)
        before, address = piece.copy(), piece.ctypes.data
        other = first_ranks_rows()
        assert np.array_equal(piece, before)
        assert other.ctypes.data != address
        del piece
        assert first_ranks_rows().ctypes.data == address
