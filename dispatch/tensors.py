"""Users' tensors as numpy arrays, one per rank."""

import sys
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from .errors import InputError
from .formats import Array, Format, format_named, pack_nibbles
from .quantise import STATIC

PerRank = Sequence[Any] | Array  # a tensor for each rank, or one tensor whose first axis is the rank


def as_array(tensor: Any, name: str) -> Array:
    torch = sys.modules.get("torch")  # whoever holds a torch tensor has imported it
    from_torch = torch is not None and isinstance(tensor, torch.Tensor)
    if from_torch and tensor.device.type != "cpu":
        raise InputError(f"{name} is on device {tensor.device}; only CPU tensors are accepted")
    try:
        array: Array = _from_torch(torch, tensor) if from_torch else np.asarray(tensor)
    except ValueError as error:
        raise InputError(f"{name} is not a rectangular array: {error}") from None
    except (TypeError, RuntimeError) as error:
        raise InputError(f"{name} is not one dense tensor: {error}") from None
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())


def _from_torch(torch: Any, tensor: Any) -> Array:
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
    """The array as it lies in device memory, and its format. `declared` names the type of raw elements.

    Integers are the device's bytes. Void is what numpy makes of a saved ml_dtypes array, so 4-bit codes in it
    are still one to a byte.
    """
    device_bytes = array.dtype.kind in "iu"
    raw = device_bytes or array.dtype.type is np.void
    if raw and declared is None:
        raise InputError(f"{name} holds raw {array.dtype.name} elements; name their type with {name}_dtype")
    found = format_named(
        declared if raw else array.dtype.name, f"{name}_dtype" if raw else f"the type of {name}"
    )
    if declared is not None and format_named(declared, f"{name}_dtype") is not found:
        raise InputError(f"{name} is {found}, but {name}_dtype says {declared}")
    if array.itemsize != found.dtype.itemsize:
        raise InputError(f"{name} is {array.dtype.name}, which cannot hold raw {found} elements")
    if found.bits == 4 and not device_bytes:
        if array.ndim == 0 or array.shape[-1] % 2:
            raise InputError(f"{name} has shape {array.shape}; {found} needs an even hidden size")
        if (codes := array.view(np.uint8)).max(initial=0) > 0xF:
            raise InputError(f"{name} has bytes that are not one {found} code; give packed pairs as uint8")
        return pack_nibbles(codes), found
    return array.view(found.dtype), found


def scales_per_rank(scales: Any, quant_mode: int, ranks: int, expert_rows: int) -> list[Array | None]:
    """Quantisation factors are often the same everywhere, so one array of up to two axes serves all ranks."""
    if quant_mode and (isinstance(scales, int | float) or getattr(scales, "ndim", 3) <= 2):
        scales = as_array(scales, "scales")
        row_per_rank = quant_mode == STATIC and scales.ndim == 2 and len(scales) == ranks
        if row_per_rank and ranks == expert_rows and scales.shape[1] > 1:
            raise InputError(
                f"scales of shape {scales.shape} could be a row per rank or a row per expert; "
                "pass a list with one tensor for each rank, or an array with three axes"
            )
        if not row_per_rank:
            scales = [scales] * ranks
    return [None if array is None else np.atleast_1d(array) for array in per_rank(scales, "scales", ranks)]
