"""Building one record at a time in UB: the token, quantised if need be, its scales and its label."""

import struct

import numpy as np

from ..device_model import Core
from .formats import Array
from .tiling import Job
from .ub import SendUb

_TRIPLE, _WEIGHTED_TRIPLE = struct.Struct("<3i"), struct.Struct("<4i")


def label(source: int, token: int, slot: int, weight: int | None) -> bytes:
    if weight is None:
        return _TRIPLE.pack(source, token, slot)
    return _WEIGHTED_TRIPLE.pack(source, token, slot, weight)


class Packer:
    def __init__(self, core: Core, job: Job, ub: SendUb) -> None:
        self.core, self.job, self.ub = core, job, ub
        self.label_address = core.ub + ub.record + job.record.label_offset
        self.held: tuple[int, int] | None = None  # the token in the record, and the row of factors it met
        quantiser = job.quantiser
        self.factors_per_expert = quantiser.factors_per_expert
        if quantiser.converts:
            self.body = core.ub.view(np.uint8, (job.record.label_offset,), ub.record)
            self.operands = [core.ub.view(quantiser.source.dtype, (job.hidden,), ub.token)]
            if quantiser.factor_count:
                self.operands.append(core.ub.view(np.float32, (quantiser.factor_count,), ub.factors))

    def pack(self, token: int, slot: int, target: int, weight: int | None) -> None:
        core, job = self.core, self.job
        wanted = token, job.topology.factor_row(target) if self.factors_per_expert else 0
        if wanted != self.held:
            core.sync("V_MTE2")  # vector work on the previous token must be over
            if job.quantiser.converts:
                self.load_and_quantise(*wanted)
            else:
                self.load(token)
            self.held = wanted
        core.sync("V_S")  # the previous record must have been staged before its label changes
        core.store(self.label_address, label(job.rank, token, slot, weight))
        core.sync("S_V")  # staging must see the label

    def load(self, token: int) -> None:
        core, record, tensors = self.core, self.job.record, self.job.tensors
        start = core.ub + self.ub.record
        core.copy(start, tensors.x + token * record.token_bytes, record.token_bytes)
        if record.scale_bytes:
            core.copy(
                start + record.scale_offset, tensors.scales + token * record.scale_bytes, record.scale_bytes
            )
        core.sync("MTE2_V")  # staging must see the token

    def load_and_quantise(self, token: int, factor_row: int) -> None:
        core, job = self.core, self.job
        core.copy(core.ub + self.ub.token, job.tensors.x + token * 2 * job.hidden, 2 * job.hidden)
        if size := 4 * job.quantiser.factor_count:
            core.copy(core.ub + self.ub.factors, job.tensors.scales + factor_row * size, size)
        core.sync("MTE2_V")  # the quantiser must see the token and its factors
        core.vector(self._quantised_body, self.body, *self.operands)

    def _quantised_body(self, token: Array, factors: Array | None = None) -> Array:
        record = self.job.record
        codes, scales = self.job.quantiser.apply(token, factors)
        body = np.zeros(record.label_offset, np.uint8)
        body[: record.token_bytes] = codes
        body[record.scale_offset : record.scale_offset + record.scale_bytes] = scales
        return body
