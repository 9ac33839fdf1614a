"""The loop that runs a machine: it resumes kernels, does vector arithmetic and starts launches."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from greenlet import getcurrent, greenlet

from ._core import ffi, lib
from .actors import Actor
from .sites import locate
from .streams import Stream

if TYPE_CHECKING:
    from .machine import Machine
    from .vector_core import Core

_RESUME, _VECTOR, _LAUNCH_DONE, _CHOOSE = (
    lib.NEXT_RESUME,
    lib.NEXT_VECTOR,
    lib.NEXT_LAUNCH_DONE,
    lib.NEXT_CHOOSE,
)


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
        self.seats: dict[int, tuple[Core, greenlet]] = {}
        self.hub = getcurrent()
        self.running = False
        self._ready = ffi.new("int[]", 64)

    def stream(self, pe: int, number: int) -> Stream:
        if (pe, number) not in self.streams:
            self.streams[pe, number] = Stream(self._machine, pe, number)
        return self.streams[pe, number]

    def busy(self, streams: Iterable[Stream]) -> list[Stream]:
        lost = self._machine.faults.lost
        return [stream for stream in streams if stream.launches and stream.pe not in lost]

    def join(self, pe: int) -> None:
        """What a host access does first: it waits for that device's launches alone."""
        streams = [stream for number in range(lib.HOST_STREAM) if (stream := self.streams.get((pe, number)))]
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
            event = self._loop(awaited, drain)
            if event == lib.NEXT_IDLE and self.busy(awaited):
                machine.reporter.note_hang()
            elif not self.busy(self.streams.values()):
                lib.machine_audit_rings(machine.handle)
            if event == lib.NEXT_FAULT or self.busy(awaited):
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
        handle, seats, step = self._machine.handle, self.seats, lib.machine_run
        for stream in self.streams.values():
            stream.start()
        waiting = len(self.busy(awaited))
        if not waiting and not drain:
            return int(lib.NEXT_CONTINUE)
        event: int = step(handle)
        while True:
            kind = event & 7
            if kind == _RESUME:
                event = seats[event >> 3][1].switch() or step(handle)
            elif kind == _VECTOR:
                _compute(seats[event >> 3][0])
                event = step(handle)
            elif kind == _CHOOSE:
                event = self._choose()
            elif kind == _LAUNCH_DONE:
                stream = self.streams[Actor.of(event >> 3)[:2]]
                stream.end()
                stream.start()
                if not self.busy(awaited) and (not drain or self.busy(self.streams.values())):
                    return event
                event = step(handle)
            else:
                return event

    def _choose(self) -> int:
        handle, scheduler = self._machine.handle, self._machine.scheduler
        assert scheduler is not None
        while (count := lib.machine_ready(handle, self._ready, len(self._ready))) > len(self._ready):
            self._ready = ffi.new("int[]", 2 * count)
        task = scheduler.pick(ffi.unpack(self._ready, count))
        variants = lib.machine_variants(handle, task)
        variant = scheduler.draw(task, variants) if variants > 1 else 0
        if not 0 <= variant < variants:
            raise ValueError(f"the scheduler chose variant {variant} of task {task}, which has {variants}")
        return lib.machine_step(handle, task, variant)  # type: ignore[no-any-return]

    def sees_older(self, core: Core) -> bool:
        scheduler = self._machine.scheduler
        return scheduler is None or not scheduler.draw(core.actor.id * lib.LANES, 2)

    def give_up(self) -> None:
        """Drops every launch. Memory and queues stay as they are, so that they can be inspected."""
        for stream in self.streams.values():
            while stream.launches:
                stream.end()
        self._machine.host_barrier(list(self.streams.values()))
