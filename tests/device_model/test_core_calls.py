"""Copies within UB, polls for given bytes, and call sites."""

import contextlib
import sys

import pytest
from scenarios import copy_out, u32

from sqekit.device_model import Hazard, Machine


def kinds_of(kernel, *args, seed=0, **options):
    with pytest.raises(Hazard) as caught, Machine(seed=seed) as machine:
        machine.launch(kernel, *args, **options)
    return [finding.kind for finding in caught.value.findings]


def spread(core, before="S_V", after="V_S"):
    core.store(core.ub, b"abcdef" + b"." * 26)
    core.sync(before)
    core.copy(core.ub + 16, core.ub, 2, rows=3, dst_stride=4)
    core.sync(after)
    return core.load(core.ub + 16, 12)


def test_a_copy_within_ub_is_vector_work():
    seen = []
    with Machine() as machine:
        machine.launch(lambda core: seen.append(spread(core)))
        assert (seen, machine.counters.vectors, machine.counters.dmas) == ([b"ab..cd..ef.."], 1, 0)


@pytest.mark.parametrize("wrong", [{"before": "S_MTE3"}, {"after": "MTE2_S"}, {"after": "MTE3_S"}])
@pytest.mark.parametrize("seed", range(10))
def test_only_events_of_pipe_v_order_a_copy_within_ub(wrong, seed):
    assert kinds_of(lambda core: spread(core, **wrong), seed=seed) == ["race"]


def test_a_copy_within_ub_races_even_if_it_writes_the_same_bytes():
    def kernel(core):
        core.store(core.ub, bytes(128))
        core.sync("S_V")
        core.copy(core.ub + 64, core.ub, 64)
        core.load(core.ub + 64, 4)

    assert kinds_of(kernel) == ["race"]


def test_a_copy_between_interleaved_rows_only_reads_its_source():
    def kernel(core):
        core.store(core.ub, bytes(256))
        core.sync("S_V")
        core.copy(core.ub, core.ub + 32, 32, rows=4, dst_stride=64, src_stride=64)
        core.store(core.ub + 32, u32(1))

    with pytest.raises(Hazard) as caught, Machine() as machine:
        machine.launch(kernel)
    (finding,) = caught.value.findings
    assert {access.operation: access.writes for access in finding.accesses} == {
        "vector": False,
        "store": True,
    }


def test_a_finding_covers_all_of_a_store_that_was_partly_read():
    def kernel(core, buffer):
        core.store(buffer, b"x" * 64)
        core.load(buffer + 16, 4)
        core.copy(core.ub, buffer, 64)

    with Machine() as machine, pytest.raises(Hazard, match=r"a store to line\[0:64\]"):
        machine.launch(kernel, machine.malloc(64, name="line", zero=True))


def test_undefined_bytes_travel_within_ub():
    def kernel(core):
        core.store(core.ub, u32(1))
        core.sync("S_V")
        core.copy(core.ub + 64, core.ub, 8)
        core.sync("V_S")
        assert core.load(core.ub + 64, 4) == u32(1)
        core.load(core.ub + 68, 4)

    assert kinds_of(kernel) == ["uninitialized"]


@pytest.mark.parametrize("seed", range(20))
def test_a_poll_for_given_bytes_waits_for_all_of_them_and_learns_from_each_writer(seed):
    with Machine(seed=seed) as machine:
        flags, data = machine.malloc(12, zero=True), machine.malloc(3 * 64)

        def kernel(core):
            if core.index < 3:
                copy_out(core, data + 64 * core.index, u32(10 + core.index))
                copy_out(core, flags + 4 * core.index, u32(1))
            else:
                assert core.poll(flags, 12, u32(1) * 3) == u32(1) * 3
                assert [core.load(data + 64 * writer, 4) for writer in range(3)] == [
                    u32(10),
                    u32(11),
                    u32(12),
                ]

        machine.launch(kernel, cores=4)
        assert machine.findings == []


@pytest.mark.parametrize("seed", range(20))
def test_a_poll_for_given_bytes_is_fooled_by_an_earlier_round_in_a_lucky_run_too(seed):
    with Machine(seed=seed) as machine:
        flag, data = machine.malloc(4), machine.malloc(4, zero=True)
        flag.write(u32(1))

        def kernel(core):
            if core.index:
                core.poll(flag, 4, u32(1))
                core.load(data, 4)
            else:
                for address, value in (flag, 0), (data, 7), (flag, 1):
                    copy_out(core, address, u32(value))

        with pytest.raises(Hazard, match="race"):
            machine.launch(kernel, cores=2)


@pytest.mark.parametrize("until", [u32(1) * 2, (u32(1) * 2).__eq__], ids=["bytes", "function"])
@pytest.mark.parametrize("left_over", [0, 4])
@pytest.mark.parametrize("lowered_first", [True, False])
def test_an_old_word_of_a_flag_counts_unless_a_newer_word_rules_it_out(until, left_over, lowered_first):
    def kernel(core, flags, data):
        old, other = flags + left_over, flags + 4 - left_over
        if core.index == 2:
            core.poll(flags, 8, until)
            core.load(data, 4)
        elif core.index == 1 and not lowered_first:
            copy_out(core, other, u32(1))
        elif core.index == 0:
            for address, value in [(old, 0), *[(other, 1)] * lowered_first, (data, 7), (old, 1)]:
                copy_out(core, address, u32(value))

    for seed in range(40):
        with Machine(seed=seed) as machine:
            flags = machine.malloc(8, zero=True)
            flags.write(u32(1), left_over)
            with contextlib.suppress(Hazard):
                machine.launch(kernel, flags, machine.malloc(4, zero=True), cores=3)
            assert [finding.kind for finding in machine.findings] == ["race"] * (not lowered_first)


def test_a_poll_for_bytes_that_never_come_is_a_hang_that_shows_what_came():
    with Machine() as machine:
        flag = machine.malloc(4, zero=True)
        with pytest.raises(Hazard, match="holds 02 00 00 00"):
            machine.launch(
                lambda core: core.poll(flag, 4, u32(1)) if core.index else copy_out(core, flag, u32(2)),
                cores=2,
            )


def test_a_poll_for_bytes_of_another_length_is_refused():
    with Machine() as machine, pytest.raises(ValueError, match="4 bytes can never see the 2"):
        machine.launch(lambda core, flag: core.poll(flag, 4, b"ab"), machine.malloc(4))


def test_lines_stay_right_when_functions_take_turns():
    def first(core, buffer):
        return core.load(buffer, 4), lines.append(sys._getframe().f_lineno)

    def second(core, buffer):
        return core.load(buffer + 64, 4), lines.append(sys._getframe().f_lineno)

    lines = []
    with Machine() as machine:
        buffer = machine.malloc(128)
        with pytest.raises(Hazard) as caught:
            machine.launch(lambda core: [read(core, buffer) for read in (first, second, second, first)])
    assert [(f.accesses[0].line, f.count) for f in caught.value.findings] == [(lines[0], 2), (lines[1], 2)]
