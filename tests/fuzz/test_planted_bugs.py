"""The search finds each planted bug quickly with any seed, and leaves its repaired twin alone."""

from functools import partial

import pytest

from sqekit import fuzz
from sqekit.fuzz.runs import Subject
from sqekit.fuzz.schedules import Token
from sqekit.fuzz.searches import ScheduleSearch

KINDS = {
    "first_flag_only": "race",
    "last_flag_only": "race",
    "one_flag_not_cleared": "assertion",
    "single_window_half": "hang",
    "ticket_is_not_atomic": "race",
    "quiet_gives_up": "race",
    "both_back_off": "assertion",
    "snapshot_between_two_updates": "assertion",
    "waits_for_an_exact_count": "hang",
    "flag_overtakes_payload": "assertion",
    "eviction_publishes_a_flag": "assertion",
    "ring_is_overrun": "assertion",
}


@pytest.fixture(params=KINDS)
def bug(request, bugs):
    return getattr(bugs, request.param)


def test_none_is_left_out(bugs):
    assert [bug.__name__ for bug in bugs.BUGS] == list(KINDS)


def test_every_seed_finds_it_and_the_shrunk_failure_replays(bug):
    shrunk = {}
    for seed in range(20):
        with pytest.raises(fuzz.Failure) as found:
            fuzz.explore(bug, runs=200, seed=seed, shrink=False)
        if found.value.replay not in shrunk:  # an extreme is the same for every seed
            shrunk[found.value.replay] = ScheduleSearch(Subject(bug)).shrunk(found.value)
    for failure in shrunk.values():
        assert failure.findings[0].kind == KINDS[bug.__name__]
        assert Token.parse(failure.replay).schedule.kind == "plain"
        assert len(Token.parse(failure.replay).schedule.detours) <= 10
        with pytest.raises(fuzz.Failure) as again:
            fuzz.replay(bug, failure.replay)
        assert (again.value.cause, again.value.story) == (failure.cause, failure.story)


def test_it_needs_a_particular_schedule_which_the_random_strategies_find_too(bug):
    search = ScheduleSearch(Subject(bug))
    assert any(search.run(0, index).findings for index in range(5, 200))
    assert any(not search.run(0, index).findings for index in range(200))


def test_the_repaired_twin_passes(bug):
    assert fuzz.explore(partial(bug, fixed=True), runs=100).runs == 100
