"""Made-up inputs in the shape of well-known models."""

from typing import Any, NamedTuple

import ml_dtypes
import numpy as np


class Preset(NamedTuple):
    tokens: int
    hidden: int
    top_k: int
    experts: int
    skew: float = 0.3  # the spread of the router's favour


PRESETS = {
    "deepseek-v3": Preset(tokens=128, hidden=7168, top_k=8, experts=256),
    # Its busiest experts get the 2 MiB from one rank at which the double plane turns to SDMA.
    "skewed": Preset(tokens=256, hidden=7168, top_k=4, experts=32, skew=2.5),
}


def preset_arguments(name: str, ranks: int, seed: int = 0) -> dict[str, Any]:
    """Arguments for `run`: random bfloat16 tokens, and a router that favours some experts."""
    preset, random = PRESETS[name], np.random.default_rng(seed)
    favour = random.normal(0, preset.skew, preset.experts)
    xs, expert_ids = [], []
    for _ in range(ranks):
        xs.append(
            (4 * random.random((preset.tokens, preset.hidden), np.float32) - 2).astype(ml_dtypes.bfloat16)
        )
        scores = favour + random.gumbel(size=(preset.tokens, preset.experts))
        expert_ids.append(np.argsort(-scores)[:, : preset.top_k].astype(np.int32))
    return {"xs": xs, "expert_ids": expert_ids, "moe_expert_num": preset.experts}
