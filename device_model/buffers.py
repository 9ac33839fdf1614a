"""Buffers. Each is an int, its first address, so `buffer + n` is an address too."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from ._core import ffi

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

    from .memory import Memory

Shape = int | tuple[int, ...]
MOST_VIEWS_REMEMBERED = 512


def as_bytes(data: Any) -> bytes | memoryview:
    """The bytes of a buffer or of any numpy array, also one of a type that Python's buffers lack."""
    if type(data) is bytes:
        return data
    if hasattr(data, "dtype") and hasattr(data, "ravel"):
        if data.dtype.hasobject:
            raise TypeError("an array of Python objects has no bytes to write")
        return memoryview(data.ravel().view("u1"))
    try:
        view = memoryview(data)
    except TypeError:
        hint = "; for a number, pass value.to_bytes(4, 'little')" if isinstance(data, int) else ""
        raise TypeError(f"data must be bytes or an array, not {type(data).__name__}{hint}") from None
    return view.cast("B") if view.c_contiguous and view.nbytes else view.tobytes()


class Span(int):
    """Named bytes, standing for the address of the first."""

    name: str
    size: int

    @property
    def address(self) -> int:
        return int(self)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}: {self.size} bytes at {int(self):#x}>"

    def _start_of(self, offset: int, count: int) -> int:
        if offset < 0 or count < 0 or offset + count > self.size:
            raise ValueError(
                f"{count} bytes at offset {offset} do not fit in {self.name!r}, which has {self.size}"
            )
        return self + offset

    def _typed(self, dtype: DTypeLike, shape: Shape | None, offset: int) -> tuple[Any, tuple[int, ...], int]:
        """The type, shape and size in bytes of an array here. Without a shape it runs to the end."""
        import numpy as np  # a driver test that uses only bytes never loads it

        element = np.dtype(dtype)
        if element.hasobject or not element.itemsize:
            raise TypeError(f"device memory cannot hold elements of type {element}")
        if shape is None:
            shape = (self.size - offset) // element.itemsize
        shape = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
        return element, shape, math.prod(shape) * element.itemsize


class Buffer(Span):
    """An allocation in one device's global memory. The host's accesses wait for that device's launches."""

    pe: int
    _memory: Memory

    def write(self, data: Any, offset: int = 0) -> None:
        data = as_bytes(data)
        self._memory.write(self._start_of(offset, len(data)), data)

    def read(self, n: int | None = None, offset: int = 0) -> bytes:
        n = self.size - offset if n is None else n
        return bytes(self._memory.read(self._start_of(offset, n), n))

    def array(self, dtype: DTypeLike, shape: Shape | None = None, offset: int = 0) -> NDArray[Any]:
        """A copy of the bytes, as a numpy array."""
        import numpy as np

        element, shape, size = self._typed(dtype, shape, offset)
        return np.ndarray(shape, element, self._memory.read(self._start_of(offset, size), size)).copy()

    def read_into(self, out: Any, offset: int = 0) -> None:
        """Fills a writable, contiguous buffer of bytes."""
        target = memoryview(out).cast("B")
        target[:] = self._memory.read(self._start_of(offset, len(target)), len(target))


class LocalBuffer(Span):
    """A core's own buffer, UB."""

    _arena: object
    _views: dict[object, NDArray[Any]]
    _bytes: Any = None
    name = "UB"

    @classmethod
    def of(cls, arena: object, address: int, size: int) -> LocalBuffer:
        ub = cls(address)
        ub.size, ub._arena, ub._views = size, arena, {}
        return ub

    def detach(self) -> None:
        self._arena = self._bytes = None
        self._views.clear()

    def view(
        self, dtype: DTypeLike, shape: Shape | None = None, offset: int = 0, strides: Shape | None = None
    ) -> NDArray[Any]:
        """A typed view, to slice freely and to pass to `core.vector`. Used elsewhere, it goes unchecked.

        Equal arguments give the same array, which `core.vector` then need not measure again.
        """
        key = dtype, shape, offset, strides
        try:
            return self._views[key]
        except KeyError:
            if len(self._views) >= MOST_VIEWS_REMEMBERED:
                self._views.clear()
            return self._views.setdefault(key, self._new_view(*key))
        except TypeError:  # a list, as in a structured type, is no key
            return self._new_view(*key)

    def _new_view(self, dtype: DTypeLike, shape: Shape | None, offset: int, strides: Any) -> NDArray[Any]:
        import numpy as np

        element, shape, size = self._typed(dtype, shape, offset)
        self._start_of(offset, size if strides is None else 0)  # numpy checks how far strides reach
        if self._arena is None:
            raise RuntimeError("this machine is closed")
        if self._bytes is None:
            arena = self._arena  # the view keeps the mapping alive
            self._bytes = ffi.buffer(ffi.gc(ffi.cast("char *", int(self)), lambda _: arena), self.size)
        return np.ndarray(shape, element, self._bytes, offset, strides)
