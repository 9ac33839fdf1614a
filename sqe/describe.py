"""Records in words."""

from collections.abc import Callable
from enum import IntEnum
from functools import cache
from typing import Any

from . import enums
from .codegen import Source
from .fields import Field, Joined
from .layout import Layout
from .record import Record

_ADDRESS_ENDINGS = (
    "addr",
    "addr_low",
    "addr_high",
    "base",
    "offset",
    "error_code",
    "status",
    "error_type",
)

# What a one-line description leaves out while it holds: nearly every entry has these values.
_USUAL = {"sssv": (1,), "dssv": (1,), "sns": (1,), "dns": (1,), "link_type": (0, 255)}
# What it shows even when 0.
_ESSENTIAL = {"type", "opcode", "rt_streamid", "task_id", "length", "src_addr", "write_addr"}

_NAMED: dict[str, type[IntEnum]] = {
    "link_type": enums.LinkTypeV1,
    "awsize": enums.WriteValueAwsize,
    "record_mode_bit": enums.NotifyRecordModeV2,
    "wait_mode_bit": enums.NotifyWaitModeV2,
}


def opcode_name(opcode: int) -> str | None:
    data_type, kind = divmod(opcode, 16)
    if enums.SdmaOpKind.ADD <= kind <= enums.SdmaOpKind.EQUAL:
        element = enums.name_of(enums.SdmaDataType, data_type)
        return element and f"{enums.SdmaOpKind(kind).name}_{element}"
    return enums.name_of(enums.SdmaOpKind, opcode) or enums.name_of(enums.CmoOpcode, opcode)


@cache
def named_values(layout: Layout[Any], name: str) -> dict[int, str]:
    """The values of a field that have names."""
    if name == "opcode":
        return {opcode: text for opcode in range(256) if (text := opcode_name(opcode))}
    enum = _NAMED.get(name)
    if name in ("type", "sqe_type"):
        enum = enums.SQE_TYPES.get(layout.generation)
    elif name == "sub_type":
        enum = enums.WriteValueSubType if "awsize" in layout.readable else enums.NotifySubTypeV2
    return {member.value: member.name for member in enum or ()}


def value_name(record: Record, name: str) -> str | None:
    return named_values(record.layout, name).get(getattr(record, name))


def _speller(field: Field | Joined) -> Callable[[int], str]:
    if field.name == "body":
        return lambda value: ":".join(
            f"{value >> shift & 0xFFFF_FFFF:08x}" for shift in range(0, field.bits, 32)
        )
    is_reserved = isinstance(field, Field) and field.reserved
    in_hex = is_reserved or field.name.endswith(_ADDRESS_ENDINGS) or field.name.startswith("write_value")
    return hex if in_hex else str


def number_text(field: Field | Joined, value: int) -> str:
    return _speller(field)(value) if value else "0"


@cache
def shown_fields(layout: Layout[Any]) -> list[Field | Joined]:
    """The fields in order, with each address joined, and the flags named where a layout reserves them."""
    lows = {pair.low: pair for pair in layout.joined}
    highs = {pair.high for pair in layout.joined}
    shown: list[Field | Joined] = []
    for field in layout.fields:
        if field not in highs:
            shown.append(lows.get(field, field))
        if field.reserved:
            shown += [view for view in layout.views if field.bit_offset <= view.bit_offset < field.end]
    return shown


@cache
def _notable(layout: Layout[Any]) -> Callable[[Record], dict[str, str]]:
    """Generated, so that a field which is not shown costs one comparison."""
    source, body = Source(f"{layout.name}.describe"), ["found = {}"]
    essential = _ESSENTIAL | ({"notify_id"} if "timeout" in layout.readable else set())
    for field in shown_fields(layout):
        text = f"{source.constant(_speller(field))}(v)"
        if names := named_values(layout, field.name):
            text = f"{source.constant(names)}.get(v) or {text}"
        test = f"v not in {_USUAL[field.name]}" if field.name in _USUAL else "v"
        test = "True" if field.name in essential else test
        body += [f"v = r.{field.name}", f"if {test}: found[{field.name!r}] = {text}"]
    return source.define("notable", "r", [*body, "return found"])


def notable_fields(record: Record) -> dict[str, str]:
    """The text of each field that tells something: those that say what to do, and any unusual value."""
    found = _notable(record.layout)(record)
    if record.layout.has_header and getattr(record, "task_id", 0) >> 16:
        # A 32-bit id this large may be a stream id and a task id.
        found |= {
            view.name: str(getattr(record, view.name)) for view in record.layout.views if view.bits == 16
        }
    return found


def one_line(record: Record) -> str:
    return f"{record.layout.name}({', '.join(f'{n}={text}' for n, text in notable_fields(record).items())})"
