"""Decoded records: immutable, with one attribute per field."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, TypeVar

from . import codegen

if TYPE_CHECKING:
    from .layout import Layout

Self = TypeVar("Self", bound="Record")


class Record:
    """The bytes of one record, read through a layout. `bytes(record)` gives every bit back."""

    __slots__ = ("_raw",)
    _raw: bytes
    layout: ClassVar[Layout[Any]]

    def as_dict(self) -> dict[str, int]:
        """The declared fields in order, reserved ones too: `layout.encode(**as_dict())` is this record."""
        word = int.from_bytes(self._raw, "little")
        return {name: word >> offset & (1 << bits) - 1 for name, offset, bits, _ in self.layout.fields}

    def replace(self: Self, **changes: int) -> Self:
        """A record of the same layout with some fields, joined addresses or views changed."""
        changed: Self = self.layout.decode(self.layout.encode_slowly(changes, base=self._raw))
        return changed

    @property
    def type_name(self) -> str | None:
        """The name of an SQE's type, such as "SDMA". None if it has none, or if this is not an SQE."""
        from .describe import value_name

        return value_name(self, "type") if self.layout.has_header else None

    def __bytes__(self) -> bytes:
        return self._raw

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Record):
            return NotImplemented
        return self.layout is other.layout and self._raw == other._raw

    def __hash__(self) -> int:
        return hash((self.layout.name, self._raw))

    def __reduce__(self) -> tuple[Callable[..., Record], tuple[Layout[Any], bytes]]:
        return _restore, (self.layout, self._raw)

    def __repr__(self) -> str:
        from .describe import one_line

        return one_line(self)


def _restore(layout: Layout[Record], raw: bytes) -> Record:
    return layout.decode(raw)


def _refuse(self: Record, name: str, value: object = None) -> NoReturn:
    raise AttributeError(f"records are immutable: use .replace({name}=...)")


def class_name(layout_name: str) -> str:
    return layout_name.title().replace("_", "")


def record_type(layout: Layout[Any]) -> type[Record]:
    """The class of a layout's records.

    Its base class has the slots and can be written to. A decoder fills in an instance of the base, where
    stores are fastest, and then freezes it by changing its class.
    """
    slots = [field.name for field in codegen.eager_fields(layout)]
    source = codegen.Source(layout.name)
    members: dict[str, Any] = {"__slots__": slots, "layout": layout}
    for name, field in layout.readable.items():
        if name not in slots:
            body = [f"return {codegen.read_expression(field, 'self._raw')}"]
            members[name] = property(source.define(name, "self", body))
    draft = type("Draft", (Record,), members)
    frozen = {"__slots__": (), "__setattr__": _refuse, "__delattr__": _refuse, "__doc__": layout.summary}
    return type(class_name(layout.name), (draft,), frozen | {"__module__": f"{__package__}.records"})
