"""`sqe encode`: records from `field=value` words or JSON, and their spellings."""

import json
import struct
from collections.abc import Callable, Iterator
from typing import Any

from . import builders
from .describe import named_values
from .fields import CodecError, unknown_name
from .found import InputError, Note
from .layout import LAYOUTS, OPAQUE, layout_named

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
        if not equals:
            raise CodecError(f"expected field=value, not {word!r}")
        if name in values:
            raise CodecError(f"{name} is given twice")
        values[name] = _number(name, text)
    return values


def _by_layout(name: str, values: dict[str, Any]) -> bytes:
    layout = layout_named(name)
    numbers = dict(values)
    for field, value in values.items():
        if isinstance(value, str) and (names := named_values(layout, field)):
            by_name = {name: number for number, name in names.items()}
            if value.upper() not in by_name:
                raise unknown_name(f"unknown {field}", value, map(str.lower, by_name))
            numbers[field] = by_name[value.upper()]
    return layout.encode_slowly(numbers)


def from_words(name: str, words: list[str], gen: str | None) -> bytes:
    """A record from the name of a layout or of a builder, and `field=value` words."""
    if "=" in name:
        raise CodecError("name a layout or an operation first, as in: sqe encode sdma_v1 type=11")
    values = _assignments(words)
    if name in LAYOUTS or name in OPAQUE:
        if gen and layout_named(name).generation not in (gen, "both"):
            raise CodecError(f"{name} is not a {gen} layout")
        return _by_layout(name, values)
    builder = BUILDERS.get(name.replace("-", "_"))
    if builder is None:
        raise unknown_name("no layout or operation is named", name, [*BUILDERS, *LAYOUTS])
    if not gen and "gen" not in values:
        raise CodecError(f"{name} needs --gen v1 (Atlas A2, A3) or --gen v2 (Ascend 950)")
    try:
        return builder(**{"gen": gen, **values})
    except TypeError as error:
        raise CodecError(str(error).replace("keyword-only ", "").replace("keyword ", "")) from None


def _objects(text: str) -> Iterator[tuple[int, Any]]:
    """The JSON values in a text, however they are laid out, each with its first line."""
    decoder, line, position = json.JSONDecoder(), 1, 0
    skip_space = json.decoder.WHITESPACE.match  # type: ignore[attr-defined]
    while (start := skip_space(text, position).end()) < len(text):
        line += text.count("\n", position, start)
        try:
            value, position = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"line {line}: expected JSON as `sqe decode --json` prints it: {error}"
            ) from None
        yield from ((line, item) for item in (value if isinstance(value, list) else [value]))
        line += text.count("\n", start, position)


def from_json(text: str) -> Iterator[bytes | Note]:
    """The records that `sqe decode --json` described. `fields` decides; the other keys only inform."""
    for line, item in _objects(text):
        if not (
            isinstance(item, dict)
            and isinstance(item.get("layout"), str)
            and isinstance(item.get("fields"), dict)
        ):
            raise InputError(f'line {line}: expected an object with "layout" and "fields"')
        try:
            raw = _by_layout(item["layout"], item["fields"])
            continuation = bytes.fromhex(str(item.get("continuation", "")))
        except ValueError as error:
            raise InputError(f"line {line}: {error}") from None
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
