"""An SDMA channel's queue, as the host sees it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .. import sqe
from ._core import ffi, lib

if TYPE_CHECKING:
    from .machine import Machine


class Queue:
    """The addresses are also pointers in this process. Looking at a queue orders nothing."""

    def __init__(self, machine: Machine, pe: int, channel: int) -> None:
        profile, layout, base = machine.profile, machine.memory.layout, machine.memory.base(pe)
        if not 0 <= channel < profile.channels:
            raise ValueError(
                f"channel {channel} does not exist; a device has channels 0 to {profile.channels - 1}"
            )
        self._machine = machine
        self.pe, self.channel = pe, channel
        self.sq_base, self.sq_reg_base, self.cq_base, self.stream_id = layout.channel(base, channel)
        self.sq_depth = profile.sq_depth

    def __repr__(self) -> str:
        return f"<Queue: PE {self.pe} channel {self.channel}>"

    def inspect(self) -> Any:
        info = ffi.new("QueueInfo *")
        lib.queue_info(self._machine.handle, self.pe, self.channel, info)
        return info

    @property
    def head(self) -> int:
        """The slot that the engine will finish next."""
        return int(self.inspect().consumed % self.sq_depth)

    @property
    def tail(self) -> int:
        """The last doorbell value that the engine has seen."""
        return int(self.inspect().published % self.sq_depth)

    @property
    def halted(self) -> bool:
        return bool(self.inspect().state == lib.QUEUE_HALTED)

    def entry(self, slot: int) -> sqe.Record:
        """What a slot holds now, decoded."""
        self.inspect()
        if not 0 <= slot < self.sq_depth:
            raise ValueError(f"slot {slot} does not exist; the ring has slots 0 to {self.sq_depth - 1}")
        raw = ffi.unpack(ffi.cast("char *", self.sq_base + slot * lib.SQE_BYTES), lib.SQE_BYTES)
        return sqe.decode(raw, gen=self._machine.profile.generation)

    def completions(self) -> list[sqe.Record]:
        """The CQEs that the completion ring still holds, oldest first."""
        profile, written = self._machine.profile, self.inspect().cqes
        layout = sqe.LAYOUTS[f"cqe_{profile.generation}"]
        ring = ffi.buffer(ffi.cast("char *", self.cq_base), self.sq_depth * profile.cqe_bytes)
        starts = (
            number % self.sq_depth * profile.cqe_bytes
            for number in range(max(written - self.sq_depth, 0), written)
        )
        return [layout.decode(ring[start : start + layout.size]) for start in starts]
