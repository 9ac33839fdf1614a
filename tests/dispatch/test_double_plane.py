"""Which rows go through SQEs, and that a ready slot may only follow its quiet."""

import numpy as np
import pytest
from moe_cases import assert_combined, check_dispatch, combine_call, make_call, open_group

from sqekit import dispatch
from sqekit.device_model import Hazard
from sqekit.dispatch import double_plane, planes, returns
from sqekit.driver.mte import Mte

MIB = 1 << 20
ROW = 16384


@pytest.mark.parametrize(
    ("segment", "remote", "expected"),
    [
        (2 * MIB, 2 * MIB, True),
        (2 * MIB - 1, 2 * MIB, False),
        (4 * MIB, 24 * MIB, False),
        (4 * MIB, 24 * MIB - 1, True),
    ],
)
def test_sdma_needs_2_mib_and_more_than_the_mean(segment, remote, expected):
    assert planes.prefers_sdma(segment, remote, ranks=4, experts_per_rank=2) is expected


def skewed(rows):
    """Rank 0 sends `rows` tokens to an expert of its own, and to one of rank 1's."""
    call = make_call(
        batch=[rows, 3], hidden=ROW // 2, weighted=True, global_bs=2 * rows, comm_alg="double_plane"
    )
    call["expert_ids"][0] = np.tile([0, 3], (rows, 1))
    return call


@pytest.mark.parametrize(("rows", "sdma_rows"), [(127, 0), (128, 128)])
def test_only_large_remote_segments_go_through_sqes_both_ways(rows, sdma_rows):
    call = skewed(rows)
    assert check_dispatch(call).total.sdma_bytes // ROW == sdma_rows
    back = combine_call(call, dispatch.reference.dispatch(**call))
    with open_group(call) as group:
        assert_combined(group.combine(**back), back)
        assert group.stats.total.sdma_bytes // ROW == sdma_rows
        assert group.world.findings == []


def test_even_traffic_never_uses_sdma():
    call = skewed(128)
    call["expert_ids"][0] = np.tile([2, 3], (128, 1))
    assert check_dispatch(call).total.sqes == 0


@pytest.mark.parametrize(("rows", "quiets"), [(255, 1), (256, 1), (257, 2), (512, 2)])
def test_a_quiet_follows_every_256_puts_and_the_last(monkeypatch, rows, quiets):
    quiet, seen = planes.Planes.quiet_sdma, []
    monkeypatch.setattr(planes.Planes, "quiet_sdma", lambda self: (seen.append(self.unquieted), quiet(self)))
    call = make_call(batch=[rows, 1], top_k=1, experts=2, global_bs=2 * rows, comm_alg="sdma_only")
    call |= {"expert_ids": [np.ones((rows, 1), int), [[-1]]]}
    total = check_dispatch(call).total
    assert [puts for puts in seen if puts] == [min(rows, 256), rows - 256][:quiets]
    assert rows <= total.doorbells <= total.sqes <= rows + quiets


@pytest.mark.parametrize("comm_alg", ["double_plane", "sdma_only"])
@pytest.mark.parametrize(("profile", "cores"), [("a2", 48), ("a3", 2)])
def test_outputs_equal_the_full_mesh_kernels(comm_alg, profile, cores):
    call = make_call(
        ranks=5, batch=9, hidden=1031, top_k=3, experts=8, weighted=True, shared_expert_rank_num=1
    )
    outputs = dispatch.run(**call, comm_alg=comm_alg, profile=profile, cores=cores)
    assert dispatch.differences(outputs, dispatch.run(**call, cores=4)) == []


def assert_race_on_the_window(action):
    with pytest.raises(Hazard, match="row_window") as caught:
        action()
    assert caught.value.findings[0].kind == "race"


@pytest.mark.parametrize("seed", range(5))
def test_dispatch_that_announces_before_quiet_is_a_race(monkeypatch, seed):
    def send(self, peer):
        segments = [self.segment(target) for target in self.job.topology.targets_on(peer)]
        self.put_rows(peer, segments)
        self.announce(peer, segments)
        self.planes.quiet_sdma()

    monkeypatch.setattr(double_plane.Sender, "send", send)
    assert_race_on_the_window(lambda: dispatch.run(**make_call(), comm_alg="sdma_only", cores=2, seed=seed))


@pytest.mark.parametrize("seed", range(5))
def test_combine_that_raises_ready_before_quiet_is_a_race(monkeypatch, seed):
    def announce_sdma_rows(self, planes, peer, cells):
        for cell in cells:
            planes.raise_ready(peer, cell)
        planes.quiet_sdma()

    monkeypatch.setattr(returns.PlaneReturns, "announce_sdma_rows", announce_sdma_rows)
    call = make_call(comm_alg="sdma_only")
    with open_group(call, seed=seed) as group:
        assert_race_on_the_window(lambda: group.combine(**combine_call(call, group.dispatch(**call))))


@pytest.mark.parametrize("seed", range(3))
def test_a_ready_slot_before_the_mte_quiet_is_a_race(monkeypatch, seed):
    call = make_call(comm_alg="double_plane")
    back = combine_call(call, dispatch.reference.dispatch(**call))
    with open_group(call, seed=seed) as group:
        monkeypatch.setattr(Mte, "quiet", lambda self: None)
        assert_race_on_the_window(lambda: group.combine(**back))
