"""The trace file: its format, what it shows, and how it is written."""

import contextlib
import inspect
import os
import shutil
import subprocess

import numpy as np
import pytest
from moe_cases import make_call
from scenarios import equals
from traces import proto, read_trace

from sqekit import dispatch, driver, sqe
from sqekit.device_model import Hazard, Machine, timeline
from sqekit.device_model.timeline import perfetto, protobuf


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.pftrace"


def put(world, name="src", quiet=True):
    src, dst = world.malloc(4096, name), world.malloc(8192, "dst", zero=True)
    src[0].write(b"\7" * 4096)

    def kernel(core):
        world.sdma(core).put_nbi(dst + 512, src, 4096, pe=1)  # the put
        if quiet:
            world.sdma(core).quiet()
        core.copy(core.ub, dst[1], 8192)
        core.sync("MTE2_V", 3)

    world.launch(kernel, pes=[0])


def line_of(text):
    lines, first = inspect.getsourcelines(put)
    return __file__, next(number for number, line in enumerate(lines, first) if text in line)


def test_tracks_arrows_and_entries(path):
    with driver.open(trace=path) as world:
        put(world)
    trace = read_trace(path)
    assert {one.track[0] for one in trace.slices} == {"2 x a3: estimated times (assumed)"}
    assert {" ".join(one.track[1:]) for one in trace.slices} == {
        "host",
        *(f"PE 0 core 0 {pipe}" for pipe in ("S", "V", "MTE2")),
        *(f"PE 0 queue 0 {half}" for half in ("fetch", "execute")),
    }
    assert [(one.name, other.name) for one, other in trace.arrows] == [
        ("doorbell", "SQE fetch"),
        ("doorbell", "SQE fetch"),
        ("SQE SDMA", "poll"),
        ('set_flag("MTE2_V", 3)', 'wait_flag("MTE2_V", 3)'),
    ]
    entry = trace.named("SQE SDMA")[0]
    assert entry.line == line_of("# the put")
    assert entry.end - entry.start == pytest.approx(5 + 150 + 180 + 4096 / 20.9, abs=1)
    assert "length=4096" in entry.args.pop("sqe")
    assert sqe.decode(bytes.fromhex(entry.args.pop("hex")), gen="v1").length == 4096
    operands = {"from": "src on PE 0", "from_offset": 0, "to": "dst on PE 1", "to_offset": 512}
    assert entry.args == {"bytes": 4096} | operands
    assert max(one.end for one in trace.slices) == round(world.timeline().duration.value)
    assert max(trace.named("waiting"), key=lambda one: one.end - one.start).line == line_of(".quiet()")


def test_a_hazard_is_marked_between_its_accesses(path):
    with pytest.raises(Hazard) as raised, driver.open(trace=path) as world:
        put(world, quiet=False)
    trace = read_trace(path)
    (mark,) = trace.named("error: race")
    assert (mark.track[-1], mark.args) == ("findings", {"finding": str(raised.value.findings[0])})
    assert {one.name for one, other in trace.arrows if other is mark} == {"race: SQE SDMA", "race: copy-in"}


def test_a_hang_shows_who_waits_until_the_end(path):
    def kernel(core):
        if core.index == 0:
            core.poll(flag, 4, equals(1))
        elif core.index == 1:
            core.sync_all()
        else:
            core.copy(core.ub, flag, 4096)

    with pytest.raises(Hazard), driver.open(pes=1, trace=path) as world:  # noqa: PT012
        flag = world.malloc(4096, zero=True)
        world.launch(kernel, cores=3)
    stuck = [one for one in read_trace(path).slices if one.name.startswith("never finished")]
    assert {one.name for one in stuck} == {"never finished: hang: poll", "never finished: hang: sync_all"}
    assert [(one.start, one.end) for one in stuck] == [(0, 239)] * 2


@pytest.mark.parametrize("comm_alg", ["fullmesh_v2", "sdma_only"])
def test_a_dispatch_has_an_arrow_for_each_event_and_entry(path, comm_alg, monkeypatch):
    monkeypatch.setattr(perfetto, "_EVENTS_AT_ONCE", 100)
    call = make_call(comm_alg=comm_alg)
    dispatch.run(**call, cores=3, trace=path)
    trace = read_trace(path)
    waits = [one for one in trace.slices if one.name.startswith("wait_flag")]
    sets = {id(wait): one for one, wait in trace.arrows if wait.name.startswith("wait_flag")}
    assert len(waits) == len(sets) > 50
    for wait in waits:
        one = sets[id(wait)]
        assert (one.name, one.track[:3]) == (wait.name.replace("wait", "set"), wait.track[:3])
        assert one.end <= wait.start
    rung = [fetch for one, fetch in trace.arrows if one.name == "doorbell"]
    assert len(rung) == len(trace.named("SQE SDMA"))
    assert bool(rung) == (comm_alg == "sdma_only")


def test_any_name_stays_text(path):
    with driver.open(trace=path) as world:
        put(world, name='<b>"缓冲\n\udc80')
    assert read_trace(path).named("SQE SDMA")[0].args["from"] == '<b>"缓冲\n\\udc80 on PE 0'


def test_tracing_takes_every_machine_of_its_block(path):
    with contextlib.suppress(Hazard), timeline.tracing(path):
        put(driver.open("a2", trace=True))  # left open
        with driver.open():
            pass
        with driver.open() as world:
            put(world, quiet=False)
    trace = read_trace(path)
    assert [one.track[0][:17] for one in trace.named("doorbell")] == [
        "machine 0, 2 x a2",
        "machine 2, 2 x a3",
        "machine 0, 2 x a2",
    ]


def test_a_machine_that_did_nothing(path):
    with Machine(trace=path) as machine:
        pass
    run = machine.timeline()
    assert (read_trace(path).slices, run.duration.value, run.pipes, run.links, run.advice) == (
        [],
        0,
        [],
        [],
        [],
    )


def test_a_wrong_path_is_refused_before_the_run(tmp_path):
    with pytest.raises(FileNotFoundError, match="none"):
        driver.open(trace=tmp_path / "none" / "run.pftrace")
    with pytest.raises(IsADirectoryError), timeline.tracing(tmp_path):
        pytest.fail("the block ran")


def test_a_failed_write_keeps_the_old_file(path, monkeypatch):
    def fill_the_disk(encoder):
        yield b"half"
        raise OSError(28, "No space left on device")

    path.write_bytes(b"old")
    monkeypatch.setattr(perfetto._Encoder, "chunks", fill_the_disk)
    world = driver.open(trace=path)
    with pytest.raises(OSError, match="No space"):
        world.close()
    assert world.machine.closed
    assert (path.read_bytes(), os.listdir(path.parent)) == (b"old", [path.name])


def test_varints_of_every_length():
    values = [0, *(value for bits in range(1, 64) for value in ((1 << bits) - 1, 1 << bits))]
    encoded = bytes(protobuf.message(1, protobuf.number(8, np.array(values, np.uint64))))
    assert [packet.timestamp for packet in proto.Trace.FromString(encoded).packet] == values


@pytest.mark.skipif(
    not shutil.which("trace_processor_shell"), reason="Perfetto's trace processor is not on PATH"
)
def test_perfettos_trace_processor_reads_the_same(path, tmp_path):
    dispatch.run(**make_call(comm_alg="sdma_only"), cores=3, trace=path)
    (query := tmp_path / "query.sql").write_text(
        "select (select count(*) from slice), (select count(*) from flow), (select sum(dur) from slice),"
        "(select sum(value) from stats where severity != 'info')"
    )
    answer = subprocess.check_output(["trace_processor_shell", "-q", query, path], text=True)
    trace = read_trace(path)
    expected = [len(trace.slices), len(trace.arrows), sum(one.end - one.start for one in trace.slices), 0]
    assert list(map(int, answer.split()[-1].split(","))) == expected
