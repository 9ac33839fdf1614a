"""Sending records as flagged blocks."""

from itertools import cycle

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
        self.core, self.blocks, self.size, self.record = core, blocks, BLOCK * blocks, core.ub + ub.record
        self.count = min(MAX_STAGING_BUFFERS, (ub_bytes - ub.staging) // self.size, records)
        end = ub.staging + self.count * self.size
        self.rotation = cycle(enumerate(range(core.ub + ub.staging, core.ub + end, self.size)))
        # The fill also gives the record's padding a value.
        core.vector(same, core.ub.view(np.float32, ((end - ub.record) // 4,), ub.record), 1.0)
        for buffer in range(self.count):
            core.set_flag("MTE3_V", buffer)  # every buffer starts free

    def send(self, destination: int) -> None:
        """One DMA carries the record and its flags; no signal follows."""
        core, (buffer, staging) = self.core, next(self.rotation)
        core.wait_flag("MTE3_V", buffer)  # the buffer's previous record must have left
        core.copy(staging, self.record, PAYLOAD, rows=self.blocks, dst_stride=BLOCK)
        core.sync("V_MTE3", buffer)  # the DMA must see the payload
        core.copy(destination, staging, self.size)
        core.set_flag("MTE3_V", buffer)  # frees the buffer once the DMA is complete

    def close(self) -> None:
        for buffer in range(self.count):
            self.core.wait_flag("MTE3_V", buffer)  # no set may be left over


def send_tokens(core: Core, job: Job, routes: list[Route]) -> None:
    if not routes:
        return
    ub, section_for = send_ub(job, job.record.blocks), job.section_for
    packer, outbox = Packer(core, job, ub), Outbox(core, ub, job.record.blocks, job.ub_bytes, len(routes))
    for token, slot, target, position, weight in routes:
        packer.pack(token, slot, target, weight)
        outbox.send(section_for(target) + position * outbox.size)
    outbox.close()
