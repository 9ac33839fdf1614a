"""Writes pictures in Perfetto's own format: gzipped TracePackets that hold TrackEvents."""

import gzip
from collections.abc import Iterable, Iterator

import numpy as np

from ..files import FileName, written_whole
from ..sites import locate
from .arrays import NONE, Array
from .events import Events, Picture
from .protobuf import Column, fixed64, joined, message, number, text

# Field numbers, by message, from Perfetto's perfetto_trace.proto.
_PACKET = 1
_TIMESTAMP, _SEQUENCE, _EVENT, _INTERNED, _SEQUENCE_FLAGS, _TRACK = 8, 10, 11, 12, 13, 60
_UUID, _TRACK_NAME, _PARENT_UUID, _CHILD_ORDERING, _SIBLING_RANK = 1, 2, 5, 11, 12
_ANNOTATION, _TYPE, _NAME_IID, _TRACK_UUID, _LOCATION_IID, _FLOW, _TERMINATING_FLOW = 4, 9, 10, 11, 34, 47, 48
_LABEL_IID, _UINT_VALUE, _STRING_VALUE, _STRING_VALUE_IID = 1, 3, 6, 17
_EVENT_NAMES, _LABELS, _LOCATIONS, _STRING_VALUES = 2, 3, 4, 29
_IID, _TEXT, _FUNCTION, _LINE = 1, 2, 3, 4
# Values of its enums.
_STATE_CLEARED, _NEEDS_STATE = 1, 2
_EXPLICIT_ORDER = 3
_SLICE_BEGIN, _SLICE_END, _INSTANT = 1, 2, 3

_LABEL_NAMES = ("bytes", "from", "from_offset", "to", "to_offset", "sqe", "hex", "finding")
_EVENTS_AT_ONCE = 1 << 14


class _Encoder:
    """One picture is one sequence of packets. Interned ids count from 1."""

    def __init__(self, picture: Picture, sequence: int, first_uuid: int, first_flow: int) -> None:
        self._picture, self._sequence, self._first_uuid = picture, sequence, first_uuid
        events = picture.events
        # Perfetto keeps the file's order among equal times, and an arrow must leave before it arrives.
        self._order = np.lexsort((events.row, events.end, events.start))
        self._events = Events(*(column[self._order] for column in events))
        place = np.empty_like(self._order)
        place[self._order] = np.arange(len(place))
        self._flows = {}
        for field, ends in (_TERMINATING_FLOW, picture.arrows.effect), (_FLOW, picture.arrows.cause):
            flows = np.argsort(place[ends], kind="stable")
            self._flows[field] = place[ends][flows], flows + first_flow
        self._noted = {label: np.isin(self._order, list(notes)) for label, notes in picture.notes.items()}
        self._sites = np.unique(picture.log.site[picture.log.site != 0])

    def chunks(self) -> Iterator[bytes]:
        yield bytes(self._interned())
        yield bytes(self._tracks())
        for first in range(0, len(self._order), _EVENTS_AT_ONCE):
            yield bytes(self._slices(slice(first, first + _EVENTS_AT_ONCE)))

    def _packets(self, *parts: Column, flags: int = _NEEDS_STATE) -> Column:
        count = len(parts[0].lengths)
        sequence = number(_SEQUENCE, np.full(count, self._sequence))
        return message(_PACKET, sequence, number(_SEQUENCE_FLAGS, np.full(count, flags)), *parts)

    def _interned(self) -> Column:
        def table(field: int, texts: Iterable[str], *more: Column) -> Column:
            column = text(_TEXT, texts)
            count = len(column.lengths)
            entries = message(field, number(_IID, np.arange(1, count + 1)), column, *more)
            return entries.spread(np.zeros(count, np.int64), 1)

        lines, buffers = [locate(site) for site in self._sites.tolist()], self._picture.log.places.buffers
        functions = text(_FUNCTION, [line.function for line in lines])
        tables = (
            table(_EVENT_NAMES, self._picture.names),
            table(_LABELS, _LABEL_NAMES),
            table(
                _LOCATIONS, [line.file for line in lines], functions, number(_LINE, [x.line for x in lines])
            ),
            table(
                _STRING_VALUES, ["no buffer", *(f"{buffer.buffer} on PE {buffer.pe}" for buffer in buffers)]
            ),
        )
        return self._packets(message(_INTERNED, *tables), flags=_STATE_CLEARED)

    def _tracks(self) -> Column:
        names, parents = zip(*self._picture.tracks, strict=True)
        places = np.arange(len(names))
        descriptors = message(
            _TRACK,
            number(_UUID, places + self._first_uuid),
            text(_TRACK_NAME, names),
            number(_PARENT_UUID, np.array(parents)[1:] + self._first_uuid).spread(places[1:], len(places)),
            number(_CHILD_ORDERING, np.full(len(places), _EXPLICIT_ORDER)),
            number(_SIBLING_RANK, places),
        )
        return self._packets(descriptors)

    def _slices(self, part: slice) -> Column:
        events = Events(*(column[part] for column in self._events))
        count, lasting = len(events.row), np.flatnonzero(events.end > events.start)
        tracks = events.track + self._first_uuid
        begin = message(
            _EVENT,
            number(_TYPE, np.where(events.end > events.start, _SLICE_BEGIN, _INSTANT)),
            number(_TRACK_UUID, tracks),
            number(_NAME_IID, events.name + 1),
            *self._operands(events),
            *self._notes(part),
            *self._arrows(part.start, count),
        )
        end = message(
            _EVENT, number(_TYPE, np.full(len(lasting), _SLICE_END)), number(_TRACK_UUID, tracks[lasting])
        )
        ends = self._packets(number(_TIMESTAMP, events.end[lasting]), end).spread(lasting, count)
        return joined(self._packets(number(_TIMESTAMP, events.start), begin), ends)

    def _operands(self, events: Events) -> Iterator[Column]:
        log, count = self._picture.log, len(events.row)
        places = np.flatnonzero(events.row != NONE)
        places = places[log.site[events.row[places]] != 0]
        sites = np.searchsorted(self._sites, log.site[events.row[places]]) + 1
        yield number(_LOCATION_IID, sites).spread(places, count)
        places = np.flatnonzero(events.is_operation)
        places = places[log.size[events.row[places]] != 0]
        rows = events.row[places]
        operands = [_annotation("bytes", number(_UINT_VALUE, log.size[rows]))]
        for label, addresses in ("from", log.source[rows]), ("to", log.target[rows]):
            given: Array = np.flatnonzero(addresses)
            buffer = number(_STRING_VALUE_IID, log.places.buffer_of(addresses[given]) + 2)
            offset = number(_UINT_VALUE, log.places.offset_of(addresses[given]))
            both = joined(_annotation(label, buffer), _annotation(f"{label}_offset", offset))
            operands.append(both.spread(given, len(rows)))
        yield joined(*operands).spread(places, count)

    def _notes(self, part: slice) -> Iterator[Column]:
        order = self._order[part]
        for label, notes in self._picture.notes.items():
            places = np.flatnonzero(self._noted[label][part])
            texts = text(_STRING_VALUE, map(notes.__getitem__, order[places].tolist()))
            yield _annotation(label, texts).spread(places, len(order))

    def _arrows(self, first: int, count: int) -> Iterator[Column]:
        for field, (places, flows) in self._flows.items():
            part = slice(*np.searchsorted(places, [first, first + count]))
            yield fixed64(field, flows[part]).spread(places[part] - first, count)


def _annotation(label: str, value: Column) -> Column:
    return message(
        _ANNOTATION, number(_LABEL_IID, np.full(len(value.lengths), _LABEL_NAMES.index(label) + 1)), value
    )


def write_trace(name: FileName, pictures: Iterable[Picture]) -> None:
    uuid = flow = 1
    with written_whole(name) as file, gzip.GzipFile("", "wb", 1, file, mtime=0) as stream:
        for sequence, picture in enumerate(pictures, 1):
            stream.writelines(_Encoder(picture, sequence, uuid, flow).chunks())
            uuid, flow = uuid + len(picture.tracks), flow + len(picture.arrows.effect)
