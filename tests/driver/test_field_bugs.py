"""Bugs from public Ascend and GPU projects, each reduced to a scenario and its repaired twin."""

import numpy as np
import pytest
from scenarios import Scenarios, copy_in, copy_out, equals, number, u32

from sqekit import sqe

BUGS = Scenarios()
SEEDS = 100


def entry(world, dst, src, n):
    return sqe.copy(gen=world.profile.generation, src=src, dst=dst, length=n)


def source_and_target(world, size=4096):
    src, dst = world.malloc(size, "src"), world.malloc(size, "dst", zero=True)
    for pe, buffer in enumerate(src):
        buffer.write(np.random.default_rng(pe).integers(1, 256, size, np.uint8))
    return src, dst


@BUGS.reports("race", "staging", pes=1)
def f01_cores_share_the_source_of_their_flags(world, fixed):
    staging, records = world.malloc(128, "staging"), world.malloc(128, "records", zero=True)

    def kernel(core):
        source, record = staging + 64 * core.index * fixed, records + 64 * core.index
        core.store(core.ub, u32(core.index + 1) * 16)
        core.sync("S_MTE3")
        core.copy(source, core.ub, 64)  # here
        world.sdma(core).post(entry(world, record, source, 64))
        core.poll(record, 4, number)

    world.launch(kernel, cores=2)


@BUGS.reports("race", "quiet()", pes=1)
def f01_source_rewritten_after_a_barrier(world, fixed):
    staging, record = world.malloc(64, "staging"), world.malloc(64, "record", zero=True)
    staging[0].write(b"A" * 64)

    def kernel(core):
        if core.index == 0:
            world.sdma(core).post(entry(world, record, staging, 64))  # here
            if fixed:
                world.sdma(core).quiet()
        core.sync_all()
        if core.index == 1:
            core.store(core.ub, b"B" * 64)
            core.sync("S_MTE3")
            core.copy(staging, core.ub, 64)  # here

    world.launch(kernel, cores=2)


@BUGS.reports("stale-load", "00 00 00 00 in place of 01 00 00 00", pes=1)
def f02_stale_software_tail(world, fixed):
    src, dst = source_and_target(world)

    def kernel(core):
        channel = world.sdma(core).channel
        for target in (dst, dst + 512):
            if fixed:
                core.dcci(channel.tail_address)
            slot = number(core.load(channel.tail_address, 4))  # here
            tail = channel.fill(slot, entry(world, target, src, 8))
            channel.flush(slot)
            channel.ring(tail)
            copy_out(core, channel.tail_address, u32(tail))
            core.poll(target, 8, number)

    world.launch(kernel)


def test_f02_tells_the_cause_and_then_its_symptoms():
    for seed in range(SEEDS):
        findings = BUGS["f02_stale_software_tail"].findings(seed, fixed=False)
        assert [finding.kind for finding in findings] == ["stale-load", "bad-doorbell", "hang"]


@BUGS.reports("task-id", "task id 0, where 2 is expected", pes=1, sq_depth=8)
def f03_head_written_back(world, fixed):
    src, dst = source_and_target(world, 8192)

    def kernel(core):
        channel = world.sdma(core).channel
        head = tail = 0
        for lap in range(10):
            for target in (dst + 128 * lap, dst + 128 * lap + 64):
                raw = sqe.copy(gen="v1", src=src, dst=target, length=8, task_id=(tail - head) % 65536)
                core.store(channel.slot_address(tail), raw)  # here
                channel.flush(tail)
                tail = (tail + 1) % channel.sq_depth
                channel.ring(tail)
            core.poll(target, 8, number)
            if not fixed:
                head = tail

    world.launch(kernel)


@BUGS.reports("widened-write", "record[4:8]", pes=1, min_copy_out_bytes=8)
def f04_small_copy_out_zeroes_its_neighbour(world, fixed):
    record = world.malloc(64, "record")
    record[0].write(u32(1) + u32(5))

    def kernel(core):
        core.store(core.ub, u32(0) + u32(5))
        core.sync("S_MTE3")
        core.copy(record, core.ub, 8 if fixed else 4)  # here
        core.sync("MTE3_S")
        assert core.load(record + 4, 4) == u32(5)

    world.launch(kernel)


@BUGS.reports("widened-write", "records", pes=1, min_sdma_bytes=64)
def f04_flag_sqes_to_adjacent_records(world, fixed):
    src, records = source_and_target(world)[0], world.malloc(256, "records", zero=True)

    def kernel(core):
        record = records + core.index * (64 if fixed else 16)
        world.sdma(core).post(entry(world, record, src, 4))  # here
        core.poll(record, 4, number)

    world.launch(kernel, cores=2)


@BUGS.reports("unflushed-store", "nothing waits for the write-back", pes=1)
def f05a_doorbell_right_after_the_flush(world, fixed):
    src, dst = source_and_target(world)

    def kernel(core):
        channel = world.sdma(core).channel
        tail = channel.fill(0, entry(world, dst, src, 8))  # here
        core.dcci(channel.slot_address(0))
        if fixed:
            core.pipe_barrier()
        channel.ring(tail)  # here
        core.poll(dst, 8, number)

    world.launch(kernel)


@BUGS.reports("unflushed-store", "call core.fence()", pes=1, barrier_completes_flush=False)
def f05a_barrier_but_no_fence(world, fixed):
    src, dst = source_and_target(world)

    def kernel(core):
        channel = world.sdma(core).channel
        tail = channel.fill(0, entry(world, dst, src, 8))  # here
        core.dcci(channel.slot_address(0))
        core.pipe_barrier()
        if fixed:
            core.fence()
        channel.ring(tail)  # here
        core.poll(dst, 8, number)

    world.launch(kernel)


@BUGS.reports("unfinished", "filled but never published", pes=1)
def f05b_doorbell_held_back(world, fixed):
    src, dst = source_and_target(world)

    def kernel(core):
        channel = world.sdma(core).channel
        tail = channel.fill(0, entry(world, dst, src, 8))  # here
        channel.flush(0)
        channel.store_tail(tail)
        if fixed:
            channel.ring(tail)
        core.poll(dst, 8, number)

    world.launch(kernel)


@BUGS.reports("unfinished", "filled but never published", pes=1)
def f05b_never_rung_before_the_end(world, fixed):
    src, dst = source_and_target(world)

    def kernel(core):
        channel = world.sdma(core).channel
        tail = channel.fill(0, entry(world, dst, src, 8))  # here
        channel.flush(0)
        if fixed:
            channel.ring(tail)
            core.poll(dst, 8, number)

    world.launch(kernel)


def post_nine(world, fixed, stalled):
    src, dst = source_and_target(world)
    if stalled:
        world.machine.faults.stall_queue(0, 0)

    def posts(core):
        channel = world.sdma(core).channel
        for count in range(9):
            if fixed and count == 7:
                world.machine.faults.resume_queue(0, 0)
                core.poll(dst + 64 * 6, 8, number)
            tail = channel.fill(count, entry(world, dst + 64 * count, src, 8))
            channel.flush(count)
            yield channel, tail
        world.machine.faults.resume_queue(0, 0)
        core.poll(dst + 64 * 8, 8, number)

    return posts


@BUGS.reports("ring-overrun", "8 entries not known to be consumed", pes=1, sq_depth=8)
def f06_producer_laps_a_stalled_engine(world, fixed):
    posts = post_nine(world, fixed, stalled=True)

    def kernel(core):
        for channel, tail in posts(core):
            channel.ring(tail)  # here

    world.launch(kernel)


@BUGS.reports("ring-overrun", "8 entries not known to be consumed", pes=1, sq_depth=8)
def f06_producer_laps_a_quick_engine(world, fixed):
    posts = post_nine(world, fixed, stalled=False)

    def kernel(core):
        for channel, tail in posts(core):
            channel.ring(tail)  # here

    world.launch(kernel)


@BUGS.reports("ring-overrun", "takes as 0 entries", pes=1, sq_depth=8)
def f06_a_full_ring_looks_empty(world, fixed):
    src, dst = source_and_target(world)
    count = 7 if fixed else 8

    def kernel(core):
        channel = world.sdma(core).channel
        for slot in range(count):
            tail = channel.fill(slot, entry(world, dst + 64 * slot, src, 8))
        channel.flush(0, count)
        channel.ring(tail)  # here
        core.poll(dst + 64 * (count - 1), 8, number)

    world.launch(kernel)


@BUGS.reports("unflushed-store", "missing DCCI", pes=1)
def f07_counts_never_leave_the_cache(world, fixed):
    counts, done = world.malloc(64, "counts", zero=True), world.malloc(64, "done", zero=True)

    def kernel(core):
        if core.index == 0:
            core.store(counts, u32(12))  # here
            if fixed:
                core.dcci(counts)
            core.pipe_barrier()
            core.atomic_add(done, 1)
        else:
            core.poll(done, 4, number)
            assert core.load(counts, 4) == u32(12)  # here

    world.launch(kernel, cores=2)


@BUGS.reports("line-conflict", "Bytes that can be lost", pes=1)
def f08_packed_signal_words(world, fixed):
    words = world.malloc(128, "words", zero=True)

    def kernel(core):
        word = words + core.index * (64 if fixed else 4)
        core.store(word, u32(1))  # here
        core.dcci(word)

    world.launch(kernel, cores=2)


def payload_and_signal(world):
    payload, signal = world.malloc(4096, "payload", zero=True), world.malloc(64, "signal", zero=True)

    def prepare(core):
        core.store(core.ub, b"\x07" * 4096)
        core.sync("S_MTE3")

    def send_signal(core):
        core.store(signal[1], u32(1))
        core.dcci(signal[1])

    return payload, signal, prepare, send_signal


@BUGS.reports("race", 'core.sync("MTE3_S")')
def f09_signal_overtakes_the_payload(world, fixed):
    payload, signal, prepare, send_signal = payload_and_signal(world)

    def kernel(core):
        if core.pe == 0:
            prepare(core)
            core.copy(payload[1], core.ub, 4096)  # here
            if fixed:
                core.pipe_barrier("MTE3")
                core.fence()
            send_signal(core)
        else:
            core.poll(signal, 4, number)
            core.copy(core.ub, payload, 4096)  # here

    world.launch(kernel)


@BUGS.reports("race", "saw the signal from PE 0 core 0")
def f09_mte3_barrier_but_no_fence(world, fixed):
    payload, signal, prepare, send_signal = payload_and_signal(world)

    def kernel(core):
        if core.pe == 0:
            prepare(core)
            core.copy(payload[1], core.ub, 4096)  # here
            core.pipe_barrier("MTE3")
            if fixed:
                core.fence()
            send_signal(core)
        else:
            core.poll(signal, 4, number)
            core.copy(core.ub, payload, 4096)  # here

    world.launch(kernel)


@BUGS.reports("race", "core.fence()", remote_write_needs_fence=True)
def f09_drained_pipe_but_no_fence(world, fixed):
    payload, signal, prepare, send_signal = payload_and_signal(world)

    def kernel(core):
        if core.pe == 0:
            prepare(core)
            core.copy(payload[1], core.ub, 4096)  # here
            core.pipe_barrier()
            if fixed:
                core.fence()
            send_signal(core)
        else:
            core.poll(signal, 4, number)
            core.copy(core.ub, payload, 4096)  # here

    world.launch(kernel)


def send_round(world, core, data, round):
    core.store(core.ub, bytes([round % 255 + 1]) * 256)
    core.sync("S_MTE3")
    core.copy(data[1], core.ub, 256)
    world.shmem(core).quiet()


@BUGS.reports("race", "earlier round")
def f10_signal_left_from_the_previous_call(world, fixed):
    data, cell = world.malloc(256, "data", zero=True), world.malloc(64, "cell", zero=True)

    def kernel(core, round):
        shmem = world.shmem(core)
        if core.pe == 0:
            send_round(world, core, data, round)
            shmem.signal(cell, round if fixed else 1, pe=1)
        else:
            shmem.wait(cell, ">=", round if fixed else 1)
            core.copy(core.ub, data, 256)  # here

    for round in (1, 2, 3):
        world.launch(kernel, round)


@BUGS.reports("race", "earlier round")
def f10_counter_that_is_never_drawn_down(world, fixed):
    data, cell = world.malloc(256, "data", zero=True), world.malloc(64, "cell", zero=True)

    def kernel(core, round):
        shmem = world.shmem(core)
        if core.pe == 0:
            send_round(world, core, data, round)
            shmem.signal(cell, 1, pe=1, op="add")
        else:
            shmem.wait(cell, ">=", 1)
            core.copy(core.ub, data, 256)  # here
            if fixed:
                core.atomic_add(cell, -1)

    for round in (1, 2, 3):
        world.launch(kernel, round)


def use_credits(core):
    """Depth 8, a credit for every 4 of 40 transfers: 10 are sent and 8 consumed."""
    for transfer in range(40):
        if transfer >= 8 and transfer % 4 == 0:
            core.wait_flag("V_MTE2")
        if transfer % 4 == 3:
            yield


@BUGS.reports("event-imbalance", "10 sets and 12 waits", pes=1)
def f11_teardown_waits_for_too_many_credits(world, fixed):
    def kernel(core):
        for _ in use_credits(core):
            core.set_flag("V_MTE2")
        for _ in range(2 if fixed else 4):
            core.wait_flag("V_MTE2")  # here

    for _ in range(5):
        world.launch(kernel)


@BUGS.reports("event-imbalance", "10 sets and 9 waits", pes=1)
def f11_credits_leak_into_the_next_launch(world, fixed):
    def kernel(core):
        for _ in use_credits(core):
            core.set_flag("V_MTE2")  # here
        for _ in range(2 if fixed else 1):
            core.wait_flag("V_MTE2")

    for _ in range(5):
        world.launch(kernel)


@BUGS.reports("race", "earlier round")
def f12_round_counter_overflows(world, fixed):
    data, flag = world.malloc(256, "data", zero=True), world.malloc(64, "flag", zero=True)
    size = 8 if fixed else 4

    def value(word):
        return int.from_bytes(word, "little", signed=not fixed)

    def kernel(core, round):
        word = round.to_bytes(size, "little")
        if core.pe == 0:
            send_round(world, core, data, round)
            copy_out(core, flag[1], word)
        else:
            core.poll(flag, size, lambda seen: value(seen) >= value(word))
            core.copy(core.ub + 512, data, 256)  # here
            core.sync("MTE2_S")
            core.poll(flag, size, word.__eq__)
            copy_out(core, flag, bytes(size))

    for round in range(2**31 - 2, 2**31 + 2):
        world.launch(kernel, round)


@BUGS.reports("race", 'core.sync("V_MTE2")', pes=1)
def f13_buffer_released_too_early(world, fixed):
    src, _ = source_and_target(world)

    def kernel(core):
        x, alias = core.ub.view(np.uint8, 512), core.ub.view(np.uint16, 128, offset=256)
        y = core.ub.view(np.uint16, 512, offset=4096)
        core.set_flag("V_MTE2")
        for tile in range(3):
            core.wait_flag("V_MTE2")
            core.copy(core.ub, src + 512 * tile, 512)  # here
            core.sync("MTE2_V")
            core.vector(np.negative, y, x)
            if not fixed:
                core.set_flag("V_MTE2")
            core.vector(np.negative, y[:128], alias)  # here
            if fixed:
                core.set_flag("V_MTE2")
        core.wait_flag("V_MTE2")

    world.launch(kernel)


@BUGS.reports("event-alias", "warning", pes=1, event_ids_shared=True)
def f14_one_event_id_two_destinations(world, fixed):
    def kernel(core):
        core.set_flag("MTE3_V", 2)  # here
        core.set_flag("MTE3_MTE2", 3 if fixed else 2)  # here
        core.wait_flag("MTE3_MTE2", 3 if fixed else 2)
        core.wait_flag("MTE3_V", 2)

    world.launch(kernel)


@BUGS.reports("race", "512-byte block")
def f15_row_straddles_two_blocks(world, fixed):
    rows, pitch = world.malloc(1024, "rows", zero=True), 512 if fixed else 384

    def kernel(core):
        if core.pe == 1:
            core.store(core.ub, b"\x01" * 384)
            core.sync("S_MTE3")
            core.copy(rows[0] + pitch, core.ub, 384)  # here
        else:
            core.poll(rows + pitch, 4, number)
            core.copy(core.ub, rows + pitch, 384)  # here

    world.launch(kernel)


@BUGS.reports("out-of-bounds", "window[3584:4096]")
def f16_window_too_small(world, fixed):
    window = world.malloc(4096 if fixed else 4064, "window")

    def kernel(core):
        core.store(core.ub, bytes(512))
        core.sync("S_MTE3")
        for slot in range(8):
            core.copy(window[1 - core.pe] + 512 * slot, core.ub, 512)  # here

    world.launch(kernel)


@BUGS.reports("race", "window[0:512]")
def f16_offset_wraps_at_4_gib(world, fixed):
    window = world.malloc((4 << 30) + 512, "window")

    def kernel(core):
        offset = (core.pe << 32) % (1 << 64 if fixed else 1 << 32)
        core.store(core.ub, bytes([core.pe + 1]) * 512)
        core.sync("S_MTE3")
        core.copy(window[0] + offset, core.ub, 512)  # here

    world.launch(kernel)


@BUGS.reports("hang", "Finished without ending the wait: all of PE 1")
def f18_empty_rank_drops_out(world, fixed):
    counts = world.malloc(128, "counts", zero=True)

    def kernel(core, tokens):
        if not tokens[core.pe] and not fixed:
            return
        copy_out(core, counts[1 - core.pe], u32(1) + u32(tokens[core.pe]))
        core.poll(counts, 4, equals(1))  # here
        assert copy_in(core, counts + 4, 4) == u32(tokens[1 - core.pe])
        copy_out(core, counts, u32(0))

    for tokens in ([3, 0], [0, 3], [0, 0]):
        world.launch(kernel, tokens)


def ring_at(world, offset):
    src, dst = source_and_target(world)

    def prepare(core):
        channel = world.sdma(core).channel
        channel.fill(0, entry(world, dst, src, 8))
        channel.flush(0)
        return world.machine.queue(0, 0).sq_reg_base + offset

    return prepare, dst


@BUGS.reports("bad-doorbell", "sq_reg_base + 0x8", pes=1)
def v2_doorbell_on_a3(world, fixed):
    prepare, dst = ring_at(world, 0x8 if fixed else 0x0)

    def kernel(core):
        core.store(prepare(core), u32(1))  # here
        core.poll(dst, 8, number)

    world.launch(kernel)


@BUGS.reports("bad-doorbell", "sq_reg_base + 0x0", pes=1, base="a5")
def v1_doorbell_on_a5(world, fixed):
    prepare, dst = ring_at(world, 0x0 if fixed else 0x8)

    def kernel(core):
        core.store(prepare(core), u32(1))  # here
        core.poll(dst, 8, number)

    world.launch(kernel)


@pytest.mark.parametrize("name", BUGS)
def test_the_bug_is_reported_at_its_line_on_every_seed(name):
    BUGS[name].assert_reported(SEEDS)


@pytest.mark.parametrize("name", BUGS)
def test_the_twin_is_clean_on_every_seed(name):
    BUGS[name].assert_twin_is_clean(SEEDS)


@pytest.mark.parametrize(
    ("name", "default"),
    [
        ("f04_small_copy_out_zeroes_its_neighbour", {"min_copy_out_bytes": 1}),
        ("f04_flag_sqes_to_adjacent_records", {"min_sdma_bytes": 1}),
        ("f05a_barrier_but_no_fence", {"barrier_completes_flush": True}),
        ("f09_drained_pipe_but_no_fence", {"remote_write_needs_fence": False}),
        ("f14_one_event_id_two_destinations", {"event_ids_shared": False}),
    ],
)
def test_a_contested_rule_is_silent_with_its_switch_off(name, default):
    assert not [finding for seed in range(20) for finding in BUGS[name].findings(seed, False, **default)]
