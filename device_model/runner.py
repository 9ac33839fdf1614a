"""The loop that runs a machine: it resumes kernels, does vector arithmetic and starts launches."""

from __future__ import annotations

from bisect import insort
from collections.abc import Iterable
from typing import TYPE_CHECKING

from greenlet import getcurrent

from ._core import lib
from .sites import locate
from .streams import Stream

if TYPE_CHECKING:
    from .machine import Machine
    from .scheduling import Scheduler
    from .seats import Seat
    from .vector_core import Core

_VECTOR, _LAUNCH_DONE, _CHOOSE = lib.NEXT_VECTOR, lib.NEXT_LAUNCH_DONE, lib.NEXT_CHOOSE
_RUN_AGAIN = lib.NEXT_RUN_AGAIN
_run, _step_task = lib.machine_run, lib.machine_step


def _compute(core: Core) -> None:
    fn, out, ins, site = core.vector_work.popleft()
    try:
        result = fn(*ins)
        if result is None:
            raise TypeError(
                "a vector function returns its result, as in out[...] = fn(*ins); this one gave None"
            )
        out[...] = result
    except Exception as error:
        raise RuntimeError(
            f"the vector operation at {locate(site)} failed on {core.actor}: {error}"
        ) from error


class Runner:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self.streams: dict[tuple[int, int], Stream] = {}
        self._streams_of: dict[int, list[Stream]] = {}
        self.cores: dict[int, Core] = {}
        self.seats: dict[int, Seat] = {}
        """Of the launches that have started, by the event that resumes each."""
        self.hub = getcurrent()
        self.running = False
        self.scheduler: Scheduler | None = None
        self._handle, self._ready = machine.handle, machine.memory.arena.ready

    def stream(self, pe: int, number: int) -> Stream:
        if (pe, number) not in self.streams:
            self.streams[pe, number] = stream = Stream(self._machine, pe, number)
            insort(self._streams_of.setdefault(pe, []), stream, key=lambda stream: stream.number)
        return self.streams[pe, number]

    def busy(self, streams: Iterable[Stream]) -> bool:
        for stream in streams:  # noqa: SIM110 - any() takes three times as long
            if stream.launches and stream.pe not in self._machine.faults.lost:
                return True
        return False

    def join(self, pe: int) -> None:
        """What a host access does first: it waits for that device's launches alone."""
        if not (streams := self._streams_of.get(pe)):
            return
        if self.busy(streams):
            self.run(streams, drain=False)
        for stream in streams:
            lib.host_join(self._machine.host_handle(), stream.handle)

    def run(self, awaited: list[Stream], drain: bool) -> None:
        """Runs until these streams are empty. With `drain`, queues then run on if no launch is left."""
        machine = self._machine
        machine.host_handle()
        self.hub, self.running = getcurrent(), True
        try:
            event, unfinished = self._loop(awaited, drain), self.busy(awaited)
            if event == lib.NEXT_IDLE and unfinished:
                machine.reporter.note_hang()
            elif not self.busy(self.streams.values()):
                lib.machine_audit_rings(self._handle)
            if event == lib.NEXT_FAULT or unfinished:
                self.give_up()
        except BaseException as error:
            self.give_up()
            if isinstance(error, Exception):
                machine.reporter.raise_errors(symptom=error)
            raise
        finally:
            self.running = False
        machine.reporter.raise_errors()

    def _loop(self, awaited: list[Stream], drain: bool) -> int:
        handle, seats = self._handle, self.seats
        for stream in self.streams.values():
            stream.start()
        if not drain and not self.busy(awaited):
            return int(lib.NEXT_CONTINUE)
        event = self.settle(_run(handle))
        while True:
            if event in seats:
                event = self.settle(seats[event].switch())
            elif event & 7 == _LAUNCH_DONE:
                stream = self.streams[self.cores[event >> 3].actor[:2]]
                stream.end()
                stream.start()
                if not self.busy(awaited) and (not drain or self.busy(self.streams.values())):
                    return event
                event = self.settle(_run(handle))
            else:
                return event

    def settle(self, event: int) -> int:
        """Does vector arithmetic and asks the scheduler, which need no change of greenlet."""
        while event not in self.seats:
            if event & 7 == _CHOOSE:
                task = self.scheduler.pick(self._ready[: event >> 3].tolist())  # type: ignore[union-attr]
                event = _step_task(self._handle, task, -1)
                if event < 0:
                    event = self._step_variant(task, -event)
            elif event & 7 == _VECTOR:
                _compute(self.cores[event >> 3])
                event = _run(self._handle)
            elif event == _RUN_AGAIN:
                event = _run(self._handle)
            else:
                break
        return event

    def _step_variant(self, task: int, variants: int) -> int:
        assert self.scheduler is not None
        variant = self.scheduler.draw(task, variants) if variants > 1 else 0
        if variant < 0 or (event := _step_task(self._handle, task, variant)) < 0:
            raise ValueError(f"the scheduler chose variant {variant} of task {task}, which cannot move so")
        return int(event)

    def sees_older(self, core: Core) -> bool:
        return self.scheduler is None or not self.scheduler.draw(core.actor_id * lib.LANES, 2)

    def give_up(self) -> None:
        """Drops every launch. Memory and queues stay as they are, so that they can be inspected."""
        for stream in self.streams.values():
            while stream.launches:
                stream.end()
        self._machine.host_barrier(list(self.streams.values()))

    def close(self) -> None:
        for core in self.cores.values():
            core.detach()
        for known in (self.cores, self.streams, self._streams_of):
            known.clear()
