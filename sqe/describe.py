"""Records in words."""

from collections.abc import Iterator
from enum import IntEnum

from . import enums
from .fields import Field, Joined
from .record import Record

_ADDRESS_ENDINGS = (
    "addr",
    "addr_low",
    "addr_high",
    "base",
    "offset",
    "body",
    "error_code",
    "status",
    "error_type",
)

# What a one-line description leaves out while it holds: nearly every entry has these values.
_USUAL = {"sssv": 1, "dssv": 1, "sns": 1, "dns": 1, "link_type": enums.LinkTypeV1.RESERVED}
# What it shows even when 0.
_ESSENTIAL = {"type", "opcode", "rt_streamid", "task_id", "length", "src_addr", "notify_id", "write_addr"}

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


def value_name(record: Record, name: str) -> str | None:
    """The name of the value in a field, if it has one."""
    layout, value = record.layout, getattr(record, name)
    if name in ("type", "sqe_type") and layout.generation in enums.SQE_TYPES:
        return enums.name_of(enums.SQE_TYPES[layout.generation], value)
    if name == "opcode":
        return opcode_name(value)
    if name == "sub_type":
        return enums.name_of(
            enums.WriteValueSubType if "awsize" in layout.readable else enums.NotifySubTypeV2, value
        )
    return enums.name_of(_NAMED[name], value) if name in _NAMED else None


def number_text(field: Field | Joined, value: int) -> str:
    is_reserved = isinstance(field, Field) and field.reserved
    in_hex = is_reserved or field.name.endswith(_ADDRESS_ENDINGS) or field.name.startswith("write_value")
    return hex(value) if in_hex and value else str(value)


def shown_fields(record: Record) -> Iterator[Field | Joined]:
    """The fields in order, with each address joined, and the flags named where a layout reserves them."""
    layout = record.layout
    lows = {pair.low: pair for pair in layout.joined}
    highs = {pair.high for pair in layout.joined}
    for field in layout.fields:
        if field.reserved and (
            views := [v for v in layout.views if field.bit_offset <= v.bit_offset < field.end]
        ):
            yield from views
            if getattr(record, field.name) >> views[-1].end - field.bit_offset:
                yield field
        elif field not in highs:
            yield lows.get(field, field)


def one_line(record: Record) -> str:
    parts = []
    for field in shown_fields(record):
        value = getattr(record, field.name)
        if value != _USUAL.get(field.name, 0) or field.name in _ESSENTIAL:
            parts.append(f"{field.name}={value_name(record, field.name) or number_text(field, value)}")
            if field.name == "task_id" and value >> 16:
                parts += [f"{view.name}={getattr(record, view.name)}" for view in record.layout.views[:2]]
    return f"{record.layout.name}({', '.join(parts)})"
