"""The text that `sqe-dispatch` prints about a run."""

from collections.abc import Mapping, Sequence

import numpy as np

from .attributes import FULL_MESH
from .formats import Array
from .group import Group
from .results import Output
from .stats import Stats
from .tiling import Tiling

_MOST_DIFFERENCES = 10


def load_per_expert(tiling: Tiling, outputs: Sequence[Output]) -> Array:
    """The rows that each routed expert received."""
    topology = tiling.topology
    ends = [outputs[pe].ep_recv_counts[topology.ranks - 1 :: topology.ranks] for pe in topology.pes]
    return np.concatenate([np.diff(end, prepend=0) for end in ends[topology.shared_ranks :]])


def _size(n: int) -> str:
    for unit, scale in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if n >= scale:
            return f"{n / scale:.1f} {unit}"
    return f"{n} B"


def describe_run(group: Group, tiling: Tiling, outputs: Sequence[Output]) -> str:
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
    load, total = load_per_expert(tiling, outputs), group.stats.total
    rows = sum(len(output.expand_x) for output in outputs)
    lines = {
        "shape": f"{topology.ranks} ranks x {tiling.max_batch} tokens, hidden {tiling.hidden}, {types}, "
        f"top-{tiling.top_k} of {experts}",
        "kernel": f"{kernel}; {group.cores} cores per rank on {group.profile.name}",
        "load": f"{load.min()} to {load.max()} tokens per expert, mean {load.mean():.1f}; "
        f"the busiest is expert {load.argmax()}",
        "bytes": f"{_size(rows * tiling.record.token_bytes)} in {rows:,} rows; "
        f"DMAs moved {_size(total.dma_bytes)}, SDMA {_size(total.sdma_bytes)}",
        "work": f"{total.dmas:,} DMAs, {total.events:,} events, {total.polls:,} polls, "
        f"{total.sqes:,} SQEs, {total.doorbells:,} doorbells",
    }
    return "\n".join(f"{name:<9}{text}" for name, text in lines.items())


def describe_receive_loops(stats: Mapping[str, Stats]) -> str:
    columns = [
        (name, loop.receive.polls, loop.receive.dmas, loop.receive.events, loop.receive.vectors, loop.batches)
        for name, loop in stats.items()
    ]
    labels = ("receive loop", "polls", "DMAs", "events", "vector ops", "batches")
    return "\n".join(
        f"{label:<12}" + "".join(f"{cell:>14}" if isinstance(cell, str) else f"{cell:>14,}" for cell in cells)
        for label, *cells in zip(labels, *columns, strict=True)
    )


def describe_verdict(differences: Sequence[str], *, checked: bool) -> str:
    if not differences:
        return (
            f"verdict  bit-exact against the reference; {'no hazard' if checked else 'ordering not checked'}"
        )
    shown = [f"  {line}" for line in differences[:_MOST_DIFFERENCES]]
    return "\n".join([f"verdict  MISMATCH in {len(differences)} outputs", *shown])
