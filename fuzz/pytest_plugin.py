"""The `sqe_fuzz` marker. Every pytest run loads this file, so it imports the rest only for a marked test."""

import sys

import pytest

_MARKER = (
    "sqe_fuzz(runs=1000, seed=0, exhaustive=False, shrink=True, expect=(), max_operations=1000000): "
    "run the test under many schedules, each with a fresh sqe_world"
)


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("sqekit").addoption
    add("--sqe-runs", type=int, metavar="N", help="how many schedules each sqe_fuzz test gets")
    add("--sqe-replay", metavar="REPLAY", help="run an sqe_fuzz test under this token or replay file alone")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", _MARKER)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> bool | None:
    __tracebackhide__ = True
    if (marker := pyfuncitem.get_closest_marker("sqe_fuzz")) is None:
        return None
    from .marked import explore_marked

    explore_marked(pyfuncitem, marker)
    return True


@pytest.hookimpl(trylast=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("sqe_fuzz") is None:
        if item.config.getoption("--sqe-replay"):  # a pass would look like a repair
            pytest.fail("--sqe-replay needs a test with @pytest.mark.sqe_fuzz", pytrace=False)
        return
    unittest = sys.modules.get("unittest")
    if unittest and isinstance(getattr(item, "instance", None), unittest.TestCase):  # it would run only once
        pytest.fail("sqe_fuzz cannot repeat a unittest method; call fuzz.explore in it", pytrace=False)
    from .marked import drop_unused_world

    drop_unused_world(item)
