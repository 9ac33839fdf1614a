"""The double-plane dispatch kernel: whole rows by SDMA or MTE, and separate ready slots by MTE."""

from typing import NamedTuple

import numpy as np

from ..device_model import Core
from .counts import Fragment, SerialCounts, send_counts
from .packing import label
from .planes import Planes, await_ready, clear_ready, peers_of
from .routes import RouteTable
from .scalar import read_bytes, write_bytes
from .stats import Stats
from .tiling import Job
from .wire import LABEL, TRIPLE


class Segment(NamedTuple):
    """The rows for one local expert of one peer."""

    target: int
    section: int
    tokens: list[int]
    slots: list[int]
    by_sdma: bool


def dispatch(core: Core, job: Job, stats: Stats) -> None:
    if peers := peers_of(core, job):
        sender = Sender(core, job)
        for peer in peers:
            sender.send(peer)
    if fragments := SerialCounts(core, job).fragments():
        core.pipe_barrier()  # the MTE staging area overlays the count buffers
        planes = Planes(core, job)
        for fragment in fragments:
            _receive(core, job, planes, fragment)


def _labels_offset(job: Job, section: int) -> int:
    return job.layout.section(section) + job.max_batch * job.row_stride


class Sender:
    def __init__(self, core: Core, job: Job) -> None:
        self.core, self.job = core, job
        table, tokens, own = RouteTable(core, job), range(job.batch), job.topology.targets_on(job.rank)
        self.targets, self.weights, self.counts = (
            table.rows(tokens),
            table.weights(tokens),
            table.counts(job.batch),
        )
        self.remote_rows = sum(self.counts) - sum(self.counts[own.start : own.stop])
        self.planes = Planes(core, job)

    def send(self, peer: int) -> None:
        segments = [self.segment(target) for target in self.job.topology.targets_on(peer)]
        by_sdma = [segment for segment in segments if segment.by_sdma]
        by_mte = [segment for segment in segments if not segment.by_sdma]
        self.put_rows(peer, by_sdma)
        self.planes.quiet_sdma()
        self.put_rows(peer, by_mte)
        self.announce(peer, by_mte)
        self.announce(peer, by_sdma)

    def segment(self, target: int) -> Segment:
        topology, rows = self.job.topology, self.counts[target]
        peer, local = topology.place(target)
        tokens, slots = (axis.tolist() for axis in np.nonzero(self.targets == target)) if rows else ([], [])
        by_sdma = self.planes.goes_by_sdma(peer, rows, self.remote_rows)
        return Segment(target, topology.section(self.job.rank, peer, local), tokens, slots, by_sdma)

    def put_rows(self, peer: int, segments: list[Segment]) -> None:
        job, planes = self.job, self.planes
        for segment in segments:
            put, start = (
                planes.put_by_sdma if segment.by_sdma else planes.put_by_mte,
                job.layout.section(segment.section),
            )
            for position, token in enumerate(segment.tokens):
                put(peer, start + position * job.row_stride, job.tensors.x + token * planes.row_bytes)

    def announce(self, peer: int, segments: list[Segment]) -> None:
        """Labels, then ready slots, then counts."""
        core, job, planes = self.core, self.job, self.planes
        filled = [segment for segment in segments if segment.tokens]
        for segment in filled:
            labels = b"".join(map(self.label, segment.tokens, segment.slots))
            write_bytes(core, job.half.data[peer] + _labels_offset(job, segment.section), labels)
        planes.mte.quiet()  # labels must land before their ready slots
        for segment in filled:
            planes.raise_ready(peer, segment.section * job.max_batch, len(segment.tokens))
        planes.mte.quiet()  # ready slots must land before their counts
        for segment in segments:
            send_counts(core, job, range(segment.target, segment.target + 1), self.counts)

    def label(self, token: int, slot: int) -> bytes:
        job = self.job
        weight = self.weights[token * job.top_k + slot] if job.weighted and slot < job.top_k else None
        return label(job.rank, token, slot, weight).ljust(LABEL, b"\0")


def _receive(core: Core, job: Job, planes: Planes, fragment: Fragment) -> None:
    rows, tensors, first_slot = fragment.left, job.tensors, fragment.section * job.max_batch
    section = job.half.symmetric + job.layout.section(fragment.section)
    for position in range(rows):
        await_ready(core, job, first_slot + position)
        output = tensors.expand_x + (fragment.first_row + position) * planes.row_bytes
        planes.mte.put_nbi(output, section + position * job.row_stride, planes.row_bytes, pe=core.pe)
    planes.mte.quiet()  # the kernel's outputs must be complete
    clear_ready(core, job, first_slot, rows)
    labels = read_bytes(core, job.half.symmetric + _labels_offset(job, fragment.section), LABEL * rows)
    columns = np.frombuffer(labels, np.uint8).reshape(rows, LABEL)
    write_bytes(
        core, tensors.assist_info_for_combine + TRIPLE * fragment.first_row, columns[:, :TRIPLE].tobytes()
    )
    if job.receives_weights:
        write_bytes(
            core, tensors.expand_scales + 4 * fragment.first_row, columns[:, TRIPLE : TRIPLE + 4].tobytes()
        )
