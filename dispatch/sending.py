"""Sending records as flagged blocks."""

import numpy as np

from ..device_model import Core
from .flags import same
from .packing import Packer
from .routes import Route
from .tiling import Job
from .ub import MAX_STAGING_BUFFERS, SendUb, send_ub
from .wire import BLOCK, PAYLOAD


class Outbox:
    """Staging buffers, used in rotation. They are filled with 1.0 once; payload goes between the flags."""

    def __init__(self, core: Core, ub: SendUb, blocks: int, ub_bytes: int, records: int) -> None:
        self.core, self.size, self.sent = core, BLOCK * blocks, 0
        self.start = core.ub + ub.staging
        count = min(MAX_STAGING_BUFFERS, (ub_bytes - ub.staging) // self.size, records)
        self.record = core.ub.view(np.uint8, (blocks, PAYLOAD), ub.record)
        self.payloads = [
            core.ub.view(np.uint8, (blocks, PAYLOAD), ub.staging + buffer * self.size, strides=(BLOCK, 1))
            for buffer in range(count)
        ]
        core.vector(same, core.ub.view(np.float32, (count * self.size // 4,), ub.staging), 1.0)
        for buffer in range(count):
            core.set_flag("MTE3_V", buffer)  # every buffer starts free

    def send(self, destination: int) -> None:
        """One DMA carries the record and its flags; no signal follows."""
        core, buffer = self.core, self.sent % len(self.payloads)
        core.wait_flag("MTE3_V", buffer)  # the buffer's previous record must have left
        core.vector(same, self.payloads[buffer], self.record)
        core.sync("V_MTE3", buffer)  # the DMA must see the payload
        core.copy(destination, self.start + buffer * self.size, self.size)
        core.set_flag("MTE3_V", buffer)  # frees the buffer once the DMA is complete
        self.sent += 1

    def close(self) -> None:
        for buffer in range(len(self.payloads)):
            self.core.wait_flag("MTE3_V", buffer)  # no set may be left over


def send_tokens(core: Core, job: Job, routes: list[Route]) -> None:
    if not routes:
        return
    topology, ub = job.topology, send_ub(job, job.record.blocks)
    packer, outbox = Packer(core, job, ub), Outbox(core, ub, job.record.blocks, job.ub_bytes, len(routes))
    for token, slot, target, position, weight in routes:
        rank, local = topology.place(target)
        section = job.half.data[rank] + job.layout.section(topology.section(job.rank, rank, local))
        packer.pack(token, slot, target, weight)
        outbox.send(section + position * outbox.size)
    outbox.close()
