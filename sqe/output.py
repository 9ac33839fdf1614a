"""Records as the command prints them."""

from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import Any

from .codegen import Source
from .describe import named_values, notable_fields, number_text, shown_fields, value_name
from .fields import Field, Joined
from .found import Found
from .layout import Layout
from .record import Record

_COLUMNS = "{:<13} {:<4} {:<20} {:<20} {:>6} {:>10}  {}"
HEADING = _COLUMNS.format("WHERE", "GEN", "LAYOUT", "OPERATION", "STREAM", "TASK", "FIELDS")
_OWN_COLUMN = ("type", "opcode", "rt_streamid", "task_id")
_FIRST = ("length", "src_addr", "dst_addr", "notify_id", "write_addr")


def printable(text: str) -> str:
    """Text from the input, without control characters that a terminal would act on."""
    return text if text.isprintable() else repr(text)[1:-1]


@cache
def _operation(layout: Layout[Any], *codes: int | None) -> str:
    named = [(name, code) for name, code in zip(("type", "opcode"), codes, strict=True) if code is not None]
    return " ".join(named_values(layout, name).get(code) or f"{name} {code}" for name, code in named)


def row(entry: Found, record: Record) -> str:
    """One line of the table under HEADING."""
    layout = record.layout
    values = notable_fields(record)
    if not layout.has_header:
        details = " ".join(f"{name}={value}" for name, value in values.items())
        return _COLUMNS.format(entry.where, layout.generation, layout.name, "-", "-", "-", details)
    names = [name for name in _FIRST if name in values]
    names += [name for name in values if name not in _FIRST and name not in _OWN_COLUMN]
    if "task_id16" in values:
        names.remove("task_id16")
        # In a log the host wrote the id, so it is a serial number.
        names += [] if entry.label else ["rt_streamid", "task_id16"]
    details = " ".join([f"{name}={values[name]}" for name in names])
    if entry.continuation:
        details += f" continuation={entry.continuation.hex()}"
    if entry.label:
        details += f"  # {printable(entry.label)}"
    stream = values["rt_streamid"] if layout.readable["task_id"].bits == 16 else "-"
    columns = (
        entry.where,
        layout.generation,
        layout.name,
        _operation(layout, getattr(record, "type", None), getattr(record, "opcode", None)),
        stream,
        values["task_id"],
        details,
    )
    return _COLUMNS.format(*columns)


def empty_rows(first: Found, count: int) -> str:
    return f"{first.where:<13} all zeros{f' ({count} slots)' if count > 1 else ''}"


def bit_range(field: Field | Joined) -> str:
    if isinstance(field, Field):
        return str(field.bit_offset) if field.bits == 1 else f"{field.bit_offset}..{field.end - 1}"
    if field.low.end == field.high.bit_offset:
        return f"{field.low.bit_offset}..{field.high.end - 1}"
    return f"{bit_range(field.low)}, {bit_range(field.high)}"


def value_text(record: Record, field: Field | Joined) -> str:
    number, name = number_text(field, getattr(record, field.name)), value_name(record, field.name)
    return f"{number} ({name})" if name else number


def table(rows: list[tuple[str, ...]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, cells, widths)).rstrip() for cells in rows)


def full_table(entry: Found, record: Record) -> str:
    """Every field on a line of its own, but for reserved ones that are 0."""
    layout = record.layout
    shown = shown_fields(layout)
    rows: list[tuple[str, ...]] = [("", "BITS", "FIELD", "VALUE")]
    for field in [*shown, *(view for view in layout.views if view not in shown)]:
        if getattr(record, field.name) or not (isinstance(field, Field) and field.reserved):
            rows.append(("", bit_range(field), field.name, value_text(record, field)))
    if entry.continuation:
        rows.append(("", "", "continuation", entry.continuation.hex()))
    label = f"  # {printable(entry.label)}" if entry.label else ""
    return f"{entry.where}: {layout.name}{label}\n{table(rows)}\n"


@cache
def _json_body(layout: Layout[Any]) -> Callable[[Any], str]:
    """Generated like the codecs, since `json.dumps` of a dict per record takes five times as long."""

    source = Source("json")
    digits = source.constant([str(byte) for byte in range(256)])

    def member(field: Field | Joined) -> str:
        value = f"{digits}[r.{field.name}]" if field.bits <= 8 else f"r.{field.name}"
        return f'"{field.name}": {{{value}}}'

    def members(fields: list[Field | Joined]) -> str:
        return "{{" + ", ".join(map(member, fields)) + "}}"

    text = f'"layout": "{layout.name}", "hex": "{{r._raw.hex()}}", "fields": {members([*layout.fields])}'
    text += f', "derived": {members([*layout.joined, *layout.views])}'
    text += f', "gen": "{layout.generation}"'
    if layout.has_header:
        names = [_quoted(named_values(layout, "type").get(n)) for n in range(layout.field("type").mask + 1)]
        text += f', "type_name": {{{source.constant(names)}[r.type]}}'
    return source.define("body", "r", [f"return f'{text}'"])


@lru_cache(maxsize=256)
def _quoted(text: str | None) -> str:
    from json import dumps

    return dumps(text)


def json_line(entry: Found, record: Record, file: str) -> str:
    text = "{" + _json_body(record.layout)(record)
    if entry.continuation:
        text += f', "continuation": "{entry.continuation.hex()}"'
    if entry.label:
        text += f', "label": {_quoted(entry.label)}'
    return f'{text}, "file": {_quoted(file)}, "{entry.unit}": {entry.position}}}'


def differences(first: Record, second: Record) -> Iterator[tuple[str, ...]]:
    """(bits, field, first value, second value) for each field that differs. Fields are matched by name."""
    ours, theirs = (
        {field.name: field for field in shown_fields(record.layout)} for record in (first, second)
    )
    same_layout = first.layout is second.layout
    for name, field in (ours | theirs).items():
        if same_layout or name in ours.keys() & theirs.keys():
            if getattr(first, name) != getattr(second, name):
                yield (
                    bit_range(ours.get(name, field)),
                    name,
                    value_text(first, field),
                    value_text(second, field),
                )
        elif name in ours and getattr(first, name):
            yield bit_range(field), name, value_text(first, field), "-"
        elif name in theirs and getattr(second, name):
            yield bit_range(field), name, "-", value_text(second, field)
