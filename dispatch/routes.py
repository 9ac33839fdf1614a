"""A rank's routes, worked out on a core from `expert_ids` and the mask."""

import numpy as np

from ..device_model import Core
from .formats import Array
from .roles import split
from .scalar import read_words
from .tiling import Job
from .ub import routing_ub

# token, slot, target, position in the target's section, and the bits of the expert scale or None
Route = tuple[int, int, int, int, int | None]


class RouteTable:
    """The target of each token's slots, in UB. A slot that sends nothing holds the number of targets."""

    def __init__(self, core: Core, job: Job) -> None:
        self.core, self.job, self.ub = core, job, routing_ub(job)
        if not job.batch:
            return
        inputs = [core.ub.view(np.int32, (job.batch, job.top_k), self.ub.ids)]
        core.copy(core.ub + self.ub.ids, job.tensors.expert_ids, inputs[0].nbytes)
        if job.mask_columns:
            inputs.append(core.ub.view(np.bool_, (job.batch, job.mask_columns), self.ub.mask))
            core.copy(core.ub + self.ub.mask, job.tensors.x_active_mask, inputs[1].nbytes)
        self.table = core.ub.view(np.int16, (job.batch, job.slots), self.ub.targets)
        core.sync("MTE2_V")  # the table is made from what was copied in
        core.vector(self._targets_of, self.table, *inputs)
        core.sync("V_S")  # scalar code reads the table

    def _targets_of(self, ids: Array, live: Array | None = None) -> Array:
        topology = self.job.topology
        targets: Array = np.minimum(ids.view(np.uint32), topology.experts) + topology.shared_ranks
        if topology.shared_experts:
            targets = np.hstack([targets, np.tile(topology.shared_targets(self.job.rank), (len(ids), 1))])
        if live is not None:
            targets[:, : self.job.top_k][~np.broadcast_to(live, ids.shape)] = topology.targets
            targets[~live.any(axis=1)] = topology.targets
        return targets

    def counts(self, tokens: int) -> list[int]:
        """How many of the first `tokens` tokens go to each target."""
        core, targets = self.core, self.job.topology.targets
        if not tokens:
            return [0] * targets
        counts = core.ub.view(np.int32, (targets,), self.ub.counts)
        core.vector(
            lambda table: np.bincount(table.ravel(), minlength=targets)[:targets], counts, self.table[:tokens]
        )
        core.sync("V_S")  # scalar code reads the counts
        return memoryview(core.load(core.ub + self.ub.counts, 4 * targets)).cast("i").tolist()

    def rows(self, tokens: range) -> Array:
        width = 2 * self.job.slots
        table = (
            self.core.load(self.core.ub + self.ub.targets + width * tokens.start, width * len(tokens))
            if tokens
            else b""
        )
        return np.frombuffer(table, np.int16).reshape(len(tokens), self.job.slots)

    def weights(self, tokens: range) -> tuple[int, ...]:
        """The bits of those tokens' expert scales, row by row; empty without that input."""
        job = self.job
        count = len(tokens) * job.top_k * job.weighted
        return read_words(self.core, job.tensors.expert_scales + 4 * job.top_k * tokens.start, count)

    def dealt_to_this_core(self) -> list[Route]:
        roles, top_k = self.job.roles, self.job.top_k
        routed = self._deal(range(top_k), roles.routed_senders)
        return routed + self._deal(range(top_k, self.job.slots), roles.shared_senders)

    def _deal(self, slots: range, senders: range) -> list[Route]:
        """A position is the number of earlier routes to the same target, so senders need not cooperate."""
        run = split(self.job.batch * len(slots), senders, self.core.index)
        if not run:
            return []
        tokens = range(run.start // len(slots), (run.stop - 1) // len(slots) + 1)
        earlier = self.counts(tokens.start)
        weights = self.weights(tokens) if slots.start == 0 else ()
        skipped, routes = tokens.start * len(slots), []
        for index, target in enumerate(self.rows(tokens)[:, slots.start : slots.stop].ravel().tolist()):
            if target < len(earlier):
                if skipped + index in run:
                    token, column = divmod(skipped + index, len(slots))
                    weight = weights[index] if weights else None
                    routes.append((token, slots.start + column, target, earlier[target], weight))
                earlier[target] += 1
        return routes
