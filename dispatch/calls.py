"""The host's side of one call: check it, write its inputs, launch it on each rank, read its outputs."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np

from ..device_model import Core, Profile
from ..driver import SymmetricBuffer, World
from . import combining, double_plane, full_mesh
from .attributes import FULL_MESH
from .errors import InputError
from .flags import toggle_state
from .formats import Array
from .inputs import Inputs
from .memory import OutputMemory, TensorPool, Windows
from .quantise import PER_TOKEN
from .results import Output
from .stats import Stats
from .tiling import Job, Tensors, Tiling, tile
from .ub import check_ub_budget
from .wire import TRIPLE

Kernel = Callable[[Core, Job, Stats], None]
T = TypeVar("T")


def moe_kernel(core: Core, kernel: Kernel, status: int, jobs: list[Job], stats: Stats) -> None:
    kernel(core, jobs[toggle_state(core, status)], stats)


class Call(ABC, Generic[T]):
    combining: bool

    def __init__(self, inputs: Inputs, profile: Profile, cores: int, host_memory: OutputMemory) -> None:
        self._host_memory = host_memory
        self.attributes, self.topology, self.quantiser = inputs.attributes, inputs.topology, inputs.quantiser
        if self.attributes.comm_alg != FULL_MESH and not profile.sdma_remote_write:
            raise InputError(
                f"comm_alg {self.attributes.comm_alg!r} writes to peers by SDMA, which profile "
                f"{profile.name} cannot; use a2 or a3"
            )
        self.tilings = tile(inputs, cores, profile.ub_bytes, combining=self.combining)
        for tiling in self.tilings:
            check_ub_budget(tiling, combining=self.combining)
        self.buffers: dict[str, SymmetricBuffer] = {}

    @abstractmethod
    def kernel(self) -> Kernel: ...

    @abstractmethod
    def output_bytes(self, tiling: Tiling) -> dict[str, int]: ...

    @abstractmethod
    def output(self, pe: int, tiling: Tiling | None) -> T:
        """A rank that scale-down removed has no tiling, and gets empty outputs."""

    def write_inputs(self, tensors: list[dict[str, Array]], pool: TensorPool) -> None:
        sizes = self.output_bytes(self.tilings[0])
        for arrays in tensors:
            sizes |= {name: max(array.nbytes, sizes.get(name, 0)) for name, array in arrays.items()}
        self.buffers = {name: pool.take(name, size) for name, size in sizes.items()}
        for pe, arrays in zip(self.topology.pes, tensors, strict=True):
            for name, array in arrays.items():
                if array.size:
                    self.buffers[name][pe].write(array)

    def launch(self, world: World, windows: Windows, stats: Stats) -> None:
        """Each rank gets its own launch and arguments, and none waits for another."""
        tensors, halves = Tensors(**self.buffers), [windows.half(self.tilings[0], state) for state in (0, 1)]
        for pe, tiling in zip(self.topology.pes, self.tilings, strict=True):
            jobs = [
                Job(**vars(tiling), world=world, tensors=tensors, half=half, workspace=windows.workspace)
                for half in halves
            ]
            arguments = self.kernel(), windows.status, jobs, stats
            world.launch(moe_kernel, *arguments, cores=len(tiling.roles.everyone), pes=[pe], wait=False)

    def outputs(self) -> list[T]:
        tilings = dict(zip(self.topology.pes, self.tilings, strict=True))
        return [self.output(pe, tilings.get(pe)) for pe in range(self.attributes.ep_world_size)]

    def read(self, name: str, pe: int, dtype: Any, *shape: int) -> Array:
        raw = self._host_memory.take((name, pe), math.prod(shape) * np.dtype(dtype).itemsize)
        if raw.size:
            self.buffers[name][pe].read_into(raw)
        return np.ndarray(shape, dtype, raw)


class DispatchCall(Call[Output]):
    combining = False

    def kernel(self) -> Kernel:
        return full_mesh.dispatch if self.attributes.comm_alg == FULL_MESH else double_plane.dispatch

    @property
    def capacity(self) -> int:
        return self.topology.capacity(self.tilings[0].max_batch, self.tilings[0].top_k)

    def output_bytes(self, tiling: Tiling) -> dict[str, int]:
        experts, rows = self.topology.experts_per_rank, self.capacity
        return {
            "expand_x": rows * tiling.record.token_bytes,
            "dynamic_scales": rows * tiling.record.scale_bytes,
            "assist_info_for_combine": rows * TRIPLE,
            "expert_token_nums": 8 * experts,
            "ep_recv_counts": 4 * experts * self.topology.ranks,
            "expand_scales": 4 * rows,
        }

    def output(self, pe: int, tiling: Tiling | None) -> Output:
        quantiser, experts = self.quantiser, self.topology.local_experts(tiling.rank) if tiling else 0
        counts = self.read("ep_recv_counts", pe, np.int32, experts * self.topology.ranks)
        rows = (
            min(max(int(counts[-1]), 0), self.capacity) if tiling else 0
        )  # a broken kernel may write anything
        columns = quantiser.target.bytes_for(quantiser.hidden) // quantiser.target.dtype.itemsize
        scales = None
        if quantiser.scale_count:
            shape = (rows,) if quantiser.mode == PER_TOKEN else (rows, quantiser.scale_count)
            scales = self.read("dynamic_scales", pe, quantiser.scale_format.dtype, *shape)
        weighted = tiling is not None and tiling.receives_weights
        return Output(
            expand_x=self.read("expand_x", pe, quantiser.target.dtype, rows, columns),
            dynamic_scales=scales,
            assist_info_for_combine=self.read("assist_info_for_combine", pe, np.int32, rows, 3),
            expert_token_nums=self.read("expert_token_nums", pe, np.int64, experts),
            ep_recv_counts=counts,
            tp_recv_counts=None,
            expand_scales=self.read("expand_scales", pe, np.float32, rows) if weighted else None,
        )


class CombineCall(Call[Array]):
    combining = True

    def kernel(self) -> Kernel:
        return combining.combine

    def output_bytes(self, tiling: Tiling) -> dict[str, int]:
        return {"combined": tiling.max_batch * 2 * tiling.hidden}

    def output(self, pe: int, tiling: Tiling | None) -> Array:
        quantiser = self.quantiser
        return self.read(
            "combined", pe, quantiser.source.dtype, tiling.batch if tiling else 0, quantiser.hidden
        )
