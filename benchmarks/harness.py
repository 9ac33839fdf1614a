"""What every benchmark shares: interleaved timing, and the ratio that it reports."""

import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Ratio:
    """`ours / peer`, both measured in one run. Lower is better."""

    name: str
    ours: float
    peer_name: str
    peer: float
    at_most: float | None = None
    unit: str = "s"

    @property
    def value(self) -> float:
        return self.ours / self.peer

    @property
    def missed(self) -> bool:
        return self.at_most is not None and self.value > self.at_most


def best_of(rounds: int, *calls: Callable[[], object]) -> list[float]:
    """The shortest time of each call, in seconds. Rounds interleave, so that all meet the same noise."""
    best = [float("inf")] * len(calls)
    for _ in range(rounds):
        for position, call in enumerate(calls):
            start = time.perf_counter()
            call()
            best[position] = min(best[position], time.perf_counter() - start)
    return best
