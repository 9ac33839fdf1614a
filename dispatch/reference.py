"""Dispatch and combine in plain numpy, to check the kernels against.

Nothing here is shared with the kernels but the reading of users' tensors: routing is a sort, and rounding is
worked out from each type's definition. Arguments are those of `Group.dispatch` and `Group.combine`, and are
taken to be legal.
"""

from typing import Any

import ml_dtypes
import numpy as np

from .formats import Array, format_named
from .results import Output
from .tensors import PerRank, as_array, per_rank, scales_per_rank, typed

__all__ = ["combine", "dispatch", "quantise"]

# name: mantissa bits, smallest normal exponent, largest value, sign bit, code for NaN
_MINIFLOATS = {
    "e4m3": (3, -6, 448.0, 0x80, 0x7F),
    "e5m2": (2, -14, 57344.0, 0x80, 0x7E),
    "e2m1": (1, 0, 6.0, 0x8, 0),
    "e1m2": (2, 0, 1.75, 0x8, 0),
}


def _floor_log2(values: Array) -> Array:
    exponents: Array = np.frexp(values)[1] - 1
    return exponents


def _minifloat_codes(values: Array, name: str) -> Array:
    mantissa_bits, lowest, largest, sign, nan = _MINIFLOATS[name]
    size = np.fmin(np.abs(values), largest)
    exponent = _floor_log2(np.maximum(size, 2.0**lowest))
    steps = np.rint(np.ldexp(size, mantissa_bits - exponent)).astype(np.int32)
    codes = ((exponent - lowest) << mantissa_bits) + steps + sign * np.signbit(values)
    return np.asarray(np.where(np.isnan(values), nan, codes), np.uint8)


def _hifloat8_codes(values: Array) -> Array:
    def widths(exponent: Array) -> tuple[Array, Array]:
        exponent_bits = np.frexp(np.abs(exponent))[1]
        return exponent_bits, np.where(exponent < -15, 0, np.minimum(5 - exponent_bits, 3))

    size = np.fmin(np.abs(values).astype(np.float64), 32768)
    exponent = _floor_log2(np.maximum(size, 2.0**-22))
    step = np.ldexp(1.0, exponent - widths(exponent)[1])
    rounded = np.floor(size / step + 0.5) * step

    exponent = _floor_log2(np.maximum(rounded, 2.0**-22))
    exponent_bits, mantissa_bits = widths(exponent)
    prefix = np.array([0b0001000, 0b0010000, 0b0100000, 0b1000000, 0b1100000, 0])[exponent_bits]
    leading_one = (1 << exponent_bits) >> 1
    field = np.abs(exponent) - leading_one * (exponent > 0)  # the sign takes the leading one's place
    mantissa = np.ldexp(rounded, mantissa_bits - exponent).astype(np.int64) - (1 << mantissa_bits)
    codes = np.where(exponent < -15, exponent + 23, prefix + (field << mantissa_bits) + mantissa)
    codes = np.where(np.isinf(values), 0x6F, codes) + 0x80 * (values < 0)
    return np.select([np.isnan(values), rounded == 0], [0x80, 0], codes).astype(np.uint8)


def _cast(values: Array, name: str) -> Array:
    if name == "int8":
        whole: Array = np.nan_to_num(values).clip(-128, 127).round().astype(np.int8)
        return whole
    if name == "hifloat8":
        return _hifloat8_codes(values)
    codes = _minifloat_codes(values, name)
    if name in ("e2m1", "e1m2"):
        return np.asarray(codes[:, 0::2] + 16 * codes[:, 1::2], np.uint8)
    return np.asarray(codes.view(ml_dtypes.float8_e4m3fn if name == "e4m3" else ml_dtypes.float8_e5m2))


def quantise(
    x: Array, quant_mode: int, y_dtype: str, factors: Array | None = None
) -> tuple[Array, Array | None]:
    """Rows of `x`, multiplied by `factors` if given, as `y_dtype`; and their dynamic scales."""
    with np.errstate(all="ignore"):
        values = x.astype(np.float32) if factors is None else x.astype(np.float32) * factors
        if quant_mode <= 1:
            return _cast(values, y_dtype), None
        hidden = values.shape[1]
        width = {2: hidden, 3: 128, 4: 32, 5: 32}[quant_mode]
        peak = np.maximum.reduceat(np.abs(values), np.arange(0, hidden, width), axis=1)
        qmax = 127.0 if y_dtype == "int8" else _MINIFLOATS[y_dtype][2]
        zeroed = peak == 0
        if quant_mode <= 3:
            ratio = np.float32(qmax) / peak
            scales = (np.float32(1) / ratio)[:, 0] if quant_mode == 2 else peak * np.float32(1 / qmax)
            scales = np.where(np.isnan(scales), np.float32("nan"), scales)
        else:
            if quant_mode == 4:
                zeroed = peak < np.finfo(np.float32).tiny
                power = np.maximum(_floor_log2(peak) - int(np.log2(qmax)), -127)
            else:
                fraction, power = np.frexp(np.maximum(peak, np.float32(1e-4)) * np.float32(1 / qmax))
                power = power - (fraction == 0.5)
            ratio = np.where(np.isfinite(peak), 2.0**-power, np.nan).astype(np.float32)
            codes = np.select([zeroed, np.isfinite(peak)], [0, power + 127], 255).astype(np.uint8)
            scales = np.pad(codes, [(0, 0), (0, codes.shape[1] % 2)]).view(ml_dtypes.float8_e8m0fnu)
        group = np.arange(hidden) // width
        return _cast(np.where(zeroed[:, group], np.float32(0), values * ratio[:, group]), y_dtype), scales


class _Cluster:
    """The ranks that take part, and their routing."""

    def __init__(
        self, expert_ids: PerRank, masks: PerRank | None, elastic_info: Any, options: dict[str, Any]
    ):
        self.size = len(expert_ids)
        self.members = list(range(self.size))
        self.experts = int(options["moe_expert_num"])
        self.shared_ranks = int(options.get("shared_expert_rank_num", 0))
        info = [0] if elastic_info is None else as_array(elastic_info, "elastic_info").ravel().tolist()
        if info[0]:
            kept, self.shared_ranks, self.experts = info[1:4]
            self.members = info[4 + self.size :][:kept]
        self.shared = int(options.get("shared_expert_num", 1)) if self.shared_ranks else 0
        self.per_rank = self.experts // (len(self.members) - self.shared_ranks)
        self.ids = self.of_members(expert_ids)
        self.live = [
            np.ones(ids.shape, bool) if mask is None else (np.ones(ids.shape, bool).T & mask.T.astype(bool)).T
            for ids, mask in zip(self.ids, self.of_members(masks), strict=True)
        ]

    def of_members(self, tensors: PerRank | None) -> list[Any]:
        arrays = per_rank(tensors, "an input", self.size)
        return [arrays[member] for member in self.members]

    def sorted_routes(self) -> Array:
        """Every live route, as (rank, local expert, source, token, slot, row of a factor table)."""
        routes = []
        for source, (ids, live) in enumerate(zip(self.ids, self.live, strict=True)):
            for token, (row, switches) in enumerate(zip(ids.tolist(), live.tolist(), strict=True)):
                for slot, expert in enumerate(row):
                    if switches[slot] and 0 <= expert < self.experts:
                        rank = self.shared_ranks + expert // self.per_rank
                        routes.append(
                            (rank, expert % self.per_rank, source, token, slot, self.shared + expert)
                        )
                for j in range(self.shared if any(switches) else 0):
                    copies = self.shared_ranks // self.shared
                    routes.append((j * copies + source % copies, 0, source, token, len(row) + j, j))
        return np.array(sorted(routes), np.int32).reshape(-1, 6)


def dispatch(
    xs: PerRank,
    expert_ids: PerRank,
    *,
    scales: PerRank | None = None,
    x_active_mask: PerRank | None = None,
    expert_scales: PerRank | None = None,
    elastic_info: Any = None,
    **options: Any,
) -> list[Output]:
    cluster = _Cluster(expert_ids, x_active_mask, elastic_info, options)
    mode, sources = int(options.get("quant_mode", 0)), len(cluster.members)
    inputs = [typed(x, options.get("x_dtype"), "x") for x in cluster.of_members(xs)]
    x_type = inputs[0][1].name
    y_type = format_named(options.get("y_dtype") or ("int8" if mode else x_type), "y_dtype").name
    first_token = np.cumsum([0] + [len(x) for x, _ in inputs])
    tokens = np.concatenate([x for x, _ in inputs])
    weights = None if expert_scales is None else np.concatenate(cluster.of_members(expert_scales))
    if weights is not None and len(tokens) and not weights.size:
        weights = None
    all_scales = None
    if scales is not None:
        listed = cluster.of_members(
            scales_per_rank(scales, mode, cluster.size, cluster.shared + cluster.experts)
        )
        declared = options.get("scales_dtype")
        arrays = [
            typed(s, declared, "scales")[0] if s.itemsize == 1 else s.astype(np.float32) for s in listed
        ]
        all_scales = np.stack(arrays) if mode else np.concatenate(arrays)

    routes, outputs = cluster.sorted_routes(), []
    for member in range(cluster.size):
        rank = cluster.members.index(member) if member in cluster.members else -1
        mine = routes[routes[:, 0] == rank]
        _, local, source, token, slot, table_row = mine.T
        picked = first_token[source] + token
        rows, dynamic_scales, factors = tokens[picked], None, None
        if all_scales is not None and mode == 0:
            dynamic_scales = all_scales[picked]
        elif all_scales is not None:
            factors = all_scales[source, table_row] if all_scales.ndim == 3 else all_scales[source]
        if y_type != x_type:
            rows, dynamic_scales = quantise(rows, mode, y_type, factors)
        experts_here = 0 if rank < 0 else 1 if rank < cluster.shared_ranks else cluster.per_rank
        sizes = np.zeros((experts_here, sources), np.int64)
        np.add.at(sizes, (local, source), 1)
        per_expert = sizes.sum(axis=1)
        weighted = weights is not None and rank >= cluster.shared_ranks
        outputs.append(
            Output(
                expand_x=rows,
                dynamic_scales=dynamic_scales,
                assist_info_for_combine=mine[:, 2:5].copy(),
                expert_token_nums=per_expert
                if options.get("expert_token_nums_type", 1)
                else per_expert.cumsum(),
                ep_recv_counts=sizes.cumsum().astype(np.int32),
                tp_recv_counts=None,
                expand_scales=np.asarray(weights)[picked, slot].astype(np.float32) if weighted else None,
            )
        )
    return outputs


def combine(
    expand_x: PerRank,
    expert_ids: PerRank,
    assist_info_for_combine: PerRank,
    ep_send_counts: PerRank,
    expert_scales: PerRank | None = None,
    *,
    x_active_mask: PerRank | None = None,
    elastic_info: Any = None,
    **options: Any,
) -> list[Array]:
    cluster = _Cluster(expert_ids, x_active_mask, elastic_info, options)
    results = cluster.of_members(expand_x)
    returned = {}
    for rows, triples, counts in zip(
        results, cluster.of_members(assist_info_for_combine), cluster.of_members(ep_send_counts), strict=True
    ):
        for index in range(counts[-1]):
            returned[tuple(triples.ravel()[3 * index : 3 * index + 3].tolist())] = rows[index]

    def floats(tensors: PerRank | None) -> list[Any]:
        return [None if t is None else t.astype(np.float32) for t in cluster.of_members(tensors)]

    weights = floats(expert_scales)
    extra, original, alpha_1, alpha_2, constant = (
        floats(options.get(name))
        for name in (
            "shared_expert_x",
            "ori_x",
            "const_expert_alpha_1",
            "const_expert_alpha_2",
            "const_expert_v",
        )
    )
    first_copy = int(options["moe_expert_num"]) + int(options.get("zero_expert_num", 0))
    first_constant = first_copy + int(options.get("copy_expert_num", 0))
    hidden, dtype = results[0].shape[1], results[0].dtype
    outputs = [np.empty((0, hidden), dtype)] * cluster.size
    for s, (ids, live) in enumerate(zip(cluster.ids, cluster.live, strict=True)):
        total = np.zeros((len(ids), hidden), np.float32)
        with np.errstate(all="ignore"):
            for t in np.flatnonzero(live.any(axis=1)).tolist():
                for k in np.flatnonzero(live[t]).tolist():
                    if 0 <= ids[t, k] < cluster.experts:
                        value = returned[s, t, k].astype(np.float32)
                    elif (j := ids[t, k] - first_constant) >= 0:
                        value = alpha_1[s][j] * original[s][t] + alpha_2[s][j] * constant[s][j]
                    elif ids[t, k] >= first_copy:
                        value = original[s][t]
                    else:
                        continue
                    total[t] += (
                        value if weights[s] is None or not weights[s].size else weights[s][t, k] * value
                    )
                for j in range(cluster.shared):
                    total[t] += returned[s, t, ids.shape[1] + j].astype(np.float32)
                if extra[s] is not None:
                    total[t] += extra[s][t]
            outputs[cluster.members[s]] = total.astype(dtype)
    return outputs
