"""Tell a binary dump, a hex dump and a log apart by how they begin, and stream the records out."""

import codecs
import re
from collections.abc import Iterable, Iterator
from io import BufferedIOBase
from itertools import chain

from . import hexdump, logs
from .found import Found, InputError, Item, Note, incomplete
from .inference import with_byte_order
from .layout import SQE_SIZE

BLOCK_SIZE = 1 << 18
HEAD_SIZE = 1 << 16
MAX_LINE = 1 << 24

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
_LOG_LINE = re.compile(rb"\[(?:DEBUG|INFO|WARNING|ERROR|EVENT)\] ?[A-Z]+\(-?\d")


def _chunks(stream: BufferedIOBase) -> Iterator[bytes]:
    return iter(lambda: stream.read1(BLOCK_SIZE), b"")


def _head(chunks: Iterator[bytes]) -> bytes:
    """Enough to judge the input by. A log is known at once, so that `tail -f` is not kept waiting."""
    head = b""
    while len(head) < HEAD_SIZE and not _LOG_LINE.search(head) and (chunk := next(chunks, b"")):
        head += chunk
    return head


def _whole_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    carried = bytearray()
    for chunk in chunks:
        if end := chunk.rfind(b"\n") + 1:
            yield b"".join((carried, memoryview(chunk)[:end]))
            carried.clear()
        carried += chunk[end:]
        if len(carried) > MAX_LINE:
            raise InputError(f"a line is longer than the limit of {MAX_LINE >> 20} MiB")
    if carried:
        yield bytes(carried)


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
    controls = len(head) - len(head.translate(None, _CONTROLS))
    return controls * 50 > len(head) and not _LOG_LINE.search(head)


def _text_form(sample: bytes, size: int) -> tuple[str, Note | None]:
    """Whether text is a log or a hex dump, with a warning if it seems to be both."""
    is_log = _LOG_LINE.search(sample) or logs.marker_for(sample)
    if not is_log and len(sample) < HEAD_SIZE:
        return "hex", None
    # A program's output may go on for long before its first log line, and have a few numbers in it.
    others = re.sub(rb"(?m)^.*(?:\[[A-Z]+\]|[Qq][Ee][:\[]).*", b"", sample) if is_log else sample
    dumped = {
        number: sum(map(len, line.groups))
        for number, line in hexdump.hex_lines(others, size)
        if line.order or all(len(group) % 2 == 0 for group in line.groups)
    }
    if not is_log and sum(dumped.values()) * 8 > len(sample):
        return "hex", None
    if sum(digits for digits in dumped.values() if digits >= 16) < 2 * size:
        return "log", None
    return "log", Note(f"line {min(dumped)}: skipped a hex dump in a log; --format hex reads it")


def read(
    stream: BufferedIOBase, form: str | None = None, size: int = SQE_SIZE, order: str | None = None
) -> Iterator[Item]:
    """The records of `size` bytes in a stream. `form` is "binary", "hex" or "log", or None to find out."""
    chunks = _chunks(stream)
    head = _head(chunks)
    if form == "binary" or (form is None and _is_binary(head)):
        yield from _read_binary(chain([head], chunks), size)
        return
    head = head.removeprefix(codecs.BOM_UTF8)
    if b"\r" in head and b"\n" not in head:
        head, chunks = head.replace(b"\r", b"\n"), (chunk.replace(b"\r", b"\n") for chunk in chunks)
    blocks, sample = _whole_lines(chain([head], chunks)), head[:HEAD_SIZE]
    if form is None:
        form, warning = _text_form(sample, size)
        if warning:
            yield warning
    if form == "hex":
        yield from with_byte_order(hexdump.read_hex(blocks, size, order), is_sqe=size == SQE_SIZE)
    elif size == SQE_SIZE:
        yield from logs.read_log(blocks, logs.marker_for(sample) or logs.MARKER)
    else:
        raise InputError(f"the input is not a hex dump, and a log has no records of {size} bytes")
