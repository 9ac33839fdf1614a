"""Many records at once, as numpy columns."""

from collections.abc import Iterator, Mapping
from functools import cache
from operator import index
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .fields import STRUCT_CODES, Cell, CodecError, Field, Joined, byte_view, cells_of, checked
from .layout import Layout

Array = NDArray[Any]

# Each cell takes one pass over the records, so move as many at a time as stay in the L2 cache.
CHUNK_ROWS = 8192
# Bit-fields are split and joined in one column per cell, of which many more rows fit.
BLOCK_ROWS = 12 * CHUNK_ROWS


def _slices(count: int, step: int) -> Iterator[slice]:
    return (slice(start, start + step) for start in range(0, count, step))


def _copy_columns(pairs: list[tuple[Array, Array]], count: int) -> None:
    """Copy the second of each pair to the first."""
    items = [(_items(target), _items(source)) for target, source in pairs]
    for chunk in _slices(count, CHUNK_ROWS):
        for target, source in items:
            target[chunk] = source[chunk]


@cache
def _dtype(bits: int) -> np.dtype[Any]:
    return np.dtype(f"<u{next(width for width in STRUCT_CODES if bits <= width) // 8}")


def _lane(rows: Array, cell: Cell) -> Array:
    """A cell of every row, as a view: integers if numpy has a type of that size, else bytes."""
    block = rows[:, cell.span]
    return block.view(_dtype(cell.bits))[:, 0] if cell.bits in STRUCT_CODES else block


@cache
def _cells(layout: Layout[Any]) -> list[Cell]:
    """The cells, with a field of three bytes and its neighbour as one word."""
    cells: list[Cell] = []
    for cell in cells_of(layout.fields):
        cells.append(Cell(cells.pop().fields + cell.fields) if cell.bits == 24 else cell)
    return cells


class Columns(dict[str, Array]):
    """The declared fields. A joined address or a view is worked out from them when it is looked up."""

    def __init__(self, layout: Layout[Any], columns: Mapping[str, Array]) -> None:
        super().__init__(columns)
        self.layout = layout

    def __missing__(self, name: str) -> Array:
        wanted = self.layout.readable.get(name)
        if wanted is None or wanted in self.layout.fields:
            raise KeyError(name)
        if isinstance(wanted, Joined):
            joined: Array = (
                self[wanted.high.name].astype(np.uint64) << wanted.low.bits | self[wanted.low.name]
            )
            return joined
        header = [field for field in self.layout.fields if field.end <= 64]
        word = sum(self[field.name].astype(np.uint64) << field.bit_offset for field in header)
        return np.asarray(word >> wanted.bit_offset & wanted.mask, _dtype(wanted.bits))


def _rows(layout: Layout[Any], buffer: Any, offset: int, count: int | None) -> Array:
    view = byte_view(buffer)
    if not 0 <= index(offset) <= len(view):
        raise CodecError(f"offset {offset} is outside a buffer of {len(view)} bytes")
    available, spare = divmod(len(view) - offset, layout.size)
    if count is None and spare:
        raise CodecError(
            f"{layout.name} is {layout.size} bytes, but {spare} are left after {available} records"
        )
    count = available if count is None else index(count)
    if not 0 <= count <= available:
        raise CodecError(f"count={count}, but the buffer holds {available} records of {layout.name}")
    return np.frombuffer(view[offset : offset + count * layout.size], np.uint8).reshape(count, layout.size)


def decode_many(layout: Layout[Any], buffer: Any, offset: int, count: int | None) -> Columns:
    rows = _rows(layout, buffer, offset, count)
    columns = _allocate(layout, len(rows))
    cells = _cells(layout)
    for block in _slices(len(rows), BLOCK_ROWS):
        part = rows[block]
        words = {cell: np.empty(len(part), _dtype(cell.bits)) for cell in cells if len(cell.fields) > 1}
        targets = {cell: columns[cell.fields[0].name][block] for cell in cells} | words
        _copy_columns([(target, _lane(part, cell)) for cell, target in targets.items()], len(part))
        for cell, word in words.items():
            for field in cell.fields:
                out = columns[field.name][block]
                np.right_shift(word, field.bit_offset - cell.bit_offset, out=out, casting="unsafe")
                if field.end < cell.fields[-1].end and field.bits not in STRUCT_CODES:
                    out &= field.mask
    return Columns(layout, columns)


def _items(array: Array) -> Array:
    """Rows of bytes as single items, which numpy copies several times faster."""
    return array.view(f"V{array.shape[1]}")[:, 0] if array.ndim == 2 else array


def _allocate(layout: Layout[Any], count: int) -> dict[str, Array]:
    """A field wider than 64 bits gets a row of bytes. One allocation lets numpy ask for huge pages."""
    kinds = [np.dtype((np.uint8, f.bits // 8)) if f.bits > 64 else _dtype(f.bits) for f in layout.fields]
    padded = -(-count // 64) * 64
    arena = np.empty(padded * sum(kind.itemsize for kind in kinds), np.uint8)
    columns, start = {}, 0
    for field, kind in zip(layout.fields, kinds, strict=True):
        columns[field.name] = np.ndarray(count, kind, arena, start)
        start += padded * kind.itemsize
    return columns


def _column(field: Field | Joined, values: ArrayLike) -> Array:
    """`values` as integers that fit the field, or for a wide field as rows of bytes."""
    name, size = field.name, field.bits // 8
    if np.ma.is_masked(values):
        raise CodecError(f"{name} has masked values")
    array = np.asarray(values)
    if array.dtype.kind == "f" and isinstance(values, list | tuple):
        array = np.array(values, object)  # numpy turns a mix of small and 64-bit integers into floats
    if field.bits > 64 and array.dtype == np.uint8 and array.shape[1:] == (size,):
        return np.ascontiguousarray(array)
    if array.ndim > 1:
        raise CodecError(f"{name} must have one value per record, not shape {array.shape}")
    if array.dtype.kind not in "uib" or field.bits > 64:
        label = f"{name}[{{}}]" if array.ndim else name
        numbers = [
            checked(label.format(row), item, field.bits) for row, item in enumerate(array.ravel().tolist())
        ]
        if field.bits <= 64:
            return np.array(numbers, np.uint64).reshape(array.shape)
        packed = b"".join(number.to_bytes(size, "little") for number in numbers)
        return np.frombuffer(packed, np.uint8).reshape(*array.shape, size)
    may_overflow = array.dtype.kind == "i" or array.itemsize * 8 > field.bits
    if may_overflow and int(np.bitwise_or.reduce(array, axis=None)) >> field.bits:
        row = int(array.argmin() if array.min() < 0 else array.argmax())
        checked(f"{name}[{row}]" if array.ndim else name, int(array.flat[row]), field.bits)
    return array


def _declared_columns(
    layout: Layout[Any], given: Mapping[str, ArrayLike]
) -> tuple[bytes, dict[str, Array], int]:
    """A record with the single numbers in it, a column for each other declared field, and their length."""
    numbers, columns = {}, {}
    for name, values in given.items():
        if name not in layout.readable:
            raise layout.no_such_field(name)
        field = layout.readable[name]
        column = _column(field, values)
        if column.ndim == (field.bits > 64):
            numbers[name] = int.from_bytes(column.tobytes(), "little") if column.ndim else int(column)
        else:
            columns[name] = column

    lengths = {len(column): name for name, column in columns.items()}
    if len(lengths) > 1:
        raise CodecError(
            f"columns differ in length: {', '.join(f'{name} has {n}' for n, name in lengths.items())}"
        )
    for name in given:
        field = layout.readable[name]
        if field in layout.views and (name in columns or columns):
            raise CodecError(f"{name} is a view of other fields of {layout.name}: give those")
        if isinstance(field, Joined) and columns:
            if field.low.name in given or field.high.name in given:
                raise CodecError(f"give {name} or {field.low.name} and {field.high.name}, not both")
            if name in columns:
                whole = columns.pop(name).astype(np.uint64, copy=False)
                columns[field.low.name] = whole.astype(np.uint32)
                columns[field.high.name] = whole >> field.low.bits
    return layout.encode_slowly(numbers), columns, next(iter(lengths), 1)


def _assemble(cell: Cell, columns: Mapping[str, Array], fixed: int) -> Array:
    """A cell's column, from those of its fields and the bits that all rows share."""
    if len(cell.fields) == 1:
        return columns[cell.fields[0].name]
    word: Any = fixed
    for field in cell.fields:
        if field.name in columns:
            shifted = columns[field.name].astype(_dtype(cell.bits))
            shifted *= 1 << field.bit_offset - cell.bit_offset
            word = np.bitwise_or(shifted, word, out=shifted)
    return np.asarray(word)


def encode_many(layout: Layout[Any], given: Mapping[str, ArrayLike]) -> memoryview:
    template, columns, count = _declared_columns(layout, given)
    rows = np.empty((count, layout.size), np.uint8)
    all_cells = _cells(layout)
    cells = [cell for cell in all_cells if any(field.name in columns for field in cell.fields)]
    for block in _slices(count, BLOCK_ROWS):
        part, values = rows[block], {name: column[block] for name, column in columns.items()}
        pairs = [
            (_lane(part, cell), _assemble(cell, values, int.from_bytes(template[cell.span], "little")))
            for cell in cells
        ]
        if cells != all_cells:
            pairs.insert(0, (part, np.broadcast_to(np.frombuffer(template, np.uint8), part.shape)))
        _copy_columns(pairs, len(part))
    return rows.reshape(-1).data
