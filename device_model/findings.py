"""Findings as data, and as text."""

import dataclasses
import json
import linecache
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from .sites import Location

Severity = Literal["error", "warning", "note"]
_MOST_SHOWN = 10


@dataclass(frozen=True, kw_only=True)
class Place:
    """Some bytes, by name. `buffer` is the nearest one if none holds them, and None if none is near."""

    address: int
    size: int
    buffer: str | None = None
    pe: int | None = None
    offset: int = 0
    buffer_size: int = 0
    slot: int | None = None
    freed: bool = False

    @property
    def inside(self) -> bool:
        return self.buffer is not None and self.offset >= 0 and self.offset + self.size <= self.buffer_size

    def __str__(self) -> str:
        if self.buffer is None:
            return f"{self.size} bytes at {self.address:#x}"
        if self.slot is not None and self.size <= 64:
            start = self.offset % 64
            part = "" if self.size == 64 else f", bytes {start}:{start + self.size},"
            return f"slot {self.slot}{part} of the {self.buffer} on PE {self.pe}"
        return f"{self.buffer}[{self.offset}:{self.offset + self.size}] on PE {self.pe}"


@dataclass(frozen=True, kw_only=True)
class Access:
    """One operation that takes part in a finding. For an SQE, the line is the one that filled its slot."""

    actor: str
    pe: int
    core: int | None
    queue: int | None
    operation: str
    pipe: str | None
    writes: bool
    place: Place | None
    step: int
    file: str
    line: int
    function: str
    callers: tuple[str, ...] = ()
    sqe: str | None = None
    """The entry's 64 bytes in hex."""
    decoded: str | None = None

    @property
    def where(self) -> str:
        """File and line, without the working directory."""
        return str(Location(self.file, self.line))

    def __str__(self) -> str:
        pipe = f" on {self.pipe}" if self.pipe else ""
        target = f" {'writes' if self.writes else 'reads'} {self.place}" if self.place else ""
        lines = [f"{self.actor}, {self.operation}{pipe}{':' * bool(target)}{target} (step {self.step})"]
        if self.line:
            source = linecache.getline(self.file, self.line).strip()
            lines.append(f"  {self.where}{': ' * bool(source)}{source}")
        lines += [f"    called from {caller}" for caller in self.callers]
        if self.decoded:
            lines.append(f"  {self.decoded}")
        return "\n".join(lines)


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One kind of problem at one pair of source lines. `accesses` come in the order that was meant."""

    kind: str
    severity: Severity = "error"
    summary: str
    accesses: tuple[Access, ...] = ()
    place: Place | None = None
    details: tuple[str, ...] = ()
    fix: str = ""
    """The ordering edge that is missing, and the call that would supply it."""
    harmed: bool | None = None
    """True if bad data arose in this run, False if it is only possible, None if the model cannot tell."""
    count: int = 1

    @property
    def key(self) -> tuple[str, str, tuple[tuple[str, int], ...]]:
        """What two reports of one problem have in common, in any run."""
        return (
            self.kind,
            self.severity,
            tuple(sorted({(access.file, access.line) for access in self.accesses})),
        )

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Finding":
        def placed(fields: dict[str, Any]) -> dict[str, Any]:
            return fields | {"place": fields["place"] and Place(**fields["place"])}

        accesses = tuple(
            Access(**placed(one | {"callers": tuple(one["callers"])})) for one in data["accesses"]
        )
        fields: dict[str, Any] = placed(data) | {"accesses": accesses, "details": tuple(data["details"])}
        return cls(**fields)

    def to_json(self) -> str:
        return json.dumps(self.to_dict())

    def __str__(self) -> str:
        times = f" ({self.count} times)" if self.count > 1 else ""
        body = [*map(str, self.accesses), *self.details, *([f"Fix: {self.fix}"] if self.fix else [])]
        indented = ["  " + line for part in body for line in part.splitlines()]
        return "\n".join([f"{self.severity}: {self.kind}: {self.summary}{times}", *indented])


class Hazard(Exception):
    """The errors that a run has found, causes before their symptoms."""

    def __init__(self, findings: Sequence[Finding], run: str = "") -> None:
        super().__init__(list(findings), run)
        self.findings = list(findings)
        self.run = run

    def to_json(self) -> str:
        return json.dumps([finding.to_dict() for finding in self.findings])

    def __str__(self) -> str:
        count = len(self.findings)
        heading = f"{count} finding{'s' * (count != 1)}" + (f" ({self.run})" if self.run else "")
        more = [f"... and {count - _MOST_SHOWN} more, in Hazard.findings"] if count > _MOST_SHOWN else []
        return "\n\n".join([heading, *map(str, self.findings[:_MOST_SHOWN]), *more])
