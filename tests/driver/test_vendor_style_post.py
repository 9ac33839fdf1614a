"""A post as vendor libraries make it: every word goes out through UB, and the flag is polled by copies."""

import contextlib

import numpy as np
import pytest
from scenarios import copy_out, number, u32

from sqekit import driver, sqe
from sqekit.device_model import Hazard, profile

ROUNDS, SIZE = 6, 1024


def post(core, record, misuse, **copy):
    if misuse != "stale tail":
        core.dcci(record)
    info = sqe.LAYOUTS["channel_info"].decode(core.load(record, 64))  # stale tail
    tail, slot = (info.sq_tail + 1) % info.sq_depth, info.sq_base + 64 * info.sq_tail
    if misuse == "early doorbell":
        copy_out(core, info.sq_reg_base + 8, u32(tail))
    raw = sqe.copy(gen="v1", stream_id=info.stream_id, task_id=(info.sq_tail - info.sq_head) % 65536, **copy)
    core.store(slot, raw)  # early doorbell, no flush, head written back
    if misuse != "no flush":
        core.dcci(slot, 64)
    core.pipe_barrier()
    if misuse != "early doorbell":
        copy_out(core, info.sq_reg_base + 8, u32(tail))
    copy_out(core, record + 4, u32(tail))
    return tail


def kernel(core, world, src, dst, flags, misuse):
    record = world.workspace + 64 + 64 * core.index
    done = flags + 512 + 64 * core.index
    send = flags + (0 if misuse == "shared flag source" else 64 * core.index)
    for round in range(ROUNDS):
        at, token = (core.index * ROUNDS + round) * SIZE, 100 * core.index + round + 1
        post(core, record, misuse, src=src + at, dst=dst[1 - core.pe] + at, length=SIZE)
        core.store(core.ub + 64, u32(token))
        core.sync("S_MTE3")
        core.copy(send, core.ub + 64, 4)  # shared flag source
        tail = post(core, record, misuse, src=send, dst=done, length=4)
        while True:
            core.copy(core.ub + 128, done, 4, flags=True)
            core.sync("MTE2_S")
            if number(core.load(core.ub + 128, 4)) == token:
                break
        if misuse == "head written back":
            copy_out(core, record, u32(tail))


def run(seed, misuse, check=True):
    """The findings, and whether the data arrived."""
    world = driver.open(profile("a3", sq_depth=8), seed=seed, check=check)
    arrived = False
    with contextlib.suppress(Hazard), world:
        src, dst = (world.malloc(2 * ROUNDS * SIZE, name) for name in ("src", "dst"))
        data = np.random.default_rng(seed).bytes(src.size)
        for buffer in src:
            buffer.write(data)
        world.launch(kernel, world, src, dst, world.malloc(1024, "flags", zero=True), misuse, cores=2)
        arrived = dst[0].read() == dst[1].read() == data
    return world.findings, arrived


@pytest.mark.parametrize(
    ("misuse", "kind"),
    [
        ("early doorbell", "race"),
        ("no flush", "unflushed-store"),
        ("stale tail", "stale-load"),
        ("head written back", "task-id"),
        ("shared flag source", "race"),
    ],
)
def test_each_misuse_is_reported_at_its_line_on_every_seed(misuse, kind):
    with open(__file__) as source:
        (line,) = [at for at, text in enumerate(source, 1) if misuse in text.partition("  # ")[2]]
    for seed in range(100):
        cause = run(seed, misuse)[0][0]
        assert (cause.kind, line in [access.line for access in cause.accesses]) == (kind, True), cause


@pytest.mark.parametrize("check", [True, False])
def test_the_right_sequence_is_clean_and_moves_the_data_on_every_seed(check):
    assert [run(seed, None, check) for seed in range(100)] == [([], True)] * 100


@pytest.mark.parametrize("misuse", ["early doorbell", "no flush", "stale tail", "shared flag source"])
def test_without_checks_a_misuse_really_loses_data_or_hangs(misuse):
    assert not all(run(seed, misuse, check=False)[1] for seed in range(20))
