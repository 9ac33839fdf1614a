"""The example's C++ driver beside the Python driver, and a cached build beside a first one."""

import itertools
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np
from bench_driver import small_puts
from harness import Ratio, best_of

from sqekit import driver
from sqekit.driver import native

EXAMPLE = Path(__file__).parent.parent / "examples" / "native"
PYTHON = "the Python driver's"


def native_puts(world, kernel, size, count):
    """The same work as `small_puts`."""
    slots = 251
    src, dst = world.malloc(size * slots), world.malloc(size * (slots - 1))
    src[0].write(np.random.default_rng(0).bytes(src.size))
    firsts = itertools.count(0, count)
    return lambda: world.launch(kernel, dst, src, size, slots, next(firsts), count, pes=[0])


def against_python(kernel, size, count, name, at_most=None) -> Ratio:
    with driver.open() as one, driver.open() as other:
        ours, peer = best_of(40, native_puts(one, kernel, size, count), small_puts(other, size, count))
    return Ratio(name, ours / count, PYTHON, peer / count, at_most)


def cached_against_first() -> Ratio:
    """The bridge is built beforehand, so the first build is only that of the kernels."""
    source, numbers = EXAMPLE / "all_gather.cpp", itertools.count()
    with tempfile.TemporaryDirectory() as folder:
        fresh = Path(folder)

        def first():
            (fresh / "new.cpp").write_text(f"{source.read_text()}\nint edit_{next(numbers)};\n")
            native.build(fresh / "new.cpp", include=EXAMPLE)

        peer, ours = best_of(5, first, lambda: native.build(fresh / "new.cpp", include=EXAMPLE))
    return Ratio("A cached build of the all-gather", ours, "its first build", peer, at_most=0.1)


def measure() -> Iterator[Ratio]:
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, SQEKIT_CACHE=cache):
        kernel = native.build(EXAMPLE / "puts.cpp").puts_and_quiets
        yield against_python(kernel, 64, 300, "Native 64-byte put and quiet, checked", at_most=1)
        yield against_python(kernel, 4096, 300, "Native 4096-byte put and quiet, checked", at_most=1)
        yield against_python(kernel, 64, 1, "A native launch with one put and quiet")
        yield cached_against_first()
