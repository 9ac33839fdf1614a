"""Builds the C core with AddressSanitizer and UBSan in a temporary folder, and runs a command on it."""

import os
import subprocess
import sys
import tempfile
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from sysconfig import get_path

from .. import device_model
from .errors import UsageError

_CORE = f"{device_model.__name__}._core"
_FLAGS = ["-std=gnu11", "-O1", "-g", "-fno-strict-aliasing", "-fno-omit-frame-pointer", "-shared", "-fPIC"]
_SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-fsanitize-coverage=trace-pc"]
# Beside a shared ASan, a shared UBSan ignores its log_path.
_OWN_UBSAN = ["-static-libubsan", "-Wl,--exclude-libs,libubsan.a"]
_MOST_REPORTS_SHOWN = 3
_EMIT = "import runpy, sys; runpy.run_path(sys.argv[1])['builder'].emit_c_code(sys.argv[2])"

# GCC calls this in each basic block. `sqe-fuzz cover` hands the counters to atheris.
_COUNTERS = """
unsigned char sqekit_counters[1 << 16];
const int sqekit_counters_size = sizeof sqekit_counters;
__attribute__((visibility("hidden"), no_sanitize_coverage, no_sanitize("address", "undefined")))
void __sanitizer_cov_trace_pc(void)
{
    unsigned long place = (unsigned char *)__builtin_return_address(0) - sqekit_counters;
    sqekit_counters[place / 8 % sizeof sqekit_counters]++;
}
"""

# As sitecustomize, this reaches every Python process that the command starts.
_REDIRECTION = """
import sys
from importlib.util import spec_from_file_location

class SanitizedCore:
    @staticmethod
    def find_spec(name, path=None, target=None):
        return spec_from_file_location(name, {library!r}) if name == {core!r} else None

sys.meta_path.insert(0, SanitizedCore)
"""


def _output(*command: str | Path) -> str:
    done = subprocess.run(command, text=True, capture_output=True, check=False)
    if done.returncode:
        raise UsageError(f"cannot build the sanitized core, which needs GCC 12 or later:\n{done.stderr}")
    return done.stdout.strip()


def _runtime(name: str) -> str:
    path = _output("gcc", f"-print-file-name={name}")
    if not os.path.isabs(path):
        raise UsageError(f"gcc has no {name}; install its sanitizer and C++ libraries")
    return path


def _build(folder: Path) -> dict[str, str]:
    """Returns the environment in which Python uses the build."""
    recipe = Path(device_model.__file__).with_name("core") / "build.py"
    if not recipe.is_file():
        raise UsageError("the core's C sources are not installed: use `pip install -e` on a checkout")
    # Python does not link libstdc++, and ASan must find it at start-up to follow C++ exceptions.
    preloaded = [_runtime("libasan.so"), _runtime("libstdc++.so")]
    source, library = folder / "core.c", folder / f"core{EXTENSION_SUFFIXES[0]}"
    _output(sys.executable, "-c", _EMIT, recipe, source)
    source.write_text(source.read_text(encoding="utf-8") + _COUNTERS, encoding="utf-8")
    includes = [f"-I{recipe.parent}", f"-I{get_path('include')}"]
    _output("gcc", *_FLAGS, *_SANITIZERS, *_OWN_UBSAN, *includes, source, "-o", library, "-lm")
    redirection = _REDIRECTION.format(library=str(library), core=_CORE)
    (folder / "sitecustomize.py").write_text(redirection, encoding="utf-8")
    log = f"log_path='{folder / 'report'}':abort_on_error=1"
    additions = {
        "PYTHONPATH": [str(folder)],
        "LD_PRELOAD": preloaded,
        "ASAN_OPTIONS": [log, "detect_leaks=0", "allocator_may_return_null=1"],  # Python itself leaks at exit
        "UBSAN_OPTIONS": [log, "print_stacktrace=1"],
    }
    return dict(os.environ) | {
        name: ":".join(filter(None, [*parts, os.environ.get(name)])) for name, parts in additions.items()
    }


def run_sanitized(command: list[str]) -> int:
    """The command's exit status, or 1 if any of its processes made a report."""
    with tempfile.TemporaryDirectory(prefix="sqekit-sanitized-") as name:
        status = subprocess.run(command, env=_build(Path(name)), check=False).returncode
        # Reports go to files, since pytest would swallow the last words of a process.
        reports = [path.read_text(encoding="utf-8", errors="replace") for path in Path(name).glob("report.*")]
    faults = [report for report in reports if "ERROR" in report or "runtime error" in report]
    print(
        *faults[:_MOST_REPORTS_SHOWN],
        f"sqe-fuzz: the sanitizers made {len(faults)} report(s)",
        sep="\n",
        file=sys.stderr,
    )
    return 1 if faults or status < 0 else status
