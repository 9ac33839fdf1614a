"""Finds the transfers from global memory to global memory among a run's operations."""

from typing import NamedTuple

import numpy as np

from .._core import lib
from .arrays import NONE, Array, changes
from .log import Log

_FLAG_BYTES = 64


class Transfers(NamedTuple):
    """Each begins with the row that reads its first byte, and ends with the row that writes its last."""

    first: Array
    last: Array
    issue: Array
    """The row by which a core or the host set it off."""
    source: Array
    target: Array
    size: Array


def _flag_entries(log: Log) -> Array:
    """SQEs that write a few bytes which someone reads as a flag, as a quiet's does."""
    reader, writer = log.sightings.reader, log.sightings.writer
    small = (log.kind == lib.OP_SQE) & (log.size <= _FLAG_BYTES)
    reader, writer = (rows[small[writer] & (writer != NONE)] for rows in (reader, writer))
    read, written = log.source[reader], log.target[writer]
    overlaps = (read < written + log.size[writer]) & (written < read + log.size[reader])
    return small & np.isin(log.target, written[overlaps])


def by_sdma(log: Log) -> Transfers:
    """One for each SQE that copies data."""
    copies = (log.kind == lib.OP_SQE) & log.moves_bytes & (log.source != 0) & (log.target != 0)
    rows = np.flatnonzero(copies & ~_flag_entries(log) & (log.doorbell != NONE))
    return Transfers(rows, rows, log.doorbell[rows], log.source[rows], log.target[rows], log.size[rows])


def relays(log: Log) -> tuple[Array, Array]:
    """Each copy-in and the copy-out that passes its bytes on, with no store or vector work between."""
    changing = log.is_a(lib.OP_VECTOR, lib.OP_STORE) & log.places.in_ub(log.target)
    rows = np.flatnonzero(log.is_a(lib.OP_COPY_IN, lib.OP_COPY_OUT) & log.moves_bytes)
    inward = log.kind[rows] == lib.OP_COPY_IN
    order = np.argsort(np.where(inward, log.target[rows], log.source[rows]), kind="stable")
    ins, outs, changed = rows[order][:-1], rows[order][1:], np.cumsum(changing)
    paired = inward[order][:-1] & ~inward[order][1:] & (log.target[ins] == log.source[outs]) & ~log.flags[ins]
    paired &= (log.size[ins] == log.size[outs]) & (changed[ins] == changed[outs])
    paired &= log.run[ins] == log.run[outs]
    order = np.argsort(outs[paired])
    return ins[paired][order], outs[paired][order]


def by_mte(log: Log, ins: Array, outs: Array) -> Transfers:
    """Relays that continue one another, with no drain between them, are one transfer. A short one ends it."""
    source, target, size = log.source[ins], log.target[outs], log.size[outs]
    begins = changes(log.run[outs], log.site[outs], target - source, np.cumsum(drains(log))[outs])
    begins[1:] |= (source[1:] != (source + size)[:-1]) | (size[1:] > size[:-1])
    first, last = np.flatnonzero(begins), np.flatnonzero(np.roll(begins, -1))
    sizes = source[last] + size[last] - source[first]
    return Transfers(ins[first], outs[last], outs[last], source[first], target[first], sizes)


def drains(log: Log) -> Array:
    """True where a core waits for all its pipes, as an MTE quiet does."""
    return (log.kind == lib.OP_PIPE_BARRIER) & (log.detail == lib.PIPE_ALL)


def sdma_quiets(log: Log) -> tuple[Array, Array]:
    """Rows that saw an SQE end before any later one was announced to its queue, and those SQEs."""
    seen = log.sightings
    entries = np.flatnonzero(log.kind == lib.OP_SQE)
    next_rung = np.full(len(log), np.iinfo(np.int64).max)
    followed = ~changes(log.actor[entries])[1:]
    next_rung[entries[:-1][followed]] = log.position[log.doorbell[entries[1:][followed]]]
    quiet = (seen.writer != NONE) & (log.kind[seen.writer] == lib.OP_SQE)
    quiet &= next_rung[seen.writer] > seen.position
    return seen.reader[quiet], seen.writer[quiet]
