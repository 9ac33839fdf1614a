"""sqe-dispatch: run MoE dispatch on the device model, and compare it with a plain numpy reference."""

import argparse
import os
import sys
from collections.abc import Sequence
from functools import cache
from itertools import combinations
from pathlib import Path
from typing import Any

from ..device_model import PROFILES
from ..device_model.files import check_writable
from . import reference, summary
from .attributes import COMM_ALGS, FULL_MESH, MAX_RANKS, RECEIVE_LOOPS
from .errors import InputError, require_range, writing
from .files import load_arguments, save_outputs
from .inputs import DISPATCH_TENSORS
from .presets import PRESETS, preset_arguments
from .trials import Trial, try_dispatch

_EPILOG = """\
INPUT holds x (ranks, tokens, hidden), expert_ids (ranks, tokens, top-k) and moe_expert_num, and
may hold the operator's other arguments under their torch_npu names. Options override the file.

exit status: 0 bit-exact and no hazard, 1 mismatch or hazard, 2 bad input"""
_GROUP_OPTIONS = ("profile", "cores", "seed", "check", "window_bytes")
_ATTRIBUTE_OPTIONS = ("quant_mode", "y_dtype", "comm_alg", "allow_small")
_FILE_OPTIONS = ("out", "trace", "report")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sqe-dispatch",
        description=__doc__,
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("input", nargs="?", type=Path, metavar="INPUT", help="an .npz file")
    source.add_argument("--preset", choices=PRESETS, help="made-up input in that shape")
    parser.add_argument("--ranks", type=int, help="with --preset (default: 8)")

    files = parser.add_argument_group("files to write")
    files.add_argument("--out", type=Path, metavar="OUT.npz", help="the outputs, if they are right")
    files.add_argument(
        "--trace", type=Path, metavar="FILE", help="a timeline of the run, for ui.perfetto.dev"
    )
    files.add_argument(
        "--report", type=Path, metavar="FILE.html", help="one page with traffic, load, timeline and findings"
    )

    kernel = parser.add_argument_group("operator")
    kernel.add_argument("--quant-mode", type=int, choices=range(6))
    kernel.add_argument("--y-dtype", metavar="TYPE", help="int8, e4m3, e5m2, hifloat8, e2m1 or e1m2")
    kernel.add_argument("--comm-alg", choices=COMM_ALGS, help=f"default: {FULL_MESH}")
    loops = kernel.add_mutually_exclusive_group()
    loops.add_argument(
        "--receive", choices=RECEIVE_LOOPS, default=RECEIVE_LOOPS[0], help="default: %(default)s"
    )
    loops.add_argument(
        "--compare",
        action="store_true",
        help="show the costs of both receive loops, or of the double plane and each of its engines alone",
    )
    kernel.add_argument("--window-bytes", type=int, metavar="N", help="default: as many as are needed")
    kernel.add_argument("--allow-small", action="store_true", help="accept hidden sizes below 1024")

    machine = parser.add_argument_group("machine")
    machine.add_argument(
        "--profile", type=str.lower, choices=PROFILES, help="default: a5, or a3 for the double plane"
    )
    machine.add_argument("--cores", type=int, metavar="N", help="per rank (default: all)")
    machine.add_argument("--seed", type=int, default=0, help="of the schedule (default: 0)")
    machine.add_argument(
        "--no-check",
        dest="check",
        action="store_false",
        help="skip the ordering checks and the estimated time",
    )
    return parser


def _arguments(options: argparse.Namespace) -> dict[str, Any]:
    if options.preset:
        ranks = 8 if options.ranks is None else options.ranks
        require_range("--ranks", ranks, 2, MAX_RANKS)
        arguments = preset_arguments(options.preset, ranks)
    elif options.ranks is not None:
        raise InputError("--ranks goes with --preset; a file has as many ranks as the first axis of x")
    else:
        arguments = load_arguments(options.input)
    given = {name: value for name in _ATTRIBUTE_OPTIONS if (value := getattr(options, name)) is not None}
    return {"ep_world_size": len(arguments["xs"])} | arguments | given


def _same_file(one: Path, other: Path) -> bool:
    return one.samefile(other) if one.exists() and other.exists() else one.resolve() == other.resolve()


def _check_files(options: argparse.Namespace) -> None:
    files = {f"--{name}": path for name in _FILE_OPTIONS if (path := getattr(options, name))}
    for option, path in files.items():
        with writing(path):
            check_writable(path)
        if options.input and _same_file(path, options.input):
            raise InputError(f"{option} {path} would overwrite the input")
        if option != "--out" and not options.check:
            raise InputError(
                f"{option} cannot go with --no-check: a timeline needs what the checker works out"
            )
    for one, other in combinations(files, 2):
        if _same_file(files[one], files[other]):
            raise InputError(f"{one} and {other} name the same file, {files[one]}")


def _variants(options: argparse.Namespace, comm_alg: str) -> dict[str, dict[str, str]]:
    """Attributes by name of the trial. The first is the one that was asked for."""
    if not options.compare:
        return {"": {"receive": options.receive}}
    if comm_alg == FULL_MESH:
        return {receive: {"receive": receive} for receive in RECEIVE_LOOPS}
    return {name: {"comm_alg": name} for name in (comm_alg, *COMM_ALGS) if name != FULL_MESH}


def _write_views(options: argparse.Namespace, trial: Trial) -> None:
    if options.trace and trial.timeline:
        with writing(options.trace):
            trial.timeline.write_trace(options.trace)
    if options.report:
        from .report import write_report  # only a report loads plotly

        title = options.preset or options.input.name
        with writing(options.report):
            write_report(options.report, title, trial)


def _run(options: argparse.Namespace) -> int:
    _check_files(options)
    attributes = _arguments(options)
    tensors = {
        name: attributes.pop(name) for name in ("xs", "expert_ids", *DISPATCH_TENSORS) if name in attributes
    }
    machine = {name: getattr(options, name) for name in _GROUP_OPTIONS}
    trials: dict[str, Trial] = {}
    expected = cache(lambda: reference.dispatch(**tensors, **attributes))
    for name, changes in _variants(options, attributes.get("comm_alg", FULL_MESH)).items():
        trials[name] = try_dispatch(tensors, attributes | machine | changes, expected)
    # Files show the trial that went wrong, if one did.
    shown = next((trial for trial in trials.values() if not trial.passed), next(iter(trials.values())))
    try:
        print(summary.describe(shown, trials if options.compare else {}), flush=True)
    except BrokenPipeError:  # as after `| head`: the files are still wanted
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if options.out and shown.passed:
        save_outputs(options.out, shown.outputs, shown.tiling.quantiser.target.name)
    _write_views(options, shown)
    return 0 if shown.passed else 1


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    try:
        return _run(options)
    except InputError as error:
        print(f"sqe-dispatch: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
