"""The greenlets that run kernels. They are kept from launch to launch, as each new one maps a stack."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from greenlet import getcurrent, greenlet

from .sites import locate

if TYPE_CHECKING:
    from .vector_core import Core

_MOST_KEPT = 1024
_DEEPEST_KEPT = 150


class _Vacant(threading.local):
    """A greenlet belongs to the thread that made it."""

    def __init__(self) -> None:
        self.seats: list[Seat] = []


_vacant = _Vacant()


def _stack_is_deep() -> bool:
    """A greenlet starts at its maker's depth of recursion, and would pass that on to later kernels."""
    try:
        sys._getframe(_DEEPEST_KEPT)
    except ValueError:
        return False
    return True


class Seat(greenlet):
    """Runs one core's kernel, and then hands the scheduler's next event to the greenlet that took it."""

    _job: tuple[Core, Callable[..., object], tuple[Any, ...], int] | None = None
    _in_kernel = False
    _pool: list[Seat] | None = None

    @staticmethod
    def take(core: Core, kernel: Callable[..., object], args: tuple[Any, ...], launch_site: int) -> Seat:
        """The kernel starts at the first switch to the seat."""
        if seats := _vacant.seats:
            seat = seats.pop()
            seat.parent, seat.gr_context = getcurrent(), None
        else:
            seat = Seat(Seat._serve)
            seat._pool = None if _stack_is_deep() else seats
            seat.switch()  # started by another kernel, its stack would lie on top of that one's
        seat._job = core, kernel, args, launch_site
        return seat

    @staticmethod
    def _serve() -> None:
        # An idle seat holds no reference to itself: the collector cannot free a greenlet that has started.
        event = None
        while True:
            getcurrent().parent.switch(event)  # type: ignore[union-attr]
            event = getcurrent()._run_kernel()  # type: ignore[attr-defined]

    def _run_kernel(self) -> int:
        assert self._job
        core, kernel, args, launch_site = self._job
        self._in_kernel = True
        try:
            result = kernel(core, *args)
        except Exception as error:
            if hasattr(error, "add_note"):
                error.add_note(f"raised on {core.actor}, launched at {locate(launch_site)}")
            raise
        if result is not None and (hasattr(result, "send") or hasattr(result, "asend")):
            raise TypeError("a kernel is an ordinary function: one with `yield` or `async` would never run")
        event = core.finish()
        self._in_kernel = False
        return event

    def vacate(self) -> None:
        """Unwinds the kernel if it has not returned."""
        self._job = None
        if not self._in_kernel:
            if self and self._pool is not None and len(self._pool) < _MOST_KEPT:
                self._pool.append(self)
        elif self:
            with suppress(Exception):  # clean-up code of a kernel whose core no longer works
                self.throw()
