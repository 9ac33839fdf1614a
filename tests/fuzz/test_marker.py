import shlex
import subprocess
import sys

TESTS = """
import unittest
import pytest
from sqekit.device_model import Hazard, Machine

worlds = []

def order(machine):
    seen = []
    machine.launch(lambda core: (core.fence(), seen.append(core.index)), cores=2, pes=[0])
    return seen

@pytest.mark.sqe_fuzz(runs=12)
@pytest.mark.sqe_world("a5", pes=3)
def test_fresh_worlds(sqe_world, tmp_path):
    assert (sqe_world.profile.name, sqe_world.pes) == ("a5", 3) and tmp_path.is_dir()
    worlds.append(sqe_world)

def test_unmarked_runs_once(sqe_world):
    assert len(set(worlds)) == 12

@pytest.mark.parametrize("label", ["it's a; test"])
@pytest.mark.sqe_fuzz
def test_overtaken(sqe_world, label):
    assert order(sqe_world) == [0, 1]

class TestOwnMachine:
    @pytest.mark.sqe_fuzz(exhaustive=True)
    def test_method(self):
        with Machine() as machine:
            assert sorted(order(machine)) == [0, 1]

@pytest.mark.sqe_fuzz(runs=6)
@pytest.mark.sqe_world(expect="uninitialized")
def test_expects(sqe_world):
    with pytest.raises(Hazard):
        sqe_world.launch(lambda core: core.load(core.ub, 4))

@pytest.mark.sqe_fuzz(runs=6)
def test_never_waits(sqe_world):
    sqe_world.launch(lambda core: core.load(core.ub, 4), wait=False)

@pytest.mark.sqe_fuzz
def test_skips(sqe_world):
    pytest.skip("not today")

@pytest.fixture
def buffer(sqe_world):
    return sqe_world.malloc(64)

@pytest.mark.sqe_fuzz
def test_stale_fixture(sqe_world, buffer):
    pass

@pytest.mark.sqe_fuzz(rnus=5)
def test_typo(sqe_world):
    pass

class TestOverridden:
    @pytest.fixture
    def sqe_world(self):
        return "the project's own"

    @pytest.mark.sqe_fuzz
    def test_is_not_given_another_world(self, sqe_world):
        pass

class Old(unittest.TestCase):
    @pytest.mark.sqe_fuzz
    def test_cannot_repeat(self):
        pass
"""


def test_the_marker_explores_with_a_fresh_world_each_time_and_its_command_replays(pytester):
    pytester.makepyfile(test_user=TESTS)
    result = pytester.runpytest_subprocess("-rP")
    result.assert_outcomes(passed=4, failed=5, skipped=1, errors=1)
    for line in [
        "*assert [[]1, 0[]] == [[]0, 1[]]*",
        "The steps that matter:",
        "*the fixture buffer uses sqe_world, but is set up only once*",
        "*has a sqe_world fixture of its own*",
        "*unexpected keyword argument 'rnus'",
        "*cannot repeat a unittest method*",
        "no failure in 12 schedules of seed 0*",
        "*the search was complete*",
    ]:
        result.stdout.fnmatch_lines([line])
    result.stdout.no_fnmatch_line("*--sqe-seed*")
    command = next(line for line in result.outlines if "--sqe-replay" in line and "overtaken" in line)
    repeated = pytester.runpytest_subprocess(*shlex.split(command)[1:])
    repeated.assert_outcomes(failed=1)
    repeated.stdout.fnmatch_lines(["*(replayed)*"])
    unmarked = pytester.runpytest_subprocess("-k", "unmarked", shlex.split(command)[-1])
    unmarked.stdout.fnmatch_lines(["--sqe-replay needs a test with*"])
    options = pytester.runpytest_subprocess("-rP", "-k", "fresh_worlds", "--sqe-runs=7", "--sqe-seed=3")
    options.stdout.fnmatch_lines(["no failure in 7 schedules of seed 3*"])


def test_an_unrelated_pytest_run_loads_nothing_for_the_marker():
    code = "import sys, sqekit.fuzz.pytest_plugin; print(*sorted(m for m in sys.modules if 'sqekit.' in m))"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert loaded == ["sqekit.fuzz", "sqekit.fuzz.pytest_plugin"]
