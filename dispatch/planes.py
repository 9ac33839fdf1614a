"""The double plane's two engines, and the rule that picks one for a segment.

The engines are not ordered against each other, so: payload, quiet on the engine that carried it, then ready.
"""

import struct
from collections.abc import Sequence

from ..device_model import Core
from .attributes import DOUBLE_PLANE, SDMA_ONLY
from .scalar import write_bytes
from .tiling import Job
from .ub import plane_ub
from .wire import SLOT

SDMA_FROM_BYTES = 2 << 20
PUTS_PER_QUIET = 256
_READY = struct.pack("<8i", *[1] * 8)


def prefers_sdma(segment_bytes: int, remote_bytes: int, ranks: int, experts_per_rank: int) -> bool:
    """For a remote segment: it is large, and larger than the mean one. Even traffic never qualifies."""
    return (
        segment_bytes >= SDMA_FROM_BYTES
        and segment_bytes * max(ranks - 1, 1) * experts_per_rank > remote_bytes
    )


def peers_of(core: Core, job: Job) -> Sequence[int]:
    """One core serves each peer."""
    return range(core.index, job.topology.ranks, len(job.roles.everyone))


class Planes:
    def __init__(self, core: Core, job: Job) -> None:
        self.core, self.job, self.row_bytes = core, job, 2 * job.hidden
        ub = plane_ub(job)
        self.mte = job.world.mte(core, scratch=core.ub + ub.staging, scratch_bytes=ub.end - ub.staging)
        self.sdma = job.world.sdma(core)
        self.unquieted = 0

    def goes_by_sdma(self, peer: int, rows: int, remote_rows: int) -> bool:
        job, topology = self.job, self.job.topology
        if job.attributes.comm_alg != DOUBLE_PLANE:
            return rows > 0 and job.attributes.comm_alg == SDMA_ONLY
        sizes = rows * self.row_bytes, remote_rows * self.row_bytes
        return peer != job.rank and prefers_sdma(*sizes, topology.ranks, topology.experts_per_rank)

    def put_by_sdma(self, peer: int, offset: int, row: int) -> None:
        """Put the row at address `row` into the peer's half of the window."""
        job = self.job
        self.sdma.put_nbi(job.half.symmetric + offset, row, self.row_bytes, pe=job.topology.pes[peer])
        self.unquieted += 1
        if self.unquieted == PUTS_PER_QUIET:
            self.quiet_sdma()

    def quiet_sdma(self) -> None:
        if self.unquieted:
            self.sdma.quiet()  # nothing else orders the queue's rows before a ready slot
            self.unquieted = 0

    def put_by_mte(self, peer: int, offset: int, row: int) -> None:
        job = self.job
        self.mte.put_nbi(job.half.symmetric + offset, row, self.row_bytes, pe=job.topology.pes[peer])
        self.mte.quiet()  # the row must land before its ready slot

    def raise_ready(self, peer: int, slot: int, rows: int = 1) -> None:
        write_bytes(self.core, self.job.half.ready_slots[peer] + SLOT * slot, _READY * rows)


def await_ready(core: Core, job: Job, slot: int) -> None:
    core.poll(job.half.ready_slots[job.rank] + SLOT * slot, SLOT, _READY)


def clear_ready(core: Core, job: Job, slot: int, rows: int = 1) -> None:
    write_bytes(core, job.half.ready_slots[job.rank] + SLOT * slot, bytes(SLOT * rows))
