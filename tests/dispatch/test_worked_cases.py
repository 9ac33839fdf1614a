"""The worked cases, through the reference and through every kernel that can run them."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from sqekit import dispatch

CASES = json.loads((Path(__file__).parents[1] / "data" / "dispatch.json").read_text())["cases"]
RUNNERS = {
    "reference": dispatch.reference.dispatch,
    "batched": dispatch.run,
    "per_fragment": partial(dispatch.run, receive="per_fragment", cores=3),
    "non_serial": lambda xs, *ids, **options: dispatch.run(xs, *ids, **options | {"global_bs": 33 * len(xs)}),
    "double_plane": partial(dispatch.run, comm_alg="double_plane"),
    "sdma_only": partial(dispatch.run, comm_alg="sdma_only"),
}


@pytest.mark.parametrize(
    ("case", "runner"),
    [
        pytest.param(case, runner, id=f"{case['name']}-{name}")
        for case in CASES
        for name, runner in RUNNERS.items()
        if not (case["quant_mode"] and name in ("double_plane", "sdma_only"))
    ],
)
def test_worked_case(case, runner):
    ids = case["expert_ids"]
    made_up = [
        [[100 * s + 10 * t + h for h in range(4)] for t in range(len(rows))] for s, rows in enumerate(ids)
    ]
    xs = [np.tile(np.float16(x), 256) for x in case.get("x", made_up)]
    notes = ("name", "about", "origin", "expected", "x", "expert_ids")
    outputs = runner(xs, ids, **{name: value for name, value in case.items() if name not in notes})

    assert len(outputs) == len(case["expected"])
    for output, expected in zip(outputs, case["expected"], strict=True):
        rows = [xs[source][token].tolist() for source, token in expected["rows"]]
        if "expand_x" in expected:
            rows = [row * 256 for row in expected["expand_x"]]
        assert output.expand_x.tolist() == rows
        for name in expected.keys() - {"rank", "rows", "expand_x"}:
            if expected[name] is not None:
                assert getattr(output, name).tolist() == expected[name], name
