"""Records, core roles, UB regions and the ready bitmap: the arithmetic that the kernels rest on."""

import struct

import numpy as np
import pytest
from moe_cases import BFLOAT16, make_call

from sqekit.dispatch.attributes import Attributes
from sqekit.dispatch.inputs import DISPATCH_TENSORS, dispatch_inputs
from sqekit.dispatch.ready import all_ready, compare_with_one
from sqekit.dispatch.roles import split
from sqekit.dispatch.tiling import tile
from sqekit.dispatch.ub import batched_ub, per_fragment_ub, receive_room
from sqekit.dispatch.wire import offset_in_blocks


def tilings(cores=56, **shape):
    call = make_call(**shape)
    tensors = {name: call.pop(name) for name in ("xs", "expert_ids", *DISPATCH_TENSORS) if name in call}
    inputs = dispatch_inputs(Attributes(ep_world_size=len(tensors["xs"]), **call), **tensors)
    return tile(inputs, cores, 253_952, combining=False)


@pytest.mark.parametrize(
    ("options", "scale_offset", "label_offset", "blocks"),
    [
        ({"hidden": 7168}, 14336, 14336, 30),
        ({"hidden": 7168, "quant_mode": 2}, 7168, 7200, 16),
        ({"hidden": 7168, "quant_mode": 4, "y_dtype": "e2m1"}, 3584, 3808, 8),
        ({"hidden": 1025, "quant_mode": 2}, 1056, 1088, 3),
        ({"hidden": 1025, "quant_mode": 3, "y_dtype": "e4m3"}, 1152, 1216, 3),
        ({"hidden": 1025, "quant_mode": 5, "y_dtype": "e5m2"}, 1280, 1344, 3),
    ],
)
def test_record_offsets(options, scale_offset, label_offset, blocks):
    record = tilings(dtype=BFLOAT16, **options)[0].record
    assert (record.scale_offset, record.label_offset, record.blocks) == (scale_offset, label_offset, blocks)


def test_record_bytes_skip_the_flags():
    assert [offset_in_blocks(i) for i in (0, 479, 480, 14348)] == [0, 479, 512, 29 * 512 + 428]


def test_sections_are_source_major_and_rotate_without_elastic_info():
    shape = {"ranks": 5, "experts": 12, "shared_expert_rank_num": 1}
    plain = tilings(**shape)[0].topology
    elastic = tilings(**shape, elastic_info=np.zeros(14, np.int32))[0].topology
    assert (plain.section(3, 4, 1), elastic.section(3, 4, 1), plain.section(3, 0, 0)) == (7, 10, 3)


def test_split_gives_the_first_cores_one_more():
    assert [split(7, range(2, 5), core) for core in range(1, 6)] == [
        range(0),
        range(0, 3),
        range(3, 5),
        range(5, 7),
        range(0),
    ]


@pytest.mark.parametrize(
    ("shape", "serial"),
    [
        ({"batch": 32}, True),
        ({"batch": 33}, False),
        ({"ranks": 15, "experts": 15}, True),
        ({"ranks": 16, "experts": 16}, False),
    ],
)
def test_serial_path_limits(shape, serial):
    assert tilings(**shape)[0].roles.serial is serial


@pytest.mark.parametrize(
    ("options", "senders"),
    [
        ({}, 40),
        ({"quant_mode": 2}, 40),
        ({"quant_mode": 2, "scales": np.ones((64, 1024), np.float32)}, 52),
        ({"quant_mode": 3, "y_dtype": "e4m3", "scales": np.ones((64, 1024), np.float32)}, 48),
    ],
)
def test_sender_caps(options, senders):
    roles = tilings(batch=33, experts=64, **options)[0].roles
    assert (roles.routed_senders, roles.count_senders) == (range(senders), range(senders, 56))
    assert roles.count_waiters == range(senders, senders + 4)


def test_the_last_senders_serve_the_shared_experts():
    roles = tilings(ranks=4, batch=33, top_k=8, experts=16, shared_expert_num=2, shared_expert_rank_num=2)[
        0
    ].roles
    assert (roles.routed_senders, roles.shared_senders) == (range(32), range(32, 40))


def test_typical_receive_room_and_capacities():
    room = receive_room(tilings(ranks=8, batch=33, experts=256)[0], 1)
    assert room == 253_216
    assert [batched_ub(room, blocks).capacity for blocks in (5, 16, 30)] == [51, 15, 8]
    assert [per_fragment_ub(room, blocks).capacity for blocks in (5, 16, 30)] == [50, 15, 8]


@pytest.mark.parametrize(
    ("layout", "verdict_bytes"),
    [
        (batched_ub, lambda flags: -(-flags // 32) * 32),
        (per_fragment_ub, lambda flags: -(-4 * flags // 256) * 256),
    ],
)
def test_receive_regions_fit_are_aligned_and_do_not_overlap_for_every_room_and_record(layout, verdict_bytes):
    rooms = np.arange(32, 253_952 + 1, 32)
    for blocks in range(1, 104):
        capacity, *offsets = np.array([layout(room, blocks) for room in rooms.tolist()]).T
        ping, pong, verdict, flags_start, end = offsets
        flags = capacity * blocks
        assert not np.any(np.array(offsets) % 32)
        assert np.all((capacity >= 0) & (ping == 0) & (end <= rooms))
        assert np.all((pong - ping >= 480 * flags) & (verdict - pong >= 480 * flags))
        assert np.all((flags_start - verdict >= verdict_bytes(flags)) & (end - flags_start >= 32 * flags))
        assert np.all(992 * (flags + blocks) + verdict_bytes(flags + blocks) > rooms), (
            "one more record would fit"
        )


def ready_check_errors(check):
    """Runs of flags that `check` misjudges, amid every kind of stale neighbour."""
    random, errors = np.random.default_rng(0), []
    for first in range(17):
        for count in range(1, 26):
            for stale in (np.zeros((48, 8)), np.ones((48, 8)), random.integers(0, 2, (48, 8))):
                for missing in (None, *range(first, first + count)):
                    floats = stale.astype(np.float32)
                    floats[first : first + count, 0] = 1
                    if missing is not None:
                        floats[missing, 0] = 0
                    words = struct.unpack("<6Q", compare_with_one(floats.ravel()))
                    if check(words, first, count) != (missing is None):
                        errors.append((first, count, missing))
    return errors


def test_ready_check_at_every_offset_and_tail_whatever_the_stale_bytes():
    assert ready_check_errors(all_ready) == []


def test_reading_the_bitmap_as_a_byte_per_float_is_wrong():
    def byte_per_float(words, first, count):
        bitmap = struct.pack("<6Q", *words).ljust(8 * 48, b"\xff")
        return all(bitmap[8 * flag] & 1 for flag in range(first, first + count))

    assert ready_check_errors(byte_per_float)


def test_comparison_gives_a_bit_per_float():
    floats = np.float32([1, 0, 0, 0, 0, 0, 0, 1, 0, 1, 2, -1, np.nan, 0, 0, 0])
    assert compare_with_one(floats).tolist() == [0x81, 0x02]
