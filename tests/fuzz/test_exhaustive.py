"""Exhaustive search gives exactly the outcomes that the ordering rules allow."""

from random import Random

import pytest

from sqekit import driver, fuzz
from sqekit.device_model import Machine, supervised

ONE = (1).to_bytes(4, "little")


def put(core, address):
    core.copy(address, core.ub, 4)


def get(core, address):
    core.copy(core.ub + 64, address, 4)
    core.sync("MTE2_S")
    return core.load(core.ub + 64, 4)[0]


def litmus(*programs, seen):
    """Each program gets its core and two zeroed words, in lines of their own. UB starts with a 1."""

    def test():
        results = [None] * len(programs)
        with Machine("a3", check=False) as machine:
            x, y = machine.malloc(64, zero=True), machine.malloc(64, zero=True)

            def kernel(core):
                core.ub.view("u1", 4)[:] = list(ONE)
                results[core.index] = programs[core.index](core, x, y)

            machine.launch(kernel, cores=len(programs))
            seen.add((*results, x.read(8).hex(), y.read(1)[0]))

    return test


def outcomes(*programs):
    seen = set()
    assert fuzz.explore(litmus(*programs, seen=seen), runs=50_000, exhaustive=True).complete
    return seen


def reads_y_then_x(core, x, y):
    return get(core, y), get(core, x)


@pytest.mark.parametrize(("barrier", "weak"), [(False, {(1, 0)}), (True, set())])
def test_message_passing_by_two_copies(barrier, weak):
    def writer(core, x, y):
        put(core, x)
        if barrier:
            core.pipe_barrier("MTE3")
        put(core, y)

    assert {outcome[1] for outcome in outcomes(writer, reads_y_then_x)} == {(0, 0), (0, 1), (1, 1)} | weak


@pytest.mark.parametrize(("early_store", "weak"), [(True, {(1, 0)}), (False, set())])
def test_message_passing_through_the_cache(early_store, weak):
    def writer(core, x, y):
        core.store(x, ONE)
        if early_store:
            core.store(y, ONE)
        core.dcci(x)
        core.fence()
        if not early_store:
            core.store(y, ONE)

    assert {outcome[1] for outcome in outcomes(writer, reads_y_then_x)} == {(0, 0), (0, 1), (1, 1)} | weak


@pytest.mark.parametrize(("barrier", "weak"), [(False, {(0, 0)}), (True, set())])
def test_store_buffering(barrier, weak):
    def side(core, own, other):
        put(core, own)
        if barrier:
            core.pipe_barrier()
        return get(core, other)

    found = outcomes(side, lambda core, x, y: side(core, y, x))
    assert {outcome[:2] for outcome in found} == {(0, 1), (1, 0), (1, 1)} | weak


def test_two_cores_that_share_a_line_can_lose_either_store():
    def writer(core, x, y):
        core.store(x + 4 * core.index, ONE)
        core.dcci(x)

    memory = {outcome[2] for outcome in outcomes(writer, writer)}
    assert memory == {"0100000001000000", "0100000000000000", "0000000001000000"}


def test_the_blocks_of_a_copy_land_in_any_order():
    seen = set()

    def test():
        with Machine("a3", check=False) as machine:
            target = machine.malloc(1024, zero=True)

            def kernel(core):
                if core.index == 0:
                    core.store(core.ub, b"\1" * 1024)
                    core.sync("S_MTE3")
                    core.copy(target, core.ub, 1024)
                else:
                    seen.add((get(core, target + 512), get(core, target)))

            machine.launch(kernel, cores=2)

    assert fuzz.explore(test, runs=50_000, exhaustive=True).complete
    assert seen == {(0, 0), (0, 1), (1, 0), (1, 1)}


def test_a_failure_is_found_shrunk_and_replayed(bugs):
    with pytest.raises(fuzz.Failure, match="of an exhaustive search") as caught:
        fuzz.explore(bugs.both_back_off, exhaustive=True)
    with pytest.raises(fuzz.Failure):
        fuzz.replay(bugs.both_back_off, caught.value.replay)


def test_a_search_that_is_cut_short_says_so():
    def test():
        with driver.open() as world:
            counter = world.malloc(4, zero=True)
            world.launch(lambda core: core.atomic_add(counter[0], 1), cores=2)

    whole = fuzz.explore(test, exhaustive=True)
    assert whole.complete
    assert whole.runs >= 24  # the orders of four adds
    cut = fuzz.explore(test, runs=whole.runs - 1, exhaustive=True)
    assert not cut.complete
    assert "NOT complete" in str(cut)


class EveryChoice:
    """Depth-first over all picks and draws, with no reduction."""

    def __init__(self):
        self.path, self.at = [], 0

    def draw(self, task, variants):
        if self.at == len(self.path):
            self.path.append([0, variants])
        self.at += 1
        return self.path[self.at - 1][0]

    def pick(self, ready):
        return ready[self.draw(None, len(ready))]

    def opened(self, machine):
        machine.scheduler, self.at = self, 0

    def closing(self, machine):
        while self.path and self.path[-1][0] + 1 == self.path[-1][1]:
            self.path.pop()
        if self.path:
            self.path[-1][0] += 1


STEPS = [
    lambda core, at: core.load(at, 4)[0],
    lambda core, at: core.store(at + 4 * core.index, ONE),
    lambda core, at: core.dcci(at),
    lambda core, at: core.atomic_add(at, 1 + core.index),
    lambda core, at: core.poll(at, 4, lambda seen: True)[0],
    put,
]


def random_program(random):
    steps = [(random.choice(STEPS), random.random() < 0.25) for _ in range(2)]
    return lambda core, *words: tuple(step(core, words[which]) for step, which in steps)


@pytest.mark.parametrize("seed", range(25))
def test_reduction_loses_no_outcome_of_a_plain_search(seed):
    random, expected, everything = Random(seed), set(), EveryChoice()
    programs = random_program(random), random_program(random)
    with supervised(everything):
        while not expected or everything.path:
            litmus(*programs, seen=expected)()
    assert outcomes(*programs) == expected
