"""Names for addresses that outlive the machine."""

import dataclasses

import numpy as np

from ..findings import Place
from ..memory import Memory
from .arrays import NONE, Array


class Places:
    """The buffers that hold some addresses. It asks the machine once for each buffer."""

    def __init__(self, memory: Memory, addresses: Array) -> None:
        self._first, self._span = memory.base(0), memory.layout.device_span
        self._local_from, self._local_to = memory.layout.ubs_at, memory.layout.heap_at
        self.buffers: list[Place] = []
        addresses, position = np.sort(addresses[addresses > 0]), 0
        while position < len(addresses):
            place = memory.place(int(addresses[position]), 1)
            last = place.address
            if place.inside:
                base, size = place.address - place.offset, place.buffer_size
                self.buffers.append(dataclasses.replace(place, address=base, size=size, offset=0, slot=None))
                last = base + size - 1
            position = int(np.searchsorted(addresses, last, side="right"))
        # The extra zeros are what NONE picks.
        self._starts = np.array([*(buffer.address for buffer in self.buffers), 0], np.int64)
        self._ends = np.array([*(buffer.address + buffer.size for buffer in self.buffers), 0], np.int64)

    def pe_of(self, addresses: Array) -> Array:
        return (addresses - self._first) // self._span

    def in_ub(self, addresses: Array) -> Array:
        offsets = (addresses - self._first) % self._span
        return (offsets >= self._local_from) & (offsets < self._local_to) & (addresses > 0)

    def buffer_of(self, addresses: Array) -> Array:
        """Positions in `buffers`."""
        found = np.searchsorted(self._starts[:-1], addresses, side="right") - 1
        return np.where(addresses < self._ends[found], found, NONE)

    def offset_of(self, addresses: Array) -> Array:
        """In its buffer. An address that is in none stays as it is."""
        return addresses - self._starts[self.buffer_of(addresses)]

    def room_at(self, addresses: Array) -> Array:
        """The bytes from each address to the end of its buffer."""
        return np.maximum(self._ends[self.buffer_of(addresses)] - np.maximum(addresses, 0), 0)
