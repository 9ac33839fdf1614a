"""Small programs that use every part of the driver correctly, so that each of its syncs has work to do."""

from ... import driver, sqe
from ...device_model import Core, profile
from .readings import readings

_PIECE = 64


def _pattern(number: int, size: int = _PIECE) -> bytes:
    return bytes([1 + number % 255]) * size


def _fresh_load(core: Core, address: int, n: int) -> bytes:
    core.dcci(address, n)  # the cache may hold an earlier round's lines
    return core.load(address, n)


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


def sdma() -> None:
    for chosen in readings("a3", sq_depth=4):
        for program in (_puts_from_ub, _wrapping_batches, _shared_channel):
            with driver.open(chosen, pes=2) as world:
                program(world)
    with driver.open(profile("a5", sq_depth=5), pes=2) as world:
        _gets_and_a_notify(world)


def _puts_from_ub(world: driver.World, pieces: int = 5) -> None:
    src, dst = world.malloc(pieces * _PIECE, "src"), world.malloc(pieces * _PIECE, "dst")

    def kernel(core: Core) -> None:
        engine = world.sdma(core)
        core.store(core.ub, b"".join(map(_pattern, range(pieces))))
        core.sync("S_MTE3")
        for at in range(0, pieces * _PIECE, _PIECE):
            core.copy(src + at, core.ub + at, _PIECE)
            engine.put_nbi(dst + at, src + at, _PIECE, pe=1)
        engine.quiet()

    world.launch(kernel, pes=[0])
    assert dst[1].read() == b"".join(map(_pattern, range(pieces)))


def _wrapping_batches(world: driver.World, pieces: int = 6) -> None:
    src, dst = world.malloc(pieces * _PIECE, "src"), world.malloc(pieces * _PIECE, "dst")
    src[0].write(b"".join(map(_pattern, range(pieces))))
    entries = [
        sqe.copy(gen=world.profile.generation, src=src[0] + at, dst=dst[1] + at, length=_PIECE)
        for at in range(0, pieces * _PIECE, _PIECE)
    ]

    def kernel(core: Core) -> None:
        world.sdma(core).post(*entries)
        world.sdma(core).quiet()

    world.launch(kernel, pes=[0])
    assert dst[1].read() == src[0].read()


def _shared_channel(world: driver.World, turns: int = 4) -> None:
    """Two cores take turns on one channel."""
    src, dst = world.malloc(turns * _PIECE, "src"), world.malloc(turns * _PIECE, "dst")

    def kernel(core: Core) -> None:
        engine = world.sdma(core, channel=0)
        for turn in range(turns):
            if turn % 2 == core.index:
                engine.put_nbi(dst + turn * _PIECE, src + turn * _PIECE, _PIECE, pe=1)
                engine.quiet()
                core.fence()  # completes the flush of the software tail
            core.sync_all()

    for launch in range(2):
        src[0].write(b"".join(_pattern(turns * launch + turn) for turn in range(turns)))
        world.launch(kernel, cores=2, pes=[0])
        assert dst[1].read() == src[0].read()


def _gets_and_a_notify(world: driver.World, size: int = 1024) -> None:
    src, dst = world.malloc(size, "src"), world.malloc(size, "dst")
    for pe in range(2):
        src[pe].write(_pattern(pe, size))

    def kernel(core: Core) -> None:
        engine = world.sdma(core)
        engine.cmo_nbi(src, size)
        engine.get_nbi(dst, src, size, 1 - core.pe)
        engine.notify_record()

    world.launch(kernel, wait=False)
    world.wait_notify()
    assert [buffer.read() for buffer in dst] == [_pattern(1, size), _pattern(0, size)]


def mte() -> None:
    for chosen in readings("a5"):
        with driver.open(chosen, pes=2) as world:
            _staged_round_trip(world)


def _staged_round_trip(world: driver.World, size: int = 1536) -> None:
    world.set_scratch(0, 32 + 512)  # three pieces through one stage
    src, there, back = (world.malloc(size, name) for name in ("src", "there", "back"))
    flags = world.malloc(_PIECE, "flags", zero=True)
    payload = b"".join(_pattern(piece, 512) for piece in range(3))
    src[0].write(payload)

    def kernel(core: Core) -> None:
        engine, shmem = world.mte(core), world.shmem(core)
        if core.pe == 0:
            engine.put_nbi(there, src, size, pe=1)
            engine.quiet()
            shmem.signal(flags, 1, pe=1)
            shmem.signal(flags, 2, pe=1)
        else:
            shmem.wait(flags, ">=", 1)
            engine.get_nbi(back, there, size, pe=1)

    world.launch(kernel)
    assert back[1].read() == payload


def barrier() -> None:
    for chosen in readings("a3"):
        with driver.open(chosen, pes=2) as world:
            _exchanges(world)


def _exchanges(world: driver.World, rounds: int = 3) -> None:
    src, dst = world.malloc(2 * rounds * _PIECE, "src"), world.malloc(2 * _PIECE, "dst")
    for pe in range(2):
        src[pe].write(b"".join(_pattern(10 * pe + piece) for piece in range(2 * rounds)))

    def kernel(core: Core, number: int) -> None:
        shmem, peer, neighbour = world.shmem(core), 1 - core.pe, 1 - core.index
        shmem.put_nbi(dst + _PIECE * core.index, src + _PIECE * (2 * number + core.index), _PIECE, peer)
        shmem.barrier_all()
        received = _fresh_load(core, dst + _PIECE * neighbour, _PIECE)
        assert received == _pattern(10 * peer + 2 * number + neighbour)
        shmem.barrier_all()

    for number in range(rounds):
        world.launch(kernel, number, cores=2, stream=number % 2)
