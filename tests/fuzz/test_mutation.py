"""Removing each sync in turn."""

import json
import linecache
from pathlib import Path

import pytest

from sqekit import driver, fuzz, sqe
from sqekit.device_model import Machine
from sqekit.dispatch import counts
from sqekit.fuzz.builtin import moe, transfers

HANDSHAKE = Path(__file__).parents[2] / "examples" / "fuzz_handshake.py"


def verdicts(mutants):
    return [(mutant.site.call, mutant.hazard and mutant.hazard.kind) for mutant in mutants]


def on_one_core(kernel):
    def test():
        with Machine() as machine:
            machine.launch(kernel, machine.malloc(64, zero=True))

    return test


@pytest.mark.parametrize(
    ("test", "polling"),
    [(moe.batched, ['sync("MTE2_V")', 'sync("V_S")']), (moe.per_fragment, [])],
    ids=["batched", "per_fragment"],
)
def test_every_event_of_a_receive_loop_is_needed(test, polling):
    mutants = fuzz.mutate(test, runs=8, only="dispatch/receiving.py")
    assert sorted(mutant.site.call for mutant in mutants) == sorted(
        [
            *['wait_flag("MTE3_V")'] * 2,
            'sync("V_MTE2")',
            *['sync("MTE2_MTE3")'] * 2,
            'sync("MTE3_MTE2")',
            'sync("V_MTE3")',
            *polling,
        ]
    )
    assert {mutant.hazard and mutant.hazard.kind for mutant in mutants} == {"race"}


def test_the_events_around_a_sum_of_flags_are_needed():
    found = dict(verdicts(fuzz.mutate(moe.per_fragment, runs=5, only="dispatch/flags.py")))
    assert found['sync("MTE2_V")'] == found['sync("V_S")'] == found['sync("V_MTE3")'] == "race"


def test_every_step_of_the_post_sequence_is_needed():
    mutants = fuzz.mutate(transfers.sdma, runs=8, only="driver/channel.py")
    calls = {mutant.site.call for mutant in mutants}
    assert calls == {"Channel.flush()", "dcci()", 'pipe_barrier("ALL")', "fence()"}
    assert [str(mutant) for mutant in mutants if not mutant.needed] == []


@pytest.mark.parametrize(("test", "file"), [(transfers.mte, "mte.py"), (transfers.barrier, "shmem.py")])
def test_every_sync_of_the_other_drivers_is_needed(test, file):
    assert [str(one) for one in fuzz.mutate(test, runs=8, only=f"driver/{file}") if not one.needed] == []


def test_the_event_that_upstream_removed_from_the_count_path_is_not_needed(monkeypatch):
    def as_it_was(self):
        self.core.sync("MTE2_V")
        self.core.sync("MTE2_S")

    monkeypatch.setattr(counts.SerialCounts, "await_reread", as_it_was)
    mutants = fuzz.mutate(moe.batched, runs=10, only=__file__)
    assert verdicts(mutants) == [('sync("MTE2_V")', None), ('sync("MTE2_S")', "race")]


@pytest.mark.parametrize("payload", [b"new", bytes(3)])
def test_the_drivers_flush_and_barrier_are_tried_and_equal_bytes_do_not_hide_a_race(payload):
    def kernel(core, world, src, dst):
        shmem, sdma = world.shmem(core), world.sdma(core)
        shmem.barrier_all()
        tail = sdma.channel.fill(0, sqe.copy(gen="v1", src=src[core.pe], dst=dst[1 - core.pe], length=64))
        sdma.channel.flush(first=0)
        sdma.channel.ring(tail)
        sdma.channel.store_tail(tail)
        sdma.quiet()
        shmem.barrier_all()
        core.load(dst, 64)

    def test():
        with driver.open() as world:
            src, dst = world.malloc(64, zero=True), world.malloc(64, zero=True)
            src[0].write(payload)
            world.launch(kernel, world, src, dst)

    mutants = fuzz.mutate(test, runs=5)
    assert ["but keep it" in str(mutant) for mutant in mutants] == [False, False, False, not any(payload)]
    assert [(mutant.site.call, mutant.needed) for mutant in mutants] == [
        ("Shmem.barrier_all()", False),
        ("Channel.flush()", True),
        ("Sdma.quiet()", True),
        ("Shmem.barrier_all()", any(payload)),
    ]


def test_no_sync_is_called_spare_with_the_checker_off():
    def test():
        with Machine(check=False) as machine:
            machine.launch(lambda core: core.fence())

    with pytest.raises(fuzz.UsageError, match="check=False"):
        fuzz.mutate(test, runs=1)


def test_a_pair_goes_by_its_wait_and_names_its_set():
    def kernel(core, data):
        core.copy(core.ub, data, 64)
        core.set_flag("MTE2_S", 1)
        core.set_flag("MTE2_V", 1)
        core.wait_flag("MTE2_V", 1)
        core.wait_flag("MTE2_S", 1)
        core.load(core.ub, 64)

    spare, needed = fuzz.mutate(on_one_core(kernel))
    assert (spare.needed, needed.needed) == (False, True)  # a set left over must not pass for a need
    assert 'set_flag("MTE2_S", 1)' in linecache.getline(*needed.sets[0][:2])
    assert not spare.balances


def test_a_wait_that_only_balances_a_shared_set_says_so():
    def kernel(core, data):
        for turn in range(2):
            if turn:
                core.wait_flag("MTE2_S")
                core.load(core.ub, 32)
            core.copy(core.ub + 32 * turn, data, 32)
            core.set_flag("MTE2_S")
        core.wait_flag("MTE2_S")

    needed, last = fuzz.mutate(on_one_core(kernel))
    assert (needed.needed, last.needed) == (True, False)
    assert "keep it unless its set can go too" in str(last)


def test_two_syncs_that_cover_for_each_other_are_not_both_called_spare():
    def kernel(core, data):
        core.copy(core.ub, data, 64)
        core.sync("MTE2_S")
        core.pipe_barrier()
        core.load(core.ub, 64)
        core.dcci_all()

    event, barrier, flush = fuzz.mutate(on_one_core(kernel), runs=10)
    assert (event.covers_for, barrier.covers_for, flush.covers_for) == ((barrier.site,), (event.site,), ())
    assert "but needed once you remove pipe_barrier" in str(event)


def test_a_test_that_fails_as_it_is_cannot_be_mutated(handshake):
    quiet = driver.Sdma.quiet
    with pytest.raises(fuzz.Failure):
        fuzz.mutate(handshake.forgets_quiet)
    assert driver.Sdma.quiet is quiet


def test_the_command_leaves_the_driver_alone_unless_asked(command):
    result = command("mutate", f"{HANDSHAKE}:correct", "--runs", 10)
    assert result.status == 0
    needed, spare = result.out.split("Not shown to be needed (1), in 10 schedules each")
    assert "Needed (2)" in needed
    assert "Sdma.quiet()\n    without it, race: RAW on dst[0:1024] on PE 1" in needed
    assert 'sync("MTE2_V")' in spare
    listed = json.loads(command("mutate", f"{HANDSHAKE}:correct", "--with-driver", "--json", "--runs", 5).out)
    assert {Path(one["file"]).name for one in listed} == {"channel.py", "mte.py", "fuzz_handshake.py"}


def test_a_sync_is_needed_if_any_of_several_tests_needs_it(command):
    def all_needed(*targets):
        listed = json.loads(command("mutate", *targets, "--only", "channel.py", "--json", "--runs", 5).out)
        return all(one["needed"] for one in listed)

    assert not all_needed("put-signal")
    assert all_needed("put-signal", "sdma")


def test_lines_without_a_sync_are_refused(command):
    result = command("mutate", f"{HANDSHAKE}:correct", "--only", "fuzz_handshake.py:1", "--runs", 1)
    assert result.status == 2
    assert "among the lines chosen" in result.err
