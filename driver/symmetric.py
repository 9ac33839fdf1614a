"""Symmetric memory: one buffer on every PE, at the same offset."""

from collections.abc import Iterator, Sequence

from ..device_model import Buffer
from ..device_model.buffers import Span


class SymmetricBuffer(Span):
    """As an address it means the buffer of whichever PE uses it. `buffer[pe]` is that PE's own."""

    _buffers: Sequence[Buffer]

    @classmethod
    def of(cls, address: int, buffers: Sequence[Buffer]) -> "SymmetricBuffer":
        symmetric = cls(address)
        symmetric.size, symmetric.name, symmetric._buffers = buffers[0].size, buffers[0].name, buffers
        return symmetric

    def __getitem__(self, pe: int) -> Buffer:
        if not 0 <= pe < len(self._buffers):
            raise IndexError(f"PE {pe} does not exist; this world has PEs 0 to {len(self._buffers) - 1}")
        return self._buffers[pe]

    def __iter__(self) -> Iterator[Buffer]:
        return iter(self._buffers)
