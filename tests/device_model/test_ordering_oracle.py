"""The checker against a plain graph: random programs race exactly when two accesses have no path."""

import contextlib
import itertools
import random

import numpy as np
import pytest

from sqekit.device_model import Hazard, Machine

PIPES = ("S", "V", "MTE2", "MTE3")
SIZE = 3072


def random_rows(rng, length, rows):
    stride = length + rng.choice([0, 0, 7, 32, 480])
    return rng.randrange(SIZE - (rows - 1) * stride - length), stride


def random_step(rng):
    kind = rng.choices(["in", "out", "vector", "store", "sync", "barrier"], [2, 2, 1, 1, 6, 3])[0]
    if kind == "sync":
        return kind, *rng.sample(PIPES, 2)
    if kind == "barrier":
        return kind, rng.choice(["MTE2", "MTE3", "ALL"])
    length, rows = rng.choice([1, 3, 32, 100, 520]), 1 if kind in ("vector", "store") else rng.randint(1, 3)
    return kind, length, rows, random_rows(rng, length, rows), random_rows(rng, length, rows)


def random_program(rng):
    """Phases, between which all cores meet. In each, a list of steps per core."""
    cores = rng.choice([1, 2, 3, 40])
    return [
        [
            [random_step(rng) for _ in range(rng.randint(0, 6) * (rng.random() < 2 / cores))]
            for _ in range(cores)
        ]
        for _ in range(rng.randint(1, 3))
    ]


def kernel(core, program, memory):
    for phase in program:
        for kind, *step in phase[core.index]:
            if kind == "sync":
                core.sync("_".join(step))
            elif kind == "barrier":
                core.pipe_barrier(*step)
            else:
                length, rows, (to, to_stride), (at, at_stride) = step
                strides = {"rows": rows, "dst_stride": to_stride, "src_stride": at_stride}
                if kind == "in":
                    core.copy(core.ub + to, memory + at, length, **strides)
                elif kind == "out":
                    core.copy(memory + to, core.ub + at, length, **strides)
                elif kind == "store":
                    core.store(core.ub + to, bytes(length))
                else:
                    core.vector(np.invert, core.ub.view("u1", length, to), core.ub.view("u1", length, at))
        core.sync_all()


def oracle_finds_race(program):
    """Each access carries the set of all accesses before it, built from the table of ordering rules."""
    accesses = []
    for phase in program:
        earlier = set(range(len(accesses)))
        for index, steps in enumerate(phase):
            known = {pipe: set(earlier) for pipe in PIPES}
            issued = {pipe: set() for pipe in PIPES}
            for kind, *step in steps:
                if kind == "sync":
                    known[step[1]] |= known[step[0]] | issued[step[0]] | known["S"]
                elif kind == "barrier" and step[0] == "ALL":
                    known["S"] |= set().union(*known.values(), *issued.values())
                elif kind == "barrier":
                    known[step[0]] |= issued[step[0]]
                else:
                    length, rows, *sides = step
                    pipe = {"in": "MTE2", "out": "MTE3", "vector": "V", "store": "S"}[kind]
                    owners = ("gm" if kind == "out" else index, "gm" if kind == "in" else index)
                    writes, reads = (
                        {
                            (owner, start + row * stride + byte)
                            for row in range(rows)
                            for byte in range(length)
                        }
                        for owner, (start, stride) in zip(owners, sides, strict=True)
                    )
                    before = known[pipe] | known["S"] | (issued[pipe] if pipe in ("S", "V") else set())
                    issued[pipe].add(len(accesses))
                    accesses.append((before, writes, set() if kind == "store" else reads))
    return any(
        first not in b[0] and (a[1] & (b[1] | b[2]) or a[2] & b[1])
        for (first, a), (_, b) in itertools.combinations(enumerate(accesses), 2)
    )


def model_finds_race(program, seed):
    machine = Machine("a3", seed=seed)
    with contextlib.suppress(Hazard), machine:
        machine.launch(kernel, program, machine.malloc(SIZE), cores=len(program[0]))
    assert {finding.kind for finding in machine.findings} <= {"race"}
    return bool(machine.findings)


@pytest.mark.parametrize("batch", range(4))
def test_a_race_is_found_exactly_when_the_graph_has_one(batch):
    rng, verdicts = random.Random(batch), []
    for _ in range(250):
        program = random_program(rng)
        verdicts.append(oracle_finds_race(program))
        assert [model_finds_race(program, seed) for seed in range(2)] == [verdicts[-1]] * 2, program
    assert 25 < sum(verdicts) < 225
