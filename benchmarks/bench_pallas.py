"""Checked 64-byte remote copies between two devices, beside JAX Pallas's interpreter with race detection."""

import importlib.util
import multiprocessing
from collections.abc import Iterator

import numpy as np
from harness import Ratio, best_of

from sqekit import driver

BLOCK = 64
MODES = {"on_wait": "its default mode", "eager": "eager DMAs"}


def remote_copies(count, engine):
    """The peer's work: each call opens a machine, copies and waits `count` times each way, and compares."""
    blocks = np.arange(2 * BLOCK, dtype=np.uint8).reshape(2, BLOCK)

    def kernel(core, world, src, dst):
        mover = getattr(world, engine)(core)
        for slot in range(count):
            mover.put_nbi(dst + BLOCK * slot, src, BLOCK, pe=1 - core.pe)
            mover.quiet()

    def call():
        with driver.open() as world:
            src, dst = world.malloc(BLOCK), world.malloc(BLOCK * count)
            for pe in (0, 1):
                src[pe].write(blocks[pe])
            world.launch(kernel, world, src, dst)
            assert [dst[pe].read() for pe in (1, 0)] == [block.tobytes() * count for block in blocks]
        assert not world.findings

    return call


def against_pallas(count, engine) -> list[Ratio]:
    import pallas_peer

    peers = [pallas_peer.remote_copies(count, mode) for mode in MODES]
    ours, *theirs = (seconds / (2 * count) for seconds in best_of(3, remote_copies(count, engine), *peers))
    name = f"Checked 64-byte remote copy by {engine.upper()}, {2 * count:,} in a run"
    return [
        Ratio(name, ours, f"Pallas with race detection, {mode}", seconds, 1 / 100)
        for mode, seconds in zip(MODES.values(), theirs, strict=True)
    ]


def measure() -> Iterator[Ratio]:
    if not importlib.util.find_spec("jax"):
        print(
            '| Pallas was not measured: jax is not installed. `pip install ".[pallas]"` adds it | | | | | |'
        )
        return
    # In a process of its own, so that jax's threads and settings touch no other benchmark.
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        for case in (100, "sdma"), (1000, "sdma"), (100, "mte"):
            yield from pool.apply(against_pallas, case)
