"""Collects a machine's findings, puts causes first, and raises each error once."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from ._core import lib
from .findings import Finding, Hazard

if TYPE_CHECKING:
    from .machine import Machine

_SEVERITY_ORDER = {"error": 0, "warning": 1, "note": 2}


def _merged(ranked: Iterable[tuple[int, Finding]]) -> list[Finding]:
    by_key: dict[object, Finding] = {}
    for _, finding in sorted(ranked, key=lambda pair: (_SEVERITY_ORDER[pair[1].severity], pair[0])):
        if known := by_key.get(finding.key):
            finding = dataclasses.replace(known, count=known.count + finding.count)
        by_key[finding.key] = finding
    return list(by_key.values())


class Reporter:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._from_core: list[tuple[int, Finding]] = []
        self._added: list[tuple[int, Finding]] = []
        self._raised_counts: list[int] = []
        self._raised_added = self._raised_errors = 0
        self.reword: Callable[[Finding], Finding] = lambda finding: finding
        """Native kernels replace it, so that a fix names the calls of their language."""

    def add(self, finding: Finding) -> None:
        """Adds a finding that the C core cannot make. It comes after the core's, as their symptom."""
        self._added.append((1 << 30, finding))

    def note_hang(self) -> None:
        from .hangs import describe_hang

        lib.machine_audit_rings(self._machine.handle)
        self.add(describe_hang(self._machine))

    def _refresh(self) -> None:
        if self._machine.closed or not self._machine.port.findings:
            return
        from .wording import worded  # a clean run never loads the wording

        port = self._machine.port
        for index in range(port.findings):
            info = port.finding[index]
            if index == len(self._from_core):
                self._from_core.append(worded(self._machine, info))
            elif info.both_orders and self._from_core[index][1].harmed is False:
                self._from_core[index] = worded(self._machine, info)  # its luck has run out
            rank, finding = self._from_core[index]
            if finding.count != info.count:
                self._from_core[index] = rank, dataclasses.replace(finding, count=info.count)

    def findings(self) -> list[Finding]:
        self._refresh()
        return list(map(self.reword, _merged(self._from_core + self._added)))

    def raise_errors(self, symptom: Exception | None = None) -> None:
        """Raises the errors that are new, or have happened again, since the last time."""
        machine = self._machine
        if machine.port.errors == self._raised_errors and len(self._added) == self._raised_added:
            return
        self._refresh()
        counts = self._raised_counts + [0] * (len(self._from_core) - len(self._raised_counts))
        fresh = [pair for pair, raised in zip(self._from_core, counts, strict=True) if pair[1].count > raised]
        errors = [
            self.reword(finding)
            for finding in _merged(fresh + self._added[self._raised_added :])
            if finding.severity == "error"
        ]
        self._raised_counts = [finding.count for _, finding in self._from_core]
        self._raised_errors, self._raised_added = machine.port.errors, len(self._added)
        if errors:
            schedule = "" if machine.scheduler else f", seed {machine.seed}"
            raise Hazard(errors, f"profile {machine.profile.name}{schedule}") from symptom
