"""Schedules by name, the order in which a search tries them, and the token that replays one."""

import hashlib
import re
from collections.abc import Collection, Iterable
from itertools import chain
from typing import NamedTuple

from ..device_model import Scheduler
from .detours import Detour, Player
from .errors import UsageError
from .runs import MAX_OPERATIONS
from .strategies import EXTREMES, Pct, Walk
from .tasks import ROLE

VERSION = 1
_DETOUR_NUMBERS = len(Detour._fields)
_NUMBERS_TAKEN = dict.fromkeys(EXTREMES, 0) | {"pct": 2, "walk": 1, "run": 2}
_TOKEN = re.compile(
    r"v1:([a-z-]+):(-?\d{1,20}(?:,-?\d{1,20})*)?:([0-9a-f]{8}|any)(?::([1-9]\d{0,17}))?(?::([a-z][a-z,-]*))?",
    re.ASCII,
)


class Schedule(NamedTuple):
    """A strategy with its seed, "plain" with its detours, or "input" with the bytes of an input target.

    A run that killed its process is known only as "run", with the search's seed and its own number.
    """

    kind: str
    numbers: tuple[int, ...] = ()

    @classmethod
    def of(cls, detours: Iterable[Detour]) -> "Schedule":
        return cls("plain", tuple(chain.from_iterable(detours)))

    @property
    def detours(self) -> list[Detour]:
        starts = range(0, len(self.numbers), _DETOUR_NUMBERS)
        return [Detour(*self.numbers[start : start + _DETOUR_NUMBERS]) for start in starts]

    def scheduler(self) -> Scheduler:
        if self.kind == "pct":
            return Pct(*self.numbers)
        if self.kind == "walk":
            return Walk(*self.numbers)
        return Player(self.detours) if self.kind == "plain" else EXTREMES[self.kind]()

    @property
    def well_formed(self) -> bool:
        if self.kind == "input":
            return all(0 <= number < 256 for number in self.numbers)
        if self.kind == "plain":
            whole = len(self.numbers) % _DETOUR_NUMBERS == 0
            return whole and all(detour.variant >= 0 and _is_task(detour.task) for detour in self.detours)
        return _NUMBERS_TAKEN.get(self.kind) == len(self.numbers) and min(self.numbers[1:], default=0) >= 0


def _is_task(task: int) -> bool:
    try:
        return 0 <= task < 1 << 31 and bool(ROLE[task])
    except IndexError:
        return False


# The last one repeats the first, to expose a test that is not deterministic.
OPENING = (*map(Schedule, EXTREMES), Schedule("earliest"))


def schedule_of_run(seed: int, index: int, horizon: int) -> Schedule:
    """The extremes, and then two runs of PCT for each walk. No run depends on which others were made."""
    if index < len(OPENING):
        return OPENING[index]
    own = int.from_bytes(hashlib.blake2b(b"%d %d" % (seed, index), digest_size=6).digest(), "little")
    return Schedule("pct", (own, horizon)) if index % 3 else Schedule("walk", (own,))


class Token(NamedTuple):
    """All that a replay needs. A run that never ended has no fingerprint."""

    schedule: Schedule
    fingerprint: int | None
    max_operations: int = MAX_OPERATIONS
    expect: Collection[str] = ()

    def __str__(self) -> str:
        numbers = ",".join(map(str, self.schedule.numbers))
        fingerprint = "any" if self.fingerprint is None else f"{self.fingerprint:08x}"
        limit = "" if self.max_operations == MAX_OPERATIONS else f":{self.max_operations}"
        expect = f":{','.join(self.expect)}" if self.expect else ""
        return f"v{VERSION}:{self.schedule.kind}:{numbers}:{fingerprint}{limit}{expect}"

    @classmethod
    def parse(cls, text: str) -> "Token":
        text = "".join(text.split())  # a terminal or a mail may have wrapped it
        version = re.match(r"v(\d+):", text)
        if version and version[1] != str(VERSION):
            raise UsageError(f"this replay has version {version[1]}, and this sqekit reads version {VERSION}")
        if match := _TOKEN.fullmatch(text):
            kind, numbers, fingerprint, limit, expect = match.groups()
            schedule = Schedule(kind, tuple(map(int, numbers.split(","))) if numbers else ())
            if schedule.well_formed:
                known = None if fingerprint == "any" else int(fingerprint, 16)
                return cls(
                    schedule, known, int(limit or MAX_OPERATIONS), tuple(expect.split(",")) if expect else ()
                )
        raise UsageError(f"{text[:80]!r} is not a whole replay token, which looks like v1:plain::0123abcd")
