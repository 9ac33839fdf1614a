"""Users' tensors as numpy arrays, one per rank."""

import sys
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from .errors import InputError
from .formats import Array, Format, format_named, pack_nibbles

PerRank = Sequence[Any] | Array  # a tensor for each rank, or one tensor whose first axis is the rank


def as_array(tensor: Any, name: str) -> Array:
    torch = sys.modules.get("torch")  # whoever holds a torch tensor has imported it
    if torch is not None and isinstance(tensor, torch.Tensor):
        return _from_torch(torch, tensor, name)
    try:
        array: Array = np.asarray(tensor)
    except ValueError as error:
        raise InputError(f"{name} is not a rectangular array: {error}") from None
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())


def _from_torch(torch: Any, tensor: Any, name: str) -> Array:
    if tensor.device.type != "cpu":
        raise InputError(f"{name} is on device {tensor.device}; only CPU tensors are accepted")
    tensor, type_name = tensor.detach(), str(tensor.dtype).removeprefix("torch.")
    if type_name == "float4_e2m1fn_x2":
        pairs = tensor.view(torch.uint8).numpy()
        codes = np.stack([pairs & 0xF, pairs >> 4], axis=-1).reshape(*pairs.shape[:-1], 2 * pairs.shape[-1])
        array = codes.view(ml_dtypes.float4_e2m1fn)
    elif hasattr(ml_dtypes, type_name):  # torch cannot hand these to numpy itself
        same_size = torch.int16 if tensor.element_size() == 2 else torch.uint8
        array = tensor.view(same_size).numpy().view(getattr(ml_dtypes, type_name))
    else:
        array = tensor.numpy()
    return np.asarray(array)


def per_rank(tensors: PerRank | None, name: str, ranks: int) -> list[Array | None]:
    if tensors is None:
        return [None] * ranks
    try:
        count = len(tensors)
    except TypeError:
        raise InputError(f"{name} must hold one tensor for each of the {ranks} ranks") from None
    if count != ranks:
        raise InputError(f"{name} has {count} entries; it must hold one tensor for each of the {ranks} ranks")
    return [None if t is None else as_array(t, f"rank {pe}: {name}") for pe, t in enumerate(tensors)]


def typed(array: Array, declared: object, name: str) -> tuple[Array, Format]:
    """The array as it lies in device memory, and its format. `declared` names the type of raw integers."""
    raw = array.dtype.kind == "u" or array.dtype.name.startswith("void")
    if raw and declared is None:
        raise InputError(f"{name} holds raw {array.dtype.name} elements; name their type with {name}_dtype")
    found = format_named(
        declared if raw else array.dtype.name, f"{name}_dtype" if raw else f"the type of {name}"
    )
    if declared is not None and format_named(declared, f"{name}_dtype") is not found:
        raise InputError(f"{name} is {found}, but {name}_dtype says {declared}")
    if array.itemsize != found.dtype.itemsize:
        raise InputError(f"{name} is {array.dtype.name}, which cannot hold raw {found} elements")
    if found.bits == 4 and not raw:
        if array.ndim == 0 or array.shape[-1] % 2:
            raise InputError(f"{name} has shape {array.shape}; {found} needs an even hidden size")
        return pack_nibbles(array.view(np.uint8)), found
    return array.view(found.dtype), found


def scales_per_rank(scales: Any, quant_mode: int, ranks: int, expert_rows: int) -> list[Array | None]:
    """Quantisation factors are often the same everywhere, so one array of up to two axes serves all ranks."""
    if quant_mode and getattr(scales, "ndim", 3) <= 2:
        if scales.ndim == 2 and len(scales) == ranks == expert_rows:
            raise InputError(
                f"scales of shape {tuple(scales.shape)} could be a row per rank or a row per expert; "
                "pass a list with one tensor for each rank"
            )
        if scales.ndim < 2 or len(scales) != ranks:
            scales = [scales] * ranks
    return per_rank(scales, "scales", ranks)
