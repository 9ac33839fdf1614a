"""A vector core, as a kernel sees it."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable
from operator import index
from typing import TYPE_CHECKING, Any

from ._core import lib
from .actors import BARRIERS, EVENTS, PIPES, Actor
from .buffers import LocalBuffer, as_bytes
from .counters import Counters
from .footprints import Footprints
from .sites import caller_site

if TYPE_CHECKING:
    from .machine import Machine

# The frequent calls, spared a lookup each.
core_load, core_store, core_dcci, core_copy = lib.core_load, lib.core_store, lib.core_dcci, lib.core_copy
core_set_flag, core_wait_flag, core_sync = lib.core_set_flag, lib.core_wait_flag, lib.core_sync
core_vector, core_pipe_barrier, core_fence = lib.core_vector, lib.core_pipe_barrier, lib.core_fence
core_poll_begin, core_poll_wait, core_poll_value = (
    lib.core_poll_begin,
    lib.core_poll_wait,
    lib.core_poll_value,
)
core_poll_for, core_poll_accept = lib.core_poll_for, lib.core_poll_accept

_BARRIERS = {pipe: number for number, pipe in enumerate(BARRIERS)}
# Interned, so that a kernel's literal is matched by identity.
_EVENTS = {
    sys.intern(name): {id: number + id for id in range(lib.EVENT_IDS)} for name, number in EVENTS.items()
}
_REFUSALS = {
    lib.REFUSED_SHAPE: "a size, row count or stride is out of range: loads, stores and polls need at least "
    "one byte, nothing may be negative, and a copy's destination rows must not overlap",
    lib.REFUSED_DIRECTION: "a copy has this core's UB on at least one side; "
    "within global memory, stage through UB or use SDMA",
    lib.REFUSED_NEEDS_GM: "flushes, polls, flag reads and atomic adds work on global memory, not on UB",
    lib.REFUSED_ALIGNMENT: "an atomic add needs an address that is a multiple of its size",
}
_NEXT_BITS, _NEXT_MASK = 3, 7
_NEXT_RESUME, _NEXT_FAULT, _NEXT_REFUSED = lib.NEXT_RESUME, lib.NEXT_FAULT, lib.NEXT_REFUSED


def _no_event(event: str, id: int) -> ValueError:
    if event not in EVENTS:
        return ValueError(
            f"unknown event {event!r}; name two different pipes of {', '.join(PIPES)}, as in 'MTE2_V'"
        )
    return ValueError(f"an event id is 0 to {lib.EVENT_IDS - 1}, not {id!r}")


class Core:
    """Each call takes effect, and then the scheduler may let anything else run."""

    pe: int
    """The device."""
    index: int
    """The block index in this launch."""
    count: int
    """How many cores this launch has on the device."""
    ub: LocalBuffer
    site: int
    """While not 0, the call site of every operation. A library sets it once per call, to save time."""
    scratchpad: dict[Any, Any]
    """What libraries keep for this core until the launch ends."""

    def __init__(self, machine: Machine, actor: Actor, handle: Any) -> None:
        self.machine, self.actor, self.handle = machine, actor, handle
        self.pe, self.index, self.count, self.site = actor.pe, actor.number, 0, 0
        self.actor_id, arena = actor.id, machine.memory.arena
        self.ub = LocalBuffer.of(arena, lib.core_ub(handle), machine.profile.ub_bytes)
        self.scratchpad = {}
        self.vector_work: deque[tuple[Callable[..., Any], Any, tuple[Any, ...], int]] = deque()
        self._until: Callable[[bytes], Any] | None = None
        self._footprints = Footprints(self.ub)
        self.own_turn = _NEXT_RESUME | self.actor_id << _NEXT_BITS
        self._answer, self._runner = arena.bytes, machine.runner

    def __repr__(self) -> str:
        return f"<Core: {self.actor}>"

    def detach(self) -> None:
        """When the machine closes: a core that is kept must neither work nor keep the memory mapped."""
        self.handle = 0
        self._footprints.forget()
        self.ub.detach()

    def pause(self, event: int) -> None:
        """Hands a nonzero result of the C core to the scheduler, and returns when this core's turn comes."""
        runner = self._runner
        if event not in runner.seats:
            try:
                event = runner.settle(event)
            except BaseException as error:
                runner.hub.throw(type(error), error, error.__traceback__)  # not this kernel's to catch
            if event == self.own_turn:
                return
            if event not in runner.seats:
                if event & _NEXT_MASK == _NEXT_REFUSED:
                    raise self._refusal(event >> _NEXT_BITS)
                runner.hub.switch(event)
                return
        runner.seats[event].switch()

    def _refusal(self, reason: int) -> Exception:
        if reason != lib.REFUSED_NOT_RUNNING:
            return ValueError(_REFUSALS[reason])
        return RuntimeError(f"{self.actor} works only in its own kernel, not in a vector or poll function")

    def forget_work(self) -> None:
        """When its launch ends, finished or not."""
        self.vector_work.clear()
        self.scratchpad.clear()
        self._until = None

    def finish(self) -> int:
        """Called when the kernel returns. The result is the scheduler's next event."""
        return lib.core_finish(self.handle)  # type: ignore[no-any-return]

    @property
    def counters(self) -> Counters:
        return Counters.of(lib.core_counters(self.handle))

    def load(self, addr: int, n: int) -> bytes:
        """A scalar read; of global memory, through the data cache."""
        event = core_load(self.handle, self.site or caller_site(), addr, n)
        if not event:
            return self._answer[:n]  # type: ignore[no-any-return]
        data: bytes = self._answer[:n] if event & _NEXT_MASK < _NEXT_FAULT else b""
        self.pause(event)
        return data

    def store(self, addr: int, data: Any) -> None:
        """A scalar write; to global memory, into the data cache. Queue registers are not cached."""
        if type(data) is not bytes:
            data = bytes(as_bytes(data))
        if event := core_store(self.handle, self.site or caller_site(), addr, data, len(data)):
            self.pause(event)

    def atomic_add(self, addr: int, value: int, n: int = 4) -> None:
        """Adds to an n-byte counter in global memory, past the cache. The sum wraps."""
        value, n = index(value), index(n)
        if n not in (1, 2, 4, 8) or not -(1 << 8 * n - 1) <= value < 1 << 8 * n:
            raise ValueError(f"cannot add {value} to a counter of {n} bytes; counters have 1, 2, 4 or 8")
        if event := lib.core_atomic_add(self.handle, self.site or caller_site(), addr, value % (1 << 64), n):
            self.pause(event)

    def dcci(self, addr: int, n: int = 1) -> None:
        """Cleans and invalidates the lines that hold these bytes."""
        if event := core_dcci(self.handle, self.site or caller_site(), addr, n):
            self.pause(event)

    def dcci_all(self) -> None:
        if event := lib.core_dcci_all(self.handle, self.site or caller_site()):
            self.pause(event)

    def copy(
        self,
        dst: int,
        src: int,
        n: int,
        rows: int = 1,
        dst_stride: int | None = None,
        src_stride: int | None = None,
        flags: bool = False,
    ) -> None:
        """Copies `rows` pieces of n bytes: global memory to UB on MTE2, back on MTE3, within UB on V.

        Strides run from start to start and default to n. `flags=True` declares a read of flags.
        """
        dst_stride = n if dst_stride is None else dst_stride
        src_stride = n if src_stride is None else src_stride
        site = self.site or caller_site()
        if event := core_copy(self.handle, site, dst, src, n, rows, dst_stride, src_stride, flags):
            self.pause(event)

    def vector(self, fn: Callable[..., Any], out: Any, *ins: Any) -> None:
        """Queues `out[...] = fn(*ins)` on pipe V. Operands are views of UB; inputs may also be scalars."""
        footprints = self._footprints
        spans = footprints.known.get(id(out)) or footprints.measure(out, is_output=True)
        output_bytes = len(spans)
        for operand in ins:
            spans += footprints.known.get(id(operand)) or footprints.measure(operand)
        site = self.site or caller_site()
        event = core_vector(self.handle, site, spans, output_bytes, len(spans))
        if event & _NEXT_MASK != _NEXT_REFUSED:
            self.vector_work.append((fn, out, ins, site))
        if event:
            self.pause(event)

    def set_flag(self, event: str, id: int = 0) -> None:
        """For "X_Y": fires when pipe X has finished its earlier work."""
        try:
            number = _EVENTS[event][id]
        except KeyError:
            raise _no_event(event, id) from None
        if result := core_set_flag(self.handle, self.site or caller_site(), number):
            self.pause(result)

    def wait_flag(self, event: str, id: int = 0) -> None:
        """For "X_Y": holds up pipe Y until the event fires. Only a wait on S blocks the kernel's code."""
        try:
            number = _EVENTS[event][id]
        except KeyError:
            raise _no_event(event, id) from None
        if result := core_wait_flag(self.handle, self.site or caller_site(), number):
            self.pause(result)

    def sync(self, event: str, id: int = 0) -> None:
        """A set and its wait."""
        try:
            number = _EVENTS[event][id]
        except KeyError:
            raise _no_event(event, id) from None
        if result := core_sync(self.handle, self.site or caller_site(), number):
            self.pause(result)

    def pipe_barrier(self, pipe: str = "ALL") -> None:
        """Orders one pipe's later work after its earlier work. "ALL" drains every pipe and blocks."""
        try:
            number = _BARRIERS[pipe]
        except KeyError:
            raise ValueError(f"unknown pipe {pipe!r}; choose from {', '.join(_BARRIERS)}") from None
        if event := core_pipe_barrier(self.handle, self.site or caller_site(), number):
            self.pause(event)

    def fence(self) -> None:
        """DSB: blocks until earlier flushes, and copies that a barrier follows, have landed."""
        if event := core_fence(self.handle, self.site or caller_site()):
            self.pause(event)

    def sync_all(self) -> None:
        """Drains the pipes and meets the launch's other cores on this device. It flushes nothing."""
        if event := lib.core_sync_all(self.handle, self.site or caller_site()):
            self.pause(event)

    def poll(self, addr: int, n: int, until: Callable[[bytes], Any] | bytes, *, exact: bool = False) -> bytes:
        """Waits until `until(bytes)` holds for a flag in global memory, read past the cache.

        It returns, and counts as having seen, the oldest such value that it could still have seen.
        `until` is called several times, so it should have no side effect. It may also be the n bytes to wait
        for, which is faster. `exact` says that only one value will do, so a write of another that does not
        follow this poll is a race.
        """
        handle = self.handle
        if isinstance(until, bytes) and len(until) != n:
            raise ValueError(f"a poll of {n} bytes can never see the {len(until)} bytes given")
        if event := core_poll_begin(handle, self.site or caller_site(), addr, n):
            self.pause(event)  # does not return
        if exact:
            lib.core_poll_exact(handle)
        if not isinstance(until, bytes):
            return self._poll_until(n, until)
        while (event := core_poll_for(handle, until)) < 0:
            self._until = until.__eq__
            self.pause(-event)
        if event:
            self.pause(event)
        return until

    def _poll_until(self, n: int, until: Callable[[bytes], Any]) -> bytes:
        handle, answer = self.handle, self._answer
        try:
            core_poll_value(handle, 0)
            while not until(seen := answer[:n]):
                self._until = until
                if event := core_poll_wait(handle):
                    self.pause(event)
                core_poll_value(handle, 0)
            age = lib.core_poll_ages(handle)
            while age:
                core_poll_value(handle, age)
                if until(older := answer[:n]) and (older == seen or self._runner.sees_older(self)):
                    seen = older
                    break
                age -= 1
        except Exception:
            core_poll_accept(handle, -1)
            raise
        if event := core_poll_accept(handle, age):
            self.pause(event)
        return seen  # type: ignore[no-any-return]

    def missed_value(self, n: int) -> bytes | None:
        """At a hang in `poll`: a value that would have ended the wait, but was overwritten first."""
        for age in range(1, lib.core_poll_ages(self.handle) + 1 if self._until else 0):
            core_poll_value(self.handle, age)
            if self._until and self._until(value := bytes(self._answer[:n])):
                return value
        return None
