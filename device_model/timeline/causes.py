"""What each operation must wait for, besides its turn on its own pipe or queue."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._core import lib
from ..actors import Actor
from .arrays import NONE, Array, changes, groups, latest, previous, ranks
from .log import HOST, JOIN, Log

NEVER = -2
"""As a cause: something that did not happen in this run."""


class Edges(NamedTuple):
    """Row `effect[i]` starts after row `cause[i]` has ended."""

    effect: Array
    cause: Array


def _edges(effect: object, cause: object) -> Edges:
    effects, causes = np.broadcast_arrays(np.array(effect, np.int64), np.array(cause, np.int64))
    return Edges(effects.ravel(), causes.ravel())


def _joined(parts: list[Edges]) -> Edges:
    return Edges(*map(np.concatenate, zip(_edges([], []), *parts, strict=True)))


class Causes:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._last_on = np.stack([previous(log.pipe == pipe, log.run) for pipe in range(lib.PIPES)])
        self.issuer = np.where(log.on_core, self._last_on[lib.LANE_S], NONE)
        """The scalar operation after which a core issues the row, or the doorbell that announces a fetch."""
        fetches = log.kind == lib.OP_FETCH
        self.issuer[fetches] = log.doorbell[fetches]
        self.meets_for_all = np.zeros(len(log), bool)
        """One core's row of each `sync_all`, which waits for all arrivals and releases the others."""
        events, seen = self._events(), log.sightings
        rings = Edges(np.flatnonzero(fetches), log.doorbell[fetches])
        self.signals = _joined([events, rings, Edges(seen.reader, seen.writer)])
        """The causes that a trace draws as arrows."""
        others = [*self._sightings(), *self._drains(), *self._meetings(), *self._launches(), *self._queues()]
        effect, cause = _joined([events, *others])
        order = np.flatnonzero(cause != NONE)
        order = order[np.argsort(effect[order], kind="stable")]
        self.edges = Edges(effect[order], cause[order])
        """All of them, sorted by effect."""

    @cached_property
    def _run_starts(self) -> Array:
        return np.flatnonzero(changes(self._log.run))

    @cached_property
    def _run_ends(self) -> Array:
        return np.append(self._run_starts, [len(self._log)])[1:] - 1

    def _events(self) -> Edges:
        """The k-th wait for an event takes its k-th set."""
        log = self._log
        rows = np.flatnonzero(log.is_a(lib.OP_SET_FLAG, lib.OP_WAIT_FLAG))
        event, waits = log.detail[rows].astype(np.uint8), log.kind[rows] == lib.OP_WAIT_FLAG
        order = np.argsort(event, kind="stable")
        rows, event, waits = rows[order], event[order], waits[order]
        begins = changes(event, log.run[rows])
        group, count = np.cumsum(begins) - 1, np.count_nonzero(begins)
        set_counts, wait_counts = (np.bincount(group[mask], minlength=count) for mask in (~waits, waits))
        carried = self._carried(rows[begins], set_counts - wait_counts)
        group = group[waits]
        turn = ranks(changes(group)) - carried[group]
        first_set, sets = np.cumsum(set_counts) - set_counts, np.append(rows[~waits], [NONE])
        cause = sets[np.clip(first_set[group] + turn, 0, len(sets) - 1)]
        return Edges(rows[waits], np.select([turn < 0, turn >= set_counts[group]], [NONE, NEVER], cause))

    def _carried(self, firsts: Array, surplus: Array) -> Array:
        """For each event and run, how many sets the core's earlier launches have left."""
        log, carried = self._log, np.zeros(len(firsts), np.int64)
        if (surplus > 0).any():
            finished = log.kind[self._run_ends[log.run[firsts]]] == lib.OP_FINISH
            for group in np.flatnonzero(~changes(log.detail[firsts], log.actor[firsts])):
                carried[group] = max(carried[group - 1] + surplus[group - 1], 0) * finished[group - 1]
        return carried

    def _sightings(self) -> Iterator[Edges]:
        log, seen = self._log, self._log.sightings
        kind = np.where(seen.writer == NONE, NONE, log.kind[seen.writer])
        yield Edges(seen.reader, seen.writer)
        stored, added = kind == lib.OP_STORE, kind == lib.OP_ATOMIC_ADD
        yield Edges(seen.reader[stored], self._flushes(seen.writer[stored], seen.position[stored]))
        yield from self._earlier_adds(seen.reader[added], seen.writer[added])
        last = self._run_ends  # a core that was given up ends on what it waited for
        yield _edges(np.setdiff1d(last[log.is_a(lib.OP_WAIT_NOTIFY, lib.OP_POLL)[last]], seen.reader), NEVER)

    def _flushes(self, stores: Array, seen_at: Array) -> Array:
        """A cached store is seen once it is flushed, unless an eviction let it out before that."""
        log, found = self._log, np.full(len(stores), NONE)
        flushes = np.flatnonzero(log.is_a(lib.OP_DCCI, lib.OP_FINISH))
        waiting = np.arange(len(stores))
        candidate: Array = np.searchsorted(flushes, stores)
        while len(waiting := waiting[candidate[waiting] < len(flushes)]):
            store, flush = stores[waiting], flushes[candidate[waiting]]
            in_time = (log.run[flush] == log.run[store]) & (log.position[flush] < seen_at[waiting])
            line, first = log.target[store] // lib.LINE_BYTES, log.target[flush]
            covers = (first // lib.LINE_BYTES <= line) & (line * lib.LINE_BYTES < first + log.size[flush])
            covers |= first == 0
            found[waiting[in_time & covers]] = flush[in_time & covers]
            waiting = waiting[in_time & ~covers]
            candidate[waiting] += 1
        return found

    def _earlier_adds(self, readers: Array, adds: Array) -> Iterator[Edges]:
        """A sum needs every add up to the one that was seen, and any of them may be the slowest."""
        log = self._log
        every = np.flatnonzero(log.kind == lib.OP_ATOMIC_ADD)
        every = every[np.lexsort((log.position[every], log.target[every]))]
        counter, awaited = latest(changes(log.target[every])), defaultdict[tuple[int, int], int](int)
        place = dict(zip(every.tolist(), range(len(every)), strict=True))
        for reader, add in sorted(zip(readers.tolist(), adds.tolist(), strict=True)):
            last = place[add]
            key = log.lane[reader], counter[last]
            yield _edges(reader, every[max(awaited[key], counter[last]) : last])
            awaited[key] = max(awaited[key], last)

    def _drains(self) -> Iterator[Edges]:
        log = self._log
        barriers = log.kind == lib.OP_PIPE_BARRIER
        rows = np.flatnonzero((barriers & (log.detail == lib.PIPE_ALL)) | (log.kind == lib.OP_FINISH))
        yield _edges(rows, self._last_on[lib.LANE_V :, rows])
        rows = np.flatnonzero(barriers & (log.pipe != lib.LANE_S))
        yield Edges(rows, self._last_on[log.pipe[rows], rows])
        fences = np.flatnonzero(log.kind == lib.OP_FENCE)
        for pipe in (lib.LANE_MTE2, lib.LANE_MTE3) if len(rows) else ():
            yield Edges(fences, previous(barriers & (log.pipe == pipe), log.run)[fences])

    def _meetings(self) -> Iterator[Edges]:
        log = self._log
        rows = np.flatnonzero(log.kind == lib.OP_SYNC_ALL)
        launch, turn = log.trigger[self._run_starts[log.run[rows]]], ranks(changes(log.run[rows]))
        order = np.lexsort((turn, launch))
        rows, launch, begins = rows[order], launch[order], changes(launch[order], turn[order])
        leaders, leader = rows[begins], rows[latest(begins)]
        self.meets_for_all[leaders] = True
        yield _edges(leader, self._last_on[:, rows])
        yield Edges(rows[~begins], leader[~begins])
        launches, cores = np.unique(log.trigger[log.kind == lib.OP_START], return_counts=True)
        arrived = np.diff(np.flatnonzero(begins), append=len(rows))
        yield _edges(leaders[arrived < cores[np.searchsorted(launches, launch[begins])]], NEVER)

    def _launches(self) -> Iterator[Edges]:
        """A launch follows its stream's last one, and so does the host once it waits for that stream."""
        log = self._log
        starts = np.flatnonzero(log.kind == lib.OP_START)
        cores_of = {int(log.trigger[starts[rows[0]]]): starts[rows] for rows in groups(log.trigger[starts])}
        last_rows: dict[Actor, Array] = {}
        for row in np.flatnonzero(log.is_a(lib.OP_LAUNCH, JOIN)).tolist():
            stream = Actor(log.pe[row], log.detail[row], 0)
            if log.kind[row] == JOIN and stream in last_rows:
                yield _edges(row, last_rows.pop(stream))
            elif (cores := cores_of.get(log.serial[row])) is not None:
                yield _edges(cores[0], [row, *last_rows.get(stream, ())])
                yield _edges(cores[1:], cores[0])
                ends = self._run_ends[log.run[cores]]
                # A core that was given up has not drained its pipes.
                unfinished = ends[log.kind[ends] != lib.OP_FINISH]
                last_rows[stream] = np.append(ends, self._last_on[:, unfinished])

    def _queues(self) -> Iterator[Edges]:
        log = self._log
        entries = np.flatnonzero(log.kind == lib.OP_SQE)
        fetches = log.rows_of(log.serial[entries] - 1)  # an entry is made right after its fetch
        yield Edges(entries, np.where(log.ended[entries] == NONE, NEVER, fetches))
        # The host waits for what it rang itself.
        host, doorbells = np.flatnonzero(log.actor == HOST), log.doorbell[entries]
        own = entries[(log.actor[doorbells] == HOST) & (doorbells != NONE) & (log.ended[entries] != NONE)]
        following = np.searchsorted(log.position[host], log.ended[own])
        yield Edges(host[following[following < len(host)]], own[following < len(host)])
