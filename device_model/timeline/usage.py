"""How busy each pipe, queue, link and port was."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._core import lib
from ..actors import PIPES, Actor
from .arrays import Array
from .cost_model import Costs
from .figures import Figure
from .log import Log
from .slices import Slices

SDMA, WAITING = "SDMA", "waiting"


@dataclass(frozen=True)
class Usage:
    name: str
    unit: str
    """S, V, MTE2, MTE3, SDMA, link or port."""
    busy: Figure
    share: Figure
    """Of the whole run."""
    bytes: int

    def __str__(self) -> str:
        return f"{self.name}: busy for {self.busy}, which is {self.share} of the run"


class Spans(NamedTuple):
    """When one kind of unit was at work, as columns. `number` is the core's or the queue's."""

    pe: Array
    number: Array
    start: Array
    end: Array


def spans_of(log: Log, slices: Slices) -> dict[str, Spans]:
    def spans(rows: Array, start: Array, end: Array) -> Spans:
        return Spans(log.pe[rows], log.actor[rows] % lib.MEMBERS, start[rows], end[rows])

    units = {name: log.on_core & (log.pipe == pipe) for pipe, name in enumerate(PIPES)}
    waits = slices.stall, np.where(slices.stuck, slices.end, slices.start)
    return {
        name: spans(rows & slices.works, slices.start, slices.end)
        for name, rows in (units | {SDMA: log.kind == lib.OP_SQE}).items()
    } | {WAITING: spans(units["S"] & (waits[0] < waits[1]), *waits)}


def traffic_of(log: Log) -> Array:
    moving, devices = log.moves_bytes, log.devices
    pairs = log.source_pe[moving] * devices + log.target_pe[moving]
    return np.bincount(pairs, log.size[moving], devices**2).astype(np.int64).reshape(devices, devices)


def _usage(name: str, unit: str, busy: Figure, size: int, total: Figure) -> Usage:
    share = Figure(100 * busy.value / total.value if total.value else 0.0, "%", total.rests_on)
    return Usage(name, unit, busy, share, size)


def lane_usage(log: Log, slices: Slices, costs: Costs, total: Figure) -> list[Usage]:
    """A pipe is busy while it has work in flight. S is also busy while it issues the other pipes' work."""
    rows = np.flatnonzero(slices.works)
    issued = np.flatnonzero(log.on_core & (log.pipe != lib.LANE_S) & slices.happened)
    lanes, lane = np.unique(np.append(log.lane[rows], log.actor[issued] * lib.PIPES), return_inverse=True)
    times = np.append(slices.end[rows] - slices.start[rows], np.full(len(issued), costs.instruction.value))
    sizes = np.bincount(lane[: len(rows)], (log.size * log.moves_bytes)[rows], len(lanes))
    found = []
    for number, busy, size in zip(
        lanes.tolist(), np.bincount(lane, times).tolist(), sizes.tolist(), strict=True
    ):
        actor, pipe = Actor.of(number // lib.PIPES), PIPES[number % lib.PIPES]
        name, unit = (f"{actor} {pipe}", pipe) if actor.queue is None else (str(actor), SDMA)
        found.append(_usage(name, unit, Figure(busy, "ns", total.rests_on), int(size), total))
    return found


def link_usage(traffic: Array, costs: Costs, total: Figure) -> list[Usage]:
    rate, rests_on = costs.link_rate.value, costs.only("link_rate")
    return [
        _usage(f"PE {source} to PE {target}", "link", Figure(size / rate, "ns", rests_on), size, total)
        for source, sizes in enumerate(traffic.tolist())
        for target, size in enumerate(sizes)
        if size and source != target
    ]


def port_usage(traffic: Array, costs: Costs, total: Figure) -> list[Usage]:
    rate, rests_on = costs.port_rate.value, costs.only("port_rate")
    sent, received = ((traffic.sum(axis) - traffic.diagonal()).tolist() for axis in (1, 0))
    return [
        _usage(name, "port", Figure(size / rate, "ns", rests_on), size, total)
        for pe in range(len(traffic))
        for name, size in ((f"PE {pe} to its peers", sent[pe]), (f"PE {pe} from its peers", received[pe]))
        if size
    ]
