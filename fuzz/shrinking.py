"""Makes a failure small, by delta debugging (Zeller and Hildebrandt, 2002)."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import takewhile
from typing import TypeVar

from .detours import LAST, UNHELD, Detour, Player
from .runs import Subject
from .tasks import ROLE

T = TypeVar("T")

# Counted in steps and not in seconds, so that a failure shrinks to the same schedule on any machine.
_STEP_BUDGET = 2_000_000
_MOST_TRIES = 2000
_MOST_MOVES_SAVED = 2
_OPERATIONS_PER_STEP = 20


def minimised(items: list[T], still_fails: Callable[[list[T]], bool]) -> list[T]:
    """Drops ever smaller runs of items, from the end, until no single one can go."""
    size = len(items)
    while size and items:
        before, end = len(items), len(items)
        while end > 0:
            start = max(end - size, 0)
            if still_fails(fewer := items[:start] + items[end:]):
                items = fewer
            end = start
        size = (size + 1) // 2 if size > 1 else int(len(items) < before)
    return items


def _simpler(detour: Detour) -> list[Detour]:
    options = [detour._replace(variant=lower) for lower in (0, 1) if lower < detour.variant]
    if ROLE[detour.task] != "eviction" and detour.after_task >= 0:
        options.append(detour._replace(after_task=LAST, after_move=0))
    if ROLE[detour.task] != "eviction" and detour.after_task != UNHELD and detour.variant:
        options.append(detour._replace(after_task=UNHELD, after_move=0))
    return options


def _dropped(detours: list[Detour], at: int) -> Iterator[list[Detour]]:
    """A copy that is no longer split takes fewer moves, so its task's later moves get lower numbers."""
    gone = detours[at]

    def renumbered(task: int, move: int, saved: int) -> int:
        return max(move - saved, gone.move) if task == gone.task and move > gone.move else move

    for saved in range(1, _MOST_MOVES_SAVED + 1) if gone.variant else ():
        yield [
            one._replace(move=renumbered(one.task, one.move, saved), after_move=renumbered(*one.after, saved))
            for one in detours[:at] + detours[at + 1 :]
        ]
    yield [one for one in detours if one.task != gone.task]
    for other in range(at):
        yield detours[:other] + detours[other + 1 : at] + detours[at + 1 :]


def shrunk(subject: Subject, detours: list[Detour], cause: str, steps: int) -> list[Detour]:
    """The fewest and simplest detours found that still give this cause. The failing run had `steps`."""
    tries = min(_MOST_TRIES, _STEP_BUDGET // max(steps, 1))
    # A candidate can starve a busy loop of what it waits for; that need not run to the test's own limit.
    limit = min(subject.max_operations, _OPERATIONS_PER_STEP * (steps + 1000))
    limited = replace(subject, max_operations=limit)

    def still_fails(candidate: list[Detour]) -> bool:
        nonlocal tries
        tries -= 1
        return tries >= 0 and limited.run(Player(candidate)).cause == cause

    before: list[Detour] = []
    while detours != before and tries > 0:
        before = detours
        detours = minimised(detours, still_fails)
        for at in range(len(detours) if tries > 0 else 0):
            for option in _simpler(detours[at]):
                if still_fails(candidate := [*detours[:at], option, *detours[at + 1 :]]):
                    detours = candidate
                    break
        if detours == before:
            fewer = (candidate for at in range(len(before)) for candidate in _dropped(before, at))
            detours = next(filter(still_fails, takewhile(lambda _: tries > 0, fewer)), detours)
    return detours
