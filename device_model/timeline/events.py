"""What a trace shows: named tracks, the slices on them, and the arrows between slices."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from ... import sqe
from .._core import lib
from ..actors import OPERATIONS, PIPES, Actor
from ..findings import Finding
from ..operations import name_of
from .arrays import NONE, Array
from .causes import Edges
from .log import HOST, JOIN, Log
from .slices import Slices

_QUEUE_LANES = ("execute", "fetch")


class Track(NamedTuple):
    name: str
    parent: int


class Events(NamedTuple):
    """Columns with one place for each slice. Times are whole ns."""

    track: Array
    name: Array
    start: Array
    end: Array
    row: Array
    """The operation in the log. NONE for a finding's mark."""
    is_operation: Array
    """False for a stall and for a finding's mark."""


class Mark(NamedTuple):
    finding: Finding
    time: float
    rows: Array
    """Those of its accesses."""


class _Operation(NamedTuple):
    kind: int
    detail: int
    flags: bool


def _operation_name(operation: _Operation) -> str:
    if operation.kind == JOIN:
        return "synchronize"
    return OPERATIONS[operation.kind] if operation.kind in (lib.OP_SQE, lib.OP_FETCH) else name_of(operation)


def _track_path(lane: int) -> tuple[str, ...]:
    actor, pipe = Actor.of(lane // lib.PIPES), lane % lib.PIPES
    if actor.id == HOST:
        return ("host",)
    device = f"PE {actor.pe}"
    return (
        device,
        str(actor).removeprefix(f"{device} "),
        (PIPES if actor.queue is None else _QUEUE_LANES)[pipe],
    )


class Picture:
    """Tracks and names are referred to by their places in `tracks` and `names`. Track 0 holds the others."""

    def __init__(
        self, title: str, log: Log, slices: Slices, signals: Edges, findings: list[Mark], generation: str
    ) -> None:
        self.log, self.tracks = log, [Track(title, NONE)]
        self.names: dict[str, int] = {}
        self.notes: dict[str, dict[int, str]] = defaultdict(dict)
        """By label, the text of each slice that has one."""
        self._track_at: dict[tuple[str, ...], int] = {(): 0}
        self._slices, self._rows = slices, np.flatnonzero(slices.happened | slices.stuck)
        self._slice_of = np.full(len(log) + 2, NONE)  # negative row numbers pick the last two
        self._slice_of[self._rows] = np.arange(len(self._rows))
        self._findings_track = self._track(("findings",)) if findings else NONE

        operations = self._operations()
        self._decode_entries(operations, generation)
        marks, blamed = self._marks(operations, findings)
        stalls = self._stalls(operations)
        self._prefix(operations.name, np.flatnonzero(slices.stuck[self._rows]), "never finished: ")
        self.events = Events(*map(np.concatenate, zip(operations, marks, stalls, strict=True)))
        effect, cause = self._slice_of[signals.effect], self._slice_of[signals.cause]
        drawn = (cause != NONE) & slices.happened[signals.effect] & slices.happened[signals.cause]
        self.arrows = Edges(np.append(effect[drawn], blamed.effect), np.append(cause[drawn], blamed.cause))
        """Between places in `events`."""

    def _name(self, name: str) -> int:
        return self.names.setdefault(name, len(self.names))

    def _track(self, path: tuple[str, ...]) -> int:
        if path not in self._track_at:
            self.tracks.append(Track(path[-1], self._track(path[:-1])))
            self._track_at[path] = len(self.tracks) - 1
        return self._track_at[path]

    def _prefix(self, names: Array, places: Array, prefix: str) -> None:
        known, (old, which) = list(self.names), np.unique(names[places], return_inverse=True)
        names[places] = np.array([self._name(prefix + known[name]) for name in old.tolist()], np.int64)[which]

    def _operations(self) -> Events:
        log, slices, rows = self.log, self._slices, self._rows
        lanes, lane = np.unique(log.lane[rows], return_inverse=True)
        if HOST * lib.PIPES in lanes:
            self._track(("host",))
        tracks = np.array([self._track(_track_path(number)) for number in lanes.tolist()], np.int64)
        named = log.is_a(lib.OP_SET_FLAG, lib.OP_WAIT_FLAG, lib.OP_PIPE_BARRIER, lib.OP_WAIT_NOTIFY)
        keys = ((log.detail * named).astype(np.int64) << 8 | log.kind << 1 | log.flags)[rows]
        distinct, which = np.unique(keys, return_inverse=True)
        operations = [_Operation(key >> 1 & 0x7F, key >> 8, bool(key & 1)) for key in distinct.tolist()]
        names = np.array([self._name(_operation_name(operation)) for operation in operations], np.int64)[
            which
        ]
        doorbells = self._slice_of[log.doorbell]
        names[doorbells[doorbells != NONE]] = self._name("doorbell")
        start, end = (np.rint(times[rows]).astype(np.int64) for times in (slices.start, slices.end))
        return Events(tracks[lane], names, start, end, rows, np.ones(len(rows), bool))

    def _decode_entries(self, operations: Events, generation: str) -> None:
        log = self.log
        places = np.flatnonzero(log.kind[operations.row] == lib.OP_SQE)
        for place, number in zip(places.tolist(), log.entry[operations.row[places]].tolist(), strict=True):
            entry = sqe.decode(log.entries[number], gen=generation)
            operations.name[place] = self._name(f"SQE {entry.type_name or 'of unknown type'}")
            self.notes["sqe"][place], self.notes["hex"][place] = repr(entry), bytes(entry).hex()

    def _stalls(self, operations: Events) -> Events:
        begun = np.rint(self._slices.stall[operations.row]).astype(np.int64)
        places = np.flatnonzero(begun < operations.start)
        names = np.full(len(places), self._name("waiting"))
        track, row = operations.track[places], operations.row[places]
        return Events(track, names, begun[places], operations.start[places], row, np.zeros(len(places), bool))

    def _marks(self, operations: Events, marks: list[Mark]) -> tuple[Events, Edges]:
        """A mark comes just after its accesses, since an arrow from each must arrive after it leaves."""
        names, arrows = [], []
        for mark, (finding, _, rows) in enumerate(marks, len(operations.row)):
            places = np.setdiff1d(self._slice_of[rows], NONE)
            self._prefix(operations.name, places, f"{finding.kind}: ")
            names.append(self._name(f"{finding.severity}: {finding.kind}"))
            arrows += [(mark, place) for place in places.tolist()]
            self.notes["finding"][mark] = str(finding)
        count, at = len(marks), np.rint([mark.time for mark in marks]).astype(np.int64) + 1
        track, rows = np.full(count, self._findings_track), np.full(count, NONE)
        events = Events(track, np.array(names, np.int64), at, at, rows, np.zeros(count, bool))
        return events, Edges(*np.array(arrows, np.int64).reshape(-1, 2).T)
