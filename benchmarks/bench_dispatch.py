"""Dispatch and combine on the model, with checks on, against plain numpy on the same rows."""

import itertools
import multiprocessing
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from harness import Ratio, best_of

from sqekit import dispatch
from sqekit.dispatch.presets import preset_arguments

GRANITE = Path(__file__).parents[1] / "examples" / "data" / "granite-layer12.npz"


def gather(call: dict[str, Any]) -> Callable[[], object]:
    """Each rank's rows by one indexing operation, with the indices worked out beforehand."""
    tokens, batch = np.concatenate(call["xs"]).view(np.uint16), len(call["xs"][0])
    triples = [output.assist_info_for_combine for output in dispatch.reference.dispatch(**call)]
    picks = [batch * triple[:, 0] + triple[:, 1] for triple in triples]
    return lambda: [tokens[pick] for pick in picks]


def warm_group(call: dict[str, Any], **options: Any) -> dispatch.Group:
    group = dispatch.Group(ep_world_size=len(call["xs"]), moe_expert_num=call["moe_expert_num"], **options)
    for _ in range(2):  # once for each half of the windows
        group.dispatch(**call)
    return group


def against_gather(name: str, call: dict[str, Any], at_most: float | None = None, **options: Any) -> Ratio:
    with warm_group(call, **options) as group:
        ours, peer = best_of(5, lambda: group.dispatch(**call), gather(call))
    return Ratio(name, ours, "numpy gather", peer, at_most)


def with_new_inputs(ranks: int) -> Ratio:
    """A repeated input spares the model its writes, since the bytes are there already."""
    calls = [preset_arguments("deepseek-v3", ranks, seed) for seed in range(3)]
    ours_next, peer_next = itertools.cycle(calls), itertools.cycle(map(gather, calls))
    with warm_group(calls[-1]) as group:
        ours, peer = best_of(9, lambda: group.dispatch(**next(ours_next)), lambda: next(peer_next)())
    return Ratio("the same, new tokens and routes in each call", ours, "numpy gather", peer)


def against_reference(name: str, call: dict[str, Any]) -> Ratio:
    with warm_group(call) as group:
        ours, peer = best_of(2, lambda: group.dispatch(**call), lambda: dispatch.reference.dispatch(**call))
    return Ratio(name, ours, "numpy reference", peer)


def combine(call: dict[str, Any]) -> Ratio:
    with warm_group(call) as group:
        outputs = group.dispatch(**call)
        back = {
            "expand_x": [output.expand_x for output in outputs],
            "assist_info_for_combine": [output.assist_info_for_combine for output in outputs],
            "ep_send_counts": [output.ep_recv_counts for output in outputs],
            "expert_ids": call["expert_ids"],
            "moe_expert_num": call["moe_expert_num"],
        }
        ours, peer = best_of(3, lambda: group.combine(**back), lambda: dispatch.reference.combine(**back))
    return Ratio("combine, deepseek-v3, 8 ranks", ours, "numpy reference", peer)


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def cost_per_token(ranks: int) -> tuple[float, float]:
    """Seconds of a warm call, and peak bytes, per routed token. Runs in a process of its own."""
    before, call = peak_bytes(), preset_arguments("deepseek-v3", ranks)
    with warm_group(call) as group:
        (seconds,) = best_of(max(64 // ranks, 5), lambda: group.dispatch(**call))
    routes = sum(ids.size for ids in call["expert_ids"])
    return seconds / routes, (peak_bytes() - before) / routes


def scaling() -> Iterable[Ratio]:
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        costs = {ranks: pool.apply(cost_per_token, (ranks,)) for ranks in (8, 16, 64)}
    for ranks in (16, 64):
        for column, (what, unit) in enumerate([("time", "s"), ("memory", "B")]):
            name = f"dispatch, deepseek-v3, {ranks} ranks: {what} per routed token"
            yield Ratio(name, costs[ranks][column], "at 8 ranks", costs[8][column], 1.5, unit)


def command(name: str, *arguments: str) -> Ratio:
    def seconds(*words: str) -> float:
        start = time.perf_counter()
        subprocess.run([sys.executable, *words], check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - start

    ours = min(seconds("-m", "sqekit.dispatch.cli", *arguments) for _ in range(3))
    return Ratio(name, ours, "importing numpy", min(seconds("-c", "import numpy") for _ in range(3)))


def measure() -> Iterable[Ratio]:
    yield from scaling()  # first: on Linux a child's peak memory starts at its parent's
    call = preset_arguments("deepseek-v3", 8)
    yield against_gather("dispatch, deepseek-v3, 8 ranks", call, at_most=15)
    yield with_new_inputs(8)
    yield against_gather("the same, 24 cores a rank in place of 56", call, cores=24)
    yield against_gather("the same, checks off", call, check=False)
    yield against_gather("the same, per-fragment receive", call, receive="per_fragment")
    yield against_gather("the same, double plane", call, comm_alg="double_plane")
    yield against_gather("the same, SDMA only", call, comm_alg="sdma_only")
    yield against_reference("the same, int8 per token", call | {"quant_mode": 2})
    yield against_reference("the same, MX e4m3", call | {"quant_mode": 4, "y_dtype": "e4m3"})
    yield combine(call)
    with np.load(GRANITE) as data:
        granite = {"xs": data["x"], "expert_ids": data["expert_ids"], "moe_expert_num": 32}
    yield against_reference("dispatch, Granite, 4 ranks", granite)
    yield command("sqe-dispatch, Granite", str(GRANITE))
    yield command("sqe-dispatch --preset deepseek-v3", "--preset", "deepseek-v3")
