"""Coverage-guided fuzzing of an input target with atheris. libFuzzer never returns, so it gets a process."""

import ctypes
import math
import subprocess
import sys
import tempfile
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from ..device_model import Finding, _core
from .builtin import BUILTINS
from .errors import UsageError
from .failure import Failure
from .results import replay_file
from .schedules import Schedule, Token
from .searches import InputSearch
from .targets import Target

_ROOT = __name__.partition(".")[0]
_SEEDS, _LONGEST_INPUT, _SECONDS_PER_INPUT = 64, 4096, 60
_MOST_MIB = 4096  # AddressSanitizer alone holds on to about 1 GiB
_RAISED = 77  # libFuzzer's exit status after an exception, but also after a fatal signal

# atheris instruments a module as it is imported, so this comes before any import of ours.
_START = f"""
import sys, atheris
with atheris.instrument_imports(include=[{_ROOT!r}]):
    from {__name__} import BUILTINS, fuzz
    check = BUILTINS[sys.argv[1]].load()
fuzz(check, sys.argv[1:])
"""


def _count_the_core() -> object:
    """A sanitized core counts its own basic blocks. Returns what libFuzzer needs kept alive."""
    core = ctypes.CDLL(_core.__file__)
    if not hasattr(core, "sqekit_counters"):
        return None
    size = ctypes.c_int.in_dll(core, "sqekit_counters_size").value
    counters, places = ctypes.c_char.in_dll(core, "sqekit_counters"), (ctypes.c_size_t * 2 * size)()
    libfuzzer = ctypes.CDLL(import_module("atheris.core_with_libfuzzer").__file__)
    libfuzzer["__sanitizer_cov_8bit_counters_init"](ctypes.byref(counters), ctypes.byref(counters, size))
    libfuzzer["__sanitizer_cov_pcs_init"](places, ctypes.byref(places, ctypes.sizeof(places)))
    return places


def fuzz(check: object, arguments: list[str]) -> None:
    atheris = import_module("atheris")
    atheris.Setup(arguments, check)
    _kept = _count_the_core()
    atheris.Fuzz()


def cover(name: str, folder: Path, seconds: float, runs: int | None, seed: int) -> Failure | None:
    """The corpus in `folder` grows from one call to the next."""
    if not find_spec("atheris"):
        raise UsageError("this needs atheris: pip install atheris")
    search, corpus = Target.named(name).open(), folder / "corpus"
    assert isinstance(search, InputSearch)
    corpus.mkdir(parents=True, exist_ok=True)
    for index in range(_SEEDS):
        start = search.schedule(0, index).numbers[: BUILTINS[name].input_bytes * (1 + index) // _SEEDS]
        (corpus / f"seed-{index}").write_bytes(bytes(start))
    with tempfile.TemporaryDirectory() as scratch:
        culprit = Path(scratch) / "input"
        flags = {"max_total_time": math.ceil(seconds), "runs": runs or -1, "seed": 1 + seed}
        flags |= {"max_len": _LONGEST_INPUT, "timeout": _SECONDS_PER_INPUT, "rss_limit_mb": _MOST_MIB}
        arguments = [f"-{flag}={value}" for flag, value in (flags | {"exact_artifact_path": culprit}).items()]
        command = [sys.executable, "-c", _START, name, *arguments, str(corpus.resolve())]
        status = subprocess.run(command, stdout=sys.__stderr__, cwd=scratch, check=False).returncode
        if not culprit.exists():
            if status:
                raise UsageError(f"atheris ended with status {status}, and named no input")
            return None
        schedule = Schedule("input", tuple(culprit.read_bytes()))
    # The input may end this process too, so it is stored before it is tried again.
    crash = Finding(kind="crash", summary=f"atheris ended with status {status} on this input")
    failure = Failure([crash], str(Token(schedule, None)), (), name, "atheris")
    failure.save(path := replay_file(folder, failure, schedule))
    print(f"sqe-fuzz: the failure is in {path}", file=sys.stderr, flush=True)
    if status == _RAISED and (outcome := search.outcome(bytes(schedule.numbers))).findings:
        failure = search.shrunk(search.confirmed(schedule, outcome, "atheris"))
        failure.save(path)
    return failure
