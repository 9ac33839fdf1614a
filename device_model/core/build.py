"""The cffi recipe for the model's C core. setup.py runs it before sqekit is installed."""

import importlib
import sys
from pathlib import Path

from cffi import FFI

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent


def generated_declarations() -> str:
    sys.path.insert(0, str(ROOT))
    try:
        header, rules = importlib.import_module("sqe.header"), importlib.import_module("sqe.rules")
    finally:
        sys.path.pop(0)
    return f"{header.c_header()}\n{rules.c_rules()}"


builder = FFI()
builder.cdef((HERE / "api.h").read_text(encoding="utf-8"))
builder.set_source(
    "sqekit.device_model._core",
    f'{generated_declarations()}\n#include "unit.c"\n',
    include_dirs=[str(HERE)],
    libraries=["m"],
    extra_compile_args=["-std=gnu11", "-O3", "-fno-strict-aliasing"],
)
