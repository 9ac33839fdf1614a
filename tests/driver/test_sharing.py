"""Correct ways to share the driver between streams, cores and launches. None may have a finding."""

import numpy as np
import pytest

from sqekit import driver
from sqekit.device_model import profile


def puts_by_mte_on_two_streams(world, src, dst):
    def kernel(core, at):
        world.shmem(core).put_nbi(dst + at, src + at, 512, 0)
        world.shmem(core).quiet()

    world.launch(kernel, 0, wait=False)
    world.launch(kernel, 512, stream=1)


def a_general_quiet_covers_every_queue_of_its_core(world, src, dst):
    def kernel(core):
        for at in (512 * core.index, 512 * core.index + 256):
            world.sdma(core, queues=2).put_nbi(dst + at, src + at, 256, 0)
        world.shmem(core).quiet()

    world.launch(kernel, cores=2)


def a_general_quiet_covers_an_earlier_launch(world, src, dst):
    world.launch(lambda core: world.sdma(core).put_nbi(dst, src, 1024, 0))
    world.launch(lambda core: world.shmem(core).quiet())


def two_cores_take_turns_and_one_goes_round_the_ring_exactly(world, src, dst):
    def kernel(core):
        sdma, at = world.sdma(core, channel=0), 0
        for turn, puts in enumerate([1, 8, 7]):
            for _ in range(puts):
                if turn % 2 == core.index:
                    sdma.put_nbi(dst + at, src + at, 64, 0)
                at += 64
            core.sync_all()
        if core.index == 0:
            sdma.quiet()

    world.launch(kernel, cores=2)


@pytest.mark.parametrize(
    "program",
    [
        puts_by_mte_on_two_streams,
        a_general_quiet_covers_every_queue_of_its_core,
        a_general_quiet_covers_an_earlier_launch,
        two_cores_take_turns_and_one_goes_round_the_ring_exactly,
    ],
)
def test_the_bytes_arrive_with_no_finding(program):
    for seed in range(30):
        payload = np.random.default_rng(seed).bytes(1024)
        with driver.open(profile("a3", sq_depth=8), pes=1, seed=seed) as world:
            src, dst = world.malloc(1024), world.malloc(1024)
            src[0].write(payload)
            program(world, src, dst)
            assert dst[0].read() == payload
        assert world.findings == []


def test_numpy_values_count_by_their_bytes_and_floats_are_refused():
    def kernel(core, words):
        world.mte(core).put_word(words, np.array([-1], np.int32), 0)
        world.shmem(core).signal(words + 4, np.int64(7), 0, "add", n=np.int32(4))
        with pytest.raises(TypeError):
            core.atomic_add(words, 1.5)
        with pytest.raises(TypeError):
            world.shmem(core).wait(words, ">=", 0.5)

    with driver.open(pes=1) as world:
        world.launch(kernel, words := world.malloc(8, zero=True))
        assert words[0].array(np.int32).tolist() == [-1, 7]


@pytest.mark.parametrize("seed", range(10))
def test_cores_that_take_turns_on_a_channel_never_mistake_each_others_quiet(seed):
    rounds = 6
    with driver.open(seed=seed) as world:
        src, dst = world.malloc(64 * 2 * rounds), world.malloc(64 * 2 * rounds)
        src[0].write(b"".join(bytes([1 + piece]) * 64 for piece in range(2 * rounds)))

        def kernel(core, first):
            sdma = world.sdma(core, channel=0) if core.index else world.sdma(core)
            for piece in range(first, first + rounds):
                if piece % 2 == core.index:
                    sdma.put_nbi(dst + 64 * piece, src + 64 * piece, 64, pe=0)
                    sdma.quiet()
                    assert core.load(dst + 64 * piece, 1) == bytes([1 + piece])
                core.sync_all()

        for first in (0, rounds):
            world.launch(kernel, first, cores=2, pes=[0])
        assert world.findings == []
