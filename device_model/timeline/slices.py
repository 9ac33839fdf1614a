"""Operations as they are shown: on each lane, one after the other."""

from typing import NamedTuple

import numpy as np

from .._core import lib
from .arrays import Array, changes
from .log import HOST, Log
from .prices import Prices
from .simulation import Times

_WORK = (
    lib.OP_LOAD,
    lib.OP_STORE,
    lib.OP_DCCI,
    lib.OP_ATOMIC_ADD,
    lib.OP_COPY_IN,
    lib.OP_COPY_OUT,
    lib.OP_VECTOR,
    lib.OP_SQE,
)
_WAITS = (
    lib.OP_POLL,
    lib.OP_WAIT_FLAG,
    lib.OP_PIPE_BARRIER,
    lib.OP_FENCE,
    lib.OP_SYNC_ALL,
    lib.OP_WAIT_NOTIFY,
    lib.OP_FINISH,
)


class Slices(NamedTuple):
    """For each row of the log. A copy that overlaps the one before is shown from that one's end."""

    stall: Array
    """When scalar code began to wait for it. If it did not wait, its start."""
    start: Array
    end: Array
    works: Array
    """It moves or computes something."""
    happened: Array
    stuck: Array
    """It is what its lane was waiting for when the launch was given up."""


def slices_of(log: Log, prices: Prices, times: Times) -> Slices:
    order = np.argsort(log.lane, kind="stable")
    free, lane_begins = np.empty(len(log)), changes(log.lane[order])
    free[order] = np.where(lane_begins, 0, np.roll(times.end[order], 1))
    stuck = np.empty(len(log), bool)
    stuck[order] = changes(log.lane[order], log.run[order], times.happened[order]) & ~times.happened[order]
    start = np.minimum(np.where(stuck, free, np.maximum(times.start, free)), times.end)
    waits = log.is_a(*_WAITS) & (log.pipe == lib.LANE_S) & log.on_core
    stall = np.where(waits, np.minimum(free + prices.lag, start), start)
    works = log.is_a(*_WORK) & times.happened & (log.actor != HOST)
    return Slices(stall, start, times.end, works, times.happened, stuck)
