"""Byte-exact layouts of Ascend STARS queue entries, and everything that is derived from them."""

from . import enums, records
from .builders import (
    cmo,
    copy,
    copy_by_descriptor,
    memset,
    notify_record,
    notify_wait,
    prefetch,
    reduce,
    runtime_cmo,
    runtime_copy,
    write_value,
)
from .decoding import decode
from .enums import ENUMS
from .fields import CodecError, Field
from .layout import LAYOUTS, SQE_SIZE, Layout
from .record import Record

__all__ = [
    "ENUMS",
    "LAYOUTS",
    "SQE_SIZE",
    "CodecError",
    "Field",
    "Layout",
    "Record",
    "cmo",
    "copy",
    "copy_by_descriptor",
    "decode",
    "enums",
    "memset",
    "notify_record",
    "notify_wait",
    "prefetch",
    "records",
    "reduce",
    "runtime_cmo",
    "runtime_copy",
    "write_value",
]
