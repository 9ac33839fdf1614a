"""Dispatch and combine at the smallest sizes at which all their buffers are reused, against the reference."""

from functools import cache
from itertools import product
from random import Random
from typing import Any, NamedTuple

import numpy as np

from ... import dispatch
from ...device_model import profile
from ...dispatch import reference
from .choices import Choices
from .readings import readings
from .verdict import require_no_findings

_SMALL_UB = 10240  # a receive buffer holds three records of three blocks


class Call(NamedTuple):
    """A dispatch and the combine that follows it, with what each must give."""

    arguments: dict[str, Any]
    outputs: list[dispatch.Output]
    returning: dict[str, Any]
    sums: list[Any]


def _tokens(random: Random, batch: int, hidden: int) -> Any:
    values = np.frombuffer(random.randbytes(batch * hidden), np.int8)
    return (values / 8).astype(np.float16).reshape(batch, hidden)


def _routing(random: Random, batch: int, top_k: int, experts: int) -> Any:
    rows = [sorted(range(experts), key=lambda _: random.random())[:top_k] for _ in range(batch)]
    return np.array(rows, np.int32)


def made_up_call(
    seed: int, *, ranks: int = 2, batch: int = 8, hidden: int = 480, top_k: int = 2, **attributes: Any
) -> Call:
    """Each seed gives other payloads and routes, so that nothing left from an earlier call can pass."""
    random, weighted, masked = Random(seed), attributes.pop("weighted", 0), attributes.pop("masked", 0)
    common: dict[str, Any] = {"moe_expert_num": 2 * ranks} | attributes
    common["expert_ids"] = [_routing(random, batch, top_k, common["moe_expert_num"]) for _ in range(ranks)]
    if weighted:
        common["expert_scales"] = [_tokens(random, batch, top_k).astype(np.float32) for _ in range(ranks)]
    if masked:
        common["x_active_mask"] = [_tokens(random, batch, top_k) > -8 for _ in range(ranks)]
    arguments = common | {"xs": [_tokens(random, batch, hidden) for _ in range(ranks)]}
    outputs = reference.dispatch(**arguments)
    returning = {name: value for name, value in common.items() if name != "quant_mode"} | {
        "expand_x": [_tokens(random, len(output.expand_x), hidden) for output in outputs],
        "assist_info_for_combine": [output.assist_info_for_combine for output in outputs],
        "ep_send_counts": [output.ep_recv_counts for output in outputs],
    }
    return Call(arguments, outputs, returning, reference.combine(**returning))


_kept_call = cache(made_up_call)


def run_calls(calls: list[Call], *, combining: bool = False, **options: Any) -> None:
    """All are queued at once, so that one rank can be a call ahead."""
    first = calls[0].arguments
    options = {"cores": 2, "profile": profile("a5", ub_bytes=_SMALL_UB), "allow_small": True, **options}
    options |= {name: first[name] for name in ("moe_expert_num", "shared_expert_rank_num") if name in first}
    with dispatch.Group(ep_world_size=len(first["xs"]), **options) as group:
        queued = [
            (group.queue_dispatch(**call.arguments), combining and group.queue_combine(**call.returning))
            for call in calls
        ]
        for call, (sent, returned) in zip(calls, queued, strict=True):
            differences = dispatch.differences(sent.result(), call.outputs)
            assert not differences, differences[0]
            if returned:
                sums = [[rows.tobytes() for rows in side] for side in (returned.result(), call.sums)]
                assert sums[0] == sums[1], "combine differs from the reference"
    require_no_findings(group.world.machine)


def _three_calls() -> list[Call]:
    """The third reuses the first one's window. Weights bring events of their own, which hide others."""
    return [_kept_call(0), _kept_call(1, weighted=True), _kept_call(2)]


def batched() -> None:
    run_calls(_three_calls(), receive="batched")


def per_fragment() -> None:
    run_calls(_three_calls(), receive="per_fragment")


def overlapped() -> None:
    calls = [_kept_call(seed, batch=33, hidden=32, top_k=1, moe_expert_num=32) for seed in range(3)]
    run_calls(calls, cores=4)


def combine() -> None:
    calls = [_kept_call(seed, batch=3, weighted=True) for seed in range(2)]
    for device in readings("a5"):
        run_calls(calls, combining=True, profile=device)


def double_plane() -> None:
    calls = [_kept_call(seed, batch=2, hidden=32, weighted=True) for seed in range(2)]
    for comm_alg, device in product(("double_plane", "sdma_only"), readings("a3")):
        run_calls(calls, combining=True, comm_alg=comm_alg, profile=device)


def any_shape(data: bytes) -> None:
    choose = Choices(data)
    comm_alg = choose.among(["fullmesh_v2"] * 4 + ["double_plane", "sdma_only"])
    ranks, shape = 2 + choose.below(3), dict[str, Any](weighted=choose.one_in(2))
    if comm_alg == "fullmesh_v2":
        shape |= {"quant_mode": choose.among([0, 2]), "shared_expert_rank_num": int(choose.one_in(4))}
        shape |= {"masked": choose.one_in(3), "expert_token_nums_type": choose.below(2)}
    experts = (ranks - shape.get("shared_expert_rank_num", 0)) * choose.among([1, 2, 3, 9])
    shape |= {"ranks": ranks, "moe_expert_num": experts, "top_k": 1 + choose.below(min(experts, 4))}
    shape |= {"batch": choose.among([1, 2, 5, 9, 32, 33]), "hidden": 1 + choose.below(700)}
    seed = choose.below(1 << 16)
    run_calls(
        [made_up_call(seed + number, **shape) for number in range(1 + choose.below(3))],
        combining=choose.one_in(2),
        comm_alg=comm_alg,
        receive=choose.among(["batched", "per_fragment"]),
        profile=profile("a3", ub_bytes=choose.among([20480, 196_608])),
        cores=4 + choose.below(3) if comm_alg != "fullmesh_v2" else 2 + choose.below(4),
        seed=seed,
    )
