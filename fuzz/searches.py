"""The two kinds of search, over a test's schedules and over a function's inputs, behind one interface.

Run `index` of a search depends only on the seed, so runs can be made anywhere and in any order.
"""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from .detours import Fingerprinter, Recorder
from .errors import Nondeterministic, ReplayMismatch, UsageError
from .failure import Failure
from .runs import Outcome, Subject
from .schedules import OPENING, Schedule, Token, schedule_of_run
from .shrinking import minimised, shrunk
from .story import narrate
from .verdicts import RAISED, finding_of

_MOST_DETOURS_IN_A_TOKEN = 100


class Search(ABC):
    target: str | None

    @abstractmethod
    def schedule(self, seed: int, index: int) -> Schedule: ...

    @abstractmethod
    def run(self, seed: int, index: int) -> Outcome: ...

    @abstractmethod
    def confirmed(self, schedule: Schedule, outcome: Outcome, found_by: str) -> Failure:
        """The failure as it was found, once it has happened a second time."""

    @abstractmethod
    def shrunk(self, failure: Failure) -> Failure: ...

    @abstractmethod
    def _replay(self, token: Token) -> Failure | None: ...

    def replay(self, token: Token) -> Failure | None:
        return self._replay(self._resolved(token))

    def _resolved(self, token: Token) -> Token:
        is_known = token.schedule.kind != "run"
        return token if is_known else token._replace(schedule=self.schedule(*token.schedule.numbers))

    def failure_of_run(self, seed: int, index: int, outcome: Outcome) -> Failure:
        schedule = self.schedule(seed, index)
        return self.confirmed(schedule, outcome, f"run {index} of seed {seed}, {schedule.kind}")

    def _failure(self, outcome: Outcome, token: Token, story: list[str], found_by: str) -> Failure:
        failure = Failure(outcome.findings, str(token), story, self.target, found_by)
        if outcome.findings[0].kind in RAISED:
            failure.__cause__ = outcome.error
        return failure


def _require_same(first: str | None, again: Outcome) -> None:
    if again.cause != first:
        endings = [f"failed with {cause}" if cause else "passed" for cause in (first, again.cause)]
        raise Nondeterministic("with the same choices it first {}, and then {}".format(*endings))


class ScheduleSearch(Search):
    def __init__(self, subject: Subject, target: str | None = None) -> None:
        self.subject, self.target = subject, target

    def _fingerprinted(self, schedule: Schedule) -> tuple[Outcome, Fingerprinter]:
        watched = Fingerprinter(schedule.scheduler())
        return self.subject.run(watched), watched

    @cached_property
    def _first_run(self) -> tuple[Outcome, Fingerprinter]:
        return self._fingerprinted(OPENING[0])

    @property
    def horizon(self) -> int:
        """How many steps the earliest schedule takes. PCT spreads its priority changes over as many."""
        return self._first_run[1].steps

    def trace(self, token: Token, path: Path) -> None:
        """Writes the timeline of a run under this schedule."""
        from ..device_model import timeline  # loads numpy

        schedule = self._resolved(token).schedule
        subject = replace(self.subject, max_operations=token.max_operations)
        if not subject.run(schedule.scheduler()).checked:
            raise UsageError("a trace needs the checker, and this test opens a machine with check=False")
        with timeline.tracing(path):
            subject.run(schedule.scheduler())

    def schedule(self, seed: int, index: int) -> Schedule:
        return schedule_of_run(seed, index, self.horizon if index >= len(OPENING) else 0)

    def run(self, seed: int, index: int) -> Outcome:
        if index == 0:
            return self._first_run[0]
        schedule = self.schedule(seed, index)
        if schedule != OPENING[0]:
            return self.subject.run(schedule.scheduler())
        (first, before), (again, after) = self._first_run, self._fingerprinted(schedule)
        _require_same(first.cause, again)
        if before.fingerprint != after.fingerprint:
            raise Nondeterministic("two runs with the same choices made different steps")
        return again

    def confirmed(self, schedule: Schedule, outcome: Outcome, found_by: str) -> Failure:
        again, watched = self._fingerprinted(schedule)
        _require_same(outcome.cause, again)
        token = Token(schedule, watched.fingerprint, self.subject.max_operations, self.subject.expect)
        return self._failure(again, token, [], found_by)

    def shrunk(self, failure: Failure) -> Failure:
        found = Token.parse(failure.replay)
        recorder = Recorder(found.schedule.scheduler())
        _require_same(failure.cause, self.subject.run(recorder))
        if recorder.fingerprint != found.fingerprint:
            raise Nondeterministic("two failing runs with the same choices made different steps")
        detours = shrunk(self.subject, list(recorder.detours.values()), failure.cause, recorder.steps)
        schedule = Schedule.of(detours) if len(detours) <= _MOST_DETOURS_IN_A_TOKEN else found.schedule
        outcome, watched = self._fingerprinted(schedule)
        if outcome.cause != failure.cause:  # it had only run into the shrinker's lower limit of operations
            schedule = found.schedule
            outcome, watched = self._fingerprinted(schedule)
        _require_same(failure.cause, outcome)
        note = f"shrunk from {len(recorder.detours)} to {len(detours)} departures from the earliest order"
        if not detours:
            note = "it needs no special schedule"
        elif schedule.kind != "plain":
            note = "too long to shrink"
        token = found._replace(schedule=schedule, fingerprint=watched.fingerprint)
        return self._told(self.subject, token, outcome, f"{failure.found_by}; {note}")

    def _told(self, subject: Subject, token: Token, outcome: Outcome, found_by: str) -> Failure:
        again, fingerprint, story = narrate(subject, token.schedule.scheduler(), outcome.findings[0])
        _require_same(outcome.cause, again)
        if token.fingerprint not in (None, fingerprint):
            raise Nondeterministic("two failing runs with the same choices made different steps")
        return self._failure(again, token, story, found_by)

    def _replay(self, token: Token) -> Failure | None:
        if token.schedule.kind == "input":
            raise ReplayMismatch("this replay holds an input, not a schedule: it belongs to another target")
        subject = replace(self.subject, max_operations=token.max_operations, expect=token.expect)
        watched = Fingerprinter(token.schedule.scheduler())
        outcome = subject.run(watched)
        if token.fingerprint not in (None, watched.fingerprint):
            ending = f"failed with {outcome.cause}" if outcome.findings else "passed, which proves nothing"
            raise ReplayMismatch(
                "the replay no longer fits the test: its steps differ from those recorded, so the test or "
                f"the model has changed, or the test is not deterministic. This run {ending}. Search again."
            )
        return self._told(subject, token, outcome, "replayed") if outcome.findings else None


class InputSearch(Search):
    """`check(data)` makes its case from the bytes, and raises if the case goes wrong."""

    def __init__(self, check: Callable[[bytes], None], size: int, target: str | None = None) -> None:
        self.check, self.size, self.target = check, size, target

    def schedule(self, seed: int, index: int) -> Schedule:
        return Schedule("input", tuple(hashlib.shake_128(b"%d %d" % (seed, index)).digest(self.size)))

    def outcome(self, data: bytes) -> Outcome:
        try:
            self.check(data)
        except UsageError:
            raise
        except Exception as error:
            return Outcome(getattr(error, "findings", None) or [finding_of(error)], error)
        return Outcome([])

    def run(self, seed: int, index: int) -> Outcome:
        return self.outcome(bytes(self.schedule(seed, index).numbers))

    def confirmed(self, schedule: Schedule, outcome: Outcome, found_by: str) -> Failure:
        _require_same(outcome.cause, again := self.outcome(bytes(schedule.numbers)))
        return self._failure(again, Token(schedule, None), [], found_by)

    def shrunk(self, failure: Failure) -> Failure:
        def still_fails(numbers: list[int]) -> bool:
            return self.outcome(bytes(numbers)).cause == failure.cause

        found = list(Token.parse(failure.replay).schedule.numbers)
        # A check reads zeros past the end. Zeroing a byte keeps the meaning of those behind it.
        kept = set(
            minimised(
                list(range(len(found))),
                lambda places: still_fails(_only(found, set(places))),
            )
        )
        numbers = tuple(minimised(_only(found, kept), still_fails))
        found_by = f"{failure.found_by}; shrunk from {len(found)} to {len(numbers)} bytes"
        return self.confirmed(Schedule("input", numbers), Outcome(failure.findings), found_by)

    def _replay(self, token: Token) -> Failure | None:
        if token.schedule.kind != "input":
            raise ReplayMismatch("this replay holds a schedule, not an input: it belongs to another target")
        outcome = self.outcome(bytes(token.schedule.numbers))
        return self._failure(outcome, token, [], "replayed") if outcome.findings else None


def _only(numbers: list[int], places: set[int]) -> list[int]:
    return [number if place in places else 0 for place, number in enumerate(numbers)]
