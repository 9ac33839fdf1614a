"""Imports point down the layers, never up."""

import ast
import importlib.util
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
LAYERS = ["sqe", "device_model", "driver", "dispatch", "fuzz"]


def layers_imported(source, package):
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names += [f"{module}.{alias.name}" for alias in node.names]
    return {name.removeprefix("sqekit.").partition(".")[0] for name in names} & set(LAYERS)


def test_every_spelling_of_an_import_is_seen():
    source = (
        "from .. import fuzz\nfrom ..driver.world import open\nimport sqekit.dispatch\nfrom . import enums"
    )
    assert layers_imported(source, "sqekit.sqe") == {"fuzz", "driver", "dispatch", "sqe"}


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_from_those_below_it(layer):
    for path in (ROOT / layer).rglob("*.py"):
        package = ".".join(["sqekit", *path.relative_to(ROOT).parent.parts])
        above = layers_imported(path.read_text(encoding="utf-8"), package) & set(
            LAYERS[LAYERS.index(layer) + 1 :]
        )
        assert not above, f"{path} imports {above}"
