"""Turns whatever made a test fail into findings, and names their cause."""

import os
import sys
import sysconfig
import traceback
from collections.abc import Sequence
from types import FrameType

from ..device_model import Access, Finding

RAISED = ("assertion", "exception")
"""The kinds of finding that stand for an exception of the test."""
_ROOT = __name__.partition(".")[0]
_LIBRARIES = tuple(f"{_ROOT}.{name}" for name in ("sqe.", "device_model.", "driver.", "fuzz."))
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_MOST_MESSAGE_LINES = 30


def fails_a_test(error: BaseException) -> bool:
    """pytest's `fail`, `skip` and `xfail` are not `Exception`s. Only the first is a failure."""
    pytest = sys.modules.get("pytest")
    return isinstance(error, Exception | SystemExit) or bool(pytest and type(error) is pytest.fail.Exception)


def _is_library(frame: FrameType) -> bool:
    module = str(frame.f_globals.get("__name__"))
    if module.startswith(f"{_ROOT}."):
        return module.startswith(_LIBRARIES) and not module.startswith(f"{_ROOT}.fuzz.builtin.")
    return frame.f_code.co_filename.startswith(_INSTALLED)


def finding_of(error: BaseException) -> Finding:
    """An exception, placed at the innermost line of the test's own code."""
    frames = list(traceback.walk_tb(error.__traceback__))[1:]  # the first is the one that caught it
    own = [pair for pair in frames if not _is_library(pair[0])] or frames
    name, message = type(error).__name__, str(error).strip().splitlines()[:_MOST_MESSAGE_LINES]
    accesses = [
        Access(
            actor="the test",
            pe=0,
            core=None,
            queue=None,
            operation=f"raises {name}",
            pipe=None,
            writes=False,
            place=None,
            step=0,
            file=frame.f_code.co_filename,
            line=line,
            function=frame.f_code.co_name,
        )
        for frame, line in own[-1:]
    ]
    callers = [f"Called from {frame.f_code.co_filename}:{line}" for frame, line in own[-2:-7:-1]]
    if frames and frames[-1] not in own:
        callers.insert(0, f"Raised at {frames[-1][0].f_code.co_filename}:{frames[-1][1]}")
    return Finding(
        kind="assertion" if isinstance(error, AssertionError) or name == "Failed" else "exception",
        summary=f"{name}: {message[0]}" if message else name,
        accesses=tuple(accesses),
        details=(*message[1:], *map(str, getattr(error, "__notes__", ())), *callers),
        harmed=True,
    )


def cause_of(findings: Sequence[Finding]) -> str:
    """What failures of one cause have in common, on any machine: the first finding's kind and lines."""
    first = findings[0]
    # Who else is caught in a hang depends on the schedule.
    accesses = first.accesses[:1] if first.kind == "hang" else first.accesses
    lines = sorted({(os.path.basename(access.file), access.line) for access in accesses})
    places = " and ".join(f"{file}:{line}" for file, line in lines)
    return f"{first.kind} at {places}" if places else first.kind
