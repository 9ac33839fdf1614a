"""Spin loops count as flag reads without being declared, and other loops do not."""

import pytest

from sqekit import fuzz
from sqekit.driver import open as open_world

SEEDS = 25
STYLES = range(13)
COUNTING = 13


def buffers(world, count):
    return [world.malloc(4096, name, zero=True) for name in ("payload", "flag", "other")[:count]]


def exchange(library, style, signals_early=False):
    return lambda world: world.launch(library.exchange, *buffers(world, 2), style, 3, signals_early, cores=2)


@pytest.mark.parametrize("style", STYLES)
def test_a_wait_orders_what_came_before_its_signal(style, kernels, findings_of):
    for seed in range(SEEDS):
        assert not findings_of(exchange(kernels("polls"), style), seed)


@pytest.mark.parametrize("style", STYLES)
def test_a_wait_does_not_order_what_comes_after_its_signal(style, kernels, findings_of):
    for seed in range(SEEDS):
        findings = findings_of(exchange(kernels("polls"), style, signals_early=True), seed)
        assert {(finding.kind, finding.place.buffer) for finding in findings} == {("race", "payload")}


@pytest.mark.parametrize("style", STYLES)
def test_a_wait_is_recognised_under_the_extreme_schedules_too(style, kernels):
    def test():
        with open_world(pes=1) as world:
            exchange(kernels("polls"), style)(world)

    fuzz.explore(test, runs=8)


def test_a_wait_for_credit_is_a_poll_before_it_first_has_to_wait(kernels, findings_of):
    def body(world):
        world.launch(kernels("polls").credits, *buffers(world, 3), cores=2)

    for seed in range(SEEDS):
        assert not findings_of(body, seed)


def test_a_flag_left_from_an_earlier_round_is_caught_in_a_lucky_run_too(kernels, findings_of):
    def body(world):
        payload, flag = buffers(world, 2)
        for round in (1, 2):
            world.launch(kernels("polls").never_reset, payload, flag, round, cores=2)

    for seed in range(SEEDS):
        assert [(finding.kind, finding.place.buffer) for finding in findings_of(body, seed)] == [
            ("race", "payload")
        ]


@pytest.mark.parametrize("style", range(7))
def test_a_read_that_does_not_wait_still_races(style, kernels, findings_of):
    def body(world):
        world.launch(kernels("polls").look_alike, *buffers(world, 2), style, cores=2)

    for seed in range(SEEDS):
        findings = findings_of(body, seed)
        assert any(
            finding.kind == "race" and {access.writes for access in finding.accesses} == {True, False}
            for finding in findings
        )


def test_a_search_finds_a_payload_that_a_wait_reads_before_its_flag(kernels, findings_of):
    def body(world):
        world.launch(kernels("polls").reads_too_soon, *buffers(world, 2), cores=2)

    found = {(one.kind, one.place.buffer) for seed in range(SEEDS) for one in findings_of(body, seed)}
    assert found == {("race", "payload")}


def test_a_long_loop_over_one_word_is_not_taken_for_a_hang(kernels, sqe_world):
    word, out = buffers(sqe_world, 2)
    word[0].write(b"\3")
    sqe_world.launch(kernels("polls").sums_one_word, word, out, 10_000, pes=[0])
    assert out[0].array("u4")[0] == 60_000


def test_a_loop_without_a_flush_is_reported_whether_or_not_it_hangs(kernels, marked, findings_of):
    def body(world):
        world.launch(kernels("polls").forgets_the_flush, *buffers(world, 1), cores=2)

    runs = [findings_of(body, seed) for seed in range(SEEDS)]
    for findings in runs:
        assert marked("polls", "no flush") <= {(access.file, access.line) for access in findings[0].accesses}
    assert {findings[-1].kind == "hang" for findings in runs} == {True, False}


def test_a_wait_that_nothing_ends_is_a_hang_at_its_line(kernels, marked, findings_of):
    (hang,) = findings_of(lambda world: world.launch(kernels("polls").waits_in_vain, *buffers(world, 1)))
    assert (hang.kind, {(hang.accesses[0].file, hang.accesses[0].line)}) == (
        "hang",
        marked("polls", "in vain"),
    )
    assert "payload[0:4]" in str(hang)


def test_a_wait_that_runs_out_of_tries_is_a_hang(kernels, findings_of):
    (hang,) = findings_of(lambda world: world.launch(kernels("polls").gives_up, *buffers(world, 1)))
    assert (hang.kind, "gave up" in hang.summary) == ("hang", True)


@pytest.mark.parametrize("exact", [True, False])
def test_a_value_that_must_be_seen_must_not_be_overwritten(exact, kernels, findings_of):
    def body(world):
        world.launch(kernels("polls").runs_ahead, *buffers(world, 1), exact, cores=2)

    kinds = {tuple(finding.kind for finding in findings_of(body, seed)) for seed in range(SEEDS)}
    assert kinds == ({("race",), ("hang",)} if exact else {()})


def test_trying_other_values_leaves_no_trace(kernels, sqe_world, capsys):
    flag, out = buffers(sqe_world, 2)
    flag[0].write(b"\1")
    sqe_world.launch(kernels("polls").counts_its_passes, flag, out, pes=[0])
    assert (out[0].array("u4", 2).tolist(), capsys.readouterr().out) == ([1, 1], "pass 1\n")


def test_a_loop_that_writes_as_it_waits_must_be_declared(kernels, marked, findings_of):
    ((_, line),) = marked("polls", "declared")
    assert findings_of(exchange(kernels("polls"), COUNTING))[0].place.buffer == "flag"
    for declaration in ("counting_wait", f"polls.cpp:{line}", f"kernels/polls.cpp:{line}"):
        for seed in range(SEEDS):
            assert not findings_of(exchange(kernels("polls", polls=declaration), COUNTING), seed)
    assert findings_of(exchange(kernels("polls", polls=f"polls.cpp:{line + 1}"), COUNTING))


@pytest.mark.parametrize(
    ("declaration", "says"),
    [("other.cpp:3", "no such file"), ("counting", "no such function"), ("polls.cpp", "'file:line'")],
)
def test_a_declaration_that_names_nothing_is_refused(declaration, says, kernels):
    with pytest.raises(ValueError, match=says):
        kernels("polls", polls=declaration)
