"""Turns a fuzzer's bytes into choices."""

from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


class Choices:
    """Past the end it reads zeros, and 0 picks the first option: so fewer bytes make a simpler case."""

    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, 0

    @property
    def left(self) -> int:
        return max(len(self._data) - self._at, 0)

    def take(self, n: int) -> bytes:
        self._at += n
        return self._data[self._at - n : self._at].ljust(n, b"\0")

    def below(self, bound: int) -> int:
        return int.from_bytes(self.take(((bound - 1).bit_length() + 7) // 8), "little") % bound

    def among(self, options: Sequence[T]) -> T:
        return options[self.below(len(options))]

    def one_in(self, odds: int) -> bool:
        return self.below(odds) == odds - 1
