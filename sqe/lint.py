"""What is wrong in a ring: each entry against the rules, and the entries against each other."""

import heapq
import re
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from .conditions import evaluator
from .found import Found, InputError
from .layout import SQE_SIZE
from .rules import INVALID, SUSPECT, broken_rules, expected_task_id

# The host runtime numbers its tasks in its own way. It alone posts other types than these, and its copies
# have another credit than those from a core.
_IS_FROM_RUNTIME = (
    "not (is_dma or is_notify or is_write) and type in Type and type != Type.INVALID and dma.kernel_credit"
    " or is_dma and is_copy and has_own_marks and (V1 and dma.kernel_credit == Credit.DEFAULT"
    " and not dma.src_offset_low or V2 and dma.kernel_credit == Credit.RUNTIME_DEFAULT_V2)"
)
NOTE = "note"


class Finding(NamedTuple):
    """`entry` counts entries from the start of the input. `verdict` is a rule's, or "note"."""

    entry: int
    rule: str
    verdict: str
    message: str


class _Ring:
    """The slots of a dump, kept compactly: a trace may have millions."""

    def __init__(self, first: Found) -> None:
        self.first, self.gen = first, str(first.gen)
        self.data, self.positions = bytearray(), array("Q")

    def append(self, entry: Found) -> None:
        if entry.gen != self.gen:
            places = f"{self.first.where} is {self.gen} and {entry.where} is {entry.gen}"
            raise InputError(f"the ring mixes generations ({places}): pass the queue's own as --gen")
        self.data += entry.raw
        self.positions.append(entry.position)

    def __len__(self) -> int:
        return len(self.positions)

    def raw(self, index: int) -> bytes:
        return bytes(self.data[index * SQE_SIZE : (index + 1) * SQE_SIZE])

    def column(self, field: str, indices: Iterable[int]) -> Sequence[int]:
        """A field of the header, read with bytes 4..7 as a stream id and a task id."""
        return array("H", map(evaluator(f"dma.{field}", "v1"), map(self.raw, indices)))


def _lint_entry(index: int, raw: bytes, gen: str) -> Iterator[Finding]:
    for rule in broken_rules(raw, gen):
        yield Finding(index, rule.name, rule.verdict, rule.explain(raw, gen))


def lint_input(
    entries: Iterable[Found], depth: int | None, initial_head: int | None, live: tuple[int, int] | None
) -> Iterator[tuple[Found, Finding]]:
    """Check the entries of a log one by one as they come, and those of a dump as a ring.

    A dump starts at slot 0 and, if it is longer than `depth`, goes on for more laps. `live` is the hardware
    head and the tail: only the slots between them are checked. Without it, empty slots are taken as unused,
    unless there are entries on both sides.
    """
    ring = None
    for index, entry in enumerate(entries):
        if entry.label is None:
            ring = ring or _Ring(entry)
            ring.append(entry)
        elif (depth, initial_head, live) != (None, None, None):
            raise InputError("--head, --tail, --initial-head and --depth are for a ring, and this is a log")
        else:
            yield from ((entry, finding) for finding in _lint_entry(index, entry.raw, str(entry.gen)))
    if ring is None:
        return
    is_written = bytes(any(ring.raw(index)) for index in range(len(ring)))
    spans = _live(ring, *live, depth) if live else _used(ring, is_written)
    written = array("Q", (index for span in spans for index in span if is_written[index]))
    for finding in heapq.merge(
        (finding for span in spans for n in span for finding in _lint_entry(n, ring.raw(n), ring.gen)),
        *_check_ids(ring, written, depth, initial_head),
        key=lambda finding: finding.entry,
    ):
        yield (
            ring.first._replace(raw=ring.raw(finding.entry), position=ring.positions[finding.entry]),
            finding,
        )


def _live(ring: _Ring, head: int, tail: int, depth: int | None) -> list[range]:
    slots = min(depth or len(ring), len(ring))
    if head >= slots or tail > slots or (tail < head and slots < (depth or 0)):
        raise InputError(f"--head {head} to --tail {tail} is not within the {slots} slots of the dump")
    return [range(head, tail)] if head <= tail else [range(tail), range(head, slots)]


def _used(ring: _Ring, is_written: bytes) -> list[range]:
    """All but the empty slots at both ends or, in a ring that has wrapped, the longest run of them."""
    if not any(is_written):
        return [range(1)]
    used = range(is_written.index(1), is_written.rindex(1) + 1)
    if len(used) < len(ring) or all(is_written):
        return [used]
    # A ring that was first used from a later head has its unused slots in the middle, and ids that say so.
    gap = max(re.finditer(b"\0+", is_written), key=lambda run: len(run[0]))
    if ring.column("task_id", [gap.end()])[0]:
        return [used]
    return [range(gap.start()), range(gap.end(), len(ring))]


def _check_ids(
    ring: _Ring, written: Sequence[int], depth: int | None, initial_head: int | None
) -> list[Iterable[Finding]]:
    """Findings on the task ids and on the stream ids, each in the order of the entries."""
    if not written or (len(written) == 1 and initial_head is None):
        return []
    streams = ring.column("rt_streamid", written)
    ((stream, votes),) = Counter(streams).most_common(1)
    if initial_head is None:
        skipped = None
        if any(map(evaluator(_IS_FROM_RUNTIME, ring.gen), map(ring.raw, written))):
            skipped = "the host runtime wrote these entries"
        elif 2 * votes <= len(written):
            skipped = "the entries are not from one stream"
        if skipped:
            return [[Finding(written[0], "task-id", NOTE, f"task ids are not checked, as {skipped}")]]
    strangers = (
        Finding(index, "stream-id", SUSPECT, f"rt_streamid is {own}, but {stream} in the rest of the ring")
        for index, own in zip(written, streams, strict=True)
        if own != stream
    )
    return [_check_task_ids(ring, written, depth, initial_head), strangers]


def _check_task_ids(
    ring: _Ring, written: Sequence[int], depth: int | None, initial_head: int | None
) -> Iterator[Finding]:
    def slot(index: int) -> int:
        return index % depth if depth else index

    # The formula is its own inverse: given a slot and an id, it gives the head that they imply.
    heads = array("H", map(expected_task_id, map(slot, written), ring.column("task_id", written)))
    if initial_head is None:
        initial_head = 0 if written[0] == heads[0] == 0 else Counter(heads).most_common(1)[0][0]
        if initial_head:
            start = expected_task_id(0, initial_head)
            reading = (
                f"an initial head of {initial_head}" if initial_head < start else f"a dump from slot {start}"
            )
            message = f"task ids are checked as for {reading}; --initial-head overrides"
            yield Finding(written[0], "task-id", NOTE, message)
    for head, group in groupby(zip(written, heads, strict=True), key=lambda pair: pair[1]):
        if head != initial_head:
            (first, _), rest = next(group), sum(1 for _ in group)
            found, expected = (expected_task_id(slot(first), start) for start in (head, initial_head))
            message = f"task_id is {found}, but should be {expected}"
            message += f" in slot {slot(first)} with initial head {initial_head}"
            if rest:
                message += (
                    f"; the next {rest} are off by as much. Was sq_head written back, or do ids run on?"
                )
            yield Finding(first, "task-id", INVALID, message)
