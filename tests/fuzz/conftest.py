import importlib.util
import textwrap
from pathlib import Path
from typing import NamedTuple

import pytest

from sqekit.fuzz.cli import main

EXAMPLES = Path(__file__).parents[2] / "examples"


def example(name):
    spec = importlib.util.spec_from_file_location(name, EXAMPLES / f"{name}.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture(scope="session")
def bugs():
    return example("fuzz_planted_bugs")


@pytest.fixture(scope="session")
def handshake():
    return example("fuzz_handshake")


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def command(capfd, tmp_path, monkeypatch):
    """Runs `sqe-fuzz` in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def command(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as refusal:
            status = refusal.code
        return Result(status, *capfd.readouterr())

    return command


@pytest.fixture
def racers(tmp_path):
    """Writes a test in which two cores note their order, and `ending` follows. Returns its target."""

    def racers(ending="pass", name="racers.py"):
        source = """\
            import os, signal, time
            from sqekit import driver

            def test():
                note = (order := []).append
                with driver.open(pes=1) as world:
                    world.launch(lambda core: [(core.fence(), note(core.index)) for _ in "ab"], cores=2)
            """
        (tmp_path / name).write_text(
            textwrap.dedent(source) + textwrap.indent(textwrap.dedent(ending), "    ")
        )
        return f"{name}:test"

    return racers
