"""Small transfers between global memory and a core's scalar code, by DMA, so past the data cache."""

import struct
from collections.abc import Sequence

from ..device_model import Core
from .ub import SCRATCH_BYTES, SCRATCH_IN, SCRATCH_OUT


def read_bytes(core: Core, address: int, n: int) -> bytes:
    scratch, pieces = core.ub + SCRATCH_IN, []
    for start in range(0, n, SCRATCH_BYTES):
        size = min(n - start, SCRATCH_BYTES)
        core.copy(scratch, address + start, size)
        core.sync("MTE2_S")  # the scalar load must follow the copy
        pieces.append(core.load(scratch, size))
    return b"".join(pieces)


def read_words(core: Core, address: int, count: int, code: str = "i") -> tuple[int, ...]:
    return struct.unpack(f"<{count}{code}", read_bytes(core, address, 4 * count))


def write_pieces(core: Core, address: int, data: bytes, piece: int, stride: int) -> None:
    """Write `data` in pieces that lie `stride` apart. They have landed when this returns."""
    scratch, step = core.ub + SCRATCH_OUT, SCRATCH_BYTES // piece * piece
    for start in range(0, len(data), step):
        part, destination = data[start : start + step], address + start // piece * stride
        core.store(scratch, part)
        core.sync("S_MTE3")  # the copy must follow the scalar store
        if stride == piece:
            core.copy(destination, scratch, len(part))
        else:
            core.copy(destination, scratch, piece, rows=len(part) // piece, dst_stride=stride)
        core.sync("MTE3_S")  # frees the scratch area, and orders this write before later signals


def write_bytes(core: Core, address: int, data: bytes) -> None:
    write_pieces(core, address, data, 1, 1)


def write_words(core: Core, address: int, values: Sequence[int], code: str = "i") -> None:
    write_bytes(core, address, struct.pack(f"<{len(values)}{code}", *values))
