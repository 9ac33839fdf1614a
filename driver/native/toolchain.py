"""The host's compiler, and the cache of what it has made."""

import functools
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
INCLUDE = HERE / "include"
_USUAL_COMPILERS = ("clang++", "g++")  # the hooks of g++ miss some accesses


class BuildError(Exception):
    """A source does not compile, or a tool is missing. The text holds the compiler's own messages."""


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]

    @classmethod
    def find(cls, wanted: str | os.PathLike[str] | None) -> "Compiler":
        if sys.platform != "linux":
            raise BuildError(f"native kernels need Linux, not {sys.platform}")
        if not shutil.which("addr2line"):
            raise BuildError("addr2line, which gives findings their C++ lines, is missing: install binutils")
        if wanted is not None:
            choices, source = [[os.fspath(wanted)]], "compiler="
        elif words := shlex.split(os.environ.get("CXX", "")):
            choices, source = [words], "$CXX"
        else:
            choices, source = [[name] for name in _USUAL_COMPILERS], ""
        for name, *options in choices:
            if path := shutil.which(name):
                return cls((os.path.abspath(path), *options))
        if source:
            raise BuildError(f"the compiler {choices[0][0]!r}, which {source} names, was not found")
        raise BuildError("no C++ compiler was found: install g++ or clang++, or name one in $CXX")

    @functools.cached_property
    def identity(self) -> str:
        """Changes when the compiler is replaced."""
        status = os.stat(self.command[0])
        return f"{self.command} {status.st_size} {status.st_mtime_ns}"

    def run(self, arguments: Sequence[str | Path], failure: str, text: bytes = b"") -> bytes:
        """Gives the compiler `text` as its input, and returns its output."""
        result = subprocess.run([*self.command, *arguments], input=text, capture_output=True)
        if result.returncode:
            raise BuildError(f"{failure}:\n{result.stderr.decode(errors='replace').rstrip()}")
        return result.stdout


def digest(*parts: str | bytes) -> str:
    hashes = b"".join(hashlib.sha256(os.fsencode(part)).digest() for part in parts)
    return hashlib.sha256(hashes).hexdigest()[:32]


def cache_folder() -> Path:
    if folder := os.environ.get("SQEKIT_CACHE"):
        return Path(folder).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "sqekit"


def _seal(content: bytes) -> bytes:
    """Ends each file in the cache. The loader ignores it, and in a header it is a comment."""
    return f"\n// {digest(content)}".encode()


def stored(path: Path) -> bytes | None:
    """None if the file is missing or damaged. Loading a library that was cut short would end the process."""
    try:
        content, mark, rest = path.read_bytes().rpartition(b"\n// ")
    except OSError:
        return None
    return content if mark + rest == _seal(content) else None


def store(path: Path, make: Callable[[Path], object]) -> None:
    """`make` writes the file in a folder of its own first, so that a build beside this never sees half."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            make(draft := Path(scratch, path.name))
            draft.write_bytes((content := draft.read_bytes()) + _seal(content))
            draft.replace(path)
    except OSError as error:
        raise BuildError(f"cannot write {path}: {error}; $SQEKIT_CACHE can name another folder") from error


def cached(name: str, make: Callable[[Path], object]) -> Path:
    """The file of that name in the cache. `make` writes it if it is missing or damaged."""
    if stored(path := cache_folder() / name) is None:
        store(path, make)
    return path
