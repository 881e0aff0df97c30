import pytest

from quora_kernel.pipeline import run_recipe
from quora_kernel.workbench.catalogue import load_recipe
from tests.support import QUICK


@pytest.fixture
def trained(demo, in_process, tmp_path):
    """`trained(recipe, settings)` runs with `save`, and gives the output folder."""

    def train(recipe="stats-gru", **settings):
        common = {"input": str(demo), "output": str(tmp_path / "out"), "save": True}
        run_recipe(
            (load_recipe(recipe) if isinstance(recipe, str) else recipe).changed(
                QUICK, common, settings
            )
        )
        return tmp_path / "out"

    return train
