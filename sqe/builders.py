"""One function per operation, which gives all 64 bytes as the vendor's code fills them.

`gen` is "v1" (Atlas A2, A3) or "v2" (Ascend 950). `stream_id` and `task_id` are the two halves of bytes
4..7. `**fields` sets any other field of the layout, such as `wr_cqe=1`, or the v2 runtime's 32-bit
`task_sn` in place of the two ids. `copy`, `cmo`, `prefetch` and the v1 `notify_record` follow the
libraries that post from a core; the rest follow the host runtime.
"""

from collections.abc import Callable, Mapping
from enum import IntEnum
from functools import cached_property, update_wrapper
from typing import Any, NoReturn, TypeVar, cast

from . import codegen
from .enums import (
    CmoOpcode,
    KernelCredit,
    LinkTypeV1,
    NotifySubTypeV2,
    SdmaDataType,
    SdmaOpKind,
    SqeTypeV2,
    WriteValueAwsize,
)
from .fields import CodecError, Field, checked, unknown_name, wrong_generation
from .layout import LAYOUTS

__all__ = [
    "cmo", "copy", "copy_by_descriptor", "memset", "notify_record", "notify_wait", "prefetch", "reduce",
    "runtime_cmo", "runtime_copy", "write_value",
]  # fmt: skip

Builder = TypeVar("Builder", bound=Callable[..., bytes])
Member = TypeVar("Member", bound=IntEnum)

# The layouts' names for the builders' arguments, where they differ.
_FIELD_NAMES = {"stream_id": "rt_streamid", "src": "src_addr", "dst": "dst_addr"}


class _Form:
    """An operation as one producer writes it: a layout, the arguments that vary, and constant fields."""

    def __init__(self, layout: str, arguments: str, **constants: int) -> None:
        self.layout = LAYOUTS[layout]
        self.arguments = ["stream_id", "task_id", *arguments.split()]
        self.constants = constants

    @cached_property
    def fields(self) -> list[Field]:
        """The layout's fields with whole addresses, and with bytes 4..7 always as two ids."""
        header = LAYOUTS[f"header_{self.layout.generation}"].fields
        body = [field for field in codegen.whole_words(self.layout) if field.bit_offset >= header[-1].end]
        return [*header, *body]

    @cached_property
    def targets(self) -> dict[str, Field]:
        by_name = {field.name: field for field in self.fields}
        return {argument: by_name[_FIELD_NAMES.get(argument, argument)] for argument in self.arguments}

    def statements(self, source: codegen.Source, takes_qos: bool = False) -> list[str]:
        """Statements that return the entry, given the arguments as locals."""
        template = self.layout.encode_slowly(self.constants)
        presets: dict[int | None, bytes] = {None: template}
        for qos in range(self.layout.field("qos").mask + 1 if takes_qos else 0):
            presets[qos] = self.layout.encode_slowly({"qos": qos}, base=template)
        variables = {field.name: argument for argument, field in self.targets.items()}
        packed = codegen.pack_expression(source, self.fields, variables, template, ("qos", presets))
        return [
            f"try: return {packed}",
            "except _refusals: pass",
            f"{source.constant(self.refuse)}(locals())",
        ]

    def refuse(self, values: Mapping[str, Any]) -> NoReturn:
        for argument, field in self.targets.items():
            checked(argument, values[argument], field.bits)
        checked("qos", values["qos"], self.layout.field("qos").bits)
        raise AssertionError(f"{self.layout.name} refused {values}")

    @cached_property
    def pack(self) -> Callable[..., bytes]:
        source = codegen.Source(self.layout.name)
        return source.define("pack", ", ".join(self.arguments), self.statements(source))

    def build(self, fields: Mapping[str, int], stream_id: int, task_id: int, *arguments: int) -> bytes:
        raw = self.pack(stream_id, task_id, *arguments)
        if not fields:
            return raw
        if task_id and "task_sn" in fields:
            raise CodecError("task_sn and task_id set the same bits: give only one")
        return self.layout.encode_slowly(fields, base=raw)


class _Forms(dict[str, _Form]):
    def __missing__(self, gen: str) -> NoReturn:
        raise wrong_generation(gen)


def _inlined(forms: _Forms) -> Callable[[Builder], Builder]:
    """Put the code of `forms` in front of a builder's body, which saves two calls per entry."""

    def decorate(builder: Builder) -> Builder:
        source, body = codegen.Source(builder.__name__), []
        for gen, form in forms.items():
            body += [f"if gen == {gen!r}:", *codegen.indent(form.statements(source, takes_qos=True))]
        body.append(f"return {source.constant(builder)}(**locals())")
        names = builder.__code__.co_varnames[: builder.__code__.co_kwonlyargcount]
        fast = source.define(builder.__name__, f"*, {', '.join(names)}", body)
        fast.__kwdefaults__ = builder.__kwdefaults__
        return cast(Builder, update_wrapper(fast, builder))

    return decorate


_SPELLINGS = {
    "FLOAT16": "FP16", "FLOAT32": "FP32", "BFLOAT16": "BFP16", "BF16": "BFP16",
    "SUM": "ADD", "INVALIDATE": "INVALID",
}  # fmt: skip


def _member(enum: type[Member], argument: str, value: int | str) -> Member:
    try:
        return enum[_SPELLINGS.get(value.upper(), value.upper())] if isinstance(value, str) else enum(value)
    except (KeyError, ValueError):
        raise unknown_name(f"unknown {argument}", value, map(str.lower, enum.__members__)) from None


# Type.CMO apart, these types have the same numbers on both generations.
Type = SqeTypeV2
_MARKS = {"sssv": 1, "dssv": 1, "sns": 1, "dns": 1}
_SDMA = {"type": Type.SDMA, **_MARKS}
_CREDIT = {"kernel_credit": KernelCredit.DEFAULT}
_RT_CREDIT_V2 = {"kernel_credit": KernelCredit.RUNTIME_DEFAULT_V2}
_SMMU_V2 = {"src_streamid": 31, "src_sub_streamid": 1, "dst_streamid": 31, "dst_sub_streamid": 1}
_WAIT = {"type": Type.NOTIFY_WAIT, "kernel_credit": KernelCredit.NEVER_TIMEOUT}
_POINTER = {"type": Type.SDMA, "ptr_mode": 1, "va": 1}
_DESCRIPTOR = "sdma_sqe_base_addr_low sdma_sqe_base_addr_high"
_WRITE_SIZES = {1 << awsize: awsize for awsize in WriteValueAwsize}
_VALUE_PARTS = 8
_WRITE = "write_addr_low write_addr_high awsize " + " ".join(
    f"write_value_part{n}" for n in range(_VALUE_PARTS)
)

# fmt: off
_COPY = _Forms(
    v1=_Form("sdma_v1", "src dst length", **_SDMA, qos=6,
             kernel_credit=KernelCredit.AIV_COPY_V1, link_type=LinkTypeV1.RESERVED),
    v2=_Form("pto_sdma_v2", "src dst length", **_SDMA, **_CREDIT, wr_cqe=1),
)
_RT_MEMCPY = _Forms(
    v1=_Form("rt_memcpy_v1", "src dst length opcode qos", **_SDMA, **_CREDIT),
    v2=_Form("rt_memcpy_v2", "src dst length opcode qos", **_SDMA, **_RT_CREDIT_V2, **_SMMU_V2),
)
_BY_DESCRIPTOR = _Forms(
    v1=_Form("rt_memcpy_ptr_v1", _DESCRIPTOR, **_POINTER, **_CREDIT, wr_cqe=1),
    v2=_Form("rt_memcpy_ptr_v2", _DESCRIPTOR, **_POINTER, **_RT_CREDIT_V2),
)
_CMO = _Forms(
    v1=_Form("cmo_v1", "src length opcode", **_SDMA, **_CREDIT, qos=6, partid=63),
    v2=_Form("sdma_v2", "src length opcode", **_SDMA, **_CREDIT, qos=6, wr_cqe=1),
)
_RT_CMO_AS_SDMA_V2 = _Form("rt_memcpy_v2", "src length opcode", **_SDMA, **_RT_CREDIT_V2)
_RT_CMO_V2 = _Form("rt_cmo_v2", "src length opcode cmo_id", type=Type.CMO, **_MARKS, **_RT_CREDIT_V2)
_NOTIFY_RECORD = _Forms(
    v1=_Form("rt_notify_v1", "notify_id", type=Type.NOTIFY_RECORD, **_CREDIT),
    v2=_Form("rt_notify_v2", "notify_id", type=Type.NOTIFY_RECORD, **_RT_CREDIT_V2),
)
_NOTIFY_WAIT = _Forms(
    v1=_Form("rt_notify_v1", "notify_id timeout", **_WAIT),
    v2=_Form("rt_notify_v2", "notify_id timeout", **_WAIT,
             clr_flag=1, sub_type=NotifySubTypeV2.SINGLE_NOTIFY_WAIT),
)
_WRITE_VALUE = _Forms(
    v1=_Form("rt_write_value_v1", _WRITE, type=Type.WRITE_VALUE, **_CREDIT, va=1),
    v2=_Form("rt_write_value_v2", _WRITE, type=Type.WRITE_VALUE, **_RT_CREDIT_V2, va=1, awcache=2),
)
# fmt: on


def _halves(form: _Form, argument: str, address: int) -> tuple[int, int]:
    """The low and high field of the one address that `form` has."""
    (pair,) = form.layout.joined
    number = checked(argument, address, pair.bits)
    return number & pair.low.mask, number >> pair.low.bits


@_inlined(_COPY)
def copy(
    *, gen: str, src: int, dst: int, length: int, stream_id: int = 0, task_id: int = 0, qos: int | None = None
) -> bytes:
    """Copy `length` bytes from `src` to `dst`. `qos` defaults to the vendor's: 6 on v1, 0 on v2."""
    raise wrong_generation(gen)


def runtime_copy(
    *, gen: str, src: int, dst: int, length: int, stream_id: int = 0, task_id: int = 0, **fields: int
) -> bytes:
    """A copy as the host runtime writes it."""
    return _RT_MEMCPY[gen].build(fields, stream_id, task_id, src, dst, length, SdmaOpKind.CPY, 6)


def copy_by_descriptor(
    *, gen: str, descriptor: int, stream_id: int = 0, task_id: int = 0, **fields: int
) -> bytes:
    """A pointer-mode copy, whose details are in memory at `descriptor`."""
    form = _BY_DESCRIPTOR[gen]
    return form.build(fields, stream_id, task_id, *_halves(form, "descriptor", descriptor))


def reduce(
    *,
    gen: str,
    src: int,
    dst: int,
    length: int,
    kind: int | str,
    dtype: int | str,
    stream_id: int = 0,
    task_id: int = 0,
    **fields: int,
) -> bytes:
    """Combine `length` bytes at `src` into `dst`. `kind` is add, max, min or equal; `dtype` as in "fp16"."""
    operation = _member(SdmaOpKind, "kind", kind)
    if operation in (SdmaOpKind.CPY, SdmaOpKind.MEMSET):
        raise CodecError(f"kind {operation.name} is not a reduction: use add, max, min or equal")
    opcode = _member(SdmaDataType, "dtype", dtype) << 4 | operation
    return _RT_MEMCPY[gen].build(fields, stream_id, task_id, src, dst, length, opcode, 0)


def memset(
    *, gen: str, dst: int, value: int, length: int, stream_id: int = 0, task_id: int = 0, **fields: int
) -> bytes:
    """Fill `length` bytes at `dst` with the 32-bit `value`. v2 only."""
    if gen == "v1":
        raise CodecError('memset needs gen="v2": v1 has no such opcode')
    # The entry holds its target as the source address, and the value as the destination.
    target, fill = checked("dst", dst, 64), checked("value", value, 32)
    return _RT_MEMCPY[gen].build(fields, stream_id, task_id, target, fill, length, SdmaOpKind.MEMSET, 0)


def cmo(
    *, gen: str, src: int, length: int, opcode: int | str, stream_id: int = 0, task_id: int = 0, **fields: int
) -> bytes:
    """Cache maintenance. `opcode` is prefetch, writeback, invalidate or flush, or 6 to 9."""
    return _CMO[gen].build(fields, stream_id, task_id, src, length, _member(CmoOpcode, "opcode", opcode))


def prefetch(
    *, gen: str, src: int, length: int, stream_id: int = 0, task_id: int = 0, **fields: int
) -> bytes:
    """Bring `length` bytes at `src` into the L2 cache."""
    return _CMO[gen].build(fields, stream_id, task_id, src, length, CmoOpcode.PREFETCH)


def runtime_cmo(
    *, gen: str, src: int, length: int, opcode: int | str, stream_id: int = 0, task_id: int = 0, **fields: int
) -> bytes:
    """Cache maintenance as the host runtime writes it: on v2, prefetch and writeback are type 15."""
    operation = _member(CmoOpcode, "opcode", opcode)
    if gen != "v2":
        return _CMO[gen].build(fields, stream_id, task_id, src, length, operation)
    if operation in (CmoOpcode.INVALID, CmoOpcode.FLUSH):
        return _RT_CMO_AS_SDMA_V2.build(fields, stream_id, task_id, src, length, operation)
    cmo_id = (checked("stream_id", stream_id, 16) + 1) % 256
    return _RT_CMO_V2.build(fields, stream_id, task_id, src, length, operation, cmo_id)


def notify_record(*, gen: str, notify_id: int, stream_id: int = 0, task_id: int = 0, **fields: int) -> bytes:
    """Set a notify. On v2, `cnt_flag=1` with `record_mode_bit` and `cnt_value` makes it a counting one."""
    return _NOTIFY_RECORD[gen].build(fields, stream_id, task_id, notify_id)


def notify_wait(
    *, gen: str, notify_id: int, timeout: int = 0, stream_id: int = 0, task_id: int = 0, **fields: int
) -> bytes:
    """Hold the queue until a notify is set, and clear it. `timeout` is in seconds."""
    return _NOTIFY_WAIT[gen].build(fields, stream_id, task_id, notify_id, timeout)


def write_value(
    *, gen: str, addr: int, value: int, size: int = 8, stream_id: int = 0, task_id: int = 0, **fields: int
) -> bytes:
    """Store `value` at `addr` as `size` little-endian bytes: 1, 2, 4, 8, 16 or 32."""
    form = _WRITE_VALUE[gen]
    if "awsize" in fields:
        size = 1 << checked("awsize", fields["awsize"], form.layout.field("awsize").bits)
    if size not in _WRITE_SIZES:
        raise CodecError(f"size must be 1, 2, 4, 8, 16 or 32 bytes, not {size!r}")
    number = checked("value", value, 8 * int(size))
    parts = [number >> 32 * part & 0xFFFF_FFFF for part in range(_VALUE_PARTS)]
    return form.build(fields, stream_id, task_id, *_halves(form, "addr", addr), _WRITE_SIZES[size], *parts)
