"""The host's side of device memory: allocating it, reading and writing it, and naming an address."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ._core import ffi, lib
from .actors import Actor
from .address_space import Arena, Heap, device_map
from .buffers import Buffer, as_bytes
from .findings import Place
from .sites import caller_site

if TYPE_CHECKING:
    from .machine import Machine

_CHANNEL_PARTS = {
    lib.REGION_RING: "ring",
    lib.REGION_REGISTERS: "registers",
    lib.REGION_CQ: "completion ring",
}
_FARTHEST_NAMED = 1 << 32


class Memory:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self.layout = device_map(machine.profile, machine.devices)
        self.arena = Arena.take(self.layout, machine.devices)
        self._base, self._span = self.arena.base, self.layout.device_span
        self._mask, self._size = self._span - 1, (machine.devices + 1) * self._span
        self._symmetric = self._base + machine.devices * self._span
        self._bases = dict(enumerate(range(self._base, self._symmetric, self._span)))
        self._heap = Heap(self.layout)
        self._names: list[str] = []
        self._live: dict[int, Sequence[Buffer]] = {}
        self._used = [0] * machine.devices
        self._ever_allocated = 0

    def base(self, pe: int) -> int:
        return self._bases[self._machine.checked_pe(pe)]

    def on(self, pe: int, address: int) -> int:
        """The address on `pe` at the same offset. One outside every device stays as it is."""
        base, offset = self._bases.get(pe) or self.base(pe), address - self._base
        return base + (offset & self._mask) if 0 <= offset < self._size else address

    def symmetric(self, address: int) -> int:
        """The address that stands for this offset on whichever device uses it."""
        return self._symmetric + (address - self._base & self._mask)

    def allocate(self, size: int, pes: Sequence[int], name: str | None, zero: bool) -> Sequence[Buffer]:
        """One buffer on each PE, all at the same offset."""
        machine = self._machine
        handle, size = machine.host_handle(), operator.index(size)
        name = f"buffer {len(self._names)}" if name is None else str(name)
        if size <= 0:
            raise ValueError(f"the size of {name!r} must be positive, not {size}")
        free = machine.profile.memory_bytes - max(map(self._used.__getitem__, pes))
        offset = self._heap.take(size) if size <= free else None
        if offset is None:
            cause = f"the device has {free} left" if size > free else "no free address range is that long"
            raise MemoryError(f"{name!r} needs {size} bytes, but {cause}")
        tag, buffers = len(self._names), []
        self._names.append(name)
        for pe in pes:
            buffer = Buffer(self._bases[pe] + offset)
            if not lib.machine_map(handle, buffer, size, bool(zero), tag):
                raise MemoryError(f"the host cannot map {size} bytes for {name!r}")
            buffer.size, buffer.name, buffer.pe, buffer._memory = size, name, pe, self
            buffers.append(buffer)
            self._used[pe] += size
            self._ever_allocated += size
        self._live[offset] = buffers
        return buffers

    def free(self, buffer: Buffer) -> None:
        """Frees the buffer, and those that were allocated with it."""
        machine = self._machine
        handle = machine.host_handle()
        offset = buffer - self._base & self._mask
        buffers = self._live.get(offset, ())
        if not any(live is buffer for live in buffers):
            raise ValueError(f"{buffer!r} is not a live allocation of this machine; was it freed before?")
        # As with a collective free, every PE's work ends before any of the memory goes.
        machine.synchronize([live.pe for live in buffers])
        for live in self._live.pop(offset):
            lib.machine_unmap(handle, caller_site(), live)
            self._used[live.pe] -= live.size
        self._heap.release(offset)
        machine.reporter.raise_errors()

    def _prepare(self, address: int) -> Any:
        machine = self._machine
        pe = (address - self._base) // self._span
        if not 0 <= pe < machine.devices:
            hint = "; index a symmetric buffer with a PE" if pe == machine.devices else ""
            raise ValueError(f"{address:#x} is not an address on any device{hint}")
        machine.runner.join(pe)
        return machine.host_handle()

    def read(self, address: int, n: int) -> Any:
        """The bytes in place; copy them before the machine moves."""
        handle = self._prepare(address)
        if n < 0:
            raise ValueError(f"cannot read {n} bytes")
        if n:
            lib.host_read(handle, caller_site(), address, n)
        self._machine.reporter.raise_errors()
        return ffi.buffer(ffi.cast("char *", int(address)), n)

    def write(self, address: int, data: Any) -> None:
        handle, data = self._prepare(address), as_bytes(data)
        if data:
            lib.host_write(handle, caller_site(), address, ffi.from_buffer(data), len(data))
        self._machine.reporter.raise_errors()

    def place(self, address: int, size: int) -> Place:
        """Names the bytes by the buffer that holds them, or else by the nearest one."""
        region = lib.machine_locate(self._machine.handle, address)
        offset = address - region.base
        if region.kind == lib.REGION_NONE or abs(offset) > region.size + _FARTHEST_NAMED:
            return Place(address=address, size=size)
        slot = (
            offset // lib.SQE_BYTES if region.kind == lib.REGION_RING and 0 <= offset < region.size else None
        )
        if region.kind == lib.REGION_HEAP:
            name = self._names[region.tag]
        elif region.kind == lib.REGION_UB:
            name = f"UB of core {Actor.of(region.tag).number}"
        else:
            name = f"{_CHANNEL_PARTS[region.kind]} of queue {region.tag}"
        return Place(
            address=address,
            size=size,
            buffer=name,
            pe=region.device,
            offset=offset,
            buffer_size=region.size,
            slot=slot,
            freed=region.freed,
        )

    def close(self) -> None:
        self.arena.offer(self._ever_allocated)
        del self.arena
        self._live.clear()
