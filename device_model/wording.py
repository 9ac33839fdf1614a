"""The words for each cause that the C core can find."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .. import sqe
from ..sqe.rules import RULES
from ._core import ffi, lib
from .actors import event_of
from .edges import race_fix, unflushed_fix
from .findings import Finding, Severity
from .operations import access_of, entry_of

if TYPE_CHECKING:
    from .machine import Machine

_SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")
_HAZARDS = {(True, False): "RAW", (False, True): "WAR", (True, True): "WAW", (False, False): "RAR"}


class Evidence:
    """A `FindingInfo`, with its accesses in the order that the program meant."""

    def __init__(self, machine: Machine, info: Any) -> None:
        self.info, self.profile = info, machine.profile
        self.launches_pending = any(stream.launches for stream in machine.runner.streams.values())
        self.raw = [info.access[index] for index in range(info.accesses)]
        first, last = self.raw[0], self.raw[-1]
        self.ordered = first.after_other_issue != last.after_other_issue
        # A read counts as meant for the write that it races with, unless it had a signal for the last one.
        overwritten = info.refills and first.op.sighting.write_serial and not first.op.sighting.stale
        read_too_soon = last.writes and not first.writes and not overwritten
        self.reversed = first.after_other_issue if self.ordered else read_too_soon
        if self.reversed and info.cause in (lib.CAUSE_RACE, lib.CAUSE_LINE_CONFLICT, lib.CAUSE_WIDENED_WRITE):
            self.raw.reverse()
        self.op = self.raw[-1].op
        self.place = machine.memory.place(info.address, info.length) if info.length else None
        self.accesses = tuple(access_of(machine, access.op, access.writes) for access in self.raw)

    def finding(
        self, kind: str, summary: str, fix: str = "", *details: str, harmed: bool | None = None
    ) -> Finding:
        if self.info.severity == lib.SEVERITY_NOTE and self.info.accesses > 1:
            details, fix, harmed = (
                ("The write repeats bytes that are there already, so it does no harm.",),
                "",
                False,
            )
        return Finding(
            kind=kind,
            severity=_SEVERITIES[self.info.severity],
            summary=summary,
            accesses=self.accesses,
            place=self.place,
            details=details,
            fix=fix,
            harmed=harmed,
            count=self.info.count,
        )

    def with_values(self, kind: str, summary: str, fix: str) -> Finding:
        """Adds the value that was seen beside the one that was meant."""
        info = self.info
        seen, intended = (bytes(ffi.buffer(sample))[: info.samples] for sample in (info.seen, info.intended))
        if seen == intended:
            return self.finding(
                kind, summary, fix, "This run was lucky: bad data is only possible.", harmed=False
            )
        offset = f" at byte {info.found}" if info.found else ""
        values = f"Bad data was seen{offset}: {seen.hex(' ')} in place of {intended.hex(' ')}."
        return self.finding(kind, summary, fix, values, harmed=True)


def _field_names(e: Evidence) -> str:
    """The fields of an SQE that lie in the finding's bytes."""
    layout = sqe.decode(entry_of(e.op), gen=e.profile.generation).layout
    start = e.info.address % lib.SQE_BYTES * 8
    return ", ".join(
        field.name for field in layout.fields if start <= field.bit_offset < start + 8 * e.info.length
    )


def _race(e: Evidence) -> Finding:
    first, second = e.raw
    fix, details = race_fix(e.profile, first, second)
    harmed = bool(e.reversed or e.info.both_orders)
    outcome = (
        "In this run the second went first, so the data may be bad." if harmed else "This run was lucky."
    )
    summary = f"{_HAZARDS[first.writes, second.writes]} on {e.place}"
    if not e.ordered:
        return e.finding("race", summary, fix, *details)
    return e.finding("race", summary, fix, *details, outcome, harmed=harmed)


def _stale_load(e: Evidence) -> Finding:
    summary = f"a load of {e.place} hits a line that was cached before the latest write"
    return e.with_values("stale-load", summary, "missing DCCI: call core.dcci(addr, n) just before the load")


def _unflushed_store(e: Evidence) -> Finding:
    summary = f"a store to {e.place} may still be in its core's cache"
    fix = unflushed_fix(e.profile, *e.raw)
    return (
        e.finding("unflushed-store", summary, fix)
        if e.raw[1].writes
        else e.with_values("unflushed-store", summary, fix)
    )


def _flag_needed_eviction(e: Evidence) -> Finding:
    summary = f"the flag in {e.place} was seen only because its line happened to be evicted; it can hang"
    return e.finding(
        "unflushed-store", summary, "missing DCCI: call core.dcci(addr) right after the store", harmed=False
    )


def _line_conflict(e: Evidence) -> Finding:
    return e.finding(
        "line-conflict",
        f"a write-back of a whole {lib.LINE_BYTES}-byte line can undo the write to {e.place}",
        "give each writer a line of its own, "
        "or order the two and call core.dcci(addr) before the later store",
        f"Bytes that can be lost: {e.place}.",
    )


def _widened_write(e: Evidence) -> Finding:
    return e.finding(
        "widened-write",
        f"a write below the profile's minimum size also reaches {e.place}",
        "write the whole minimum size, and keep records that far apart",
    )


def _uninitialized(e: Evidence) -> Finding:
    if e.op.kind == lib.OP_SQE:
        summary = f"the engine uses {_field_names(e)} in {e.place}, which nobody wrote"
        return e.finding("uninitialized", summary, "write all 64 bytes of an SQE", harmed=True)
    fix = "write it first, wait for the write that was meant to, or allocate with zero=True"
    if e.op.kind == lib.OP_HOST_READ and e.launches_pending:
        fix = "other devices still have launches, and a host read waits only for its own: call synchronize()"
    elif e.place and e.place.buffer and e.place.buffer.startswith("UB"):
        fix = "write it first; UB keeps nothing from one launch to the next"
    return e.finding(
        "uninitialized", f"{e.place} is read, but nothing defined has been written there", fix, harmed=True
    )


def _uninitialized_flag(e: Evidence) -> Finding:
    summary = f"the flag in {e.place} can be read before anything defined is there, and may pass for a signal"
    return e.finding("uninitialized", summary, "clear it before the launch, or allocate it with zero=True")


def _self_overlap(e: Evidence) -> Finding:
    summary = f"an SQE's source overlaps its destination, {e.place}, and blocks move in any order"
    return e.finding("race", summary, "copy through a third buffer, or in pieces that do not overlap")


def _lost_record(e: Evidence) -> Finding:
    return e.finding(
        "lost-notify",
        "a notify is one bit, so a record can fall on one that is still set, and be lost",
        "record again only after the wait for the previous record has ended, or use another notify",
    )


def _out_of_bounds(e: Evidence) -> Finding:
    place = e.place
    assert place is not None
    if place.buffer is None:
        return e.finding("out-of-bounds", f"a wild address: {place} is in no buffer")
    if place.freed and 0 <= place.offset < place.buffer_size:
        return e.finding(
            "out-of-bounds", f"use after free of {place}", "wait for all work on a buffer before freeing it"
        )
    if place.inside:
        return e.finding("out-of-bounds", f"{place} is private to that core")
    return e.finding("out-of-bounds", f"{place} is outside that buffer's {place.buffer_size} bytes")


_WAIT_FOR_ROOM = (
    "keep at most sq_depth - 1 entries unfinished, the flag SQE included: quiet, or poll the head register"
)


def _ring_overrun(e: Evidence) -> Finding:
    entries, depth = e.info.found, e.info.expected
    summary = f"this doorbell leaves {entries} entries not known to be consumed, in a ring of {depth} slots"
    return e.finding("ring-overrun", summary, _WAIT_FOR_ROOM)


def _ring_aliased(e: Evidence) -> Finding:
    entries, depth = e.info.found, e.info.expected
    summary = f"all {depth} slots were filled for one doorbell, which the engine takes as {entries} entries"
    return e.finding("ring-overrun", summary, _WAIT_FOR_ROOM, harmed=True)


def _doorbell_offset(e: Evidence) -> Finding:
    length, offset = e.info.length, e.info.found
    summary = f"a write of {length} bytes at register offset {offset:#x} rings nothing on {e.profile.name}"
    fix = f"a {e.profile.generation} doorbell is a 32-bit write to sq_reg_base + {e.info.expected:#x}"
    return e.finding("bad-doorbell", summary, fix)


def _doorbell_value(e: Evidence) -> Finding:
    summary = f"the doorbell value {e.info.found} is not below the depth, {e.info.expected}"
    return e.finding("bad-doorbell", summary, "ring with the tail reduced modulo sq_depth")


def _doorbell_empty(e: Evidence) -> Finding:
    summary = f"the doorbell repeats the tail {e.info.found}, so {e.place} is filled but not published"
    return e.finding(
        "bad-doorbell",
        summary,
        "fill the slot at the present tail, ring with the tail behind it, and store that tail",
    )


def _doorbell_unfilled(e: Evidence) -> Finding:
    summary = f"the doorbell publishes {e.place}, which has not been filled since its last use"
    return e.finding(
        "bad-doorbell", summary, "fill and flush each slot before the doorbell that publishes it"
    )


def _broken_rule(e: Evidence) -> Finding:
    rule = RULES[e.info.found]
    explanation = rule.explain(entry_of(e.op), e.profile.generation)
    if rule.verdict == "unmodelled":
        return e.finding(
            "unmodelled-sqe", f"{e.place} is valid, but the model cannot run it", "", explanation
        )
    return e.finding("bad-sqe", f"{e.place} is invalid, and the queue has halted", "", explanation)


def _remote_write(e: Evidence) -> Finding:
    summary = f"{e.place} writes to PE {e.info.found}, but SDMA on {e.profile.name} can only read from a peer"
    return e.finding("bad-sqe", summary, "let the peer get the bytes, or put them by MTE")


def _task_id(e: Evidence) -> Finding:
    summary = f"{e.place} has task id {e.info.found}, where {e.info.expected} is expected"
    return e.finding("task-id", summary, "use (tail - sq_head) mod 65536, and never write sq_head back")


def _unpublished(e: Evidence) -> Finding:
    summary = (
        f"{e.info.found} SQE{'s' * (e.info.found != 1)} filled but never published, starting with {e.place}"
    )
    return e.finding("unfinished", summary, "ring the doorbell for each post, before waiting for anything")


def _unawaited(e: Evidence) -> Finding:
    return e.finding(
        "unfinished",
        f"nothing ever waits for the SDMA write to {e.place}",
        "call quiet(), or wait on a notify",
    )


def _event_counts(e: Evidence) -> str:
    return "{}, id {}, has {} sets and {} waits".format(*event_of(e.op.detail), e.info.expected, e.info.found)


def _event_left_set(e: Evidence) -> Finding:
    fix = "wait for each set before the kernel ends; a leftover lets the next launch's wait pass early"
    return e.finding("event-imbalance", f"at the kernel's end {_event_counts(e)}", fix)


def _event_never_set(e: Evidence) -> Finding:
    return e.finding(
        "event-imbalance", f"a wait that nothing can satisfy: {_event_counts(e)}", "wait once for each set"
    )


def _event_alias(e: Evidence) -> Finding:
    return e.finding(
        "event-alias", "two live events share a source pipe and an id", "give them different ids"
    )


def _injected_fault(e: Evidence) -> Finding:
    return e.finding("injected-fault", f"{e.place} ended with a link error, and the queue has halted")


def _step_limit(e: Evidence) -> Finding:
    return e.finding("hang", f"the run has not ended after {e.info.expected} operations, which is its limit")


def _gave_up(e: Evidence) -> Finding:
    summary = f"a loop on {e.place} gave up, after {e.info.found} passes with nothing left that could end it"
    return e.finding(
        "hang", summary, "a bounded poll that runs out is a failure: find who should write the flag"
    )


def _ub_spin(e: Evidence) -> Finding:
    summary = f"a loop has loaded {e.place} {e.info.found:,} times, and nothing can change it"
    return e.finding("hang", summary, "copy the flag in again on each pass, or use core.poll")


# Lower ranks explain higher ones: a wrong order makes a wrong entry, which makes a hang.
_CAUSES: dict[int, tuple[int, Callable[[Evidence], Finding]]] = {
    lib.CAUSE_RACE: (0, _race),
    lib.CAUSE_STALE_LOAD: (0, _stale_load),
    lib.CAUSE_UNFLUSHED_STORE: (0, _unflushed_store),
    lib.CAUSE_FLAG_NEEDED_EVICTION: (0, _flag_needed_eviction),
    lib.CAUSE_LINE_CONFLICT: (0, _line_conflict),
    lib.CAUSE_WIDENED_WRITE: (0, _widened_write),
    lib.CAUSE_SELF_OVERLAP: (0, _self_overlap),
    lib.CAUSE_LOST_RECORD: (0, _lost_record),
    lib.CAUSE_UNINITIALIZED_FLAG: (0, _uninitialized_flag),
    lib.CAUSE_RING_OVERRUN: (1, _ring_overrun),
    lib.CAUSE_RING_ALIASED: (1, _ring_aliased),
    lib.CAUSE_DOORBELL_OFFSET: (3, _doorbell_offset),
    lib.CAUSE_DOORBELL_VALUE: (3, _doorbell_value),
    lib.CAUSE_DOORBELL_EMPTY: (1, _doorbell_empty),
    lib.CAUSE_DOORBELL_UNFILLED: (3, _doorbell_unfilled),
    lib.CAUSE_UNINITIALIZED: (3, _uninitialized),
    lib.CAUSE_OUT_OF_BOUNDS: (3, _out_of_bounds),
    lib.CAUSE_BROKEN_RULE: (3, _broken_rule),
    lib.CAUSE_REMOTE_WRITE: (3, _remote_write),
    lib.CAUSE_TASK_ID: (3, _task_id),
    lib.CAUSE_INJECTED_FAULT: (3, _injected_fault),
    lib.CAUSE_EVENT_ALIAS: (3, _event_alias),
    lib.CAUSE_EVENT_LEFT_SET: (3, _event_left_set),
    lib.CAUSE_EVENT_NEVER_SET: (3, _event_never_set),
    lib.CAUSE_UNPUBLISHED: (4, _unpublished),
    lib.CAUSE_UNAWAITED: (4, _unawaited),
    lib.CAUSE_GAVE_UP: (4, _gave_up),
    lib.CAUSE_UB_SPIN: (5, _ub_spin),
    lib.CAUSE_STEP_LIMIT: (5, _step_limit),
}
_SIDE_EFFECT_RANK = 2
_DOORBELL_CAUSES = (
    lib.CAUSE_RING_OVERRUN,
    lib.CAUSE_RING_ALIASED,
    lib.CAUSE_DOORBELL_EMPTY,
    lib.CAUSE_DOORBELL_UNFILLED,
)


def _rank_of_conflict(machine: Machine, e: Evidence) -> int:
    """Some conflicts only follow from another finding."""
    others = [machine.port.finding[index] for index in range(machine.port.findings)]
    if (
        e.place and e.place.slot is not None
    ):  # a lapped ring races on its slots; an early doorbell *is* that race
        doorbells = [other.cause for other in others if other.cause in _DOORBELL_CAUSES]
        return _SIDE_EFFECT_RANK * (bool(doorbells) and doorbells[0] != lib.CAUSE_DOORBELL_UNFILLED)
    ops = [other.access[index].op for other in others for index in range(other.accesses)]
    garbled = {(op.actor, op.detail) for op in ops if op.kind == lib.OP_FETCH}
    if any(one.op.kind == lib.OP_SQE and (one.op.actor, one.op.detail) in garbled for one in e.raw):
        return _SIDE_EFFECT_RANK + 1  # an entry that was fetched wrong may touch anything
    # A buffer that is refilled too early also races with its last fill, on the same pipe.
    same_pipe = len(e.raw) == 2 and len({(one.op.actor, one.op.lane) for one in e.raw}) == 1
    return _SIDE_EFFECT_RANK * same_pipe


def worded(machine: Machine, info: Any) -> tuple[int, Finding]:
    """A finding's rank and its words."""
    rank, word = _CAUSES[info.cause]
    evidence = Evidence(machine, info)
    return rank or _rank_of_conflict(machine, evidence), word(evidence)
