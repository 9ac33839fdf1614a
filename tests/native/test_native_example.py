"""The example's driver: alone, beside the Python driver, and under the fuzzer."""

import random
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from sqekit import driver, fuzz
from sqekit.device_model import Hazard, profile
from sqekit.driver import native

EXAMPLE = Path(__file__).parents[2] / "examples" / "native"
DRIVER = (EXAMPLE / "sdma.h").read_text().splitlines()


@pytest.fixture
def example(compiler, monkeypatch):
    monkeypatch.setenv("CXX", compiler)
    return runpy.run_path(str(EXAMPLE / "all_gather.py"))


def code_at(site):
    assert Path(site.file) == EXAMPLE / "sdma.h"
    return DRIVER[site.line - 1].partition("  //")[0].strip()


@pytest.mark.parametrize(("pes", "cores", "size"), [(1, 1, 1), (2, 48, 40), (8, 3, 1001), (2, 1, 3 << 20)])
def test_the_all_gather_is_bit_exact_and_clean(pes, cores, size, example):
    example["all_gather"](pes=pes, cores=cores, size=size)


def test_the_twin_is_reported_at_its_store_with_a_fix_in_ascend_c(example):
    with pytest.raises(Hazard) as raised:
        example["broken_twin"]()
    cause = raised.value.findings[0]
    assert (cause.kind, code_at(cause.accesses[0]).partition("(")[0]) == ("unflushed-store", "*slot = Entry")
    assert "DataCacheCleanAndInvalid and then PipeBarrier<PIPE_ALL>()" in cause.fix
    assert "core." not in cause.fix


@pytest.mark.parametrize("check", [True, False])
def test_native_and_python_drivers_take_turns_on_a_small_ring(check, compiler):
    puts = native.build(EXAMPLE / "puts.cpp", compiler=compiler).puts_and_quiets
    data = random.Random(0).randbytes(64 * 41)

    def kernel(core, world, dst, src):
        for first in range(0, 40, 10):
            puts(core, dst, src, 64, 41, first, 9)
            world.sdma(core).put_nbi(dst + 64 * (first + 9), src + 64 * (first + 9), 64, 1 - core.pe)
            world.sdma(core).quiet()

    for seed in range(10):
        with driver.open(profile("a3", sq_depth=5), seed=seed, check=check) as world:
            src, dst = world.malloc(len(data)), world.malloc(64 * 40)
            for buffer in src:
                buffer.write(data)
            world.launch(kernel, world, dst, src)
            assert ([buffer.read() for buffer in dst], world.findings) == ([data[:-64]] * 2, [])


@pytest.mark.parametrize("waits", [True, False])
def test_a_python_kernel_on_another_pe_meets_a_native_one(waits, compiler, findings_of):
    puts = native.build(EXAMPLE / "puts.cpp", compiler=compiler).puts_and_quiets

    def body(world):
        src, dst = world.malloc(128), world.malloc(64, zero=True)
        src[0].write(b"\7" * 128)

        def receiver(core):
            if waits:
                core.poll(dst, 4, any)
            core.copy(core.ub, dst, 64)

        world.launch(puts, dst, src, 64, 2, 0, 1, pes=[0], wait=False)
        world.launch(receiver, pes=[1])

    files = [{Path(access.file).name for access in finding.accesses} for finding in findings_of(body, pes=2)]
    assert files == ([] if waits else [{"sdma.h", Path(__file__).name}])


def test_a_native_run_has_a_timeline(compiler):
    puts = native.build(EXAMPLE / "puts.cpp", compiler=compiler).puts_and_quiets
    times = []
    for count in (1, 4):
        with driver.open(trace=True) as world:
            world.launch(puts, world.malloc(4096), world.malloc(8192, zero=True), 4096, 2, 0, count)
        times.append(world.timeline().duration.value)
    assert 2 * times[0] < times[1] < 5 * times[0]


def test_mutation_finds_what_the_driver_needs(example):
    mutants = fuzz.mutate(lambda: example["all_gather"](pes=2, cores=1), runs=4, only="sdma.h")
    assert [(code_at(mutant.site), mutant.needed) for mutant in mutants] == [
        ("dcci(record_, SINGLE_CACHE_LINE);", False),  # a launch starts with an empty cache
        ("dcci(send_flag_, SINGLE_CACHE_LINE);", True),
        ("dcci(done_flag_, SINGLE_CACHE_LINE);", True),
        ("dcci(slot, SINGLE_CACHE_LINE);", True),
        ("AscendC::PipeBarrier<PIPE_ALL>();", True),
        ("AscendC::WaitFlag<AscendC::HardEvent::MTE3_S>(EVENT_ID0);", True),
    ]


def test_the_fuzzer_passes_it_and_replays_its_twin_in_another_process(example, tmp_path):
    fuzz.explore(example["test_all_gather"], runs=20)
    with pytest.raises(fuzz.Failure) as raised:
        fuzz.explore(example["broken_twin"], runs=2)
    target = f"{EXAMPLE / 'all_gather.py'}:broken_twin"
    command = [Path(sys.executable).with_name("sqe-fuzz"), "replay", target, str(raised.value.replay)]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (result.returncode, "unflushed-store" in result.stdout) == (1, True), result.stderr
