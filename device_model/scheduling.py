"""How code outside a test takes part in the machines that the test opens."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Protocol

from ._core import ffi, lib

if TYPE_CHECKING:
    from .machine import Machine

_uncleared = ffi.new_allocator(should_clear_after_alloc=False)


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


class Ranked:
    """A base for schedulers that mostly pick the ready task of highest priority, and then no eviction.

    A machine makes those choices unasked, and counts them in `ranking.steps`. It calls `pick` when a ready
    task has no priority or the best one has variants, and from step `ranking.ask_at` on.
    """

    def __init__(self) -> None:
        self.ranking = ranking = _uncleared("Ranking *")
        ranking.steps = ranking.ask_at = ranking.count = 0
        self.priorities: dict[int, float] = {}

    def rank(self, task: int, priority: float) -> None:
        self.priorities[task] = priority
        lib.ranking_set(self.ranking, task, priority)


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
