"""What each sub-command of `sqe` does."""

import argparse
import io
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from itertools import zip_longest
from typing import Any

from . import inputs, output
from .decoding import decode
from .enums import ENUMS
from .fields import unknown_name
from .found import Found, InputError, Note
from .inference import with_generation
from .layout import LAYOUTS, OPAQUE, SQE_SIZE, Layout, layout_named
from .record import Record

CLEAN, FINDINGS, ERROR = 0, 1, 2

BLOCK_SIZE = 1 << 18
# Shorter than this, an argument such as `face` is the name of a file that is missing.
SHORTEST_HEX = 16

_HEX_TEXT = frozenset("0123456789abcdefABCDEFxX\\,:;_-{} \t\r\n")


class Command:
    """One run: reads the inputs, tells the user about them, and keeps the exit status."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.status = CLEAN

    @cached_property
    def layout(self) -> Layout[Record] | None:
        return layout_named(self.options.layout) if self.options.layout else None

    def tell(self, name: str, note: Note) -> None:
        sys.stdout.flush()
        print(output.printable(f"sqe: {name}: {note.text}"), file=sys.stderr)
        self.status = max(self.status, FINDINGS if note.is_loss else CLEAN)

    def open(self, argument: str) -> tuple[str, AbstractContextManager[Any]]:
        if argument == "-":
            if not sys.stdin:
                raise InputError("standard input is closed")
            if sys.stdin.isatty():
                print("sqe: reading standard input; end it with Ctrl-D", file=sys.stderr)
            return "stdin", nullcontext(sys.stdin.buffer)
        if len(argument) >= SHORTEST_HEX and _is_hex_text(argument):
            return "argument", io.BytesIO(argument.encode())
        return argument, open(argument, "rb")

    def entries(self, argument: str) -> Iterator[tuple[str, Found]]:
        """The records of one input, with its name. Notes go to standard error."""
        options, layout, count = self.options, self.layout, 0
        size = (options.slot_size or layout.size) if layout else SQE_SIZE
        if layout and size < layout.size:
            raise InputError(f"--slot-size {size} is less than the {layout.size} bytes of {layout.name}")
        if options.slot_size and not layout:
            raise InputError("--slot-size needs --layout")
        if layout and options.gen and layout.generation not in (options.gen, "both"):
            raise InputError(f"{layout.name} is not a {options.gen} layout")
        name, opened = self.open(argument)
        with opened as stream:
            items = inputs.read(_chunks(stream), options.format, size, options.order)
            try:
                for item in items if layout else with_generation(items, options.gen):
                    if isinstance(item, Note):
                        self.tell(name, item)
                    else:
                        count += 1
                        yield name, item
            except InputError as error:
                raise InputError(f"{name}: {error}") from None
        if not count:
            self.tell(name, Note("no whole record found; see --help for what is read", is_loss=True))

    def record(self, entry: Found) -> Record:
        if self.layout:
            return self.layout.decode(entry.raw[: self.layout.size])
        return decode(entry.raw, gen=str(entry.gen))

    def arguments(self) -> list[str]:
        """The inputs. Hex that was pasted without quotes is one input."""
        given: list[str] = self.options.inputs or ["-"]
        return [" ".join(given)] if all(map(_is_hex_text, given)) else given

    def decode(self) -> None:
        arguments = self.arguments()
        for argument in arguments:
            try:
                self.decode_input(argument, title=argument if len(arguments) > 1 else None)
            except (InputError, OSError) as error:
                self.fail(error)

    def decode_input(self, argument: str, title: str | None) -> None:
        write, options = sys.stdout.write, self.options
        if options.json:
            for name, entry in self.entries(argument):
                write(output.json_line(entry, self.record(entry), name) + "\n")
            return
        heading = [f"{output.printable(title)}:"] if title else []
        heading += [] if options.full else [output.HEADING]
        empty: list[Found] = []
        empties = 0
        for _, entry in self.entries(argument):
            while heading:
                write(heading.pop(0) + "\n")
            if not any(entry.raw):
                empty, empties = empty or [entry], empties + 1
                continue
            if empty:
                write(output.empty_rows(empty.pop(), empties) + "\n")
                empties = 0
            write((output.full_table if options.full else output.row)(entry, self.record(entry)) + "\n")
        if empty:
            write(output.empty_rows(empty.pop(), empties) + "\n")

    def diff(self) -> None:
        options = self.options
        if options.first == options.second == "-":
            raise InputError("only one of the two inputs can be standard input")
        first = (entry for _, entry in self.entries(options.first))
        # One input is compared with itself, an entry with the next.
        second = (entry for _, entry in self.entries(options.second)) if options.second else first
        for left, right in zip_longest(first, second):
            if left is None or right is None:
                if not options.second:
                    raise InputError("a single input must hold its entries in pairs")
                print(f"{(left or right).where}: only in the {'first' if left else 'second'} input")
            else:
                before, after = self.record(left), self.record(right)
                if before == after:
                    continue
                titles = (
                    f"{entry.where}: {record.layout.name}"
                    for entry, record in [(left, before), (right, after)]
                )
                print(output.table([("BITS", "FIELD", *titles), *output.differences(before, after)]) + "\n")
            self.status = max(self.status, FINDINGS)

    def lint(self) -> None:
        for argument in self.arguments():
            try:
                self.lint_input(argument)
            except (InputError, OSError) as error:
                self.fail(error)

    def lint_input(self, argument: str) -> None:
        from collections import Counter
        from json import dumps

        from .lint import NOTE, lint_input
        from .rules import INVALID, SUSPECT, UNMODELLED

        options, name, checked = self.options, argument, 0

        def counted() -> Iterator[Found]:
            nonlocal name, checked
            for name, entry in self.entries(argument):  # noqa: B007
                checked += 1
                yield entry

        if (options.head is None) != (options.tail is None):
            raise InputError("--head and --tail go together")
        live = None if options.head is None else (options.head, options.tail)
        verdicts: Counter[str] = Counter()
        for entry, finding in lint_input(counted(), options.depth, options.initial_head, live):
            verdicts[finding.verdict] += 1
            if finding.verdict == NOTE:
                self.tell(name, Note(finding.message))
            elif options.json:
                place = {"file": name, entry.unit: entry.position}
                print(dumps({**place, **finding._asdict(), "hex": entry.raw.hex()}))
            elif finding.verdict != UNMODELLED or options.all or (checked == 1 and entry.label is None):
                where = f"{output.printable(name)}: {entry.where} (entry {finding.entry})"
                print(f"{where}: {finding.verdict}: {finding.message} [{finding.rule}]")
        if checked and not options.json:
            counts = f"{verdicts[INVALID]} invalid, {verdicts[SUSPECT]} suspect"
            if verdicts[UNMODELLED]:
                counts += f", {verdicts[UNMODELLED]} valid but not modelled"
                counts += "" if options.all or checked == 1 else " (--all lists them)"
            print(f"{output.printable(name)}: {checked} {'entry' if checked == 1 else 'entries'}: {counts}")
        if verdicts[INVALID] or verdicts[SUSPECT]:
            self.status = max(self.status, FINDINGS)

    def encode(self) -> None:
        from . import encoding

        options = self.options
        # Nothing is written until every record has been encoded.
        data, spell = bytearray(), encoding.SPELLINGS[options.to or ("binary" if options.output else "hex")]
        if options.fields or not (options.json or encoding.is_file_name(options.what)):
            data += spell(encoding.from_words(options.what, options.fields, options.gen))
        else:
            name, opened = self.open(options.what)
            with opened as stream:
                try:
                    for item in encoding.from_json(stream, options.gen):
                        if isinstance(item, Note):
                            self.tell(name, item)
                        else:
                            data += spell(item)
                except InputError as error:
                    raise InputError(f"{name}: {error}") from None
            if not data:
                raise InputError(f"{name}: no JSON to encode")
        if options.output:
            with open(options.output, "wb") as file:
                file.write(data)
        else:
            sys.stdout.buffer.write(data)

    def show_layout(self) -> None:
        from .diagram import diagram

        name = self.options.name
        if name is None:
            rows = [
                (x.name, x.generation, str(x.size), x.summary) for x in [*LAYOUTS.values(), *OPAQUE.values()]
            ]
            print(output.table([("LAYOUT", "GEN", "BYTES", ""), *rows]))
            print("\nENUMS", *ENUMS, sep="\n")
        elif name in ENUMS:
            members = ENUMS[name].__members__.items()
            print(output.table([(str(item.value), hex(item.value), key) for key, item in members]))
        elif name in LAYOUTS or name in OPAQUE:
            print(diagram(layout_named(name)))
        else:
            raise unknown_name("no layout or enum is named", name, [*LAYOUTS, *ENUMS])

    def header(self) -> None:
        from .header import c_header

        sys.stdout.write(c_header())

    def fail(self, error: Exception) -> None:
        if isinstance(error, BrokenPipeError):
            raise error
        text = (
            f"{error.filename}: {error.strerror}"
            if isinstance(error, OSError) and error.filename
            else str(error)
        )
        sys.stdout.flush()
        print(f"sqe: {output.printable(text)}", file=sys.stderr)
        self.status = ERROR


def _chunks(stream: io.BufferedIOBase) -> Iterator[bytes]:
    while chunk := stream.read1(BLOCK_SIZE):
        yield chunk
        sys.stdout.flush()  # the next read may wait, as after `tail -f`


def _is_hex_text(argument: str) -> bool:
    return argument != "-" and set(argument) <= _HEX_TEXT and not os.path.exists(argument)
