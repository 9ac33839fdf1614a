"""What a call cost, from the model's counters."""

from dataclasses import dataclass, field
from operator import add

from ..device_model import Counters


@dataclass
class Stats:
    """Sums over all ranks and cores. Kernels only write here, as they would to a profiler."""

    total: Counters = field(default_factory=Counters)
    receive: Counters = field(default_factory=Counters)  # the full-mesh receive loops, without flag clearing
    batches: int = 0  # polls after which rows were copied out
    partly_ready_batches: int = 0  # those that left a claimed chunk for later
    widest_batch: int = 0  # the most chunks that one batch copied out

    def count_receive_loop(self, counters: Counters) -> None:
        self.receive = Counters._make(map(add, self.receive, counters))

    def count_batch(self, claimed: int, ready: int) -> None:
        self.batches += 1
        self.partly_ready_batches += ready < claimed
        self.widest_batch = max(self.widest_batch, ready)
