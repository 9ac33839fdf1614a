"""The register level: entries and doorbells written through raw pointers, with no driver."""

import signal

import ml_dtypes
import numpy as np
import pytest

from sqekit import sqe
from sqekit.device_model import Hazard, Machine, ffi, profile


@pytest.fixture(params=["a3", "a5"])
def machine(request):
    with Machine(profile(request.param, sq_depth=8), devices=2) as opened:
        yield opened


def post(machine, build, channel=0, **arguments):
    queue = machine.queue(0, channel)
    doorbell = ffi.cast("uint32_t *", queue.sq_reg_base + machine.profile.doorbell_offset)
    raw = build(gen=machine.profile.generation, stream_id=queue.stream_id, task_id=doorbell[0], **arguments)
    ffi.memmove(ffi.cast("char *", queue.sq_base + 64 * doorbell[0]), raw, 64)
    doorbell[0] = (doorbell[0] + 1) % queue.sq_depth
    return queue


def holding(machine, data, pe=0):
    buffer = machine.malloc(len(bytes(data)), pe=pe)
    buffer.write(data)
    return buffer


def the_finding(machine):
    with pytest.raises(Hazard) as caught:
        machine.run()
    (finding,) = caught.value.findings
    return finding


def test_a_raw_doorbell_is_consumed_over_many_laps(machine):
    src, dst = holding(machine, bytes(range(256)), pe=1), machine.malloc(256)
    for count in range(1, 33):
        queue = post(machine, sqe.copy, src=src + 8 * (count - 1), dst=dst + 8 * (count - 1), length=8)
        assert queue.head == (count - 1) % 8
        machine.run()
        assert queue.head == queue.tail == ffi.cast("uint32_t *", queue.sq_reg_base + 0x10)[0] == count % 8
    assert dst.read() == bytes(range(256))
    assert not machine.findings


def test_data_written_through_a_raw_pointer_is_defined(machine):
    src, dst = machine.malloc(64), machine.malloc(64)
    ffi.memmove(ffi.cast("char *", src), bytes(64), 64)
    post(machine, sqe.copy, src=src, dst=dst, length=64)
    machine.run()
    assert dst.read() == bytes(64)


def test_a_kernel_may_ring_through_a_raw_pointer(machine):
    src, dst = holding(machine, b"\x07" * 8), machine.malloc(8, zero=True)

    def kernel(core):
        post(machine, sqe.copy, src=src, dst=dst, length=8)
        core.poll(dst, 8, any)

    machine.launch(kernel, pes=[0])
    assert dst.read() == b"\x07" * 8


def test_a_raw_doorbell_at_the_other_generations_offset_is_reported(machine):
    ffi.cast("uint32_t *", machine.queue().sq_reg_base + 8 - machine.profile.doorbell_offset)[0] = 1
    assert the_finding(machine).kind == "bad-doorbell"


def test_a_doorbell_beyond_the_depth_is_reported(machine):
    ffi.cast("uint32_t *", machine.queue().sq_reg_base + machine.profile.doorbell_offset)[0] = 8
    assert "not below the depth" in the_finding(machine).summary


@pytest.mark.parametrize("address", [1, 0xDEAD0000, 1 << 47, (1 << 64) - 8])
@pytest.mark.parametrize("side", ["src", "dst"])
def test_a_wild_address_halts_the_queue_with_an_error_cqe(machine, side, address):
    buffer = holding(machine, bytes(64))
    queue = post(machine, sqe.copy, **{"src": buffer, "dst": buffer, "length": 64} | {side: address})
    finding = the_finding(machine)
    assert (finding.kind, finding.accesses[0].sqe) == ("out-of-bounds", bytes(queue.entry(0)).hex())
    assert (queue.halted, queue.head, [cqe.error_bit for cqe in queue.completions()]) == (True, 0, [1])


def test_an_invalid_type_halts_the_queue_and_later_entries_never_run(machine):
    src, dst = holding(machine, b"\x07"), machine.malloc(1, zero=True)
    post(machine, lambda gen, **ids: sqe.LAYOUTS[f"sdma_{gen}"].encode(type=63, task_id=9))
    queue = post(machine, sqe.copy, src=src, dst=dst, length=1)
    assert the_finding(machine).kind == "bad-sqe"
    (cqe,) = queue.completions()
    assert (cqe.phase, cqe.error_bit, cqe.error_code, cqe.sqe_type, cqe.task_id) == (1, 1, 0x8, 63, 9)
    assert dst.read() == b"\x00"


def test_a_valid_entry_that_is_not_modelled_says_so(machine):
    post(machine, sqe.copy_by_descriptor, descriptor=machine.malloc(64))
    assert the_finding(machine).kind == "unmodelled-sqe"


def test_the_950_refuses_v1_entries_and_remote_writes():
    with Machine("950", devices=2) as machine:
        here, there = holding(machine, bytes(8)), machine.malloc(8, pe=1)
        post(machine, lambda gen, **rest: sqe.copy(gen="v1", **rest), src=here, dst=here + 4, length=4)
        assert "v1" in str(the_finding(machine))
        post(machine, sqe.copy, channel=1, src=here, dst=there, length=8)
        assert "can only read from a peer" in the_finding(machine).summary


def test_cqes_are_written_on_request_and_flip_their_phase_each_lap(machine):
    buffer = holding(machine, bytes(64))
    for count in range(12):
        queue = post(machine, sqe.prefetch, src=buffer, length=64, wr_cqe=int(count > 1))
        machine.run()
    assert [(cqe.task_id, cqe.sq_head, cqe.phase, cqe.error_bit) for cqe in queue.completions()] == [
        (count % 8, (count + 1) % 8, int(count < 10), 0) for count in range(4, 12)
    ]


@pytest.mark.parametrize("build", [sqe.cmo, sqe.runtime_cmo])
@pytest.mark.parametrize("opcode", [6, 7, 8, 9])
def test_cache_maintenance_changes_no_byte_but_checks_its_range(machine, build, opcode):
    buffer = holding(machine, b"\x07" * 64)
    queue = post(machine, build, src=buffer, length=64, opcode=opcode)
    machine.run()
    assert (queue.head, buffer.read()) == (1, b"\x07" * 64)
    post(machine, build, src=buffer, length=65, opcode=opcode)
    assert the_finding(machine).kind == "out-of-bounds"


@pytest.mark.parametrize("size", [1, 2, 4, 8, 16, 32])
def test_write_value(machine, size):
    buffer, data = machine.malloc(64, zero=True), bytes(range(1, size + 1))
    post(machine, sqe.write_value, addr=buffer, value=int.from_bytes(data, "little"), size=size)
    machine.run()
    assert buffer.read() == data.ljust(64, b"\0")


@pytest.mark.parametrize("seed", range(12))
def test_memset_keeps_its_pattern_however_its_blocks_land(seed):
    with Machine("a5", seed=seed) as machine:
        buffer = machine.malloc(2000, zero=True)
        post(machine, sqe.memset, dst=buffer + 3, value=0x04030201, length=1994)
        machine.run()
        assert buffer.read() == bytes(3) + (b"\x01\x02\x03\x04" * 500)[:1994] + bytes(3)


DTYPES = {
    name: np.dtype(name)
    for name in ["int8", "int16", "int32", "uint8", "uint16", "uint32", "float16", "float32"]
}


@pytest.mark.parametrize("name", [*DTYPES, "bfloat16"])
@pytest.mark.parametrize(
    ("kind", "function"),
    [("add", np.add), ("max", np.maximum), ("min", np.minimum), ("equal", lambda old, new: new)],
)
def test_reduce_equals_numpy(machine, name, kind, function):
    dtype, rng = DTYPES.get(name, np.dtype(ml_dtypes.bfloat16)), np.random.default_rng(0)
    with np.errstate(all="ignore"):
        old, new = (np.frombuffer(rng.bytes(1 << 16), dtype) for _ in range(2))
        old, new = (
            np.where(np.isfinite(values) & (values != 0), values, dtype.type(1)) for values in (old, new)
        )
        expected = function(old, new)
    src, dst = holding(machine, new.tobytes()), holding(machine, old.tobytes())
    post(machine, sqe.reduce, src=src, dst=dst, length=src.size, kind=kind, dtype=name)
    machine.run()
    assert dst.read() == expected.tobytes()


def test_reductions_from_two_queues_do_not_race(machine):
    ones, total = holding(machine, np.ones(512, np.int32)), machine.malloc(2048, zero=True)
    for channel in (0, 1, 0, 1):
        post(machine, sqe.reduce, channel, src=ones, dst=total, length=2048, kind="add", dtype="int32")
    machine.run()
    assert (total.array(np.int32) == 4).all()


def test_a_notify_orders_two_queues_and_two_records_count_once(machine):
    src, middle, dst = holding(machine, b"\x07" * 64), machine.malloc(64), machine.malloc(64)
    post(machine, sqe.notify_wait, 1, notify_id=5)
    waiter = post(machine, sqe.copy, 1, src=middle, dst=dst, length=64)
    machine.run()
    assert waiter.head == 0
    machine.faults.stall_queue(0, 1)
    post(machine, sqe.copy, src=src, dst=middle, length=64)
    post(machine, sqe.notify_record, notify_id=5)
    post(machine, sqe.notify_record, notify_id=5)
    post(machine, sqe.notify_wait, 1, notify_id=5)
    machine.run()
    machine.faults.resume_queue(0, 1)
    machine.run()
    assert (waiter.head, machine.notify(0, 5), dst.read()) == (2, 0, b"\x07" * 64)


@pytest.mark.parametrize(
    ("wait", "passes"),
    [
        ({"wait_mode_bit": 0, "cnt_value": 13}, False),
        ({"wait_mode_bit": 0, "cnt_value": 14}, True),
        ({"wait_mode_bit": 1, "cnt_value": 13}, True),
        ({"wait_mode_bit": 2, "cnt_value": 13}, False),
        ({"wait_mode_bit": 3, "cnt_value": 13}, True),
        ({"bitmap": 1, "cnt_value": 0b0101}, True),
        ({"bitmap": 1, "cnt_value": 0b0011}, False),
    ],
)
def test_counting_notifies(wait, passes):
    with Machine("a5") as machine:
        for mode, value in [(0, 4), (1, 3), (2, 8), (4, 2)]:  # store, add, set bits, clear bits
            post(machine, sqe.notify_record, notify_id=9, cnt_flag=1, record_mode_bit=mode, cnt_value=value)
        queue = post(machine, sqe.notify_wait, notify_id=9, cnt_flag=1, clr_flag=0, **wait)
        machine.run()
        assert (machine.notify(0, 9), queue.head) == (13, 4 + passes)


@pytest.mark.parametrize("seed", range(20))
def test_arbitrary_ring_bytes_and_doorbells_never_crash(machine, seed):
    rng, buffer = np.random.default_rng(seed), holding(machine, bytes(4096))
    good = sqe.copy(gen=machine.profile.generation, src=buffer, dst=buffer + 1024, length=2048)
    for channel in range(48):
        ring = np.frombuffer(good * 8, np.uint8) ^ rng.integers(0, 256, 512, np.uint8) * (
            rng.random(512) < 0.05
        )
        queue = machine.queue(0, channel)
        ffi.memmove(ffi.cast("char *", queue.sq_base), ring, 512)
        ffi.cast("uint32_t *", queue.sq_reg_base + machine.profile.doorbell_offset)[0] = rng.integers(10)
    with pytest.raises(Hazard) as caught:
        machine.run()
    assert str(caught.value)


def ring_itself_for_ever(machine):
    queue = machine.queue(0, 0)
    doorbell = queue.sq_reg_base + machine.profile.doorbell_offset
    for slot in range(queue.sq_depth):
        tail = (slot + 2) % queue.sq_depth
        raw = sqe.write_value(gen=machine.profile.generation, addr=doorbell, value=tail, size=4, task_id=slot)
        ffi.memmove(ffi.cast("char *", queue.sq_base + 64 * slot), raw, 64)
    ffi.cast("uint32_t *", doorbell)[0] = 1


def test_a_ring_that_rings_its_own_doorbell_meets_the_limit(machine):
    ring_itself_for_ever(machine)
    machine.limit_operations(1000)
    with pytest.raises(Hazard, match="not ended after 1000 operations"):
        machine.run()


def test_a_signal_interrupts_hardware_that_never_stops():
    def interrupt(number, frame):
        raise KeyboardInterrupt

    machine = Machine(profile("a3", sq_depth=8))
    ring_itself_for_ever(machine)
    machine.limit_operations(100_000_000)  # a Hazard, should the signal go unseen
    previous = signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
    try:
        with pytest.raises(KeyboardInterrupt):
            machine.run()
    finally:
        signal.signal(signal.SIGVTALRM, previous)
    assert not machine.queue(0, 0).halted
    machine.close(finish=False)
