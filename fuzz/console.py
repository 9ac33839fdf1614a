"""Runs a campaign for someone at a terminal or a CI job: progress, Ctrl-C, the report and the exit status."""

from __future__ import annotations

import shlex
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from tqdm import tqdm

from .campaign import Campaign
from .errors import UsageError
from .junit import junit_xml
from .results import FILE, Results, replay_file
from .storage import write_whole
from .workers import Pool

PASSED, FAILED, UNUSABLE, INTERRUPTED = 0, 1, 2, 130
_MOST_CAUSES_SHOWN = 5
_TIMED = "{l_bar}{bar}| {n:.0f}/{total:.0f} s{postfix}"


def home() -> Path:
    folder = Path(".sqe-fuzz")
    folder.mkdir(exist_ok=True)
    (folder / ".gitignore").write_text("*\n", encoding="utf-8")
    return folder


def new_folder(wanted: Path | None) -> Path:
    if wanted is None:
        return home() / Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=home())).name
    if (wanted / FILE).exists():
        raise UsageError(
            f"{wanted} holds a campaign: go on with `{_resume(wanted)}`, or choose another --out"
        )
    wanted.mkdir(parents=True, exist_ok=True)
    return wanted


def _resume(folder: Path) -> str:
    return shlex.join(["sqe-fuzz", "resume", str(folder)])


@contextmanager
def _stop_requests() -> Iterator[list[int]]:
    """Signals are only noted, so that none can come between two changes to the results."""
    requests: list[int] = []
    before = {
        number: signal.signal(number, lambda number, _: requests.append(number))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield requests
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _watch(campaign: Campaign, results: Results) -> bool:
    """Returns whether it was interrupted."""
    timed, told = results.time_budget is not None, set[tuple[str | None, str]]()

    def runs() -> int:
        return sum(progress.runs for progress in results.targets)

    total = results.time_budget or (results.run_budget or 0) * len(results.targets)
    start, layout = (results.seconds, _TIMED) if timed else (runs(), None)
    bar = tqdm(
        total=total, initial=min(start, total), unit=" runs", bar_format=layout, disable=None, leave=False
    )
    with _stop_requests() as requests, bar, closing(campaign.steps()) as steps:
        for _ in steps:
            for failure in results.failures:
                if (failure.target, failure.cause) not in told:
                    told.add((failure.target, failure.cause))
                    bar.write(f"found in {failure.target}: {failure.cause}", file=sys.stderr)
            bar.set_postfix_str(f"{runs():,} runs, " * timed + f"{len(told)} found", refresh=False)
            bar.update(min(results.seconds if timed else runs(), total) - bar.n)
            if requests:
                return True
    return False


def _report(results: Results, folder: Path) -> str:
    parts = []
    for progress in results.targets:
        for rank, cause in enumerate(progress.ordered_causes()):
            failure = cause.failure
            heading = f"== {failure.target}: {failure.cause}, in {cause.count:,} of {progress.runs:,} runs"
            command = shlex.join(["sqe-fuzz", "replay", str(replay_file(folder, failure))])
            parts.append(f"{heading}\n" + f"{failure}\n" * (rank < _MOST_CAUSES_SHOWN) + f"  {command}")
    accounts = [f"{progress.target.name}: {results.account(progress)}" for progress in results.targets]
    return "\n\n".join([*parts, "\n".join(accounts)])


def conduct(
    results: Results, folder: Path, pool: Pool, *, fail_fast: bool, as_json: bool, junit: Path | None
) -> int:
    """Returns the exit status."""
    status, trouble = PASSED, None
    try:
        if _watch(Campaign(results, folder, pool, fail_fast), results):
            status, trouble = INTERRUPTED, f"interrupted; go on with: {_resume(folder)}"
    except UsageError as error:
        status, trouble = UNUSABLE, f"error: {error}"
    searched = [progress.runs > 0 for progress in results.targets]
    if not status and results.failures:
        status = FAILED
    elif not status and not all(searched):
        status, trouble = UNUSABLE, "error: the time was up before every target had been run"
    if junit:
        write_whole(junit, junit_xml(results, trouble))
    if as_json:
        print(results.to_json(), end="")
    elif any(searched):
        print(_report(results, folder))
    if trouble:
        print(f"sqe-fuzz: {trouble}", file=sys.stderr)
    return status
