"""One call of a test under one scheduler."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple

from ..device_model import Finding, Hazard, Machine, Scheduler, supervised
from .errors import UsageError
from .verdicts import cause_of, fails_a_test, finding_of

MAX_OPERATIONS = 1_000_000
"""For each device, so that many ranks are not taken for a hang."""
_ENDLESS = 10**18


class Outcome(NamedTuple):
    """No findings means that the test passed."""

    findings: list[Finding]
    error: BaseException | None = None
    checked: bool = True
    """Every machine had its checker on."""

    @property
    def cause(self) -> str | None:
        return cause_of(self.findings) if self.findings else None


class _Supervisor:
    def __init__(self, scheduler: Scheduler, max_operations: int) -> None:
        self._scheduler, self._max_operations = scheduler, max_operations
        self.machines: list[Machine] = []

    def opened(self, machine: Machine) -> None:
        machine.scheduler = self._scheduler
        machine.limit_operations(min(self._max_operations * machine.devices, _ENDLESS))
        self.machines.append(machine)

    def closing(self, machine: Machine) -> None:
        pass


@dataclass(frozen=True)
class Subject:
    """A test, and the rules by which its runs are judged."""

    test: Callable[[], object]
    expect: Collection[str] = ()
    max_operations: int = MAX_OPERATIONS

    def __post_init__(self) -> None:
        test = self.test
        if not callable(test):
            raise TypeError(f"pass the test function itself, not {test!r}")
        if inspect.isgeneratorfunction(test) or inspect.iscoroutinefunction(test):
            raise TypeError("a test is an ordinary function: one with `yield` or `async` would never run")
        object.__setattr__(self, "expect", kinds_of(self.expect))
        require_positive(max_operations=self.max_operations)

    def run(self, scheduler: Scheduler) -> Outcome:
        """Errors and warnings fail the run, even if the test caught them, unless their kind is expected."""
        supervisor, error = _Supervisor(scheduler, self.max_operations), None
        try:
            with supervised(supervisor):
                self.test()
            for machine in supervisor.machines:
                machine.close()
        except BaseException as raised:
            if not fails_a_test(raised):
                raise
            error = raised
        finally:
            for machine in supervisor.machines:
                machine.close(finish=False)
        if not supervisor.machines:
            ending = f"it failed first.\n{finding_of(error)}" if error else "open one afresh on each call"
            raise UsageError(f"the test opened no machine, so it has no schedules: {ending}") from error
        found = [finding for machine in supervisor.machines for finding in machine.findings]
        return Outcome(
            self._failing(found, error), error, all(machine.check for machine in supervisor.machines)
        )

    def _failing(self, found: list[Finding], error: BaseException | None) -> list[Finding]:
        if isinstance(error, Hazard):
            known = {finding.key for finding in found}
            found += [finding for finding in error.findings if finding.key not in known]
        elif error is not None:
            found.append(finding_of(error))
        failing = [f for f in found if f.severity != "note" and f.kind not in self.expect]
        return sorted(failing, key=lambda finding: finding.severity != "error")


def kinds_of(expect: Collection[str]) -> tuple[str, ...]:
    kinds = tuple(sorted({expect} if isinstance(expect, str) else set(expect)))
    for kind in kinds:
        if not re.fullmatch("[a-z][a-z-]*", kind):
            raise UsageError(f"{kind!r} is not a kind of finding, such as race or stale-load")
    return kinds


def require_positive(**numbers: int) -> None:
    for name, number in numbers.items():
        if not 0 < number < _ENDLESS:
            raise ValueError(f"{name} must be at least 1 and under 10**18, not {number}")
