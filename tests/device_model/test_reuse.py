"""Mappings and greenlets are kept for the next machine, and must carry nothing into it."""

import contextvars
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from sqekit import driver
from sqekit.device_model import Machine, ffi


def in_a_new_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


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
        in_a_new_thread(launch)
    assert sorted(cores) == [0] * 4 + [1] * 4


def test_a_launch_from_deep_in_the_stack_leaves_later_kernels_their_room():
    def below(depth, function):
        return below(depth - 1, function) if depth else function()

    def launch(depth):
        with Machine() as machine:
            machine.launch(lambda core: below(depth, core.fence))
            return machine.findings

    assert in_a_new_thread(lambda: below(850, lambda: launch(0)) + launch(300)) == []


def test_a_thread_that_closes_anothers_machine_can_launch_afterwards():
    machine = Machine(devices=2)
    buffer = machine.malloc(4, zero=True)
    fences = {(0, 0): 50, (0, 1): 50, (1, 0): 5000, (1, 1): 0}
    machine.launch(
        lambda core: [core.fence() for _ in range(fences[core.pe, core.index])], cores=2, wait=False
    )
    buffer.read()

    def close_and_launch():
        machine.close(finish=False)
        with Machine() as other:
            other.launch(lambda core: core.sync("S_V"))
            return other.counters.events

    assert in_a_new_thread(close_and_launch) == 1
    with pytest.raises(RuntimeError, match="is closed"):
        machine.free(buffer)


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
