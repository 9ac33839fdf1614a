"""Quantisation modes 0 to 5: which combinations are legal, and what each does to one token."""

from dataclasses import dataclass

import numpy as np

from .errors import InputError
from .formats import (
    BFLOAT16,
    E1M2,
    E2M1,
    E4M3,
    E5M2,
    E8M0,
    FLOAT16,
    FLOAT32,
    HIFLOAT8,
    INT8,
    Array,
    Format,
    encode,
)
from .wire import Record, align, ceil_div

PLAIN, STATIC, PER_TOKEN, PER_GROUP, MX, MX_ROUNDED_UP = range(6)
GROUP, MX_BLOCK = 128, 32

_TARGETS = {
    STATIC: (INT8, HIFLOAT8),
    PER_TOKEN: (INT8, E4M3, E5M2),
    PER_GROUP: (E4M3, E5M2),
    MX: (E4M3, E5M2, E2M1, E1M2),
    MX_ROUNDED_UP: (E4M3, E5M2),
}
_PASS_THROUGH_SCALES = {
    HIFLOAT8: (FLOAT32,),
    E4M3: (FLOAT32, E8M0),
    E5M2: (FLOAT32, E8M0),
    E2M1: (E8M0,),
    E1M2: (E8M0,),
}
_SCALE_ALIGNMENT = {PER_GROUP: 128, MX: 256, MX_ROUNDED_UP: 256}


@dataclass(frozen=True)
class Quantiser:
    mode: int
    hidden: int
    source: Format
    target: Format
    factor_shape: tuple[int, ...] = ()  # of the `scales` input that multiplies x; () if there is none
    scale_format: Format = FLOAT32  # of `dynamic_scales`
    scale_count: int = 0  # per row

    @property
    def converts(self) -> bool:
        return self.source is not self.target

    @property
    def factor_count(self) -> int:
        """Factors that one token needs."""
        return self.factor_shape[-1] if self.factor_shape else 0

    @property
    def factors_per_expert(self) -> bool:
        return len(self.factor_shape) == 2

    def record(self) -> Record:
        return Record.holding(
            self.target.bytes_for(self.hidden),
            self.scale_format.bytes_for(self.scale_count),
            _SCALE_ALIGNMENT.get(self.mode, 32),
        )

    def apply(self, token: Array, factors: Array | None = None) -> tuple[Array, Array]:
        """The bytes of one quantised token, and of its scales."""
        with np.errstate(all="ignore"):
            values = token.astype(np.float32)
            if factors is not None:
                values *= factors
            if self.mode in (PLAIN, STATIC):
                return encode(values, self.target), np.empty(0, np.uint8)
            size = {PER_TOKEN: self.hidden, PER_GROUP: GROUP}.get(self.mode, MX_BLOCK)
            groups = np.zeros((self.scale_count, size), np.float32)
            groups.reshape(-1)[: self.hidden] = values
            peaks = np.abs(groups).max(axis=1)
            ratios, scales = self._float_scales(peaks) if self.mode < MX else self._exponent_scales(peaks)
            groups *= ratios[:, None]
            groups[self._vanishes(peaks)] = 0
            return encode(groups.reshape(-1)[: self.hidden], self.target), scales.view(np.uint8)

    def _vanishes(self, peaks: Array) -> Array:
        vanishing: Array = peaks < 2.0**-126 if self.mode == MX else peaks == 0
        return vanishing

    def _float_scales(self, peaks: Array) -> tuple[Array, Array]:
        ratios = np.float32(self.target.largest) / peaks
        scales = 1 / ratios if self.mode == PER_TOKEN else peaks * np.float32(1 / self.target.largest)
        scales[np.isnan(scales)] = np.nan  # one NaN, whatever payload the token held
        return ratios, scales

    def _exponent_scales(self, peaks: Array) -> tuple[Array, Array]:
        if self.mode == MX:
            codes = np.maximum((peaks.view(np.int32) >> 23) - self.target.largest_exponent, 0)
        else:
            wanted = np.maximum(peaks, np.float32(1e-4)) * np.float32(1 / self.target.largest)
            codes = (wanted.view(np.int32) + 0x7FFFFF) >> 23  # any mantissa bit carries into the exponent
        ratios = np.ldexp(np.float32(1), 127 - codes)
        special = ~np.isfinite(peaks)
        ratios[special], codes[special] = np.nan, 255
        codes[peaks == 0] = 0
        return ratios, codes.astype(np.uint8)


def choose_quantiser(
    mode: int,
    hidden: int,
    source: Format,
    target: Format | None,
    scales: tuple[Format, tuple[int, ...]] | None,
    expert_rows: int,
) -> Quantiser:
    """Check one combination of mode, types and the `scales` input's type and shape."""
    if mode == PLAIN and source in _PASS_THROUGH_SCALES:
        return _pass_through(hidden, source, target or source, scales)
    _require_format(f"x in quant_mode {mode}", source, (FLOAT16, BFLOAT16))
    target = target or (source if mode == PLAIN else INT8)
    _require_format(f"y_dtype in quant_mode {mode}", target, _TARGETS.get(mode, (source, HIFLOAT8)))
    if target.bits == 4 and hidden % 2:
        raise InputError(f"the hidden size is {hidden}; {target} packs two per byte and needs an even one")

    table = (expert_rows, hidden)
    shapes: list[tuple[int, ...]] = [(), table] if mode in (PER_TOKEN, PER_GROUP) else [()]
    if mode == STATIC:
        shapes = [(1,), (hidden,), table] if target is INT8 else [(1,)]
    shape = scales[1] if scales else ()
    if shape not in shapes:
        allowed = " or ".join(str(shape or None) for shape in shapes)
        found = f"has shape {shape}" if scales else "is missing"
        raise InputError(f"scales {found}; quant_mode {mode} to {target} takes {allowed}")
    if scales:
        _require_format(f"scales in quant_mode {mode}", scales[0], (FLOAT32,))

    if mode >= MX:
        return Quantiser(mode, hidden, source, target, shape, E8M0, align(ceil_div(hidden, MX_BLOCK), 2))
    count = {PER_TOKEN: 1, PER_GROUP: ceil_div(hidden, GROUP)}.get(mode, 0)
    return Quantiser(mode, hidden, source, target, shape, FLOAT32, count)


def _pass_through(
    hidden: int, source: Format, target: Format, scales: tuple[Format, tuple[int, ...]] | None
) -> Quantiser:
    _require_format(f"y_dtype for an x of {source}", target, (source,))
    if scales is None or len(scales[1]) != 2 or not 1 <= scales[1][1] <= hidden:
        found = f"has shape {scales[1]}" if scales else "is missing"
        raise InputError(f"scales {found}; an x of {source} needs (tokens, c) with c from 1 to {hidden}")
    _require_format(f"scales for an x of {source}", scales[0], _PASS_THROUGH_SCALES[source])
    return Quantiser(PLAIN, hidden, source, source, (), scales[0], scales[1][1])


def _require_format(what: str, found: Format, allowed: tuple[Format, ...]) -> None:
    if found not in allowed:
        raise InputError(f"{what} is {found}; allowed: {', '.join(map(str, allowed))}")
