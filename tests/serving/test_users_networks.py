"""A network as public kernels write it either works, or is refused at once with its remedy."""

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from quora_kernel.workbench.api import KernelError, build, cross_validate, load_model, load_recipe
from tests.serving.test_saved_models import PADDED, questions_of
from tests.support import QUICK, probabilities_in, run

TEMPLATE = """
import torch
from torch import nn
from quora_kernel.settings import Method, Recipe

class Own(nn.Module):
    def __init__(self, width, statistics, hidden):
        super().__init__()
        self.layer = {layer}
        self.head = nn.Linear(16, 1)
        self.steps = nn.Parameter(torch.zeros(20, 1))

    def forward(self, batch):
        vectors, mask = batch.padded()
        return self.head({pooled}){last}

RECIPE = Recipe("own", [Method("own", {network})])
"""
PLAIN = {
    "layer": "nn.Linear(width, 16)",
    "pooled": "batch.pool(self.layer(vectors)).max",
    "last": "[:, 0]",
    "network": "Own",
}
IGNORES_MASK = {"pooled": "self.layer(vectors).relu().mean(1) * 10"}
FIXED_STEPS = {"pooled": "(self.layer(vectors) * self.steps.exp()).amax(1)"}
WEIGHT_NORM = {"layer": "nn.utils.weight_norm(nn.Linear(width, 16))"}
PARAMETRIZED = {"layer": "nn.utils.parametrizations.weight_norm(nn.Linear(width, 16))"}
WORKING = {
    "wide convolution": (
        {"layer": "nn.Conv1d(width, 16, 5)", "pooled": "self.layer(vectors.mT).amax(2)"},
        {},
    ),
    "squeeze": ({"last": ".squeeze()"}, {}),
    "fixed steps": (FIXED_STEPS, {"train_length": 20, "predict_length": 20}),
    "weight_norm": (WEIGHT_NORM, {"weight_averaging": 0.5}),
    "parametrized weight_norm": (PARAMETRIZED, {"weight_averaging": 0.5}),
    "no mask": (IGNORES_MASK, {}),
}
SHORT_AND_LONG = ["", "Why", "Why so dreadful?", "Why are cats so dreadful? " * 20]


@pytest.fixture
def idea_with(tmp_path):
    def write(parts):
        (tmp_path / "idea.py").write_text(TEMPLATE.format_map(PLAIN | parts))
        return tmp_path / "idea.py"

    return write


def assert_alone_as_in_a_table(out, idea, demo):
    model = load_model(out / "model", idea, PADDED)
    texts = SHORT_AND_LONG + questions_of(demo)
    together = model.predict_proba(texts)[:, 1]
    alone = [model.predict_proba([text])[0, 1] for text in texts[:10]]
    assert alone == pytest.approx(together[:10], abs=1e-5)
    assert together[len(SHORT_AND_LONG) :] == pytest.approx(probabilities_in(out), abs=1e-3)


@pytest.mark.filterwarnings("ignore:.*weight_norm.* is deprecated")
@pytest.mark.parametrize("name", WORKING)
def test_it_learns_and_gives_a_text_the_same_alone_as_in_a_table(name, idea_with, trained, demo):
    parts, settings = WORKING[name]
    idea = idea_with(parts)
    out = trained(load_recipe(idea), engine="auto", precision="fp32", **settings)
    assert roc_auc_score(pd.read_csv(demo / "solution.csv").target, probabilities_in(out)) > 0.85
    assert_alone_as_in_a_table(out, idea, demo)


def test_a_network_with_no_mask_is_the_same_alone_after_cv_and_a_built_kernel(
    idea_with, demo, in_process, tmp_path
):
    idea = idea_with(IGNORES_MASK)
    cross_validate(load_recipe(idea, settings=QUICK), demo, tmp_path / "cv", 2)
    tuned = load_recipe(config=tmp_path / "cv/tuned.toml", settings={"save": True})
    assert run(build(tuned, tmp_path / "dist"), demo, cwd=tmp_path / "out").stderr == ""
    assert_alone_as_in_a_table(tmp_path / "out", idea, demo)


@pytest.mark.parametrize(
    ("parts", "remedy"),
    [
        (FIXED_STEPS, "set train_length and predict_length to that"),
        ({"layer": "torch.compile(nn.Linear(width, 16))"}, "take torch.compile out"),
        ({"network": "lambda *widths: torch.compile(Own(*widths))"}, "take torch.compile out"),
    ],
    ids=["fixed steps", "compiled layer", "compiled network"],
)
def test_a_build_refuses_it_with_the_remedy(parts, remedy, idea_with, tmp_path):
    with pytest.raises(KernelError, match=f"^own fails its check: .*{remedy}"):
        build(load_recipe(idea_with(parts), settings=QUICK), tmp_path / "dist")
    assert not (tmp_path / "dist").exists()
