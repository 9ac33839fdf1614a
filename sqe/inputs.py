"""Tell a binary dump, a hex dump and a log apart by how they begin, and stream the records out."""

import codecs
import re
from collections.abc import Iterable, Iterator
from itertools import chain, repeat

from . import hexdump, logs
from .found import Found, InputError, Item, incomplete
from .inference import with_byte_order
from .layout import SQE_SIZE

HEAD_SIZE = 1 << 16
MAX_HEX_LINE = 1 << 24
# A log has no such limit: a longer line than this is cut between two messages.
LONG_LOG_LINE = 1 << 18
MAX_MESSAGE = 1 << 12

_NOT_FOR_US = {
    b"\x1f\x8b\x08": "is compressed: pipe it through zcat",
    b"\xfd7zXZ\0": "is compressed: pipe it through xzcat",
    b"\x28\xb5\x2f\xfd": "is compressed: pipe it through zstdcat",
    b"BZh91AY": "is compressed: pipe it through bzcat",
    b"PK\x03\x04": "is a zip archive: unpack it",
    b"\x93NUMPY": "is a .npy file: save the array with tofile",
    b"\x7fELF": "is an ELF file: dump the ring from it with gdb",
}
_UTF16 = re.compile(rb"(?:\xff\xfe)?(?:[\t-~]\0){16}|(?:\xfe\xff)?(?:\0[\t-~]){16}|\xff\xfe[^\0]{1,2}.*\n\0")
_CONTROLS = bytes(set(range(32)) - set(b"\t\n\v\f\r\x1b"))
_COLOUR = re.compile(rb"\x1b\[[0-9;]*[mK]")
_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}".encode()


def _head(chunks: Iterator[bytes]) -> tuple[int, bytes]:
    """How many zeros come first, and enough of what follows to judge the input by.

    Rings begin with zeros, but so do logs that were truncated while open. A log is known at once, so that
    `tail -f` is not kept waiting.
    """
    zeros, head = 0, b""
    while len(head) < HEAD_SIZE and not logs.MESSAGE_START.search(head) and (chunk := next(chunks, b"")):
        if head or chunk.count(0) < len(chunk):
            head += chunk
        else:
            zeros += len(chunk)
    return zeros, head


def _whole_lines(chunks: Iterable[bytes], is_log: bool) -> Iterator[bytes]:
    carried = bytearray()
    for chunk in chunks:
        if end := chunk.rfind(b"\n") + 1:
            yield b"".join((carried, memoryview(chunk)[:end]))
            carried.clear()
        carried += chunk[end:]
        if is_log and len(carried) > LONG_LOG_LINE:
            starts = [m.start() for m in logs.MESSAGE_START.finditer(carried, len(carried) - MAX_MESSAGE)]
            cut = starts[-1] if starts else len(carried) - MAX_MESSAGE
            yield bytes(carried[:cut])
            del carried[:cut]
        elif len(carried) > MAX_HEX_LINE:
            raise InputError(f"a line of hex is longer than the limit of {MAX_HEX_LINE >> 20} MiB: fold it")
    if carried:
        yield bytes(carried)


def _undecorated(text: bytes) -> bytes:
    """Without the colours of grep and gdb, and the spaces of text that is copied from a web page."""
    if b"\x1b" in text:
        text = _COLOUR.sub(b"", text)
    return text.replace(_NO_BREAK_SPACE, b" ") if _NO_BREAK_SPACE[:1] in text else text


def _read_binary(chunks: Iterable[bytes], size: int) -> Iterator[Item]:
    position, data = 0, b""
    for chunk in chunks:
        data += chunk
        whole = len(data) - len(data) % size
        for start in range(0, whole, size):
            yield Found(data[start : start + size], position + start, "byte")
        position, data = position + whole, data[whole:]
    if data:
        yield incomplete(f"byte {position:#x}", f"{len(data)} of {size} bytes of binary input")


def _is_binary(head: bytes) -> bool:
    for magic, advice in _NOT_FOR_US.items():
        if head.startswith(magic):
            raise InputError(f"the input {advice}")
    if _UTF16.match(head):
        raise InputError("the input is UTF-16 text: save it as UTF-8, or pipe it through iconv -f utf-16")
    text = _undecorated(head)
    controls = len(text) - len(text.translate(None, _CONTROLS))
    # Unused slots may hold a fill byte, such as 0xcd, and no control character.
    is_filled = 2 * len(text.decode(errors="ignore").encode()) < len(text)
    return (controls * 50 > len(text) or is_filled) and not logs.MESSAGE_START.search(head)


def _is_hex_dump(sample: bytes, is_whole: bool, size: int) -> bool:
    # A program's output may go on for long before its first log line, and have a few numbers in it.
    return not logs.is_log(sample) and (
        is_whole or sum(hexdump.digits_by_line(sample, size).values()) * 8 > len(sample)
    )


def read(
    chunks: Iterator[bytes], form: str | None = None, size: int = SQE_SIZE, order: str | None = None
) -> Iterator[Item]:
    """The records of `size` bytes in an input. `form` is "binary", "hex" or "log", or None to find out."""
    zeros, head = _head(chunks)
    is_whole, is_after_zeros = len(head) < HEAD_SIZE, zeros and not logs.MESSAGE_START.search(head)
    if form == "binary" or (form is None and (is_after_zeros or _is_binary(head))):
        start = chain(repeat(bytes(HEAD_SIZE), zeros // HEAD_SIZE), [bytes(zeros % HEAD_SIZE), head])
        yield from _read_binary(chain(start, chunks), size)
        return
    head = head.lstrip(b"\0").removeprefix(codecs.BOM_UTF8)
    if b"\r" in head and b"\n" not in head:
        head, chunks = head.replace(b"\r", b"\n"), (chunk.replace(b"\r", b"\n") for chunk in chunks)
    sample = _undecorated(head[:HEAD_SIZE])
    is_guessed = form is None
    if is_guessed:
        form = "hex" if _is_hex_dump(sample, is_whole, size) else "log"
    blocks = map(_undecorated, _whole_lines(chain([head], chunks), is_log=form == "log"))
    if form == "hex":
        yield from with_byte_order(hexdump.read_hex(blocks, size, order), is_sqe=size == SQE_SIZE)
    elif size == SQE_SIZE:
        yield from logs.read_log(blocks, sample, notes_dump=is_guessed)
    else:
        raise InputError(f"the input is not a hex dump, and a log has no records of {size} bytes")
