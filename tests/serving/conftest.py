import pytest

from quora_kernel.workbench.api import load_recipe, run_recipe
from tests.support import QUICK


@pytest.fixture
def trained(demo, in_process, tmp_path):
    """`trained(recipe, settings)` runs with `save`, and gives the output folder."""

    def train(recipe="stats-gru", **settings):
        common = {"input": str(demo), "output": str(tmp_path / "out"), "save": True}
        if isinstance(recipe, str):
            recipe = load_recipe(recipe)
        run_recipe(recipe.changed(QUICK, common, settings))
        return tmp_path / "out"

    return train
