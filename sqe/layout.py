"""A schema together with the codecs that are derived from it on first use."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, NoReturn, Protocol, TypeVar, cast

from . import codegen
from .fields import CodecError, Field, Joined, checked, fields_of, unknown_name
from .record import Record, record_type
from .schemas import OPAQUE_SCHEMAS, SCHEMAS, VIEWS_V1, VIEWS_V2, Schema

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from .records import Layouts

SQE_SIZE = 64

T_co = TypeVar("T_co", covariant=True)
R_co = TypeVar("R_co", bound=Record, covariant=True)


class Decoder(Protocol[T_co]):
    def __call__(self, buffer: Any, /, offset: int | None = None) -> T_co: ...


class Layout(Generic[R_co]):
    """One record format. `generation` is "v1", "v2" or "both"."""

    def __init__(self, name: str, generation: str, summary: str, schema: Schema) -> None:
        self.name = name
        self.generation = generation
        self.summary = summary
        self.schema = schema
        self.size = schema.sizeof()

    @cached_property
    def fields(self) -> tuple[Field, ...]:
        """The declared fields from bit 0 up. They cover the record without gap or overlap."""
        return tuple(fields_of(self.schema))

    @cached_property
    def joined(self) -> tuple[Joined, ...]:
        """Numbers kept in two fields, such as `src_addr`."""
        by_name = {field.name: field for field in self.fields}
        stems = [name.removesuffix("_low") for name in by_name if name.endswith("_low")]
        return tuple(Joined(stem, by_name[f"{stem}_low"], by_name[f"{stem}_high"]) for stem in stems)

    @cached_property
    def views(self) -> tuple[Field, ...]:
        """Other sources' readings of an SQE's header bits, such as `task_sn`."""
        if not self.has_header:
            return ()
        declared = {field.name for field in self.fields}
        views = VIEWS_V1 if self.generation == "v1" else VIEWS_V2
        return tuple(
            LAYOUTS[layout].field(field)._replace(name=name)
            for name, (layout, field) in views.items()
            if name not in declared
        )

    @cached_property
    def readable(self) -> dict[str, Field | Joined]:
        """Every number that a record has as an attribute."""
        everything: list[Field | Joined] = [*self.fields, *self.joined, *self.views]
        return {field.name: field for field in everything}

    @cached_property
    def has_header(self) -> bool:
        return self.fields[0].name == "type"

    def field(self, name: str) -> Field:
        for field in self.fields:
            if field.name == name:
                return field
        raise self.no_such_field(name)

    def no_such_field(self, name: str) -> CodecError:
        return unknown_name(f"{self.name} has no field", name, self.readable)

    @cached_property
    def record_type(self) -> type[Record]:
        return record_type(self)

    @cached_property
    def encode(self) -> Callable[..., bytes]:
        """`encode(**fields)` gives the record's bytes. Omitted fields are 0; addresses may be joined."""
        return codegen.encoder(self)

    @cached_property
    def decode(self) -> Decoder[R_co]:
        """`decode(buffer, offset=None)`. Without an offset the buffer must be exactly one record."""
        return codegen.decoder(self)

    @cached_property
    def unpack(self) -> Decoder[tuple[int, ...]]:
        """`unpack(buffer, offset=None)` gives the fields of `unpack_names` as a tuple: the fastest way."""
        return codegen.unpacker(self)

    @property
    def unpack_names(self) -> tuple[str, ...]:
        """The fields that are not reserved, with 64-bit addresses joined: whole bytes, then bit-fields."""
        return tuple(field.name for group in codegen.unpacked_fields(self) for field in group)

    def encode_slowly(self, values: Mapping[str, Any], base: bytes | None = None) -> bytes:
        """Set fields in `base`, or in zeros. The generated encoders come here to have a fault named."""
        word = int.from_bytes(base or b"", "little")
        given, setters = 0, list[tuple[str, int]]()
        for name, value in values.items():
            if name not in self.readable:
                raise self.no_such_field(name)
            field = self.readable[name]
            number = checked(name, value, field.bits)
            for part in (field.low, field.high) if isinstance(field, Joined) else (field,):
                mask, placed = part.mask << part.bit_offset, (number & part.mask) << part.bit_offset
                if clash := (word ^ placed) & mask & given:
                    other = next(other for other, bits in setters if bits & clash)
                    raise CodecError(f"{name} and {other} set the same bits differently: give only one")
                setters.append((name, mask))
                given |= mask
                word = word & ~mask | placed
                number >>= part.bits
        return word.to_bytes(self.size, "little")

    def decode_many(self, buffer: Any, offset: int = 0, count: int | None = None) -> dict[str, NDArray[Any]]:
        """One numpy column per declared field. Joined addresses and views are made when looked up."""
        from .columns import decode_many

        return decode_many(self, buffer, offset, count)

    def encode_many(self, **columns: ArrayLike) -> memoryview:
        """The records, back to back. A single number stands for a column of it; omitted fields are 0."""
        from .columns import encode_many

        return encode_many(self, columns)

    def __reduce__(self) -> tuple[Callable[[str], Layout[Any]], tuple[str]]:
        return layout_named, (self.name,)

    def __repr__(self) -> str:
        return f"<Layout {self.name}: {self.size} bytes>"


class UnknownLayout(CodecError, KeyError):
    __str__ = CodecError.__str__


class _Layouts(dict[str, Layout[Any]]):
    def __missing__(self, name: str) -> NoReturn:
        raise UnknownLayout(*unknown_name("no layout is named", name, self).args)


LAYOUTS = cast("Layouts", _Layouts({name: Layout(name, *row) for name, row in SCHEMAS.items()}))
OPAQUE: Mapping[str, Layout[Any]] = {name: Layout(name, *row) for name, row in OPAQUE_SCHEMAS.items()}


def layout_named(name: str) -> Layout[Any]:
    return OPAQUE.get(name) or LAYOUTS[name]
