from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch import nn

from quora_kernel.models.max_gru import MaxGru
from quora_kernel.options import pilot
from quora_kernel.options.pilot import drawn_rows
from quora_kernel.runtime.output import write_csv
from quora_kernel.settings import Recipe
from quora_kernel.training.model import Model
from quora_kernel.workbench.catalogue import load_recipe, run_recipe
from tests.support import QUICK, probabilities_in


def test_rows_take_turns_by_their_chances_and_every_epoch_has_as_many():
    chances = np.tile(np.float32([0, 0.05, 0.25, 1, 0.05, 0]), 2000)
    labels = np.tile([0, 0, 0, 0, 1, 1], 2000)
    epochs = [drawn_rows(chances, labels, 7, epoch) for epoch in range(4)]
    assert {len(np.unique(rows)) for rows in epochs} == {4600}
    times = np.bincount(np.concatenate(epochs), minlength=len(labels)).reshape(-1, 6)
    assert times.mean(0) == pytest.approx([0, 0.2, 1, 4, 4, 0], abs=0.03)
    assert np.mean(times[:, 2] == 1) > 0.9


def test_the_pilots_regression_is_scikit_learns():
    rng = np.random.default_rng(0)
    columns = np.column_stack([rng.normal(size=(600, 5)), np.ones(600)]).astype(np.float32)
    labels = (columns[:, 0] - columns[:, 1] + rng.logistic(size=600) > 1).astype(np.int8)
    theirs = LogisticRegression(alpha=pilot.RIDGE * columns.var(0, ddof=1).mean(), tol=1e-8)
    theirs.fit(columns[:, :-1], labels)
    ours = pilot.logistic_regression(torch.from_numpy(columns), torch.from_numpy(labels))
    assert ours.numpy() == pytest.approx([*theirs.coef_[0], *theirs.intercept_], abs=1e-3)


def test_the_pilot_sees_no_held_out_label_and_undoes_its_own_sample(fits_of, monkeypatch):
    (fit,) = fits_of(load_recipe(settings=QUICK | {"easy_below": 1}))
    fit.fold_of = (np.arange(900) >= 600).astype(np.int16)
    others = np.r_[fit.labels[:600], 1 - fit.labels[600:]]
    chances = pilot.pilot_chances(fit)
    assert np.array_equal(chances, pilot.pilot_chances(replace(fit, labels=others)))
    assert chances[:600].all()
    assert not chances[600:].any()
    monkeypatch.setattr(pilot, "PILOT_ROWS", 100)
    # It would be three times as high.
    assert pilot.pilot_chances(fit).mean() == pytest.approx(chances.mean(), rel=0.4)


@pytest.mark.parametrize("engine", ["ragged", "padded"])
def test_probabilities_stay_calibrated(demo, in_process, tmp_path, engine):
    """One in 20 about cats is flagged, and half about dogs. Uncorrected, cats would get 0.2."""
    texts = ["Why are cats so"] * 2000 + ["Why are dogs so"] * 400
    labels = [int(row % (20 if row < 2000 else 2) == 0) for row in range(2400)]
    write_csv(tmp_path / "train.csv", {"question_text": texts, "target": labels})
    write_csv(tmp_path / "test.csv", {"qid": [1, 2], "question_text": [texts[0], texts[-1]]})
    settings = {
        "input": str(tmp_path),
        "vectors": str(demo),
        "output": str(tmp_path),
        "engine": engine,
    }
    settings |= {
        "easy_below": 0.3,
        "pca_width": 8,
        "epochs": 4,
        "schedule": "one-cycle",
        "models": 2,
    }
    record = run_recipe(
        load_recipe(
            "pme-ema", settings=QUICK | settings | {"weight_averaging": 0, "batch_size": 64}
        )
    )
    assert engine in record["hardware"]
    assert {"pca", "pilot"} < record["stage_seconds"].keys()
    assert probabilities_in(tmp_path) == pytest.approx([0.05, 0.5], rel=0.3)


def test_the_last_bias_starts_at_the_odds_of_the_training_rows(fits_of):
    (fit,) = fits_of(load_recipe(settings=QUICK | {"base_rate_bias": True}))
    fit.fold_of = (np.arange(900) >= 500).astype(np.int16)
    model = Model(fit, "cpu")
    assert model.network.head[-1].bias.sigmoid().item() == pytest.approx(fit.labels[:500].mean())


class Gated(MaxGru):
    """The layer that is defined last does not give the logit."""

    def __init__(self, *widths):
        super().__init__(*widths)
        self.gate = nn.Linear(2 * widths[-1], 1)

    def forward(self, batch):
        pooled = batch.pool(batch.read(self.recurrent)).max
        return self.head(pooled * self.gate(pooled).sigmoid())[:, 0]


def test_the_base_rate_goes_to_the_layer_that_gives_the_logit(fits_of):
    method = replace(load_recipe().methods[0], network=Gated, base_rate_bias=True)
    (fit,) = fits_of(Recipe("gated", [method]).changed(QUICK))
    network = Model(fit, "cpu").network
    assert network.head[-1].bias.sigmoid().item() == pytest.approx(fit.labels.mean())
    assert abs(network.gate.bias.item()) < 0.25
