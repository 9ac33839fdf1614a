"""Random programs that are right by construction must be silent, and must see what plain memory would hold.

In each phase a line belongs to one core, or is only read. Bytes come from two values, so that writes often
repeat what is there, which the checker treats specially.
"""

import random

import pytest
from scenarios import copy_in, copy_out

from sqekit import driver

LINES, CORES, PHASES = 4, 3, 4
WRITES = ["store", "store", "store", "copy_out", "sdma", "add"]
READS = ["load", "load", "copy_in", "poll", "dcci"]


def plan(draw, memory):
    """Each core's steps in one phase. A read carries the bytes that it must see."""
    steps = [[] for _ in range(CORES)]
    for line in range(LINES):
        owner = draw.choice([*range(CORES), None])
        for _ in range(draw.randrange(12)):
            kind = draw.choice(READS if owner is None else READS + WRITES)
            size = 4 if kind == "add" else draw.choice([1, 4, 8])
            at = 64 * line + size * draw.randrange(2)
            data = bytes(draw.choices([0, 1], k=size))
            if kind == "add":
                total = int.from_bytes(memory[at : at + 4], "little") + data[0]
                memory[at : at + 4] = total.to_bytes(4, "little")
            elif kind in WRITES:
                memory[at : at + size] = data
            else:
                data = bytes(memory[at : at + size])
            steps[draw.randrange(CORES) if owner is None else owner].append((kind, at, data))
    return steps


def kernel(core, world, base, staging, phases):
    for steps in phases:
        for kind, at, data in steps[core.index]:
            address, size = base + at, len(data)
            if kind not in ("load", "store"):
                core.dcci(address)
            if kind not in ("load", "store", "dcci"):
                core.fence()
            if kind == "store":
                core.store(address, data)
            elif kind == "copy_out":
                copy_out(core, address, data)
            elif kind == "add":
                core.atomic_add(address, data[0])
            elif kind == "sdma":
                copy_out(core, staging + 64 * core.index, data)
                world.sdma(core).put_nbi(address, staging + 64 * core.index, size, core.pe)
                world.sdma(core).quiet()
            elif kind == "poll":
                assert core.poll(address, size, lambda _: True) == data
            elif kind != "dcci":
                assert (core.load(address, size) if kind == "load" else copy_in(core, address, size)) == data
        core.dcci_all()
        core.sync_all()


@pytest.mark.parametrize("first_seed", range(0, 600, 200))
def test_a_correct_program_has_no_finding(first_seed):
    for seed in range(first_seed, first_seed + 200):
        draw, memory = random.Random(seed), bytearray(64 * LINES)
        with driver.open(pes=1, seed=seed) as world:
            base, staging = world.malloc(len(memory), "lines", zero=True), world.malloc(64 * CORES)
            for _ in range(2):
                phases = [plan(draw, memory) for _ in range(PHASES)]
                world.launch(kernel, world, base, staging, phases, cores=CORES)
                assert base[0].read() == memory
        assert world.findings == [], f"seed {seed}: {world.findings[0]}"
