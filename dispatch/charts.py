"""The report's charts, as Plotly figures. Plotly reads markup in text, so no name of a user's comes here."""

from typing import Any

import numpy as np

from ..device_model.timeline import Timeline
from ..device_model.timeline.usage import SDMA, WAITING, Spans
from .formats import Array
from .topology import Topology

Chart = dict[str, Any]

_BINS = 300
_FINEST = 4000
"""Work is drawn as one bar across a gap of less than this part of the run."""
_INK, _GRID, _ALARM = "#1f2933", "#e4e7eb", "#c62828"
_COLOURS = {"MTE2": "#0072b2", "V": "#009e73", "MTE3": "#d55e00", SDMA: "#8e44ad", WAITING: "#9aa5b1"}
_MEANINGS = {
    "MTE2": "MTE2: copies into UB",
    "V": "V: vector work",
    "MTE3": "MTE3: copies out of UB",
    SDMA: "SDMA: queue entries",
    WAITING: "S: scalar code waits",
}


def _chart(data: list[Chart], height: int, **layout: Any) -> Chart:
    frame = {"height": height, "font": {"family": "system-ui, sans-serif", "size": 12, "color": _INK}}
    return {"data": data, "layout": frame | {"margin": {"l": 64, "r": 76, "t": 28, "b": 44}} | layout}


def _axis(title: str, **more: Any) -> Chart:
    return {"title": {"text": title}, "gridcolor": _GRID, "zeroline": False} | more


def _ticks(count: int, most: int) -> Chart:
    """Whole numbers, in steps of a power of two."""
    return {"tick0": 0, "dtick": 1 << ((count - 1) // most).bit_length()}


def _shades(colour: str) -> list[list[object]]:
    return [[0, "#f5f7fa"], [1, colour]]


def traffic(timeline: Timeline) -> Chart:
    ranks = len(timeline.traffic)
    sizes = np.where(np.eye(ranks, dtype=bool), np.nan, timeline.traffic)
    scale, unit = (1 << 20, "MiB") if np.nanmax(sizes) >= 1 << 20 else (1 << 10, "KiB")
    cells = {
        "type": "heatmap",
        "z": np.round(sizes / scale, 3).tolist(),
        "zmin": 0,
        "zmax": float(np.nanmax(sizes)) / scale or 1,
        "colorscale": _shades(_COLOURS["MTE2"]),
        "colorbar": {"title": {"text": unit}, "thickness": 12, "outlinewidth": 0},
        "hovertemplate": f"rank %{{y}} to rank %{{x}}: %{{z}} {unit}<extra></extra>",
        "hoverongaps": False,
    }
    if ranks <= 8:
        cells |= {"xgap": 2, "ygap": 2, "texttemplate": "%{text}"}
        cells["text"] = [["" if np.isnan(size) else f"{size / scale:.1f}" for size in row] for row in sizes]
    axis = _ticks(ranks, 16) | {"showgrid": False}
    return _chart(
        [cells], 400, xaxis=_axis("to rank", **axis), yaxis=_axis("from rank", autorange="reversed", **axis)
    )


def load(rows: Array, topology: Topology) -> Chart:
    owners = [topology.pes[topology.place(topology.shared_ranks + expert)[0]] for expert in range(len(rows))]
    turns = np.arange(len(rows)) // topology.experts_per_rank % 2
    bars = {
        "type": "bar",
        "y": rows.tolist(),
        "customdata": owners,
        "marker": {"color": np.where(turns, "#7fb8d8", _COLOURS["MTE2"]).tolist()},
        "hovertemplate": "expert %{x} on rank %{customdata}: %{y} tokens<extra></extra>",
    }
    mean = float(rows.mean())
    line = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": mean, "y1": mean}
    label = {
        "text": "mean",
        "xref": "paper",
        "x": 1,
        "y": mean,
        "xanchor": "left",
        "showarrow": False,
    }
    return _chart(
        [bars],
        400,
        xaxis=_axis("expert", **_ticks(len(rows), 8)),
        yaxis=_axis("tokens"),
        bargap=0.15 if len(rows) <= 64 else 0,
        shapes=[line | {"line": {"color": _INK, "width": 1, "dash": "dot"}}],
        annotations=[label],
    )


def occupancy(spans: Spans, devices: int, duration: float, bins: int) -> Array:
    """For each device and stretch of the run, how many of the spans were going on, on average."""
    steps = np.zeros((devices, bins + 2))
    for times, sign in (spans.start, 1), (spans.end, -1):
        part, whole = np.modf(times * (bins / duration))
        np.add.at(steps, (spans.pe, whole.astype(int)), sign * (1 - part))
        np.add.at(steps, (spans.pe, whole.astype(int) + 1), sign * part)
    return np.maximum(np.cumsum(steps, axis=1)[:, :bins], 0)


def _time_axis(timeline: Timeline, **more: Any) -> Chart:
    duration = timeline.duration
    return _axis(f"estimated time in µs ({duration.basis})", range=[0, duration.value / 1e3], **more)


def _finding_lines(timeline: Timeline) -> list[Chart]:
    line = {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "line": {"color": _ALARM, "width": 1.5}}
    marked = zip(timeline.findings, timeline.finding_times, strict=True)
    return [line | {"x0": at / 1e3, "x1": at / 1e3} for finding, at in marked if finding.severity != "note"]


def overview(timeline: Timeline) -> Chart:
    """One band for each kind of unit, with one row in it for each rank."""
    ranks, duration = len(timeline.traffic), timeline.duration.value
    units = [unit for unit in _COLOURS if len(timeline.spans[unit].start)]
    band, gap, step = min(max(12 * ranks, 56), 192), 30, duration / _BINS / 1e3
    height, data, titles = len(units) * (band + gap) - gap, [], []
    layout = {"xaxis": _time_axis(timeline, anchor=f"y{len(units) + 1}", showgrid=False)}
    for place, unit in enumerate(units):
        top, axis = 1 - place * (band + gap) / height, place + 2
        domain, what = [max(top - band / height, 0), top], "queues" if unit == SDMA else "cores"
        layout[f"yaxis{axis}"] = _axis("rank", domain=domain, autorange="reversed", showgrid=False)
        layout[f"yaxis{axis}"] |= _ticks(ranks, 8 if band > 90 else 4) | {"fixedrange": True}
        bar = {
            "y": top,
            "yanchor": "top",
            "len": band / height,
            "ypad": 0,
            "thickness": 10,
            "outlinewidth": 0,
        }
        busy = occupancy(timeline.spans[unit], ranks, duration, _BINS).round(2)
        cells = {
            "type": "heatmap",
            "z": busy.tolist(),
            "x0": step / 2,
            "dx": step,
            "yaxis": f"y{axis}",
            "zmin": 0,
            "zmax": max(float(busy.max()), 1),
            "colorscale": _shades(_COLOURS[unit]),
            "colorbar": bar | {"title": {"text": what, "side": "right"}, "nticks": 4},
            "hovertemplate": f"rank %{{y}} at %{{x:.1f}} µs: %{{z}} {what}<extra></extra>",
        }
        data.append(cells)
        title = {"text": _MEANINGS[unit], "xref": "paper", "yref": "paper", "x": 0, "y": top}
        titles.append(title | {"xanchor": "left", "yanchor": "bottom", "showarrow": False})
    return _chart(data, height + 72, annotations=titles, shapes=_finding_lines(timeline), **layout)


def last_rank(timeline: Timeline) -> int:
    ends = [
        (spans.end.max(), spans.pe[spans.end.argmax()]) for spans in timeline.spans.values() if len(spans.end)
    ]
    return int(max(ends)[1])


def _bars(spans: Spans, rank: int, least_gap: float) -> tuple[Array, Array, Array]:
    number, start, end = (column[spans.pe == rank] for column in (spans.number, spans.start, spans.end))
    begins = np.ones(len(start), bool)
    begins[1:] = (number[1:] != number[:-1]) | (start[1:] - end[:-1] > least_gap)
    return number[begins], start[begins], end[np.roll(begins, -1)]


def cores(timeline: Timeline, rank: int) -> Chart:
    """Each core has a row, in which each of its units has a line. A core's queue has its number."""
    bars = {unit: _bars(timeline.spans[unit], rank, timeline.duration.value / _FINEST) for unit in _COLOURS}
    bars = {unit: columns for unit, columns in bars.items() if len(columns[0])}
    count, data = 1 + max(int(number.max()) for number, _, _ in bars.values()), []
    width = 3 if count > 16 else 6
    for place, (unit, (number, start, end)) in enumerate(bars.items()):
        level, gaps = number + (place + 1) / (len(bars) + 1) - 0.5, np.full(len(number), np.nan)
        lines = {
            "type": "scatter",
            "mode": "lines",
            "name": _MEANINGS[unit],
            "x": (np.stack([start, end, gaps], axis=1).ravel() / 1e3).round(3).tolist(),
            "y": np.stack([level, level, gaps], axis=1).ravel().round(2).tolist(),
            "line": {"color": _COLOURS[unit] + "80" * (unit == WAITING), "width": width, "simplify": False},
            "hovertemplate": f"core %{{y:.0f}}, {unit}: %{{x}} µs<extra></extra>",
        }
        data.append(lines)
    return _chart(
        data,
        count * width * (len(bars) + 1) + 72,
        xaxis=_time_axis(timeline),
        yaxis=_axis("core", range=[count - 0.5, -0.5], showgrid=False, **_ticks(count, 28)),
        legend={"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
        shapes=_finding_lines(timeline),
    )
