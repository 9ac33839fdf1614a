"""Turn a layout into straight-line Python around one `struct` call.

A bit-field is encoded by looking its value up in a table of shifted values, which is also its range
check, and decoded by looking its byte up in a table of tuples. Both beat shifts and masks in CPython.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import groupby
from operator import index
from typing import TYPE_CHECKING, Any

from .fields import STRUCT_CODES, Cell, Field, Joined, cells_of, take

if TYPE_CHECKING:
    from .layout import Layout

# What the generated encoders raise for a bad value. They then call a slow function that names it.
REFUSALS = (struct.error, LookupError, TypeError, OverflowError)
# The sets of fields, per layout, that get their own encoder. A program has a few; a fuzzer has no end.
MAX_PACKERS = 256
# The combinations of bit-fields, per layout, that `unpack` remembers. Real queues have a handful.
MAX_COMBINATIONS = 256


class Source:
    """The namespace of some generated functions."""

    def __init__(self, title: str) -> None:
        self.title = title
        self.scope: dict[str, Any] = {
            "__name__": __package__,
            "_refusals": REFUSALS,
            "_index": index,
            "_take": take,
            "_from_bytes": int.from_bytes,
        }

    def constant(self, value: object) -> str:
        name = f"_c{len(self.scope)}"
        self.scope[name] = value
        return name

    def define(self, name: str, parameters: str, body: Sequence[str]) -> Callable[..., Any]:
        text = "\n".join([f"def {name}({parameters}):", *indent(body)])
        exec(compile(text, f"<sqekit {self.title}>", "exec"), self.scope)
        function: Callable[..., Any] = self.scope[name]
        return function


def indent(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def read_expression(field: Field | Joined, raw: str = "raw") -> str:
    """An expression for one field of the bytes named `raw`."""
    if isinstance(field, Joined):
        return f"({read_expression(field.low, raw)} | {read_expression(field.high, raw)} << {field.low.bits})"
    first, last = field.bit_offset // 8, (field.end - 1) // 8
    text = f"{raw}[{first}]" if first == last else f"_from_bytes({raw}[{first}:{last + 1}], 'little')"
    if field.bit_offset % 8:
        text += f" >> {field.bit_offset % 8}"
    if field.end % 8:
        text += f" & {field.mask}"
    return f"({text})"


@cache
def _shifted(bits: int, shift: int) -> dict[int, int]:
    return {value: value << shift for value in range(1 << bits)}


def _shift_checked(value: Any, bits: int, shift: int) -> int:
    number = index(value)
    if number >> bits:
        raise OverflowError
    return number << shift


def _cell_expression(source: Source, cell: Cell, variables: Mapping[str, str], fixed: int) -> str:
    if len(cell.fields) == 1:
        name = variables[cell.fields[0].name]
        return name if cell.bits in STRUCT_CODES else f"_index({name}).to_bytes({cell.bits // 8}, 'little')"
    terms = [str(fixed)] if fixed else []
    for field in cell.fields:
        if name := variables.get(field.name, ""):
            shift = field.bit_offset - cell.bit_offset
            if field.bits <= 10:
                terms.append(f"{source.constant(_shifted(field.bits, shift))}[{name}]")
            else:
                terms.append(f"{source.constant(_shift_checked)}({name}, {field.bits}, {shift})")
    return " + ".join(terms)


def pack_expression(
    source: Source,
    fields: Sequence[Field],
    variables: Mapping[str, str],
    template: bytes,
    presets: tuple[str, Mapping[Any, bytes]] | None = None,
) -> str:
    """An expression for `template` with each field of `variables` set from the local that it names.

    `presets` gives a local and the template for each of its values: a cheap way to set one small field.
    """
    codes, arguments = "<", []
    for varies, group in groupby(cells_of(fields), lambda c: any(f.name in variables for f in c.fields)):
        cells = list(group)
        if varies:
            for cell in cells:
                codes += STRUCT_CODES.get(cell.bits, f"{cell.bits // 8}s")
                fixed = int.from_bytes(template[cell.span], "little")
                arguments.append(_cell_expression(source, cell, variables, fixed))
            continue
        span = slice(cells[0].span.start, cells[-1].span.stop)
        run = template[span]
        table = {key: other[span] for key, other in presets[1].items()} if presets else {}
        if presets and set(table.values()) != {run}:
            codes += f"{len(run)}s"
            arguments.append(f"{source.constant(table)}[{presets[0]}]")
        elif any(run):
            codes += f"{len(run)}s"
            arguments.append(repr(run))
        else:
            codes += f"{len(run)}x"
    return f"{source.constant(struct.Struct(codes).pack)}({', '.join(arguments)})"


def whole_words(layout: Layout[Any]) -> list[Field]:
    """The fields, with each pair of halves that forms one 64-bit word as a single field."""
    fields = list(layout.fields)
    for pair in layout.joined:
        if pair.bits == 64 and pair.low.end == pair.high.bit_offset:
            position = fields.index(pair.low)
            fields[position : position + 2] = [Field(pair.name, pair.low.bit_offset, 64)]
    return fields


def _packer(layout: Layout[Any], names: tuple[str, ...]) -> Callable[..., bytes] | None:
    """A function of these fields' values, in order. None if they mix ways to name the same bits."""
    variables, body = {name: name for name in names}, []
    words = {field.name for field in whole_words(layout)}.issuperset(names)
    for name, low, high in () if words else layout.joined:
        if name in names and low.name not in names and high.name not in names:
            body.append(f"{high.name}, {low.name} = divmod(_index({variables.pop(name)}), {low.mask + 1})")
            variables |= {half.name: half.name for half in (low, high)}
    fields = whole_words(layout) if words else layout.fields
    if not {field.name for field in fields}.issuperset(variables):
        return None
    source = Source(f"{layout.name}.encode")
    body.append(f"return {pack_expression(source, fields, variables, bytes(layout.size))}")
    return source.define("pack", ", ".join(names), body)


def encoder(layout: Layout[Any]) -> Callable[..., bytes]:
    """Generates code for each set of fields that it meets, so that a call costs only what it gives."""
    packers: dict[tuple[str, ...], Callable[..., bytes]] = {}

    def encode(**fields: Any) -> bytes:
        try:
            return packers[tuple(fields)](*fields.values())
        except REFUSALS:
            pass
        raw = layout.encode_slowly(fields)
        if len(packers) < MAX_PACKERS and (packer := _packer(layout, tuple(fields))):
            packers[tuple(fields)] = packer
        return raw

    return encode


def eager_fields(layout: Layout[Any]) -> list[Field]:
    """The fields that decoding stores. A record reads the others from its bytes when asked."""
    return [field for field in whole_words(layout) if not field.reserved and field.bits <= 64]


def _is_whole(field: Field) -> bool:
    return field.bit_offset % 8 == 0 and field.bits in STRUCT_CODES


def _bytes_of(field: Field) -> range:
    return range(field.bit_offset // 8, (field.end + 7) // 8)


def unpacked_fields(layout: Layout[Any]) -> tuple[list[Field], list[Field]]:
    """The eager fields that `struct` can read, and the bit-fields."""
    fields = eager_fields(layout)
    return [f for f in fields if _is_whole(f)], [f for f in fields if not _is_whole(f)]


def _struct_reader(codes_at: Mapping[int, str], size: int) -> Callable[[Any], tuple[int, ...]]:
    codes = "<"
    for start, code in codes_at.items():
        codes += f"{start - struct.calcsize(codes)}x{code}"
    return struct.Struct(f"{codes}{size - struct.calcsize(codes)}x").unpack


def _share(field: Field, start: int) -> list[int]:
    """What each value of the byte at `start` adds to a field."""
    return [byte << start * 8 >> field.bit_offset & field.mask for byte in range(256)]


def _unpacking(source: Source, layout: Layout[Any], prefix: str) -> tuple[str, list[str], dict[str, str]]:
    """How to get the eager fields of `raw`.

    Gives the statement that calls `struct`, the statements that split bytes, and an expression for each
    field. Where that expression is `prefix + name`, the statements have assigned it.
    """
    cells: dict[int, tuple[str, str]] = {}
    in_byte: dict[int, list[Field]] = {}
    fields = eager_fields(layout)
    for field in fields:
        if _is_whole(field):
            cells[field.bit_offset // 8] = STRUCT_CODES[field.bits], prefix + field.name
            continue
        for start in _bytes_of(field):
            cells[start] = "B", f"_{start}"
            in_byte.setdefault(start, []).append(field)

    terms: dict[str, list[str]] = {}
    splits = []
    for start, sharers in in_byte.items():
        shares = [_share(field, start) for field in sharers]
        if len(sharers) == 1:
            terms.setdefault(sharers[0].name, []).append(f"{source.constant(shares[0])}[_{start}]")
            continue
        targets = []
        for field in sharers:
            is_inside = field.bit_offset // 8 == (field.end - 1) // 8
            targets.append(prefix + field.name if is_inside else f"_{start}_{field.name}")
            terms.setdefault(field.name, []).append(targets[-1])
        splits.append(f"{', '.join(targets)} = {source.constant(list(zip(*shares, strict=True)))}[_{start}]")

    unpack = source.constant(_struct_reader({start: code for start, (code, _) in cells.items()}, layout.size))
    first = f"{', '.join(target for _, target in cells.values())}, = {unpack}(raw)"
    return first, splits, {f.name: " + ".join(terms.get(f.name, [prefix + f.name])) for f in fields}


def decode_statements(source: Source, layout: Layout[Any]) -> list[str]:
    """Statements that return the record for the local `raw`, which holds bytes of the right length."""
    first, splits, values = _unpacking(source, layout, "r.")
    return [
        f"r = {source.constant(layout.record_type.__base__)}()",
        first,
        *splits,
        *(f"r.{name} = {value}" for name, value in values.items() if value != f"r.{name}"),
        "r._raw = raw",
        f"r.__class__ = {source.constant(layout.record_type)}",
        "return r",
    ]


def take_statement(size: int, what: str) -> str:
    """A statement that leaves one record's bytes in `raw`, given the locals `raw` and `offset`."""
    unusual = f"type(raw) is not bytes or offset is not None or len(raw) != {size}"
    return f"if {unusual}: raw = _take(raw, offset, {size}, {what!r})"


def decoder(layout: Layout[Any]) -> Callable[..., Any]:
    source = Source(f"{layout.name}.decode")
    body = [take_statement(layout.size, layout.name), *decode_statements(source, layout)]
    return source.define("decode", "raw, /, offset=None", body)


class _Combinations:
    """Bit-field values by the bytes at `places`: `root[raw[0]][raw[15]]` is a tuple or, if new, None."""

    def __init__(self, places: Sequence[int]) -> None:
        self.places = places
        self.blanks: list[Any] = [None]  # by depth from the leaves; shared, so never written to
        for _ in places:
            self.blanks.append([self.blanks[-1]] * 256)
        self.root = self.blanks.pop().copy()
        self.room = MAX_COMBINATIONS

    def add(self, raw: bytes, values: tuple[int, ...]) -> None:
        node = self.root
        for place, blank in zip(self.places[:-1], reversed(self.blanks), strict=False):
            if node[raw[place]] is blank:
                node[raw[place]] = blank.copy()
            node = node[raw[place]]
        node[raw[self.places[-1]]] = values
        self.room = max(self.room - 1, 0)


def _splitter(layout: Layout[Any]) -> Callable[..., tuple[int, ...]]:
    source = Source(f"{layout.name}.unpack")
    first, splits, values = _unpacking(source, layout, "")
    taken = f"_take(raw, offset, {layout.size}, {layout.name!r})"
    body = [
        f"if offset is not None: raw = {taken}",
        f"try: {first}",
        f"except Exception: return unpack({taken})",  # _take copes with the buffer, or says why not
        *splits,
        f"return {', '.join(values[name] for name in layout.unpack_names)},",
    ]
    return source.define("unpack", "raw, /, offset=None", body)


def unpacker(layout: Layout[Any]) -> Callable[..., tuple[int, ...]]:
    """Flags repeat from entry to entry, so they are split once and then appended to what `struct` reads."""
    whole, narrow = unpacked_fields(layout)
    if not narrow or any(field.bits > 8 for field in narrow):  # a wider one is an id, which seldom repeats
        return _splitter(layout)
    source = Source(f"{layout.name}.unpack")
    known = _Combinations(sorted({place for field in narrow for place in _bytes_of(field)}))
    read = _struct_reader({field.bit_offset // 8: STRUCT_CODES[field.bits] for field in whole}, layout.size)
    table, split = source.constant(known), source.constant(_splitter(layout))
    attempt = [
        f"flags = {source.constant(known.root)}{''.join(f'[raw[{place}]]' for place in known.places)}",
        f"if flags is not None: return {source.constant(read)}(raw) + flags",
        f"if {table}.room: {table}.add(raw, {split}(raw)[{len(whole)}:])",
    ]
    body = [
        "if offset is None and type(raw) is bytes:",
        *indent(["try:", *indent(attempt), "except _refusals: pass"]),
        f"return {split}(raw, offset)",
    ]
    return source.define("unpack", "raw, /, offset=None", body)
