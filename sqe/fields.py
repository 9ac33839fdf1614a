"""Where a field lies, and what may be stored in it."""

from collections.abc import Iterable, Iterator
from operator import index
from typing import Any, NamedTuple

from .schemas import RESERVED, Schema, declared_fields

STRUCT_CODES = {8: "B", 16: "H", 32: "I", 64: "Q"}


class CodecError(ValueError):
    """A value, a field name or a buffer that does not fit a layout."""


class Field(NamedTuple):
    name: str
    bit_offset: int
    bits: int
    reserved: bool = False

    @property
    def end(self) -> int:
        return self.bit_offset + self.bits

    @property
    def mask(self) -> int:
        return (1 << self.bits) - 1


class Joined(NamedTuple):
    """A number that the hardware keeps in two fields, `NAME_low` and `NAME_high`."""

    name: str
    low: Field
    high: Field

    @property
    def bits(self) -> int:
        return self.low.bits + self.high.bits


class Cell(NamedTuple):
    """Whole bytes that are moved as one: a field, or bit-fields that share bytes."""

    fields: tuple[Field, ...]

    @property
    def bit_offset(self) -> int:
        return self.fields[0].bit_offset

    @property
    def bits(self) -> int:
        return self.fields[-1].end - self.bit_offset

    @property
    def span(self) -> slice:
        return slice(self.bit_offset // 8, self.fields[-1].end // 8)


def fields_of(schema: Schema) -> Iterator[Field]:
    position = 0
    for member in declared_fields(schema):
        yield Field(str(member.name), position, member.sizeof(), member.docs == RESERVED)
        position += member.sizeof()


def cells_of(fields: Iterable[Field]) -> list[Cell]:
    """Cut after each field that ends on a byte. Three bytes of bit-fields take in a neighbouring byte."""
    cells: list[Cell] = []
    for field in fields:
        cell = Cell((field,))
        if field.bit_offset % 8:
            cell = Cell(cells.pop().fields + cell.fields)
        if cells and {cells[-1].bits, cell.bits} == {8, 24} and len(cells[-1].fields + cell.fields) > 2:
            cell = Cell(cells.pop().fields + cell.fields)
        cells.append(cell)
    return cells


def checked(name: str, value: Any, bits: int) -> int:
    """`value` as an int that fits in `bits`."""
    try:
        number = index(value)
    except TypeError:
        raise CodecError(f"{name} must be an integer, not {value!r}") from None
    if number >> bits:
        limit = (1 << bits) - 1
        spec = "#x" if bits > 16 else "d"
        raise CodecError(f"{name}={number:{spec}} does not fit in {bits} bits (0 to {limit:{spec}})")
    return number


def unknown_name(what: str, name: object, known: Iterable[str]) -> CodecError:
    from difflib import get_close_matches

    known = list(known)
    close = get_close_matches(str(name).lower(), known, n=3)
    advice = f"did you mean {' or '.join(close)}?" if close else f"choose from {', '.join(known)}"
    return CodecError(f"{what} {name!r}: {advice}")


def wrong_generation(gen: object) -> CodecError:
    return CodecError(f'gen must be "v1" (Atlas A2, A3) or "v2" (Ascend 950), not {gen!r}')


def byte_view(buffer: Any) -> memoryview:
    try:
        view = memoryview(buffer)
    except TypeError:
        hint = "; bytes.fromhex reads hex text" if isinstance(buffer, str) else ""
        raise TypeError(f"expected bytes or another buffer, not {type(buffer).__name__}{hint}") from None
    return view.cast("B") if view.c_contiguous and view.nbytes else memoryview(view.tobytes())


def take(buffer: Any, offset: int | None, size: int, what: str) -> bytes:
    """One record's bytes. Without an offset the buffer must be exactly one record."""
    view = byte_view(buffer)
    if offset is None:
        if len(view) != size:
            hint = "; pass offset= to read one record out of more" if len(view) > size else ""
            raise CodecError(f"{what} is {size} bytes, not {len(view)}{hint}")
        return view.tobytes()
    start = index(offset)
    if not 0 <= start <= len(view) - size:
        raise CodecError(f"{what} is {size} bytes, which a buffer of {len(view)} lacks at offset {start}")
    return view[start : start + size].tobytes()
