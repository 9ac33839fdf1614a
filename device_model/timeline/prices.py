"""What each operation of a run costs when nothing is in its way."""

from typing import NamedTuple

import numpy as np

from .._core import lib
from .arrays import NONE, Array
from .causes import Causes
from .cost_model import Costs
from .figures import Parameter
from .log import HOST, Log


class Prices(NamedTuple):
    """Times in ns, for each row."""

    lag: Array
    """From the end of its issuer until it can start."""
    hold: Array
    """It keeps its pipe or queue this long, and then for as long as its bytes flow."""
    pace: Array
    """For each of those bytes, unless a link or memory is slower."""
    latency: Array
    """From then until it is complete. The pipe goes on meanwhile."""
    route: Array
    """Its place in `routes`, if it moves bytes."""
    routes: list[tuple[int, ...]]
    """The shared resources that bytes pass, as places in `shared_pace`."""
    shared_pace: list[float]


def _routes(pairs: Array, devices: int, costs: Costs) -> tuple[list[tuple[int, ...]], list[float]]:
    """Each device has its memory and a port each way; each pair that talks has a link each way."""
    paces = [1 / costs.memory_rate.value] * devices + [1 / costs.port_rate.value] * (2 * devices)
    routes: list[tuple[int, ...]] = []
    for pair in pairs.tolist():
        source, target = divmod(pair, devices)
        if source == target:
            routes.append((source,))
        else:
            routes.append((len(paces), devices + source, 2 * devices + target))
            paces.append(1 / costs.link_rate.value)
    return routes, paces


def parameters_used(log: Log, costs: Costs) -> dict[str, Parameter]:
    """Those that `price` reads for this run."""
    remote = log.source_pe != log.target_pe
    used = {
        ("instruction", "memory_latency"): log.on_core,
        ("pipe_setup", "vector_rate"): log.kind == lib.OP_VECTOR,
        ("pipe_setup", "mte_rate"): log.is_a(lib.OP_COPY_IN, lib.OP_COPY_OUT),
        ("instruction", "memory_latency", "doorbell_latency", "sdma_rate"): log.kind == lib.OP_SQE,
        ("link_latency",): (log.source_pe != log.pe) | (log.target_pe != log.pe),
        ("link_rate", "port_rate"): log.moves_bytes & remote,
        ("memory_rate",): log.moves_bytes & ~remote,
    }
    return costs.only(*(name for names, rows in used.items() if rows.any() for name in names))


def price(log: Log, causes: Causes, costs: Costs) -> Prices:
    instruction, setup = costs.instruction.value, costs.pipe_setup.value
    remote = (log.source_pe != log.pe) | (log.target_pe != log.pe)
    reach = costs.memory_latency.value + remote * costs.link_latency.value

    lag = (
        np.where(log.on_core, np.arange(len(log)) - causes.issuer - (log.pipe == lib.LANE_S), 0) * instruction
    )
    lag = np.where(log.kind == lib.OP_FETCH, costs.doorbell_latency.value, lag * (causes.issuer != NONE))

    hold = np.full(len(log), float(instruction))
    hold[(log.actor == HOST) | log.is_a(lib.OP_START, lib.OP_FINISH)] = 0
    hold[(log.kind == lib.OP_SET_FLAG) & (log.pipe != lib.LANE_S)] = 0
    scalar = np.flatnonzero(log.is_a(lib.OP_LOAD, lib.OP_STORE))
    hold[scalar] *= np.maximum(-(-log.real_size[scalar] // lib.LINE_BYTES), 1)
    # The journal does not tell hits from misses. A queue starts an entry only when the last is complete.
    blocking = log.is_a(lib.OP_POLL, lib.OP_ATOMIC_ADD, lib.OP_FENCE, lib.OP_SQE)
    blocking[scalar] = (log.kind[scalar] == lib.OP_LOAD) & ~log.places.in_ub(log.source[scalar])
    hold[blocking] += reach[blocking]
    hold[causes.meets_for_all] += 2 * costs.memory_latency.value  # a flag is written, and read
    vectors, copies = log.kind == lib.OP_VECTOR, log.is_a(lib.OP_COPY_IN, lib.OP_COPY_OUT)
    hold[vectors] = setup + log.real_size[vectors] / costs.vector_rate.value
    hold[copies] = setup

    moving = np.flatnonzero(log.moves_bytes)
    route = np.full(len(log), NONE, np.int32)
    pairs, route[moving] = np.unique(
        log.source_pe[moving] * log.devices + log.target_pe[moving], return_inverse=True
    )
    pace = np.where(copies, 1 / costs.mte_rate.value, 1 / costs.sdma_rate.value)
    return Prices(lag, hold, pace, reach * copies, route, *_routes(pairs, log.devices, costs))


def transfer_by_sdma(sizes: Array, costs: Costs) -> Array:
    """What a remote transfer and its quiet would take on an idle machine."""
    # The driver loads, flushes and polls, and the quiet's flag is an entry too.
    fixed = costs.doorbell_latency.value + costs.link_latency.value + 5 * costs.memory_latency.value
    return fixed + sizes / min(costs.sdma_rate.value, costs.link_rate.value)


def transfer_by_mte(sizes: Array, costs: Costs) -> Array:
    """The same through one 4 KiB tile of UB, as in the published timings."""
    per_tile = 2 * (costs.pipe_setup.value + costs.memory_latency.value) + costs.link_latency.value
    pace = 1 / costs.mte_rate.value
    return np.ceil(sizes / 4096) * per_tile + sizes * (pace + max(pace, 1 / costs.link_rate.value))
