"""What a call leaves in the receiver's window, against offsets worked out by hand.

Sender and receiver share their layout code, so right outputs alone do not show that it is the operator's.
"""

import struct

import numpy as np
import pytest
from moe_cases import make_call, open_group

from sqekit.dispatch import full_mesh

# A row of 1025 int8 has its scale at 1056 and its label at 1088: three blocks. Combine's rows take five.
RECORD, COMBINE_ROW = 3 * 512, 5 * 512


@pytest.mark.parametrize(("elastic_info", "section"), [(None, 1), (np.zeros(10, np.int32), 3)])
@pytest.mark.parametrize("max_batch", [4, 33], ids=["serial", "non_serial"])
def test_a_record_and_its_count(monkeypatch, elastic_info, section, max_batch):
    """Rank 1 sends tokens 0 and 3 to expert 5, which is local expert 1 of rank 2."""
    call = make_call(ranks=3, hidden=1025, experts=6, quant_mode=2, global_bs=3 * max_batch)
    call["xs"][1][3] = np.resize([254, -2, 6], 1025)
    call["expert_ids"][1] = [[5, 0], [1, 2], [3, 4], [0, 5]]
    call |= {"expert_scales": np.full((3, 4, 2), 0.75), "elastic_info": elastic_info}
    kernel, seen = full_mesh.dispatch, {}

    def watched(core, job, stats):
        kernel(core, job, stats)
        core.sync_all()
        if (core.pe, core.index) == (2, 0):
            second_record = max_batch * (2 * COMBINE_ROW + section * RECORD) + RECORD
            seen["record"] = core.load(job.half.data[2] + second_record, RECORD)
            seen["count"] = core.load(job.half.count_slots[2] + 32 * (1 * 3 + 1), 32)

    monkeypatch.setattr(full_mesh, "dispatch", watched)
    with open_group(call, check=False) as group:
        group.dispatch(**call)

    blocks = np.frombuffer(seen["record"], np.uint8).reshape(3, 512)
    record = blocks[:, :480].tobytes()
    assert record[:1025] == np.resize(np.int8([127, -1, 3]), 1025).tobytes()
    assert struct.unpack_from("<f", record, 1056) == (2,)
    assert struct.unpack_from("<3if", record, 1088) == (1, 3, 1, 0.75)
    assert not blocks[:, 480:].any(), "flags are cleared whole"
    assert struct.unpack("<8i", seen["count"]) == (0, 2, 0, 0, 0, 0, 0, 0)
