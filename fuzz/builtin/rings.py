"""Arbitrary ring bytes and doorbell values, written through raw pointers."""

import contextlib

from ... import sqe
from ...device_model import Hazard, Machine, Queue, ffi, profile
from ...sqe.rules import SUSPECT, broken_rules
from .choices import Choices
from .verdict import require_readable_findings

_SIZE = 2048
_MOST_OPERATIONS = 10_000  # an entry can ring its own doorbell
_LENGTHS = (64, 4, 1, 0, 100, 512, 1024, _SIZE, _SIZE + 1, 0xFFFF_FFFF)
_OFFSETS = (0, 0, 0, 8, 64, 1, 512, _SIZE - 4, _SIZE, -4)
_bystander = ffi.new("char[]", _SIZE)


def _entry(choose: Choices, gen: str, places: list[int], slot: int) -> bytes:
    def address() -> int:
        return max(choose.among(places[: choose.among([2, 2, None])]) + choose.among(_OFFSETS), 0) % (1 << 64)

    kind, length = choose.below(8), choose.among(_LENGTHS)
    if kind == 7:
        return choose.take(sqe.SQE_SIZE)
    if kind < 3:
        entry = sqe.decode(sqe.runtime_copy(gen=gen, src=address(), dst=address(), length=length), gen=gen)
        entry = entry.replace(opcode=choose.below(256) if kind else 0)
    elif kind < 5:
        size = 1 << choose.below(6)
        raw = sqe.write_value(gen=gen, addr=address() % (1 << 49), value=choose.below(8), size=size)
        entry = sqe.decode(raw, gen=gen)
    else:
        build = sqe.notify_record if kind == 5 else sqe.notify_wait
        entry = sqe.decode(build(gen=gen, notify_id=choose.below(2)), gen=gen)
    entry = entry.replace(task_id=slot) if gen == "v1" else entry.replace(task_sn=slot << 16)
    while choose.one_in(3):
        field = choose.among(entry.layout.fields)
        entry = entry.replace(**{field.name: choose.below(field.mask + 1)})
    return bytes(entry)


def _ring(choose: Choices, machine: Machine, queue: Queue, places: list[int]) -> None:
    device, tail = machine.profile, queue.tail
    for _ in range(1 + choose.below(3)):
        entry = _entry(choose, device.generation, places, tail)
        ffi.memmove(ffi.cast("char *", queue.sq_base + sqe.SQE_SIZE * tail), entry, sqe.SQE_SIZE)
        tail = (tail + 1) % queue.sq_depth
    offset = 4 * choose.below(4) if choose.one_in(16) else device.doorbell_offset
    value = choose.below(choose.among([8, 1 << 32])) if choose.one_in(8) else tail
    ffi.cast("uint32_t *", queue.sq_reg_base + offset)[0] = value


def _require_same_verdict(machine: Machine, entry: bytes) -> None:
    """The rules run as C in the engine, and as Python in `sqe lint`."""
    queue, device = machine.queue(0, 2), machine.profile
    ffi.memmove(ffi.cast("char *", queue.sq_base), entry, sqe.SQE_SIZE)
    ffi.cast("uint32_t *", queue.sq_reg_base + device.doorbell_offset)[0] = 1
    with contextlib.suppress(Hazard):
        machine.run()
    broken = [rule.name for rule in broken_rules(entry, device.generation) if rule.verdict != SUSPECT]
    cqes = [sqe.LAYOUTS["cqe_v1"].decode(bytes(cqe), 0) for cqe in queue.completions()]
    # A good entry can ring its own doorbell, and so have an empty slot behind it refused.
    refused = (0, sqe.enums.CqeErrorMaskV1.SQE_ERROR) in [(cqe.sq_head, cqe.error_code) for cqe in cqes]
    assert refused == bool(broken), f"the engine and lint ({broken}) disagree on {entry.hex()}"


def check(data: bytes) -> None:
    choose = Choices(data)
    device = profile(choose.among(["a3", "a5"]), sq_depth=choose.among([8, 2, 3, 5]))
    machine = Machine(device, devices=2, seed=choose.below(256), check=not choose.one_in(8))
    with contextlib.suppress(Hazard), machine:
        machine.limit_operations(_MOST_OPERATIONS)
        buffers = [machine.malloc(_SIZE, pe=pe, zero=zero) for zero in (True, False) for pe in (0, 1)]
        machine.free(buffers[-1])
        queues = [machine.queue(pe, channel) for pe in (0, 1) for channel in (0, 1)]
        places = [*buffers, 0, (1 << 64) - 8, int(ffi.cast("uintptr_t", _bystander))]
        places += [
            place for queue in queues[:2] for place in (queue.sq_base, queue.sq_reg_base, queue.cq_base)
        ]
        _require_same_verdict(machine, _entry(choose, device.generation, places, 0))
        while choose.left:
            _ring(choose, machine, choose.among(queues), places)
            if choose.one_in(2):
                with contextlib.suppress(Hazard):
                    machine.run()
                assert machine.findings or not any(queue.halted for queue in queues), (
                    "a queue halted silently"
                )
    assert ffi.buffer(_bystander)[:] == bytes(_SIZE), "the engine wrote outside the devices"
    require_readable_findings(machine)
