"""The cffi recipe for the model's C core. setup.py runs it before sqekit is installed."""

import importlib
import re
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


# cffi gives up the GIL and saves errno around each call. Calls are short, and that would be a fifth of one.
# It also takes two calls to convert each integer.
SHORT_CALLS = "".join(
    f"#undef {name}\n#define {name}{arguments}\n"
    for name, arguments in [
        ("Py_BEGIN_ALLOW_THREADS", ""),
        ("Py_END_ALLOW_THREADS", ""),
        ("_cffi_restore_errno", "()"),
        ("_cffi_save_errno", "()"),
        ("_cffi_to_c_i64", " PyLong_AsLong"),
    ]
)

# It converts an integer several times as fast as a pointer, so Python holds these two handles as addresses.
API = re.sub(r"\b(Machine|Core) \*", "int64_t ", (HERE / "api.h").read_text(encoding="utf-8"))
HANDLES_AS_INTEGERS = '#pragma GCC diagnostic ignored "-Wint-conversion"\n'

builder = FFI()
builder.cdef(API)
builder.set_source(
    "sqekit.device_model._core",
    f'{SHORT_CALLS}{generated_declarations()}\n#include "unit.c"\n{HANDLES_AS_INTEGERS}',
    include_dirs=[str(HERE)],
    libraries=["m"],
    extra_compile_args=["-std=gnu11", "-O3", "-fno-strict-aliasing", "-fvisibility=hidden", "-fno-plt"],
)
