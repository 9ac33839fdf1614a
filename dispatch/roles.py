"""Which core of a rank does what in the full-mesh kernel."""

from dataclasses import dataclass

from .errors import InputError
from .quantise import PER_GROUP, PER_TOKEN, Quantiser
from .topology import Topology
from .wire import MAX_COUNT_WAITERS


def split(items: int, cores: range, core: int) -> range:
    """The consecutive run of `items` that falls to `core`. The first cores take one more; others get none."""
    if core not in cores:
        return range(0)
    size, longer = divmod(items, len(cores))
    index = core - cores.start
    start = index * size + min(index, longer)
    return range(start, start + size + (index < longer))


def takes_serial_path(topology: Topology, max_batch: int) -> bool:
    return max_batch <= 32 and topology.ranks < 16 and not topology.scaled_down


@dataclass(frozen=True)
class Roles:
    serial: bool
    everyone: range
    routed_senders: range
    shared_senders: range
    count_senders: range
    count_waiters: range


def assign_roles(
    cores: int, topology: Topology, rank: int, top_k: int, quantiser: Quantiser, *, serial: bool
) -> Roles:
    everyone = count_senders = count_waiters = range(cores)
    senders = cores
    if not serial:
        if cores < 2:
            raise InputError("cores is 1; beyond 32 tokens or 15 ranks, or scaled down, the kernel needs 2")
        fragments = topology.ranks * topology.local_experts(rank)
        waiters = min(max(topology.targets // 16, 1), cores // 2, MAX_COUNT_WAITERS, fragments)
        caps = {PER_TOKEN: cores, PER_GROUP: 48} if quantiser.factor_shape else {}
        senders = min(cores - waiters, caps.get(quantiser.mode, 40))
        count_senders, count_waiters = range(senders, cores), range(senders, senders + waiters)
    shared = topology.shared_experts
    first_shared = senders - max(senders * shared // (top_k + shared), 1) if shared else senders
    routed_senders = range(max(first_shared, 1))  # a lone sender serves both kinds
    return Roles(serial, everyone, routed_senders, range(first_shared, senders), count_senders, count_waiters)
