"""Keeps the journals of machines, so that their timelines can be asked for during a run or after it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ..files import FileName, check_writable
from ..journal import Journal
from ..scheduling import supervised
from . import cost_model
from .estimate import Timeline
from .log import KINDS, Log, read_journal
from .perfetto import write_trace
from .spins import without_spinning

if TYPE_CHECKING:
    from ..machine import Machine


def _checked(path: FileName) -> str:
    """Absolute, since the working directory may change before it is written."""
    check_writable(path)
    return os.path.abspath(path)


class Recording:
    """Of one machine. If it has a path, it writes the trace there when the machine closes."""

    def __init__(self, machine: Machine, path: FileName | None = None) -> None:
        if not machine.check:
            raise ValueError("a trace needs check=True: the checker works out which write each flag read saw")
        self._path = None if path is None else _checked(path)
        self._machine, self._journal = machine, Journal(machine, KINDS)
        self._final: Log | None = None
        self._latest: tuple[object, Timeline] | None = None

    def _log(self) -> Log:
        if self._final is not None:
            return self._final
        machine = self._machine
        return without_spinning(read_journal(self._journal.view(), machine.memory, machine.devices))

    def timeline(self, costs: cost_model.Costs | None = None) -> Timeline:
        machine = self._machine
        costs = cost_model.costs(costs or machine.profile)
        if self._latest and self._latest[0] == costs:
            return self._latest[1]
        timeline = Timeline(self._log(), machine.findings, machine.profile, costs)
        if self._final is not None:
            self._latest = costs, timeline
        return timeline

    def finish(self) -> None:
        """Called while the machine closes."""
        self._final = self._log()
        if self._path:
            self.timeline().write_trace(self._path)


class _Recorder:
    def __init__(self) -> None:
        self.recordings: dict[Machine, Recording] = {}

    def opened(self, machine: Machine) -> None:
        self.recordings[machine] = Recording(machine)

    def closing(self, machine: Machine) -> None:
        self.recordings[machine].finish()


@contextmanager
def tracing(path: FileName) -> Iterator[None]:
    """Writes one trace of all machines that are opened within the block, even if the block raises."""
    path, recorder = _checked(path), _Recorder()
    try:
        with supervised(recorder):
            yield
    finally:
        timelines = [recording.timeline() for recording in recorder.recordings.values()]
        prefix = "machine {}, " if len(timelines) > 1 else ""
        write_trace(path, (one.picture(prefix.format(number)) for number, one in enumerate(timelines)))
