"""The combine kernel: return each expert's rows, then sum each token's in float32."""

import numpy as np

from ..device_model import Core
from .attributes import FULL_MESH
from .flags import await_slots, same, send_slots
from .formats import Array
from .returns import BlockReturns, PlaneReturns, Returns
from .roles import split
from .scalar import read_bytes, read_words
from .stats import Stats
from .tiling import Job
from .ub import count_ub, sum_ub
from .wire import SLOT


def combine(core: Core, job: Job, stats: Stats) -> None:
    # Two halves are enough only if no rank can finish a call before every peer has started it. Dispatch has
    # its counts for that; combine may need no row from some peer, so it sends an empty slot to each.
    peers = split(job.topology.ranks, job.roles.everyone, core.index)
    for peer in peers:
        send_slots(core, job.half.count_slots[peer] + SLOT * job.rank, [0], SLOT)
    returns = (BlockReturns if job.attributes.comm_alg == FULL_MESH else PlaneReturns)(core, job)
    returns.send()
    if tokens := split(job.batch, job.roles.everyone, core.index):
        core.pipe_barrier()  # the sums overlay the staging buffers
        summer = Summer(core, job, returns)
        for token in tokens:
            summer.sum(token)
    core.pipe_barrier()  # the slots overlay the sums
    await_slots(core, job.half.count_slots[job.rank] + SLOT * peers.start, len(peers), count_ub(job).slots)


def _add(total: Array, weight: np.float32, row: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(total + weight * row.astype(np.float32))


def _add_constant_expert(total: Array, weight: np.float32, *rows: Array) -> Array:
    original, alpha_1, alpha_2, constant = (row.astype(np.float32) for row in rows)
    with np.errstate(all="ignore"):
        return _add(total, weight, alpha_1 * original + alpha_2 * constant)


class Summer:
    def __init__(self, core: Core, job: Job, returns: Returns) -> None:
        self.core, self.job, self.returns, self.ub = core, job, returns, sum_ub(job)
        self.row_bytes = 2 * job.hidden
        self.total = core.ub.view(np.float32, (job.hidden,), self.ub.total)
        self.row, self.result = self.row_at(self.ub.row), self.row_at(self.ub.result)

    def row_at(self, offset: int) -> Array:
        row: Array = self.core.ub.view(self.job.quantiser.source.dtype, (self.job.hidden,), offset)
        return row

    def sum(self, token: int) -> None:
        """An inactive token's row becomes zero."""
        job, first_cell, one = self.job, token * self.job.slots, np.float32(1)
        self.core.vector(same, self.total, 0.0)
        if routes := self.live_routes(token):
            routed = [first_cell + slot for slot, expert, _ in routes if 0 <= expert < job.topology.experts]
            shared = list(range(first_cell + job.top_k, first_cell + job.slots))
            if routed or shared:
                self.returns.await_cells(routed + shared)
            for slot, expert, weight in routes:
                if 0 <= expert < job.topology.experts:
                    self.add_returned(first_cell + slot, weight)
                elif expert >= job.attributes.first_const_expert:
                    self.add_constant_expert(token, expert - job.attributes.first_const_expert, weight)
                elif expert >= job.attributes.first_copy_expert:
                    self.add_input(job.tensors.ori_x, token, weight)
            for cell in shared:
                self.add_returned(cell, one)
            if job.tensors.shared_expert_x:
                self.add_input(job.tensors.shared_expert_x, token, one)
        self.write(token)

    def live_routes(self, token: int) -> list[tuple[int, int, np.float32]]:
        """The slot, expert and weight of each."""
        core, job, tensors, top_k = self.core, self.job, self.job.tensors, self.job.top_k
        ids = read_words(core, tensors.expert_ids + 4 * top_k * token, top_k)
        mask = read_bytes(core, tensors.x_active_mask + job.mask_columns * token, job.mask_columns) or b"\1"
        weights = np.ones(top_k, np.float32)
        if job.weighted:
            weights = np.frombuffer(
                read_bytes(core, tensors.expert_scales + 4 * top_k * token, 4 * top_k), np.float32
            )
        return [(slot, ids[slot], weights[slot]) for slot in range(top_k) if mask[slot % len(mask)]]

    def add_returned(self, cell: int, weight: np.float32) -> None:
        core = self.core
        core.sync("V_MTE2")  # the previous row must have been added
        self.returns.load(core.ub + self.ub.row, cell)
        core.sync("MTE2_V")  # the addition must see this one
        core.vector(_add, self.total, self.total, weight, self.row)

    def add_input(self, tensor: int, token: int, weight: np.float32) -> None:
        self.load_rows((self.ub.row, tensor, token))
        self.core.vector(_add, self.total, self.total, weight, self.row)

    def add_constant_expert(self, token: int, expert: int, weight: np.float32) -> None:
        ub, tensors = self.ub, self.job.tensors
        rows = (
            (ub.row, tensors.ori_x, token),
            (ub.alpha_1, tensors.const_expert_alpha_1, expert),
            (ub.alpha_2, tensors.const_expert_alpha_2, expert),
            (ub.constant, tensors.const_expert_v, expert),
        )
        self.load_rows(*rows)
        views = [self.row_at(offset) for offset, _, _ in rows]
        self.core.vector(_add_constant_expert, self.total, self.total, weight, *views)

    def load_rows(self, *rows: tuple[int, int, int]) -> None:
        """Each is a UB offset, a tensor and a row of it."""
        core = self.core
        core.sync("V_MTE2")  # the previous rows must have been added
        for offset, tensor, row in rows:
            core.copy(core.ub + offset, tensor + row * self.row_bytes, self.row_bytes)
        core.sync("MTE2_V")  # the addition must see these

    def write(self, token: int) -> None:
        core = self.core
        core.sync("MTE3_V")  # the previous token must have left the result buffer
        core.vector(self._rounded, self.result, self.total)
        core.sync("V_MTE3")  # the copy must follow the rounding
        core.copy(
            self.job.tensors.combined + token * self.row_bytes, core.ub + self.ub.result, self.row_bytes
        )

    def _rounded(self, total: Array) -> Array:
        with np.errstate(over="ignore"):
            return total.astype(self.result.dtype)
