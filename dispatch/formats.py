"""Element types: their names, how they are stored, and how float32 is rounded to them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from .errors import InputError

Array = NDArray[Any]


@dataclass(frozen=True)
class Format:
    name: str
    dtype: np.dtype[Any]  # of the arrays that users see; uint8 where numpy and ml_dtypes have no such type
    bits: int
    largest: float = 0.0
    largest_exponent: int = 0

    def __str__(self) -> str:
        return self.name

    def bytes_for(self, elements: int) -> int:
        return elements * self.bits // 8


FLOAT32 = Format("float32", np.dtype(np.float32), 32)
FLOAT16 = Format("float16", np.dtype(np.float16), 16)
BFLOAT16 = Format("bfloat16", np.dtype(ml_dtypes.bfloat16), 16)
INT8 = Format("int8", np.dtype(np.int8), 8, 127)
E4M3 = Format("e4m3", np.dtype(ml_dtypes.float8_e4m3fn), 8, 448, 8)
E5M2 = Format("e5m2", np.dtype(ml_dtypes.float8_e5m2), 8, 57344, 15)
E8M0 = Format("e8m0", np.dtype(ml_dtypes.float8_e8m0fnu), 8)
HIFLOAT8 = Format("hifloat8", np.dtype(np.uint8), 8, 32768)
E2M1 = Format("e2m1", np.dtype(np.uint8), 4, 6, 2)
E1M2 = Format("e1m2", np.dtype(np.uint8), 4, 1.75, 0)

FORMATS = {f.name: f for f in (FLOAT32, FLOAT16, BFLOAT16, INT8, E4M3, E5M2, E8M0, HIFLOAT8, E2M1, E1M2)}
_LIBRARY_NAMES = {
    "float8_e4m3fn": E4M3,
    "float8_e5m2": E5M2,
    "float8_e8m0fnu": E8M0,
    "float4_e2m1fn": E2M1,
    "float4_e2m1fn_x2": E2M1,
    "float4_e1m2fn_x2": E1M2,
}


def format_named(dtype: object, argument: str) -> Format:
    """The format that a name, or a numpy, ml_dtypes or torch type, stands for."""
    name = str(getattr(dtype, "__name__", dtype)).rpartition(".")[2].lower()
    if found := FORMATS.get(name) or _LIBRARY_NAMES.get(name):
        return found
    raise InputError(f"{argument} is {name}; the known types are {', '.join(FORMATS)}")


def pack_nibbles(codes: Array) -> Array:
    """Two 4-bit codes per byte, the even index in the low half."""
    packed: Array = codes[..., 0::2] | codes[..., 1::2] << 4
    return packed


def _hifloat8_magnitude(code: int) -> float:
    bits = f"{code:07b}"
    for prefix, exponent_bits in (("11", 4), ("10", 3), ("01", 2), ("001", 1), ("0001", 0)):
        if bits.startswith(prefix):
            field, mantissa = bits[len(prefix) :][:exponent_bits], bits[len(prefix) + exponent_bits :]
            exponent = int("1" + field[1:], 2) * (-1 if field[0] == "1" else 1) if field else 0
            return 2.0**exponent * (1 + int(mantissa, 2) / (1 << len(mantissa)))
    return 2.0 ** (code - 23) if code else 0.0


_HIFLOAT8_INFINITY, _HIFLOAT8_NAN = 0x6F, 0x80
_HIFLOAT8_ASCENDING = np.array(sorted(set(range(128)) - {_HIFLOAT8_INFINITY}, key=_hifloat8_magnitude))
_HIFLOAT8_VALUES = np.array([_hifloat8_magnitude(code) for code in _HIFLOAT8_ASCENDING.tolist()])
_HIFLOAT8_MIDPOINTS = (_HIFLOAT8_VALUES[:-1] + _HIFLOAT8_VALUES[1:]) / 2


def _hifloat8_table() -> Array:
    """The code of every bfloat16. Every midpoint is one, so a float32's low half never changes the result."""
    values = (np.arange(1 << 16, dtype=np.uint32) << 16).view(np.float32)
    magnitudes = np.abs(np.nan_to_num(values))
    codes = _HIFLOAT8_ASCENDING[np.searchsorted(_HIFLOAT8_MIDPOINTS, magnitudes, side="right")]
    codes[np.isinf(values)] = _HIFLOAT8_INFINITY
    codes[np.signbit(values) & (codes != 0)] |= 0x80  # there is no negative zero: that code is NaN
    codes[np.isnan(values)] = _HIFLOAT8_NAN
    return codes.astype(np.uint8)


_HIFLOAT8_CODES = _hifloat8_table()


def _to_hifloat8(values: Array) -> Array:
    codes: Array = _HIFLOAT8_CODES.take(values.view(np.uint32) >> 16)
    codes[np.isnan(values)] = _HIFLOAT8_NAN
    return codes


def _saturated(values: Array, low: float, high: float, nan: float) -> Array:
    limited: Array = np.minimum(np.maximum(values, low), high)
    limited[np.isnan(limited)] = nan
    return limited


def _to_int8(values: Array) -> Array:
    return np.rint(_saturated(values, -128, 127, nan=0)).astype(np.int8).view(np.uint8)


def _to_float8(target: Format) -> Callable[[Array], Array]:
    limit = target.largest
    return lambda values: _saturated(values, -limit, limit, nan=np.nan).astype(target.dtype).view(np.uint8)


def _to_e2m1(values: Array) -> Array:
    limited = _saturated(values, -E2M1.largest, E2M1.largest, nan=0)
    return pack_nibbles(limited.astype(ml_dtypes.float4_e2m1fn).view(np.uint8))


def _to_e1m2(values: Array) -> Array:
    limited = _saturated(values, -E1M2.largest, E1M2.largest, nan=0)
    quarters = np.rint(np.abs(limited) * 4).astype(np.uint8)
    return pack_nibbles(quarters | np.signbit(limited).view(np.uint8) << 3)


_ENCODERS = {
    INT8.name: _to_int8,
    E4M3.name: _to_float8(E4M3),
    E5M2.name: _to_float8(E5M2),
    HIFLOAT8.name: _to_hifloat8,
    E2M1.name: _to_e2m1,
    E1M2.name: _to_e1m2,
}


def encode(values: Array, target: Format) -> Array:
    """The bytes of float32 `values` in `target`. Overflow saturates; NaN becomes 0 where there is no NaN."""
    return _ENCODERS[target.name](values)
