"""Reads that the user declares to be polls, by their line or by a function that they lie in."""

import os
import re
from collections.abc import Sequence

from ...device_model.sites import Location
from .lines import stack_of

_LINE = re.compile(r"(.+):(\d+)")
_FUNCTION = re.compile(r"(?:\w+::)*(\w+)")
_TEMPLATE_ARGUMENTS = re.compile(r"<[^<>]*>")


def _plain_name(signature: str) -> str:
    """`a::B::f` for `void a::B<int>::f<2>(char*) const`."""
    while (shorter := _TEMPLATE_ARGUMENTS.sub("", signature)) != signature:
        signature = shorter
    return signature.replace("(anonymous namespace)::", "").partition("(")[0].rpartition(" ")[2]


def _names(declaration: str, location: Location) -> bool:
    if line := _LINE.fullmatch(declaration):
        return int(line[2]) == location.line and f"/{location.file}".endswith(f"/{os.path.normpath(line[1])}")
    return f"::{_plain_name(location.function)}".endswith(f"::{declaration}")


def check_declarations(declarations: Sequence[str], texts: Sequence[bytes]) -> None:
    """The preprocessed sources must mention each file and function."""
    for declaration in declarations:
        if line := _LINE.fullmatch(declaration):
            what, pattern = "file", rf'["/]{re.escape(os.path.basename(line[1]))}"'
        elif function := _FUNCTION.fullmatch(declaration):
            what, pattern = "function", rf"\b{function[1]}\s*\("
        else:
            raise ValueError(
                f"a poll is declared as 'file:line' or by a function's name, not {declaration!r}"
            )
        if not any(re.search(os.fsencode(pattern), text) for text in texts):
            raise ValueError(f"polls names {declaration!r}, but the sources have no such {what}")


class DeclaredPolls:
    def __init__(self, declarations: Sequence[str]) -> None:
        self.declarations = tuple(declarations)
        self._known: dict[int, bool] = {}

    def cover(self, site: int) -> bool:
        if site not in self._known:
            stack = stack_of(site)
            self._known[site] = any(_names(one, location) for one in self.declarations for location in stack)
        return self._known[site]
