"""Explores a pytest test that has the `sqe_fuzz` marker."""

import inspect
import shlex
from collections.abc import Callable
from typing import Any

import pytest

from ..driver.pytest_plugin import WORLD, judge_world, node_path, open_world
from .errors import UsageError
from .exploration import explore, replay
from .failure import Failure
from .runs import Subject, kinds_of

_FIXTURE = "sqe_world"


def drop_unused_world(item: pytest.Item) -> None:
    """Each schedule gets its own. The fixture's plugin must not judge the one that it set up."""
    if WORLD in item.stash:
        item.stash[WORLD].machine.close(finish=False)
        del item.stash[WORLD]


def _repeatable(item: pytest.Function) -> Callable[[], None]:
    """The test as a function without arguments. Other fixtures than the world are set up only once."""
    Subject(item.obj)  # refuses `async`, which the wrapper would hide
    fixtures = item._fixtureinfo
    arguments = {name: item.funcargs[name] for name in fixtures.argnames}
    for name, definitions in fixtures.name2fixturedefs.items():
        if name == _FIXTURE and definitions[-1].func.__module__ != open_world.__module__:
            raise UsageError(
                f"this project has a {_FIXTURE} fixture of its own, which is set up only once, and each "
                f"schedule needs a fresh world. Use @pytest.mark.{_FIXTURE}, or open the world in the test"
            )
        if _FIXTURE in definitions[-1].argnames:
            raise UsageError(
                f"the fixture {name} uses {_FIXTURE}, but is set up only once, and each schedule needs "
                "a fresh world. Make it a function that the test calls"
            )

    def test() -> None:
        if _FIXTURE not in arguments:
            item.obj(**arguments)
            return
        world = open_world(item)
        item.obj(**arguments | {_FIXTURE: world})
        judge_world(item, world)

    return test


def _options(item: pytest.Function, marker: pytest.Mark) -> dict[str, Any]:
    try:
        options = dict(inspect.signature(explore).bind(None, *marker.args, **marker.kwargs).arguments)
    except TypeError as error:
        raise UsageError(f"the sqe_fuzz marker takes the options of fuzz.explore: {error}") from None
    del options["test"]
    for name in ("runs", "seed"):
        if (given := item.config.getoption(f"--sqe-{name}", None)) is not None:
            options[name] = given
    if world := item.get_closest_marker(_FIXTURE):
        options["expect"] = kinds_of(options.get("expect", ())) + kinds_of(world.kwargs.get("expect", ()))
    return options


def explore_marked(item: pytest.Function, marker: pytest.Mark) -> None:
    try:
        test = _repeatable(item)
        if token := item.config.getoption("--sqe-replay"):
            replay(test, token)
            return
        account = str(explore(test, **_options(item, marker)))
    except Failure as failure:
        failure.how_to_replay = shlex.join(["pytest", node_path(item), f"--sqe-replay={failure.replay}"])
        raise
    except UsageError as error:
        raise pytest.fail.Exception(f"{type(error).__name__}: {error}", pytrace=False) from None
    item.user_properties.append(("sqe_fuzz", account))
    item.add_report_section("call", "sqekit", account)
