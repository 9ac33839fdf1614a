"""Join the lines of a hex dump into records.

A stray or missing line must never shift the records after it. So addresses have to run on, and where
there are none, a record has to end with a line unless the dump is evenly wrapped.
"""

from array import array
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from .fields import STRUCT_CODES
from .found import Found, InputError, Item, incomplete
from .hexlines import WORD_SIZES, HexLine, number_width, parse_line
from .inference import is_surely_a_start, looks_like_a_start
from .layout import SQE_SIZE

# The most that one "*" line may stand for.
MAX_REPEAT = 1 << 28
# A step in the addresses of up to this is taken for lost lines, and a longer one for another dump.
MAX_GAP = 1024
# A line that is longer than a record by up to this has a column of something else.
MAX_STRAY = 8
# An address of up to this many digits may count lines or words, and not bytes.
MAX_LABEL = 3
_WORD_DIGITS = {2 * size for size in WORD_SIZES}


class _Piece(NamedTuple):
    """A line's bytes as written, and with each group taken as a little-endian number."""

    line: int
    written: bytes
    swapped: bytes
    order: str | None
    width: int  # the bytes in the whole line

    @property
    def is_a_start(self) -> bool:
        return len(self.written) >= 16 and (
            looks_like_a_start(self.written) or looks_like_a_start(self.swapped)
        )


def _swap(data: bytes, size: int) -> bytes:
    words = array(STRUCT_CODES[8 * size], data)
    words.byteswap()
    return words.tobytes()


def _piece(number: int, line: HexLine, pad_to: int | None, order: str | None) -> _Piece:
    groups = line.groups
    if pad_to and line.order == "words" and line.address is None:
        if max(map(len, groups)) > pad_to:
            raise InputError(f"a number is wider than the {pad_to // 2} bytes of those before it")
        groups = [group.zfill(pad_to) for group in groups]
    digits = set(map(len, groups))
    if len(digits) == 1 and max(digits) in _WORD_DIGITS:
        written = bytes.fromhex("".join(groups))
        return _Piece(number, written, _swap(written, max(digits) // 2), order or line.order, len(written))
    if odd := [group for group in groups if len(group) % 2]:
        raise InputError(
            f"{odd[0][:16]!r} has an odd number of digits: it is cut short, is decimal,"
            " or has neither its leading zeros nor 0x"
        )
    written = bytes.fromhex("".join(groups))
    if digits <= _WORD_DIGITS:
        swapped = b"".join(bytes.fromhex(group)[::-1] for group in groups)
        return _Piece(number, written, swapped, order or line.order, len(written))
    if order == "words" and len(written) % 4:
        raise InputError(f"{len(written)} bytes are not whole 32-bit words")
    # A long run of digits is bytes, unless it is a log's words with the spaces taken out.
    swapped = written if len(written) % 4 else _swap(written, 4)
    return _Piece(number, written, swapped, order or "bytes", len(written))


class _Joiner:
    def __init__(self, size: int, is_order_given: bool) -> None:
        self.size = size
        self.checks_order = size == SQE_SIZE and not is_order_given
        self.pending: list[_Piece] = []
        self.filled = 0
        self.has_begun = False
        self.to_skip = 0  # what is still to come of a record that has lost a line

    def abandon(self, keep: int = 0) -> Iterator[Item]:
        """Give up the pending lines, but for the last `keep`."""
        cut, self.to_skip = len(self.pending) - keep, 0
        lost, self.pending = self.pending[:cut], self.pending[cut:]
        if lost:
            count = sum(len(piece.written) for piece in lost)
            self.filled -= count
            yield incomplete(f"line {lost[0].line}", f"{count} of {self.size} bytes")

    def realign(self, piece: _Piece) -> Iterator[Item]:
        """Before a line that would run over the end of a record, drop lines that cannot belong to it."""
        if self.size < piece.width <= self.size + MAX_STRAY and self.size == SQE_SIZE:
            raise InputError(f"{piece.width} bytes are more than one SQE: is a column not part of it?")
        if len(self.pending) == 1 and self.pending[0].width < piece.width and piece.is_a_start:
            yield from self.abandon()
        if self.filled + piece.width <= self.size or all(p.width == piece.width for p in self.pending):
            return
        total = piece.width
        for keep, earlier in enumerate(reversed(self.pending)):
            if total % self.size == 0:
                yield from self.abandon(keep)
                return
            total += len(earlier.written)
        if total % self.size:
            # Keep the lines of this width: they start an evenly wrapped dump.
            same = next(n for n, p in enumerate(reversed(self.pending)) if p.width != piece.width)
            yield from self.abandon(same)

    def is_interrupted_by(self, piece: _Piece, has_address: bool) -> bool:
        """Whether an entry begins with this line, though the pending one is not complete."""
        if not self.pending or self.size != SQE_SIZE or piece.width < 16:
            return False
        if not (is_surely_a_start(piece.written) or is_surely_a_start(piece.swapped)):
            return False
        # Addresses that run on from a start prove that no line is missing.
        return not (has_address and self.pending[0].is_a_start)

    def add(self, piece: _Piece) -> Iterator[Item]:
        start, self.to_skip, self.has_begun = self.to_skip, max(self.to_skip - piece.width, 0), True
        while start < piece.width:
            stop = start + self.size - self.filled
            part = piece
            if start or stop < piece.width:
                part = piece._replace(written=piece.written[start:stop], swapped=piece.swapped[start:stop])
            self.pending.append(part)
            self.filled += len(part.written)
            if stop <= piece.width:
                yield self.record()
            start = stop

    def record(self) -> Found:
        pieces, self.pending, self.filled = self.pending, [], 0
        line, orders = pieces[0].line, {piece.order for piece in pieces if piece.written != piece.swapped}
        written, swapped = b"".join([p.written for p in pieces]), b"".join([p.swapped for p in pieces])
        if len(orders) > 1 or orders == {None}:
            return Found(written, line, swapped=swapped)
        chosen, other = (swapped, written) if orders == {"words"} else (written, swapped)
        if self.checks_order and not looks_like_a_start(chosen) and looks_like_a_start(other):
            return Found(written, line, swapped=swapped)
        return Found(chosen, line)


class _Addresses:
    """Follows the address column. Its base may be 16, 8 or 10; the first step tells."""

    def __init__(self, text: str, piece: _Piece) -> None:
        self.text, self.piece = text, piece
        self.bases = [16, 8, 10] if len(text) == 7 else [16, 10]
        self.repeats = False

    def gaps(self, text: str) -> dict[int, int]:
        """For each base still possible, the bytes between the end of the last line and `text`."""
        digits = max(text + self.text)
        usable = [base for base in self.bases if int(digits, 16) < base]
        return {base: int(text, base) - int(self.text, base) - self.piece.width for base in usable}

    def missing_lines(self, text: str) -> int | None:
        """How many lines a "*" stood for before address `text`. None if the address does not follow."""
        width = self.piece.width
        if not self.repeats and self.bases == [16] and int(text, 16) - int(self.text, 16) == width:
            return 0
        is_label = max(len(text), len(self.text)) <= MAX_LABEL and (self.text + text).isdigit()
        if is_label and int(text) - int(self.text) in (1, width / 4):
            return 0
        gaps = {base: gap for base, gap in self.gaps(text).items() if gap >= 0 and gap % width == 0}
        if not self.repeats:
            gaps = {base: gap for base, gap in gaps.items() if gap == 0}
        if not gaps:
            return None
        if len(set(gaps.values())) > 1 and 8 in gaps:
            raise InputError('the offsets around "*" may be octal or hex: dump again with -v')
        self.bases, gap = list(gaps), next(iter(gaps.values()))
        if gap > MAX_REPEAT:
            raise InputError(f'"*" stands for {gap} bytes, and the limit is {MAX_REPEAT}')
        return gap // width


class _Reader:
    def __init__(self, size: int, order: str | None, pad_to: int | None) -> None:
        self.size, self.order, self.pad_to = size, order, pad_to
        self.joiner = _Joiner(size, is_order_given=order is not None)
        self.addresses: _Addresses | None = None

    def run_on(self, address: str | None, piece: _Piece | None = None) -> Iterator[Item]:
        """Fill in what "*" left out before `address`, or end the run if the address does not follow."""
        last = self.addresses
        missing = last.missing_lines(address) if last and address else None
        if last and missing is not None:
            for _ in range(missing):
                yield from self.joiner.add(last.piece)
            last.repeats = False
            return
        gap = next(iter(last.gaps(address).values()), 0) if last and address else 0
        filled = self.joiner.filled - self.joiner.to_skip
        yield from self.joiner.abandon()
        if piece and 0 < gap <= MAX_GAP and not piece.is_a_start:
            self.joiner.to_skip = -(filled + gap) % self.size
            if self.joiner.to_skip:
                yield incomplete(f"line {piece.line}", f"{gap} bytes are missing before this line")
        if last and last.repeats:
            yield incomplete(f"line {last.piece.line + 1}", 'no offset says how many lines "*" stands for')
        self.addresses = None

    def feed(self, number: int, text: str) -> Iterator[Item]:
        if text == "*" and not self.addresses and self.joiner.has_begun:
            raise InputError('no offsets say how many lines "*" stands for: dump again with -v')
        if self.addresses and text == "*":
            self.addresses.repeats = True
            return
        line = parse_line(text, self.size)
        if line is None:
            if not self.addresses and text[0] not in "#/":
                yield from self.joiner.abandon()
            return
        if not line.address and self.addresses and [*map(len, line.groups)] == [len(self.addresses.text)]:
            yield from self.run_on(line.groups[0])  # the closing offset of hexdump and od
            yield from self.run_on(None)
            return
        if (
            len(line.groups) < 4
            and len("".join(line.groups)) < 8
            and line.order is None
            and len(line.groups[0]) % 2
        ):
            yield from self.joiner.abandon()  # a word such as "add", or a line number
            return
        piece = _piece(number, line, self.pad_to, self.order)
        last = self.addresses
        if (
            last
            and line.address == last.text
            and piece.written == last.piece.written
            and piece.width < self.size
        ):
            return  # a line that was pasted twice
        if line.address or last:
            yield from self.run_on(line.address, piece)
        if self.joiner.is_interrupted_by(piece, has_address=bool(line.address)):
            yield from self.joiner.abandon()
        if not line.is_list and len(line.address or "") <= MAX_LABEL:
            yield from self.joiner.realign(piece)
        if line.address and self.addresses:
            self.addresses.text, self.addresses.piece = line.address, piece
        elif line.address:
            self.addresses = _Addresses(line.address, piece)
        yield from self.joiner.add(piece)


def _lines(block: bytes) -> list[str]:
    return [line.strip() for line in block.decode(errors="replace").removesuffix("\n").split("\n")]


def hex_lines(block: bytes, size: int) -> Iterator[tuple[int, HexLine]]:
    """The lines of a block that can be read as hex, with their numbers."""
    for number, text in enumerate(_lines(block), start=1):
        try:
            if line := parse_line(text, size):
                yield number, line
        except InputError:
            continue


def digits_by_line(block: bytes, size: int) -> dict[int, int]:
    """How much of a dump each line holds, by its number."""
    return {
        number: sum(map(len, line.groups))
        for number, line in hex_lines(block, size)
        if line.order or all(len(group) % 2 == 0 for group in line.groups)
    }


def read_hex(blocks: Iterable[bytes], size: int, order: str | None) -> Iterator[Item]:
    """The records of `size` bytes in a dump. Each block must end with a whole line."""
    rest = iter(blocks)
    first = next(rest, b"")
    pad_to = number_width(line for _, line in hex_lines(first, size)) if b"0x" in first.lower() else None
    reader = _Reader(size, order, pad_to)
    for number, text in enumerate(chain.from_iterable(map(_lines, chain([first], rest))), start=1):
        try:
            if text:
                yield from reader.feed(number, text)
        except InputError as error:
            raise InputError(f"line {number}: {error}") from None
    yield from reader.run_on(None)
