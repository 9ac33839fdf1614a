"""The model's fixes name a Python core's methods. For C++ lines, this names the Ascend C calls instead."""

import dataclasses
import re

from ...device_model import Finding
from .lines import is_cpp

_CALLS = [
    (r", or use core\.poll$", ""),
    (r", or set and wait for that event there", ""),
    (r'core\.sync\("(\w+)"\)', r"SetFlag and WaitFlag with HardEvent::\1"),
    (r'core\.pipe_barrier\("(\w+)"\)', r"PipeBarrier<PIPE_\1>()"),
    (r"core\.pipe_barrier\(\)", "PipeBarrier<PIPE_ALL>()"),
    (r"core\.fence\(\)", "dsb(DSB_DDR)"),
    (r"core\.sync_all\(\)", "SyncAll()"),
    (r"core\.dcci\([^()]*\)", "dcci or DataCacheCleanAndInvalid"),
    (
        r"use core\.poll or copy\(flags=True\)",
        "flush it in a loop that only waits, or name the read in polls=",
    ),
]


def in_ascend_c(finding: Finding) -> Finding:
    """A finding that has a Python kernel's line as well stays as it is."""
    files = [access.file for access in finding.accesses if access.core is not None]
    if not files or not all(map(is_cpp, files)):
        return finding
    fix = finding.fix
    for python, cpp in _CALLS:
        fix = re.sub(python, cpp, fix)
    return dataclasses.replace(finding, fix=fix)
