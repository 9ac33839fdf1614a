"""What lies where in UB, as offsets. Each phase has its own layout; the pipes drain between phases."""

from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from .attributes import FULL_MESH
from .errors import InputError
from .roles import split
from .tiling import Tiling
from .wire import BLOCK, FLAG, PAYLOAD, SLOT, align, blocks_for, ceil_div

# Except in the receive loop, UB starts with a word for sums of flags and scalar code's two scratch areas.
SCRATCH_BYTES = 2048
TOTAL, SCRATCH_IN, SCRATCH_OUT, PHASE_START = 0, 32, 32 + SCRATCH_BYTES, 32 + 2 * SCRATCH_BYTES
MAX_STAGING_BUFFERS = 8
MAX_FLAGS_PER_CLEAR = 4095


@lru_cache(maxsize=256)
def _place(*sizes: int) -> tuple[int, ...]:
    """The offsets of consecutive 32-byte aligned regions, and last their end."""
    return tuple(accumulate((align(size, 32) for size in sizes), initial=PHASE_START))


class RoutingUb(NamedTuple):
    ids: int
    mask: int
    targets: int
    counts: int
    end: int


def routing_ub(tiling: Tiling) -> RoutingUb:
    tokens, counts = tiling.batch, 4 * tiling.topology.targets
    return RoutingUb(
        *_place(4 * tokens * tiling.top_k, tokens * tiling.mask_columns, 2 * tokens * tiling.slots, counts)
    )


class SendUb(NamedTuple):
    token: int  # before quantisation
    factors: int
    record: int
    staging: int  # the first buffer; more follow as far as UB reaches
    end: int


def send_ub(tiling: Tiling, blocks: int) -> SendUb:
    quantiser = tiling.quantiser
    token_bytes = 2 * tiling.hidden if quantiser.converts else 0
    token, factors, record, end = _place(token_bytes, 4 * quantiser.factor_count, PAYLOAD * blocks)
    staging = align(end, BLOCK)
    return SendUb(token, factors, record, staging, staging + BLOCK * blocks)


class CountUb(NamedTuple):
    slots: int
    end: int


def count_ub(tiling: Tiling) -> CountUb:
    roles = tiling.roles
    slots = tiling.fragments if roles.serial else ceil_div(tiling.fragments, len(roles.count_waiters))
    return CountUb(*_place(SLOT * slots))


class ReceiveUb(NamedTuple):
    capacity: int  # records in each of ping and pong
    ping: int
    pong: int
    verdict: int  # the batched loop's bitmap, or the per-fragment loop's sum
    flags: int
    end: int


def receive_room(tiling: Tiling, core: int) -> int:
    """The UB that a core has left for receiving, after the tables that the operator keeps."""
    roles, topology = tiling.roles, tiling.topology
    owned = len(split(tiling.fragments, roles.everyone, core))
    tables = 96 + 3 * align(4 * owned, 32) + align(4 * (owned + 1), 32)
    if roles.serial:
        tables += SLOT * (tiling.fragments + len(roles.everyone))
    else:
        tables += 64 * len(roles.count_waiters)
    if core == 0:
        tables += align(4 * topology.local_experts(tiling.rank), 32) + align(
            8 * topology.experts_per_rank, 32
        )
    return max(tiling.ub_bytes - tables, 0)


def _receive_ub(capacity: int, blocks: int, verdict_bytes: int, start: int) -> ReceiveUb:
    flags = capacity * blocks
    pong, verdict = start + PAYLOAD * flags, start + 2 * PAYLOAD * flags
    return ReceiveUb(
        capacity, start, pong, verdict, verdict + verdict_bytes, verdict + verdict_bytes + FLAG * flags
    )


def batched_ub(room: int, blocks: int, start: int = 0) -> ReceiveUb:
    # Only the bitmap is not a multiple of 32 bytes, and `room` is one, so rounding it up still fits.
    capacity = room // ((2 * PAYLOAD + 1 + FLAG) * blocks)
    return _receive_ub(capacity, blocks, align(capacity * blocks, 32), start)


def per_fragment_ub(room: int, blocks: int, start: int = 0) -> ReceiveUb:
    capacity = room // ((2 * PAYLOAD + 4 + FLAG) * blocks)
    if (2 * PAYLOAD + FLAG) * capacity * blocks + align(4 * capacity * blocks, 256) > room:
        capacity -= 1
    return _receive_ub(capacity, blocks, align(4 * capacity * blocks, 256), start)


RECEIVE_LAYOUTS = {"batched": batched_ub, "per_fragment": per_fragment_ub}


class PlaneUb(NamedTuple):
    staging: int  # for the driver's MTE puts
    end: int


def plane_ub(tiling: Tiling) -> PlaneUb:
    return PlaneUb(*_place(tiling.row_stride + 32))  # a whole row, and the word that the driver keeps


class SumUb(NamedTuple):
    row: int
    alpha_1: int
    alpha_2: int
    constant: int
    total: int
    result: int
    flags: int
    zeros: int
    end: int


def sum_ub(tiling: Tiling) -> SumUb:
    row, blocks = 2 * tiling.hidden, blocks_for(2 * tiling.hidden)
    constant, flags = row if tiling.attributes.const_expert_num else 0, FLAG * blocks
    return SumUb(
        *_place(PAYLOAD * blocks, constant, constant, constant, 2 * row, row, flags * tiling.slots, flags)
    )


def check_ub_budget(tiling: Tiling, *, combining: bool) -> None:
    blocks = blocks_for(2 * tiling.hidden) if combining else tiling.record.blocks
    full_mesh = tiling.attributes.comm_alg == FULL_MESH
    needs = {
        "sending a row": send_ub(tiling, blocks).end if full_mesh else plane_ub(tiling).end,
        "the count slots": count_ub(tiling).end,
    }
    if combining:
        needs["summing a token"] = sum_ub(tiling).end
    else:
        needs["the routing table"] = routing_ub(tiling).end
    if full_mesh and not combining:
        one_record = RECEIVE_LAYOUTS[tiling.attributes.receive](997 * blocks + 256, blocks).end
        needs["receiving one record"] = tiling.ub_bytes - receive_room(tiling, 0) + one_record
    for purpose, needed in needs.items():
        if needed > tiling.ub_bytes:
            pe = tiling.topology.pes[tiling.rank]
            raise InputError(f"rank {pe}: {purpose} needs {needed} bytes of UB; a core has {tiling.ub_bytes}")
