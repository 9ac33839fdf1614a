"""The account of a hang: who waits, on what, what is there now, and who will never write it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import TYPE_CHECKING, Any

from ._core import ffi, lib
from .edges import KEEP_THE_FLAG
from .findings import Access, Finding
from .operations import access_of
from .queues import Queue

if TYPE_CHECKING:
    from .machine import Machine
    from .vector_core import Core

_MOST_LISTED = 8
_STALE_TAIL = "an empty queue's head stays put: check that each post stores its tail, and loads it afresh"
_STATES = {lib.QUEUE_STALLED: ", stalled", lib.QUEUE_HALTED: ", halted by an error"}


def _ranges(numbers: Iterable[int]) -> str:
    runs = [
        [number for _, number in run]
        for _, run in groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])
    ]
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def _listed(lines: list[str], what: str) -> list[str]:
    return lines[:_MOST_LISTED] + [f"... and {len(lines) - _MOST_LISTED} more {what}."] * (
        len(lines) > _MOST_LISTED
    )


def _shown(value: bytes) -> str:
    sample = value[: lib.SAMPLE_BYTES]
    return sample.hex(" ") + " ..." * (sample != value)


def _memory_state(machine: Machine, waiter: Access, op: Any) -> str:
    address = op.source.address
    value = _shown(ffi.unpack(ffi.cast("char *", address), op.source.length))
    state = f"{waiter.actor} waits on {waiter.place}, which holds {value}"
    write = ffi.new("AccessInfo *")
    if not lib.machine_last_write(machine.handle, address, write):
        return f"{state}; nobody has written it." if machine.check else f"{state}."
    writer = access_of(machine, write.op, writes=True)
    cached = "" if write.flushed else ", and never flushed: missing DCCI"
    return f"{state}; it was last written by {writer.actor} at {writer.where}{cached}."


def _blocked(core: Core) -> list[Any]:
    """The operations that hold the core up, the most telling first."""
    info = ffi.new("CoreInfo *")
    lib.core_inspect(core.handle, info)
    blocked = [
        ffi.new("OpInfo *", info.waiting[pipe]) for pipe in range(lib.PIPES) if info.waiting[pipe].kind
    ]
    return sorted(
        blocked, key=lambda op: op.kind in (lib.OP_FINISH, lib.OP_PIPE_BARRIER, lib.OP_FENCE, lib.OP_SYNC_ALL)
    )


def _queue_of_register(machine: Machine, op: Any) -> Queue | None:
    region = lib.machine_locate(machine.handle, op.source.address)
    return Queue(machine, region.device, region.tag) if region.kind == lib.REGION_REGISTERS else None


def _queue_states(machine: Machine) -> Iterator[tuple[bool, str]]:
    for pe in range(machine.devices):
        for channel in range(machine.profile.channels):
            info, depth = Queue(machine, pe, channel).inspect(), machine.profile.sq_depth
            if info.published or info.state:
                state = _STATES.get(info.state, "")
                if info.blocked.kind and not state:
                    entry = access_of(machine, info.blocked, writes=False)
                    state = f", waiting in the SQE from {entry.where}: {entry.decoded}"
                head, tail = info.consumed % depth, info.published % depth
                yield not state, f"PE {pe} queue {channel}: head {head}, tail {tail}{state}."


def describe_hang(machine: Machine) -> Finding:
    waiters: list[tuple[Access, Any]] = []
    finished: list[str] = []
    missed: list[str] = []
    busy_pes, on_empty_queue = set(), False
    for stream in machine.runner.streams.values():
        if not machine.runner.busy([stream]):
            continue
        busy_pes.add(stream.pe)
        done = []
        for core in stream.running:
            lib.core_audit_waits(core.handle)
            if blocked := _blocked(core):
                waiters.append((access_of(machine, blocked[0], writes=False), blocked[0]))
                if queue := _queue_of_register(machine, blocked[0]):
                    on_empty_queue |= queue.head == queue.tail
                elif value := core.missed_value(blocked[0].source.length):
                    missed.append(
                        f"{core.actor} missed {_shown(value)}, which was overwritten before it looked."
                    )
            else:
                done.append(core.index)
        if done:
            finished.append(f"PE {stream.pe} core{'s' * (len(done) > 1)} {_ranges(done)}")
    lost = machine.faults.lost
    if idle := set(range(machine.devices)) - busy_pes - lost:
        finished.insert(0, f"all of PE {_ranges(idle)}")

    # Those at a barrier only wait for the others, so they come last.
    waiters.sort(key=lambda waiter: waiter[1].kind == lib.OP_SYNC_ALL)
    by_line: dict[tuple[str, int], list[Access]] = {}
    for access, _ in waiters:
        by_line.setdefault((access.file, access.line), []).append(access)
    details = _listed(
        [_memory_state(machine, access, op) for access, op in waiters if access.place], "such waits"
    )
    details += _listed(missed, "such values")
    for (_, line), group in by_line.items():
        if len(group) > 1:
            cores = [
                f"PE {pe} cores {_ranges(a.core or 0 for a in same)}"
                for pe, same in groupby(group, lambda a: a.pe)
            ]
            details.append(f"Waiting at line {line}: {'; '.join(_listed(cores, 'PEs'))}.")
    if finished:
        details.append(f"Finished without ending the wait: {'; '.join(_listed(finished, 'PEs'))}.")
    if lost:
        details.append(f"Lost: PE {_ranges(lost)}.")
    details += _listed(
        [line for _, line in sorted(_queue_states(machine), key=lambda state: state[0])], "queues"
    )
    count = len(waiters)
    return Finding(
        kind="hang",
        summary=f"{count} core{'s wait' if count != 1 else ' waits'}, and nothing is left that could end it",
        accesses=tuple(group[0] for group in by_line.values()),
        place=waiters[0][0].place,
        details=tuple(details),
        fix=KEEP_THE_FLAG if missed else _STALE_TAIL if on_empty_queue else "",
        harmed=True,
    )
