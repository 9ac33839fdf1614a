"""Call sites as small integers. One becomes a file and line only when a finding needs it."""

import os
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from sys import _getframe
from types import CodeType, FrameType


@dataclass(frozen=True, order=True)
class Location:
    file: str
    line: int
    function: str = ""
    callers: tuple[str, ...] = field(default=(), compare=False)
    """For native code: each "file:line" that led here, innermost first."""

    def __str__(self) -> str:
        return f"{self.file.removeprefix(os.getcwd() + os.sep)}:{self.line}"


NOWHERE = Location("<unknown>", 0)

_starts = [0, 1]
_resolvers: list[Callable[[int], Location]] = [lambda offset: NOWHERE]
# A function's code and its first site, 0 for library code. The key is the code's id, which hashes faster.
_Function = tuple[CodeType | None, int]
_functions: dict[int, _Function] = {}
_latest: _Function = None, 0  # calls come in runs from one function
_library_modules = [f"{__package__}."]


def hide_frames(module_prefix: str) -> None:
    """Report the callers of these modules in place of their own lines."""
    _library_modules.append(module_prefix)


def reserve_sites(count: int, resolve: Callable[[int], Location]) -> int:
    """Reserves `count` consecutive sites and returns the first. `resolve` gets a site's offset from it."""
    _resolvers.append(resolve)
    _starts.append(_starts[-1] + count)
    return _starts[-2]


def locate(site: int) -> Location:
    index = bisect_right(_starts, site) - 1
    return _resolvers[index](site - _starts[index])


def _line_of(code: CodeType, offset: int) -> Location:
    line = next((line for start, end, line in code.co_lines() if start <= offset < end), None)
    return Location(code.co_filename, line or code.co_firstlineno, code.co_name)


def _register(frame: FrameType) -> _Function:
    code = frame.f_code
    hidden = str(frame.f_globals.get("__name__")).startswith(tuple(_library_modules))
    start = 0 if hidden else reserve_sites(len(code.co_code), partial(_line_of, code))
    return _functions.setdefault(id(code), (code, start))


def caller_site() -> int:
    """Where user code called the function that calls this one."""
    global _latest
    frame, latest = _getframe(2), _latest
    while frame.f_code is not latest[0]:
        try:
            function = _functions[id(frame.f_code)]
        except KeyError:
            function = _register(frame)
        if function[1]:
            _latest = latest = function
            break
        if (frame := frame.f_back) is None:  # type: ignore[assignment]
            return 0
    return latest[1] + frame.f_lasti
