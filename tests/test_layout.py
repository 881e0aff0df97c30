"""The package's folders import one way."""

import ast

import pytest

from tests.support import ROOT

PACKAGE = ROOT / "quora_kernel"
# Each may import only from those after it.
LAYERS = [
    "workbench",
    "bundler",
    "recipes",
    "extras",
    "options",
    "serving",
    "pipeline",
    "training",
    "models",
    "data",
    "tasks",
    "engine",
    "settings",
    "runtime",
]


def imported_layers(path):
    """Imports inside functions count too, and so do lazy and relative ones."""
    package = path.relative_to(ROOT).parent.parts
    for node in ast.walk(ast.parse(path.read_bytes())):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        start = []
        if isinstance(node, ast.ImportFrom):
            start = list(package[: len(package) + 1 - node.level]) if node.level else []
            start += node.module.split(".") if node.module else []
        for alias in node.names:
            parts = start + alias.name.split(".")
            if parts[0] == PACKAGE.name and len(parts) > 1:
                yield parts[1], node.lineno


def test_every_folder_and_module_has_a_place():
    tops = {path.relative_to(PACKAGE).parts[0] for path in PACKAGE.rglob("*.py")}
    assert {top.removesuffix(".py") for top in tops} == {*LAYERS, "__init__"}


@pytest.mark.parametrize("layer", LAYERS)
def test_a_folder_imports_only_from_those_below_it(layer):
    above = LAYERS[: LAYERS.index(layer)]
    paths = [*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/**/*.py")]
    upward = [
        f"{path.relative_to(ROOT)}:{line} imports {imported}"
        for path in paths
        for imported, line in imported_layers(path)
        if imported in above
    ]
    assert upward == []
