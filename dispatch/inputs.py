"""Host checks of a call's tensors. What passes is laid out as the kernels read it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from .attributes import FULL_MESH, MAX_BATCH, MAX_HIDDEN, MAX_TOP_K, MIN_HIDDEN, Attributes
from .errors import InputError, require_range
from .formats import BFLOAT16, FLOAT16, Array, Format, format_named
from .quantise import PLAIN, Quantiser, choose_quantiser
from .tensors import PerRank, as_array, per_rank, scales_per_rank, typed
from .topology import Topology, topology_of

NO_EXPERT = -1
T = TypeVar("T")


@dataclass(frozen=True)
class Inputs:
    attributes: Attributes
    topology: Topology
    max_batch: int
    top_k: int
    quantiser: Quantiser
    tensors: list[dict[str, Array]]  # for each rank, under the names of `Tensors`


class _Checker:
    """Checks what dispatch and combine share on construction, then further tensors one by one."""

    def __init__(self, attributes: Attributes, expert_ids: PerRank, optional: dict[str, Any]) -> None:
        self.attributes, self._optional = attributes, optional
        self.topology = topology_of(attributes, _elastic_info(optional.pop("elastic_info", None)))
        self.tensors: list[dict[str, Array]] = [{} for _ in self.topology.pes]
        ids = self.listed(expert_ids, "expert_ids")
        for rank, array in enumerate(ids):
            self.require_shape(rank, "expert_ids", array, ("tokens", "top-k"))
            self.require_kind(rank, "expert_ids", array, "iu", "integers")
        self.batches = [len(array) for array in ids]
        self.top_k = self.same("the top-k of expert_ids", [array.shape[1] for array in ids])
        require_range("the top-k of expert_ids", self.top_k, 1, min(MAX_TOP_K, attributes.expert_id_limit))
        self.max_batch = self._max_batch()
        masks = per_rank(optional.pop("x_active_mask", None), "x_active_mask", attributes.ep_world_size)
        self.live = [self._add_mask(rank, masks[pe]) for rank, pe in enumerate(self.topology.pes)]
        for rank, array in enumerate(ids):
            self._add_ids(rank, array)
        for rank, array in enumerate(self.optional("expert_scales", empty_is_none=True)):
            self.require_shape(rank, "expert_scales", array, ids[rank].shape)
            self.tensors[rank]["expert_scales"] = self.as_float32(rank, "expert_scales", array)
        for rank, array in enumerate(self.optional("performance_info")):
            self.require_shape(rank, "performance_info", array, (attributes.ep_world_size,))

    def error(self, rank: int, message: str) -> InputError:
        return InputError(f"rank {self.topology.pes[rank]}: {message}")

    def listed(self, tensors: PerRank | None, name: str) -> list[Array]:
        arrays, kept = per_rank(tensors, name, self.attributes.ep_world_size), []
        for rank, pe in enumerate(self.topology.pes):
            if (array := arrays[pe]) is None:
                raise self.error(rank, f"{name} is missing")
            kept.append(array)
        return kept

    def optional(self, name: str, *, empty_is_none: bool = False) -> list[Array]:
        tensors = self._optional.pop(name, None)
        arrays = [] if tensors is None else self.listed(tensors, name)
        return (
            [] if empty_is_none and not any(array.size for array in arrays) and any(self.batches) else arrays
        )

    def same(self, what: str, values: Sequence[T]) -> T:
        for rank, value in enumerate(values):
            if value != values[0]:
                raise self.error(rank, f"{what} is {value}, but {values[0]} on rank {self.topology.pes[0]}")
        return values[0]

    def require_shape(self, rank: int, name: str, array: Array, shape: tuple[int | str, ...]) -> None:
        """An axis that is given by name may have any size."""
        sizes = zip(array.shape, shape, strict=False)
        if array.ndim != len(shape) or any(isinstance(want, int) and size != want for size, want in sizes):
            raise self.error(rank, f"{name} has shape {array.shape}; expected ({', '.join(map(str, shape))})")

    def require_kind(self, rank: int, name: str, array: Array, kinds: str, expected: str) -> None:
        if array.dtype.kind not in kinds:
            raise self.error(rank, f"{name} is {array.dtype.name}; expected {expected}")

    def as_float32(self, rank: int, name: str, array: Array) -> Array:
        if array.dtype.name != "bfloat16":
            self.require_kind(rank, name, array, "fi", "float32")
        return array.astype(np.float32, copy=False)

    def add_typed(self, rank: int, name: str, array: Array, declared: object) -> Format:
        try:
            self.tensors[rank][name], found = typed(array, declared, name)
        except InputError as error:
            raise self.error(rank, str(error)) from None
        return found

    def add_rows(
        self, name: str, arrays: list[Array], rows: Sequence[int | str], declared: object = None
    ) -> tuple[Format, int]:
        """Take the tensor that sets the element type and the hidden size, and return those."""
        formats, sizes = [], []
        for rank, array in enumerate(arrays):
            self.require_shape(rank, name, array, (rows[rank], "hidden"))
            formats.append(found := self.add_typed(rank, name, array, declared))
            sizes.append(self.tensors[rank][name].shape[1] * (2 if found.bits == 4 else 1))
        hidden = self.same("the hidden size", sizes)
        hint = "allow_small=True lifts the minimum" if 0 < hidden < MIN_HIDDEN else ""
        require_range(
            "the hidden size", hidden, 1 if self.attributes.allow_small else MIN_HIDDEN, MAX_HIDDEN, hint
        )
        return self.same(f"the type of {name}", formats), hidden

    def done(self, quantiser: Quantiser) -> Inputs:
        return Inputs(self.attributes, self.topology, self.max_batch, self.top_k, quantiser, self.tensors)

    def _max_batch(self) -> int:
        attributes, fewest = self.attributes, 0 if self.attributes.allow_small else 1
        for pe, batch in zip(self.topology.pes, self.batches, strict=True):
            hint = "" if batch else "mask a token out, or pass allow_small=True"
            require_range(f"rank {pe}: the number of tokens", batch, fewest, MAX_BATCH, hint)
        largest = max(self.batches)
        max_batch = attributes.global_bs // attributes.ep_world_size or self.batches[0]
        for rank, batch in enumerate(self.batches):
            if batch > max_batch or (batch < max_batch and not attributes.global_bs):
                raise self.error(
                    rank,
                    f"{batch} tokens, but global_bs={attributes.global_bs} means {max_batch} on each rank; "
                    f"these batches need global_bs={largest * attributes.ep_world_size}",
                )
        return max(max_batch, 1)

    def _add_mask(self, rank: int, mask: Array | None) -> Array:
        shape = (self.batches[rank], self.top_k)
        if mask is None:
            return np.ones(shape, bool)
        self.require_shape(rank, "x_active_mask", mask, shape[:1] if mask.ndim < 2 else shape)
        self.require_kind(rank, "x_active_mask", mask, "b", "bool")
        if mask.ndim == 1:
            if (gaps := np.flatnonzero(mask[1:] > mask[:-1])).size:
                raise self.error(
                    rank,
                    f"x_active_mask is True at token {gaps[0] + 1} after a False; "
                    "in a 1-D mask every True must come first, so use a 2-D mask",
                )
            mask = mask[:, None]
        self.tensors[rank]["x_active_mask"] = mask
        return np.broadcast_to(mask, shape)

    def _add_ids(self, rank: int, ids: Array) -> None:
        limit, live = self.attributes.expert_id_limit, self.live[rank]
        removed = (ids >= self.topology.experts) & (ids < self.attributes.moe_expert_num)
        for token, slot in np.argwhere(live & ((ids < NO_EXPERT) | (ids >= limit) | removed))[:1]:
            allowed = f"0 to {limit - 1}, or {NO_EXPERT} for none"
            if removed[token, slot]:
                allowed = f"the {self.topology.experts} routed experts that remain after scale-down"
            raise self.error(rank, f"token {token} names expert {ids[token, slot]}; allowed: {allowed}")
        self.tensors[rank]["expert_ids"] = ids = ids.astype(np.int32, copy=False)
        ordered = np.sort(np.where(live, ids, NO_EXPERT), axis=1)
        for token, slot in np.argwhere((ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] >= 0))[:1]:
            raise self.error(
                rank,
                f"token {token} names expert {ordered[token, slot]} twice, in {ids[token].tolist()}; "
                "a token's experts must differ, so switch padding off with x_active_mask",
            )


def _elastic_info(tensor: Any) -> Array | None:
    if tensor is None:
        return None
    info = as_array(tensor, "elastic_info")
    if info.dtype.kind not in "iu":
        raise InputError(f"elastic_info is {info.dtype.name}; expected integers")
    if info.ndim == 2 and len(info):
        for pe in np.flatnonzero((info != info[0]).any(axis=1))[:1]:
            raise InputError(f"rank {pe}: elastic_info differs from that of rank 0")
        return np.asarray(info[0])
    return info


DISPATCH_TENSORS = ("scales", "x_active_mask", "expert_scales", "elastic_info", "performance_info")


def dispatch_inputs(attributes: Attributes, xs: PerRank, expert_ids: PerRank, **optional: Any) -> Inputs:
    scales = optional.pop("scales", None)
    checker = _Checker(attributes, expert_ids, optional)
    source, hidden = checker.add_rows("x", checker.listed(xs, "x"), checker.batches, attributes.x_dtype)
    target = None if attributes.y_dtype is None else format_named(attributes.y_dtype, "y_dtype")
    expert_rows = checker.topology.shared_experts + checker.topology.experts
    form = None if scales is None else _add_scales(checker, scales, expert_rows)
    quantiser = choose_quantiser(attributes.quant_mode, hidden, source, target, form, expert_rows)
    if attributes.comm_alg != FULL_MESH and (quantiser.converts or quantiser.scale_count):
        raise InputError(
            f"comm_alg {attributes.comm_alg!r} moves float16 or bfloat16 only; use {FULL_MESH!r}"
        )
    return checker.done(quantiser)


def _add_scales(checker: _Checker, scales: Any, expert_rows: int) -> tuple[Format, tuple[int, ...]]:
    attributes, forms = checker.attributes, []
    listed = scales_per_rank(scales, attributes.quant_mode, attributes.ep_world_size, expert_rows)
    for rank, array in enumerate(checker.listed(listed, "scales")):
        if array.itemsize != 1:
            array = checker.as_float32(rank, "scales", array)
        found, shape = checker.add_typed(rank, "scales", array, attributes.scales_dtype), array.shape
        if attributes.quant_mode == PLAIN and array.ndim == 2:  # a row for each token
            checker.require_shape(rank, "scales", array, (checker.batches[rank], "c"))
            shape = (checker.max_batch, shape[1])
        forms.append((found, shape))
    formats, shapes = zip(*forms, strict=True)
    return checker.same("the type of scales", formats), checker.same("the shape of scales", shapes)


_CONSTANTS = ("const_expert_alpha_1", "const_expert_alpha_2", "const_expert_v")
_UNSUPPORTED = {
    "tp_send_counts": "there is no tensor parallelism",
    "expand_scales": "give the weights as expert_scales",
}
COMBINE_TENSORS = (
    "x_active_mask",
    "elastic_info",
    "performance_info",
    "shared_expert_x",
    "ori_x",
    *_CONSTANTS,
    *_UNSUPPORTED,
)


def combine_inputs(
    attributes: Attributes,
    expand_x: PerRank,
    expert_ids: PerRank,
    triples: PerRank,
    counts: PerRank,
    **optional: Any,
) -> Inputs:
    for name, reason in _UNSUPPORTED.items():
        if any(array is not None for array in per_rank(optional.get(name), name, attributes.ep_world_size)):
            raise InputError(f"{name} must be None; {reason}")
    checker = _Checker(attributes, expert_ids, optional)
    results = checker.listed(expand_x, "expand_x")
    for rank, array in enumerate(results):  # a group's x_dtype is about dispatch's input, not about these
        if array.dtype not in (FLOAT16.dtype, BFLOAT16.dtype):
            raise checker.error(rank, f"expand_x is {array.dtype.name}; combine takes float16 or bfloat16")
    source, hidden = checker.add_rows("expand_x", results, ["rows"] * checker.topology.ranks)
    constants = attributes.const_expert_num
    needed = {"ori_x": attributes.copy_expert_num + constants} | dict.fromkeys(_CONSTANTS, constants)
    for name in ("shared_expert_x", "ori_x", *_CONSTANTS):
        arrays = checker.optional(name)
        if needed.get(name) and not arrays:
            raise InputError(f"{name} is missing; copy or constant experts need it")
        for rank, array in enumerate(arrays):
            if array.dtype != source.dtype:
                raise checker.error(rank, f"{name} is {array.dtype.name}; expected {source}, like expand_x")
            if name in _CONSTANTS[:2] and array.ndim == 1:
                array = np.repeat(array[:, None], hidden, axis=1)
            rows = constants if name in _CONSTANTS else checker.batches[rank]
            checker.require_shape(rank, name, array, (rows, hidden))
            checker.tensors[rank][name] = array
    _add_returns(
        checker, checker.listed(triples, "assist_info_for_combine"), checker.listed(counts, "ep_send_counts")
    )
    return checker.done(choose_quantiser(PLAIN, hidden, source, None, None, 0))


def _add_returns(checker: _Checker, all_triples: list[Array], all_counts: list[Array]) -> None:
    """Each row that a token awaits must come back exactly once, or the kernel would spin or overrun."""
    topology, top_k = checker.topology, checker.top_k
    awaited = np.zeros((topology.ranks, checker.max_batch, top_k + topology.shared_experts), bool)
    for rank, live in enumerate(checker.live):
        ids = checker.tensors[rank]["expert_ids"]
        awaited[rank, : len(ids), :top_k] = live & (ids >= 0) & (ids < topology.experts)
        awaited[rank, : len(ids), top_k:] = live.any(axis=1, keepdims=True)
    returned = np.zeros(awaited.shape, np.int64)
    for rank, (triples, counts) in enumerate(zip(all_triples, all_counts, strict=True)):
        tensors = checker.tensors[rank]
        checker.require_kind(rank, "assist_info_for_combine", triples, "iu", "integers")
        checker.require_kind(rank, "ep_send_counts", counts, "iu", "integers")
        checker.require_shape(
            rank, "ep_send_counts", counts, (topology.ranks * topology.local_experts(rank),)
        )
        sizes: Array = np.diff(counts.astype(np.int64), prepend=0)
        rows = int(counts[-1])
        if sizes.min() < 0 or rows > min(len(tensors["expand_x"]), triples.size // 3):
            raise checker.error(
                rank,
                f"ep_send_counts ends at {rows}; it must be dispatch's ep_recv_counts, a running sum within "
                f"expand_x's {len(tensors['expand_x'])} rows and the {triples.size // 3} triples",
            )
        triples = triples.ravel()[: 3 * rows].reshape(rows, 3)
        sources = np.repeat(np.arange(len(sizes)) % topology.ranks, sizes)
        wrong = ((triples < 0) | (triples >= awaited.shape)).any(axis=1) | (triples[:, 0] != sources)
        for row in np.flatnonzero(wrong)[:1]:
            raise checker.error(
                rank,
                f"row {row} has the triple {triples[row].tolist()}; expected source {sources[row]}, "
                f"a token below {awaited.shape[1]} and a slot below {awaited.shape[2]}",
            )
        np.add.at(returned, tuple(triples.T), 1)
        tensors["expand_x"] = tensors["expand_x"][:rows]
        tensors["assist_info_for_combine"], tensors["ep_send_counts"] = (
            triples.astype("i4"),
            counts.astype("i4"),
        )
    for source, token, slot in np.argwhere(returned != awaited)[:1].tolist():
        raise checker.error(
            source,
            f"slot {slot} of token {token} awaits {int(awaited[source, token, slot])} row and would get "
            f"{returned[source, token, slot]}; give combine the same expert_ids and mask as dispatch",
        )
