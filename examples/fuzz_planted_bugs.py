"""Bugs that show only under some schedules. With `fixed=True`, each passes under all.

sqe-fuzz run examples/fuzz_planted_bugs.py:first_flag_only --runs 200
"""

from contextlib import nullcontext
from unittest.mock import patch

from sqekit import driver
from sqekit.device_model import profile
from sqekit.dispatch import calls, ready, receiving
from sqekit.dispatch.wire import BLOCK
from sqekit.fuzz.builtin import moe

BUGS = []
CALLS = [moe.made_up_call(seed, batch=1, hidden=256, moe_expert_num=2) for seed in range(3)]


def planted(bug):
    BUGS.append(bug)
    return bug


def word(value):
    return value.to_bytes(4, "little")


def peek(core, address):
    """Reads a flag once, without waiting."""
    core.copy(core.ub, address, 4, flags=True)
    core.sync("MTE2_S")
    return int.from_bytes(core.load(core.ub, 4), "little")


def dispatch_with(owner, name, replacement, fixed, count, check=True):
    with nullcontext() if fixed else patch.object(owner, name, replacement):
        moe.run_calls(CALLS[:count], check=check, cores=1)


# In the dispatch kernel.


@planted
def first_flag_only(fixed=False):
    """The receiver takes a token when its first block has come."""

    def is_ready(self, bitmap, claimed, records):
        return all(ready.all_ready(bitmap, (claimed + n) * self.blocks, 1) for n in range(records))

    dispatch_with(receiving.BatchedReceiver, "is_ready", is_ready, fixed, count=1)


@planted
def last_flag_only(fixed=False):
    """The receiver trusts blocks to land in order."""

    def is_ready(self, bitmap, claimed, records):
        return ready.all_ready(bitmap, (claimed + records) * self.blocks - 1, 1)

    dispatch_with(receiving.BatchedReceiver, "is_ready", is_ready, fixed, count=1)


@planted
def one_flag_not_cleared(fixed=False):
    """A section's first flag stays set. Two calls later, it vouches for a block that has not come."""
    clear = receiving.Receiver.clear_fragment

    def clear_the_rest(self, section, flags, per_copy):
        clear(self, section + BLOCK, flags - 1, per_copy)

    dispatch_with(receiving.Receiver, "clear_fragment", clear_the_rest, fixed, count=3, check=False)


@planted
def single_window_half(fixed=False):
    """A rank that is a call ahead writes into the window that its peer still reads."""
    dispatch_with(calls, "toggle_state", lambda core, status: 0, fixed, count=2, check=False)


# In protocols on top of the driver.


@planted
def ticket_is_not_atomic(fixed=False):
    """Reading the counter and raising it are two steps, so two cores can draw one slot."""
    with driver.open(pes=1) as world:
        tickets, slots = world.malloc(4, "tickets", zero=True), world.malloc(128, "slots")

        def kernel(core):
            ticket = core.index if fixed else peek(core, tickets)
            core.atomic_add(tickets, 1)
            world.mte(core).put_word(slots + 64 * ticket, word(1 + core.index), pe=0)

        world.launch(kernel, cores=2)


@planted
def quiet_gives_up(fixed=False):
    """A wait that polls a few times, and then goes on as if the flag had come."""
    with driver.open(pes=2) as world:
        src, dst = world.malloc(64, "src", zero=True), world.malloc(64, "dst")

        def kernel(core):
            sdma = world.sdma(core)
            sdma.get_nbi(dst, src, 64, pe=1)
            sdma.channel.post_flag()
            if fixed:
                sdma.channel.await_flag()
            else:
                any(peek(core, sdma.channel.done_flag + 8) for _ in range(3))
            core.load(dst, 64)

        world.launch(kernel, pes=[0])


@planted
def both_back_off(fixed=False):
    """Each PE raises its flag and yields if the other's is up. If both do, nobody does the work."""
    with driver.open(pes=2) as world:
        wants, done = world.malloc(4, "wants", zero=True), world.malloc(4, "done", zero=True)

        def kernel(core):
            shmem = world.shmem(core)
            shmem.signal(wants, 1, pe=1 - core.pe)
            if (fixed and core.pe == 0) or not peek(core, wants):
                shmem.signal(done, 1, pe=0, op="add")

        world.launch(kernel)
        assert done[0].read() != word(0)


@planted
def snapshot_between_two_updates(fixed=False):
    """A reader checks a version before it reads two counters, but not after. It needs two preemptions."""
    with driver.open(pes=1) as world:
        version, low, high = (world.malloc(4, name, zero=True) for name in ("version", "low", "high"))

        def kernel(core):
            if core.index == 1:
                for counter in (version, low, high, version):
                    core.atomic_add(counter, 1)
                    core.fence()
            elif (before := peek(core, version)) % 2 == 0:
                pair = peek(core, low), peek(core, high)
                assert pair[0] == pair[1] or (fixed and peek(core, version) != before)

        world.launch(kernel, cores=2)


# With the checker off, so that only wrong data or a hang gives them away. With it on, any schedule does.


@planted
def waits_for_an_exact_count(fixed=False):
    """The counter can pass 1 before the waiter looks."""
    with driver.open(pes=3, check=False) as world:
        arrivals = world.malloc(4, "arrivals", zero=True)

        def kernel(core):
            if core.pe == 0:
                core.poll(arrivals, 4, any if fixed else word(1).__eq__)
            else:
                world.shmem(core).signal(arrivals, 1, pe=0, op="add")

        world.launch(kernel)


@planted
def flag_overtakes_payload(fixed=False):
    """Two copies on one pipe may finish in either order."""
    with driver.open(pes=2, check=False) as world:
        data, flag = world.malloc(4, "data"), world.malloc(4, "flag", zero=True)

        def kernel(core):
            if core.pe == 0:
                core.store(core.ub, word(7))
                core.sync("S_MTE3")
                core.copy(data[1], core.ub, 4)
                if fixed:
                    core.pipe_barrier("MTE3")
                core.copy(flag[1], core.ub, 4)
            else:
                world.shmem(core).wait(flag, "==", 7)
                assert core.load(data, 4) == word(7)

        world.launch(kernel)


@planted
def eviction_publishes_a_flag(fixed=False):
    """The flag is flushed last, but a dirty line may be written back at any time."""
    with driver.open(pes=1, check=False) as world:
        data, flag = world.malloc(4, "data"), world.malloc(4, "flag", zero=True)

        def kernel(core):
            if core.index == 0:
                core.store(data, word(7))
                if not fixed:
                    core.store(flag, word(1))
                core.dcci(data)
                core.fence()
                core.store(flag, word(1))
                core.dcci(flag)
            else:
                world.shmem(core).wait(flag, "==", 1)
                assert core.load(data, 4) == word(7)

        world.launch(kernel, cores=2)


@planted
def ring_is_overrun(fixed=False):
    """A post that never looks at the head overwrites entries that a slow engine has not fetched."""
    with driver.open(profile("a3", sq_depth=4), pes=2, check=False) as world:
        src, dst = world.malloc(6, "src"), world.malloc(6, "dst")
        src[0].write(b"abcdef")

        def kernel(core):
            sdma = world.sdma(core)
            if not fixed:
                sdma.channel.wait_for_room = lambda tail, slots: slots
            for at in range(6):
                sdma.put_nbi(dst + at, src + at, 1, pe=1)
            sdma.quiet()

        world.launch(kernel, pes=[0])
        assert dst[1].read() == b"abcdef"
