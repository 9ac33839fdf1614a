"""How code outside a test takes part in the machines that the test opens."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Protocol

from ._core import ffi, lib

if TYPE_CHECKING:
    from .machine import Machine


class Scheduler(Protocol):
    """Makes every choice of a run, in place of the seeded walk. Set it as `machine.scheduler`."""

    def pick(self, ready: list[int]) -> int:
        """Returns one of the tasks that can move, which come in ascending order. See `Task.of`."""

    def draw(self, task: int, variants: int) -> int:
        """Returns a number below `variants`, when the task that was picked can move in several ways.

        For a DMA pipe or an engine, the copies in flight come oldest first; each offers to land whole, and
        then each of its blocks alone. For a write-back or an eviction it is the line. For S it is whether a
        poll takes an older value that satisfies it (0) or passes over it (1).
        """


class RoutineScheduler:
    """A base for schedulers whose ordinary choices follow a `Routine` of the core.

    A machine makes those unasked. It calls `pick` from step `routine.ask_at` on, and for a task that has
    variants. A scheduler that wraps this one is asked about all, and gets the same run.
    """

    def __init__(self, seed: int) -> None:
        self.routine = routine = ffi.new("Routine *")
        routine.seed, routine.ask_at, routine.latest = seed % (1 << 64), math.inf, -1

    def pick(self, ready: list[int]) -> int:
        return lib.routine_pick(self.routine, ready, len(ready))  # type: ignore[no-any-return]

    def drop(self, task: int) -> None:
        """Gives the task the lowest priority."""
        lib.routine_drop(self.routine, task)


class Supervisor(Protocol):
    def opened(self, machine: Machine) -> None:
        """Called before the machine has done anything."""

    def closing(self, machine: Machine) -> None:
        """Called when it has stopped for good, while it can still be inspected."""


supervisors: ContextVar[tuple[Supervisor, ...]] = ContextVar("supervisors", default=())


@contextmanager
def supervised(supervisor: Supervisor) -> Iterator[None]:
    """Shows the supervisor every machine that is opened within the block."""
    token = supervisors.set((*supervisors.get(), supervisor))
    try:
        yield
    finally:
        supervisors.reset(token)
