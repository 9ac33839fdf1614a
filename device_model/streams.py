"""A stream: one device's sequence of launches, with the cores that run them."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from greenlet import greenlet

from ._core import lib
from .actors import Actor
from .sites import locate
from .vector_core import Core

if TYPE_CHECKING:
    from .machine import Machine


class Launch(NamedTuple):
    kernel: Callable[..., object]
    args: tuple[Any, ...]
    cores: int
    site: int
    handle: Any


def _run_kernel(core: Core, launch: Launch) -> int:
    try:
        result = launch.kernel(core, *launch.args)
    except Exception as error:
        if hasattr(error, "add_note"):
            error.add_note(f"raised on {core.actor}, launched at {locate(launch.site)}")
        raise
    if hasattr(result, "send") or hasattr(result, "asend"):
        raise TypeError("a kernel is an ordinary function: one with `yield` or `async` would never run")
    return core.finish()


class Stream:
    def __init__(self, machine: Machine, pe: int, number: int) -> None:
        self._machine = machine
        self.pe, self.number = pe, number
        self.handle = lib.stream_new(machine.handle, pe, number)
        self.cores: list[Core] = []
        self.launches: deque[Launch] = deque()
        self.threads: list[greenlet] = []
        """One per core of the launch that has started, which is the first."""

    def enqueue(self, kernel: Callable[..., object], args: tuple[Any, ...], cores: int, site: int) -> None:
        self.launches.append(Launch(kernel, args, cores, site, lib.launch_new(self.handle, cores, site)))

    def start(self) -> None:
        """Starts the next launch, unless one is running. Call it from the greenlet that runs the machine."""
        if self.threads or not self.launches:
            return
        machine, launch = self._machine, self.launches[0]
        for index in range(len(self.cores), launch.cores):
            actor = Actor(self.pe, self.number, index)
            self.cores.append(machine.core_class(machine, actor, lib.stream_core(self.handle, index)))
        for core in self.cores[: launch.cores]:
            core.count, core.site, core.scratchpad = launch.cores, 0, {}
            self.threads.append(greenlet(partial(_run_kernel, core, launch)))
            machine.runner.seats[core.actor.id] = core, self.threads[-1]
        lib.launch_start(launch.handle)

    def end(self) -> None:
        """Ends the first launch, whether or not it has finished."""
        lib.launch_end(self.launches.popleft().handle)
        threads, self.threads = self.threads, []
        for core, thread in zip(self.cores, threads, strict=False):
            core.forget_work()
            if thread:
                try:
                    thread.throw()
                except Exception:
                    continue  # clean-up code of a kernel that was given up; its core no longer works
