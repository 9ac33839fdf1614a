"""Each field bug in C++ is reported at its lines on every seed, and its twin is clean."""

import random

import pytest

SEEDS = 40
BUGS = {
    "f01": ("race", 2),
    "f02": ("stale-load", 1),
    "f05b": ("unfinished", 1),
    "f06": ("ring-overrun", 1),
    "f06_full": ("ring-overrun", 1),
    "f07": ("unflushed-store", 2),
    "f08": ("line-conflict", 2),
    "f13": ("race", 1),
}


def scenario(kernel, fixed):
    def body(world):
        src, dst = world.malloc(4096, "src"), world.malloc(4096, "dst", zero=True)
        src[0].write(bytes(random.Random(0).choices(range(1, 256), k=4096)))
        world.launch(kernel, src, dst, fixed, cores=BUGS[kernel.name][1])

    return body


@pytest.mark.parametrize("bug", BUGS)
def test_a_bug_is_reported_at_its_lines(bug, kernels, marked, findings_of):
    for seed in range(SEEDS):
        cause = findings_of(scenario(kernels("field_bugs")[bug], False), seed, sq_depth=8)[0]
        assert cause.kind == BUGS[bug][0], cause
        assert marked("field_bugs", bug) <= {(access.file, access.line) for access in cause.accesses}, cause


@pytest.mark.parametrize("bug", BUGS)
def test_its_twin_is_clean(bug, kernels, findings_of):
    for seed in range(SEEDS):
        assert not findings_of(scenario(kernels("field_bugs")[bug], True), seed, sq_depth=8)


def test_a_stale_tail_really_is_read_and_leads_to_a_hang(kernels, findings_of):
    findings = findings_of(scenario(kernels("field_bugs").f02, False))
    assert "00 00 00 00 in place of 01 00 00 00" in str(findings[0])
    assert findings[-1].kind == "hang"


def test_a_finding_lists_the_calls_that_led_to_its_line(kernels, findings_of):
    (doorbell,) = findings_of(scenario(kernels("field_bugs").f06_full, False), sq_depth=8)[0].accesses
    file, _, line = doorbell.callers[0].rpartition(":")
    with open(file) as source:
        assert source.readlines()[int(line) - 1].strip() == "channel.ring(tail);"
    assert (len(doorbell.callers), doorbell.function.partition("(")[0]) == (1, "Channel::ring")
