"""What estimated time, a trace and a report add to the run that they describe."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from harness import Ratio, best_of

from sqekit import dispatch, driver
from sqekit.dispatch.presets import preset_arguments

GRANITE = Path(__file__).parents[1] / "examples" / "data" / "granite-layer12.npz"
PLAIN = "the same, not recorded"


def in_python(name, run, trace, rounds) -> Iterator[Ratio]:
    """`run(trace)` returns what has the `timeline` method."""
    plain, timed, traced = best_of(
        rounds, lambda: run(False), lambda: run(True).timeline().advice, lambda: run(trace)
    )
    yield Ratio(f"{name}, with time and advice", timed, PLAIN, plain)
    yield Ratio(f"{name}, with a trace", traced, PLAIN, plain)


def dispatching(xs, expert_ids, moe_expert_num):
    def run(trace):
        with dispatch.Group(ep_world_size=len(xs), moe_expert_num=moe_expert_num, trace=trace) as group:
            group.dispatch(xs, expert_ids)
        return group

    return run


def putting(count):
    def kernel(core, world, src, dst):
        for slot in range(count):
            world.sdma(core).put_nbi(dst + 64 * slot, src, 64, pe=1)
            world.sdma(core).quiet()

    def run(trace):
        with driver.open(trace=trace) as world:
            world.launch(kernel, world, world.malloc(64, zero=True), world.malloc(64 * count), pes=[0])
        return world

    return run


def by_command(name, arguments, folder, rounds) -> Iterator[Ratio]:
    def command(*more):
        words = [sys.executable, "-m", "sqekit.dispatch.cli", *arguments, *more]
        return lambda: subprocess.run(words, check=True, stdout=subprocess.DEVNULL)

    files = {"--trace": folder / "run.pftrace", "--report": folder / "run.html"}
    plain, *times = best_of(rounds, command(), *(command(*option) for option in files.items()))
    for (option, path), seconds in zip(files.items(), times, strict=True):
        case = f"`sqe-dispatch {option}`, {name} ({path.stat().st_size / 1e6:.1f} MB)"
        yield Ratio(case, seconds, "without the option", plain)


def measure() -> Iterator[Ratio]:
    granite = np.load(GRANITE)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        trace = folder / "run.pftrace"
        for count in (1000, 10_000):
            yield from in_python(f"{count:,} puts and quiets", putting(count), trace, 5)
        yield from in_python("Granite", dispatching(granite["x"], granite["expert_ids"], 32), trace, 7)
        yield from in_python(
            "deepseek-v3, 8 ranks", dispatching(**preset_arguments("deepseek-v3", 8)), trace, 5
        )
        yield from by_command("Granite", [GRANITE], folder, 5)
        yield from by_command(
            "deepseek-v3, 64 ranks", ["--preset", "deepseek-v3", "--ranks", "64"], folder, 2
        )
