"""`sqe encode`: records from `field=value` words or JSON, and their spellings."""

import json
import os
import re
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, BinaryIO

from . import builders
from .describe import named_values
from .fields import CodecError, unknown_name
from .found import InputError, Note
from .layout import LAYOUTS, OPAQUE, Layout, layout_named

JSON_BLOCK = 1 << 18
_NOT_SPACE = re.compile(r"\S")

BUILDERS: dict[str, Callable[..., bytes]] = {name: getattr(builders, name) for name in builders.__all__}


def _words(raw: bytes) -> list[str]:
    return [f"{word:08x}" for (word,) in struct.iter_unpack("<I", raw)]


SPELLINGS: dict[str, Callable[[bytes], bytes]] = {
    "hex": lambda raw: f"{raw.hex()}\n".encode(),
    "words": lambda raw: f"{' '.join('0x' + word for word in _words(raw))}\n".encode(),
    "c": lambda raw: f"{{{', '.join(f'{byte:#04x}' for byte in raw)}}},\n".encode(),
    "binary": bytes,
}


def _number(name: str, text: str) -> int | str:
    if len(text) > 1 and text.startswith("0") and text.isdigit():
        raise CodecError(f"{name}={text} is ambiguous: write 0x{text} for hex, or drop the leading zeros")
    try:
        return int(text, 0)
    except ValueError:
        return text


def _assignments(words: list[str]) -> dict[str, int | str]:
    values: dict[str, int | str] = {}
    for word in words:
        name, equals, text = word.removesuffix(",").partition("=")
        name = name.lower()
        if not equals:
            raise CodecError(f"expected field=value, not {word!r}")
        if name in values:
            raise CodecError(f"{name} is given twice")
        values[name] = _number(name, text)
    return values


def _value(layout: Layout[Any], field: str, value: Any) -> Any:
    """A number from a name or from text, or from a float that still holds it exactly."""
    if isinstance(value, float) and value.is_integer() and value < 2**53:
        return int(value)
    if isinstance(value, str):
        value = _number(field, value)
    if isinstance(value, str) and (names := named_values(layout, field)):
        by_name = {name: number for number, name in names.items()}
        if value.upper() not in by_name:
            raise unknown_name(f"unknown {field}", value, map(str.lower, by_name))
        return by_name[value.upper()]
    return value


def _by_layout(name: str, values: dict[str, Any], gen: str | None) -> bytes:
    layout = layout_named(name)
    if gen and layout.generation not in (gen, "both"):
        raise CodecError(f"{name} is not a {gen} layout")
    with suppress(CodecError):
        return layout.encode(**values)
    return layout.encode(**{field: _value(layout, field, value) for field, value in values.items()})


def is_file_name(what: str) -> bool:
    """Whether `what` stands for JSON, and not for a layout or an operation, spelled rightly or not."""
    name = what.lower().replace("-", "_")
    if name in {*LAYOUTS, *OPAQUE, *BUILDERS}:
        return False
    return what == "-" or os.path.exists(what) or not (name.isidentifier() or "=" in name)


def from_words(name: str, words: list[str], gen: str | None) -> bytes:
    """A record from the name of a layout or of a builder, and `field=value` words."""
    if "=" in name:
        raise CodecError("name a layout or an operation first, as in: sqe encode sdma_v1 type=11")
    name, values = name.lower().replace("-", "_"), _assignments(words)
    if name in LAYOUTS or name in OPAQUE:
        return _by_layout(name, values, gen)
    builder = BUILDERS.get(name)
    if builder is None:
        raise unknown_name("no layout or operation is named", name, [*BUILDERS, *LAYOUTS])
    if not gen and "gen" not in values:
        raise CodecError(f"{name} needs --gen v1 (Atlas A2, A3) or --gen v2 (Ascend 950)")
    try:
        return builder(**{"gen": gen, **values})
    except TypeError as error:
        raise CodecError(str(error).replace("keyword-only ", "").replace("keyword ", "")) from None


def _objects(stream: BinaryIO) -> Iterator[tuple[int, Any]]:
    """The JSON values in a stream, however they are laid out, each with its first line."""
    decoder, line, text = json.JSONDecoder(), 1, ""
    while True:
        # Blocks grow with a value that is still open, so that a long one is not parsed over and over.
        block = stream.read(max(JSON_BLOCK, len(text))) + stream.readline()
        text, position = text + block.decode("utf-8-sig", errors="replace"), 0
        while start := _NOT_SPACE.search(text, position):
            line += text.count("\n", position, start.start())
            position = start.start()
            try:
                value, end = decoder.raw_decode(text, position)
            except (ValueError, RecursionError) as error:
                stop = getattr(error, "pos", position)
                if block and stop == len(text):
                    break
                line += text.count("\n", position, stop)
                why = getattr(error, "msg", error)
                raise InputError(f"line {line}: not JSON as `sqe decode --json` prints it: {why}") from None
            yield from ((line, item) for item in (value if isinstance(value, list) else [value]))
            line, position = line + text.count("\n", position, end), end
        if not block:
            return
        text = text[position:]


def from_json(stream: BinaryIO, gen: str | None) -> Iterator[bytes | Note]:
    """The records that `sqe decode --json` described. `fields` decides; the other keys only inform."""
    for line, item in _objects(stream):
        if not (
            isinstance(item, dict)
            and isinstance(item.get("layout"), str)
            and isinstance(item.get("fields"), dict)
        ):
            raise InputError(f'line {line}: expected an object with "layout" and "fields"')
        try:
            raw = _by_layout(item["layout"], item["fields"], gen)
            continuation = bytes.fromhex(str(item.get("continuation", "")))
        except ValueError as error:
            raise InputError(f"line {line}: {error}") from None
        if len(continuation) % len(raw):
            raise InputError(f'line {line}: "continuation" is not a whole number of slots')
        record, derived = layout_named(item["layout"]).decode(raw), item.get("derived")
        stated = {
            "hex": str(item.get("hex", raw.hex())).lower(),
            **(derived if isinstance(derived, dict) else {}),
        }
        if stale := [
            k
            for k, value in stated.items()
            if value != (raw.hex() if k == "hex" else getattr(record, k, value))
        ]:
            yield Note(f'line {line}: encoded from "fields", which disagrees with {", ".join(stale)}')
        yield raw + continuation
