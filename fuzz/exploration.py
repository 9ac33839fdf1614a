"""`explore` and `replay`: a test under many schedules, and under one."""

from __future__ import annotations

import operator
import os
import sys
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count, islice

from .exhaustive import Frontier, all_runs
from .failure import Failure
from .runs import MAX_OPERATIONS, Subject, require_positive
from .schedules import OPENING, Token
from .searches import ScheduleSearch, Search

RUNS = 1000


@dataclass(frozen=True)
class Exploration:
    """What a search that found no failure has covered."""

    runs: int
    seed: int
    exhaustive: bool = False
    complete: bool = False
    """Every schedule was run, but for the order of steps that share no device memory."""

    def __str__(self) -> str:
        if self.complete:
            return f"no failure in any schedule: the search was complete after {self.runs:,} runs"
        if self.exhaustive:
            return (
                f"no failure in the first {self.runs:,} runs of an exhaustive search, which is NOT complete"
            )
        kinds = "the extremes, then PCT and random walks" if self.runs > len(OPENING) else "only extremes"
        return f"no failure in {self.runs:,} schedules of seed {self.seed} ({kinds}); others may still fail"


def target_of(test: Callable[..., object]) -> str | None:
    """FILE.py:NAME, if that is where the test can be found."""
    module, name = sys.modules.get(getattr(test, "__module__", "")), getattr(test, "__name__", "")
    file = getattr(module, "__file__", None)
    return f"{short_path(file)}:{name}" if file and getattr(module, name, None) is test else None


def short_path(path: str) -> str:
    relative = os.path.relpath(path)
    return path if relative.startswith("..") else relative


def explore(
    test: Callable[[], object],
    runs: int = RUNS,
    seed: int = 0,
    *,
    exhaustive: bool = False,
    shrink: bool = True,
    expect: Collection[str] = (),
    max_operations: int = MAX_OPERATIONS,
) -> Exploration:
    """Calls `test()` under up to `runs` schedules. Every machine that it opens takes part.

    Raises `Failure`, shrunk, at the first exception, error or warning whose kind is not in `expect`.
    A machine that makes more than `max_operations` operations per device counts as hung.
    """
    require_positive(runs=operator.index(runs))
    search = ScheduleSearch(Subject(test, expect, max_operations), target_of(test))
    result = first_failure(search, runs, operator.index(seed), exhaustive)
    if isinstance(result, Failure):
        raise search.shrunk(result) if shrink else result
    return result


def attempts(
    search: Search, seed: int, start: int, frontier: Frontier | None
) -> Iterator[tuple[str | None, Callable[[], Failure]]]:
    """Each run from `start` on: the cause if it failed, and a call that makes its `Failure`.

    With a frontier, an exhaustive search follows the extremes.
    """
    for index in count(start) if frontier is None else range(start, len(OPENING)):
        outcome = search.run(seed, index)
        yield outcome.cause, partial(search.failure_of_run, seed, index, outcome)
    if frontier is None or not isinstance(search, ScheduleSearch):
        return
    for index, (outcome, schedule) in enumerate(all_runs(search.subject, frontier), max(start, len(OPENING))):
        yield (
            outcome.cause,
            partial(search.confirmed, schedule, outcome, f"run {index} of an exhaustive search"),
        )


def is_exhausted(frontier: Frontier | None, runs: int) -> bool:
    return frontier == [] and runs > len(OPENING)


def first_failure(search: Search, runs: int, seed: int, exhaustive: bool = False) -> Exploration | Failure:
    made, frontier = 0, Frontier() if exhaustive else None
    for cause, confirm in islice(attempts(search, seed, 0, frontier), runs):
        if cause:
            return confirm()
        made += 1
    return Exploration(made, seed, exhaustive, is_exhausted(frontier, made))


def token_of(replay: str | os.PathLike[str]) -> Token:
    is_file = not isinstance(replay, str) or replay.endswith(".json") or os.path.isfile(replay)
    return Token.parse(Failure.load(replay).replay if is_file else str(replay))


def replay(test: Callable[[], object], replay: str | os.PathLike[str]) -> None:
    """Runs `test()` under a failure's schedule, given as its token or its file, and raises `Failure` again.

    Raises `ReplayMismatch` if the test no longer makes the same steps, and returns if they now pass.
    """
    if failure := ScheduleSearch(Subject(test), target_of(test)).replay(token_of(replay)):
        raise failure
