"""Removes each sync of a kernel in turn, to learn which ones it needs."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from .. import driver
from ..device_model import Finding
from .errors import UsageError
from .exploration import first_failure, short_path, target_of
from .failure import Failure
from .interception import Census, Site, intercepting
from .runs import MAX_OPERATIONS, Subject, require_positive
from .searches import ScheduleSearch
from .shrinking import minimised

RUNS_PER_MUTANT = 50
_DRIVER = os.path.dirname(driver.__file__) + os.sep
_OPERATIONS_PER_STEP = 50  # a mutant that runs this much longer than the original is taken to hang


def _place(site: Site) -> str:
    return f"{short_path(site.file)}:{site.line}"


@dataclass(frozen=True, kw_only=True)
class Mutant:
    """One call site, and what happened without it."""

    site: Site
    sets: tuple[Site, ...]
    """For a `wait_flag`, the sites of the sets that it took."""
    calls: int
    """How often a run reaches it, on average."""
    runs: int
    """How many schedules were run without it."""
    hazard: Finding | None
    masked: Finding | None = None
    """A race that comes without it, and is harmless only with the test's data."""
    balances: bool = False
    """It is a wait whose set also serves another wait, so the two cannot simply go as a pair."""
    covers_for: tuple[Site, ...] = ()
    """It can go by itself, but not together with these."""

    @property
    def needed(self) -> bool:
        return self.hazard is not None

    def __str__(self) -> str:
        sets = f", set at {', '.join(map(_place, self.sets))}" if self.sets else ""
        heading = f"{_place(self.site)}: {self.site.call}{sets}"
        if self.hazard:
            return f"{heading}\n  without it, {self.hazard.kind}: {self.hazard.summary}"
        if self.masked:
            heading += (
                f"\n  but keep it: without it, race: {self.masked.summary}, harmless only as the same bytes "
                "are written again. Give the test new payloads"
            )
        elif self.balances:
            heading += (
                "\n  it orders nothing, but keep it unless its set can go too: another wait shares that"
            )
        others = " and ".join(f"{site.call} at {_place(site)}" for site in self.covers_for)
        return heading + (f"\n  but needed once you remove {others}" if others else "")

    def to_dict(self) -> dict[str, Any]:
        return self.site._asdict() | {
            "sets": [site._asdict() for site in self.sets],
            "calls": self.calls,
            "runs": self.runs,
            "needed": self.needed,
            "hazard": self.hazard and self.hazard.to_dict(),
            "masked": self.masked and self.masked.to_dict(),
            "balances": self.balances,
            "covers_for": [site._asdict() for site in self.covers_for],
        }


class Mutants(list[Mutant]):
    """In the order of their files and lines."""

    def __str__(self) -> str:
        needed, spare = [m for m in self if m.needed], [m for m in self if not m.needed]
        runs = max((mutant.runs for mutant in spare), default=0)
        parts = [
            f"{heading}\n" + textwrap.indent("\n".join(map(str, mutants)), "  ")
            for heading, mutants in [
                (f"Needed ({len(needed)}):", needed),
                (f"Not shown to be needed ({len(spare)}), in {runs} schedules each:", spare),
            ]
            if mutants
        ]
        return "\n\n".join(parts)


class Mutation:
    """Making one checks that the tests pass as they are, and finds their sites."""

    def __init__(self, searches: Iterable[ScheduleSearch], runs: int, seed: int) -> None:
        require_positive(runs=runs)
        self._runs, self._seed = runs, seed
        self._tests: list[tuple[Subject, Census]] = []
        for search in searches:
            with intercepting() as census:
                result = first_failure(search, runs, seed)
            if isinstance(result, Failure):
                raise search.shrunk(result)
            if not search.run(seed, 0).checked:
                raise UsageError("a needed sync would look spare: the test opens a machine with check=False")
            limit = min(search.subject.max_operations, _OPERATIONS_PER_STEP * (census.steps + 1000))
            self._tests.append((replace(search.subject, max_operations=limit), census))

    def sites(self, only: Collection[str], with_driver: bool) -> list[Site]:
        """`only` holds parts of FILE:LINE; naming the driver's files there takes them in too."""
        reached = sorted({site for _, census in self._tests for site in census.calls})
        if only:
            sites = [site for site in reached if any(_matches(site, part) for part in only)]
        else:
            sites = [site for site in reached if with_driver or not site.file.startswith(_DRIVER)]
        if not sites:
            files = ", ".join(dict.fromkeys(short_path(site.file) for site in reached))
            hint = f"among the lines chosen; it has some in {files}" if files else "at all"
            raise UsageError(f"the test reaches no event, barrier, flush or quiet {hint}")
        return sites

    def _try_without(self, sites: Collection[Site]) -> tuple[int, Finding | None, Finding | None]:
        """The runs made, the hazard, and if there is none, a harmless race that is new."""
        searches = [ScheduleSearch(test) for test, census in self._tests if census.calls.keys() & sites]
        with intercepting(sites) as without:
            for index, search in product(range(self._runs), searches):
                if findings := search.run(self._seed, index).findings:
                    return index + 1, findings[0], None
        known = {cause for _, census in self._tests for cause in census.harmless}
        return (
            self._runs,
            None,
            next((f for cause, f in without.harmless.items() if cause not in known), None),
        )

    def _fails_without(self, sites: Collection[Site]) -> bool:
        return any(self._try_without(sites)[1:])

    def each(self, sites: Iterable[Site]) -> Iterator[Mutant]:
        for site in sites:
            runs, hazard, masked = self._try_without([site])
            pairs = [
                (wait, one) for _, census in self._tests for wait in census.sets for one in census.sets[wait]
            ]
            sets = {one for wait, one in pairs if wait == site}
            balances = any(wait != site and one in sets for wait, one in pairs)
            calls = sum(census.calls[site] for _, census in self._tests) // self._runs
            yield Mutant(
                site=site,
                sets=tuple(sorted(sets)),
                calls=max(calls, 1),
                runs=runs,
                hazard=hazard,
                masked=masked,
                balances=balances,
            )

    def concluded(self, mutants: Sequence[Mutant]) -> Mutants:
        """Two syncs that make the same edge each look spare. Says so, lest the reader remove both."""
        spare = [mutant.site for mutant in mutants if not (mutant.needed or mutant.masked)]
        covers: dict[Site, list[Site]] = {}
        while len(spare) > 1 and self._fails_without(spare):
            together = minimised(spare, lambda sites: len(sites) > 1 and self._fails_without(sites))
            for site in together:
                covers.setdefault(site, [other for other in together if other != site])
            covers[together[-1]] = together[:-1]
            spare.remove(together[-1])
        return Mutants(replace(mutant, covers_for=tuple(covers.get(mutant.site, ()))) for mutant in mutants)


def _matches(site: Site, part: str) -> bool:
    file, _, line = part.rpartition(":")
    if file and line.isdecimal():
        return os.path.normpath(file) in site.file and int(line) == site.line
    return os.path.normpath(part) in site.file


def mutate(
    test: Callable[[], object],
    runs: int = RUNS_PER_MUTANT,
    seed: int = 0,
    *,
    only: Collection[str] = (),
    with_driver: bool = False,
    expect: Collection[str] = (),
    max_operations: int = MAX_OPERATIONS,
) -> Mutants:
    """Leaves out each event pair, barrier, flush and quiet that `test()` reaches, for up to `runs` schedules.

    `only` limits it to some files, or to FILE:LINE. The driver's own lines stay unless `with_driver` is set.
    Raises `Failure` if the test fails as it is.
    """
    mutation = Mutation([ScheduleSearch(Subject(test, expect, max_operations), target_of(test))], runs, seed)
    sites = mutation.sites([only] if isinstance(only, str) else only, with_driver)
    return mutation.concluded(list(mutation.each(sites)))
