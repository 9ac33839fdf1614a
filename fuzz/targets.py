"""Finds the test that a name on the command line stands for."""

from __future__ import annotations

import hashlib
import inspect
import os
import sys
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from .. import driver
from .builtin import BUILTINS
from .errors import UsageError
from .runs import MAX_OPERATIONS, Subject, kinds_of
from .searches import InputSearch, ScheduleSearch, Search
from .verdicts import finding_of

_FIXTURE = "sqe_world"
_OTHER_WAYS = "Mark it with @pytest.mark.sqe_fuzz and run pytest, or call it from a plain function"
_roots: set[Path] = set()


class Target(NamedTuple):
    """A test and the rules for judging it, in a form that another process can open."""

    name: str
    path: str | None = None
    digest: str | None = None
    expect: tuple[str, ...] = ()
    max_operations: int = MAX_OPERATIONS

    @classmethod
    def named(cls, name: str, expect: Collection[str] = (), max_operations: int = MAX_OPERATIONS) -> Target:
        """`name` is a built-in target's, FILE.py:TEST, or as pytest writes it, FILE.py::TEST."""
        if name in BUILTINS:
            return cls(name, None, None, kinds_of(expect), max_operations)
        file, _, test = name.rpartition(":")
        if not file or not test:
            raise UsageError(f"{name!r} is neither FILE.py:TEST nor a built-in target: {', '.join(BUILTINS)}")
        if "::" in file or test.endswith("]"):
            raise UsageError(f"{name} is a method or has parameters, which needs pytest. {_OTHER_WAYS}")
        path = os.path.abspath(file.removesuffix(":"))
        return cls(name, path, _digest(_source(path)), kinds_of(expect), max_operations)

    @property
    def takes_input(self) -> bool:
        return self.name in BUILTINS and BUILTINS[self.name].input_bytes > 0

    def require_unchanged(self) -> bytes:
        source = _source(self.path) if self.path else b""
        if self.path and _digest(source) != self.digest:
            raise UsageError(f"{self.path} is not as it was when this campaign began; start a new one")
        return source

    def open(self) -> Search:
        """Runs the test's file, as an import would."""
        if self.path is None:
            if self.name not in BUILTINS:
                raise UsageError(f"this sqekit has no built-in target {self.name!r}")
            builtin = BUILTINS[self.name]
            if lack := builtin.lacks():
                raise UsageError(f"it needs {lack}")
            if self.takes_input:
                return InputSearch(builtin.load(), builtin.input_bytes, self.name)
            return ScheduleSearch(Subject(builtin.load(), self.expect, self.max_operations), self.name)
        test, expect = _test_in(_imported(Path(self.path), self.require_unchanged()), self.name)
        return ScheduleSearch(Subject(test, (*self.expect, *expect), self.max_operations), self.name)


def _source(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None


def _digest(source: bytes) -> str:
    return hashlib.sha256(source).hexdigest()[:16]


def _forget_namesakes(root: Path) -> None:
    """Tests in two folders may each have a driver.py, and the second must not get the first's."""

    def holds(folder: Path, name: str) -> bool:
        top = name.partition(".")[0]
        return (folder / f"{top}.py").is_file() or (folder / top / "__init__.py").is_file()

    others = _roots - {root}
    for name in list(sys.modules):
        if others and holds(root, name) and any(holds(other, name) for other in others):
            del sys.modules[name]
    _roots.add(root)


def _imported(path: Path, source: bytes) -> ModuleType:
    """It can import what `python -m pytest` would let it: from here, and from beside it or a conftest."""
    root = path.parent
    while (root / "__init__.py").is_file() and root != root.parent:
        root = root.parent
    folders = [root, *(above for above in root.parents if (above / "conftest.py").is_file()), Path.cwd()]
    sys.path[:] = dict.fromkeys([*map(str, folders), *sys.path])
    _forget_namesakes(root)
    package = path.parent.relative_to(root).parts
    module = ModuleType(".".join([*package, path.stem]))
    module.__file__, module.__package__ = str(path), ".".join(package)
    if module.__name__ not in sys.stdlib_module_names:
        sys.modules.setdefault(module.__name__, module)
    try:
        exec(compile(source, path, "exec", dont_inherit=True, optimize=0), vars(module))
    except (Exception, SystemExit) as error:
        raise UsageError(f"cannot import {path}: {finding_of(error)}") from error
    return module


def _marked(module: ModuleType, test: object, marker: str) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments of a pytest marker on the test, or else on its module."""
    for owner in (test, module):
        marks = getattr(owner, "pytestmark", [])
        for mark in marks if isinstance(marks, list) else [marks]:
            if mark.name == marker:
                return mark.args, dict(mark.kwargs)
    return (), {}


def _in_world(
    test: Callable[..., object], args: tuple[Any, ...], options: dict[str, Any], required: Collection[str]
) -> None:
    with driver.open(*args, **options) as world:
        test(**{_FIXTURE: world})
    if missing := set(required) - {finding.kind for finding in world.findings}:
        raise AssertionError(f"expected findings did not occur: {', '.join(sorted(missing))}")


def _test_in(module: ModuleType, name: str) -> tuple[Callable[[], object], tuple[str, ...]]:
    """The test, and the kinds of finding that its markers expect."""
    wanted = name.rpartition(":")[2]
    test = getattr(module, wanted, None)
    if not callable(test):
        own = [
            key for key, value in vars(module).items() if getattr(value, "__module__", 0) == module.__name__
        ]
        raise UsageError(f"{module.__file__} has no function {wanted!r}; it has {', '.join(own) or 'none'}")
    try:
        Subject(test)  # refuses a generator before a wrapper can hide it
    except TypeError as error:
        raise UsageError(str(error)) from None
    needed = [
        parameter.name
        for parameter in inspect.signature(test).parameters.values()
        if parameter.default is parameter.empty
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]
    if others := [parameter for parameter in needed if parameter != _FIXTURE]:
        raise UsageError(
            f"it takes {', '.join(others)}, and sqe-fuzz supplies only {_FIXTURE}. {_OTHER_WAYS}"
        )
    args, options = _marked(module, test, _FIXTURE)
    required = kinds_of(options.pop("expect", ()))
    allowed = kinds_of(_marked(module, test, "sqe_fuzz")[1].get("expect", ()))
    return (partial(_in_world, test, args, options, required) if needed else test), required + allowed
