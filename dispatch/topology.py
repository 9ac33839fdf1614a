"""Which rank holds which expert, with or without scale-down.

A *target* is anything that a source sends a count to: the shared ranks first, then the routed experts.
"""

from dataclasses import dataclass, replace
from functools import cached_property

from .attributes import Attributes
from .errors import InputError, require_range
from .formats import Array
from .wire import MAX_FRAGMENTS, ceil_div


@dataclass(frozen=True)
class Topology:
    pes: tuple[int, ...]  # the device of each rank that takes part
    experts: int
    shared_experts: int
    shared_ranks: int
    elastic: bool = False  # elastic_info was passed, on or off
    scaled_down: bool = False

    @cached_property
    def ranks(self) -> int:
        return len(self.pes)

    @cached_property
    def experts_per_rank(self) -> int:
        return self.experts // (self.ranks - self.shared_ranks)

    @cached_property
    def ranks_per_shared_expert(self) -> int:
        return self.shared_ranks // self.shared_experts if self.shared_experts else 0

    @cached_property
    def targets(self) -> int:
        return self.shared_ranks + self.experts

    def local_experts(self, rank: int) -> int:
        return 1 if rank < self.shared_ranks else self.experts_per_rank

    def targets_on(self, rank: int) -> range:
        first = min(rank, self.shared_ranks) + max(rank - self.shared_ranks, 0) * self.experts_per_rank
        return range(first, first + self.local_experts(rank))

    def place(self, target: int) -> tuple[int, int]:
        """The rank and the local expert."""
        if target < self.shared_ranks:
            return target, 0
        rank, local = divmod(target - self.shared_ranks, self.experts_per_rank)
        return self.shared_ranks + rank, local

    def shared_targets(self, source: int) -> range:
        """The rank that serves `source`, for each shared expert."""
        step = self.ranks_per_shared_expert
        return range(source % step, self.shared_ranks, step) if step else range(0)

    def factor_row(self, target: int) -> int:
        """The target's row in a per-expert `scales` table."""
        if target < self.shared_ranks:
            return target // self.ranks_per_shared_expert
        return self.shared_experts + target - self.shared_ranks

    def section(self, source: int, destination: int, local: int) -> int:
        """Which of the destination's sections this source fills for that local expert."""
        if destination < self.shared_ranks:
            return source
        turn = source if self.elastic else (source + destination) % self.ranks
        return turn * self.experts_per_rank + local

    def capacity(self, max_batch: int, top_k: int) -> int:
        """The most rows that any rank can receive."""
        routed = self.ranks * min(self.experts_per_rank, top_k)
        shared = ceil_div(self.ranks, self.ranks_per_shared_expert) if self.shared_ranks else 0
        return max_batch * max(routed, shared)


def topology_of(attributes: Attributes, elastic_info: Array | None = None) -> Topology:
    ranks, shared_ranks = attributes.ep_world_size, attributes.shared_expert_rank_num
    if shared_ranks == 0:
        require_range("shared_expert_num", attributes.shared_expert_num, 0, 1, "as there is no shared rank")
    whole = _checked(
        tuple(range(ranks)), attributes.moe_expert_num, attributes.shared_expert_num, shared_ranks
    )
    fragments = ranks * whole.experts_per_rank
    require_range("ep_world_size times the experts per rank", fragments, 1, MAX_FRAGMENTS)
    if elastic_info is None:
        return whole
    if elastic_info.shape != (4 + 2 * ranks,):
        raise InputError(
            f"elastic_info has shape {elastic_info.shape}; {ranks} ranks need ({4 + 2 * ranks},)"
        )
    if elastic_info[0] == 0:
        return replace(whole, elastic=True)
    try:
        return replace(_scaled_down(whole, elastic_info.tolist()), elastic=True, scaled_down=True)
    except InputError as error:
        raise InputError(f"elastic_info: {error}") from None


def _checked(pes: tuple[int, ...], experts: int, shared_experts: int, shared_ranks: int) -> Topology:
    require_range("shared_expert_rank_num", shared_ranks, 0, len(pes) - 1, "a routed rank must remain")
    if shared_ranks and (shared_experts == 0 or shared_ranks % shared_experts):
        raise InputError(
            f"shared_expert_rank_num is {shared_ranks}; "
            f"allowed: 0 or a multiple of shared_expert_num, {shared_experts}"
        )
    if experts % (routed_ranks := len(pes) - shared_ranks):
        raise InputError(
            f"moe_expert_num is {experts}; allowed: a multiple of the {routed_ranks} routed ranks"
        )
    return Topology(pes, experts, shared_experts if shared_ranks else 0, shared_ranks)


def _scaled_down(whole: Topology, info: list[int]) -> Topology:
    ranks, shared_ranks, experts = info[1:4]
    old_to_new, new_to_old = info[4 : 4 + whole.ranks], info[4 + whole.ranks :]
    require_range("the number of ranks", ranks, 1, whole.ranks)
    pes = tuple(new_to_old[:ranks])
    expected = [-1] * whole.ranks
    for rank, pe in enumerate(pes):
        require_range(f"new_to_old[{rank}]", pe, 0, whole.ranks - 1)
        if expected[pe] >= 0:
            raise InputError(f"new_to_old names rank {pe} twice")
        expected[pe] = rank
    for rank in range(ranks, whole.ranks):
        require_range(f"new_to_old[{rank}]", new_to_old[rank], -1, -1, "it is unused")
    for pe, rank in enumerate(expected):
        require_range(f"old_to_new[{pe}]", old_to_new[pe], rank, rank, "it must agree with new_to_old")
    kept = _checked(pes, experts, whole.shared_experts, shared_ranks)
    local = whole.experts_per_rank
    require_range("the number of experts per rank", kept.experts_per_rank, local, local, "it cannot change")
    return kept
