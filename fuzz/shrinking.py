"""Makes a failure small, by delta debugging (Zeller and Hildebrandt, 2002)."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from .detours import LAST, UNHELD, Detour, Player
from .runs import Subject
from .tasks import ROLE

T = TypeVar("T")

# Counted in steps and not in seconds, so that a failure shrinks to the same schedule on any machine.
_STEP_BUDGET = 2_000_000
_MOST_TRIES = 2000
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

    before = None
    while detours != before and tries > 0:
        before = detours
        detours = minimised(detours, still_fails)
        for at in range(len(detours) if tries > 0 else 0):
            for option in _simpler(detours[at]):
                if still_fails(candidate := [*detours[:at], option, *detours[at + 1 :]]):
                    detours = candidate
                    break
    return detours
