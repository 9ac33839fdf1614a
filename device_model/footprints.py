"""Which bytes of UB a numpy view covers, in the form that the core takes."""

import functools
import struct
from typing import Any

from .buffers import MOST_VIEWS_REMEMBERED, LocalBuffer

_SPAN = struct.Struct("=4Q")


@functools.lru_cache(maxsize=4096)
def _pattern(
    shape: tuple[int, ...], strides: tuple[int, ...], length: int
) -> tuple[list[int], int, int, int]:
    """Start offsets, and the length, stride and number of the rows that begin at each."""
    first = sum((count - 1) * stride for count, stride in zip(shape, strides, strict=True) if stride < 0)
    axes = sorted(
        (abs(stride), count) for count, stride in zip(shape, strides, strict=True) if count > 1 and stride
    )
    while axes and axes[0][0] == length:
        length *= axes.pop(0)[1]
    stride, rows = axes.pop(0) if axes else (length, 1)
    while axes and axes[0][0] == stride * rows:
        rows *= axes.pop(0)[1]
    starts = [first]
    for step, count in axes:
        starts = [start + step * index for index in range(count) for start in starts]
    return starts, length, stride, rows


class Footprints:
    """Kernels reuse their views, and numpy is slow to give an address."""

    def __init__(self, ub: LocalBuffer) -> None:
        self._ub = ub
        self.known: dict[int, bytes] = {}
        """Packed spans by the id of an array."""
        self._arrays: list[Any] = []  # keeps those ids in use

    def forget(self) -> None:
        self.known.clear()
        self._arrays.clear()

    def measure(self, operand: Any, is_output: bool = False) -> bytes:
        is_array = hasattr(type(operand), "ctypes")
        address = operand.ctypes.data if is_array else 0
        if is_array and not operand.size:
            return b""
        if not self._ub <= address < self._ub + self._ub.size:
            if not is_output and (isinstance(operand, int | float) or getattr(operand, "ndim", None) == 0):
                return b""
            kind = "an array outside it" if is_array else type(operand).__name__
            allowed = "output must be a view" if is_output else "inputs must be scalars or views"
            raise TypeError(f"a vector operation's {allowed} of this core's UB (core.ub.view), not {kind}")
        starts, length, stride, rows = _pattern(operand.shape, operand.strides, operand.itemsize)
        if len(self._arrays) >= MOST_VIEWS_REMEMBERED:
            self.forget()
        self._arrays.append(operand)
        spans = self.known[id(operand)] = b"".join(
            [_SPAN.pack(address + start, length, stride, rows) for start in starts]
        )
        return spans
