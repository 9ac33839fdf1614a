"""Shares a campaign's runs among workers, and stores what they find as it comes."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Generator
from pathlib import Path

from ..device_model import Finding
from .errors import UsageError
from .exhaustive import Frontier
from .exploration import is_exhausted
from .failure import Failure
from .jobs import Batch, Died, Job, Report, Result, Shrinking
from .results import Cause, Progress, Results, replay_file
from .schedules import Schedule, Token
from .workers import Pool

_BATCH_SECONDS = 0.25
_SECONDS_BETWEEN_SAVES = 1
_LEAST_OVERTIME_SECONDS = 60
_DEATHS_FOR_A_CRASH = 2  # one may have been somebody's `kill`
_ENDLESS = 10**18


class _Lane:
    """One target's work that is to do, or under way."""

    def __init__(self, progress: Progress, results: Results) -> None:
        self.progress, self.size, self.running = progress, 1, 0
        self.frontier: Frontier | None = [] if results.exhaustive else None
        self.shrinking: set[tuple[str, int]] = set()
        self.deaths: Counter[object] = Counter()
        budget = results.run_budget or _ENDLESS
        # The place of an exhaustive search is not stored, so it starts again.
        done = [] if results.exhaustive and progress.runs < budget else progress.done
        edges = [0, *(edge for part in done for edge in (part.start, part.stop)), budget]
        gaps = [range(start, min(stop, budget)) for start, stop in zip(edges[::2], edges[1::2], strict=True)]
        self.to_do = [gap for gap in gaps if gap]

    @property
    def has_runs(self) -> bool:
        in_turn = self.frontier is None or not self.running
        return bool(self.to_do) and in_turn and not self.progress.complete and not self.progress.crashed

    def next_batch(self, seed: int) -> Batch:
        runs = self.to_do.pop(0)
        if self.frontier is not None and runs.start == 0:
            self.progress.done = []
            for cause in self.progress.causes.values():
                cause.count = 0
        self.put_back(runs[self.size :])
        self.running += 1
        first_runs = {name: cause.first_run for name, cause in self.progress.causes.items()}
        return Batch(self.progress.target, seed, runs[: self.size], first_runs, self.frontier)

    def put_back(self, *parts: range) -> None:
        self.to_do = sorted([*self.to_do, *filter(None, parts)], key=lambda part: part.start)

    def next_shrinking(self) -> Shrinking | None:
        for name, cause in self.progress.causes.items():
            if not cause.shrunk and (name, cause.first_run) not in self.shrinking:
                self.shrinking.add((name, cause.first_run))
                return Shrinking(self.progress.target, cause.first_run, cause.failure)
        return None


class Campaign:
    def __init__(self, results: Results, folder: Path, pool: Pool, fail_fast: bool = False) -> None:
        self._results, self._folder, self._pool, self._fail_fast = results, folder, pool, fail_fast
        self._lanes = {progress.target: _Lane(progress, results) for progress in results.targets}
        self._under_way: list[Job] = []
        self._began = time.monotonic() - results.seconds
        self._saved_at = float("-inf")

    def steps(self) -> Generator[None, None, None]:
        """Runs the campaign, and yields a few times a second. Closing it early loses nothing found."""
        try:
            self._hand_out()
            while self._under_way:
                for job, result in self._pool.results(timeout=_BATCH_SECONDS):
                    self._under_way = [other for other in self._under_way if other is not job]
                    self._take(job, result)
                self._results.seconds = round(time.monotonic() - self._began, 3)
                if time.monotonic() > self._saved_at + _SECONDS_BETWEEN_SAVES:
                    self._save()
                yield
                self._hand_out()
                self._require_progress()
        finally:
            self._save()

    def _save(self) -> None:
        self._results.save(self._folder)
        self._saved_at = time.monotonic()

    def _require_progress(self) -> None:
        budget = self._results.time_budget
        if budget and self._results.seconds > budget + max(budget, _LEAST_OVERTIME_SECONDS):
            for job in self._under_way:
                if isinstance(job, Batch):
                    raise UsageError(
                        f"{job.target.name}: one of runs {job.runs[0]} to {job.runs[-1]} had not ended "
                        "long after the time was up. It is very slow, loops without calling its core, "
                        "or has no worker"
                    )

    def _hand_out(self) -> None:
        while self._pool.has_room() and (job := self._next_job()):
            self._under_way.append(job)
            self._pool.submit(job)

    def _next_job(self) -> Job | None:
        results, lanes = self._results, self._lanes.values()
        for lane in lanes:
            if shrinking := lane.next_shrinking():
                return shrinking
        if results.seconds >= (results.time_budget or _ENDLESS) or (self._fail_fast and results.failures):
            return None
        if waiting := [lane for lane in lanes if lane.has_runs]:
            neediest = min(waiting, key=lambda lane: lane.progress.seconds + _BATCH_SECONDS * lane.running)
            return neediest.next_batch(results.seed)
        return None

    def _take(self, job: Job, result: Result) -> None:
        lane = self._lanes[job.target]
        if isinstance(result, UsageError):
            raise result
        if isinstance(job, Shrinking):
            self._take_shrunk(lane, job, result)
            return
        lane.running -= 1
        if isinstance(result, Report):
            self._take_report(lane, job, result)
        elif isinstance(result, Died):
            self._take_death(lane, job, result)

    def _take_report(self, lane: _Lane, batch: Batch, report: Report) -> None:
        progress, made = lane.progress, len(report.runs)
        progress.add(report.runs)
        progress.seconds += report.seconds
        lane.put_back(batch.runs[made:])
        lane.size = max(1, min(8 * lane.size, int(_BATCH_SECONDS * made / max(report.seconds, 1e-6))))
        lane.frontier, progress.complete = report.frontier, is_exhausted(report.frontier, report.runs.stop)
        if report.failure:
            self._note(progress, report.failure, report.runs[-1])
        for name, count in report.causes.items():
            progress.causes[name].count += count
        if report.failure:
            self._save()

    def _note(self, progress: Progress, failure: Failure, run: int, shrunk: bool = False) -> None:
        """The lowest run wins, so that the example does not depend on which worker was faster."""
        cause = progress.causes.setdefault(failure.cause, Cause(failure, run))
        if run <= cause.first_run:
            cause.failure, cause.first_run, cause.shrunk = failure, run, shrunk
            failure.save(replay_file(self._folder, failure))

    def _take_shrunk(self, lane: _Lane, job: Shrinking, result: Result) -> None:
        key = job.failure.cause, job.run
        lane.shrinking.remove(key)
        lane.deaths[key] += isinstance(result, Died)
        if isinstance(result, Failure) or lane.deaths[key] >= _DEATHS_FOR_A_CRASH:
            self._note(lane.progress, result if isinstance(result, Failure) else job.failure, job.run, True)
            self._save()

    def _take_death(self, lane: _Lane, batch: Batch, death: Died) -> None:
        """Halves the batch until one run is left that kills its worker every time."""
        runs, target = batch.runs, batch.target
        lane.deaths[runs] += 1
        if len(runs) > 1 or lane.deaths[runs] < _DEATHS_FOR_A_CRASH:
            lane.put_back(runs[: len(runs) // 2], runs[len(runs) // 2 :])
            return
        summary = f"the process ended with {death.how}"
        if batch.frontier is not None:
            raise UsageError(
                f"{target.name}: in run {runs[0]} {summary}; search without --exhaustive for a replay"
            )
        token = Token(Schedule("run", (batch.seed, runs[0])), None, target.max_operations, target.expect)
        finding = Finding(kind="crash", summary=summary, details=("The search of this target stops here.",))
        failure = Failure([finding], str(token), (), target.name, f"run {runs[0]} of seed {batch.seed}")
        lane.progress.add(runs)
        self._note(lane.progress, failure, runs[0], shrunk=True)
        lane.progress.causes[failure.cause].count += 1
        self._save()
