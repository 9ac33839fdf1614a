"""Builds and loads the bridge, the C code in bridge/ that every compiled kernel calls."""

import ctypes
import functools
import itertools
import platform
import re
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path

from ... import device_model
from ...device_model._core import ffi, lib
from .toolchain import HERE, INCLUDE, Compiler, cached, digest

SOURCES = HERE / "bridge"
_CORE_HEADERS = Path(device_model.__file__).parent / "core"
_FLAGS = [
    *("-x", "c", "-std=gnu11", "-O2", "-g", "-shared", "-fPIC", "-fvisibility=hidden", "-pthread"),
    *("-fno-omit-frame-pointer", "-fno-optimize-sibling-calls"),  # call sites are read from the frames
]


def _words(names: str) -> list[tuple[str, type[c_uint64]]]:
    return [(name, c_uint64) for name in names.split()]


class Setting(ctypes.Structure):
    _fields_ = _words(
        "library enter machine port core actor first_site arena max_steps intercepted declares_polls "
        "pe pes block blocks ub ub_bytes workspace heap_bytes heap"
    )


class Guest(ctypes.Structure):
    """The start of the bridge's `Kernel`: its request, and what Python is asked about it."""

    _fields_ = (
        ("what", c_int),
        ("site", c_int),
        *_words("target source length rows target_stride source_stride value"),
        ("text", c_char_p),
        ("question", c_char_p),
        ("answer", c_int),
    )


class Site(ctypes.Structure):
    _fields_ = (("library", c_char_p), ("depth", c_uint32), ("offsets", c_uint32 * 15))


def address_of(handle: object) -> int:
    return int(ffi.cast("uintptr_t", handle))


@functools.cache
def name() -> str:
    """The bridge's file name, which changes with its sources."""
    sources = [*sorted(SOURCES.iterdir()), INCLUDE / "sqekit" / "calls.h", _CORE_HEADERS / "api.h"]
    return f"bridge-{digest(platform.machine(), *_FLAGS, *map(Path.read_bytes, sources))}.so"


def _file(compiler: Compiler) -> Path:
    options: list[str | Path] = [
        *_FLAGS,
        f"-I{INCLUDE}",
        f"-I{_CORE_HEADERS}",
        f"-Wl,-soname,{name()}",
        SOURCES / "unit.c",
    ]
    return cached(
        name(), lambda path: compiler.run([*options, "-o", path], "sqekit's bridge does not compile")
    )


def link_options(compiler: Compiler) -> list[str | Path]:
    """What leads a kernel's hooks, and its calls of the C library, to the bridge."""
    path = _file(compiler)
    wrapped = sorted(set(re.findall(rb"\0__wrap_(\w+)(?=\0)", path.read_bytes())))
    return [
        *(f"-Wl,--wrap={symbol.decode()}" for symbol in wrapped),
        *("-nostartfiles", "-T", SOURCES / "kernels.ld", path),
    ]


_loaded: list[ctypes.PyDLL] = []


def load(compiler: Compiler) -> None:
    """A process has one bridge, whichever compiler made it. Kernels' libraries find it by its name."""
    if _loaded:
        return
    dll = ctypes.PyDLL(str(_file(compiler)))  # keeps Python's lock, which guards the bridge's globals
    for function, result, parameters in [
        (dll.sqekit_library, c_void_p, [c_void_p, c_void_p]),
        (dll.sqekit_site, POINTER(Site), [c_int]),
        (dll.sqekit_start, POINTER(Guest), [POINTER(Setting), c_char_p, c_size_t]),
        (dll.sqekit_drop, None, [POINTER(Guest)]),
    ]:
        function.restype, function.argtypes = result, parameters  # type: ignore[assignment]
    needs = ctypes.pointer(c_char_p.in_dll(dll, "sqekit_needs"))
    names = itertools.takewhile(bool, (needs[index] for index in itertools.count()))
    functions = [address_of(ffi.addressof(lib, needed.decode())) for needed in names]
    dll.sqekit_connect((c_void_p * len(functions))(*functions))
    _loaded.append(dll)


def bridge() -> ctypes.PyDLL:
    return _loaded[0]
