"""A rank's routes, worked out on a core from `expert_ids` and the mask."""

import struct
from collections.abc import Iterable
from itertools import chain, islice, product, repeat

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
        inputs = [core.ub.view(np.uint32, (job.batch, job.top_k), self.ub.ids)]
        core.copy(core.ub + self.ub.ids, job.tensors.expert_ids, inputs[0].nbytes)
        if job.mask_columns:
            inputs.append(core.ub.view(np.bool_, (job.batch, job.mask_columns), self.ub.mask))
            core.copy(core.ub + self.ub.mask, job.tensors.x_active_mask, inputs[1].nbytes)
        table = core.ub.view(np.int16, (job.batch, job.slots), self.ub.targets)
        core.sync("MTE2_V")  # the table is made from what was copied in
        core.vector(self._targets_of, table, *inputs)
        core.sync("V_S")  # scalar code reads the table

    def _targets_of(self, ids: Array, live: Array | None = None) -> Array:
        topology = self.job.topology
        targets: Array = np.minimum(ids, topology.experts)
        if topology.shared_experts:
            shared = np.tile(topology.shared_targets(self.job.rank), (len(ids), 1))
            targets = np.hstack([targets + topology.shared_ranks, shared])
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
        table = core.ub.view(np.int16, (tokens * self.job.slots,), self.ub.targets)
        core.vector(lambda table: np.bincount(table, None, targets)[:targets], counts, table)
        core.sync("V_S")  # scalar code reads the counts
        return memoryview(core.load(core.ub + self.ub.counts, 4 * targets)).cast("i").tolist()

    def _load(self, tokens: range) -> bytes:
        width = 2 * self.job.slots
        start = self.core.ub + self.ub.targets + width * tokens.start
        return self.core.load(start, width * len(tokens)) if tokens else b""

    def rows(self, tokens: range) -> Array:
        return np.frombuffer(self._load(tokens), np.int16).reshape(len(tokens), self.job.slots)

    def weights(self, tokens: range) -> tuple[int, ...]:
        """The bits of those tokens' expert scales, row by row; empty without that input."""
        job = self.job
        if not job.weighted:
            return ()
        start = job.tensors.expert_scales + 4 * job.top_k * tokens.start
        return read_words(self.core, start, len(tokens) * job.top_k)

    def dealt_to_this_core(self) -> list[Route]:
        roles, top_k = self.job.roles, self.job.top_k
        routed = self._deal(range(top_k), roles.routed_senders)
        return routed + self._deal(range(top_k, self.job.slots), roles.shared_senders)

    def _deal(self, slots: range, senders: range) -> list[Route]:
        """A position is the number of earlier routes to the same target, so senders need not cooperate."""
        job, width = self.job, len(slots)
        if not (run := split(job.batch * width, senders, self.core.index)):
            return []
        tokens = range(run.start // width, (run.stop - 1) // width + 1)
        earlier, nowhere = [*self.counts(tokens.start), 0], job.topology.targets
        weighted = job.weighted and slots.start == 0
        weights: Iterable[int | None] = self.weights(tokens) if weighted else repeat(None)
        # Each token's row of the table, without the slots that other senders serve.
        row = f"<{2 * slots.start}x{width}h{2 * (job.slots - slots.stop)}x"
        targets = list(chain.from_iterable(struct.iter_unpack(row, self._load(tokens))))
        skipped, routes = run.start % width, []
        for target in targets[:skipped]:
            earlier[target] += 1
        for (token, slot), target, weight in islice(
            zip(product(tokens, slots), targets, weights, strict=False), skipped, skipped + len(run)
        ):
            if target != nowhere:
                routes.append((token, slot, target, earlier[target], weight))
                earlier[target] += 1
        return routes
