"""Schedulers that search: fixed extremes, PCT and random walks.

In Python they draw only through `Random.random`, the one method whose sequence is kept across versions.
"""

from collections.abc import Callable
from math import inf
from random import Random

from ..device_model.scheduling import RoutineScheduler
from .tasks import ACTOR, ROLE, TURNS, ByTask, Role, in_turn, next_turn


class Extreme:
    """Runs the roles in a fixed order. Where hardware comes last, the newest copy's last block goes first."""

    def __init__(self, order: tuple[Role, ...], highest_first: bool) -> None:
        sign = -1 if highest_first else 1
        self._rank = ByTask(lambda task: (order.index(ROLE[task]), sign * task)).__getitem__
        self._late = order[0] == "code"
        self._steps = self._splits = 0

    def pick(self, ready: list[int]) -> int:
        self._steps += 1
        return in_turn(ready, self._steps) if self._steps & TURNS == TURNS else min(ready, key=self._rank)

    def draw(self, task: int, variants: int) -> int:
        # Landing a large copy block by block takes a step for each, so the splitting does not go on for ever.
        self._splits += 1
        return variants - 1 if self._late and self._splits <= 4096 else 0


class _Drawing(RoutineScheduler):
    """Each run has its own taste for split copies and evictions (swarm testing, Groce et al., 2012)."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self._random = random = Random(seed).random
        self._odds_of_variant = (0.1, 0.5, 0.9)[int(3 * random())]
        self._evicts = random() < 0.5

    def draw(self, task: int, variants: int) -> int:
        return int(variants * self._random()) if self._random() < self._odds_of_variant else 0


class Pct(_Drawing):
    """Probabilistic concurrency testing (Burckhardt et al., 2010): the ready task of highest priority runs,
    and at up to three of the `horizon` steps it drops to the bottom.

    We depart from the paper in three ways. In half the runs a core's pipes get priorities next to the core's
    own, so that whole cores overtake each other. Evictions have no priority, but strike at random steps.
    And a task may drop when it has landed part of a copy, or lost a line: a reader must not trust that.
    """

    def __init__(self, seed: int, horizon: int) -> None:
        super().__init__(seed)
        random = self._random
        self.routine.ranked, self.routine.actor_weight = True, 8 if random() < 0.5 else 0
        self._drops = {1 + int(horizon * random()) for _ in range(int(4 * random()))}
        self._longest_calm = max(4, horizon / (2, 8)[random() < 0.5]) if self._evicts else inf
        self._evicts_at = self._longest_calm * (1 - random())
        self._await_exception(0)

    def _await_exception(self, step: int) -> None:
        self.routine.ask_at = min(self._evicts_at, next_turn(step), *filter(step.__lt__, self._drops))

    def pick(self, ready: list[int]) -> int:
        task, step = super().pick(ready), self.routine.steps
        if step < self.routine.ask_at:
            return task
        if step & TURNS == TURNS:
            task = in_turn(ready, step)
        elif step >= self._evicts_at and (eviction := self._eviction(ready, step)):
            task = eviction
        elif step in self._drops:
            self.drop(task)
        self._await_exception(step)
        return task

    def _eviction(self, ready: list[int], step: int) -> int | None:
        self._evicts_at = step + self._longest_calm * self._random()
        if not (evictions := [task for task in ready if ROLE[task] == "eviction"]):
            return None
        eviction = evictions[int(len(evictions) * self._random())]
        if self._random() < 0.7:
            for task in ready:
                if ACTOR[task] == ACTOR[eviction] and task != eviction:
                    self.drop(task)
        return eviction

    def draw(self, task: int, variants: int) -> int:
        variant = super().draw(task, variants)
        if variant and ROLE[task] != "eviction" and self._random() < 0.5:
            self.drop(task)
        return variant


class Walk(_Drawing):
    """Picks at random. It tends to stay with a task, since a uniform walk never lets one get far ahead."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.routine.odds_of_staying = (0.0, 0.5, 0.9)[int(3 * self._random())]
        self.routine.evicts = self._evicts


EXTREMES: dict[str, Callable[[], Extreme]] = {
    "earliest": lambda: Extreme(("hardware", "code", "eviction"), highest_first=False),
    "latest": lambda: Extreme(("code", "hardware", "eviction"), highest_first=False),
    "earliest-reversed": lambda: Extreme(("eviction", "hardware", "code"), highest_first=True),
    "latest-reversed": lambda: Extreme(("code", "hardware", "eviction"), highest_first=True),
}
