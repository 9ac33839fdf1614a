"""What is wrong in a ring: each entry against the rules, and the entries against each other."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from .conditions import evaluator
from .found import Found, InputError
from .layout import LAYOUTS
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


def lint_entry(index: int, raw: bytes, gen: str) -> Iterator[Finding]:
    for rule in broken_rules(raw, gen):
        yield Finding(index, rule.name, rule.verdict, rule.explain(raw, gen))


def lint_ring(
    entries: Sequence[bytes],
    gen: str,
    depth: int | None = None,
    initial_head: int | None = None,
    live: tuple[int, int] | None = None,
) -> list[Finding]:
    """Check a dump that starts at slot 0 and, if it is longer than `depth`, goes on for more laps.

    `live` is the hardware head and the tail: only the slots between them are checked. Without it, empty
    slots are taken as unused, unless there are entries on both sides.
    """
    if live:
        head, tail = live
        indices = [(head + step) % len(entries) for step in range((tail - head) % len(entries))]
    else:
        indices = sorted(set(range(len(entries))) - _unused(entries))
    findings = [finding for index in indices for finding in lint_entry(index, entries[index], gen)]
    written = [index for index in indices if any(entries[index])]
    findings += _check_ids(entries, written, gen, depth, initial_head)
    return sorted(findings, key=lambda finding: finding.entry)


def lint_input(
    entries: Iterable[Found], depth: int | None, initial_head: int | None, live: tuple[int, int] | None
) -> Iterator[tuple[Found, Finding]]:
    """Check the entries of a log one by one as they come, and those of a dump as a ring."""
    ring = []
    for index, entry in enumerate(entries):
        if entry.label is None:
            ring.append(entry)
        else:
            yield from ((entry, finding) for finding in lint_entry(index, entry.raw, str(entry.gen)))
    if not ring:
        return
    if len(firsts := {entry.gen: entry for entry in reversed(ring)}) > 1:
        places = " and ".join(f"{entry.where} is {gen}" for gen, entry in firsts.items())
        raise InputError(f"the ring mixes generations ({places}): pass the queue's own as --gen")
    if live and max(live) >= len(ring):
        raise InputError(f"--head and --tail must be below the {len(ring)} slots of the dump")
    for finding in lint_ring([entry.raw for entry in ring], str(ring[0].gen), depth, initial_head, live):
        yield ring[finding.entry], finding


def _unused(entries: Sequence[bytes]) -> set[int]:
    """The empty slots at both ends or, in a ring that has wrapped, the longest run of them."""
    runs = [list(run) for used, run in groupby(range(len(entries)), lambda i: any(entries[i])) if not used]
    if runs and len(runs[0]) == len(entries):
        return set(range(1, len(entries)))
    at_ends = [run for run in runs if run[0] == 0 or run[-1] == len(entries) - 1]
    if at_ends or not runs:
        return {index for run in at_ends for index in run}
    # A ring that was first used from a later head has its unused slots in the middle, and ids that say so.
    longest = max(runs, key=len)
    after = LAYOUTS["header_v1"].decode(entries[longest[-1] + 1], 0)
    return set(longest) if after.task_id == 0 else set()


def _check_ids(
    entries: Sequence[bytes], written: list[int], gen: str, depth: int | None, initial_head: int | None
) -> Iterator[Finding]:
    if not written or (len(written) == 1 and initial_head is None):
        return
    decode = LAYOUTS["header_v1"].decode
    ids = {index: ((header := decode(entries[index], 0)).rt_streamid, header.task_id) for index in written}
    ((stream, votes),) = Counter(stream for stream, _ in ids.values()).most_common(1)
    if initial_head is None:
        skipped = None
        if any(evaluator(_IS_FROM_RUNTIME, gen)(entries[index]) for index in written):
            skipped = "the host runtime wrote these entries"
        elif 2 * votes <= len(written):
            skipped = "the entries are not from one stream"
        if skipped:
            yield Finding(written[0], "task-id", NOTE, f"task ids are not checked, as {skipped}")
            return

    def slot(index: int) -> int:
        return index % depth if depth else index

    # The formula is its own inverse: given a slot and an id, it gives the head that they imply.
    heads = {index: expected_task_id(slot(index), task_id) for index, (_, task_id) in ids.items()}
    if initial_head is None:
        initial_head = 0 if heads.get(0) == 0 else Counter(heads.values()).most_common(1)[0][0]
        if initial_head:
            start = expected_task_id(0, initial_head)
            reading = (
                f"an initial head of {initial_head}" if initial_head < start else f"a dump from slot {start}"
            )
            message = f"task ids are checked as for {reading}; --initial-head overrides"
            yield Finding(written[0], "task-id", NOTE, message)
    for head, group in groupby(written, heads.__getitem__):
        first, *rest = group
        if head != initial_head:
            expected = expected_task_id(slot(first), initial_head)
            message = f"task_id is {ids[first][1]}, but should be {expected}"
            message += f" in slot {slot(first)} with initial head {initial_head}"
            if rest:
                message += (
                    f"; the next {len(rest)} are off by as much. Was sq_head written back, or do ids run on?"
                )
            yield Finding(first, "task-id", INVALID, message)
    for index, (own, _) in ids.items():
        if own != stream:
            yield Finding(
                index, "stream-id", SUSPECT, f"rt_streamid is {own}, but {stream} in the rest of the ring"
            )
