import contextlib

import numpy as np
import pytest
from scenarios import copy_in, copy_out, number, u32

from sqekit import driver, sqe
from sqekit.device_model import Hazard, profile

MIB = 1 << 20
STRICTEST = {
    "barrier_completes_flush": False,
    "remote_write_needs_fence": True,
    "flush_at_kernel_end": False,
    "invalidate_at_kernel_start": False,
    "vector_in_order": False,
    "event_ids_shared": True,
    "min_copy_out_bytes": 8,
    "min_sdma_bytes": 64,
}


def buffers(world, size):
    src, dst = world.malloc(size, "src"), world.malloc(size, "dst")
    for pe, buffer in enumerate(src):
        buffer.write(np.random.default_rng([pe, size]).bytes(size))
    return src, dst


def test_the_workspace_describes_48_channels(sqe_world):
    flag_info = sqe.LAYOUTS["channel_flag_info"].decode(sqe_world.workspace[1].read(64))
    assert (sqe_world.workspace.size, flag_info.total_queue_num) == (16384, 48)
    for channel in range(48):
        info, queue = sqe_world.channel_info(1, channel), sqe_world.machine.queue(1, channel)
        assert bytes(info) == sqe_world.workspace[1].read(64, 64 + 64 * channel)
        assert (info.sq_base, info.sq_reg_base, info.sq_depth) == (queue.sq_base, queue.sq_reg_base, 2048)
    ids = sqe_world.workspace[1].array("<u4", 48, offset=14336).tolist()
    assert ids == [sqe_world.notify_id(channel) for channel in range(48)]
    assert len(set(ids)) == 48


def test_a_put_is_cut_at_1_mib_behind_one_doorbell(sqe_world):
    src, dst = buffers(sqe_world, 2 * MIB + 5)
    sqe_world.launch(lambda core: sqe_world.sdma(core).put_nbi(dst, src, src.size, pe=1), pes=[0])
    queue = sqe_world.machine.queue(0, 0)
    assert [bytes(queue.entry(slot)) for slot in range(3)] == [
        sqe.copy(
            gen="v1", src=src[0] + at, dst=dst[1] + at, length=n, stream_id=queue.stream_id, task_id=at // MIB
        )
        for at, n in [(0, MIB), (MIB, MIB), (2 * MIB, 5)]
    ]
    assert (sqe_world.machine.counters.doorbells, sqe_world.channel_info(0, 0).sq_tail) == (1, 3)
    sqe_world.launch(lambda core: sqe_world.sdma(core).quiet(), pes=[0])
    assert dst[1].read() == src[0].read()


@pytest.mark.sqe_world(profile("a3", sq_depth=4))
def test_a_message_longer_than_the_ring_waits_for_space(sqe_world):
    src, dst = buffers(sqe_world, 11 * MIB)

    def kernel(core):
        sqe_world.sdma(core).get_nbi(dst, src, src.size, 1 - core.pe)
        sqe_world.sdma(core).quiet()

    sqe_world.launch(kernel)
    assert [dst[0].read(), dst[1].read()] == [src[1].read(), src[0].read()]


@pytest.mark.parametrize(("name", "depth"), [("a3", 2), ("a3", 8), ("a3", 2048), ("a5", 2049)])
@pytest.mark.parametrize("quiet_every", [3, None])
def test_ten_laps_of_the_ring_raise_no_alarm(name, depth, quiet_every):
    with driver.open(profile(name, sq_depth=depth)) as world:
        src, dst = buffers(world, 10 * depth * 4)

        def kernel(core):
            sdma = world.sdma(core)
            for count in range(10 * depth):
                sdma.get_nbi(dst + 4 * count, src + 4 * count, 4, 1)
                if quiet_every and count % quiet_every == 0:
                    sdma.quiet()
            sdma.quiet()

        world.launch(kernel, pes=[0])
        assert dst[0].read() == src[1].read()
    assert not world.findings


@pytest.mark.parametrize("engine", ["sdma", "mte"])
def test_two_cores_may_copy_to_adjacent_unaligned_bytes(engine):
    def kernel(core, world, src, dst):
        mover, start = getattr(world, engine)(core), 3 + 601 * core.index
        mover.put_nbi(dst + start, src + start, 601, 1)
        mover.quiet()

    for seed in range(100):
        with driver.open(seed=seed) as world:
            src, dst = buffers(world, 1205)
            world.launch(kernel, world, src, dst, cores=2, pes=[0])
            assert dst[1].read(offset=3) == src[0].read(offset=3)
        assert not world.findings


@pytest.mark.sqe_world(pes=8)
def test_48_cores_on_each_of_8_pes_exchange_all_to_all(sqe_world):
    world, piece = sqe_world, 72
    src, dst = buffers(world, 8 * 48 * piece)

    def kernel(core):
        sdma, shmem = world.sdma(core), world.shmem(core)
        for pe in range(8):
            sdma.put_nbi(
                dst + (core.pe * 48 + core.index) * piece, src + (pe * 48 + core.index) * piece, piece, pe
            )
        sdma.quiet()
        shmem.barrier_all()
        core.copy(core.ub, dst, dst.size)
        shmem.barrier_all()

    for _ in range(2):
        for buffer in src:
            buffer.write(buffer.array("u1") + 1)
        world.launch(kernel, cores=48)
        sent, received = (np.stack([own.array("u1", (8, 48 * piece)) for own in side]) for side in (src, dst))
        assert (received == sent.transpose(1, 0, 2)).all()
    assert not world.findings


@pytest.mark.parametrize("name", ["a2", "a3", "a5"])
@pytest.mark.parametrize("switches", [{}, STRICTEST], ids=["default", "strictest"])
def test_the_whole_driver_is_right_under_any_reading_of_the_rules(name, switches):
    def kernel(core, world, src, dst, back, flags, round):
        sdma, shmem, peer, at = world.sdma(core, queues=2), world.shmem(core), 1 - core.pe, 1024 * core.index
        sdma.cmo_nbi(src, 2048)
        world.mte(core).put_nbi(dst + at, src + at, 1024, peer)
        world.mte(core).quiet()
        shmem.signal(flags + 8 * core.index, round, peer, n=8)
        assert shmem.wait(flags + 8 * core.index, ">=", round, n=8) == round
        for part in (0, 512):
            sdma.get_nbi(back + at + part, src + at + part, 512, peer)
        sdma.quiet()
        assert copy_in(core, dst + at, 1024) == copy_in(core, back + at, 1024)
        shmem.barrier_all()
        sdma.notify_record()

    for seed in range(15):
        with driver.open(profile(name, sq_depth=4, **switches), seed=seed) as world:
            (src, dst), back, flags = buffers(world, 2048), world.malloc(2048), world.malloc(16, zero=True)
            world.set_scratch(8192, 512, event_id=3)
            for round in (1, 2, 3):
                for buffer in src:
                    buffer.write(buffer.array("u1") + 1)
                world.launch(kernel, world, src, dst, back, flags, round, cores=2, wait=False)
                for channel in range(4):
                    world.wait_notify(channel, stream=1)
                assert back[0].read() == src[1].read()
        assert not world.findings


def test_quiet_works_before_any_post_and_a_put_of_nothing_posts_nothing(sqe_world):
    src, dst = buffers(sqe_world, 8)

    def kernel(core):
        sqe_world.sdma(core).put_nbi(dst, src, 0, 1)
        sqe_world.sdma(core).quiet()

    sqe_world.launch(kernel, cores=48, pes=[0])
    assert sqe_world.machine.counters.sqes == 48


@pytest.mark.sqe_world(profile("a3", sq_depth=2))
def test_nothing_of_a_slots_last_use_is_left(sqe_world):
    def kernel(core):
        sdma = sqe_world.sdma(core)
        sdma.quiet()
        sdma.quiet()
        sdma.notify_record()

    sqe_world.launch(kernel)
    queue = sqe_world.machine.queue(0, 0)
    expected = sqe.notify_record(gen="v1", notify_id=sqe_world.notify_id(0), stream_id=queue.stream_id)
    assert bytes(queue.entry(0)) == expected


def test_the_driver_and_a_sequence_of_your_own_share_a_channel():
    def kernel(core, world, src, dst):
        sdma = world.sdma(core)
        for at in range(0, 240, 16):
            sdma.put_nbi(dst + at, src + at, 8, 0)
            channel = sdma.channel
            channel.wait_for_room(slot := channel.load_tail(), 1)
            tail = channel.fill(slot, sqe.copy(gen="v1", src=src + at + 8, dst=dst + at + 8, length=8))
            channel.flush(slot)
            channel.ring(tail)
            copy_out(core, channel.tail_address, u32(tail))
        sdma.quiet()

    for seed in range(20):
        with driver.open(profile("a3", sq_depth=4), pes=1, seed=seed) as world:
            src, dst = buffers(world, 240)
            world.launch(kernel, world, src, dst)
            assert dst[0].read() == src[0].read()


@pytest.mark.parametrize(
    ("name", "size", "pe", "by_sdma"),
    [
        ("a3", 2 * MIB - 1, 1, False),
        ("a3", 2 * MIB, 1, True),
        ("a5", 2 * MIB, 1, False),
        ("a5", 2 * MIB, 0, True),
    ],
)
def test_a_put_picks_its_engine(name, size, pe, by_sdma):
    with driver.open(name) as world:
        src, dst = buffers(world, size)

        def kernel(core):
            world.shmem(core).put_nbi(dst, src, size, pe)
            world.shmem(core).quiet()

        world.launch(kernel, pes=[0])
        assert dst[pe].read() == src[0].read()
        assert (world.machine.counters.sdma_bytes > size, world.machine.counters.dmas == 0) == (
            by_sdma,
            by_sdma,
        )


@pytest.mark.sqe_world("a5")
@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda world, core, b: world.sdma(core).put_nbi(b, b, 8, 1), "cannot write to another PE"),
        (lambda world, core, b: world.sdma(core).get_nbi(b, b, 8, 2), "PE 2 does not exist"),
        (lambda world, core, b: world.sdma(core).get_nbi(b, b, -8, 1), "cannot move -8 bytes"),
        (lambda world, core, b: world.sdma(core).get_nbi(b, b, 1 << 60, 1), "cannot move"),
        (lambda world, core, b: world.sdma(core).cmo_nbi(b, 8, "evict"), "unknown opcode"),
        (lambda world, core, b: world.sdma(core).post(bytes(63)), "64 bytes, not 63"),
        (lambda world, core, b: world.sdma(core, channel=48), "channels 0 to 47"),
        (lambda world, core, b: world.mte(core, scratch=b), "scratch area"),
        (lambda world, core, b: world.shmem(core).signal(b, 1 << 31, 1), "signed number"),
        (lambda world, core, b: world.shmem(core).signal(b, 1, 1, "or"), "'set' or 'add'"),
        (lambda world, core, b: world.shmem(core).wait(b, "=", 1), "unknown comparison"),
    ],
)
def test_a_misuse_names_its_cause(sqe_world, misuse, message):
    buffer = sqe_world.malloc(64, zero=True)
    with pytest.raises(ValueError, match=message):
        sqe_world.launch(lambda core: misuse(sqe_world, core, buffer), pes=[0])


@pytest.mark.parametrize(
    ("inject", "says"),
    [
        (lambda faults: faults.stall_queue(0, 0), "PE 0 queue 0: head 0, tail 2, stalled"),
        (lambda faults: faults.fail_queue(0, 0), "PE 0 queue 0: head 0, tail 2, halted"),
        (lambda faults: faults.lose_rank(1), "Lost: PE 1"),
    ],
)
def test_quiet_fails_loudly_after_a_fault(inject, says):
    with driver.open() as world:
        src, dst = buffers(world, 64)

        def kernel(core):
            world.sdma(core).put_nbi(dst, src, 64, 1)
            world.sdma(core).quiet()

        inject(world.machine.faults)
        with pytest.raises(Hazard, match=says) as caught:
            world.launch(kernel, pes=[0])
        assert "world.sdma(core).quiet()" in str(caught.value)
        assert [finding.kind for finding in caught.value.findings] == ["hang"]


def test_a_rank_that_is_lost_midway_leaves_the_others_at_the_barrier():
    def kernel(core, world):
        if core.pe == 2:
            world.machine.faults.lose_rank(2)
        world.shmem(core).barrier_all()

    with driver.open(pes=3) as world, pytest.raises(Hazard, match=r"(?s)2 cores wait.*Lost: PE 2"):
        world.launch(kernel, world)


def test_a_torn_block_gives_stale_data_behind_a_flag_and_is_reported():
    def run(seed, check):
        with driver.open(pes=1, seed=seed, check=check) as world:
            block, seen = world.malloc(512, zero=True), []
            world.machine.faults.tear_blocks(block[0], 512)

            def kernel(core):
                if core.index == 0:
                    copy_out(core, block, b"\x01" * 512)
                else:
                    core.poll(block + 480, 4, number)
                    seen.append(copy_in(core, block, 480))

            world.launch(kernel, cores=2)
        return seen == [b"\x01" * 480]

    assert {run(seed, check=False) for seed in range(50)} == {True, False}
    for seed in range(50):
        with pytest.raises(Hazard, match="race"):
            run(seed, check=True)


def test_a_wait_on_a_notify_that_nobody_records_is_a_hang():
    with driver.open(pes=1) as world, pytest.raises(Hazard, match="wait for notify"):
        world.wait_notify(0)


@pytest.mark.parametrize("flushes", [True, False])
def test_without_its_flush_the_driver_loses_data_or_hangs_even_unchecked(flushes, monkeypatch):
    def arrives(seed):
        with contextlib.suppress(Hazard), driver.open(seed=seed, check=False) as world:
            src, dst = world.malloc(64), world.malloc(64)
            src[0].write(bytes(range(64)))
            world.launch(
                lambda core: (sdma := world.sdma(core)).put_nbi(dst, src, 64, 1) or sdma.quiet(), pes=[0]
            )
            return dst[1].read() == bytes(range(64))

    if not flushes:
        monkeypatch.setattr(driver.Channel, "flush", lambda *_: None)
    assert all(map(arrives, range(50))) == flushes
