"""The machine's own behaviour: memory, launches, hangs, schedules, reports and bad input."""

import contextlib
import gc
import json
import pickle

import numpy as np
import pytest
from scenarios import copy_in, copy_out, number, u32

from sqekit.device_model import Finding, Hazard, Machine, profile, supervised
from sqekit.device_model.actors import Task


@pytest.fixture
def machine():
    with Machine("a3", devices=1) as opened:
        yield opened


def hazard_of(machine, kernel, *args, **options):
    with pytest.raises(Hazard) as caught:
        machine.launch(kernel, *args, **options)
    return caught.value


def test_fresh_memory_is_aligned_and_poisoned_even_on_a_reused_mapping():
    for _ in range(2):
        with Machine(check=False) as machine:
            poisoned, zeroed = machine.malloc(100), machine.malloc(5 << 20, zero=True)
            assert (poisoned % 512, poisoned.read(), zeroed.read()) == (0, b"\xcd" * 100, bytes(5 << 20))
            poisoned.write(bytes(100))
            zeroed.write(b"\x01" * (5 << 20))


def test_a_device_holds_its_full_size_and_reuses_what_is_freed(machine):
    for _ in range(4):
        whole = machine.malloc(64 << 30)
        whole.write(b"end", whole.size - 3)
        assert whole.read(3, whole.size - 3) == b"end"
        with pytest.raises(MemoryError, match="has 0 left"):
            machine.malloc(1)
        machine.free(whole)
    with pytest.raises(ValueError, match="freed before"):
        machine.free(whole)


@pytest.mark.parametrize("address", [0, -1, 12345, 1 << 46, (1 << 63) - 1])
@pytest.mark.parametrize(
    "access",
    [
        lambda core, address: core.load(address, 4),
        lambda core, address: core.store(address, bytes(4)),
        lambda core, address: core.dcci(address),
        lambda core, address: core.copy(core.ub, address, 4),
        lambda core, address: core.copy(address, core.ub, 4),
        lambda core, address: core.poll(address, 4, any),
        lambda core, address: core.atomic_add(address, 1, 1),
    ],
)
def test_a_wild_address_is_a_finding(machine, access, address):
    assert [finding.kind for finding in hazard_of(machine, access, address).findings] == ["out-of-bounds"]


@pytest.mark.parametrize(
    "access",
    [
        lambda core, buffer: core.load(buffer + 97, 4),
        lambda core, buffer: core.load(buffer - 1, 4),
        lambda core, buffer: core.load(buffer, 1 << 62),
        lambda core, buffer: core.copy(core.ub, buffer, 4, rows=1 << 40, src_stride=1 << 40),
        lambda core, buffer: core.copy(core.ub + core.ub.size - 4, buffer, 8),
    ],
)
def test_bounds_are_those_of_the_allocation(machine, access):
    buffer = machine.malloc(100, name="table", zero=True)
    assert "is outside that buffer's" in str(hazard_of(machine, access, buffer))


def test_a_core_cannot_reach_another_cores_ub(machine):
    ubs = {}

    def kernel(core):
        ubs[core.index] = core.ub
        core.sync_all()
        core.load(ubs[0], 4)

    assert "private to that core" in str(hazard_of(machine, kernel, cores=2))


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda core, gm: core.sync("MTE2_MTE2"), ValueError, "unknown event 'MTE2_MTE2'"),
        (lambda core, gm: core.set_flag("V_S", 8), ValueError, "0 to 7, not 8"),
        (lambda core, gm: core.pipe_barrier("M"), ValueError, "unknown pipe 'M'"),
        (lambda core, gm: core.copy(gm, gm + 32, 4), ValueError, "stage through UB"),
        (lambda core, gm: core.copy(core.ub, gm, -4), ValueError, "negative"),
        (lambda core, gm: core.copy(core.ub, gm, 8, rows=2, dst_stride=4), ValueError, "overlap"),
        (lambda core, gm: core.store(gm, 5), TypeError, "to_bytes"),
        (lambda core, gm: core.poll(core.ub, 4, any), ValueError, "not on UB"),
        (lambda core, gm: core.poll(gm, 4, lambda _: core.load(gm, 4)), RuntimeError, "poll function"),
        (lambda core, gm: core.atomic_add(gm + 2, 1), ValueError, "multiple of its size"),
        (lambda core, gm: core.atomic_add(gm, 1 << 32), ValueError, "counter of 4 bytes"),
        (lambda core, gm: core.vector(abs, np.zeros(4), 1), TypeError, "output must be a view"),
        (lambda core, gm: core.vector(abs, core.ub.view("f4", 4), np.ones(4)), TypeError, "scalars or views"),
        (lambda core, gm: core.vector(print, core.ub.view("f4", 4)), RuntimeError, "gave None"),
        (lambda core, gm: core.vector(core.fence, core.ub.view("f4", 4)), RuntimeError, "its own kernel"),
        (lambda core, gm: core.ub.view("f4", 1 << 20), ValueError, "do not fit in 'UB'"),
        (lambda core, gm: gm.read(), RuntimeError, "host call"),
        (lambda core, gm: core.machine.close(), RuntimeError, "host call"),
        (lambda core, gm: (yield), TypeError, "ordinary function"),
    ],
)
def test_a_misuse_in_a_kernel_names_its_cause_and_leaves_the_machine_usable(machine, misuse, error, message):
    buffer = machine.malloc(64, zero=True)
    with pytest.raises(error, match=message):
        machine.launch(misuse, buffer, cores=3)
    machine.launch(copy_out, buffer, u32(7))
    assert (buffer.read(4), machine.findings) == (u32(7), [])


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda machine: Machine("a4"), "unknown profile 'a4'"),
        (lambda machine: Machine(devices=1025), "1 to 1024 devices"),
        (lambda machine: profile("a3", sq_depth=1), "sq_depth must be 2 to 65536"),
        (lambda machine: machine.malloc(0), "must be positive"),
        (lambda machine: machine.malloc(8, pe=1), "PE 1 does not exist"),
        (
            lambda machine: machine.malloc(8, name="b").write(bytes(9)),
            "9 bytes at offset 0 do not fit in 'b'",
        ),
        (lambda machine: machine.queue(0, 48), "channel 48 does not exist"),
        (lambda machine: machine.launch(print, cores=49), "1 to 48 cores"),
        (lambda machine: machine.launch(print, pes=[0, 0]), "twice"),
        (lambda machine: machine.read(64, 4), "not an address on any device"),
    ],
)
def test_a_misuse_on_the_host_names_its_cause(machine, misuse, message):
    with pytest.raises(ValueError, match=message):
        misuse(machine)


def test_what_outlives_a_machine_is_harmless():
    kept = []
    with Machine() as machine:
        buffer, queue = machine.malloc(1 << 30), machine.queue()
        machine.launch(lambda core: kept.extend([core, core.ub.view("u1", 4)]))
    gc.collect()
    assert kept[1].tolist() == [0xCD] * 4
    for use in (buffer.read, lambda: queue.head, kept[0].fence, lambda: kept[0].ub.view("u1")):
        with pytest.raises(RuntimeError):
            use()


def test_strided_copies_and_vector_work_compute(machine):
    matrix = np.arange(40 * 300, dtype=np.int32).reshape(40, 300)
    source, result = machine.malloc(matrix.nbytes), machine.malloc(matrix.nbytes, zero=True)
    source.write(matrix)

    def kernel(core):
        tile, doubled = core.ub.view(np.int32, (40, 50)), core.ub.view(np.int32, (40, 50), offset=8000)
        core.copy(core.ub, source + 40, 200, rows=40, src_stride=1200)
        core.sync("MTE2_V")
        core.vector(np.multiply, doubled[::-1], tile, 2)
        core.sync("V_MTE3")
        core.copy(result + 4, core.ub + 8000, 200, rows=40, dst_stride=1200)

    machine.launch(kernel)
    expected = np.zeros_like(matrix)
    expected[:, 1:51] = 2 * matrix[::-1, 10:60]
    assert (result.array(np.int32, matrix.shape) == expected).all()
    assert machine.counters[:4] == (0, 2, 2, 1)


@pytest.mark.parametrize("check", [True, False])
def test_a_loop_of_flag_copies_that_cannot_end_is_a_hang(check):
    def kernel(core, flags):
        while True:
            for offset in (0, 512, 1024):
                core.copy(core.ub + offset, flags + offset, 4, flags=True)
            core.sync("MTE2_S")

    with Machine(check=check) as machine:
        (finding,) = hazard_of(
            machine, kernel, machine.malloc(2048, name="flags", zero=True), cores=4
        ).findings
    assert (finding.kind, finding.place.buffer) == ("hang", "flags")


def test_a_long_loop_over_unchanged_memory_is_not_a_hang(machine):
    table, total = machine.malloc(64, zero=True), []
    machine.launch(lambda core: total.append(sum(number(core.load(table, 4)) + 1 for _ in range(50_000))))
    assert total == [50_000]


def test_a_spin_on_a_cached_flag_tells_its_cause_before_the_hang(machine):
    flag = machine.malloc(64, zero=True)

    def kernel(core):
        core.load(flag, 4)
        core.sync_all()
        if core.index == 0:
            copy_out(core, flag, u32(1))
        while core.index and not number(core.load(flag, 4)):
            pass

    assert [finding.kind for finding in hazard_of(machine, kernel, cores=2).findings] == ["race", "hang"]


def test_a_limit_ends_a_kernel_that_keeps_making_progress(machine):
    def kernel(core, counter):
        while True:
            core.atomic_add(counter, 1)

    machine.limit_operations(1000)
    assert "1000 operations" in str(hazard_of(machine, kernel, machine.malloc(4, zero=True)))


def test_an_exception_that_follows_a_finding_is_reported_as_its_symptom(machine):
    def kernel(core):
        assert core.load(core.ub, 4) == u32(7)

    hazard = hazard_of(machine, kernel)
    assert (hazard.findings[0].kind, type(hazard.__cause__)) == ("uninitialized", AssertionError)


def test_findings_are_counted_once_per_pair_of_lines_and_survive_as_data(machine):
    word = machine.malloc(64, name="word", zero=True)

    def kernel(core):
        for value in range(1, 6):
            copy_out(core, word, u32(10 * core.index + value))

    hazard = hazard_of(machine, kernel, cores=3)
    (finding,) = hazard.findings
    assert finding.count > 1
    assert (finding.place.buffer, finding.place.offset, finding.place.size) == ("word", 0, 4)
    assert [Finding.from_dict(data) for data in json.loads(hazard.to_json())] == [finding]
    assert pickle.loads(pickle.dumps(hazard)).findings == machine.findings == [finding]


def order_of_steps(seed, scheduler=None):
    order = []

    def kernel(core, word):
        for offset in range(4):
            copy_in(core, word + offset, 1)
            order.append((core.pe, core.index))

    with Machine(devices=2, seed=seed) as machine:
        machine.scheduler = scheduler
        machine.launch(kernel, machine.malloc(4, zero=True), cores=2)
    return order


def test_a_seed_fixes_the_schedule():
    orders = [order_of_steps(seed) for seed in range(20)]
    assert orders == [order_of_steps(seed) for seed in range(20)]
    assert len(set(map(tuple, orders))) > 15


def test_a_scheduler_makes_every_choice():
    class LastFirst:
        def pick(self, ready):
            assert ready == sorted(ready)
            assert {Task.of(task).unit for task in ready} <= {"S", "MTE2"}
            return ready[-1]

    assert order_of_steps(0, LastFirst()) == sorted(order_of_steps(0), reverse=True)


def test_a_supervisor_sees_machines_open_and_close():
    events = []

    class Watcher:
        def opened(self, machine):
            events.append(("opened", machine.seed))

        def closing(self, machine):
            events.append(("closing", machine.counters.dmas))

    with supervised(Watcher()):
        order_of_steps(5)
    order_of_steps(6)
    assert events == [("opened", 5), ("closing", 16)]


def test_one_rank_can_be_a_whole_launch_ahead():
    def ahead(seed):
        ended = []
        with contextlib.closing(Machine(devices=2, seed=seed)) as machine:
            for call in range(2):
                machine.launch(lambda core, call=call: ended.append((core.pe, call)), wait=False)
        return ended.index((0, 1)) < ended.index((1, 0))

    assert {ahead(seed) for seed in range(20)} == {True, False}
