"""One dispatch as the command runs it: timed, and judged against the reference."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..device_model import Finding, Hazard, Profile
from ..device_model.timeline import Timeline
from .formats import Array
from .group import Group
from .results import Output, differences
from .stats import Stats
from .tiling import Tiling


@dataclass(frozen=True, kw_only=True)
class Trial:
    tiling: Tiling
    profile: Profile
    cores: int
    seed: int
    stats: Stats
    outputs: list[Output]
    """Empty after a hazard."""
    expected: list[Output]
    differences: list[str]
    hazard: Hazard | None
    findings: list[Finding]
    timeline: Timeline | None
    """None if the checks were off."""

    @property
    def passed(self) -> bool:
        return not self.hazard and not self.differences

    @property
    def load_per_expert(self) -> Array:
        """The rows that were routed to each expert."""
        topology, ranks = self.tiling.topology, self.tiling.topology.ranks
        ends = [self.expected[pe].ep_recv_counts[ranks - 1 :: ranks] for pe in topology.pes]
        return np.concatenate([np.diff(end, prepend=0) for end in ends[topology.shared_ranks :]])


def try_dispatch(
    tensors: dict[str, Any], options: dict[str, Any], reference: Callable[[], list[Output]]
) -> Trial:
    """`options` are a `Group`'s. The reference runs last, so that the group's checks see bad input first."""
    outputs, hazard = [], None
    try:
        with Group(**options, trace=options["check"]) as group:
            pending = group.queue_dispatch(**tensors)
            outputs = pending.result()
    except Hazard as raised:
        hazard = raised
    expected = reference()
    return Trial(
        tiling=pending.tiling,
        profile=group.profile,
        cores=group.cores,
        seed=options["seed"],
        stats=group.stats,
        outputs=outputs,
        expected=expected,
        differences=differences(outputs, expected) if outputs else [],
        hazard=hazard,
        findings=group.world.findings,
        timeline=group.timeline() if options["check"] else None,
    )
