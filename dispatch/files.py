"""The command's .npz files: inputs under the operator's names, and outputs by rank."""

import os
import zipfile
import zlib
from collections.abc import Sequence
from difflib import get_close_matches
from math import prod
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from .attributes import INTEGER_ATTRIBUTES
from .errors import InputError
from .formats import Array
from .inputs import DISPATCH_TENSORS
from .results import Output

OUTPUT_VERSION = 1
MAX_ARRAY_BYTES = 1 << 34  # twice x at the operator's limits
_REQUIRED = ("x", "expert_ids", "moe_expert_num")
_NAMES = ("x_dtype", "y_dtype", "scales_dtype", "comm_alg")
_KEYS = ("x", "expert_ids", *DISPATCH_TENSORS, *INTEGER_ATTRIBUTES, *_NAMES)
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, SyntaxError, TokenError)


def load_arguments(path: Path) -> dict[str, Any]:
    """Arguments for `run`. Each tensor's first axis is the rank."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
            _check_keys(list(members))
            arguments: dict[str, Any] = {key: _read(archive, key, member) for key, member in members.items()}
        for key in arguments.keys() & {*INTEGER_ATTRIBUTES, *_NAMES}:
            arguments[key] = _scalar(key, arguments[key])
        for key, axes in (("x", "(ranks, tokens, hidden)"), ("expert_ids", "(ranks, tokens, top-k)")):
            if arguments[key].ndim != 3:
                raise InputError(f"{key} has shape {arguments[key].shape}; expected {axes}")
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except _DAMAGE as error:
        raise InputError(f"{path} is not an .npz file, or is damaged: {error}") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    arguments["xs"] = arguments.pop("x")
    if arguments["xs"].dtype == np.dtype("V2"):  # how numpy saves ml_dtypes.bfloat16
        arguments.setdefault("x_dtype", "bfloat16")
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
        old = np.lib.format.read_magic(stream) == (1, 0)
        shape, _, dtype = (
            np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        )(stream)
        if dtype.hasobject:
            raise InputError(
                f"{key} holds pickled Python objects, which are never loaded; "
                "for unequal batches, pad to one array and add x_active_mask"
            )
        size = prod(shape) * dtype.itemsize
        if size > min(member.file_size, MAX_ARRAY_BYTES):
            raise InputError(
                f"{key} claims {size} bytes; "
                f"the file holds {member.file_size}, the limit is {MAX_ARRAY_BYTES}"
            )
        stream.seek(0)
        array: Array = np.lib.format.read_array(stream)
        return array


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
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as stream:
            np.savez(stream, **arrays)
        partial.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        partial.unlink(missing_ok=True)
