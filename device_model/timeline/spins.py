"""Removes the passes of a spin loop that came too early. How many there are is the schedule's doing."""

import numpy as np

from .._core import lib
from .arrays import NONE, Array, changes, latest
from .log import Log, Sightings

_WORD_BYTES = 32
_LOOKING = (
    lib.OP_LOAD,
    lib.OP_POLL,
    lib.OP_VECTOR,
    lib.OP_DCCI,
    lib.OP_SET_FLAG,
    lib.OP_WAIT_FLAG,
    lib.OP_PIPE_BARRIER,
    lib.OP_FENCE,
)


def _acts(log: Log, reads: Array) -> Array:
    """Rows that do more than fetch flags and judge them."""
    looks = log.is_a(*_LOOKING) | reads | ((log.kind == lib.OP_STORE) & log.places.in_ub(log.target))
    # The vendor's quiet passes its flag on to a second word, where scalar code loads it.
    read = latest(reads)
    small = (log.kind == lib.OP_COPY_OUT) & (log.size <= _WORD_BYTES) & (log.target_pe == log.pe) & ~log.seen
    echoes = small & (log.source == log.target[read]) & (log.target != log.source[read])
    return ~(looks | echoes)


def _unbalanced(log: Log, number: Array, candidates: Array) -> Array:
    """The candidate passes that set an event more or less often than they wait for it."""
    rows = np.flatnonzero(log.is_a(lib.OP_SET_FLAG, lib.OP_WAIT_FLAG) & candidates[number])
    events = lib.PIPES**2 * lib.EVENT_IDS
    pairs, pair = np.unique(number[rows] * events + log.detail[rows], return_inverse=True)
    balance = np.bincount(pair, np.where(log.kind[rows] == lib.OP_SET_FLAG, 1, -1))
    return pairs[balance != 0] // events


def _tried_again(log: Log, reads: Array, acts: Array) -> Array:
    """Flag reads that the same line later repeats. A poll returns on success, so nothing may come between."""
    rows = np.flatnonzero(reads)
    rows = rows[np.lexsort((log.source[rows], log.site[rows], log.run[rows]))]
    repeats = ~changes(log.run[rows], log.site[rows], log.source[rows])[1:]
    first, second, acted = rows[:-1], rows[1:], np.cumsum(acts)
    again = np.zeros(len(log), bool)
    again[first] = repeats & ((log.kind[first] == lib.OP_COPY_IN) | (acted[first] == acted[second]))
    return again


def without_spinning(log: Log) -> Log:
    """A pass runs from one batch of flag reads to the next. It goes if it only looked, and was tried again.

    What it saw passes to the core's next flag read, so that no order is lost.
    """
    reads = log.flags | (log.kind == lib.OP_POLL)
    if not reads.any():
        return log
    copies, acts = log.flags & (log.kind == lib.OP_COPY_IN), _acts(log, reads)
    begins = changes(log.run) | (reads & ~(copies & np.roll(copies, 1)))
    first, number = np.flatnonzero(begins), np.cumsum(begins) - 1
    futile = _tried_again(log, reads, acts)[first] & ~np.logical_or.reduceat(acts, first)
    futile[_unbalanced(log, number, futile)] = False
    if not futile.any():
        return log
    kept, seen = ~futile[number], log.sightings
    heirs = np.flatnonzero(kept & (reads | log.is_a(lib.OP_WAIT_NOTIFY, lib.OP_SQE)))
    heir = heirs[np.searchsorted(heirs, seen.reader)]
    _, distinct = np.unique(heir * (len(log) + 1) + (seen.writer - NONE), return_index=True)
    sightings = Sightings(
        reader=heir[distinct], writer=seen.writer[distinct], position=seen.position[distinct]
    )
    return log.keeping(kept, sightings)
