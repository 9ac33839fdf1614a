"""Hypothesis strategies for records, for your own tests. Every strategy draws decoded records."""

from collections.abc import Callable
from typing import Any, TypeVar, overload

from hypothesis import strategies as st

from . import builders, enums
from .conditions import GENERATIONS
from .decoding import decode
from .fields import wrong_generation
from .layout import LAYOUTS, Layout, layout_named
from .record import Record
from .records import Entry

__all__ = ["entries", "records"]

R = TypeVar("R", bound=Record)
Values = st.SearchStrategy[Any]

_IDS = {"stream_id": st.integers(0, 0xFFFF), "task_id": st.integers(0, 0xFFFF)}
_LENGTH = st.integers(1, 1 << 20).map(lambda words: 4 * words) | st.integers(1, 64).map(
    lambda words: 4 * words
)


def _addresses(first: int) -> Values:
    """Word-aligned addresses in a window of their own, so that a source never overlaps a destination."""
    return st.integers(0, 1 << 36).map(lambda word: first + 4 * word)


_SRC, _DST = _addresses(0x1240_0000_0000), _addresses(0x12C0_0000_0000)
_BYTES = st.integers(1, 1 << 22)
_CMO = st.sampled_from(enums.CmoOpcode)


def _operations(gen: str) -> dict[str, Values]:
    """For each operation that the engine runs on `gen`, a strategy for its bytes."""

    def built(builder: Callable[..., bytes], **arguments: Values) -> Values:
        return st.builds(builder, gen=st.just(gen), **_IDS, **arguments)

    notify_id = st.integers(0, LAYOUTS["rt_notify_" + gen].field("notify_id").mask)
    kinds = st.sampled_from(["add", "max", "min", "equal"])
    writes = st.sampled_from([1, 2, 4, 8, 16, 32]).flatmap(
        lambda size: built(
            builders.write_value, addr=_DST, size=st.just(size), value=st.integers(0, 256**size - 1)
        )
    )
    operations = {
        "copy": built(builders.copy, src=_SRC, dst=_DST, length=_BYTES, qos=st.none() | st.integers(0, 15)),
        "runtime_copy": built(builders.runtime_copy, src=_SRC, dst=_DST, length=_BYTES),
        "reduce": built(
            builders.reduce,
            src=_SRC,
            dst=_DST,
            length=_LENGTH,
            kind=kinds,
            dtype=st.sampled_from(enums.SdmaDataType),
        ),
        "cmo": built(builders.cmo, src=_SRC, length=_BYTES, opcode=_CMO),
        "runtime_cmo": built(builders.runtime_cmo, src=_SRC, length=_BYTES, opcode=_CMO),
        "notify_record": built(builders.notify_record, notify_id=notify_id),
        "notify_wait": built(builders.notify_wait, notify_id=notify_id, timeout=st.integers(0, 3600)),
        "write_value": writes,
    }
    if gen == "v2":
        operations["memset"] = built(
            builders.memset, dst=_DST, length=_LENGTH, value=st.integers(0, 0xFFFF_FFFF)
        )
    return operations


def entries(gen: str, *, valid: bool = True) -> st.SearchStrategy[Entry]:
    """SQEs as `decode` gives them. A valid one breaks no rule, and the engine runs its kind."""
    if gen not in GENERATIONS:
        raise wrong_generation(gen)
    if valid:
        return st.one_of(*_operations(gen).values()).map(lambda raw: decode(raw, gen=gen))
    # Few random bytes have a known type, so also damage valid entries and fill each layout at random.
    layouts = [x for x in LAYOUTS.values() if x.generation == gen and x.has_header and x.size == 64]
    anything = st.one_of(*(records(x) for x in layouts), entries(gen).flatmap(_damaged))
    return anything.map(lambda record: decode(bytes(record), gen=gen))


def _damaged(record: Record) -> st.SearchStrategy[Record]:
    return st.sampled_from(record.layout.fields).flatmap(
        lambda field: st.integers(0, field.mask).map(lambda value: record.replace(**{field.name: value}))
    )


def _valid_bytes(layout: Layout[Any]) -> Values:
    gen, has = layout.generation, layout.readable.__contains__
    operations = _operations(gen)
    if has("sdma_sqe_base_addr"):
        return st.builds(builders.copy_by_descriptor, gen=st.just(gen), descriptor=_SRC, **_IDS)
    if has("num_outer"):
        counts = dict.fromkeys(
            ["num_outer", "num_inner", "stride_outer", "stride_inner"], st.integers(1, 4096)
        )
        return st.builds(
            lambda raw, **fields: bytes(layout.decode(raw).replace(stride=2, **fields)),
            operations["cmo"],
            **counts,
        )
    if has("cmo_id"):
        return operations["runtime_cmo"].filter(lambda raw: decode(raw, gen=gen).layout is layout)
    if has("write_addr"):
        return operations["write_value"]
    if has("timeout"):
        return operations["notify_record"] | operations["notify_wait"]
    if layout.name == "cmo_v1":
        return operations["cmo"]
    if layout.name.startswith("rt_memcpy"):
        return st.one_of(
            *(operations[name] for name in ("runtime_copy", "reduce", "memset") if name in operations)
        )
    if has("opcode"):
        return operations["copy"] if has("link_type") else operations["copy"] | operations["cmo"]
    return st.one_of(*operations.values()).map(lambda raw: raw[: layout.size])


@overload
def records(layout: Layout[R], *, valid: bool = False, **fields: int | Values) -> st.SearchStrategy[R]: ...
@overload
def records(layout: str, *, valid: bool = False, **fields: int | Values) -> st.SearchStrategy[Any]: ...
def records(
    layout: str | Layout[Any], *, valid: bool = False, **fields: int | Values
) -> st.SearchStrategy[Any]:
    """Records of one layout, with `fields` pinned to numbers or drawn from strategies.

    Arbitrary ones have any bits. Valid ones are what a producer could write: for an SQE, nothing that the
    rules call invalid or suspect; for other records, zeros in the reserved fields.
    """
    chosen = layout_named(layout) if isinstance(layout, str) else layout
    for name in fields:
        if name not in chosen.readable:
            raise chosen.no_such_field(name)
    if not valid:
        raw = st.binary(min_size=chosen.size, max_size=chosen.size)
    elif chosen.has_header:
        raw = _valid_bytes(chosen)
    else:
        raw = st.builds(
            chosen.encode, **{f.name: st.integers(0, f.mask) for f in chosen.fields if not f.reserved}
        )
    pinned = {
        name: value if isinstance(value, st.SearchStrategy) else st.just(value)
        for name, value in fields.items()
    }
    return st.builds(lambda data, **changes: chosen.decode(data).replace(**changes), raw, **pinned)
