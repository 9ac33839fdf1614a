"""A run, replayed against a cost model."""

from functools import cached_property

import numpy as np

from ..files import FileName
from ..findings import Finding
from ..profiles import Profile
from .advice import Advice, Adviser
from .arrays import NONE, Array
from .causes import Causes
from .cost_model import Costs
from .events import Mark, Picture
from .figures import Figure
from .log import Log
from .perfetto import write_trace
from .prices import parameters_used, price
from .simulation import simulate
from .slices import slices_of
from .usage import SDMA, Spans, Usage, lane_usage, link_usage, port_usage, spans_of, traffic_of


class Timeline:
    """When each operation of a run would happen on the device. It is an estimate, and decides no finding."""

    def __init__(self, log: Log, findings: list[Finding], profile: Profile, costs: Costs) -> None:
        self.findings, self.profile, self.costs = findings, profile, costs
        causes = Causes(log)
        self._log, self._signals, self._prices = log, causes.signals, price(log, causes, costs)
        self._times = simulate(log, causes, self._prices)
        self._slices = slices_of(log, self._prices, self._times)
        self.duration = Figure(float(self._times.end.max(initial=0)), "ns", parameters_used(log, costs))
        """From the first launch to the end of the last operation."""

    def __repr__(self) -> str:
        return f"<Timeline: {self.duration} on {self._log.devices} x {self.profile.name}>"

    @cached_property
    def _lanes(self) -> list[Usage]:
        return lane_usage(self._log, self._slices, self.costs, self.duration)

    @cached_property
    def pipes(self) -> list[Usage]:
        """Like `queues`, `links` and `ports`, those that did any work, in the order of their numbers."""
        return [lane for lane in self._lanes if lane.unit != SDMA]

    @cached_property
    def queues(self) -> list[Usage]:
        return [lane for lane in self._lanes if lane.unit == SDMA]

    @cached_property
    def links(self) -> list[Usage]:
        return link_usage(self.traffic, self.costs, self.duration)

    @cached_property
    def ports(self) -> list[Usage]:
        """All of a device's links together, each way."""
        return port_usage(self.traffic, self.costs, self.duration)

    @cached_property
    def traffic(self) -> Array:
        """`traffic[a, b]` counts the bytes that copies took from PE a to PE b."""
        return traffic_of(self._log)

    @cached_property
    def spans(self) -> dict[str, Spans]:
        """For charts: the work of "S", "V", "MTE2", "MTE3" and "SDMA", and scalar code's "waiting"."""
        return spans_of(self._log, self._slices)

    @cached_property
    def advice(self) -> list[Advice]:
        """The most frequent first."""
        return Adviser(self._log, self._prices, self._times, self.costs, self.profile).advice()

    @cached_property
    def finding_times(self) -> list[float]:
        """In ns, for each finding: the end of the later of its accesses."""
        ends = self._times.end
        return [float(ends[rows].max()) if len(rows) else self.duration.value for rows in self._blamed]

    @cached_property
    def _blamed(self) -> list[Array]:
        steps = [np.array([access.step for access in one.accesses], np.int64) for one in self.findings]
        return [rows[rows != NONE] for rows in map(self._log.rows_of, steps)]

    def picture(self, prefix: str = "") -> Picture:
        title = f"{prefix}{self._log.devices} x {self.profile.name}: estimated times ({self.duration.basis})"
        marks = list(map(Mark, self.findings, self.finding_times, self._blamed))
        return Picture(title, self._log, self._slices, self._signals, marks, self.profile.generation)

    def write_trace(self, path: FileName) -> None:
        """For ui.perfetto.dev. The file is written whole or not at all."""
        write_trace(path, [self.picture()])
