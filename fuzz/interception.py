"""Sees every sync operation of a kernel by its call site, and leaves chosen ones out."""

from __future__ import annotations

import functools
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from sys import _getframe
from typing import Any, NamedTuple

from .. import driver
from ..device_model import Core, Finding, Machine, supervised
from ..device_model.actors import Actor
from ..device_model.sites import hide_frames, locate
from .verdicts import cause_of

_NATIVE = f"{driver.__name__}.native"
_DRIVER_SYNCS = (
    *((owner, "quiet") for owner in (driver.Sdma, driver.Mte, driver.Shmem)),
    (driver.Shmem, "barrier_all"),
    (driver.Channel, "flush"),
)

hide_frames(__name__)


class Site(NamedTuple):
    """A call that can be left out. An event pair goes by the line of its wait."""

    file: str
    line: int
    call: str


class Census:
    """How often each site was reached, and the sites of the sets that each wait took."""

    def __init__(self) -> None:
        self.calls: Counter[Site] = Counter()
        self.sets: defaultdict[Site, set[Site]] = defaultdict(set)
        self.steps = 0
        """The length of the longest run."""
        self.harmless: dict[str, Finding] = {}
        """By cause, the races that are only notes, as they wrote bytes that were there already."""


class _Core(Core):
    removed: Collection[Site]
    census: Census

    def __init__(self, machine: Machine, actor: Actor, handle: Any) -> None:
        super().__init__(machine, actor, handle)
        self._sets: defaultdict[tuple[str, int], deque[Site]] = defaultdict(deque)
        self._waits: defaultdict[tuple[str, int], deque[Site]] = defaultdict(deque)
        self._owed: Counter[tuple[str, int]] = Counter()

    def site_of(self, call: str) -> Site:
        """Our caller's caller; for a C++ kernel, the line that the driver pinned."""
        frame = _getframe(2)
        if self.site and frame.f_globals["__name__"].startswith(_NATIVE):
            location = locate(self.site)
            return Site(location.file, location.line, call)
        return Site(frame.f_code.co_filename, frame.f_lineno, call)

    def keeps(self, site: Site) -> bool:
        self.census.calls[site] += 1
        return site not in self.removed

    def _pair(self, event: tuple[str, int]) -> None:
        if self._sets[event] and self._waits[event]:
            self.census.sets[self._waits[event].popleft()].add(self._sets[event].popleft())

    # When a set is issued, nobody knows yet which wait will take it. So to remove a pair we keep the set,
    # which orders nothing by itself, and put off its wait to where it adds no order either: to just before
    # the next wait on the same event, whose own set fires later, or to the end of the kernel.
    def _settle(self, event: tuple[str, int]) -> None:
        for _ in range(self._owed.pop(event, 0)):
            super().wait_flag(*event)

    def finish(self) -> int:
        for event in list(self._owed):
            self._settle(event)
        return super().finish()

    def set_flag(self, event: str, id: int = 0) -> None:
        self._sets[event, id].append(self.site_of(f'set_flag("{event}")'))
        self._pair((event, id))
        super().set_flag(event, id)

    def wait_flag(self, event: str, id: int = 0) -> None:
        self._waits[event, id].append(site := self.site_of(f'wait_flag("{event}")'))
        self._pair((event, id))
        if self.keeps(site):
            self._settle((event, id))
            super().wait_flag(event, id)
        else:
            self._owed[event, id] += 1

    def sync(self, event: str, id: int = 0) -> None:
        if self.keeps(self.site_of(f'sync("{event}")')):
            self._settle((event, id))
            super().sync(event, id)

    def pipe_barrier(self, pipe: str = "ALL") -> None:
        if self.keeps(self.site_of(f'pipe_barrier("{pipe}")')):
            super().pipe_barrier(pipe)

    def fence(self) -> None:
        if self.keeps(self.site_of("fence()")):
            super().fence()

    def sync_all(self) -> None:
        if self.keeps(self.site_of("sync_all()")):
            super().sync_all()

    def dcci(self, addr: int, n: int = 1) -> None:
        if self.keeps(self.site_of("dcci()")):
            super().dcci(addr, n)

    def dcci_all(self) -> None:
        if self.keeps(self.site_of("dcci_all()")):
            super().dcci_all()


class _Supervisor:
    def __init__(self, removed: Collection[Site], census: Census) -> None:
        self._census = census
        self._core_class = type("Core", (_Core,), {"removed": removed, "census": census})

    def opened(self, machine: Machine) -> None:
        machine.core_class = self._core_class

    def closing(self, machine: Machine) -> None:
        self._census.steps = max(self._census.steps, machine.port.steps)
        for finding in machine.findings:
            if (finding.kind, finding.severity) == ("race", "note"):
                self._census.harmless.setdefault(cause_of([finding]), finding)


def _removable(method: Callable[..., None], call: str) -> Callable[..., None]:
    @functools.wraps(method)
    def intercepted(self: Any, *args: Any, **options: Any) -> None:
        core = self._core
        if not isinstance(core, _Core) or core.keeps(core.site_of(call)):
            method(self, *args, **options)

    return intercepted


@contextmanager
def intercepting(removed: Collection[Site] = ()) -> Iterator[Census]:
    """Within the block, machines leave out the calls at these sites, and count all."""
    census = Census()
    with ExitStack() as stack:
        for owner, name in _DRIVER_SYNCS:
            stack.callback(setattr, owner, name, method := getattr(owner, name))
            setattr(owner, name, _removable(method, f"{owner.__name__}.{name}()"))
        stack.enter_context(supervised(_Supervisor(frozenset(removed), census)))
        yield census
