"""The ordering rules, one by one: each has a scenario that breaks it and a twin that keeps it."""

import numpy as np
import pytest
from scenarios import Scenarios, copy_in, copy_out, equals, number, u32

from sqekit import driver, sqe
from sqekit.device_model import Hazard

RULES = Scenarios()
SEEDS = 30


def filled(world, name, size=1024):
    buffer = world.malloc(size, name)
    for pe, own in enumerate(buffer):
        own.write(np.random.default_rng([pe, *name.encode()]).integers(1, 256, size, np.uint8))
    return buffer


@RULES.reports("race", 'core.sync("S_MTE3")', pes=1)
def a_scalar_write_to_ub_needs_an_event(world, fixed):
    out = world.malloc(64, "out")

    def kernel(core):
        core.store(core.ub, u32(7))  # here
        if fixed:
            core.sync("S_MTE3")
        core.copy(out, core.ub, 4)  # here

    world.launch(kernel)


@RULES.reports("race", 'core.sync("S_MTE2")', pes=1)
def what_s_has_waited_for_includes_its_own_writes(world, fixed):
    out = filled(world, "out")

    def kernel(core):
        core.store(core.ub, u32(7))  # here
        if fixed:
            core.sync("S_MTE3")
        core.sync("MTE3_S")
        core.copy(core.ub, out, 4)  # here

    world.launch(kernel)


@RULES.reports("race", 'core.pipe_barrier("MTE2")', pes=1)
def two_copies_on_one_pipe_end_in_any_order(world, fixed):
    src = filled(world, "src")

    def kernel(core):
        core.copy(core.ub, src, 64)  # here
        if fixed:
            core.pipe_barrier("MTE2")
        core.copy(core.ub + 63, src + 512, 64)  # here

    world.launch(kernel)


@RULES.reports("race", 'core.pipe_barrier("V")', pes=1, vector_in_order=False)
def vector_work_out_of_order_needs_a_barrier(world, fixed):
    def kernel(core):
        x = core.ub.view(np.int32, 8)
        core.vector(int, x, 3)  # here
        if fixed:
            core.pipe_barrier("V")
        core.vector(np.add, x, x, 1)  # here

    world.launch(kernel)


@RULES.reports("race", 'core.sync("MTE3_S")', pes=1)
def a_scratch_word_is_reused_too_early(world, fixed):
    out = world.malloc(128, "out")

    def kernel(core):
        for value in (1, 2):
            core.store(core.ub, u32(value))  # here
            core.sync("S_MTE3")
            core.copy(out + 4 * value, core.ub, 4)  # here
            if fixed:
                core.sync("MTE3_S")

    world.launch(kernel)


def test_small_copy_sync_makes_that_reuse_safe():
    scenario = RULES["a_scratch_word_is_reused_too_early"]
    assert not any(scenario.findings(seed, False, small_copy_sync=True) for seed in range(SEEDS))


@RULES.reports("unflushed-store", "missing DCCI", pes=1)
def dma_bypasses_the_cache(world, fixed):
    word = filled(world, "word")

    def kernel(core):
        core.store(word, u32(7))  # here
        if fixed:
            core.dcci(word)
        core.pipe_barrier()
        core.copy(core.ub, word, 4)  # here

    world.launch(kernel)


@RULES.reports("unflushed-store", "missing DCCI", pes=1)
def sync_all_flushes_nothing(world, fixed):
    word = filled(world, "word")

    def kernel(core):
        if core.index == 0:
            core.store(word, u32(7))  # here
            if fixed:
                core.dcci_all()
        core.sync_all()
        assert core.load(word, 4) == u32(7)  # here

    world.launch(kernel, cores=2)


@RULES.reports("unflushed-store", "before the kernel ends", pes=1, flush_at_kernel_end=False)
def a_kernels_end_may_not_flush(world, fixed):
    word = filled(world, "word")

    def kernel(core):
        core.store(word, u32(7))  # here
        if fixed:
            core.dcci(word)

    world.launch(kernel)
    assert word[0].read(4) == u32(7)  # here


@RULES.reports("stale-load", "", pes=1, invalidate_at_kernel_start=False)
def clean_lines_may_outlive_a_launch(world, fixed):
    word = filled(world, "word")

    def kernel(core):
        if fixed:
            core.dcci(word)
        core.load(word, 4)  # here

    world.launch(kernel)
    word[0].write(u32(7))  # here
    world.launch(kernel)


@RULES.reports("stale-load", "", pes=1)
def loading_a_flag_caches_its_neighbours(world, fixed):
    line = world.malloc(64, "line", zero=True)

    def kernel(core):
        if core.index == 0:
            copy_out(core, line + 8, u32(7))
        else:
            core.load(line, 4)
        core.sync_all()
        if fixed:
            core.dcci(line)
        core.load(line + 8, 4)  # here

    world.launch(kernel, cores=2)


@RULES.reports("line-conflict", "line[8:12]", pes=1)
def a_write_back_undoes_a_dma(world, fixed):
    line = world.malloc(64, "line", zero=True)

    def kernel(core):
        core.store(line, u32(1))  # here
        if fixed:
            core.dcci(line)
            core.pipe_barrier()
        copy_out(core, line + 8, u32(7))

    world.launch(kernel)


@RULES.reports("race", "to read a flag, use core.poll", pes=1)
def flag_reads_must_be_declared(world, fixed):
    flag = world.malloc(64, "flag", zero=True)

    def kernel(core):
        if core.index == 0:
            copy_out(core, flag, u32(1))
            return
        while True:
            core.copy(core.ub, flag, 4, flags=fixed)  # here
            core.sync("MTE2_S")
            if number(core.load(core.ub, 4)):
                return

    world.launch(kernel, cores=2)


@RULES.reports("race", "", pes=1)
def a_flag_vouches_for_its_block_to_third_parties_too(world, fixed):
    block = world.malloc(512, "block", zero=True)

    def kernel(core):
        if core.index == 0:
            copy_out(core, block, b"\x01" * 512)
        elif core.index == 1:
            core.poll(block + 480, 4, number)
            core.atomic_add(relay, 1)
        else:
            if fixed:
                core.poll(relay, 4, number)
            core.copy(core.ub, block, 480)  # here

    relay = world.malloc(64, "relay", zero=True)
    world.launch(kernel, cores=3)


@RULES.reports("race", "", pes=1)
def a_counter_passes_on_every_adder_that_it_has_counted(world, fixed):
    data, counter = world.malloc(256, "data", zero=True), world.malloc(64, "counter", zero=True)

    def kernel(core):
        if core.index:
            copy_out(core, data + 4 * core.index, u32(core.index))
            core.atomic_add(counter, 1)
        else:
            core.poll(counter, 4, lambda word: number(word) >= (5 if fixed else 4))
            core.copy(core.ub, data, 256)  # here

    world.launch(kernel, cores=6)


@RULES.reports("race", "quiet()")
def a_barrier_does_not_drain_a_queue(world, fixed):
    src, dst = filled(world, "src"), filled(world, "dst")

    def kernel(core):
        world.sdma(core).put_nbi(dst, src, 1024, 1 - core.pe)  # here
        if fixed:
            world.sdma(core).quiet()
        world.shmem(core).barrier_all()
        core.copy(core.ub, dst, 1024)  # here

    world.launch(kernel)


@RULES.reports("race", "quiet()")
def a_launchs_end_does_not_drain_a_queue(world, fixed):
    src, dst = filled(world, "src"), filled(world, "dst")

    def kernel(core):
        world.sdma(core).put_nbi(dst, src, 1024, 1)  # here

    world.launch(kernel, pes=[0])
    if fixed:
        world.launch(lambda core: world.sdma(core).quiet(), pes=[0])
    assert dst[1].read() == src[0].read()  # here


@RULES.reports("race", "WAW")
def two_queues_are_not_ordered(world, fixed):
    src, dst = filled(world, "src"), filled(world, "dst")

    def kernel(core):
        sdma = world.sdma(core, queues=1 if fixed else 2)
        sdma.put_nbi(dst, src, 512, 1)  # here
        sdma.put_nbi(dst, src + 512, 512, 1)  # here
        sdma.quiet()

    world.launch(kernel, pes=[0])


@RULES.reports("race", "synchronize()")
def a_host_access_waits_only_for_its_own_device(world, fixed):
    src, dst = filled(world, "src"), filled(world, "dst")

    def kernel(core):
        world.sdma(core).put_nbi(dst, src, 1024, 1)  # here
        world.sdma(core).quiet()

    world.launch(kernel, pes=[0], wait=False)
    if fixed:
        world.synchronize()
    dst[1].read()  # here


@RULES.reports("race", "", pes=1)
def two_streams_are_not_ordered(world, fixed):
    word = filled(world, "word")
    world.launch(copy_out, word, u32(1), stream=0, wait=False)
    world.launch(lambda core: core.load(word, 4), stream=0 if fixed else 1)  # here


@RULES.reports("race", "free")
def free_must_follow_every_access(world, fixed):
    src, dst = filled(world, "src"), filled(world, "dst")

    def kernel(core):
        world.sdma(core).put_nbi(dst, src, 1024, 1)  # here
        if fixed:
            world.sdma(core).quiet()

    world.launch(kernel, pes=[0])
    world.free(src)  # here


@RULES.reports("out-of-bounds", "use after free of gone[0:4]", pes=1)
def use_after_free(world, fixed):
    gone = filled(world, "gone")
    if not fixed:
        world.free(gone)
    filled(world, "newer")
    world.launch(lambda core: core.load(gone, 4))  # here


@RULES.reports("uninitialized", "out[4:8]", pes=1)
def undefined_bytes_travel_with_copies(world, fixed):
    out = world.malloc(64, "out")

    def kernel(core):
        core.store(core.ub, u32(0xCDCDCDCD))
        core.sync("S_MTE3")
        core.copy(out, core.ub, 64)

    world.launch(kernel)
    out[0].read()
    out[0].read(4, offset=0 if fixed else 4)  # here


@RULES.reports("uninitialized", "the engine uses length", pes=1)
def an_sqe_field_that_nobody_wrote(world, fixed):
    src, dst = filled(world, "src"), filled(world, "dst")

    def kernel(core):
        channel, raw = world.sdma(core).channel, sqe.copy(gen="v1", src=src, dst=dst, length=8)
        core.store(channel.sq_base, raw[: 32 if fixed else 28])
        core.store(channel.sq_base + 32, raw[32:48])  # here
        channel.flush(0)
        channel.ring(1)
        core.poll(channel.head_address, 4, equals(1))

    world.launch(kernel)


@RULES.reports("bad-doorbell", "not been filled since its last use", pes=1, sq_depth=4)
def a_doorbell_runs_one_slot_too_far(world, fixed):
    src, dst = filled(world, "src"), filled(world, "dst")

    def kernel(core):
        sdma = world.sdma(core)
        for _ in range(2):
            sdma.put_nbi(dst, src, 8, 0)
            sdma.quiet()
        tail = sdma.channel.fill(0, sqe.copy(gen="v1", src=src, dst=dst, length=8)) + (not fixed)
        sdma.channel.flush(0)
        sdma.channel.ring(tail)  # here
        core.poll(sdma.channel.head_address, 4, equals(tail))

    world.launch(kernel)


@RULES.reports("unfinished", "nothing ever waits")
def a_put_that_nobody_waits_for(world, fixed):
    src, dst = filled(world, "src"), filled(world, "dst")

    def kernel(core):
        world.sdma(core).put_nbi(dst, src, 1024, 1)  # here
        if fixed:
            world.sdma(core).quiet()
        world.sdma(core).cmo_nbi(src, 1024)

    world.launch(kernel, pes=[0])


@RULES.reports("hang", "sync_all", pes=1)
def one_core_skips_the_barrier(world, fixed):
    def kernel(core):
        if core.index or fixed:
            core.sync_all()  # here

    world.launch(kernel, cores=3)


def dawdle(core):
    """Lets the other side go first, which is the lucky order."""
    for _ in range(60):
        core.pipe_barrier()


def copy_until(core, flag, until):
    while True:
        core.copy(core.ub + 2048, flag, 4, flags=True)
        core.sync("MTE2_S")
        if until(number(core.load(core.ub + 2048, 4))):
            return


@RULES.reports("race", "", pes=1)
def a_receive_loop_never_waits_for_its_last_chunk(world, fixed):
    chunks, count = world.malloc(6 * 512, zero=True), world.malloc(4, zero=True)

    def kernel(core):
        for chunk in range(6):
            if core.index == 0:
                copy_out(core, chunks + 512 * chunk, u32(7))
                core.atomic_add(count, 1)
            else:
                dawdle(core)
                world.shmem(core).wait(count, ">=", min(chunk + 1, 6 if fixed else 5))
                core.copy(core.ub + 512 * chunk, chunks + 512 * chunk, 512)  # here

    world.launch(kernel, cores=2)


@RULES.reports("race", "WAR", pes=1)
def a_producer_takes_one_credit_too_many(world, fixed):
    depth = 32
    slots, head, tail = (world.malloc(size, zero=True) for size in (4 * depth, 4, 4))

    def kernel(core):
        shmem = world.shmem(core)
        for item in range(depth + 8):
            if core.index == 0:
                shmem.wait(head, ">", item - depth - (not fixed))
                core.store(core.ub, u32(item + 1))
                core.sync("S_MTE3")
                core.copy(slots + 4 * (item % depth), core.ub, 4)  # here
                core.sync("MTE3_S")
                shmem.signal(tail, item + 1, 0)
            else:
                shmem.wait(tail, ">", item)
                core.copy(core.ub, slots + 4 * (item % depth), 4)  # here
                core.sync("MTE2_S")
                shmem.signal(head, item + 1, 0)

    world.launch(kernel, cores=2)


@RULES.reports("race", "earlier round", pes=1)
def a_flag_copy_can_see_the_count_of_the_last_call(world, fixed):
    data, count = world.malloc(4, zero=True), world.malloc(4, zero=True)

    def kernel(core, call):
        if core.index == 0:
            copy_out(core, data, u32(call))
            core.atomic_add(count, 1)
        else:
            dawdle(core)
            copy_until(core, count, lambda seen: seen >= (call if fixed else 1))
            core.copy(core.ub, data, 4)  # here

    for call in (1, 2):
        world.launch(kernel, call, cores=2)


@RULES.reports("race", "")
def a_loop_on_the_head_register_stops_one_short(world, fixed):
    src, dst = filled(world, "src"), filled(world, "dst")

    def kernel(core):
        sdma = world.sdma(core)
        for at in range(0, 1024, 128):
            sdma.get_nbi(dst + at, src + at, 128, 1)  # here
        dawdle(core)
        while number(core.load(sdma.channel.head_address, 4)) < (8 if fixed else 7):
            pass
        core.copy(core.ub, dst, 1024)  # here

    world.launch(kernel, pes=[0])


@RULES.reports("race", "every flag", pes=1)
def one_flag_of_two_is_taken_for_both(world, fixed):
    data, flags = world.malloc(8, zero=True), world.malloc(2, zero=True)

    def kernel(core):
        if core.index < 2:
            copy_out(core, data + 4 * core.index, u32(7))
            copy_out(core, flags + core.index, b"\x01")
        else:
            dawdle(core)
            core.poll(flags, 2, all if fixed else any)
            core.copy(core.ub, data, 8)  # here

    world.launch(kernel, cores=3)


@RULES.reports("race", "every waiter has seen it", pes=1)
def a_flag_moves_on_before_it_is_known_to_be_seen(world, fixed):
    flag = world.malloc(4, zero=True)

    def kernel(core):
        shmem = world.shmem(core)
        if core.index == 0:
            dawdle(core)
            shmem.signal(flag, 2, 0)  # here
        else:
            shmem.wait(flag, ">=" if fixed else "==", 1)  # here

    flag[0].write(u32(1))
    world.launch(kernel, cores=2)


@RULES.reports("uninitialized", "may pass for a signal", pes=1)
def a_flag_was_never_cleared(world, fixed):
    flag = world.malloc(4, zero=fixed)

    def kernel(core):
        if core.index == 0:
            copy_out(core, flag, u32(1))
        else:
            core.poll(flag, 4, equals(1))  # here

    world.launch(kernel, cores=2)


@RULES.reports("uninitialized", "UB keeps nothing", pes=1)
def ub_does_not_outlive_a_launch(world, fixed):
    def kernel(core, stores):
        if stores:
            core.store(core.ub, u32(7))
        core.load(core.ub, 4)  # here

    world.launch(kernel, True)
    world.launch(kernel, fixed)


@RULES.reports("lost-notify", "one bit", pes=1)
def a_second_record_does_not_follow_the_first_wait(world, fixed):
    for _ in range(2):
        world.launch(lambda core: world.sdma(core).notify_record(), wait=False)  # here
        world.wait_notify(stream=1, wait=fixed)  # here


@RULES.reports("lost-notify", "one bit", pes=1)
def two_channels_record_one_notify(world, fixed):
    def kernel(core):
        world.sdma(core).post(sqe.notify_record(gen="v1", notify_id=1 + fixed * core.index))  # here

    world.launch(kernel, cores=2)


@RULES.reports("race", "overlaps its destination", pes=1)
def an_sqe_overlaps_itself(world, fixed):
    data = filled(world, "data")

    def kernel(core):
        world.sdma(core).put_nbi(data + (512 if fixed else 511), data, 512, 0)  # here
        world.sdma(core).quiet()

    world.launch(kernel)


@RULES.reports("hang", "gave up", pes=1)
def a_bounded_poll_gives_up(world, fixed):
    flag = world.malloc(4, zero=True)

    def kernel(core):
        if core.index == 0 and fixed:
            dawdle(core)
            core.atomic_add(flag, 1)
        for _ in range(100 * core.index):
            core.copy(core.ub, flag, 4, flags=True)  # here
            core.sync("MTE2_S")
            if any(core.load(core.ub, 4)):
                break

    world.launch(kernel, cores=2)


@RULES.reports("out-of-bounds", "window[", pes=1)
def an_overrun_by_many_times_the_size(world, fixed):
    window = world.malloc(4 << 14, "window")
    world.malloc(1 << 20)
    world.launch(lambda core: core.store(window + ((3 if fixed else 31) << 14), b"\x01"))  # here


@RULES.reports("race", 'core.sync("MTE3_MTE2")', pes=1)
def a_double_buffer_is_released_before_its_copy_out(world, fixed):
    src, dst = filled(world, "src"), filled(world, "dst")

    def kernel(core):
        for tile in range(8):
            buffer = core.ub + 128 * (tile % 2)
            if tile >= 2:
                core.wait_flag("MTE3_MTE2", tile % 2)
            core.copy(buffer, src + 128 * tile, 128)  # here
            if tile < 6 and not fixed:
                core.set_flag("MTE3_MTE2", tile % 2)
            core.sync("MTE2_MTE3", tile % 2)
            core.copy(dst + 128 * tile, buffer, 128)  # here
            if tile < 6 and fixed:
                core.set_flag("MTE3_MTE2", tile % 2)

    world.launch(kernel)


@RULES.reports("unflushed-store", "slot 0", pes=1, sq_depth=8)
def a_flush_ignores_the_wrap_of_the_ring(world, fixed):
    src, dst = filled(world, "src"), filled(world, "dst")

    def kernel(core):
        sdma, entry = world.sdma(core), sqe.copy(gen="v1", src=src, dst=dst, length=512)
        for _ in range(7):
            sdma.quiet()
        channel = sdma.channel
        tail = channel.fill(channel.fill(7, entry), entry)  # here
        core.dcci(channel.slot_address(7), 128)
        if fixed:
            core.dcci(channel.slot_address(0))
        core.fence()
        channel.ring(tail)
        channel.store_tail(tail)
        sdma.quiet()

    world.launch(kernel)


@pytest.mark.parametrize("name", RULES)
def test_breaking_the_rule_is_reported_on_every_seed(name):
    RULES[name].assert_reported(SEEDS)


@pytest.mark.parametrize("name", RULES)
def test_keeping_the_rule_is_clean_on_every_seed(name):
    RULES[name].assert_twin_is_clean(SEEDS)


def outcomes(build, seeds=SEEDS, **options):
    """What `build` returns, or the kinds that it raises, over many seeds."""
    seen = set()
    for seed in range(seeds):
        try:
            with driver.open(seed=seed, pes=1, **options) as world:
                seen.add(build(world))
        except Hazard as hazard:
            seen.add(hazard.findings[0].kind)
    return seen


def test_a_flag_that_only_an_eviction_could_deliver_never_passes():
    def build(world):
        ping, pong = world.malloc(64, zero=True), world.malloc(64, zero=True)

        def kernel(core):
            if core.index == 0:
                core.store(ping, u32(1))
                for _ in range(8):
                    core.pipe_barrier()
                core.poll(pong, 4, number)
            else:
                core.poll(ping, 4, number)
                core.atomic_add(pong, 1)

        with pytest.raises(Hazard, match="missing DCCI") as caught:
            world.launch(kernel, cores=2)
        raise caught.value

    assert outcomes(build) == {"unflushed-store", "hang"}


def test_a_loop_that_peeks_at_a_flag_sees_it_in_the_end_whatever_else_it_does():
    def build(world):
        flag, tries = world.malloc(4, zero=True), world.malloc(4, zero=True)

        def kernel(core):
            if core.index == 0:
                core.atomic_add(flag, 1)
            while not any(core.poll(flag, 4, len)):
                core.atomic_add(tries, 1)

        world.machine.limit_operations(20_000)
        world.launch(kernel, cores=2)

    assert outcomes(build) == {None}


def test_a_hang_tells_of_a_value_that_came_and_went():
    def kernel(core, flag, over):
        if core.index == 0:
            for value in (1, 2):
                copy_out(core, flag, u32(value))
            over.append(True)
            return
        while not over:
            core.pipe_barrier()
        core.poll(flag, 4, equals(1))

    with driver.open(pes=1) as world, pytest.raises(Hazard, match="missed 01 00 00 00"):
        world.launch(kernel, world.malloc(4, zero=True), [], cores=2)


def test_a_loop_on_a_word_of_ub_is_a_hang():
    def kernel(core):
        core.store(core.ub, u32(0))
        while not any(core.load(core.ub, 4)):
            pass

    with driver.open(pes=1) as world, pytest.raises(Hazard, match="copy the flag in again"):
        world.launch(kernel)


def test_data_and_flag_stored_in_one_line_arrive_together():
    def build(world):
        line, seen = world.malloc(64, zero=True), []

        def kernel(core):
            if core.index == 0:
                core.store(line, u32(7))
                core.store(line + 4, u32(1))
                core.dcci(line)
            else:
                core.poll(line + 4, 4, number)
                seen.append(number(core.load(line, 4)))

        world.launch(kernel, cores=2)
        return seen[0]

    assert outcomes(build) == {7}


def test_equal_bytes_are_only_a_note():
    def build(world):
        flag = world.malloc(64, zero=True)

        def kernel(core):
            for _ in range(3):
                copy_out(core, flag, u32(1))
                assert copy_in(core, flag, 4) == u32(1)

        world.launch(kernel, cores=12)
        return frozenset((finding.kind, finding.severity) for finding in world.findings)

    assert outcomes(build) == {frozenset({("race", "note")})}


def test_a_poll_never_goes_back_behind_a_value_that_it_has_seen():
    def build(world):
        flag, data, ack = (world.malloc(64, zero=True) for _ in range(3))

        def kernel(core):
            if core.index == 0:
                copy_out(core, flag, u32(1))
                core.poll(ack, 4, number)
                copy_out(core, data, u32(7))
                copy_out(core, flag, u32(0))
            else:
                core.poll(flag, 4, equals(1))
                core.atomic_add(ack, 1)
                core.poll(flag, 4, equals(0))
                assert copy_in(core, data, 4) == u32(7)

        world.launch(kernel, cores=2)

    assert outcomes(build) == {None}


def test_a_consumer_may_trust_the_count_that_a_poll_returns():
    def build(world):
        items, count = world.malloc(1024), world.malloc(64, zero=True)

        def kernel(core):
            done = 0
            while done < 40:
                if core.index == 0:
                    copy_out(core, items + 4 * done, u32(done + 1))
                    copy_out(core, count, u32(done := done + 1))
                else:
                    done = number(core.poll(count, 4, lambda word, done=done: number(word) > done))
                    assert copy_in(core, items + 4 * (done - 1), 4) == u32(done)

        world.launch(kernel, cores=2)

    assert outcomes(build) == {None}


def test_without_checks_blocks_land_in_any_order_but_each_whole():
    def build(world):
        record, seen = world.malloc(1024, zero=True), []

        def kernel(core):
            if core.index == 0:
                copy_out(core, record, b"\x01" * 1024)
            else:
                seen.append(core.poll(record, 1024, any))

        world.launch(kernel, cores=2)
        return seen[0]

    ones, zeros = b"\x01" * 512, bytes(512)
    assert outcomes(build, 300, check=False) == {ones + ones, ones + zeros, zeros + ones}


def test_without_checks_packed_words_really_overwrite_each_other():
    def build(world):
        words = world.malloc(64, zero=True)
        world.launch(lambda core: core.store(words + core.index, b"\x01"), cores=2)
        return words[0].read(2)

    assert outcomes(build, 100, check=False) == {b"\x01\x01", b"\x01\x00", b"\x00\x01"}
