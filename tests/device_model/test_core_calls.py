"""Copies within UB, polls for given bytes, and call sites."""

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
