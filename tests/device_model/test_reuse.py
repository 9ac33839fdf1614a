"""Mappings and greenlets are kept for the next machine, and must carry nothing into it."""

import contextvars
import gc
import threading
import weakref

import pytest

from sqekit import driver
from sqekit.device_model import Machine, ffi


def test_a_ring_is_zero_again_however_it_was_written():
    for _ in range(2):
        with Machine() as machine:
            queue = machine.queue()
            ring = ffi.buffer(ffi.cast("char *", queue.sq_base), 64 * queue.sq_depth)
            assert ring[:] == bytes(len(ring))
            ring[:] = b"\x01" * len(ring)


def test_a_kernel_does_not_see_the_context_of_an_earlier_one():
    variable, seen = contextvars.ContextVar("variable", default="unset"), []
    for _ in range(2):
        with Machine() as machine:
            machine.launch(lambda core: (seen.append(variable.get()), variable.set("set")))
    assert seen == ["unset", "unset"]


def test_each_thread_can_launch_after_another_has():
    cores = []

    def launch():
        with Machine() as machine:
            machine.launch(lambda core: (core.sync_all(), cores.append(core.index)), cores=2)

    for _ in range(2):
        launch()
        (thread := threading.Thread(target=launch)).start()
        thread.join()
    assert sorted(cores) == [0] * 4 + [1] * 4


@pytest.mark.parametrize("fails", [False, True])
def test_nothing_keeps_a_closed_machine_or_a_kernels_arguments(fails):
    def kernel(core, world):
        world.sdma(core).quiet()
        core.sync_all()
        assert not fails

    world = driver.open()
    try:
        with world:
            world.launch(kernel, world, cores=2)
    except AssertionError:
        assert fails
    machine = weakref.ref(world.machine)
    del world
    gc.collect()
    assert machine() is None
