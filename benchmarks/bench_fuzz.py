"""What a schedule costs, and how a campaign scales with workers and with length."""

import itertools
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

from bench_driver import CONSTRUCT, resident_bytes
from harness import Ratio, best_of
from peers import PEERS, SAMPLE

from sqekit import fuzz
from sqekit.fuzz.builtin import moe, transfers


def whole_schedule(runs=300) -> Iterator[Ratio]:
    """Opening the world, filling its buffers and closing it are part of each run."""
    encode, seeds = PEERS["construct compiled"].encode, itertools.count()
    ours, plain, peer = best_of(
        15,
        lambda: fuzz.explore(transfers.put_signal, runs, next(seeds)),
        lambda: [transfers.put_signal() for _ in range(runs)],
        lambda: [encode(**SAMPLE) for _ in range(runs)],
    )
    yield Ratio(
        "One schedule of put, quiet and signal, 2 PEs of 2 cores", ours / runs, CONSTRUCT, peer / runs, 10
    )
    yield Ratio("The same schedule", ours / runs, "the test without a search", plain / runs)


def dispatch_schedule(runs=20) -> Ratio:
    seeds = itertools.count()
    ours, plain = best_of(
        5, lambda: fuzz.explore(moe.batched, runs, next(seeds)), lambda: [moe.batched() for _ in range(runs)]
    )
    return Ratio(
        "One schedule of three small dispatches", ours / runs, "the test without a search", plain / runs
    )


def campaign(workers, runs):
    with tempfile.TemporaryDirectory() as folder:
        command = ["run", "put-signal", "--runs", str(runs), "--workers", str(workers), "--json"]
        output = subprocess.check_output([sys.executable, "-m", "sqekit.fuzz", *command], cwd=folder)
    assert json.loads(output)["targets"][0]["runs"] == runs


def two_workers(runs=20_000) -> Ratio:
    """The whole command is timed, start-up included."""
    two, one = best_of(2, lambda: campaign(2, runs), lambda: campaign(1, runs))
    return Ratio(f"`sqe-fuzz run`, {runs:,} schedules, two workers", two, "one worker", one, 1 / 1.7)


def over_a_long_search(rounds=30, runs=1000) -> Iterator[Ratio]:
    times, sizes = [], []
    for seed in range(rounds):
        start = time.perf_counter()
        fuzz.explore(transfers.put_signal, runs, seed)
        times.append((time.perf_counter() - start) / runs)
        sizes.append(resident_bytes())
    tenth, name = rounds // 10, f"{rounds * runs:,} schedules"
    yield Ratio(
        f"A schedule in the last tenth of {name}", min(times[-tenth:]), "the first", min(times[:tenth]), 1.1
    )
    yield Ratio(f"Memory after {name}", sizes[-1], "after a tenth", sizes[tenth], 1.05, unit="B")


def measure() -> Iterator[Ratio]:
    yield from whole_schedule()
    yield dispatch_schedule()
    yield two_workers()
    yield from over_a_long_search()
