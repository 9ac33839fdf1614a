"""The `sqe_world` fixture: a world that fails its test on any error or warning."""

import contextlib
import os
import shlex
from collections.abc import Generator, Iterator

import pytest

from ..device_model import Hazard
from . import world as worlds

_MARKER = (
    "sqe_world(profile='a3', pes=2, seed=0, check=True, expect=()): how the sqe_world fixture is opened; "
    "`expect` lists the kinds of finding that the test must have"
)
WORLD = pytest.StashKey[worlds.World]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("sqekit").addoption("--sqe-seed", type=int, help="the scheduler seed of every sqe_world")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", _MARKER)


def open_world(item: pytest.Item) -> worlds.World:
    """A fresh world, as the test's marker and the command line describe it."""
    marker = item.get_closest_marker("sqe_world")
    options = {name: value for name, value in marker.kwargs.items() if name != "expect"} if marker else {}
    if (seed := item.config.getoption("--sqe-seed")) is not None:
        options["seed"] = seed
    return worlds.open(*(marker.args if marker else ()), **options)


def _expected(item: pytest.Item) -> set[str]:
    marker = item.get_closest_marker("sqe_world")
    listed = marker.kwargs.get("expect", ()) if marker else ()
    return {listed} if isinstance(listed, str) else set(listed)


def judge_world(item: pytest.Item, world: worlds.World) -> None:
    """Raises `Hazard` for each finding that the marker does not expect, even one that the test caught."""
    expected = _expected(item)
    with contextlib.suppress(Hazard):  # its findings are judged below, with the rest
        if not world.machine.closed:
            world.machine.finish()
    findings = [finding for finding in world.findings if finding.severity != "note"]
    if unexpected := [finding for finding in findings if finding.kind not in expected]:
        raise Hazard(unexpected, "to test for one, list its kind in @pytest.mark.sqe_world(expect=...)")
    if missing := expected - {finding.kind for finding in findings}:
        pytest.fail(f"expected findings did not occur: {', '.join(sorted(missing))}", pytrace=False)


def node_path(item: pytest.Item) -> str:
    """The test's id, as it works from the folder in which pytest was started."""
    path = os.path.relpath(item.path, item.config.invocation_params.dir)
    return f"{path}::{str(item.nodeid).partition('::')[2]}"


@pytest.fixture
def sqe_world(request: pytest.FixtureRequest) -> Iterator[worlds.World]:
    """Two a3 PEs, unless `@pytest.mark.sqe_world` says otherwise."""
    world = request.node.stash[WORLD] = open_world(request.node)
    yield world
    world.machine.close(finish=False)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """Judges the world within the test, so that a finding is a failure and not a teardown error."""
    __tracebackhide__ = True
    try:
        try:
            yield
        except Hazard as hazard:
            if WORLD not in item.stash or {finding.kind for finding in hazard.findings} - _expected(item):
                raise
        if WORLD in item.stash:  # the test itself may have asked for it
            judge_world(item, item.stash[WORLD])
    except BaseException:
        if WORLD in item.stash:
            command = shlex.join(["pytest", node_path(item), f"--sqe-seed={item.stash[WORLD].machine.seed}"])
            item.add_report_section("call", "sqekit", f"Repeat this run with: {command}")
        raise


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    call: pytest.CallInfo[None],
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """A hazard names its own lines. The model's frames would only bury them."""
    report = yield
    if call.excinfo and isinstance(call.excinfo.value, Hazard) and report.failed:
        report.longrepr = f"Hazard: {call.excinfo.value}"
    return report
