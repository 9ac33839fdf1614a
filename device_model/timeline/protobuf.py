"""Protocol buffers, encoded for a whole table at once: a message object per event costs more than the run."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from .arrays import Array

_VARINT, _FIXED64, _DELIMITED = range(3)


class Column(NamedTuple):
    """Some bytes for each row of a table."""

    data: Array
    lengths: Array

    def spread(self, owners: Array, rows: int) -> "Column":
        """Hands each row to a row of another table, as an optional or repeated field. Owners ascend."""
        return Column(self.data, np.bincount(owners, self.lengths, rows).astype(np.int64))

    def __bytes__(self) -> bytes:
        return bytes(self.data.data)


def _tag(field: int, wire_type: int) -> list[int]:
    key = field << 3 | wire_type
    return [key] if key < 0x80 else [key & 0x7F | 0x80, key >> 7]


def _varints(tag: list[int], values: Any) -> Column:
    rest = np.asarray(values).astype(np.uint64)
    width = len(tag) + max(-(-int(rest.max(initial=0)).bit_length() // 7), 1)
    data, used = np.empty((len(rest), width), np.uint8), np.ones((len(rest), width), bool)
    data[:, : len(tag)], lengths = tag, np.full(len(rest), len(tag) + 1)
    for place in range(len(tag), width - 1):
        used[:, place + 1] = more = rest > 0x7F
        data[:, place] = rest.astype(np.uint8) & 0x7F | more.view(np.uint8) << 7
        lengths += more
        rest >>= np.uint64(7)
    data[:, -1] = rest
    return Column(data[used], lengths)


def number(field: int, values: Any) -> Column:
    return _varints(_tag(field, _VARINT), values)


def fixed64(field: int, values: Array) -> Column:
    tag = _tag(field, _FIXED64)
    data = np.empty((len(values), len(tag) + 8), np.uint8)
    data[:, : len(tag)], data[:, len(tag) :] = tag, values.astype("<u8").view(np.uint8).reshape(-1, 8)
    return Column(data.ravel(), np.full(len(values), data.shape[1]))


def joined(*parts: Column) -> Column:
    lengths = np.stack([part.lengths for part in parts], axis=1)
    origin = np.repeat(np.tile(np.arange(len(parts), dtype=np.uint8), len(lengths)), lengths.ravel())
    data = np.empty(len(origin), np.uint8)
    for place, part in enumerate(parts):
        if len(part.data):
            data[origin == place] = part.data
    return Column(data, sum(part.lengths for part in parts))


def message(field: int, *parts: Column) -> Column:
    return joined(_varints(_tag(field, _DELIMITED), sum(part.lengths for part in parts)), *parts)


def text(field: int, values: Iterable[str]) -> Column:
    encoded = [value.encode(errors="backslashreplace") for value in values]
    lengths = np.fromiter(map(len, encoded), np.int64, len(encoded))
    return message(field, Column(np.frombuffer(b"".join(encoded), np.uint8), lengths))
