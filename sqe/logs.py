"""Find SQEs in the runtime's log (plog) and in device firmware logs.

A log is searched a block at a time with one regular expression, and only the lines that it hits are
parsed. The lines of an SQE are grouped by the thread that wrote them, since threads interleave.
"""

import re
from array import array
from collections.abc import Iterable, Iterator

from . import enums
from .conditions import evaluator
from .found import Found, Item, Note, incomplete
from .hexdump import digits_by_line
from .inference import looks_like_a_start, marked_generation
from .layout import LAYOUTS, SQE_SIZE

WORDS = SQE_SIZE // 4
HALF = WORDS // 2
# More threads than this in the middle of an SQE, and the one that began first is given up.
MAX_OPEN = 4096
# So many bytes at the start get the slow search in any case, as it costs only milliseconds there.
THOROUGH = 1 << 18

# How each message of the vendor's begins.
MESSAGE_START = re.compile(rb"\[(?:DEBUG|INFO|WARNING|ERROR|EVENT)\] ?(?=[A-Z]+\(-?\d)")
# Every line of interest has "qe" in it, and a literal start is what makes the search fast.
_MARKER = re.compile(
    rb"qe(?::(?:(?<=[Pp]rintSqe:)|(?<=PrintDavidSqe:)|(?<=PrintErrorSqe:))|ErrorInfo:|(?<=dump_sqe)"
    rb"|\[(?<=sqe\[)\d+\] ?= ?[0-9a-fA-F]|_type=\d+\(\w*\), errType|Status=(?<=cqeStatus=))"
)
# Ten times slower: for excerpts that have lost their prefixes or their case, and for firmware's dumps.
_LOOSE_MARKER = re.compile(_MARKER.pattern + rb"|\bword\[\d+\] ?=", re.IGNORECASE)
_ANY_MARKER = re.compile(_LOOSE_MARKER.pattern + rb"|sqe_type=", re.IGNORECASE)

# Past the start of a log, a hex dump is known by a line that begins with an address or with hex.
_DUMP_START = re.compile(rb"\n(?=[0-9A-Fa-f](?:[0-9A-Fa-fx:, \t]{23}|x[0-9a-f]+ <))")
_DUMP_BYTES = 2048
_MESSAGE_LINE = re.compile(rb"(?m)^.*(?:\[[A-Z]+\]|[Qq][Ee][:\[]).*")

# These are for a message in lower case.
_RUNTIME_THREAD = re.compile(rb"runtime\((\d{1,20})[^\[]{0,400}\[[^\]]{0,400}\] ?(\d*)")
_FIRMWARE_THREAD = re.compile(rb"\(dieid:\d+, ?cpuid:\d+\)")
_HALF_LINE = re.compile(
    rb"print(|david|error)sqe:(?:\[\w+\])*(?:(?!\s*[0-9a-f]{8}\b)([^:]*(?:::[^:]+)*):)?"
    rb"((?:\s*[0-9a-f]{8}\b){8}(?!\s*[0-9a-f]{8}))?"
)
_INDEXED_WORD = re.compile(rb"(sqe|\bword)\[(\d{1,9})\] ?= ?(?:0x)?([0-9a-f]{8}\b)?")
_NUMBERS = re.compile(rb"\b(\w+)[:=] ?(0x[0-9a-f]{1,16}|\d{1,20})")

# Printed like SQEs, but they never enter a ring.
_NOT_ENTRIES = (b"rtcmoaddrinfo", b"funccall data")
# How many more slots a v2 kernel launch takes. It keeps that number where a notify does.
_EXTRA_SLOTS = "not (is_dma or is_notify or is_write) and notify.sqe_length"

_RUNTIME_DUMP, _FIRMWARE_DUMP = "error dump", "firmware dump"

Key = tuple[bytes, ...]


def _pack(hex_words: bytes) -> bytes:
    """The bytes of 32-bit words that are printed as numbers."""
    words = array("I", bytes.fromhex(hex_words.decode()))
    words.byteswap()
    return words.tobytes()


def _numbers(text: bytes) -> dict[str, int]:
    pairs = _NUMBERS.findall(text)
    return {name.decode(): int(value, 16 if b"x" in value else 10) for name, value in pairs}


class _Halves:
    """An SQE that is printed eight words to a line, with no index."""

    def __init__(self, line: int, gen: str, label: str, half: bytes) -> None:
        self.line, self.gen, self.label, self.raw = line, gen, label, half
        self.size = SQE_SIZE * (1 + evaluator(_EXTRA_SLOTS, gen)(half)) if gen == "v2" else SQE_SIZE
        self.is_damaged = False

    def is_superseded_by(self, half: bytes) -> bool:
        """Whether `half` begins the next SQE, which means that a line of this one is missing."""
        if not looks_like_a_start(half):
            return False
        type_of = evaluator("type", self.gen)
        return self.is_damaged or type_of(half) == type_of(self.raw) or not looks_like_a_start(self.raw)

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

    def __init__(self, line: int, label: str, stated: dict[str, int], is_due: bool = True) -> None:
        self.line, self.label, self.stated = line, label, stated
        self.is_due = is_due  # whether words must follow
        self.words: dict[int, bytes] = {}
        self.last_index = -1

    def finish(self) -> Iterator[Item]:
        where = f"line {self.line}"
        if not self.is_due and self.last_index < 0:
            return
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
        self.thread: Key = ()
        self.line = 0

    def close(self, key: Key) -> Iterator[Item]:
        if key in self.open:
            yield from self.open.pop(key).finish()

    def feed(self, message: bytes, line: int) -> Iterator[Item]:
        text = message.lower()
        if runtime := _RUNTIME_THREAD.search(text):
            self.thread = runtime.groups()
        elif firmware := _FIRMWARE_THREAD.search(text):
            self.thread = (firmware[0],)
        elif line > self.line + 1:  # else this is the rest of a line that was wrapped
            self.thread = ()
        thread, self.line = self.thread, line
        if half := _HALF_LINE.search(text):
            yield from self.half(thread, half, message, line)
        elif (words := _INDEXED_WORD.findall(text)) and not (runtime and words[0][0] == b"word"):
            yield from self.indexed(thread, words, line)
        elif b"sqeerrorinfo" in text and b"stream_id" in text:
            yield from self.heading((*thread, b"sqe"), _Indexed(line, _RUNTIME_DUMP, _numbers(text)))
        elif b"errtype" in text or b"cqestatus" in text:
            yield Note(f"line {line}: {_failure(text)}")
        elif b"sqe_type" in text and b"task_id" in text and not runtime:
            entry = _Indexed(line, _FIRMWARE_DUMP, _numbers(text), is_due=b"dump_sqe" in text)
            yield from self.heading((*thread, b"word"), entry)
        if len(self.open) > MAX_OPEN:
            yield from self.close(next(iter(self.open)))

    def heading(self, key: Key, entry: _Indexed) -> Iterator[Item]:
        yield from self.close(key)
        self.open[key] = entry

    def indexed(self, thread: Key, words: list[tuple[bytes, bytes, bytes]], line: int) -> Iterator[Item]:
        for name, digits, value in words:
            key, index = (*thread, name), int(digits)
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

    def half(self, thread: Key, match: re.Match[bytes], message: bytes, line: int) -> Iterator[Item]:
        function, label, words = match.groups()
        if label and label.strip() in _NOT_ENTRIES:
            return
        half = _pack(words) if words else bytes(4 * HALF)
        key = (*thread, function, label or b"", b"half")
        entry = self.open.get(key)
        if isinstance(entry, _Halves) and not entry.is_superseded_by(half):
            entry.raw += half
        else:
            if entry:
                yield from self.close(key)
            # A fusion kernel's line has "printSqe" as its label, where the others have it as their function.
            gen = "v2" if label is None or function == b"david" else "v1"
            name = message[slice(*match.span(2))].strip().decode(errors="replace") or "fusion kernel"
            entry = self.open[key] = _Halves(line, gen, name, half)
        if not words:
            entry.is_damaged = True
            yield incomplete(f"line {line}", f"{entry.label} is not followed by {HALF} words of 8 hex digits")
        if len(entry.raw) >= entry.size:
            yield from self.open.pop(key).finish()


def is_log(sample: bytes) -> bool:
    return bool(MESSAGE_START.search(sample) or _LOOSE_MARKER.search(sample))


def _dump_in(text: bytes, first_line: int) -> list[Note]:
    dumped = digits_by_line(_MESSAGE_LINE.sub(b"", text) if is_log(text) else text, SQE_SIZE)
    if sum(digits for digits in dumped.values() if digits >= 16) < 2 * SQE_SIZE:
        return []
    return [Note(f"line {first_line + min(dumped) - 1}: skipped a hex dump in a log; --format hex reads it")]


def _dump_among(before: bytes, block: bytes, line: int) -> list[Note]:
    """`block` begins at `line`, and a dump may have begun in the end of the block `before`."""
    for text, lines_before in ((before + block[:_DUMP_BYTES], before.count(b"\n")), (block, 0)):
        if hit := _DUMP_START.search(text):
            first = line - lines_before + text.count(b"\n", 0, hit.end())
            if notes := _dump_in(text[hit.end() : hit.end() + _DUMP_BYTES], first):
                return notes
    return []


def read_log(blocks: Iterable[bytes], sample: bytes, notes_dump: bool) -> Iterator[Item]:
    """The SQEs in a log that begins with `sample`, in the order in which they end.

    Each block must end with a whole message. With `notes_dump`, the first hex dump in it gets a note.
    """
    notes, before = _dump_in(sample, 1) if notes_dump else [], b""
    yield from notes
    is_mangled = any(_LOOSE_MARKER.search(text) and not _MARKER.search(text) for text in sample.splitlines())
    assembler, line, read = _Assembler(), 1, 0
    for block in blocks:
        if notes_dump and not notes:
            yield from (notes := _dump_among(before, block, line))
            before = (before + block[-_DUMP_BYTES:])[-_DUMP_BYTES:]
        has_firmware_dump = block.find(b"TSCH(", 0, 4096) >= 0 and b"word[" in block
        search = (_ANY_MARKER if is_mangled or has_firmware_dump or read < THOROUGH else _MARKER).search
        read += len(block)
        counted = end = 0
        while hit := search(block, end):
            start = block.rfind(b"\n", 0, hit.start()) + 1
            end = block.find(b"\n", hit.end()) + 1 or len(block)
            line += block.count(b"\n", counted, start)
            counted = start
            # A line holds several messages where line ends were lost, or two writers met.
            for message in MESSAGE_START.split(block[start:end]):
                if message and search(message):
                    yield from assembler.feed(message, line)
        line += block.count(b"\n", counted)
    for key in list(assembler.open):
        yield from assembler.close(key)
