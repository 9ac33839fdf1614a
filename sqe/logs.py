"""Find SQEs in the runtime's log (plog) and in device firmware logs.

A log is searched a block at a time with one regular expression, and only the lines that it hits are
parsed. The lines of an SQE are grouped by the thread that wrote them, since threads interleave.
"""

import re
import struct
from collections.abc import Iterable, Iterator

from . import enums
from .conditions import evaluator
from .found import Found, Item, Note, incomplete
from .inference import looks_like_a_start, marked_generation
from .layout import LAYOUTS, SQE_SIZE

WORDS = SQE_SIZE // 4
HALF = WORDS // 2
# More threads than this in the middle of an SQE, and the one that began first is given up.
MAX_OPEN = 4096
# How much of a line is read on each side of its marker. Real lines are under 500 bytes.
REACH = 2048

# Every line of interest has "qe" in it, and a literal start is what makes the search fast.
MARKER = re.compile(
    rb"qe(?::(?:(?<=[Pp]rintSqe:)|(?<=PrintDavidSqe:)|(?<=PrintErrorSqe:))|ErrorInfo:|(?<=dump_sqe)"
    rb"|\[(?<=sqe\[)\d+\] ?= ?[0-9a-fA-F]|_type=\d+\(\w*\), errType|Status=(?<=cqeStatus=))"
)
# For excerpts that have lost their prefixes or their case.
LOOSE_MARKER = re.compile(MARKER.pattern + rb"|word\[\d+\] ?=", re.IGNORECASE)

_RUNTIME_THREAD = re.compile(rb"RUNTIME\((\d+)[^\[]*\[[^\]]*\] ?(\d*)", re.IGNORECASE)
_FIRMWARE_THREAD = re.compile(rb"\(dieid:\d+,\s*cpuid:\d+\)", re.IGNORECASE)
_HALF_LINE = re.compile(rb"print(|david|error)sqe:(?:\[\w+\])*(?:([^:]*):)?([^:]*)", re.IGNORECASE)
_EIGHT_WORDS = re.compile(rb"(?:\s*[0-9a-f]{8}\b){8}(?!\s*[0-9a-f]{8})", re.IGNORECASE)
_INDEXED_WORD = re.compile(rb"(sqe|word)\[(\d{1,9})\] ?= ?(?:0x)?([0-9a-f]{8}\b)?", re.IGNORECASE)
_NUMBERS = re.compile(rb"\b(\w+)[:=] ?(0x[0-9a-f]{1,16}|\d{1,20})", re.IGNORECASE)

# Printed like SQEs, but they never enter a ring.
_NOT_ENTRIES = (b"rtcmoaddrinfo", b"funccall data")
# The second half of a copy, taken for a first, has a time-out of 0.
_CREDIT = "dma.kernel_credit"
# How many more slots a v2 kernel launch takes. It keeps that number where a notify does.
_EXTRA_SLOTS = "not (is_dma or is_notify or is_write) and notify.sqe_length"

_RUNTIME_DUMP, _FIRMWARE_DUMP = "error dump", "firmware dump"

Key = tuple[bytes, ...]


def _pack(hex_words: bytes) -> bytes:
    """The bytes of 32-bit words that are printed as numbers."""
    big_endian = bytes.fromhex(hex_words.decode())
    count = len(big_endian) // 4
    return struct.pack(f"<{count}I", *struct.unpack(f">{count}I", big_endian))


def _numbers(text: bytes) -> dict[str, int]:
    pairs = _NUMBERS.findall(text.lower())
    return {name.decode(): int(value, 16 if b"x" in value else 10) for name, value in pairs}


class _Halves:
    """An SQE that is printed eight words to a line, with no index."""

    def __init__(self, line: int, gen: str, label: str) -> None:
        self.line, self.gen, self.label = line, gen, label
        self.raw = b""
        self.is_damaged = False

    @property
    def size(self) -> int:
        extra = self.gen == "v2" and not self.is_damaged and evaluator(_EXTRA_SLOTS, "v2")(self.raw)
        return SQE_SIZE * (1 + extra)

    def is_superseded_by(self, half: bytes) -> bool:
        """Whether `half` begins the next SQE, which means that a line of this one is missing."""
        is_doubtful = self.is_damaged or half[:4] == self.raw[:4] or not evaluator(_CREDIT, "v1")(self.raw)
        return is_doubtful and looks_like_a_start(half)

    def finish(self) -> Iterator[Item]:
        if self.is_damaged:
            return
        if len(self.raw) >= SQE_SIZE:
            first, rest = self.raw[:SQE_SIZE], self.raw[SQE_SIZE:]
            yield Found(first, self.line, gen=self.gen, label=self.label, continuation=rest)
        if len(self.raw) < self.size:
            why = f"{self.label} has {len(self.raw) // 4} of its {self.size // 4} words"
            yield incomplete(f"line {self.line}", why)


class _Indexed:
    """An SQE that is printed as numbered words, after a heading that may state its ids."""

    def __init__(self, line: int, label: str, stated: dict[str, int]) -> None:
        self.line, self.label, self.stated = line, label, stated
        self.words: dict[int, bytes] = {}
        self.last_index = -1

    def finish(self) -> Iterator[Item]:
        where = f"line {self.line}"
        if missing := [index for index in range(WORDS) if index not in self.words]:
            why = f"the {self.label} has {len(self.words)} of its {WORDS} words, and lacks word {missing[0]}"
            yield incomplete(where, why)
            return
        raw = _pack(b"".join(self.words.values()))
        header = LAYOUTS["header_v2"].decode(raw, 0)
        if self.stated.get("sqe_type", header.type) != header.type:
            yield Note(
                f"{where}: the log states type {self.stated['sqe_type']}, but the words hold {header.type}"
            )
        gen = None
        if self.label == _RUNTIME_DUMP:
            gen = "v2" if "task_pos" in self.stated else "v1" if "task_id" in self.stated else None
        elif "task_id" in self.stated and not marked_generation(raw):
            # Firmware does not name the generation, but only one reading may give the ids that it states.
            ids = self.stated.get("stream_id"), self.stated["task_id"]
            as_v1, as_v2 = ids == (header.rt_streamid, header.task_id), ids[1] == header.task_sn
            gen = None if as_v1 == as_v2 else "v1" if as_v1 else "v2"
        yield Found(raw, self.line, gen=gen, label=self.label)


def _failure(text: bytes) -> str:
    """What a message about a failed task says, with its codes named."""
    numbers = _numbers(text)
    if "cqestatus" in numbers:
        status = numbers["cqestatus"]
        name, legacy = (enums.name_of(table, status) for table in (enums.SdmaStatus, enums.SdmaStatusLegacy))
        meaning = name or (f"{legacy} in an older table" if legacy else "no known name")
        return f"an SDMA transfer failed with cqeStatus {status:#x} ({meaning})"
    masks = enums.CqeErrorMaskV2 if "task_sn" in numbers else enums.CqeErrorMaskV1
    causes = [name for name, mask in masks.__members__.items() if mask & numbers.get("errtype", 0)]
    ids = ", ".join(
        f"{n} {numbers[n]}" for n in ("stream_id", "task_id", "task_sn", "sqe_type") if n in numbers
    )
    return f"a task failed with {' and '.join(causes) or 'no known error'}: {ids}"


class _Assembler:
    """Joins lines into SQEs."""

    def __init__(self) -> None:
        self.open: dict[Key, _Halves | _Indexed] = {}

    def close(self, key: Key) -> Iterator[Item]:
        if key in self.open:
            yield from self.open.pop(key).finish()

    def feed(self, text: bytes, line: int) -> Iterator[Item]:
        runtime = _RUNTIME_THREAD.search(text)
        firmware = None if runtime else _FIRMWARE_THREAD.search(text)
        thread: Key = runtime.groups() if runtime else (firmware[0],) if firmware else ()
        lowered = text.lower()
        if half := _HALF_LINE.search(text):
            yield from self.half(thread, half, line)
        elif words := _INDEXED_WORD.findall(text):
            yield from self.indexed(thread, words, line)
        elif b"dump_sqe" in lowered and b"sqe_type" in lowered:
            yield from self.heading((*thread, b"word"), _Indexed(line, _FIRMWARE_DUMP, _numbers(text)))
        elif b"sqeerrorinfo" in lowered and b"stream_id" in lowered:
            yield from self.heading((*thread, b"sqe"), _Indexed(line, _RUNTIME_DUMP, _numbers(text)))
        elif b"errtype" in lowered or b"cqestatus" in lowered:
            yield Note(f"line {line}: {_failure(text)}")
        if len(self.open) > MAX_OPEN:
            yield from self.close(next(iter(self.open)))

    def heading(self, key: Key, entry: _Indexed) -> Iterator[Item]:
        yield from self.close(key)
        self.open[key] = entry

    def indexed(self, thread: Key, words: list[tuple[bytes, bytes, bytes]], line: int) -> Iterator[Item]:
        for array, digits, value in words:
            key, index = (*thread, array.lower()), int(digits)
            if index >= WORDS:
                continue
            entry = self.open.get(key)
            if not isinstance(entry, _Indexed) or index <= entry.last_index:
                entry = _Indexed(line, _RUNTIME_DUMP if key[-1] == b"sqe" else _FIRMWARE_DUMP, {})
                yield from self.heading(key, entry)
            entry.last_index = index
            if value:
                entry.words[index] = value
            if index == WORDS - 1:
                yield from self.close(key)

    def half(self, thread: Key, match: re.Match[bytes], line: int) -> Iterator[Item]:
        function, label, rest = match.groups()
        label = label and label.strip()
        if label and label.lower() in _NOT_ENTRIES:
            return
        # A fusion kernel's line has "printSqe" as its label, where the others have it as their function.
        gen = "v2" if label is None or function.lower() == b"david" else "v1"
        name = label.decode(errors="replace") if label else "fusion kernel"
        words = _EIGHT_WORDS.match(rest)
        half = _pack(words[0]) if words else bytes(4 * HALF)

        key = (*thread, function, label or b"", b"half")
        entry = self.open.get(key)
        if not isinstance(entry, _Halves) or entry.is_superseded_by(half):
            yield from self.close(key)
            entry = self.open[key] = _Halves(line, gen, name)
        entry.raw += half
        if not words:
            entry.is_damaged = True
            yield incomplete(f"line {line}", f"{name} is not followed by {HALF} words of 8 hex digits")
        if len(entry.raw) >= entry.size:
            yield from self.close(key)


def marker_for(sample: bytes) -> re.Pattern[bytes] | None:
    """The fastest pattern that finds every line of interest in the start of a log. None if it has none."""
    lines = [line for line in sample.split(b"\n") if LOOSE_MARKER.search(line)]
    return None if not lines else MARKER if all(map(MARKER.search, lines)) else LOOSE_MARKER


def read_log(blocks: Iterable[bytes], marker: re.Pattern[bytes]) -> Iterator[Item]:
    """The SQEs in a log, in the order in which they end. Each block must end with a whole line."""
    assembler, line = _Assembler(), 1
    for block in blocks:
        counted = end = 0
        while hit := marker.search(block, end):
            start = block.rfind(b"\n", 0, hit.start()) + 1
            end = block.find(b"\n", hit.end()) + 1 or len(block)
            line += block.count(b"\n", counted, start)
            counted = start
            yield from assembler.feed(
                block[max(start, hit.start() - REACH) : min(end, hit.end() + REACH)], line
            )
        line += block.count(b"\n", counted)
    for key in list(assembler.open):
        yield from assembler.close(key)
