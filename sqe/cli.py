"""The `sqe` command's arguments and exit."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from typing import Any

from .commands import ERROR, Command
from .fields import CodecError
from .found import InputError

_GENERATIONS = {"v1": "v1", "a2": "v1", "a3": "v1", "v2": "v2", "a5": "v2", "950": "v2"}


def _generation(text: str) -> str:
    if text.lower() not in _GENERATIONS:
        raise argparse.ArgumentTypeError(f"{text!r} is not v1 (also a2, a3) or v2 (also a5, 950)")
    return _GENERATIONS[text.lower()]


def _count(least: int) -> Any:
    def number(text: str) -> int:
        if (value := int(text, 0)) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}")
        return value

    return number


_READS = (
    "An input is a file, - for standard input, or hex itself. It may hold raw binary, plain hex, a C array,"
    " the output of xxd, hexdump, od or gdb's x, or a runtime (plog) or firmware log."
    " Exit status: 0 clean; 1 an incomplete entry, a finding or a difference; 2 an error."
)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sqe", description="Read, write and check Ascend STARS queue entries."
    )
    commands = parser.add_subparsers(metavar="COMMAND", required=True)

    def command(name: str, run: Any, summary: str, epilog: str | None = None) -> Any:
        sub = commands.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.", epilog=epilog
        )
        sub.set_defaults(run=run, layout=None, slot_size=None)
        return sub.add_argument

    def reader(name: str, run: Any, summary: str) -> Any:
        add = command(name, run, summary, _READS)
        add(
            "--gen",
            type=_generation,
            metavar="v1|v2",
            help="v1: Atlas A2, A3; v2: Ascend 950 (default: infer)",
        )
        add("--format", choices=["binary", "hex", "log"], help="what the input is (default: detect)")
        add(
            "--order",
            choices=["words", "bytes"],
            help="groups of hex are little-endian words, or in memory order",
        )
        if name != "lint":
            add(
                "--layout",
                type=str.lower,
                help="read every record as this layout, such as channel_info or cqe_v1",
            )
            add(
                "--slot-size",
                type=_count(1),
                metavar="N",
                help="with --layout: bytes from one record to the next",
            )
        return add

    add = reader("decode", Command.decode, "decode the entries in logs and dumps")
    add("inputs", nargs="*", metavar="INPUT")
    add("--full", "-v", action="store_true", help="show every field, one to a line")
    add("--json", action="store_true", help="print one JSON object per entry")

    add = command("encode", Command.encode, "make entries from field=value words, or from JSON",
                  "Examples: sqe encode copy --gen v1 src=0x1000 dst=0x2000 length=64;"
                  " sqe encode sdma_v1 type=SDMA length=64;"
                  " sqe decode --json x.log | sqe encode -o x.bin")  # fmt: skip
    add(
        "what",
        nargs="?",
        default="-",
        metavar="WHAT",
        help="a layout, an operation, or a JSON file (default: -)",
    )
    add("fields", nargs="*", metavar="FIELD=VALUE")
    add("--gen", type=_generation, metavar="v1|v2", help="the generation, for an operation")
    add("--json", action="store_true", help="WHAT is a JSON file, whatever its name")
    add("--to", choices=["hex", "words", "c", "binary"], help="default: hex, or with -o binary")
    add("--output", "-o", metavar="FILE")

    add = reader("diff", Command.diff, "show the fields in which entries differ")
    add("first", metavar="INPUT")
    add("second", nargs="?", metavar="INPUT", help="without it, the first input holds both entries")

    add = reader("lint", Command.lint, "explain what is wrong in an entry or a ring")
    add("inputs", nargs="*", metavar="INPUT")
    add("--head", type=_count(0), metavar="SLOT", help="with --tail: check only the slots still to be run")
    add("--tail", type=_count(0), metavar="SLOT")
    add("--initial-head", type=_count(0), metavar="SLOT", help="sq_head in channel_info (default: infer)")
    add("--depth", type=_count(1), metavar="N", help="the ring's depth, for a trace of several laps")
    add("--all", action="store_true", help="also list valid entries that the model cannot run")
    add("--json", action="store_true", help="print one JSON object per finding")

    add = command("layout", Command.show_layout, "draw a layout, list an enum, or list them all")
    add("name", nargs="?", type=str.lower, metavar="NAME")
    command("header", Command.header, "print the layouts as a C and C++ header")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    options, rest = parser.parse_known_args(argv)
    # argparse gives up on positional arguments once an option has come between them.
    positional = getattr(options, "fields", getattr(options, "inputs", None))
    if len(rest) == 1 and getattr(options, "second", "") is None and not rest[0].startswith("--"):
        options.second = rest.pop()
    if rest and (positional is None or any(word.startswith("-") and word != "-" for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if positional is not None:
        positional += rest
    if not sys.stdout:
        parser.error("standard output is closed")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", write_through=False)
    try:
        command = Command(options)
        try:
            options.run(command)
        except (CodecError, InputError, OSError) as error:
            command.fail(error)
        sys.stdout.flush()
    except OSError as error:
        # The disk is full, or the reader has left, as `head` does. Python would fail again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return 141
        print(f"sqe: standard output: {error.strerror}", file=sys.stderr)
        return ERROR
    except KeyboardInterrupt:
        return 130
    return command.status
