"""The text that `sqe-dispatch` prints about a run."""

import textwrap
from collections.abc import Mapping
from statistics import fmean

from ..device_model.timeline import Timeline, Usage
from ..device_model.timeline.figures import size_text
from .attributes import FULL_MESH
from .trials import Trial

_MOST_DIFFERENCES = 10
_LABEL = 9
_UNITS = ("S", "V", "MTE2", "MTE3", "SDMA", "link", "port")


def facts(trial: Trial) -> dict[str, str]:
    """What was asked for and, if it ran to its end, what it took."""
    tiling, load, total = trial.tiling, trial.load_per_expert, trial.stats.total
    attributes, topology, quantiser = tiling.attributes, tiling.topology, tiling.quantiser
    types = str(quantiser.source)
    if quantiser.converts:
        types += f" to {quantiser.target} (quant_mode {quantiser.mode})"
    experts = f"{topology.experts} experts"
    if topology.shared_experts:
        experts += f" and {topology.shared_experts} shared"
    kernel = attributes.comm_alg
    if kernel == FULL_MESH:
        kernel += f", {'serial' if tiling.roles.serial else 'non-serial'} path, {attributes.receive} receive"
    rows = sum(len(output.expand_x) for output in trial.expected)
    asked = {
        "shape": f"{topology.ranks} ranks x {tiling.max_batch} tokens, hidden {tiling.hidden}, {types}, "
        f"top-{tiling.top_k} of {experts}",
        "kernel": f"{kernel}; {trial.cores} cores per rank on {trial.profile.name}",
        "load": f"{load.min()} to {load.max()} tokens per expert, mean {load.mean():.1f}; "
        f"the busiest is expert {load.argmax()}",
    }
    taken = {
        "bytes": f"{size_text(rows * tiling.record.token_bytes)} in {rows:,} rows; "
        f"DMAs moved {size_text(total.dma_bytes)}, SDMA {size_text(total.sdma_bytes)}",
        "work": f"{total.dmas:,} DMAs, {total.events:,} events, {total.polls:,} polls, "
        f"{total.sqes:,} SQEs, {total.doorbells:,} doorbells",
    }
    return asked if trial.hazard else asked | taken


def usage_by_unit(timeline: Timeline) -> dict[str, list[Usage]]:
    """The busiest of each kind comes first."""
    every = sorted(
        timeline.pipes + timeline.queues + timeline.links + timeline.ports,
        key=lambda usage: -usage.busy.value,
    )
    return {unit: some for unit in _UNITS if (some := [usage for usage in every if usage.unit == unit])}


def mean_share(usages: list[Usage]) -> float:
    return fmean(usage.share.value for usage in usages)


def basis_text(timeline: Timeline) -> str:
    used = timeline.duration.rests_on.values()
    measured = sum(part.basis == "measured" for part in used)
    return f"{measured} of its {len(used)} cost parameters are measured on {timeline.profile.name}"


def _timing(timeline: Timeline) -> dict[str, str]:
    duration, units = timeline.duration, usage_by_unit(timeline).items()
    shares = ", ".join(f"{unit} {mean_share(some):.0f}/{some[0].share.value:.0f}%" for unit, some in units)
    lines = {
        "time": f"about {duration.text} ({duration.basis}: {basis_text(timeline)})",
        "busy": f"{shares} (mean/most, {duration.basis})",
    }
    return lines | ({"advice": "\n".join(map(str, timeline.advice))} if timeline.advice else {})


def _costs(trial: Trial) -> dict[str, str]:
    stats, total, loop = trial.stats, trial.stats.total, trial.stats.receive
    if trial.tiling.attributes.comm_alg == FULL_MESH:
        counts = {"polls": loop.polls, "DMAs": loop.dmas, "events": loop.events, "vector ops": loop.vectors}
        cells = {label: f"{count:,}" for label, count in (counts | {"batches": stats.batches}).items()}
    else:
        cells = {"DMAs": f"{total.dmas:,}", "SQEs": f"{total.sqes:,}", "by SDMA": size_text(total.sdma_bytes)}
    return cells | ({"time": str(trial.timeline.duration)} if trial.timeline else {})


def _comparison(trials: Mapping[str, Trial], heading: str) -> str:
    columns = [{heading: name} | _costs(trial) for name, trial in trials.items()]
    return "\n".join(
        f"{label:<12}" + "".join(f"{column[label]:>22}" for column in columns) for label in columns[0]
    )


def verdict(trial: Trial) -> str:
    if trial.hazard:
        return "HAZARD"
    if trial.differences:
        return "\n".join(
            [f"MISMATCH in {len(trial.differences)} outputs", *trial.differences[:_MOST_DIFFERENCES]]
        )
    return f"bit-exact against the reference; {'no hazard' if trial.timeline else 'ordering not checked'}"


def _labelled(lines: Mapping[str, str]) -> str:
    return "\n".join(
        f"{name:<{_LABEL}}{textwrap.indent(text, ' ' * _LABEL).lstrip()}" for name, text in lines.items()
    )


def describe(trial: Trial, compared: Mapping[str, Trial]) -> str:
    parts = [_labelled(facts(trial) | (_timing(trial.timeline) if trial.timeline and trial.passed else {}))]
    if trial.hazard:
        parts.append(f"\n{trial.hazard}\n")
    elif compared and trial.passed:
        heading = "receive loop" if trial.tiling.attributes.comm_alg == FULL_MESH else "engines"
        parts.append(f"\n{_comparison(compared, heading)}\n")
    return "\n".join([*parts, _labelled({"verdict": verdict(trial)})])
