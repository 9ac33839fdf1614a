"""Puts, gets and flag writes by the core's own DMA pipes, staged through a scratch area of UB."""

from typing import NamedTuple

from ..device_model import Core
from ..device_model.buffers import as_bytes
from ..device_model.sites import caller_site
from .sdma import check_size

_BLOCK = 512
_WORD_AREA = 32
LEAST_SCRATCH_BYTES = 2 * _WORD_AREA


class Scratch(NamedTuple):
    """The part of UB, and the event id, that the driver may use."""

    offset: int
    size: int
    event_id: int

    def checked(self, ub_bytes: int) -> "Scratch":
        if self.size < LEAST_SCRATCH_BYTES or not 0 <= self.offset <= ub_bytes - self.size:
            raise ValueError(
                f"a scratch area of {self.size} bytes at UB offset {self.offset} will not do: "
                f"it needs at least {LEAST_SCRATCH_BYTES} bytes within the {ub_bytes} of UB"
            )
        return self


class Mte:
    """Calls return once their copies are issued. Only `quiet` tells that they have ended."""

    def __init__(self, core: Core, scratch: Scratch) -> None:
        self._core, self._on, self._event = core, core.machine.memory.on, scratch.event_id
        self._word = core.ub + scratch.offset
        self._stage, self._stage_bytes = self._word + _WORD_AREA, scratch.size - _WORD_AREA

    def _copy(self, dst: int, src: int, n: int) -> None:
        core = self._core
        check_size(n, core)
        # Whole blocks keep every piece of an aligned transfer aligned.
        piece = (
            self._stage_bytes - self._stage_bytes % _BLOCK
            if n > self._stage_bytes >= _BLOCK
            else self._stage_bytes
        )
        for at in range(0, n, piece):
            size = min(n - at, piece)
            core.sync("MTE3_MTE2", self._event)  # the previous piece has left the stage
            core.copy(self._stage, src + at, size)
            core.sync("MTE2_MTE3", self._event)  # this piece has arrived in it
            core.copy(dst + at, self._stage, size)

    def put_nbi(self, dst: int, src: int, n: int, pe: int) -> None:
        """Starts copying n bytes from this PE's `src` to `dst` on `pe`."""
        self._copy(self._on(pe, dst), self._on(self._core.pe, src), n)

    def get_nbi(self, dst: int, src: int, n: int, pe: int) -> None:
        """Starts copying n bytes from `src` on `pe` to this PE's `dst`."""
        self._copy(self._on(self._core.pe, dst), self._on(pe, src), n)

    def put_word(self, dst: int, data: bytes, pe: int) -> None:
        """Writes up to 32 bytes past the cache, so that neighbours in the same line are safe."""
        core, target, data = self._core, self._on(pe, dst), bytes(as_bytes(data))
        if not 0 < len(data) <= _WORD_AREA:
            raise ValueError(f"a word has 1 to {_WORD_AREA} bytes, not {len(data)}")
        outer = core.site
        core.site = outer or caller_site()
        try:
            core.store(self._word, data)
            core.sync("S_MTE3", self._event)  # a scalar write to UB is not ordered before a copy by itself
            core.copy(target, self._word, len(data))
            core.sync("MTE3_S", self._event)  # the next call stores to the same word
            if core.machine.profile.remote_write_needs_fence:
                core.fence()  # the next call may write the same word
        finally:
            core.site = outer

    def quiet(self) -> None:
        self._core.pipe_barrier()
        self._core.fence()  # sources disagree on whether a drained pipe has reached the peer
