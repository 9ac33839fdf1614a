"""A failure that can be replayed, and the file that holds one."""

from __future__ import annotations

import json
import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..device_model import Finding, Hazard
from .errors import UsageError
from .storage import checked_format, read_text, typed, write_whole
from .verdicts import cause_of

FORMAT, VERSION = "sqekit-replay", 1


class Failure(Hazard):
    """A test failed under some schedule. A failed assertion, or any other exception, is a finding too."""

    def __init__(
        self,
        findings: Sequence[Finding],
        replay: str,
        story: Sequence[str] = (),
        target: str | None = None,
        found_by: str = "",
    ) -> None:
        super().__init__(findings, found_by)
        self.replay = replay
        """The token that `fuzz.replay` and `sqe-fuzz replay` take."""
        self.story = list(story)
        self.target = target
        """The test as `sqe-fuzz` names it, if it can be reached from outside."""
        self.found_by = found_by
        self.how_to_replay: str | None = None
        """Replaces `command` in the report, where the test needs its own runner."""

    @property
    def cause(self) -> str:
        return cause_of(self.findings)

    @property
    def command(self) -> str:
        if self.how_to_replay:
            return self.how_to_replay
        if self.target is None:
            return f"fuzz.replay(test, {self.replay!r})"
        return shlex.join(
            ["sqe-fuzz", "replay", *["--"] * self.target.startswith("-"), self.target, self.replay]
        )

    def __str__(self) -> str:
        numbered = [f"{number:>3}. {line}" for number, line in enumerate(self.story, 1)]
        story = ["\n".join(["The steps that matter:", *numbered])] if numbered else []
        return "\n\n".join([super().__str__(), *story, f"Replay it with:\n  {self.command}"])

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.findings, self.replay, self.story, self.target, self.found_by)

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "version": VERSION,
            "target": self.target,
            "replay": self.replay,
            "cause": self.cause,
            "found_by": self.found_by,
            "story": self.story,
            "findings": [finding.to_dict() for finding in self.findings],
        }

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Failure:
        findings = [Finding.from_dict(finding) for finding in data["findings"]]
        if not findings:
            raise ValueError("it has no findings")
        replay, target = typed(data, "replay", str), typed(data, "target", str | None)
        return cls(findings, replay, typed(data, "story", list), target, typed(data, "found_by", str))

    def save(self, path: str | os.PathLike[str]) -> None:
        write_whole(Path(path), json.dumps(self.to_dict(), indent=1) + "\n")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Failure:
        try:
            return cls.from_dict(checked_format(json.loads(read_text(Path(path))), FORMAT, VERSION, path))
        except (KeyError, TypeError, ValueError, RecursionError) as error:
            raise UsageError(f"{path} is not a whole replay file: {type(error).__name__}: {error}") from None
