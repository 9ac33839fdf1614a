"""What schedulers need to know about a task, and the plain order from which schedules are told apart."""

from collections.abc import Callable
from typing import Literal, TypeVar

from ..device_model.actors import Task

Role = Literal["hardware", "code", "eviction"]
T = TypeVar("T")


class ByTask(dict[int, T]):
    """Works a value out when a task is first seen. After that, looking it up runs no Python code."""

    def __init__(self, rule: Callable[[int], T]) -> None:
        self._rule = rule

    def __missing__(self, task: int) -> T:
        value = self[task] = self._rule(task)
        return value


def _role(task: int) -> Role:
    unit = Task.of(task).unit
    return "code" if unit == "S" else "eviction" if unit == "eviction" else "hardware"


ROLE: ByTask[Role] = ByTask(_role)
ACTOR = ByTask(lambda task: Task.of(task).actor.id)
_PLAIN_RANK = ByTask(lambda task: ("hardware", "code", "eviction").index(ROLE[task]))

# Under strict priorities, a busy loop that the model cannot park would starve the core that it waits for,
# and a correct test would seem to hang. So in the last eighth of every 16,384 steps, all tasks take turns.
TURNS = 0x3800


def next_turn(step: int) -> int:
    """The first step after this one at which tasks take turns."""
    return max(step + 1, (step + 1) & ~0x3FFF | TURNS)


def in_turn(ready: list[int], step: int) -> int:
    required = [task for task in ready if ROLE[task] != "eviction"] or ready
    return required[(step * 2654435761 >> 16) % len(required)]


def plain_choice(ready: list[int], step: int) -> int:
    """Pipes and queues move as soon as they can, the lowest core runs next, and no line is evicted."""
    return in_turn(ready, step) if step & TURNS == TURNS else min(ready, key=_PLAIN_RANK.__getitem__)
