"""`explore` and `replay`, and what a failure says."""

import itertools
import json
import pickle
from pathlib import Path

import pytest

from sqekit import driver, fuzz
from sqekit.device_model import Hazard, Machine
from sqekit.fuzz.detours import Fingerprinter, Player, Recorder
from sqekit.fuzz.runs import Subject
from sqekit.fuzz.schedules import Token, schedule_of_run
from sqekit.fuzz.shrinking import minimised

DATA = Path(__file__).parent / "data"


def failure_of(test, **options):
    with pytest.raises(fuzz.Failure) as caught:
        fuzz.explore(test, **options)
    return caught.value


def order_of_two_cores(fences=1):
    order = []
    with Machine() as machine:
        machine.launch(
            lambda core: ([core.fence() for _ in range(fences)], order.append(core.index)), cores=2
        )
    return order


def core_0_comes_first(fences=1):
    assert order_of_two_cores(fences) == [0, 1], "overtaken"


def reads_fresh_ub():
    with Machine() as machine, pytest.raises(Hazard):
        machine.launch(lambda core: core.load(core.ub, 4))


def test_a_pass_tells_what_was_searched(handshake):
    result = fuzz.explore(handshake.correct, runs=30, seed=7)
    assert (result.runs, result.complete) == (30, False)
    assert "30 schedules of seed 7" in str(result)
    assert "others may still fail" in str(result)


def test_the_extremes_come_first_and_then_pct_and_walks():
    kinds = [schedule_of_run(0, index, 100).kind for index in range(20)]
    assert kinds[:2] == ["earliest", "latest"]
    assert set(kinds[5:]) == {"pct", "walk"}


def test_a_seed_fixes_the_runs():
    def orders(seed):
        seen = []
        fuzz.explore(lambda: seen.append(order_of_two_cores(3)), runs=40, seed=seed)
        return seen

    assert orders(1) == orders(1) != orders(2)


def test_every_machine_of_a_test_takes_part():
    seen = set()
    fuzz.explore(lambda: seen.add((*order_of_two_cores(), *order_of_two_cores())), runs=100)
    assert len(seen) == 4


def test_the_story_numbers_the_steps_that_matter(bugs):
    failure = failure_of(bugs.quiet_gives_up)
    assert "shrunk from" in failure.found_by
    assert "is held back" in failure.story[0]
    assert any("load from dst[0:64] on PE 0 (fuzz_planted_bugs.py:" in line for line in failure.story)
    assert len(failure.story) <= 8
    assert f"  1. {failure.story[0]}\n  2. {failure.story[1]}\n" in str(failure)
    assert failure.replay in str(failure).splitlines()[-1]


def test_a_failed_assertion_keeps_its_line_and_its_exception():
    failure = failure_of(core_0_comes_first)
    assert failure.cause == f"assertion at test_explore.py:{core_0_comes_first.__code__.co_firstlineno + 1}"
    assert "overtaken" in str(failure.__cause__)
    assert len(Token.parse(failure.replay).schedule.detours) == 1
    assert pickle.loads(pickle.dumps(failure)).to_dict() == failure.to_dict()


def test_a_finding_that_the_test_caught_fails_it_unless_expected():
    assert failure_of(reads_fresh_ub).findings[0].kind == "uninitialized"
    assert fuzz.explore(reads_fresh_ub, runs=5, expect="uninitialized").runs == 5


def test_a_replay_remembers_what_was_expected():
    def test():
        reads_fresh_ub()
        core_0_comes_first()

    failure = failure_of(test, expect=["uninitialized"])
    with pytest.raises(fuzz.Failure) as again:
        fuzz.replay(test, failure.replay)
    assert again.value.cause == failure.cause


def test_a_world_that_the_test_leaves_open_is_finished_and_judged():
    def test():
        driver.open().launch(lambda core: core.load(core.ub, 4), wait=False)

    assert failure_of(test).findings[0].kind == "uninitialized"


def test_a_loop_that_never_ends_is_a_hang_that_replays():
    def test():
        with Machine() as machine:
            counter = machine.malloc(8, zero=True)
            machine.launch(lambda core: [core.atomic_add(counter, 1) for _ in itertools.count()])

    failure = failure_of(test, max_operations=500)
    with pytest.raises(fuzz.Failure, match="hang"):
        fuzz.replay(test, failure.replay)


def test_the_limit_of_operations_grows_with_the_devices():
    def test():
        with Machine(devices=8) as machine:
            machine.launch(lambda core: [core.fence() for _ in range(50)])

    assert fuzz.explore(test, runs=5, max_operations=100).runs == 5


def test_a_busy_loop_does_not_starve_the_core_that_it_waits_for():
    def test():
        done = []

        def kernel(core):
            while core.index == 0 and not done:
                core.atomic_add(counter, 1)
            done.append(core.index)

        with Machine() as machine:
            counter = machine.malloc(8, zero=True)
            machine.launch(kernel, cores=2)

    assert fuzz.explore(test, runs=7, max_operations=100_000).runs == 7


@pytest.mark.parametrize("index", range(25))
def test_any_run_can_be_written_down_as_detours(bugs, index):
    subject = Subject(lambda: bugs.first_flag_only(fixed=True))
    recorder = Recorder(schedule_of_run(3, index, 300).scheduler())
    subject.run(recorder)
    subject.run(played := Fingerprinter(Player(recorder.detours.values())))
    assert (played.steps, played.fingerprint) == (recorder.steps, recorder.fingerprint)


def test_minimising_leaves_only_what_is_needed():
    assert minimised(list(range(100)), lambda items: {3, 50, 97} <= set(items)) == [3, 50, 97]


def test_a_replay_that_no_longer_fits_fails_loudly():
    token = failure_of(core_0_comes_first).replay
    with pytest.raises(fuzz.ReplayMismatch, match="no longer fits"):
        fuzz.replay(lambda: core_0_comes_first(fences=2), token)
    with pytest.raises(fuzz.ReplayMismatch, match="passed, which proves nothing"):
        fuzz.replay(lambda: order_of_two_cores(fences=2), token)
    assert fuzz.replay(order_of_two_cores, token) is None


@pytest.mark.parametrize("exhaustive", [False, True])
def test_steps_that_change_from_call_to_call_are_refused(exhaustive):
    calls = itertools.count(1)
    with pytest.raises(fuzz.Nondeterministic, match="not deterministic"):
        fuzz.explore(lambda: Machine().launch(id, cores=1 + next(calls)), exhaustive=exhaustive)


def test_a_failure_that_does_not_repeat_is_refused():
    calls = itertools.count()

    def flaky():
        order_of_two_cores()
        assert next(calls) != 7

    with pytest.raises(fuzz.Nondeterministic, match=r"first failed with assertion .* and then passed"):
        fuzz.explore(flaky)


def generator():
    yield


@pytest.mark.parametrize(
    ("test", "options", "error", "says"),
    [
        (lambda: None, {}, fuzz.UsageError, "opened no machine"),
        (lambda: 1 / 0, {}, fuzz.UsageError, "ZeroDivisionError"),
        (None, {}, TypeError, "the test function itself"),
        (generator, {}, TypeError, "would never run"),
        (order_of_two_cores, {"runs": 0}, ValueError, "runs must be at least 1"),
        (order_of_two_cores, {"expect": "Race!"}, fuzz.UsageError, "not a kind of finding"),
    ],
)
def test_what_cannot_be_searched_is_refused(test, options, error, says):
    with pytest.raises(error, match=says):
        fuzz.explore(test, **options)


@pytest.mark.parametrize(
    ("token", "says"),
    [
        ("v2:plain::00000000", "version 2"),
        ("v1:plain:1,2:00000000", "not a whole replay token"),
        ("v1:plain:7,0,-1,0,0:00000000", "not a whole replay token"),
        ("v1:pct:1,-1:00000000", "not a whole replay token"),
        ("v1:plain::0000", "not a whole replay token"),
        ("v1:plain::00000000:0", "not a whole replay token"),
        ("v1:input:1:any", "holds an input"),
        ("missing.json", "cannot read"),
    ],
)
def test_a_damaged_token_is_refused(token, says):
    with pytest.raises(fuzz.UsageError, match=says):
        fuzz.replay(order_of_two_cores, token)


def test_a_token_that_a_terminal_wrapped_still_replays():
    token = failure_of(core_0_comes_first).replay
    with pytest.raises(fuzz.Failure):
        fuzz.replay(core_0_comes_first, f" {token[:12]}\r\n  {token[12:]}\n")


def test_the_frozen_replay_file_of_version_1_still_replays(command):
    path = DATA / "replay-v1.json"
    assert fuzz.Failure.load(path).cause == "assertion at frozen.py:18"
    result = command("replay", f"{DATA}/frozen.py:overtakes", path)
    assert result.status == 1
    assert "AssertionError: core 1 came first" in result.out


@pytest.mark.parametrize(
    ("change", "says"),
    [
        (lambda text: text[: len(text) // 2], "not a whole replay file"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "has version 2"),
        (lambda text: json.dumps(json.loads(text) | {"findings": []}), "it has no findings"),
        (lambda text: json.dumps(json.loads(text) | {"replay": 5}), "replay is 5"),
        (lambda text: "[]", "not a sqekit-replay file"),
        (lambda text: "[" * 100_000, "not a whole replay file"),
    ],
)
def test_a_damaged_replay_file_is_refused(tmp_path, change, says):
    (tmp_path / "replay.json").write_text(change((DATA / "replay-v1.json").read_text()))
    with pytest.raises(fuzz.UsageError, match=says):
        fuzz.replay(order_of_two_cores, tmp_path / "replay.json")


def test_a_replay_file_saved_on_windows_reads_the_same(tmp_path):
    text = (DATA / "replay-v1.json").read_text()
    (tmp_path / "replay.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert json.loads(json.dumps(fuzz.Failure.load(tmp_path / "replay.json").to_dict())) == json.loads(text)
