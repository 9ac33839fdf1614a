"""How combine's rows travel back to their tokens' ranks: as flagged blocks, or over the double plane.

Row (source, token, slot) lands in cell `token * slots + slot` at the start of the source's window half.
"""

from abc import ABC, abstractmethod
from itertools import pairwise

import numpy as np

from ..device_model import Core
from .flags import all_set, first_floats, same
from .planes import Planes, await_ready, clear_ready, peers_of
from .roles import split
from .scalar import read_words
from .sending import Outbox
from .tiling import Job
from .ub import send_ub, sum_ub
from .wire import BLOCK, FLAG, PAYLOAD, TRIPLE


class Returns(ABC):
    def __init__(self, core: Core, job: Job) -> None:
        self.core, self.job, self.row_bytes = core, job, 2 * job.hidden

    @abstractmethod
    def send(self) -> None:
        """Send this core's share of `expand_x`."""

    @abstractmethod
    def await_cells(self, cells: list[int]) -> None:
        """Wait for one token's rows, and lower their flags."""

    @abstractmethod
    def load(self, local: int, cell: int) -> None:
        """Start copying an awaited row into UB."""

    def destinations(self, rows: range) -> list[tuple[int, int, int]]:
        """For each row: its address, its token's rank, and its cell there."""
        job = self.job
        words = read_words(
            self.core, job.tensors.assist_info_for_combine + TRIPLE * rows.start, 3 * len(rows)
        )
        return [
            (job.tensors.expand_x + row * self.row_bytes, source, token * job.slots + slot)
            for row, source, token, slot in zip(rows, words[0::3], words[1::3], words[2::3], strict=True)
        ]

    def address(self, rank: int, cell: int) -> int:
        return self.job.half.data[rank] + cell * self.job.row_stride


class BlockReturns(Returns):
    def __init__(self, core: Core, job: Job) -> None:
        super().__init__(core, job)
        self.blocks, self.ub = job.row_stride // BLOCK, sum_ub(job)
        self.zeros_made = False

    def send(self) -> None:
        core, job = self.core, self.job
        (rows,) = read_words(core, job.tensors.ep_send_counts + 4 * (job.fragments - 1), 1)
        if not (mine := self.destinations(split(rows, job.roles.everyone, core.index))):
            return
        ub = send_ub(job, self.blocks)
        outbox = Outbox(core, ub, self.blocks, job.ub_bytes, len(mine))
        for row, source, cell in mine:
            core.sync("V_MTE2")  # the previous row must have been staged
            core.copy(core.ub + ub.record, row, self.row_bytes)
            core.sync("MTE2_V")  # staging must see this one
            outbox.send(self.address(source, cell))
        outbox.close()

    def await_cells(self, cells: list[int]) -> None:
        core, blocks = self.core, self.blocks
        flags = [self.address(self.job.rank, cell) + PAYLOAD for cell in cells]
        firsts = first_floats(core, self.ub.flags, blocks * len(cells))
        while True:
            for index, address in enumerate(flags):
                local = core.ub + self.ub.flags + FLAG * blocks * index
                core.copy(local, address, FLAG, rows=blocks, src_stride=BLOCK, flags=True)
            if all_set(core, firsts):
                break
        if not self.zeros_made:
            core.vector(same, core.ub.view(np.uint8, (FLAG * blocks,), self.ub.zeros), 0)
            core.sync("V_MTE3")  # the copies must follow the zeroing
            self.zeros_made = True
        for address in flags:
            core.copy(address, core.ub + self.ub.zeros, FLAG, rows=blocks, dst_stride=BLOCK)

    def load(self, local: int, cell: int) -> None:
        self.core.copy(local, self.address(self.job.rank, cell), PAYLOAD, rows=self.blocks, src_stride=BLOCK)


class PlaneReturns(Returns):
    def send(self) -> None:
        core, job, ranks = self.core, self.job, self.job.topology.ranks
        if not (peers := peers_of(core, job)):
            return
        segments = [
            range(*ends)
            for ends in pairwise((0, *read_words(core, job.tensors.ep_send_counts, job.fragments)))
        ]
        remote_rows = segments[-1].stop - sum(map(len, segments[job.rank :: ranks]))
        planes = Planes(core, job)
        for peer in peers:
            by_sdma: list[tuple[int, int, int]] = []
            by_mte: list[tuple[int, int, int]] = []
            for rows in segments[peer::ranks]:
                (by_sdma if planes.goes_by_sdma(peer, len(rows), remote_rows) else by_mte).extend(
                    self.destinations(rows)
                )
            for row, _, cell in by_sdma:
                planes.put_by_sdma(peer, cell * job.row_stride, row)
            for row, _, cell in by_mte:
                planes.put_by_mte(peer, cell * job.row_stride, row)
                planes.raise_ready(peer, cell)
            self.announce_sdma_rows(planes, peer, [cell for _, _, cell in by_sdma])

    def announce_sdma_rows(self, planes: Planes, peer: int, cells: list[int]) -> None:
        planes.quiet_sdma()
        for cell in cells:
            planes.raise_ready(peer, cell)

    def await_cells(self, cells: list[int]) -> None:
        for cell in cells:
            await_ready(self.core, self.job, cell)
            clear_ready(self.core, self.job, cell)

    def load(self, local: int, cell: int) -> None:
        self.core.copy(local, self.address(self.job.rank, cell), self.row_bytes)
