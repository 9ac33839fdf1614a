"""How much work a core, or the whole machine, has issued."""

from operator import attrgetter, sub
from typing import Any, NamedTuple


class Counters(NamedTuple):
    polls: int = 0
    """Calls of `poll`, and runs of flag copies with no wait between them."""
    dmas: int = 0
    events: int = 0
    """Counted at the wait."""
    vectors: int = 0
    sqes: int = 0
    """Like `doorbells` and `sdma_bytes`, this is counted by the queues, so for the machine alone."""
    doorbells: int = 0
    dma_bytes: int = 0
    sdma_bytes: int = 0

    @classmethod
    def of(cls, struct: Any) -> "Counters":
        return cls._make(_fields_of(struct))

    def __sub__(self, earlier: "Counters") -> "Counters":
        return Counters._make(map(sub, self, earlier))


_fields_of = attrgetter(*Counters._fields)
