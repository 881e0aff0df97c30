"""The user's files inside a kernel. All its code runs here but the call that trains."""

import ast
import json
import sys
from types import ModuleType

import pytest

from quora_kernel.runtime.errors import KernelError
from quora_kernel.workbench.catalogue import load_recipe
from quora_kernel.workbench.kernel_text import Kernel
from tests.bundler.support import lay_out
from tests.support import ROOT

FILES = {
    "main": """
import config, first
config.SUFFIX = "second"
import second
from quora_kernel.models.stats_gru import StatsGru
from quora_kernel.settings import Method, Recipe
from quora_kernel.workbench import api

csv = plt = np = "mine"
STEPS = []

class Step:
    def __init_subclass__(cls):
        STEPS.append(cls.__name__)

class Early(Step): pass

def clean(text):
    return f"{text} {first.SUFFIX} {second.SUFFIX} {STEPS} {csv} {plt} {np} original"

RECIPE = Recipe("mine", [Method("mine", StatsGru, clean=lambda text: clean(text))])
STEPS.append(RECIPE.name)

class Late(Step): pass

if __name__ == "__main__":
    api.build(RECIPE)
""",
    "config": "SUFFIX = 'first'",
    "first": "from config import SUFFIX",
    "second": "from config import SUFFIX",
}


@pytest.fixture
def run():
    """Runs cells in one namespace, and returns the recipe that the last would train."""
    module = sys.modules["kernel"] = ModuleType("kernel")

    def run_cells(*cells):
        tree = ast.parse("\n".join(["from __future__ import annotations", *cells]))
        if isinstance(tree.body[-1], ast.Expr):  # the plots
            tree.body.pop()
        last = tree.body.pop()
        call = next(node for node in ast.walk(last) if isinstance(node, ast.Call))
        exec(compile(tree, "kernel", "exec"), vars(module))
        return eval(ast.unparse(call.args[1]), vars(module))

    yield run_cells
    del sys.modules["kernel"]


def code_cells(kernel):
    cells = json.loads(kernel.notebook())["cells"]
    return ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]


def test_the_users_files_behave_in_a_script_as_at_home(run, tmp_path):
    recipe = load_recipe(lay_out(tmp_path, **FILES))
    assert run(Kernel(recipe).script()).methods[0].clean("a") == recipe.methods[0].clean("a")


def test_they_do_in_a_notebook_too_where_an_edited_cell_takes_effect(run, tmp_path):
    recipe = load_recipe(lay_out(tmp_path, **FILES))
    cells = code_cells(Kernel(recipe))
    assert run(*cells).methods[0].clean("a") == recipe.methods[0].clean("a")
    (own,) = (cell for cell in cells[:-1] if '} original"' in cell)
    assert run(own.replace("original", "edited"), cells[-1]).methods[0].clean("a")[-6:] == "edited"


def test_a_kernel_has_no_file_that_another_recipe_loaded(run, tmp_path):
    recipe = load_recipe(ROOT / "examples/focal.py")
    load_recipe(
        lay_out(tmp_path, **FILES | {"config": "from functools import partial\nSUFFIX = 1"})
    )
    script = Kernel(recipe).script()
    assert "SUFFIX" not in script
    assert run(script).methods[0].loss.keywords == {"gamma": 2}


def test_a_kernel_refuses_a_file_with_the_name_of_one_of_pythons(tmp_path):
    files = FILES | {"first": "import statistics\nSUFFIX = 1", "statistics": ""}
    with pytest.raises(KernelError, match=r"statistics.py:1: Python has a module of this name"):
        Kernel(load_recipe(lay_out(tmp_path, **files)))


def test_the_workbench_is_refused_outside_a_main_guard(tmp_path):
    files = FILES | {"first": "from quora_kernel.workbench import api\nSUFFIX = api.score"}
    with pytest.raises(KernelError, match=r"first.py:2: .* runs only at home"):
        Kernel(load_recipe(lay_out(tmp_path, **files)))
