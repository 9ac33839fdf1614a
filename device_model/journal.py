"""A record of what a machine does, for timelines, stories of a failure and partial-order reduction."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ._core import ffi, lib

if TYPE_CHECKING:
    from .machine import Machine

ISSUED: int = lib.JOURNAL_ISSUED
"""An operation was issued: by a core in program order, by the host, or by a queue as it fetches or begins."""
READ: int = lib.JOURNAL_READ
"""Bytes of global memory (or a notify) were really read, from `address` over `extent` bytes."""
WROTE: int = lib.JOURNAL_WROTE
SAW: int = lib.JOURNAL_SAW
"""A flag read, or a wait on a notify, saw the operation whose serial is `other`. It needs checks on."""
ENDED: int = lib.JOURNAL_ENDED
"""An SQE completed (`op.trigger` is its serial), or the host waited for stream `op.detail`."""


class Journal:
    """Entries are the C core's `JournalEntry` structs. A machine's readers share one list of them."""

    def __init__(self, machine: Machine, kinds: int) -> None:
        self._machine, self._kinds, self._taken = machine, kinds, 0
        machine.port.journal_mask |= kinds
        machine.services["journals"] = machine.services.get("journals", 0) + 1

    def take(self) -> Any:
        """The entries since the last call, as an array of their own."""
        port = self._machine.port
        if self._machine.services["journals"] > 1:
            first, self._taken = self._taken, port.journal_length
            fresh = (port.journal[index] for index in range(first, self._taken))
            return ffi.new("JournalEntry[]", [entry for entry in fresh if entry.what & self._kinds])
        entries = ffi.new("JournalEntry[]", port.journal_length)
        if port.journal_length:
            ffi.memmove(entries, port.journal, ffi.sizeof(entries))
        port.journal_length = 0
        return entries

    def view(self) -> Any:
        """All readers' entries so far as a buffer, in place. It is valid until the machine moves."""
        port = self._machine.port
        size = port.journal_length * ffi.sizeof("JournalEntry")
        return ffi.buffer(port.journal, size) if size else b""
