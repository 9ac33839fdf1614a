"""A kernel's arguments on one rank: constants that the host works out, and addresses."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

from ..driver import World
from .attributes import FULL_MESH, Attributes
from .inputs import Inputs
from .quantise import Quantiser
from .roles import Roles, assign_roles, takes_serial_path
from .topology import Topology
from .wire import BLOCK, LABEL, Half, HalfLayout, Record, align, blocks_for


@dataclass(frozen=True)
class Tiling:
    attributes: Attributes
    topology: Topology
    quantiser: Quantiser
    record: Record
    layout: HalfLayout
    roles: Roles
    rank: int
    batch: int
    max_batch: int
    hidden: int
    top_k: int
    slots: int  # of a token: its top-k, then the shared experts
    fragments: int  # pairs of local expert and source, numbered expert-major
    mask_columns: int  # 0 without a mask, 1 for a 1-D mask
    weighted: bool  # expert_scales was given
    row_stride: int  # of whole 16-bit rows in the window: combine's, and the double plane's
    ub_bytes: int

    @property
    def receives_weights(self) -> bool:
        return self.weighted and self.rank >= self.topology.shared_ranks


@dataclass(frozen=True)
class Tensors:
    """Addresses in this rank's memory, or 0."""

    x: int = 0
    expert_ids: int = 0
    scales: int = 0
    x_active_mask: int = 0
    expert_scales: int = 0
    expand_x: int = 0
    dynamic_scales: int = 0
    assist_info_for_combine: int = 0
    expert_token_nums: int = 0
    ep_recv_counts: int = 0
    expand_scales: int = 0
    ep_send_counts: int = 0
    shared_expert_x: int = 0
    ori_x: int = 0
    const_expert_alpha_1: int = 0
    const_expert_alpha_2: int = 0
    const_expert_v: int = 0
    combined: int = 0


@dataclass(frozen=True)
class Job(Tiling):
    world: World  # for the driver's device side
    tensors: Tensors
    half: Half
    workspace: int

    @cached_property
    def section_for(self) -> Callable[[int], int]:
        """The address of the section that this rank fills for a target."""
        topology, source, layout, data = self.topology, self.rank, self.layout, self.half.data

        def address(target: int) -> int:
            rank, local = topology.place(target)
            return data[rank] + layout.section(topology.section(source, rank, local))

        return cache(address)


def tile(inputs: Inputs, cores: int, ub_bytes: int, *, combining: bool) -> list[Tiling]:
    """The tiling of each rank that takes part."""
    attributes, topology, quantiser = inputs.attributes, inputs.topology, inputs.quantiser
    max_batch, top_k, record = inputs.max_batch, inputs.top_k, quantiser.record()
    full_mesh, slots = attributes.comm_alg == FULL_MESH, top_k + topology.shared_experts
    if full_mesh:
        row_stride = BLOCK * blocks_for(2 * quantiser.hidden)
        section_bytes = max_batch * BLOCK * record.blocks
    else:
        row_stride = align(2 * quantiser.hidden, BLOCK)
        section_bytes = max_batch * row_stride + align(max_batch * LABEL, BLOCK)
    sections = 0 if combining else attributes.ep_world_size * topology.experts_per_rank
    layout = HalfLayout(max_batch * slots * row_stride, section_bytes, sections)
    serial = combining or not full_mesh or takes_serial_path(topology, max_batch)
    return [
        Tiling(
            attributes=attributes,
            topology=topology,
            quantiser=quantiser,
            record=record,
            layout=layout,
            roles=assign_roles(cores, topology, rank, top_k, quantiser, serial=serial),
            rank=rank,
            batch=len(tensors["expert_ids"]),
            max_batch=max_batch,
            hidden=quantiser.hidden,
            top_k=top_k,
            slots=slots,
            fragments=topology.ranks * topology.local_experts(rank),
            mask_columns=tensors["x_active_mask"].shape[1] if "x_active_mask" in tensors else 0,
            weighted="expert_scales" in tensors,
            row_stride=row_stride,
            ub_bytes=ub_bytes // 32 * 32,
        )
        for rank, tensors in enumerate(inputs.tensors)
    ]
