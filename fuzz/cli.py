"""sqe-fuzz: search a test's schedules for failures, replay them, and learn which syncs a kernel needs."""

import argparse
import contextlib
import faulthandler
import io
import json
import os
import re
import shutil
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import cast

from tqdm import tqdm

from ..device_model.files import check_writable
from .builtin import BUILTINS
from .cluster import DaskPool
from .console import FAILED, INTERRUPTED, PASSED, UNUSABLE, conduct, home, new_folder
from .coverage import cover
from .errors import UsageError
from .exploration import RUNS, token_of
from .failure import Failure
from .mutation import RUNS_PER_MUTANT, Mutation
from .results import FILE, Progress, Results
from .runs import MAX_OPERATIONS
from .sanitizers import run_sanitized
from .schedules import OPENING, Token
from .searches import ScheduleSearch
from .targets import Target
from .verdicts import fails_a_test
from .workers import LocalPool, Pool, usable_cores

_EPILOG = """\
A TARGET is FILE.py:TEST, or one that `sqe-fuzz list` shows. TEST is a function that opens its own
world, or takes one as `sqe_world`.

exit status: 0 no failure, 1 failure, 2 bad input, a test that is not deterministic or a replay that
no longer fits, 130 interrupted"""
_SECONDS_IN = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}
_MOST_WORKERS = 1024
_TRACE_HELP = "write a timeline of the run, for ui.perfetto.dev"


def _number(least: int, most: int = 10**18 - 1) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not least <= (value := int(text)) <= most:
            raise argparse.ArgumentTypeError(f"must be {least} to {most:,}")
        return value

    return number


def _duration(text: str) -> float:
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([a-z]*)", text.lower())
    if not match or match[2] not in _SECONDS_IN or not float(match[1]):
        raise argparse.ArgumentTypeError(f"{text!r} is not a time such as 90, 90s, 10m or 1.5h")
    return float(match[1]) * _SECONDS_IN[match[2]]


def _output(text: str) -> Path:
    path = Path(text)
    if path.is_dir():
        raise argparse.ArgumentTypeError(f"{text} is a folder")
    holder = next(place for place in (path, *path.absolute().parents) if place.exists())
    if not os.access(holder, os.W_OK) or not (holder is path or holder.is_dir()):
        raise argparse.ArgumentTypeError(f"cannot write {text}: {holder} is read-only, or not a folder")
    return path


def _trace_file(text: str) -> Path:
    try:
        check_writable(text)
    except OSError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return Path(text)


def _add_rules(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--seed", type=_number(0), default=0, help="default: 0")
    add("--expect", action="append", default=[], metavar="KIND", help="a kind of finding that is no failure")
    add(
        "--max-operations",
        type=_number(1),
        default=MAX_OPERATIONS,
        metavar="N",
        help="per device; a run that makes more counts as hung (default: %(default)s)",
    )


def _add_campaign_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--runs",
        type=_number(1),
        metavar="N",
        help=f"for each target (default: {RUNS}, unless --time is given)",
    )
    add("--time", type=_duration, metavar="TIME", help="for all targets together, as in 90s or 10m")
    add("--fail-fast", "-x", action="store_true", help="stop at the first failure")
    add("--json", action="store_true", help="print the results as JSON")
    add("--trace", type=_trace_file, metavar="FILE", help=f"{_TRACE_HELP}: the first failure, or else run 0")
    add("--junit", type=_output, metavar="FILE", help="also write them as JUnit XML")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--workers", "-j", type=_number(1, _MOST_WORKERS), metavar="N", help="default: one for each core")
    add("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")


def _parser() -> argparse.ArgumentParser:
    plain = argparse.RawDescriptionHelpFormatter
    top = argparse.ArgumentParser(prog="sqe-fuzz", description=__doc__, epilog=_EPILOG, formatter_class=plain)
    commands = top.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, function: Callable[[Namespace], int], summary: str) -> argparse.ArgumentParser:
        parser = commands.add_parser(name, help=summary, description=summary)
        parser.set_defaults(function=function)
        return parser

    parser = command("run", _run, "search for failures, and shrink them")
    parser.add_argument(
        "targets", nargs="+", metavar="TARGET", help="FILE.py:TEST, a built-in target, or `all`"
    )
    parser.add_argument("--exhaustive", action="store_true", help="try every schedule of a small test")
    parser.add_argument(
        "--out", type=Path, metavar="FOLDER", help="for the results (default: under .sqe-fuzz)"
    )
    _add_campaign_options(parser)
    _add_rules(parser)

    parser = command("resume", _resume, "go on with a campaign; --runs and --time give it new totals")
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    _add_campaign_options(parser)

    parser = command("replay", _replay, "run a failure again, in this process")
    parser.add_argument("target", nargs="?", metavar="TARGET", help="default: the one that the file names")
    parser.add_argument("replay", metavar="REPLAY", help="a token or a replay file")
    parser.add_argument("--json", action="store_true", help="print the failure as JSON")
    parser.add_argument("--trace", type=_trace_file, metavar="FILE", help=_TRACE_HELP)

    parser = command("mutate", _mutate, "remove each sync in turn, and list which are needed")
    add = parser.add_argument
    add("targets", nargs="+", metavar="TARGET", help="a sync is needed if any of these needs it")
    add(
        "--runs",
        type=_number(1),
        default=RUNS_PER_MUTANT,
        metavar="N",
        help="for each (default: %(default)s)",
    )
    add("--only", action="append", default=[], metavar="FILE[:LINE]", help="only the syncs there")
    add("--with-driver", action="store_true", help="also those inside sqekit's driver")
    add("--json", action="store_true", help="print the list as JSON")
    _add_rules(parser)

    parser = command("cover", _cover, "fuzz a built-in target's inputs with atheris, guided by coverage")
    add = parser.add_argument
    add("target", choices=[name for name, builtin in BUILTINS.items() if builtin.input_bytes])
    add("--time", type=_duration, default=60, metavar="TIME", help="default: 60s")
    add(
        "--runs",
        type=_number(1, 2**31 - 1),
        metavar="N",
        help="end after this many inputs, if that is sooner",
    )
    add("--seed", type=_number(0, 2**31 - 2), default=0, help="default: 0")
    add("--out", type=Path, metavar="FOLDER", help="for the corpus and failures (default: under .sqe-fuzz)")

    parser = command("sanitize", _sanitize, "run a command with the C core under AddressSanitizer and UBSan")
    parser.add_argument("program", metavar="COMMAND", help="as in: sqe-fuzz run all, or: pytest")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, metavar="...")

    command("list", _list, "show the built-in targets")
    return top


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    """What a test prints belongs in a replay, not in each of many runs."""
    with open(os.devnull, "w", encoding="utf-8") as nowhere, contextlib.redirect_stdout(nowhere):
        yield


def _trace_campaign(results: Results, path: Path) -> None:
    """A run that crashed is left out: it would end this process, and give no file."""
    whole = [one for one in results.targets if not one.crashed and not one.target.takes_input]
    if not whole:
        raise UsageError("--trace needs a test of schedules that does not crash")
    progress = next((one for one in whole if one.causes), whole[0])
    first = Token(OPENING[0], None, progress.target.max_operations)
    token = Token.parse(progress.ordered_causes()[0].failure.replay) if progress.causes else first
    with _silenced():
        cast(ScheduleSearch, progress.target.open()).trace(token, path)


def _pool(options: Namespace) -> contextlib.closing[Pool]:
    pool = DaskPool(options.scheduler) if options.scheduler else LocalPool(options.workers or usable_cores())
    return contextlib.closing(pool)


def _conduct(options: Namespace, results: Results, folder: Path, pool: Pool) -> int:
    status = conduct(
        results, folder, pool, fail_fast=options.fail_fast, as_json=options.json, junit=options.junit
    )
    if options.trace and status in (PASSED, FAILED):
        try:
            _trace_campaign(results, options.trace)
        except UsageError as error:
            print(f"sqe-fuzz: no trace was written: {error}", file=sys.stderr)
            return status or UNUSABLE
    return status


def _targets(options: Namespace, *, inputs_too: bool) -> list[Target]:
    names = [name for name in options.targets if name != "all"]
    for name, builtin in BUILTINS.items() if "all" in options.targets else ():
        if builtin.input_bytes and not inputs_too:
            continue
        if lack := builtin.lacks():
            print(f"sqe-fuzz: {name} is left out, as it needs {lack}", file=sys.stderr)
        else:
            names.append(name)
    targets = [Target.named(name, options.expect, options.max_operations) for name in dict.fromkeys(names)]
    for target in targets:
        if target.takes_input and not inputs_too:
            raise UsageError(f"{target.name} is searched by its inputs, and this needs a test of schedules")
    return targets


def _run(options: Namespace) -> int:
    targets = _targets(options, inputs_too=not options.exhaustive and not options.trace)
    runs = options.runs or (None if options.time else RUNS)
    results = Results([*map(Progress, targets)], options.seed, runs, options.time, options.exhaustive)
    with _pool(options) as pool:
        folder = new_folder(options.out)
        status = _conduct(options, results, folder, pool)
    if status == UNUSABLE and not any(progress.runs for progress in results.targets):
        (folder / FILE).unlink()  # it holds nothing, and would block the next attempt
    if options.out is None and (status == PASSED or not (folder / FILE).exists()):
        shutil.rmtree(folder)
    return status


def _resume(options: Namespace) -> int:
    folder = options.folder.parent if options.folder.name == FILE else options.folder
    results = Results.load(folder)
    for progress in results.targets:
        progress.target.require_unchanged()
    if options.runs or options.time:
        results.run_budget, results.time_budget = options.runs, options.time
    with _pool(options) as pool:
        return _conduct(options, results, folder, pool)


def _replay(options: Namespace) -> int:
    token = token_of(options.replay)
    name = options.target or (os.path.isfile(options.replay) and Failure.load(options.replay).target)
    if not name:
        raise UsageError("this replay does not name its test: give FILE.py:TEST before it")
    if not faulthandler.is_enabled():
        faulthandler.enable(2)
    target = Target.named(name)
    if options.trace and target.takes_input:
        raise UsageError(f"{name} is searched by its inputs, and --trace needs a test of schedules")
    with contextlib.redirect_stdout(sys.stderr if options.json else sys.stdout):
        failure = (search := target.open()).replay(token)
    if options.trace:
        with _silenced():
            cast(ScheduleSearch, search).trace(token, options.trace)
    if options.json:
        print(json.dumps(failure and failure.to_dict(), indent=1))
    else:
        print(failure or f"{name}: the same steps no longer fail")
    return FAILED if failure else PASSED


def _mutate(options: Namespace) -> int:
    with _silenced():
        searches = [target.open() for target in _targets(options, inputs_too=False)]
        mutation = Mutation(cast(list[ScheduleSearch], searches), options.runs, options.seed)
        sites = mutation.sites(options.only, options.with_driver)
        mutants = mutation.concluded([*mutation.each(tqdm(sites, unit=" syncs", disable=None, leave=False))])
    print(json.dumps([mutant.to_dict() for mutant in mutants], indent=1) if options.json else mutants)
    return PASSED


def _cover(options: Namespace) -> int:
    folder = options.out or home() / f"cover-{options.target}"
    if failure := cover(options.target, folder, options.time, options.runs, options.seed):
        print(failure)
    return FAILED if failure else PASSED


def _sanitize(options: Namespace) -> int:
    return run_sanitized([options.program, *options.arguments])


def _list(_: Namespace) -> int:
    for name, builtin in BUILTINS.items():
        print(f"{name:<23}{'inputs' if builtin.input_bytes else 'schedules':<11}{builtin.summary}")
    return PASSED


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a test's message may hold any character
    try:
        status: int = options.function(options)
        sys.stdout.flush()
    except Failure as failure:
        print(f"sqe-fuzz: the test fails as it is.\n\n{failure}", file=sys.stderr)
        return FAILED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails again
        return 141
    except (UsageError, OSError) as error:
        print(f"sqe-fuzz: error: {error}", file=sys.stderr)
        return UNUSABLE
    except KeyboardInterrupt:
        return INTERRUPTED
    except BaseException as error:
        if fails_a_test(error):
            raise
        print(f"sqe-fuzz: error: the test cannot be run: {type(error).__name__}: {error}", file=sys.stderr)
        return UNUSABLE  # such as pytest's skip
    return status
