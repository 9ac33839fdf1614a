"""Hardware faults on request. Each call works on the host or inside a kernel."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ._core import lib

if TYPE_CHECKING:
    from .machine import Machine


class Faults:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self.lost: set[int] = set()

    def _set_queue(self, pe: int, channel: int, state: int) -> None:
        queue = self._machine.queue(pe, channel)
        lib.queue_set_state(self._machine.handle, queue.pe, queue.channel, state)

    def stall_queue(self, pe: int, channel: int) -> None:
        """The queue takes doorbells but does nothing, until `resume_queue`."""
        self._set_queue(pe, channel, lib.QUEUE_STALLED)

    def resume_queue(self, pe: int, channel: int) -> None:
        self._set_queue(pe, channel, lib.QUEUE_RUNNING)

    def fail_queue(self, pe: int, channel: int) -> None:
        """The queue's next entry ends with a link error: an error CQE, and a halted queue."""
        self._set_queue(pe, channel, lib.QUEUE_FAILING)

    def tear_blocks(self, address: int, n: int) -> None:
        """Blocks in this range land in 32-byte pieces, so a flag no longer vouches for its block.

        The address is one PE's. A later call replaces the range.
        """
        place = self._machine.memory.place(address, n)
        if n <= 0 or not place.inside:
            raise ValueError(f"cannot tear {n} bytes at {address:#x}: give bytes within one PE's buffer")
        lib.machine_tear(self._machine.handle, address, n)

    def lose_rank(self, pe: int) -> None:
        """The device stops for good. Waits skip its launches, and SDMA to or from it fails."""
        self.lost.add(self._machine.checked_pe(pe))
        lib.machine_lose(self._machine.handle, pe)
