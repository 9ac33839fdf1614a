"""Names for the numbers by which the core knows actors, tasks, pipes, events and operations."""

from itertools import permutations
from typing import NamedTuple

from ._core import lib

PIPES = ("S", "V", "MTE2", "MTE3")
BARRIERS = (*PIPES, "ALL")
_STREAMS: int = lib.STREAMS
_MEMBERS: int = lib.MEMBERS
_CORE_UNITS = (*PIPES, "write-back", "eviction")
_QUEUE_UNITS = ("execute", "fetch")

EVENTS = {
    f"{source}_{target}": (PIPES.index(source) * len(PIPES) + PIPES.index(target)) * lib.EVENT_IDS
    for source, target in permutations(PIPES, 2)
}
_EVENT_NAMES = {number: name for name, number in EVENTS.items()}

OPERATIONS = {
    lib.OP_LOAD: "load",
    lib.OP_STORE: "store",
    lib.OP_DCCI: "dcci",
    lib.OP_COPY_IN: "copy-in",
    lib.OP_COPY_OUT: "copy-out",
    lib.OP_VECTOR: "vector",
    lib.OP_ATOMIC_ADD: "atomic_add",
    lib.OP_POLL: "poll",
    lib.OP_SET_FLAG: "set_flag",
    lib.OP_WAIT_FLAG: "wait_flag",
    lib.OP_PIPE_BARRIER: "pipe_barrier",
    lib.OP_FENCE: "fence",
    lib.OP_SYNC_ALL: "sync_all",
    lib.OP_WAIT_NOTIFY: "wait_notify",
    lib.OP_START: "kernel start",
    lib.OP_FINISH: "kernel end",
    lib.OP_FETCH: "SQE fetch",
    lib.OP_SQE: "SQE",
    lib.OP_COMPLETION: "SQE completion",
    lib.OP_HOST_READ: "read",
    lib.OP_HOST_WRITE: "write",
    lib.OP_FREE: "free",
    lib.OP_LAUNCH: "launch",
}


def event_of(number: int) -> tuple[str, int]:
    """An event's name, such as "MTE2_V", and its id."""
    identity = number % lib.EVENT_IDS
    return _EVENT_NAMES[number - identity], identity


class Actor(NamedTuple):
    """A core, a queue or the host. The numbering is the same in every run."""

    pe: int
    stream: int
    number: int

    @classmethod
    def of(cls, actor: int) -> "Actor":
        group, number = divmod(actor, _MEMBERS)
        return cls(*divmod(group, _STREAMS), number)

    @property
    def id(self) -> int:
        return (self.pe * _STREAMS + self.stream) * _MEMBERS + self.number

    @property
    def core(self) -> int | None:
        return self.number if self.stream < lib.HOST_STREAM else None

    @property
    def queue(self) -> int | None:
        return self.number if self.stream == lib.QUEUE_STREAM else None

    def __str__(self) -> str:
        if self.queue is not None:
            return f"PE {self.pe} queue {self.queue}"
        if self.core is None:
            return "the host"
        return f"PE {self.pe} core {self.core}" + (f" (stream {self.stream})" if self.stream else "")


class Task(NamedTuple):
    """One part of an actor that can move by itself. Schedulers see it as a number."""

    actor: Actor
    unit: str

    @classmethod
    def of(cls, task: int) -> "Task":
        number, lane = divmod(task, lib.LANES)
        actor = Actor.of(number)
        return cls(actor, (_CORE_UNITS if actor.queue is None else _QUEUE_UNITS)[lane])

    def __str__(self) -> str:
        return f"{self.actor} {self.unit}"
