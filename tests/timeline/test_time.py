"""Estimated time: the published timings, what waits for what, and what is shared."""

import contextlib
import re
from pathlib import Path

import numpy as np
import pytest
from scenarios import copy_out, equals, number, u32

from sqekit import driver, fuzz, sqe
from sqekit.device_model import Hazard, Machine, ffi, timeline
from sqekit.device_model.timeline import prices

KIB, MIB = 1 << 10, 1 << 20
TICK_NS = 20
PUBLISHED_TICKS = {
    "mte": [36.28, 149.98, 579.62, 2409.72, 9317.93, 37924.12],
    "sdma": [136.51, 161.40, 277.25, 745.54, 2624.24, 10273.68],
}


def timed(kernel, profile="a2", pes=2, seed=0, cores=1, on=None, size=4 * MIB):
    with driver.open(profile, pes, seed=seed, trace=True) as world:
        src, dst = world.malloc(size, "src", zero=True), world.malloc(size, "dst", zero=True)
        world.launch(kernel, world, src, dst, cores=cores, pes=on)
    return world.timeline()


def reads(engine, size, count):
    """The published benchmark: one core reads from its peer, by MTE through one 4 KiB tile."""

    def kernel(core, world, src, dst):
        mover = world.sdma(core) if engine == "sdma" else world.mte(core, scratch=core.ub, scratch_bytes=4128)
        for _ in range(count):
            mover.get_nbi(dst, src, size, pe=1)
            if engine == "sdma":
                mover.quiet()
            core.pipe_barrier()

    return timed(kernel, on=[0]).duration.value


@pytest.mark.parametrize("engine", PUBLISHED_TICKS)
@pytest.mark.parametrize("place", range(6))
def test_reads_are_within_a_tenth_of_the_published_timings(engine, place):
    size = 4 * KIB << 2 * place
    after_warm_up = (reads(engine, size, 3) - reads(engine, size, 1)) / 2
    assert after_warm_up == pytest.approx(PUBLISHED_TICKS[engine][place] * TICK_NS, rel=0.1)
    foretold = getattr(prices, f"transfer_by_{engine}")(np.array(size), timeline.costs("a2"))
    assert foretold == pytest.approx(after_warm_up, rel=0.05)


def spread_puts(core, world, src, dst):
    """Each of 16 cores puts 256 KiB; together they go to all other PEs evenly."""
    at, peer = 256 * KIB * core.index, (core.pe + 1 + core.index % (world.pes - 1)) % world.pes
    world.sdma(core).put_nbi(dst + at, src + at, 256 * KIB, peer)
    world.sdma(core).quiet()


@pytest.mark.parametrize(
    ("pes", "on", "rate"), [(2, [0], 28), (2, None, 28), (3, [0], 56), (17, [0], 196)], ids=str
)
def test_queues_share_each_link_one_way_and_the_port(pes, on, rate):
    run = timed(spread_puts, pes=pes, cores=16, on=on)
    assert 4 * MIB / rate < run.duration.value < 4 * MIB / rate + 5000
    assert sum(link.bytes for link in run.links) == 4 * MIB * (len(on) if on else pes)
    assert (run.ports[0].name, run.ports[0].busy.value) == ("PE 0 to its peers", pytest.approx(4 * MIB / 196))


def test_usage_names_each_pipe_queue_and_link():
    def kernel(core, world, src, dst):
        world.sdma(core).put_nbi(dst, src, MIB, pe=1)
        core.copy(core.ub, src, 64 * KIB)
        world.sdma(core).quiet()

    run = timed(kernel, on=[0])
    (scalar, pipe), (queue,), (link,) = run.pipes, run.queues, run.links
    names = [usage.name for usage in (scalar, pipe, queue, link)]
    assert names == ["PE 0 core 0 S", "PE 0 core 0 MTE2", "PE 0 queue 0", "PE 0 to PE 1"]
    assert (pipe.bytes, pipe.busy.value) == (64 * KIB, pytest.approx(20 + 64 * KIB / 64 + 150))
    assert (link.bytes, link.busy.value) == (MIB, pytest.approx(MIB / 28))
    assert link.share.value == pytest.approx(100 * MIB / 28 / run.duration.value)
    assert scalar.share.value < 5 < 90 < queue.share.value < 100
    assert run.traffic.tolist() == [[64 * KIB + 64, MIB], [0, 0]]


def test_pipes_overlap_unless_an_event_orders_them():
    def kernel(core, world, src, dst):
        core.copy(core.ub, src, 64 * KIB)
        if ordered:
            core.sync("MTE2_MTE3")
        core.copy(dst, core.ub + 64 * KIB, 64 * KIB)

    durations = []
    for ordered in (False, True):  # noqa: B007
        durations.append(timed(kernel, on=[0]).duration.value)
    assert durations == pytest.approx([1194, 2 * 1194], abs=30)


def by_poll(core, flag):
    core.poll(flag, 4, equals(1))


def by_flag_copies(core, flag):
    while True:
        core.copy(core.ub, flag, 32, flags=True)
        core.sync("MTE2_S")
        if number(core.load(core.ub, 4)):
            return


@pytest.mark.parametrize("wait", [by_poll, by_flag_copies])
@pytest.mark.parametrize("signal", ["copy", "add", "store"])
def test_a_receiver_waits_for_its_flag_however_often_it_looked(wait, signal):
    def kernel(core, world, src, dst):
        flag, sdma = world.address(dst + 2 * MIB, 1), world.sdma(core)
        if core.pe == 1:
            wait(core, flag)
        sdma.put_nbi(dst, src, MIB, pe=1 - core.pe)
        sdma.quiet()
        if core.pe == 0 and signal == "copy":
            copy_out(core, flag, u32(1))
        elif core.pe == 0 and signal == "add":
            core.atomic_add(flag, 1)
        elif core.pe == 0:
            core.store(flag, u32(1))
            core.dcci(flag)

    durations = [timed(kernel, seed=seed).duration.value for seed in range(8)]
    assert durations == pytest.approx([2 * 52_800] * 8, rel=0.01)
    assert max(durations) - min(durations) < 20


def test_a_barrier_waits_for_the_slowest_core_of_any_pe():
    def kernel(core, world, src, dst):
        for turn in (0, 0), (2, 1):
            if (core.pe, core.index) == turn:
                world.sdma(core).put_nbi(dst, src, MIB, pe=core.pe)
                world.sdma(core).quiet()
            world.shmem(core).barrier_all()

    for seed in range(4):
        assert timed(kernel, pes=3, cores=2, seed=seed).duration.value == pytest.approx(2 * 54_500, rel=0.03)


@pytest.mark.parametrize(
    ("second", "rounds"), [({"pes": [0]}, 2), ({"pes": [1]}, 1), ({"pes": [0], "stream": 1}, 1)]
)
@pytest.mark.parametrize("wait", [False, True])
def test_launches_follow_their_stream_and_what_the_host_waited_for(second, rounds, wait):
    with driver.open(trace=True) as world:
        src = world.malloc(64 * KIB, zero=True)
        world.launch(lambda core: core.copy(core.ub, src, 64 * KIB), pes=[0], wait=wait)
        world.launch(lambda core: core.copy(core.ub, src, 64 * KIB), **second)
    assert world.timeline().duration.value == pytest.approx((2 if wait else rounds) * 1200, rel=0.02)


def test_the_register_level_is_timed_too():
    with Machine("a2", trace=True) as machine:
        src, dst, queue = machine.malloc(MIB, zero=True), machine.malloc(MIB), machine.queue()
        assert machine.timeline().duration.value == 0
        entry = sqe.copy(gen="v1", src=src, dst=dst, length=MIB, stream_id=queue.stream_id)
        ffi.memmove(ffi.cast("char *", queue.sq_base), entry, 64)
        ffi.cast("uint32_t *", queue.sq_reg_base + 8)[0] = 1
        machine.run()
        assert machine.timeline().duration.value == pytest.approx(1400 + 150 + MIB / 20.9, abs=20)


@pytest.mark.parametrize(("address", "size"), [(0, 8 * MIB), (0, 1 << 62), (-1, 64), ((1 << 63) - 1, 64)])
def test_a_copy_out_of_bounds_takes_no_time_for_its_bytes(address, size, tmp_path):
    with contextlib.suppress(Hazard), driver.open(trace=tmp_path / "trace") as world:
        src = world.malloc(4096, zero=True)
        world.launch(lambda core: core.copy(core.ub, address or src, size))
    assert [finding.kind for finding in world.timeline().findings] == ["out-of-bounds"]
    assert world.timeline().duration.value < 1000


def test_each_figure_says_what_it_rests_on():
    a2, a5 = (
        timed(lambda core, world, src, dst: core.copy(core.ub, src[1], 512), name) for name in ("a2", "a5")
    )
    assert (a2.links[0].busy.basis, a5.links[0].busy.basis) == ("measured", "assumed")
    assert a2.links[0].share.basis == a2.duration.basis == "assumed"
    assert str(a2.duration).endswith(" ns (assumed)")
    assert {"link_rate", "mte_rate"} <= a2.duration.rests_on.keys()
    assert "sdma_rate" not in a2.duration.rests_on
    assert {part.basis for part in a5.costs.parameters.values()} == {"assumed"}


def test_a_figure_rests_on_each_parameter_that_moves_it():
    def kernel(core, world, src, dst):
        world.mte(core).get_nbi(dst, src, 512, pe=1)
        core.sync("MTE3_V")
        core.vector(np.negative, core.ub.view(np.uint8, 512), core.ub.view(np.uint8, 512))

    with driver.open("a2", trace=True) as world:
        world.launch(kernel, world, world.malloc(512, zero=True), world.malloc(512), pes=[0])
    usual = world.timeline()
    slow = {name: 1e6 if part.unit == "ns" else 0.01 for name, part in usual.costs.parameters.items()}
    durations = {name: world.timeline(timeline.costs("a2", **{name: slow[name]})).duration for name in slow}
    moved = {name for name, duration in durations.items() if duration.value > usual.duration.value}
    assert moved == usual.duration.rests_on.keys()


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"link_speed": 1}, TypeError, "no parameter link_speed"),
        ({"link_rate": 0}, ValueError, "link_rate must be 0.001 to 1e\\+09 GB/s, not 0"),
        ({"instruction": float("nan")}, ValueError, "instruction must be"),
        ({"link_rate": "28"}, ValueError, "link_rate must be"),
        ({"link_rate": timeline.Parameter(1, "ns", "measured")}, ValueError, "given in GB/s"),
    ],
)
def test_wrong_costs(changes, error, message):
    with pytest.raises(error, match=message):
        timeline.costs("a3", **changes)


def test_a_timeline_needs_a_recording_and_the_checker():
    with driver.open() as world, pytest.raises(RuntimeError, match="trace=True"):
        world.timeline()
    with pytest.raises(ValueError, match="needs check=True"):
        driver.open(check=False, trace=True)


def test_a_traced_test_is_explored_like_any_other():
    durations = set()

    def two_writers(trace):
        with driver.open(pes=1, trace=trace) as world:
            counter = world.malloc(4, zero=True)
            world.launch(lambda core: core.atomic_add(counter, 1), cores=2)
        if trace:
            durations.add(world.timeline().duration.value)

    plain, traced = (fuzz.explore(lambda on=on: two_writers(on), exhaustive=True) for on in (False, True))
    assert plain == traced
    assert plain.runs > 1
    assert durations == {155}


def test_the_manual_has_each_parameter_as_it_is():
    manual = (Path(__file__).parents[2] / "docs" / "timeline.md").read_text(encoding="utf-8")
    for name, part in timeline.costs("a2").parameters.items():
        measured = [
            on for on in ("a2", "a3", "a5") if timeline.costs(on).parameters[name].basis == "measured"
        ]
        assert re.search(
            rf"`{name}` \| {part.value:g} {part.unit} \|.*\| {', '.join(measured)} ?\|\n", manual
        )
