"""The error for input that is refused before launch."""

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

__all__ = ["InputError", "as_integer", "require_range", "writing"]


class InputError(ValueError):
    """An argument breaks the operator's contract or does not fit the machine. Nothing was launched."""


def as_integer(name: str, value: Any) -> int:
    """Takes a tensor without axes too, which is how an .npz file gives a number back."""
    try:
        return int(operator.index(value))
    except TypeError:
        raise InputError(f"{name} is {value!r}; it must be an integer") from None


def require_range(name: str, value: int, low: int, high: int, hint: str = "") -> None:
    if not low <= value <= high:
        allowed = str(low) if low == high else f"{low} to {high}"
        raise InputError(f"{name} is {value}; allowed: {allowed}" + (f" ({hint})" if hint else ""))


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """A file that cannot be written is bad input too."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None
