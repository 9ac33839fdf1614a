"""Packs a launch's Python values as a kernel's C++ parameters."""

import numbers
import operator
import struct
from typing import Any, NamedTuple

from ...device_model import Core
from ...device_model.buffers import Span, as_bytes

_ALIGNMENT = 16


class Parameter(NamedTuple):
    kind: str
    """The letter that language.h gives it."""
    size: int

    def __str__(self) -> str:
        bits = 8 * self.size
        return {
            "p": "a pointer",
            "b": "a bool",
            "s": f"an int{bits}_t",
            "u": f"a uint{bits}_t",
            "f": "a float" if self.size == 4 else "a double",
        }.get(self.kind, f"a value of {self.size} bytes")

    def _integer(self, value: Any, core: Core) -> bytes:
        if isinstance(value, Span) and self.size < 8:
            raise TypeError("a buffer's address needs 64 bits")
        number = 0 if value is None and self.kind == "p" else operator.index(value)
        memory = core.machine.memory
        if (self.kind == "p" or isinstance(value, Span)) and memory.symmetric(number) == number:
            number = memory.on(core.pe, number)  # as on a device, the kernel gets its own PE's address
        return number.to_bytes(self.size, "little", signed=self.kind == "s")

    def _bytes(self, value: Any, core: Core) -> bytes:
        if self.kind in "psu":
            return self._integer(value, core)
        if self.kind == "b":
            if value not in (False, True):
                raise ValueError("it is neither true nor false")
            return bytes([bool(value)])
        if self.kind == "f":
            if isinstance(value, Span) or not isinstance(value, numbers.Real):
                raise TypeError("it is not a real number")
            return struct.pack("<f" if self.size == 4 else "<d", value)
        if len(data := bytes(as_bytes(value))) != self.size:
            raise ValueError(f"it has {len(data)} bytes")
        return data

    def packed(self, value: Any, core: Core, role: str) -> bytes:
        try:
            return self._bytes(value, core) + bytes(-self.size % _ALIGNMENT)
        except (TypeError, ValueError, OverflowError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            cause = "it is out of range" if isinstance(error, OverflowError) else error
            raise kind(f"{role} is {self}, which {value!r:.80} cannot be: {cause}") from None
