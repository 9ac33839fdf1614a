"""Read one line of a hex dump: plain hex, a C array, or the output of xxd, hexdump, od or gdb."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from .found import InputError

WORD_SIZES = (1, 2, 4, 8)
MAX_REPEATS = 1 << 22

_COMMENT = re.compile(r"/\*[^*]{0,400}\*/|(?:#|//).*")
# What a mail, a CI job or a print statement puts before each line: quote marks, a time, "[12]".
_PREFIX = re.compile(
    r"(?:(?:>+|\[?(?:\d{4}-\d\d-\d\d[t -])?\d\d:\d\d:\d\d(?:[.,][\d.]+)?z?\]?"
    r"|\[ *\d+\.\d+\]|\[\d{1,7}\]:?(?!\s*\[))\s+)+"
)
_ADDRESSED = re.compile(
    r"(?:=> |\+|dw)?(?P<address>0x[0-9a-f]+|[0-9a-f]{3,16}|[0-9a-f]{1,2}(?=: ))h?"
    r"(?: <.{0,400}?>(?=:))?(?P<colon>:)?\s+"
    r"(?P<groups>(?P<prefix>0x)?(?P<first>[0-9a-f]+))(?!\S)"
)
# A driver's own prints: a label before a dump with characters, as in dmesg, and "sqe[3] = 0x00f00000".
_LABEL = re.compile(r".{1,80}?(?=\b[0-9a-f]{8,16}: (?:[0-9a-f]{2,16} ){1,32} +\S)")
_INDEXED_WORD = re.compile(r".{0,80}?(?:\bdw|\bword|\[) ?(\d{1,2})\]? ?[=:] ?(?:0x)?([0-9a-f]{8})[,;]?")
_GROUP = re.compile(r"(?:0x|\\x)?[0-9a-f]+")
_SEPARATORS = re.compile(r"""(?:[\s,;{}()\[\]"'`|_-]|:|(?<=[0-9a-f])(?:u?l{1,2}|u|h)\b|(?=\\x))+""")
_BYTES_LITERAL = re.compile(r"""\bb(?:'.*'|".*")""")
_REPEATS = re.compile(r"(0x[0-9a-f]{1,16}) <repeats (\d{1,9}) times>")
_PLAIN = re.compile(r"[0-9a-f]+")


class HexLine(NamedTuple):
    """`groups` are runs of hex digits. `order` is "words" or "bytes" where the spelling tells which."""

    groups: list[str]
    order: str | None = None
    address: str | None = None
    is_list: bool = False  # wrapped wherever the column ran out, like a C array


def _characters(digits: str) -> str:
    return re.sub("[^ -~]", ".", bytes.fromhex(digits).decode("latin-1")).lower().strip()


@lru_cache(maxsize=16)
def _run_of(prefix: str, width: int) -> re.Pattern[str]:
    return re.compile(rf"(?:\s*{prefix}[0-9a-f]{{{width}}}(?!\S))+")


def _addressed(text: str) -> HexLine | None:
    match = _ADDRESSED.match(text)
    if not match:
        return None
    address, width, prefix = match["address"], len(match["first"]), match["prefix"] or ""
    # Without a colon, an address is told from the data by its width alone.
    is_distinct = len(address) != width and (len(address) >= 4 or text[0] == "+") and width <= 16
    if not match["colon"] and (prefix or address.startswith("0x") or not is_distinct):
        return None
    run = _run_of(prefix, width).match(text, match.start("groups"))
    assert run
    groups, characters = run[0].replace("0x", "").split(), text[run.end() :].strip()
    # xxd's column of characters has no marks around it, and may itself look like groups.
    before, _, after = text[run.start() :].partition("  ")
    if (
        len(before) < len(run[0])
        and width % 2 == 0
        and after.strip() == _characters(before.replace("0x", ""))
    ):
        groups, characters = before.split(), after.strip()
    # What may follow is a column with one character per byte, between two marks or not.
    if width % 2 or len(characters) > len(groups) * width // 2 + 2 + width + 2:
        return None
    if width > 16 and characters and len(characters) > width // 2:
        return None
    if width == 6:
        raise InputError("groups of 6 digits look like octal: dump again with od -tx1")
    order = None
    if prefix or (width == 4 and len(address) == 7 and not match["colon"]):  # gdb; hexdump and od -x
        order = "words"
    elif width == 4 and match["colon"] and characters:  # xxd
        order = "bytes"
    return HexLine(groups, order, address.removeprefix("0x"))


def _tokens(text: str) -> list[str]:
    return [token for token in _SEPARATORS.split(text) if token]


def _plain(text: str) -> HexLine | None:
    tokens = _tokens(text)
    if not tokens or not all(map(_GROUP.fullmatch, tokens)):
        return None
    groups = [token.removeprefix("0x").removeprefix("\\x") for token in tokens]
    are_numbers = any(token.startswith("0x") for token in tokens) and max(map(len, groups)) <= 16
    return HexLine(groups, "words" if are_numbers else None, is_list="," in text)


def _whole_records(groups: list[str], record_size: int) -> list[str]:
    return [group for group in groups if len(group) % (2 * record_size) == 0 and len(group) >= 64]


def parse_line(original: str, record_size: int) -> HexLine | None:
    """The hex in a line, or None for a line of other text. A line of damaged hex is an error."""
    text = original.lower()
    if _PLAIN.fullmatch(text):
        return HexLine([text], "bytes" if len(text) == 2 * record_size else None)
    if prefix := _PREFIX.match(text):
        return parse_line(original[prefix.end() :], record_size)
    if line := _addressed(text):
        return line
    if ": " in text and (label := _LABEL.match(text)) and (line := _addressed(text[label.end() :])):
        return line
    if ("=" in text or ":" in text) and (word := _INDEXED_WORD.fullmatch(text)):
        return HexLine([word[2]], "words", word[1])
    if "\\x" in text and (literal := _BYTES_LITERAL.search(original)):
        from ast import literal_eval

        try:
            return HexLine([literal_eval(literal[0]).hex()], "bytes")
        except (SyntaxError, ValueError, AttributeError):
            raise InputError("this is not a valid Python bytes literal") from None
    text = _COMMENT.sub(" ", text)
    if "<repeats" in text:
        if sum(int(count) for _, count in _REPEATS.findall(text)) > MAX_REPEATS:
            raise InputError(f"gdb's <repeats> stand for more than {MAX_REPEATS} numbers")
        text = _REPEATS.sub(lambda match: ",".join([match[1]] * int(match[2])), text)
    if text.endswith("...}") and "0x" in text:
        raise InputError("gdb has cut this list short: `set print elements unlimited`, or use x/16xw")
    if line := _plain(text):
        # Beside whole records, a short number is an index or a count.
        whole = _whole_records(line.groups, record_size)
        is_indexed = whole and all(len(group) <= 16 for group in set(line.groups) - set(whole))
        return HexLine(whole, "bytes") if is_indexed else line
    # After a label such as "slot 3:" or "uint8_t sqe[] =", a single small number is more likely a title.
    for mark in "={:":
        _, found, rest = text.rpartition(mark)
        line = _plain(rest) if found else None
        if line and (len(line.groups) > 3 or len("".join(line.groups)) > 16 or "{" in mark + rest):
            return line
    tokens = _tokens(text.rpartition("= {")[2])
    hexadecimal = [token.removeprefix("0x") for token in tokens if _GROUP.fullmatch(token)]
    if whole := _whole_records(hexadecimal, record_size):
        return HexLine(whole)
    others = [token for token in tokens if not _GROUP.fullmatch(token)]
    digits = len(re.findall("[0-9a-f]", "".join(tokens)))
    if (
        others
        and digits >= 16
        and digits >= 0.85 * len("".join(tokens).replace("0x", "0"))
        and not _is_prose(others)
    ):
        raise InputError(f"{others[0][:40]!r} is not hex")
    return None


def _is_prose(words: list[str]) -> bool:
    """Whether some word has too few hex digits to be a mistyped group."""
    return any(
        len(word) > 2 and word.isalpha() and len(re.findall("[0-9a-fx]", word)) < 0.6 * len(word)
        for word in words
    )


def number_width(lines: Iterable[HexLine]) -> int | None:
    """The digits to pad every number to, if a dump leaves out leading zeros, as in `{0xb, 0x0, 0x110005}`."""
    widths = [{len(group) for group in line.groups} for line in lines if line.order == "words"]
    if all(len(found) == 1 and max(found) / 2 in WORD_SIZES for found in widths):
        return None
    widest = max(max(found) for found in widths)
    return next((2 * size for size in WORD_SIZES if widest <= 2 * size), None)
