"""A machine's journal as a table with one row per operation."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._core import ffi, lib
from ..actors import Actor
from ..journal import ENDED, ISSUED, SAW
from ..memory import Memory
from .arrays import NONE, Array, changes, find
from .places import Places

KINDS = ISSUED | SAW | ENDED
JOIN: int = lib.OP_NONE
"""The kind of a row in which the host waits for a stream."""
HOST = Actor(0, lib.HOST_STREAM, 0).id
"""The actor of all the host's rows, since the host does one thing at a time."""

_FIELDS = {
    "what": ("i4", "what"),
    "other": ("i8", "other"),
    "kind": ("i4", "op", "kind"),
    "actor": ("i4", "op", "actor"),
    "pipe": ("i4", "op", "lane"),
    "detail": ("i4", "op", "detail"),
    "site": ("i8", "op", "site"),
    "serial": ("i8", "op", "serial"),
    "trigger": ("i8", "op", "trigger"),
    "flags": ("?", "op", "flags"),
    "entry": (f"V{lib.SQE_BYTES}", "op", "bytes"),
    "source": ("i8", "op", "source", "address"),
    "target": ("i8", "op", "target", "address"),
    **{
        f"{side}_{part}": ("i8", "op", side, part)
        for side in ("source", "target")
        for part in ("length", "rows")
    },
}
_ENTRY = np.dtype(
    {
        "names": list(_FIELDS),
        "formats": [field[0] for field in _FIELDS.values()],
        "offsets": [ffi.offsetof("JournalEntry", *field[1:]) for field in _FIELDS.values()],
        "itemsize": ffi.sizeof("JournalEntry"),
    }
)
_COPIED = (
    "what",
    "other",
    "kind",
    "actor",
    "pipe",
    "detail",
    "site",
    "serial",
    "trigger",
    "flags",
    "source",
    "target",
)
_ENTRIES_IN_CACHE = 4096


@dataclass(frozen=True, kw_only=True)
class Sightings:
    """Which write each flag read, or wait for a notify, saw; and where in the journal it did."""

    reader: Array
    writer: Array
    position: Array


@dataclass(frozen=True, kw_only=True)
class Log:
    """Rows are sorted by actor, and each actor's are in program order."""

    position: Array
    """In the journal, and so in the schedule that happened."""
    ended: Array
    """For an SQE, the position of its completion."""
    kind: Array
    actor: Array
    pe: Array
    pipe: Array
    """For a queue, LANE_EXECUTE or LANE_FETCH."""
    detail: Array
    site: Array
    serial: Array
    trigger: Array
    flags: Array
    source: Array
    target: Array
    size: Array
    piece: Array
    """The bytes of one row, if it is strided."""
    entry: Array
    """For an SQE or its fetch, its place in `entries`."""

    sightings: Sightings
    entries: list[bytes]
    places: Places
    devices: int

    def __len__(self) -> int:
        return len(self.kind)

    def is_a(self, *kinds: int) -> Array:
        table = np.zeros(lib.OP_LAUNCH + 1, bool)
        table[list(kinds)] = True
        return table[self.kind]

    def rows_of(self, serials: Array) -> Array:
        return np.where(serials > 0, find(self.serial, serials), NONE)

    @cached_property
    def on_core(self) -> Array:
        return self.actor // lib.MEMBERS % lib.STREAMS < lib.HOST_STREAM

    @cached_property
    def lane(self) -> Array:
        """Numbers each pipe of a core, each half of a queue, and the host."""
        return self.actor * lib.PIPES + self.pipe

    @cached_property
    def run(self) -> Array:
        """Numbers each core's part in each launch."""
        return np.cumsum(changes(self.actor) | (self.kind == lib.OP_START), dtype=np.int32) - 1

    @cached_property
    def source_pe(self) -> Array:
        return self._owner(self.source)

    @cached_property
    def target_pe(self) -> Array:
        return self._owner(self.target)

    @cached_property
    def real_size(self) -> Array:
        """0 for an access that is out of bounds, which may claim any size."""
        read, written = self.places.room_at(self.source), self.places.room_at(self.target)
        room = np.where(self.target == 0, read, written * ((read > 0) | (self.source == 0)))
        return np.where((self.size > 0) & (self.size <= room), self.size, 0)

    @cached_property
    def moves_bytes(self) -> Array:
        """Copies by a pipe or a queue."""
        return self.is_a(lib.OP_COPY_IN, lib.OP_COPY_OUT, lib.OP_SQE) & (self.real_size > 0)

    @cached_property
    def doorbell(self) -> Array:
        """For an SQE or its fetch, the row that announced it."""
        rows, queued = np.full(len(self), NONE), self.is_a(lib.OP_FETCH, lib.OP_SQE)
        rows[queued] = self.rows_of(self.trigger[queued])
        return rows

    @cached_property
    def seen(self) -> Array:
        """Writes that a flag read saw."""
        seen = np.zeros(len(self), bool)
        seen[self.sightings.writer[self.sightings.writer != NONE]] = True
        return seen

    def _owner(self, addresses: Array) -> Array:
        """A missing or wild address counts as the actor's own."""
        pe = self.places.pe_of(addresses)
        owner: Array = np.where((pe >= 0) & (pe < self.devices), pe, self.pe)
        return owner.astype(np.int32)

    def keeping(self, kept: Array, sightings: Sightings) -> Log:
        """The rows of a mask. The sightings must name no others."""
        renumbered = np.append(np.cumsum(kept) - 1, [NONE])
        columns: dict[str, Any] = {
            field.name: column[kept]
            for field in dataclasses.fields(self)
            if isinstance(column := getattr(self, field.name), np.ndarray)
        }
        reader, writer = renumbered[sightings.reader], renumbered[sightings.writer]
        sightings = Sightings(reader=reader, writer=writer, position=sightings.position)
        return dataclasses.replace(self, **columns, sightings=sightings)


def _columns(entries: Array) -> dict[str, Array]:
    """An entry is several cache lines long, so all columns are taken from a few entries at a time."""
    columns = {name: np.empty(len(entries), _ENTRY[name]) for name in _COPIED}
    columns |= {name: np.empty(len(entries), np.int64) for name in ("size", "piece")}
    for first in range(0, len(entries), _ENTRIES_IN_CACHE):
        part = slice(first, first + _ENTRIES_IN_CACHE)
        some = entries[part]
        for name in _COPIED:
            columns[name][part] = some[name]
        source, target = some["source_length"], some["target_length"]
        columns["size"][part] = np.maximum(source * some["source_rows"], target * some["target_rows"])
        columns["piece"][part] = np.maximum(source, target)
    return columns


def read_journal(journal: Any, memory: Memory, devices: int) -> Log:
    """Nothing in the result refers to the journal's buffer or to the machine."""
    entries = np.frombuffer(journal, _ENTRY)
    every = _columns(entries)
    what, other = every.pop("what"), every.pop("other")
    joins = (what == ENDED) & (every["kind"] == lib.OP_LAUNCH)
    completions, saw = np.flatnonzero((what == ENDED) & ~joins), np.flatnonzero(what == SAW)
    every["kind"][joins] = JOIN
    every["pe"] = every["actor"] // (lib.MEMBERS * lib.STREAMS)
    every["actor"][every["actor"] // lib.MEMBERS % lib.STREAMS == lib.HOST_STREAM] = HOST

    position = np.flatnonzero((what == ISSUED) | joins)
    position = position[np.argsort(every["actor"][position], kind="stable")]
    rows: dict[str, Any] = {name: column[position] for name, column in every.items()}
    rows["pipe"][rows["pipe"] == lib.LANE_REMOTE] = lib.LANE_MTE3
    rows["pipe"][rows["pipe"] >= lib.PIPES] = lib.LANE_S

    # Whoever sees a completion, in the head register or a CQE, has seen its SQE end.
    writers = other[saw]
    completion = find(every["serial"][completions], writers)
    writers[completion != NONE] = every["trigger"][completions[completion[completion != NONE]]]
    wanted = every["serial"][saw], writers, every["trigger"][completions]
    found = find(rows["serial"], np.concatenate(wanted))
    reader, writer, completed = np.split(found, [len(saw), 2 * len(saw)])
    writer[writers == 0] = NONE
    distinct = (reader != NONE) & changes(reader, writer)
    ended = np.full(len(position), NONE)
    ended[completed[completed != NONE]] = completions[completed != NONE]

    queued = np.isin(rows["kind"], (lib.OP_FETCH, lib.OP_SQE))
    return Log(
        **rows,
        position=position,
        ended=ended,
        entry=np.cumsum(queued, dtype=np.int32) - 1,
        sightings=Sightings(reader=reader[distinct], writer=writer[distinct], position=saw[distinct]),
        entries=entries["entry"][position[queued]].tolist(),
        places=Places(memory, np.concatenate([rows["source"], rows["target"]])),
        devices=devices,
    )
