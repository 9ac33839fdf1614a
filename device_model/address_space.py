"""Where everything lies in the sparse mapping, and which heap offsets are in use."""

import functools
import weakref
from typing import NamedTuple

from ._core import ffi, lib
from .profiles import GIB, MIB, Profile

PAGE = 1 << 16  # the largest host page size
MOST_DEVICES = 1024
_FIRST_STREAM_ID = 16  # unlike the channel number, so that a mix-up shows
_MOST_ADDRESSES = 1 << 45
_MOST_BYTES_KEPT = 256 * MIB


def _align(value: int, unit: int) -> int:
    return -(-value // unit) * unit


class ChannelMap(NamedTuple):
    sq_base: int
    sq_reg_base: int
    cq_base: int
    stream_id: int


class DeviceMap(NamedTuple):
    """Offsets in one device. Unused addresses lie between all parts, so that an overrun hits nothing."""

    device_span: int
    registers_at: int
    rings_at: int
    ring_stride: int
    cqs_at: int
    cq_stride: int
    ubs_at: int
    ub_stride: int
    heap_at: int

    def channel(self, base: int, channel: int) -> ChannelMap:
        return ChannelMap(
            sq_base=base + self.rings_at + channel * self.ring_stride,
            sq_reg_base=base + self.registers_at + channel * lib.BLOCK_BYTES,
            cq_base=base + self.cqs_at + channel * self.cq_stride,
            stream_id=_FIRST_STREAM_ID + channel,
        )


@functools.lru_cache(maxsize=64)
def device_map(profile: Profile, devices: int) -> DeviceMap:
    stride = _align(profile.sq_depth * lib.SQE_BYTES + PAGE, PAGE)
    cqs_at = MIB + profile.channels * stride
    ubs_at = cqs_at + profile.channels * stride
    ub_stride = _align(profile.ub_bytes + PAGE, PAGE)
    heap_at = _align(ubs_at + lib.STREAMS * lib.MEMBERS * ub_stride, GIB)
    wanted = 1 << (heap_at + profile.memory_bytes * 3 // 2 + GIB).bit_length()
    affordable = 1 << (_MOST_ADDRESSES // devices).bit_length() - 1
    return DeviceMap(min(wanted, affordable), PAGE, MIB, stride, cqs_at, stride, ubs_at, ub_stride, heap_at)


class Arena:
    """A mapping for some devices, one more span for symmetric addresses, and one for the core's answers.

    It lasts while anything refers to it, so a numpy view that outlives its machine is harmless.
    """

    _spare: "Arena | None" = None

    def __init__(self, layout: DeviceMap, devices: int) -> None:
        self.shape = layout, devices
        size = layout.device_span * (devices + 2)
        self.base: int = lib.arena_reserve(size)
        if not self.base:
            raise MemoryError(
                f"the host refused {size // GIB} GiB of address space for {devices} devices; "
                "close machines that are still open, lower the profile's memory_bytes, or lift `ulimit -v`"
            )
        weakref.finalize(self, lib.arena_release, self.base, size).atexit = False
        answers = self.base + size - layout.device_span
        self.ready_at, self.bytes_at = ffi.cast("int *", answers), ffi.cast("char *", answers + GIB)
        self.ready = memoryview(ffi.buffer(self.ready_at, GIB)).cast("i")
        """The tasks that can move, when the core asks for a choice."""
        self.bytes = ffi.buffer(self.bytes_at, layout.device_span - GIB)
        """What the latest load or poll gave. A slice of it is a copy."""

    @classmethod
    def take(cls, layout: DeviceMap, devices: int) -> "Arena":
        """First touch costs several times as much as reuse, so the last machine's arena is used again."""
        if cls._spare and cls._spare.shape != (layout, devices):
            cls._spare = None
        spare, cls._spare = cls._spare, None
        return spare or cls(layout, devices)

    def offer(self, allocated_bytes: int) -> None:
        if allocated_bytes <= _MOST_BYTES_KEPT:
            Arena._spare = self


class Heap:
    """Offsets for allocations, shared by all devices. Freed ones are reused only when the rest run out."""

    def __init__(self, layout: DeviceMap) -> None:
        self._start, self._end = layout.heap_at, layout.device_span
        self._next = self._start
        self._ends: dict[int, int] = {}

    def take(self, size: int) -> int | None:
        # A wrong rank or stride overshoots by far, so gaps are wide for as long as addresses are plentiful.
        start = self._next
        plentiful = start - self._start < (self._end - self._start) // 8
        gap = max(64 * size, 64 * MIB) if plentiful else max(size, PAGE)
        room = _align(size + min(gap, GIB), PAGE)
        if start + room <= self._end:
            self._next += room
        else:
            start = self._start
            for used in sorted(self._ends):
                if used - start >= room:
                    break
                start = self._ends[used]
            if start + room > self._end:
                return None
            self._next = max(self._next, start + room)
        self._ends[start] = start + room
        return start

    def release(self, offset: int) -> None:
        del self._ends[offset]
