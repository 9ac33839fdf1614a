"""The driver on the checked model, beside one construct encode and beside memmove."""

import ctypes
import itertools
import resource
import time
from collections.abc import Iterator

import numpy as np
from harness import Ratio, best_of
from peers import PEERS, SAMPLE

from sqekit import driver

MIB = 1 << 20
CONSTRUCT = "a `construct compiled` encode"


def small_puts(world, size, count):
    """A call that makes `count` puts with a quiet after each. Each changes the bytes at its target."""
    slots = 251
    src, dst = world.malloc(size * slots), world.malloc(size * (slots - 1))
    src[0].write(np.random.default_rng(0).bytes(src.size))
    numbers = itertools.count()

    def kernel(core):
        sdma = world.sdma(core)
        for number in itertools.islice(numbers, count):
            sdma.put_nbi(dst + size * (number % (slots - 1)), src + size * (number % slots), size, 1)
            sdma.quiet()

    return lambda: world.launch(kernel, pes=[0])


def against_construct(size, at_most=None, count=300) -> Ratio:
    encode = PEERS["construct compiled"].encode
    with driver.open() as world:
        ours, peer = best_of(
            40, small_puts(world, size, count), lambda: [encode(**SAMPLE) for _ in range(count)]
        )
    return Ratio(f"{size}-byte put and quiet, checked", ours / count, CONSTRUCT, peer / count, at_most)


def against_memmove(size, engine, check, at_most=None) -> Ratio:
    with driver.open(check=check) as world:
        sources, dst, plain = [world.malloc(size) for _ in range(2)], world.malloc(size), world.malloc(size)
        for seed, source in enumerate(sources):
            source[0].write(np.random.default_rng(seed).bytes(size))
        ours_next, peer_next = itertools.cycle(sources), itertools.cycle(sources[::-1])

        def kernel(core, source):
            mover = getattr(world, engine)(core)
            mover.put_nbi(dst, source, size, 1)
            mover.quiet()

        ours, peer = best_of(
            30,
            lambda: world.launch(kernel, next(ours_next), pes=[0]),
            lambda: ctypes.memmove(int(plain[1]), int(next(peer_next)[0]), size),
        )
    name = f"{size // MIB} MiB put by {engine.upper()}, {'checked' if check else 'checks off'}"
    return Ratio(name, ours, "memmove", peer, at_most)


def resident_bytes() -> int:
    with open("/proc/self/statm") as status:
        return int(status.read().split()[1]) * resource.getpagesize()


def over_a_million() -> Iterator[Ratio]:
    times, sizes, count = [], [], 2000
    with driver.open() as world:
        run = small_puts(world, 64, count)
        for _ in range(1_000_000 // count):
            start = time.perf_counter()
            run()
            times.append((time.perf_counter() - start) / count)
            sizes.append(resident_bytes())
    yield Ratio(
        "Put and quiet, last tenth of a million", min(times[-50:]), "the first tenth", min(times[:50]), 1.1
    )
    yield Ratio("Memory after a million puts", sizes[-1], "after a tenth", sizes[50], 1.05, unit="B")


def measure() -> Iterator[Ratio]:
    yield against_construct(64, at_most=0.5)
    yield against_construct(4096)
    yield against_memmove(64 * MIB, "sdma", check=True, at_most=1 / 0.7)
    yield against_memmove(64 * MIB, "sdma", check=False, at_most=1 / 0.9)
    yield against_memmove(8 * MIB, "mte", check=True)
    yield from over_a_million()
