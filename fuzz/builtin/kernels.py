"""Kernels of arbitrary operations. Most are wrong; the model must say so in words, and never crash."""

import contextlib
from collections.abc import Callable

import numpy as np

from ... import driver
from ...device_model import Core, Hazard, profile
from ...device_model.actors import EVENTS, PIPES
from .choices import Choices
from .verdict import require_readable_findings

_SIZE = 4096
_OFFSETS = (0, 4, 60, 64, 500, 512, 1024)
_LENGTHS = (4, 1, 8, 32, 64, 100, 512, 1024)
_WILD = (0, -1, _SIZE, 1 << 31, 1 << 47, (1 << 63) - 1, -1 << 63)
_SWITCHES = [name for name, value in vars(profile("a3")).items() if isinstance(value, bool)]

Step = Callable[[Core], object]


def _number(choose: Choices, usual: tuple[int, ...]) -> int:
    number = choose.below(256)
    return choose.among(_WILD) if number == 255 else usual[number % len(usual)]


def _step(choose: Choices, world: driver.World, heap: driver.SymmetricBuffer) -> Step:
    kind, pe, small = choose.below(20), choose.below(2), choose.below(256)
    gm, local, n = heap[pe] + _number(choose, _OFFSETS), _number(choose, _OFFSETS), _number(choose, _LENGTHS)
    event, rows, stride = list(EVENTS)[small % len(EVENTS)], 1 + small % 3, max(n, 512)

    def view(core: Core, offset: int) -> object:
        return core.ub.view(np.uint8, 64, offset)

    def await_event(core: Core) -> None:
        if small < 224:  # or nearly every kernel would hang
            core.set_flag(event, pe)
        core.wait_flag(event, pe)

    steps: list[Step] = [
        lambda core: core.load(gm, n),
        lambda core: core.store(gm, bytes([small]) * min(n, _SIZE)),
        lambda core: core.load(core.ub + local, n),
        lambda core: core.store(core.ub + local, bytes([small]) * min(n, _SIZE)),
        lambda core: core.dcci(gm, n),
        lambda core: core.dcci_all(),
        lambda core: core.copy(core.ub + local, gm, n, rows=rows, src_stride=stride, flags=small > 127),
        lambda core: core.copy(gm, core.ub + local, n, rows=rows, dst_stride=stride),
        lambda core: core.vector(np.invert, view(core, local), view(core, 4 * small)),
        lambda core: core.atomic_add(gm - gm % 4, small),
        lambda core: core.poll(gm, n, lambda seen: small < 224 or any(seen)),
        lambda core: core.set_flag(event, pe),
        await_event,
        lambda core: core.sync(event, pe),
        lambda core: core.pipe_barrier((*PIPES, "ALL")[small % 5]),
        lambda core: core.sync_all() if small > 224 else core.fence(),
        lambda core: world.sdma(core, channel=small % 2).get_nbi(heap + local, gm, min(n, 1 << 21), pe),
        lambda core: world.sdma(core).put_nbi(gm, heap + local, min(n, 1 << 21), pe),
        lambda core: world.sdma(core).quiet(),
        lambda core: world.sdma(core).notify_record(),
    ]
    return steps[kind]


def _kernel(core: Core, programs: list[list[Step]]) -> None:
    for step in programs[2 * core.pe + core.index]:
        with contextlib.suppress(ValueError, OverflowError):  # how a core refuses its arguments
            step(core)


def check(data: bytes) -> None:
    choose = Choices(data)
    switches = {name: bool(choose.below(2)) for name in _SWITCHES}
    device = profile(choose.among(["a3", "a5"]), sq_depth=4, ub_bytes=_SIZE, **switches)
    world = driver.open(device, pes=2, seed=choose.below(256), check=not choose.one_in(8))
    with contextlib.suppress(Hazard), world:
        heap = world.malloc(_SIZE, "heap", zero=not choose.one_in(4))
        if choose.one_in(8):
            world.machine.faults.tear_blocks(heap[0], _SIZE)
        while choose.left:
            programs: list[list[Step]] = [[], [], [], []]
            for _ in range(1 + choose.below(24)):
                choose.among(programs).append(_step(choose, world, heap))
            with contextlib.suppress(Hazard):  # a machine must stay usable after one
                world.launch(_kernel, programs, cores=2, stream=choose.below(2), wait=choose.one_in(2))
        world.free(heap)
    require_readable_findings(world.machine)
