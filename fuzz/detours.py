"""A schedule as its departures from the plain order: how to play one, and how to write any run down as one.

A detour names moves by their task's own count, not by their place in the run. So when one is dropped the
others keep their meaning, which is what lets a schedule shrink.
"""

import zlib
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from ..device_model import Scheduler
from .tasks import ROLE, plain_choice

LAST = -1
"""As `after_task`: the move waits for as long as anything else can move."""
UNHELD = -2

Move = tuple[int, int]


class Detour(NamedTuple):
    """A task's n-th move waits for another's m-th, or takes a variant. An eviction follows it at once."""

    task: int
    move: int
    after_task: int = UNHELD
    after_move: int = 0
    variant: int = 0

    @property
    def after(self) -> Move:
        return self.after_task, self.after_move


class Player:
    """Follows the plain order but for the detours. One that no longer applies is passed over."""

    def __init__(self, detours: Iterable[Detour]) -> None:
        self._detours: dict[Move, Detour] = {}
        self._evictions: dict[Move, Detour] = {}
        for detour in detours:
            if ROLE[detour.task] == "eviction":
                self._evictions[detour.after] = detour
            else:
                self._detours[detour.task, detour.move] = detour
        self._moves: Counter[int] = Counter()
        self._held: dict[int, Move] = {}
        self._last, self._variant, self._steps = (UNHELD, 0), 0, 0
        for task, move in self._detours:
            if move == 0:
                self._hold_if_told(task)

    def _hold_if_told(self, task: int) -> None:
        detour = self._detours.get((task, self._moves[task]))
        if detour and detour.after_task != UNHELD:
            self._held[task] = detour.after

    def pick(self, ready: list[int]) -> int:
        self._steps += 1
        held, moves = self._held, self._moves
        detour = self._evictions.get(self._last)
        if detour and detour.task in ready:
            task = detour.task
        else:
            free = held and [t for t in ready if t not in held or moves[held[t][0]] > held[t][1]]
            task = plain_choice(free or ready, self._steps)
            if ROLE[task] == "eviction":
                task = plain_choice(ready, self._steps)
            detour = self._detours.get((task, moves[task]))
        self._last, self._variant = (task, moves[task]), detour.variant if detour else 0
        moves[task] += 1
        held.pop(task, None)
        self._hold_if_told(task)
        return task

    def draw(self, task: int, variants: int) -> int:
        """For a poll, which may draw several times, the variant is how many old values it passes over."""
        if ROLE[task] != "code":
            return self._variant if self._variant < variants else 0
        self._variant -= 1
        return int(self._variant >= 0)


class Fingerprinter:
    """Sums up all that a scheduler was offered and chose, so that two runs can be compared."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self.fingerprint = self.steps = 0

    def _note(self, numbers: list[int]) -> int:
        self.fingerprint = zlib.crc32(array("i", numbers), self.fingerprint)
        return numbers[-1]

    def pick(self, ready: list[int]) -> int:
        self.steps += 1
        return self._note([*ready, self._scheduler.pick(ready)])

    def draw(self, task: int, variants: int) -> int:
        return self._note([variants, self._scheduler.draw(task, variants)])


class Recorder(Fingerprinter):
    """Also finds the detours with which a `Player` repeats the run."""

    def __init__(self, scheduler: Scheduler) -> None:
        super().__init__(scheduler)
        self.detours: dict[Move, Detour] = {}
        self.held_at: dict[Move, int] = {}
        """The step at which a move was first passed over."""
        self.made_at: dict[Move, int] = {}
        self._moves: defaultdict[int, int] = defaultdict(int)
        self._last = (UNHELD, 0)

    def pick(self, ready: list[int]) -> int:
        task, moves = super().pick(ready), self._moves
        move = task, moves[task]
        if ROLE[task] != "eviction":
            free = [t for t in ready if t == task or (t, moves[t]) not in self.detours]
            while (first := plain_choice(free, self.steps)) != task:
                free.remove(first)
                self.detours[first, moves[first]] = Detour(first, moves[first], LAST)
                self.held_at[first, moves[first]] = self.steps
        if move in self.detours or ROLE[task] == "eviction":
            self.detours[move], self.made_at[move] = Detour(*move, *self._last), self.steps
        self._last = move
        moves[task] += 1
        return task

    def draw(self, task: int, variants: int) -> int:
        if variant := super().draw(task, variants):
            detour = self.detours.get(self._last, Detour(*self._last))
            self.detours[self._last] = detour._replace(variant=detour.variant + variant)
            self.made_at[self._last] = self.steps
        return variant
