"""Reads a trace through Perfetto's own schema, and holds it to the rules of its TrackEvent documentation."""

import gzip
from dataclasses import dataclass, field

from perfetto.protos.perfetto.trace import perfetto_trace_pb2 as proto


@dataclass
class Slice:
    track: tuple[str, ...]
    name: str
    start: int
    end: int
    line: tuple[str, int] | None
    args: dict


@dataclass
class Trace:
    slices: list[Slice] = field(default_factory=list)
    arrows: list[tuple[Slice, Slice]] = field(default_factory=list)

    def named(self, name):
        return [one for one in self.slices if one.name == name]


def _arguments(event, tables):
    values = {}
    for note in event.debug_annotations:
        value = getattr(note, kind := note.WhichOneof("value"))
        if kind == "string_value_iid":
            value = tables["debug_annotation_string_values"][value].str.decode()
        values[tables["debug_annotation_names"][note.name_iid].name] = value
    return values


def read_trace(path):
    message = proto.Trace.FromString(gzip.decompress(path.read_bytes()))
    size = message.ByteSize()
    message.DiscardUnknownFields()
    assert message.ByteSize() == size, "a field that Perfetto does not know"
    tracks, interned, events = {0: ()}, {}, []
    for packet in message.packet:
        sequence = packet.trusted_packet_sequence_id
        if packet.sequence_flags == packet.SEQ_INCREMENTAL_STATE_CLEARED:
            tables = packet.interned_data.ListFields()
            interned[sequence] = {kind.name: {entry.iid: entry for entry in table} for kind, table in tables}
        elif packet.HasField("track_descriptor"):
            track = packet.track_descriptor
            assert track.uuid not in tracks
            tracks[track.uuid] = (*tracks[track.parent_uuid], track.name)
        else:
            events.append((packet.timestamp, packet.track_event, interned[sequence]))
    assert len(set(tracks.values())) == len(tracks)

    trace, open_slices, in_flight = Trace(), {}, {}
    for time, event, tables in sorted(events, key=lambda timed: timed[0]):
        if event.type == event.TYPE_SLICE_END:
            open_slices.pop(event.track_uuid).end = time
            continue
        assert event.track_uuid not in open_slices, "slices overlap"
        place = event.source_location_iid and tables["source_locations"][event.source_location_iid]
        line = (place.file_name, place.line_number) if place else None
        name = tables["event_names"][event.name_iid].name
        trace.slices.append(
            one := Slice(tracks[event.track_uuid], name, time, time, line, _arguments(event, tables))
        )
        if event.type == event.TYPE_SLICE_BEGIN:
            open_slices[event.track_uuid] = one
        trace.arrows += [(in_flight.pop(flow), one) for flow in event.terminating_flow_ids]
        in_flight |= dict.fromkeys(event.flow_ids, one)
    assert not open_slices
    assert not in_flight
    return trace
