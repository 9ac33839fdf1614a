"""One record through five codecs: construct, the fast path, the batch path, compiled C, and bitstruct."""

import ctypes
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from ... import sqe
from ...sqe.header import c_header, c_type
from .choices import Choices

Layout = sqe.Layout[Any]
Values = dict[str, int]
_CELL = 128  # bytes for one field's value on its way to C and back
_LAYOUTS = list(sqe.LAYOUTS.values())


class Codec(NamedTuple):
    decode: Callable[[Layout, bytes], Values]
    encode: Callable[[Layout, Values], bytes]


def _names(layout: Layout) -> list[str]:
    return [field.name for field in layout.fields]


def _attributes(layout: Layout, record: Any) -> Values:
    return {name: getattr(record, name) for name in _names(layout)}


def _batch_decode(layout: Layout, raw: bytes) -> Values:
    """The record lies between two of its opposite, so that a slip into a neighbour shows."""
    opposite = bytes(byte ^ 0xFF for byte in raw)
    columns = layout.decode_many(opposite + raw + opposite)
    cells = {name: columns[name][1] for name in _names(layout)}
    return {
        name: int.from_bytes(cell.tobytes(), "little") if cell.ndim else int(cell)
        for name, cell in cells.items()
    }


def _batch_encode(layout: Layout, values: Values) -> bytes:
    columns = {field.name: [values[field.name] ^ field.mask, values[field.name]] for field in layout.fields}
    return bytes(layout.encode_many(**columns))[layout.size :]


def _accessors(layout: Layout) -> Iterator[str]:
    reads, writes = [], []
    for index, (name, offset, bits, _) in enumerate(layout.fields):
        cell = f"cells + {_CELL * index}"
        if offset % 8 or bits % 8:
            reads.append(f"word = record->{name}; memcpy({cell}, &word, 8);")
            writes.append(f"memcpy(&word, {cell}, 8); record->{name} = word;")
        else:
            reads.append(f"memcpy({cell}, &record->{name}, sizeof record->{name});")
            writes.append(f"memcpy(&record->{name}, {cell}, sizeof record->{name});")
    for verb, statements in (("read", reads), ("write", writes)):
        yield f"void {verb}_{layout.name}({c_type(layout.name)} *record, char *cells) {{ uint64_t word;"
        yield from [*statements, "}"]


@cache
def _compiled() -> ctypes.CDLL:
    lines = [c_header(), "#include <string.h>", *(line for layout in _LAYOUTS for line in _accessors(layout))]
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder) / "layouts.so"
        command = ["cc", "-std=c11", "-shared", "-fPIC", "-x", "c", "-", "-o", str(library)]
        subprocess.run(command, input="\n".join(lines), text=True, check=True)
        return ctypes.CDLL(str(library))


def _c_decode(layout: Layout, raw: bytes) -> Values:
    cells = ctypes.create_string_buffer(_CELL * len(layout.fields))
    _compiled()[f"read_{layout.name}"](raw, cells)
    data = cells.raw
    return {
        name: int.from_bytes(data[_CELL * at :][:_CELL], "little") for at, name in enumerate(_names(layout))
    }


def _c_encode(layout: Layout, values: Values) -> bytes:
    record = ctypes.create_string_buffer(b"\xa5" * layout.size, layout.size)
    cells = b"".join(values[name].to_bytes(_CELL, "little") for name in _names(layout))
    _compiled()[f"write_{layout.name}"](record, cells)
    return record.raw


@cache
def _bitstruct(layout: Layout) -> Any:
    """It knows only the widths, and counts from the most significant bit."""
    widths = "".join(f"u{field.bits}" for field in reversed(layout.fields))
    return import_module("bitstruct").compile(widths, _names(layout)[::-1])


CODECS = {
    "construct": Codec(
        lambda layout, raw: _attributes(layout, layout.schema.parse(raw)),
        lambda layout, values: layout.schema.build(values),
    ),
    "the fast path": Codec(
        lambda layout, raw: _attributes(layout, layout.decode(raw)),
        lambda layout, values: layout.encode(**values),
    ),
    "the batch path": Codec(_batch_decode, _batch_encode),
    "C": Codec(_c_decode, _c_encode),
    "bitstruct": Codec(
        lambda layout, raw: _bitstruct(layout).unpack(raw[::-1]),
        lambda layout, values: _bitstruct(layout).pack(values)[::-1],
    ),
}


def compare(layout: Layout, raw: bytes) -> None:
    expected = CODECS["construct"].decode(layout, raw)
    for who, codec in CODECS.items():
        found = codec.decode(layout, raw)
        for name, value in expected.items():
            assert found[name] == value, f"{who} reads {layout.name}.{name} as {found[name]}, not {value}"
        assert codec.encode(layout, expected) == raw, f"{who} does not rebuild {layout.name} {raw.hex()}"
    for name, value in zip(layout.unpack_names, layout.unpack(raw), strict=True):
        wanted = expected[name] if name in expected else _joined(layout, expected, name)
        assert value == wanted, f"unpack reads {layout.name}.{name} as {value}, not {wanted}"


def _joined(layout: Layout, values: Values, name: str) -> int:
    return values[f"{name}_high"] << layout.field(f"{name}_low").bits | values[f"{name}_low"]


def _require_refusal(layout: Layout, name: str, value: int) -> None:
    for who in ("the fast path", "the batch path"):
        try:
            CODECS[who].encode(layout, dict.fromkeys(_names(layout), 0) | {name: value})
        except sqe.CodecError as error:
            refusal = str(error)
        else:
            refusal = ""
        assert name in refusal, f"{who} does not refuse {layout.name}.{name}={value} by name"


def check(data: bytes) -> None:
    choose = Choices(data)
    layout = choose.among(_LAYOUTS)
    field, raw = choose.among(layout.fields), choose.take(layout.size)
    compare(layout, raw)
    edge = choose.among([0, 1, field.mask, field.mask >> 1, field.mask // 2 + 1])
    compare(layout, layout.schema.build({field.name: edge}))
    _require_refusal(
        layout, field.name, choose.among([field.mask + 1, -1, 1 + field.mask << choose.below(70)])
    )
    if layout.size == sqe.SQE_SIZE:
        assert bytes(sqe.decode(raw, gen=choose.among(["v1", "v2"]))) == raw
