"""What is bundled runs on Python 3.12, or is refused with the file and line."""

import ast

import pytest

from quora_kernel.runtime.errors import KernelError
from quora_kernel.workbench.catalogue import EXTRA_RECIPES, load_recipe, recipe_names
from quora_kernel.workbench.kernel_files import build, bundle
from quora_kernel.workbench.kernel_text import Kernel
from tests.bundler.support import lay_out, printed

RECIPE = """
from quora_kernel.models.stats_gru import StatsGru
from quora_kernel.settings import Method, Recipe
def clean(text): return text
RECIPE = Recipe("mine", [Method("mine", StatsGru, clean=clean)])
"""
TOO_NEW = [  # each in its last line
    "try: pass\nexcept KeyError, ValueError: pass",
    "lazy import json",
    "lazy from json import loads",
    "text = t'{1}'",
    "def f[T = int](): pass",
    "flat = [*row for row in [[1]]]",
    "flat = {**row for row in [{}]}",
    "flat = sum(*row for row in [[1]])",
    "match 1:\n    case +1: pass",
    "table = frozendict()",
    "def f(): return sentinel('NONE')",
    "import annotationlib",
    "from compression import zstd",
    "from string import templatelib",
    "import concurrent.interpreters",
    "def f():\n    import profiling.tracing",
    "from copy import replace",
    "import math as m\nm.fma(1, 2, 3)",
]


@pytest.mark.parametrize("source", TOO_NEW)
def test_a_bundle_refuses_what_is_newer_than_kaggles_python(source, tmp_path):
    script = lay_out(tmp_path, main="import new", new=f"\n{source}")
    with pytest.raises(KernelError, match=rf"^new.py:{source.count('\n') + 2}: .*3\.12"):
        bundle(script, tmp_path / "dist")


@pytest.mark.parametrize("source", ["lazy import json", "table = frozendict()"])
def test_a_build_refuses_it_too(source, tmp_path):
    recipe = load_recipe(lay_out(tmp_path, main=source + RECIPE))
    with pytest.raises(KernelError, match=r"^main.py:1: .*3\.12"):
        build(recipe, tmp_path / "dist")


@pytest.mark.parametrize(
    "source",
    [
        "if __name__ == '__main__':\n    lazy import annotationlib\n    print(t'', frozendict)",
        "try:\n    from compression import zstd\nexcept ImportError:\n    zstd = None\nX = zstd",
        "try:\n    frozendict\nexcept NameError:\n    frozendict = dict\nX = frozendict()",
        "import sys\nif sys.version_info >= (3, 13):\n    from copy import replace",
        "sentinel = object()\ndef f(profiling): return sentinel, profiling",
        "from math import *\nX = pi",
    ],
)
def test_what_is_left_out_or_has_a_fallback_is_allowed(source, tmp_path):
    script = lay_out(tmp_path, main="import new\nprint(1)", new=source)
    assert printed(bundle(script, tmp_path / "dist")) == "1\n"


@pytest.mark.parametrize(
    "source",
    [
        "class Node:\n    def next(self) -> Node: pass",
        "def f(x: Later): pass\nclass Later: pass",
        "import typing\nif typing.TYPE_CHECKING:\n    import torch\ndef f(x: torch.Tensor): pass",
    ],
)
def test_an_annotation_that_looks_ahead_is_not_evaluated(source, tmp_path):
    script = lay_out(tmp_path, main="import new", new=source)
    assert bundle(script, tmp_path / "dist").read_text().startswith("from __future__ import annot")


def test_code_that_is_printed_from_its_tree_is_within_3_12(tmp_path):
    source = "try: x = f'{a.X=} {\"\xe9\"!r:>{a.X}}'\nexcept (KeyError, OSError): pass\nprint(x)"
    script = lay_out(tmp_path, main=f"import a\n{source}", a="X = 5")
    bundled = bundle(script, tmp_path / "dist")
    ast.parse(bundled.read_text(), feature_version=(3, 12))
    assert printed(bundled) == printed(script)


@pytest.mark.parametrize("name", [*recipe_names(), *EXTRA_RECIPES])
def test_every_shipped_kernel_is_within_3_12(name):
    tree = ast.parse(Kernel(load_recipe(name)).script(), feature_version=(3, 12))
    for node in ast.walk(tree):
        assert not getattr(node, "is_lazy", False)
        assert not isinstance(getattr(node, "elt", None), ast.Starred)
        assert not isinstance(node, ast.DictComp) or node.value
        assert getattr(node, "id", "") not in ("frozendict", "sentinel")
