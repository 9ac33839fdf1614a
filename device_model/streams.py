"""A stream: one device's sequence of launches, with the cores that run them."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ._core import lib
from .actors import Actor
from .seats import Seat
from .vector_core import Core

if TYPE_CHECKING:
    from .machine import Machine

# The kernel, its arguments, the number of cores, the call site, and the launch in the C core.
Launch = tuple[Callable[..., object], tuple[Any, ...], int, int, Any]


class Stream:
    def __init__(self, machine: Machine, pe: int, number: int) -> None:
        self._machine = machine
        self.pe, self.number = pe, number
        self.handle = lib.stream_new(machine.handle, pe, number)
        self.cores: list[Core] = []
        self.launches: deque[Launch] = deque()
        self.running: list[Core] = []
        """The cores of the launch that has started, which is the first."""

    def enqueue(self, kernel: Callable[..., object], args: tuple[Any, ...], cores: int, site: int) -> None:
        self.launches.append((kernel, args, cores, site, lib.launch_new(self.handle, cores, site)))

    def start(self) -> None:
        """Starts the next launch, unless one is running. Call it from the greenlet that runs the machine."""
        if self.running or not self.launches:
            return
        machine, (kernel, args, count, site, handle) = self._machine, self.launches[0]
        for index in range(len(self.cores), count):
            actor = Actor(self.pe, self.number, index)
            self.cores.append(core := machine.core_class(machine, actor, lib.stream_core(self.handle, index)))
            machine.runner.cores[core.actor_id] = core
        for core in self.cores[:count]:
            core.count, core.site = count, 0
            machine.runner.seats[core.own_turn] = Seat.take(core, kernel, args, site)
            self.running.append(core)
        lib.launch_start(handle)

    def end(self) -> None:
        """Ends the first launch, whether or not it has finished."""
        lib.launch_end(self.launches.popleft()[-1])
        running, self.running = self.running, []
        for core in running:
            self._machine.runner.seats.pop(core.own_turn).vacate()
            core.forget_work()
