"""A core's view of the other PEs: transfers that pick their engine, signals and a barrier."""

from __future__ import annotations

import operator
import struct
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal

from ..device_model import Core
from . import workspace

if TYPE_CHECKING:
    from .mte import Mte
    from .sdma import Sdma
    from .world import World

SDMA_FROM_BYTES = 2 << 20
_COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    ">": operator.gt,
    "<=": operator.le,
    "<": operator.lt,
}
_WORDS = {4: struct.Struct("<i"), 8: struct.Struct("<q")}
_COUNTER_BYTES = 8


def _signed(word: bytes) -> int:
    value: int = _WORDS[len(word)].unpack(word)[0]
    return value


def _word(value: int, n: int) -> bytes:
    try:
        return _WORDS[operator.index(n)].pack(operator.index(value))
    except (KeyError, struct.error):
        raise ValueError(f"a signal is a signed number of 4 or 8 bytes; {value} is not one of {n}") from None


class Shmem:
    """As in SHMEM, a signal does not wait for earlier transfers: put, quiet, and then signal."""

    def __init__(self, world: World, core: Core, quiet_channels: Callable[[Core], None]) -> None:
        self._world, self._core, self._quiet_channels = world, core, quiet_channels
        self._has_channel = core.index < world.profile.channels

    def _engine(self, n: int, writes_remotely: bool) -> Sdma | Mte:
        allowed = self._has_channel and (self._world.profile.sdma_remote_write or not writes_remotely)
        return (self._world.sdma if allowed and n >= SDMA_FROM_BYTES else self._world.mte)(self._core)

    def put_nbi(self, dst: int, src: int, n: int, pe: int) -> None:
        """By SDMA from 2 MiB, where the profile allows it, and otherwise by MTE."""
        self._engine(n, writes_remotely=pe != self._core.pe).put_nbi(dst, src, n, pe)

    def get_nbi(self, dst: int, src: int, n: int, pe: int) -> None:
        self._engine(n, writes_remotely=False).get_nbi(dst, src, n, pe)

    def quiet(self) -> None:
        """Waits for MTE, and for each channel that this core has rung since that channel's last quiet."""
        self._world.mte(self._core).quiet()
        self._quiet_channels(self._core)

    def signal(self, addr: int, value: int, pe: int, op: Literal["set", "add"] = "set", n: int = 4) -> None:
        """Sets, or atomically adds to, the signed n-byte word at `addr` on `pe`."""
        word = _word(value, n)
        if op == "set":
            self._world.mte(self._core).put_word(addr, word, pe)
        elif op == "add":
            self._core.atomic_add(self._world.address(addr, pe), value, n)
        else:
            raise ValueError(f"a signal's op is 'set' or 'add', not {op!r}")

    def wait(self, addr: int, compare: str, value: int, n: int = 4) -> int:
        """Blocks until this PE's word compares so with `value`, as in `wait(flag, ">=", 3)`. Returns it."""
        if compare not in _COMPARISONS:
            raise ValueError(f"unknown comparison {compare!r}; choose from {' '.join(_COMPARISONS)}")
        holds, wanted = _COMPARISONS[compare], _word(value, n)
        if compare == "==":
            return _signed(self._core.poll(addr, n, wanted, exact=True))
        return _signed(self._core.poll(addr, n, lambda word: holds(_signed(word), value)))

    def barrier_all(self) -> None:
        """Every core of the launch on every PE meets here. It drains pipes, but no SDMA queue or cache."""
        core, world = self._core, self._world
        world.mte(core).quiet()
        core.sync_all()  # core 0 speaks for its PE
        if core.index == 0:
            arrivals, rounds = (
                world.workspace + at for at in (workspace.BARRIER_ARRIVALS_AT, workspace.BARRIER_ROUND_AT)
            )
            # Both counters only rise, so nothing left from an earlier barrier can end this one.
            expected = _signed(core.load(rounds, _COUNTER_BYTES)) + world.pes
            core.store(rounds, _word(expected, _COUNTER_BYTES))
            core.dcci(rounds)  # the next barrier may run on another stream's cores
            for pe in range(world.pes):
                self.signal(arrivals, 1, pe, "add", _COUNTER_BYTES)
            self.wait(arrivals, ">=", expected, _COUNTER_BYTES)
        core.sync_all()  # and tells the others
