"""Reads the journals of all the machines that a test opens."""

from collections.abc import Callable
from typing import Any

from ..device_model import Machine
from ..device_model.journal import Journal


class Tape:
    """A supervisor. Call `advance` before each step: `listen` then hears all that the last one did."""

    def __init__(self, kinds: int, listen: Callable[[Machine, Any], None]) -> None:
        self._kinds, self._listen = kinds, listen
        self._journals: dict[Machine, Journal] = {}

    def opened(self, machine: Machine) -> None:
        self._journals[machine] = Journal(machine, self._kinds)

    def advance(self) -> None:
        for machine, journal in self._journals.items():
            if entries := journal.take():
                self._listen(machine, entries)

    def closing(self, machine: Machine) -> None:
        self.advance()
        del self._journals[machine]
