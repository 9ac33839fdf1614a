"""sqe-dispatch: run MoE dispatch on the device model, and compare it with a plain numpy reference."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..device_model import PROFILES, Hazard
from . import reference, summary
from .attributes import COMM_ALGS, FULL_MESH, MAX_RANKS, RECEIVE_LOOPS
from .errors import InputError, require_range
from .files import load_arguments, save_outputs
from .group import Group
from .inputs import DISPATCH_TENSORS
from .presets import PRESETS, preset_arguments
from .results import differences

_EPILOG = """\
INPUT holds x (ranks, tokens, hidden), expert_ids (ranks, tokens, top-k) and moe_expert_num, and
may hold the operator's other arguments under their torch_npu names. Options override the file.

exit status: 0 bit-exact and no hazard, 1 mismatch or hazard, 2 bad input"""
_GROUP_OPTIONS = ("profile", "cores", "seed", "check", "window_bytes")
_ATTRIBUTE_OPTIONS = ("quant_mode", "y_dtype", "comm_alg", "allow_small")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sqe-dispatch",
        description=__doc__,
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("input", nargs="?", type=Path, metavar="INPUT", help="an .npz file")
    source.add_argument("--preset", choices=PRESETS, help="made-up input in that model's shape")
    parser.add_argument("--ranks", type=int, help="with --preset (default: 8)")
    parser.add_argument("--out", type=Path, metavar="OUT.npz", help="save the outputs, if they are right")

    kernel = parser.add_argument_group("operator")
    kernel.add_argument("--quant-mode", type=int, choices=range(6))
    kernel.add_argument("--y-dtype", metavar="TYPE", help="int8, e4m3, e5m2, hifloat8, e2m1 or e1m2")
    kernel.add_argument("--comm-alg", choices=COMM_ALGS, help=f"default: {FULL_MESH}")
    loops = kernel.add_mutually_exclusive_group()
    loops.add_argument(
        "--receive", choices=RECEIVE_LOOPS, default=RECEIVE_LOOPS[0], help="default: %(default)s"
    )
    loops.add_argument("--compare", action="store_true", help="run both receive loops and show their costs")
    kernel.add_argument("--window-bytes", type=int, metavar="N", help="default: as many as are needed")
    kernel.add_argument("--allow-small", action="store_true", help="accept hidden sizes below 1024")

    machine = parser.add_argument_group("machine")
    machine.add_argument("--profile", choices=PROFILES, help="default: a5, or a3 for the double plane")
    machine.add_argument("--cores", type=int, metavar="N", help="per rank (default: all)")
    machine.add_argument("--seed", type=int, default=0, help="of the schedule (default: 0)")
    machine.add_argument("--no-check", dest="check", action="store_false", help="skip the ordering checks")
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


def _check_out(out: Path, source: Path | None) -> None:
    if out.is_dir() or not out.parent.is_dir():
        raise InputError(f"--out {out}: " + ("it is a directory" if out.is_dir() else "no such directory"))
    if source and out.exists() and source.exists() and out.samefile(source):
        raise InputError(f"--out {out} would overwrite the input")


def _run(options: argparse.Namespace) -> int:
    if options.out:
        _check_out(options.out, options.input)
    attributes = _arguments(options)
    tensors = {
        name: attributes.pop(name) for name in ("xs", "expert_ids", *DISPATCH_TENSORS) if name in attributes
    }
    if options.compare and attributes.get("comm_alg", FULL_MESH) != FULL_MESH:
        raise InputError(f"--compare is for {FULL_MESH}; the double plane has one receive loop")
    machine = {name: getattr(options, name) for name in _GROUP_OPTIONS}
    stats, wrong, expected = {}, [], None
    for receive in RECEIVE_LOOPS if options.compare else [options.receive]:
        with Group(**attributes, **machine, receive=receive) as group:
            pending = group.queue_dispatch(**tensors)
            outputs, stats[receive] = pending.result(), group.stats
        if expected is None:
            print(summary.describe_run(group, pending.tiling, outputs))
            expected = reference.dispatch(**tensors, **attributes)
        wrong += [
            f"{receive}: {line}" if options.compare else line for line in differences(outputs, expected)
        ]
    if options.compare:
        print(f"\n{summary.describe_receive_loops(stats)}\n")
    print(summary.describe_verdict(wrong, checked=options.check))
    if options.out and not wrong:
        save_outputs(options.out, outputs, pending.tiling.quantiser.target.name)
    return 1 if wrong else 0


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    try:
        return _run(options)
    except InputError as error:
        print(f"sqe-dispatch: error: {error}", file=sys.stderr)
        return 2
    except Hazard as hazard:
        print(f"{hazard}\nverdict  HAZARD")
        return 1


if __name__ == "__main__":
    sys.exit(main())
