"""Small programs that use every part of the driver correctly, so that each of its syncs has work to do."""

from ... import driver
from ...device_model import Core

_PIECE = 64


def _pattern(number: int, size: int = _PIECE) -> bytes:
    return bytes([1 + number % 255]) * size


def put_signal() -> None:
    with driver.open("a3", pes=2) as world:
        src, dst = world.malloc(2 * _PIECE, "src"), world.malloc(2 * _PIECE, "dst")
        flags = world.malloc(2 * _PIECE, "flags", zero=True)
        for pe in range(2):
            src[pe].write(_pattern(2 * pe) + _pattern(2 * pe + 1))

        def kernel(core: Core) -> None:
            at, peer, sdma, shmem = _PIECE * core.index, 1 - core.pe, world.sdma(core), world.shmem(core)
            sdma.put_nbi(dst + at, src + at, _PIECE, peer)
            sdma.quiet()
            shmem.signal(flags + at, 1, peer)
            shmem.wait(flags + at, "==", 1)
            assert core.load(dst + at, _PIECE) == _pattern(2 * peer + core.index)

        world.launch(kernel, cores=2)
