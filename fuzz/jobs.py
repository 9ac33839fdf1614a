"""The pieces of work that a campaign hands to its workers, and what comes back."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from .errors import UsageError
from .exhaustive import Frontier
from .exploration import attempts
from .failure import Failure
from .searches import Search
from .targets import Target


class Report(NamedTuple):
    runs: range
    seconds: float
    causes: Counter[str]
    failure: Failure | None
    """Of the last run, if no earlier run is known to have its cause."""
    frontier: Frontier | None


class Batch(NamedTuple):
    """Some consecutive runs. It ends early at a failure that is news, so that this is stored at once."""

    target: Target
    seed: int
    runs: range
    first_runs: Mapping[str, int]
    """By cause."""
    frontier: Frontier | None = None
    """Where an exhaustive search stands."""

    def perform(self, search: Search) -> Report:
        began, causes, failure, stop = time.perf_counter(), Counter[str](), None, self.runs.start
        tries = attempts(search, self.seed, self.runs.start, self.frontier)
        for index, (cause, confirm) in zip(self.runs, tries, strict=False):
            stop = index + 1
            if cause:
                causes[cause] += 1
                if index < self.first_runs.get(cause, stop):
                    failure = confirm()
                    break
        return Report(
            range(self.runs.start, stop), time.perf_counter() - began, causes, failure, self.frontier
        )


class Shrinking(NamedTuple):
    target: Target
    run: int
    failure: Failure

    def perform(self, search: Search) -> Failure:
        return search.shrunk(self.failure)


class Died(NamedTuple):
    """Comes back in place of a result if the worker did not live to give one."""

    how: str


Job = Batch | Shrinking
Result = Report | Failure | UsageError | Died

_opened = lru_cache(maxsize=64)(Target.open)
_one_at_a_time = threading.Lock()  # a Dask worker may have threads, and tests are not written for them


def perform(job: Job) -> Result:
    with _one_at_a_time:
        try:
            return job.perform(_opened(job.target))
        except UsageError as error:
            return UsageError(f"{job.target.name}: {error}")
        except BaseException as error:  # such as pytest's skip
            return UsageError(f"{job.target.name} cannot be searched: {type(error).__name__}: {error}")
