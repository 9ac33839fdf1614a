"""The `sqe_fuzz` marker. Every pytest run loads this file, so it imports the rest only for a marked test."""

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


def pytest_runtest_setup(item: pytest.Item) -> None:
    # pytest does not call such a test itself, so it would pass after one schedule.
    if (
        getattr(item, "cls", None)
        and type(item) is not pytest.Function
        and item.get_closest_marker("sqe_fuzz")
    ):
        pytest.fail("sqe_fuzz cannot repeat a unittest method; call fuzz.explore in it", pytrace=False)
