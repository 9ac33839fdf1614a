"""Builds the C++ files in kernels/ once a session, with each compiler that is installed."""

import contextlib
import functools
import shutil
from pathlib import Path

import pytest

from sqekit import driver
from sqekit.device_model import Hazard, profile
from sqekit.driver import native

KERNELS = Path(__file__).with_name("kernels")
EXAMPLE = Path(__file__).parents[2] / "examples" / "native"


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def _own_cache(cache, monkeypatch):
    monkeypatch.setenv("SQEKIT_CACHE", str(cache))
    monkeypatch.delenv("CXX", raising=False)
    if not (shutil.which("g++") or shutil.which("clang++")):
        pytest.skip("no C++ compiler is installed")


@pytest.fixture(scope="session", params=["g++", "clang++"])
def compiler(request):
    return shutil.which(request.param) or pytest.skip(f"{request.param} is not installed")


@pytest.fixture(scope="session")
def kernels(compiler):
    @functools.cache
    def build(name, **options):
        return native.build(KERNELS / f"{name}.cpp", include=EXAMPLE, compiler=compiler, **options)

    return build


@pytest.fixture(scope="session")
def marked():
    def lines(name, mark):
        """The file and number of each line whose comment lists `mark`."""
        path = KERNELS / f"{name}.cpp"
        comments = [line.partition("  // ")[2].split(", ") for line in path.read_text().splitlines()]
        found = {(str(path), number) for number, marks in enumerate(comments, 1) if mark in marks}
        assert found
        return found

    return lines


@pytest.fixture(scope="session")
def findings_of():
    def run(body, seed=0, pes=1, **changes):
        """The errors and warnings that `body(world)` leads to."""
        world = driver.open(profile("a3", **changes), pes, seed=seed)
        with contextlib.suppress(Hazard), world:
            body(world)
        return [finding for finding in world.findings if finding.severity != "note"]

    return run
