"""The command's .npz files: inputs under the operator's names, and outputs by rank."""

import zipfile
from collections.abc import Sequence
from difflib import get_close_matches
from math import prod
from pathlib import Path
from typing import IO, Any

import numpy as np

from ..device_model.files import written_whole
from .attributes import (
    INTEGER_ATTRIBUTES,
    MAX_BATCH,
    MAX_EXPERTS,
    MAX_HIDDEN,
    MAX_RANKS,
    MAX_SHARED_EXPERTS,
    MAX_TOP_K,
)
from .errors import InputError, writing
from .formats import BFLOAT16, Array
from .inputs import DISPATCH_TENSORS
from .results import Output

OUTPUT_VERSION = 1
MAX_ARRAY_BYTES = 1 << 34  # twice x at the operator's limits
_TABLE = (MAX_SHARED_EXPERTS + MAX_EXPERTS, MAX_HIDDEN)
_MAX_TABLE_BYTES = 8 * prod(_TABLE)  # nothing legal without a rank axis is larger
_LARGEST_SHAPES = {
    "x": (MAX_RANKS, MAX_BATCH, MAX_HIDDEN),
    "scales": (MAX_RANKS, *_TABLE),
    **dict.fromkeys(("expert_ids", "expert_scales", "x_active_mask"), (MAX_RANKS, MAX_BATCH, MAX_TOP_K)),
}
_AXES = {"x": "(ranks, tokens, hidden)", "expert_ids": "(ranks, tokens, top-k)"}
_REQUIRED = ("x", "expert_ids", "moe_expert_num")
_NAMES = ("x_dtype", "y_dtype", "scales_dtype", "comm_alg", "group_ep", "group_tp")
_KEYS = ("x", "expert_ids", *DISPATCH_TENSORS, *INTEGER_ATTRIBUTES, *_NAMES)
# What numpy writes for these types of ml_dtypes.
_SAVED_BFLOAT16, _SAVED_E5M2 = np.dtype("V2"), "'<f1'"


def load_arguments(path: Path) -> dict[str, Any]:
    """Arguments for `run`. Each tensor's first axis is the rank."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
            _check_keys(list(members))
            arguments: dict[str, Any] = {key: _read(archive, key, member) for key, member in members.items()}
        for key in arguments.keys() & {*INTEGER_ATTRIBUTES, *_NAMES}:
            arguments[key] = _scalar(key, arguments[key])
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except MemoryError as error:
        raise InputError(f"{path} does not fit in memory: {error}") from None
    except Exception as error:  # zipfile, each of its codecs and numpy's header parser raise their own kinds
        raise InputError(f"{path} is not an .npz file, or is damaged: {error}") from None
    arguments["xs"] = arguments.pop("x")
    return arguments


def _check_keys(keys: list[str]) -> None:
    for key in keys:
        if key not in _KEYS:
            close = get_close_matches(key.lower(), _KEYS, 1)
            advice = f"did you mean {close[0]!r}?" if close else f"the known ones are {', '.join(_KEYS)}"
            raise InputError(f"unknown key {key!r}; {advice}")
    if missing := [key for key in _REQUIRED if key not in keys]:
        raise InputError(f"missing {' and '.join(missing)}; it holds {', '.join(keys) or 'nothing'}")


def _read(archive: zipfile.ZipFile, key: str, member: zipfile.ZipInfo) -> Array:
    with archive.open(member) as stream:
        _check_header(key, *_read_header(key, stream), member.file_size)
        stream.seek(0)
        array: Array = np.lib.format.read_array(stream)
    return array.view(BFLOAT16.dtype) if array.dtype == _SAVED_BFLOAT16 else array


def _read_header(key: str, stream: IO[bytes]) -> tuple[tuple[int, ...], np.dtype[Any]]:
    old = np.lib.format.read_magic(stream) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
    try:
        shape, _, dtype = read(stream)
    except ValueError as error:
        if _SAVED_E5M2 in str(error):
            raise InputError(
                f"{key} was saved as float8_e5m2, which numpy cannot read back; "
                "save it viewed as uint8, with x_dtype='e5m2'"
            ) from None
        raise
    return shape, dtype


def _check_header(key: str, shape: tuple[int, ...], dtype: np.dtype[Any], stored_bytes: int) -> None:
    """A small compressed file can hold gigabytes, so sizes are judged before anything is unpacked."""
    if dtype.hasobject:
        advice = "for unequal batches, pad to one array and add x_active_mask"
        raise InputError(
            f"{key} holds pickled Python objects, which are never loaded; "
            + (advice if shape else "leave out a key whose value is None")
        )
    size = prod(shape) * dtype.itemsize
    largest = _LARGEST_SHAPES.get(key) if len(shape) == 3 else None
    limit = MAX_ARRAY_BYTES if largest else _MAX_TABLE_BYTES
    if key in _AXES and not largest:
        raise InputError(f"{key} has shape {shape}; expected {_AXES[key]}")
    if size > min(stored_bytes, limit):
        raise InputError(f"{key} claims {size} bytes; the file holds {stored_bytes}, the limit is {limit}")
    if largest and any(length > most for length, most in zip(shape, largest, strict=True)):
        raise InputError(f"{key} has shape {shape}; allowed: at most {largest}")


def _scalar(key: str, array: Array) -> int | str:
    kinds, expected = ("U", "one string") if key in _NAMES else ("iu", "one integer")
    if array.size != 1 or array.dtype.kind not in kinds:
        raise InputError(f"{key} is {array.dtype.name} of shape {array.shape}; expected {expected}")
    value: int | str = array.item()
    return value


def save_outputs(path: Path, outputs: Sequence[Output], expand_x_dtype: str) -> None:
    """Writes `NAME_RANK` for each output, all or nothing. Types that numpy lacks become unsigned integers."""
    arrays: dict[str, Any] = {
        "version": OUTPUT_VERSION,
        "ep_world_size": len(outputs),
        "expand_x_dtype": expand_x_dtype,
    }
    for rank, output in enumerate(outputs):
        for name, array in output.arrays().items():
            portable = array.dtype.type.__module__ == "numpy"
            arrays[f"{name}_{rank}"] = array if portable else array.view(f"u{array.itemsize}")
    with writing(path), written_whole(path) as stream:
        np.savez(stream, **arrays)
