"""The model of one node: its devices, and what the host can do with them."""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Callable, Iterable
from types import TracebackType
from typing import TYPE_CHECKING, Any

from . import profiles
from ._core import ffi, lib
from .address_space import MOST_DEVICES, device_map
from .buffers import Buffer
from .counters import Counters
from .faults import Faults
from .findings import Finding
from .memory import Memory
from .queues import Queue
from .reporter import Reporter
from .runner import Runner
from .scheduling import RoutineScheduler, Scheduler, supervisors
from .sites import caller_site
from .streams import Stream
from .vector_core import Core

if TYPE_CHECKING:
    from .files import FileName
    from .timeline import Costs, Timeline
    from .timeline.recording import Recording


@functools.lru_cache(maxsize=64)
def _config(profile: profiles.Profile, devices: int) -> Any:
    values = vars(profile) | device_map(profile, devices)._asdict()
    values |= {"devices": devices, "generation": int(profile.generation[1])}
    return ffi.new("Config *", {name: values.get(name, 0) for name, _ in ffi.typeof("Config").fields})


def _free(handle: Any, arena: object) -> None:
    """Takes the arena only to keep it mapped until the core has cleaned up in it."""
    lib.machine_free(handle)


def _wait_for_notify(core: Core, notify_id: int, site: int) -> None:
    if event := lib.core_wait_notify(core.handle, site, notify_id):
        core.pause(event)


class Machine:
    """`seed` fixes the schedule. `check=False` turns off the ordering checks; bounds and hangs remain.

    `trace=True` records the run for `timeline()`. A file name also writes its trace there on closing.
    """

    core_class: type[Core] = Core
    """What kernels get. Tools that intercept operations replace it before the first launch."""

    def __init__(
        self,
        profile: str | profiles.Profile = "a3",
        devices: int = 1,
        *,
        seed: int = 0,
        check: bool = True,
        trace: bool | FileName | None = None,
    ) -> None:
        self.profile = profiles.profile(profile)
        self.devices, self.seed, self.check = operator.index(devices), operator.index(seed), bool(check)
        if not 1 <= self.devices <= MOST_DEVICES:
            raise ValueError(f"a machine has 1 to {MOST_DEVICES} devices, not {devices}")
        self.memory = Memory(self)
        config, arena = _config(self.profile, self.devices), self.memory.arena
        self._handle = lib.machine_new(
            config, arena.base, arena.bytes_at, arena.ready_at, self.seed % (1 << 64), self.check
        )
        if not self._handle:
            raise MemoryError("the host has no memory for another machine")
        self._finalizer = weakref.finalize(self, _free, self._handle, arena)
        self._finalizer.atexit = False
        self._port = lib.machine_port(self._handle)
        self.services: dict[str, Any] = {}
        """What the layers above keep with this machine, such as the driver's workspace."""
        self.faults, self.runner, self.reporter = Faults(self), Runner(self), Reporter(self)
        self._recording: Recording | None = None
        if trace:
            from .timeline import recording  # only a traced run loads it

            self._recording = recording.Recording(self, None if trace is True else trace)
        self._supervisors = supervisors.get()
        for supervisor in self._supervisors:
            supervisor.opened(self)

    def __repr__(self) -> str:
        return f"<Machine: {self.devices} x {self.profile.name}, seed {self.seed}>"

    @property
    def closed(self) -> bool:
        return self._handle is None

    @property
    def handle(self) -> Any:
        """The machine in the C core."""
        if self._handle is None:
            raise RuntimeError("this machine is closed")
        return self._handle

    @property
    def port(self) -> Any:
        return self.handle and self._port

    def host_handle(self) -> Any:
        if self.runner.running:
            raise RuntimeError("this is a host call; a kernel reaches memory only through its core")
        return self.handle

    def checked_pe(self, pe: int) -> int:
        if not 0 <= operator.index(pe) < self.devices:
            raise ValueError(f"PE {pe} does not exist; this machine has PEs 0 to {self.devices - 1}")
        return int(pe)

    @property
    def scheduler(self) -> Scheduler | None:
        """Who makes the run's choices. None is the walk that `seed` fixes."""
        return self.runner.scheduler

    @scheduler.setter
    def scheduler(self, scheduler: Scheduler | None) -> None:
        self.host_handle()
        self.runner.scheduler = scheduler
        self._port.external_scheduler = scheduler is not None
        self._port.routine = scheduler.routine if isinstance(scheduler, RoutineScheduler) else ffi.NULL

    def limit_operations(self, limit: int) -> None:
        """Ends the run with a `hang` finding once the machine has made this many operations in all."""
        self.port.step_limit = limit

    @property
    def findings(self) -> list[Finding]:
        """All errors, warnings and notes so far, causes first."""
        return self.reporter.findings()

    @property
    def counters(self) -> Counters:
        return Counters.of(lib.machine_counters(self.handle))

    def timeline(self, costs: Costs | None = None) -> Timeline:
        """Estimated time, usage and advice for the run so far. It also works once the machine is closed."""
        if self._recording is None:
            raise RuntimeError("this run was not recorded; open it with trace=True or trace=FILE")
        return self._recording.timeline(costs)

    def queue(self, pe: int = 0, channel: int = 0) -> Queue:
        queue = Queue(self, pe, channel)
        lib.queue_open_for_host(self.handle, pe, channel)
        return queue

    def notify(self, pe: int, notify_id: int) -> int:
        """A notify's present value. Looking at it orders nothing."""
        return int(lib.notify_value(self.handle, self.checked_pe(pe), notify_id))

    def malloc(self, size: int, *, pe: int = 0, name: str | None = None, zero: bool = False) -> Buffer:
        """Memory on one device. Unless `zero` is set it is poisoned, and reading it first is a finding."""
        return self.memory.allocate(size, [self.checked_pe(pe)], name, zero)[0]

    def free(self, buffer: Buffer) -> None:
        self.memory.free(buffer)

    def read(self, address: int, n: int) -> bytes:
        return bytes(self.memory.read(address, n))

    def write(self, address: int, data: Any) -> None:
        self.memory.write(address, data)

    def _chosen(self, pes: Iterable[int] | None) -> list[int]:
        if isinstance(pes, int):
            raise TypeError(f"pes lists the PEs, as in pes=[0] or pes=range({pes})")
        chosen = list(range(self.devices)) if pes is None else [self.checked_pe(pe) for pe in pes]
        if len(set(chosen)) < len(chosen):
            raise ValueError(f"pes names a PE twice: {chosen}")
        return chosen

    def launch(
        self,
        kernel: Callable[..., object],
        *args: Any,
        cores: int = 1,
        pes: Iterable[int] | None = None,
        stream: int = 0,
        wait: bool = True,
    ) -> None:
        """Queues `kernel(core, *args)` for `cores` cores of each PE, behind that stream's earlier launches.

        With `wait` it runs them, and orders them before all that the host does next. Errors raise `Hazard`.
        """
        self.host_handle()
        if not callable(kernel):
            raise TypeError(f"a kernel is a function of a core, not {type(kernel).__name__}")
        if not 1 <= operator.index(cores) <= self.profile.cores:
            raise ValueError(
                f"a launch on {self.profile.name} has 1 to {self.profile.cores} cores, not {cores}"
            )
        if not 0 <= operator.index(stream) < lib.HOST_STREAM:
            raise ValueError(f"a device has streams 0 to {lib.HOST_STREAM - 1}, not {stream}")
        streams, site = [self.runner.stream(pe, stream) for pe in self._chosen(pes)], caller_site()
        for chosen in streams:
            chosen.enqueue(kernel, args, cores, site)
        if wait:
            self._wait(streams, drain=self.check)

    def wait_notify(
        self, notify_id: int, *, pes: Iterable[int] | None = None, stream: int = 0, wait: bool = True
    ) -> None:
        """Holds up a stream until its device's notify is recorded, and resets the notify."""
        if not 0 <= notify_id < 1 << 17:
            raise ValueError(f"a notify id has at most 17 bits, not {notify_id}")
        self.launch(_wait_for_notify, notify_id, caller_site(), pes=pes, stream=stream, wait=wait)

    def synchronize(self, pes: Iterable[int] | None = None) -> None:
        """Waits for all launches of these PEs. It does not stand in for a quiet."""
        chosen = set(self._chosen(pes))
        self._wait(
            [stream for stream in self.runner.streams.values() if stream.pe in chosen], drain=self.check
        )

    def run(self) -> None:
        """Runs until all is idle. It sees doorbells that were rung through a raw pointer."""
        self._wait(list(self.runner.streams.values()), drain=True)

    def _wait(self, streams: list[Stream], drain: bool) -> None:
        # When checking, queues run on, so that a bad entry is reported whether or not anyone waits for it.
        self.host_handle()
        try:
            self.runner.run(streams, drain)
        finally:
            self.host_barrier(streams)

    def host_barrier(self, streams: list[Stream]) -> None:
        for stream in streams:
            lib.host_join(self._handle, stream.handle)
        lib.host_barrier(self._handle, [stream.pe for stream in streams], len(streams))

    def finish(self) -> None:
        """Runs what is queued, and reports the SDMA writes that nothing has waited for."""
        self.run()
        lib.machine_audit_completions(self.handle)

    def close(self, *, finish: bool = True) -> None:
        """Frees the machine. With `finish`, queued launches run first, and their errors raise."""
        if self.closed:
            return
        self.host_handle()
        try:
            if finish:
                self.finish()
        finally:
            self._release()

    def _release(self) -> None:
        try:
            if any(stream.launches for stream in self.runner.streams.values()):
                self.runner.give_up()
            for supervisor in self._supervisors:
                supervisor.closing(self)
            self.reporter.findings()
            if self._recording:
                self._recording.finish()
        finally:
            self.runner.close()
            self.services.clear()
            self._handle = None
            self._finalizer()
            self.memory.close()

    def __enter__(self) -> Machine:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.close(finish=kind is None)
