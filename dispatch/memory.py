"""The memory that a group keeps from call to call: the windows that peers write, tensors and outputs."""

import weakref
from collections import defaultdict

import numpy as np

from ..driver import SymmetricBuffer, World
from .attributes import FULL_MESH
from .errors import InputError
from .formats import Array
from .tiling import Tiling
from .wire import (
    COUNT_SLOTS_BYTES,
    SLOT,
    STATE_WORD_STRIDE,
    STATE_WORDS,
    STATUS_BYTES,
    WORKSPACE_BYTES,
    Half,
    half_bytes,
)

_SMALLEST_REUSED = 1 << 20


class Windows:
    """All flags are down between calls, so an idle window can be replaced by a larger, zeroed one."""

    def __init__(self, world: World, ranks: int, window_bytes: int | None) -> None:
        self._world, self._ranks, self._fixed_bytes = world, ranks, window_bytes
        self.status = world.malloc(STATUS_BYTES, name="status", zero=True)
        self.workspace = world.malloc(WORKSPACE_BYTES, name="count_workspace", zero=True)
        self._grown: dict[str, tuple[SymmetricBuffer, int]] = {}

    def reserve(self, tiling: Tiling) -> None:
        """Make room for a call. No launch may be under way."""
        needed = tiling.layout.window_bytes(self._ranks)
        if self._fixed_bytes is not None and needed > self._fixed_bytes:
            raise InputError(
                f"the window has {self._fixed_bytes} bytes, but {tiling.max_batch} tokens per rank of hidden "
                f"size {tiling.hidden} need {needed}; raise window_bytes, or leave it out"
            )
        self._grow(_window_name(tiling), self._fixed_bytes or needed)
        if tiling.attributes.comm_alg != FULL_MESH:
            self._grow("ready_slots", 2 * SLOT * tiling.max_batch * max(tiling.layout.sections, tiling.slots))

    def _grow(self, name: str, size: int) -> None:
        old, old_size = self._grown.get(name, (None, 0))
        if size > old_size:
            self._grown[name] = allocate(self._world, name, size, zero=True), size
            if old is not None:
                self._world.free(old)

    def half(self, tiling: Tiling, state: int) -> Half:
        def on_each_rank(address: int) -> tuple[int, ...]:
            return tuple(self._world.address(address, pe) for pe in tiling.topology.pes)

        window, size = self._grown[_window_name(tiling)]
        data = window + state * half_bytes(size, self._ranks)
        ready, ready_size = self._grown.get("ready_slots", (None, 0))
        ready_slots = () if ready is None else on_each_rank(ready + state * ready_size // 2)
        return Half(
            data, on_each_rank(data), on_each_rank(self.status + state * COUNT_SLOTS_BYTES), ready_slots
        )

    def reset_states(self, cores: int) -> None:
        """Bring idle ranks into step again, after some have sat out calls."""
        for pe in range(self._ranks):
            self.status[pe].write(bytes(STATE_WORD_STRIDE * cores), STATE_WORDS)


def _window_name(tiling: Tiling) -> str:
    """Whole rows would overwrite the flag positions of the full mesh, so the two never share a window."""
    return "window" if tiling.attributes.comm_alg == FULL_MESH else "row_window"


def allocate(world: World, name: str, size: int, *, zero: bool = False) -> SymmetricBuffer:
    try:
        return world.malloc(size, name=name, zero=zero)
    except MemoryError as error:
        raise InputError(f"not enough device memory: {error}") from None


class TensorPool:
    """First touch of device memory is dear, so a finished call's tensors serve the next of the same shape."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._idle: defaultdict[str, list[tuple[SymmetricBuffer, int]]] = defaultdict(list)
        self._busy: list[tuple[str, SymmetricBuffer, int]] = []

    def take(self, name: str, size: int) -> SymmetricBuffer:
        """Exactly `size` bytes, so that an overrun is out of bounds."""
        idle, size = self._idle[name], max(size, 1)
        while idle and idle[-1][1] != size:
            self._world.free(idle.pop()[0])
        buffer = idle.pop()[0] if idle else allocate(self._world, name, size)
        self._busy.append((name, buffer, size))
        return buffer

    def release_all(self) -> None:
        for name, buffer, size in self._busy:
            self._idle[name].append((buffer, size))
        self._busy.clear()


class OutputMemory:
    """First touch of host memory is dear too, so an output's bytes are reused once all its views are gone."""

    def __init__(self) -> None:
        self._idle: dict[object, Array] = {}
        self._closed = False

    def take(self, key: object, size: int) -> Array:
        if size < _SMALLEST_REUSED:
            return np.empty(size, np.uint8)
        storage = self._idle.pop(key, None)
        if storage is None or not size <= len(storage) <= 2 * size:
            storage = np.empty(size + size // 8, np.uint8)  # the next routing may bring a few more rows
        lease = np.asarray(storage.data[:size])  # a view of `storage` itself would not keep this one alive
        weakref.finalize(lease, self._keep, key, storage)
        return lease

    def _keep(self, key: object, storage: Array) -> None:
        if not self._closed:
            self._idle[key] = storage

    def close(self) -> None:
        self._closed = True
        self._idle.clear()
