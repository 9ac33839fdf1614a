"""Turns the bridge's call sites into C++ files and lines, when a finding needs them."""

import itertools
import os
import re
import subprocess
from collections.abc import Iterator

from ...device_model.sites import NOWHERE, Location, reserve_sites
from .runtime import bridge
from .toolchain import INCLUDE

_MOST_SITES = 1 << 31
_NOT_THE_USERS = re.compile(rf"^{re.escape(str(INCLUDE))}/|/include/(?:[\w-]+/)?c\+\+/")
_FRAME = re.compile(r"^(?!0x)(.*)\n(.*):(\d+|\?).*$", re.MULTILINE)

_frames: dict[tuple[bytes, int], list[Location]] = {}
_stacks: list[list[Location]] = []


def _look_up(library: bytes, offsets: list[int]) -> Iterator[list[Location]]:
    """For each instruction, its line and those of the calls that were inlined around it."""
    command: list[str | bytes] = ["addr2line", "--addresses", "--inlines", "--functions", "-C", "-e", library]
    listing = subprocess.run(command, input="\n".join(map(hex, offsets)).encode(), capture_output=True).stdout
    for entry in re.split(r"^0x\w+\n", os.fsdecode(listing), flags=re.MULTILINE)[1:]:
        yield [
            Location(os.path.normpath(file), int(line), function)
            for function, file, line in _FRAME.findall(entry)
            if line.isdecimal() and int(line) and not _NOT_THE_USERS.search(file)
        ]


def _catch_up() -> None:
    """Looks up all new sites together, since starting the tool is what takes the time."""
    found = itertools.takewhile(bool, map(bridge().sqekit_site, itertools.count(len(_stacks))))
    sites = [[(site[0].library, offset) for offset in site[0].offsets[: site[0].depth]] for site in found]
    unknown = sorted({frame for site in sites for frame in site} - _frames.keys())
    for library, group in itertools.groupby(unknown, lambda frame: frame[0]):
        frames = list(group)
        _frames.update(zip(frames, _look_up(library, [offset for _, offset in frames]), strict=False))
    _stacks.extend([line for frame in site for line in _frames.get(frame, ())] for site in sites)


def stack_of(site: int) -> list[Location]:
    """The lines of the user's code that lead to a site, innermost first."""
    if site >= len(_stacks):
        _catch_up()
    return _stacks[site]


def location_of(site: int) -> Location:
    inner, *outer = stack_of(site) or [NOWHERE]
    return Location(inner.file, inner.line, inner.function, tuple(map(str, outer)))


def is_cpp(file: str) -> bool:
    """Whether a file that a finding names is a compiled kernel's."""
    return any(stack[0].file == file for stack in _stacks if stack)


FIRST_SITE = reserve_sites(_MOST_SITES, location_of)
