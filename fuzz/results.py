"""A campaign's plan and all that it has found, and the folder that holds them."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .errors import UsageError
from .exploration import Exploration
from .failure import Failure
from .storage import checked_format, read_text, typed, write_whole
from .targets import Target

FORMAT, VERSION = "sqekit-campaign", 1
FILE = "campaign.json"


@dataclass
class Cause:
    """All failures of one cause, with the one of the lowest run as their example."""

    failure: Failure
    first_run: int
    count: int = 0
    shrunk: bool = False


@dataclass
class Progress:
    """Of one target."""

    target: Target
    done: list[range] = field(default_factory=list)
    seconds: float = 0
    complete: bool = False
    causes: dict[str, Cause] = field(default_factory=dict)

    @property
    def runs(self) -> int:
        return sum(map(len, self.done))

    @property
    def crashed(self) -> bool:
        return "crash" in self.causes

    def add(self, runs: range) -> None:
        merged: list[range] = []
        for part in sorted([*self.done, runs], key=lambda part: part.start):
            joins = merged and merged[-1].stop == part.start
            merged.append(range(merged.pop().start, part.stop) if joins else part)
        self.done = merged

    def ordered_causes(self) -> list[Cause]:
        return sorted(self.causes.values(), key=lambda cause: cause.first_run)

    def to_dict(self) -> dict[str, Any]:
        return self.target._asdict() | {
            "runs": self.runs,
            "done": [[part.start, part.stop] for part in self.done],
            "seconds": round(self.seconds, 3),
            "complete": self.complete,
            "causes": [vars(cause) | {"failure": cause.failure.to_dict()} for cause in self.ordered_causes()],
        }

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Progress:
        target = Target(
            typed(data, "name", str),
            typed(data, "path", str | None),
            typed(data, "digest", str | None),
            tuple(map(str, typed(data, "expect", list))),
            typed(data, "max_operations", int),
        )
        causes = [
            Cause(
                Failure.from_dict(one["failure"]),
                typed(one, "first_run", int),
                typed(one, "count", int),
                typed(one, "shrunk", bool),
            )
            for one in data["causes"]
        ]
        done = [range(start, stop) for start, stop in data["done"]]
        by_name = {cause.failure.cause: cause for cause in causes}
        return cls(target, done, typed(data, "seconds", int | float), typed(data, "complete", bool), by_name)


@dataclass
class Results:
    targets: list[Progress]
    seed: int = 0
    run_budget: int | None = None
    """For each target."""
    time_budget: float | None = None
    """Seconds, for all together."""
    exhaustive: bool = False
    seconds: float = 0

    @property
    def failures(self) -> list[Failure]:
        return [cause.failure for progress in self.targets for cause in progress.ordered_causes()]

    def account(self, progress: Progress) -> str:
        """What was searched, and with what result."""
        runs, unit = progress.runs, "inputs" if progress.target.takes_input else "schedules"
        if progress.causes:
            failed, causes = sum(cause.count for cause in progress.causes.values()), len(progress.causes)
            whole = "; the search was complete" if progress.complete else "; the search is NOT complete"
            return f"{failed:,} of {runs:,} {unit} FAILED, from {causes} cause{'s' * (causes > 1)}" + (
                whole * self.exhaustive
            )
        if not runs:
            return "NOT searched: no run was finished"
        if progress.target.takes_input:
            return f"no failure in {runs:,} inputs of seed {self.seed}"
        return str(Exploration(runs, self.seed, self.exhaustive, progress.complete))

    def to_json(self) -> str:
        plan = {name: value for name, value in vars(self).items() if name != "targets"}
        targets = [progress.to_dict() | {"account": self.account(progress)} for progress in self.targets]
        return json.dumps({"format": FORMAT, "version": VERSION, **plan, "targets": targets}, indent=1) + "\n"

    def save(self, folder: Path) -> None:
        write_whole(folder / FILE, self.to_json())

    @classmethod
    def load(cls, folder: Path) -> Results:
        path = folder / FILE
        try:
            data = checked_format(json.loads(read_text(path)), FORMAT, VERSION, path)
            return cls(
                [Progress.from_dict(one) for one in data["targets"]],
                typed(data, "seed", int),
                typed(data, "run_budget", int | None),
                typed(data, "time_budget", int | float | None),
                typed(data, "exhaustive", bool),
                typed(data, "seconds", int | float),
            )
        except (KeyError, TypeError, ValueError, RecursionError) as error:
            raise UsageError(
                f"{path} is not a whole campaign file: {type(error).__name__}: {error}"
            ) from None


def replay_file(folder: Path, failure: Failure, *more: object) -> Path:
    """Its name stays the same when a better example of the cause is found."""
    digest = hashlib.sha256(ascii((failure.target, failure.cause, *more)).encode()).hexdigest()[:8]
    return folder / f"replay-{digest}.json"
