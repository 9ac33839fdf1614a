"""The discrete-event simulation that gives each operation a start and an end.

Each lane (a pipe, half a queue, the host) is a generator that runs as far ahead as its causes are known.
Only links, ports and memory are shared, so only moving bytes waits for its turn on the event heap.
"""

from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np

from .arrays import NONE, Array, changes
from .causes import NEVER, Causes
from .log import HOST, Log
from .prices import Prices

_BURST_BYTES = 32 << 10
"""A long copy takes turns with others in pieces of this size."""
_UNKNOWN = -1.0

Lane = Iterator[None]


class Times(NamedTuple):
    """In ns from the first launch, for each row."""

    start: Array
    end: Array
    happened: Array
    """False for what was still waiting when its launch was given up; its times are that moment."""


class _Simulation:
    def __init__(self, log: Log, causes: Causes, prices: Prices) -> None:
        self._log, self._causes, self._prices = log, causes, prices
        self.start = np.zeros(len(log))
        # Two more ends, which the negative row numbers pick.
        self.end = np.full(len(log) + 2, _UNKNOWN)
        self.end[NONE], self.end[NEVER] = 0.0, _UNKNOWN
        self._lanes: list[Lane] = []
        self._ready: list[int] = []
        self._waiting: dict[int, list[int]] = {}
        self._heap: list[tuple[float, int]] = []
        self._free_at = [0.0] * len(prices.shared_pace)

    def run(self, rows: Array, now: float) -> None:
        """Runs these rows until all are done or stuck."""
        log, prices, edges = self._log, self._prices, self._causes.edges
        rows = rows[np.argsort(log.lane[rows], kind="stable")]
        counts = np.bincount(edges.effect, minlength=len(log))
        first_edge, counts = (np.cumsum(counts) - counts)[rows], counts[rows]
        edge_bounds = np.append([0], np.cumsum(counts))
        causes = edges.cause[
            np.repeat(first_edge - edge_bounds[:-1], counts) + np.arange(edge_bounds[-1])
        ].data
        columns = (
            rows,
            self._causes.issuer[rows],
            prices.lag[rows],
            counts,
            prices.hold[rows],
            prices.route[rows],
        )
        moving = rows[prices.route[rows] != NONE]
        flows = log.size[moving], prices.pace[moving], prices.latency[moving]
        bounds = np.append(np.flatnonzero(changes(log.lane[rows])), [len(rows)])
        flow_bounds = np.append([0], np.cumsum(prices.route[rows] != NONE))
        firsts = np.stack([bounds, edge_bounds[bounds], flow_bounds[bounds]], axis=1).tolist()
        self._lanes = [
            self._lane(
                number,
                now,
                zip(*(column.data[row:next_row] for column in columns), strict=True),
                iter(causes[edge:next_edge]),
                zip(*(column.data[flow:next_flow] for column in flows), strict=True),
            )
            for number, (row, edge, flow), (next_row, next_edge, next_flow) in zip(
                count(), firsts, firsts[1:]
            )
        ]
        self._waiting.clear()
        lanes, ready, heap = self._lanes, self._ready, self._heap
        ready.extend(range(len(lanes)))
        while ready or heap:
            next(lanes[ready.pop() if ready else heappop(heap)[1]], None)
        self._lanes = []

    def _lane(
        self, number: int, free: float, steps: Iterator[Any], causes: Iterator[Any], flows: Iterator[Any]
    ) -> Lane:
        starts: Any = self.start.data
        ends: Any = self.end.data
        waiting, ready, heap, free_at = self._waiting, self._ready, self._heap, self._free_at
        routes, shared_pace, done = self._prices.routes, self._prices.shared_pace, free
        for row, issuer, lag, cause_count, hold, route in steps:
            while (time := ends[issuer]) < 0:
                waiting.setdefault(issuer, []).append(number)
                yield
            if time + lag > free:
                free = time + lag
            if cause_count:
                for cause in islice(causes, cause_count):
                    while (time := ends[cause]) < 0:
                        waiting.setdefault(cause, []).append(number)
                        yield
                    if time > free:
                        free = time
            starts[row] = free
            end = free = free + hold
            if route >= 0:
                left, pace, latency = next(flows)
                while left > 0:
                    heappush(heap, (free, number))
                    yield
                    size = left if left < _BURST_BYTES else _BURST_BYTES
                    left -= size
                    begun, free = free, free + size * pace
                    for resource in routes[route]:
                        time = free_at[resource]
                        free_at[resource] = time = (time if time > begun else begun) + size * shared_pace[
                            resource
                        ]
                        if time > free:
                            free = time
                end = free + latency
            # Work retires in order, so that a set or a barrier need only wait for the row before it.
            if end > done:
                done = end
            ends[row] = done
            if row in waiting:
                ready += waiting.pop(row)


def simulate(log: Log, causes: Causes, prices: Prices) -> Times:
    simulation, happened = _Simulation(log, causes, prices), np.ones(len(log), bool)
    end, rows, now = simulation.end[: len(log)], np.arange(len(log)), 0.0
    while len(rows):
        simulation.run(rows, now)
        rows, now = np.flatnonzero(end < 0), end.max(initial=0.0)
        # What is stuck now was given up, and then the host went on.
        resumed_at = log.position[rows[log.actor[rows] == HOST]].min(initial=log.position.max())
        stuck = rows[log.position[rows] <= resumed_at]
        simulation.start[stuck] = end[stuck] = now
        happened[stuck] = log.actor[stuck] == HOST
        rows = rows[log.position[rows] > resumed_at]
    return Times(simulation.start, end, happened)
