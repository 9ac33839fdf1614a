import shlex

TESTS = """
import pytest
from sqekit.device_model import Hazard

def read_fresh_ub(core):
    core.load(core.ub, 4)

@pytest.mark.sqe_world("a5", pes=3)
def test_clean(sqe_world):
    assert (sqe_world.profile.name, sqe_world.pes) == ("a5", 3)

@pytest.mark.parametrize("label", ["it's a; test"])
@pytest.mark.sqe_world(seed=41)
def test_raises(sqe_world, label):
    sqe_world.launch(read_fresh_ub)

def test_swallows(sqe_world):
    with pytest.raises(Hazard):
        sqe_world.launch(read_fresh_ub)

def test_never_waits(sqe_world):
    sqe_world.launch(read_fresh_ub, wait=False)

@pytest.mark.sqe_world(expect="uninitialized")
def test_expects(sqe_world):
    with pytest.raises(Hazard):
        sqe_world.launch(read_fresh_ub)

@pytest.mark.sqe_world(expect="uninitialized")
def test_expects_without_catching(sqe_world):
    sqe_world.launch(read_fresh_ub)

def test_asks_for_it_late(request):
    request.getfixturevalue("sqe_world").launch(read_fresh_ub, wait=False)

@pytest.fixture
def buffer(sqe_world):
    yield (buffer := sqe_world.malloc(64))
    sqe_world.free(buffer)

def test_uses_it_in_a_teardown(buffer):
    pass

@pytest.mark.sqe_world(expect=["race"])
def test_expects_in_vain(sqe_world):
    pass
"""


def test_the_fixture_fails_on_any_finding_and_its_command_repeats_the_run(pytester):
    pytester.makepyfile(test_user=TESTS)
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(passed=4, failed=5)
    result.stdout.fnmatch_lines(["*test_user.py:5: core.load(core.ub, 4)", "*did not occur: race"])
    command = next(line for line in result.outlines if "--sqe-seed=41" in line).partition("pytest ")[2]
    repeated = pytester.runpytest_subprocess(*shlex.split(command))
    repeated.assert_outcomes(failed=1)
    repeated.stdout.fnmatch_lines(["*profile a3, seed 41*"])
