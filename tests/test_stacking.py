"""The GPU's fast path. On a CPU, all of it runs but the graph capture."""

import numpy as np
import pytest
import torch

from quora_kernel.training import probe
from quora_kernel.training.batches import Plan, quantile_plan
from quora_kernel.training.dataset import Dataset
from quora_kernel.training.engines import ENGINES
from quora_kernel.training.learner import Learner
from quora_kernel.training.probe import stacking_fault, without_dropout
from quora_kernel.workbench.catalogue import load_recipe
from tests.support import SMALL

SETTINGS = SMALL | {"models": 3, "fasttext_width": 0, "train_length": 11}


def set_up(recipe, data, device, members=None, dtype=torch.float32):
    members, arrays = members or recipe.members(), data.arrays(device)
    learners = [Learner(member, Dataset(arrays, member, dtype)) for member in members]
    plans = [
        quantile_plan(np.arange(200), learner.dataset.lengths, member.method, np.random.default_rng(member.seed))
        for member, learner in zip(members, learners, strict=True)
    ]
    return learners, plans, torch.from_numpy(data.labels).float().to(device)


def train(engine, recipe, data, device, members=None):
    learners, plans, labels = set_up(recipe, data, device, members)
    for learner in learners:
        without_dropout(learner)
        # Adam would blow up the rounding noise in gradients that are zero, such as a bias's before BatchNorm.
        learner.optimizer = torch.optim.SGD(learner.network.parameters(), momentum=0.9)
    for step, _ in enumerate(ENGINES[engine](learners, plans, labels)):
        for learner in learners:
            learner.update(0, step, len(plans[0].caps))
    return [learner.network.state_dict() for learner in learners]


@pytest.mark.parametrize("name", ["stats-gru", "pme-ema", "lstm-conv"])
def test_stacked_models_train_exactly_as_separate_ones(name, device, prepared, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    recipe = load_recipe(name, settings=SETTINGS)
    data = prepared(recipe)
    stacked = train("stacked", recipe, data, device)
    separate = [train("padded", recipe, data, device, [member])[0] for member in recipe.members()]
    torch.testing.assert_close(stacked, separate, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("name", ["stats-gru", "lstm-conv"])
def test_each_model_and_each_step_draws_its_own_dropout(name, device, prepared):
    recipe = load_recipe(name, settings=SETTINGS)
    learners, plans, labels = set_up(recipe, prepared(recipe), device, recipe.members()[:1] * 2)
    twice = Plan(plans[0].batches[:1] * 2, plans[0].caps[:1] * 2)
    losses = [loss for step in ENGINES["stacked"](learners, [twice, twice], labels) for loss in step.tolist()]
    assert len(set(losses)) == 4


def test_an_overflow_in_fp16_costs_only_that_model_its_step(device, prepared):
    recipe = load_recipe(settings=SETTINGS)
    learners, plans, labels = set_up(recipe, prepared(recipe), device, dtype=torch.float16)
    learners[1].scaler = torch.amp.GradScaler(device, 2.0**60)
    before = [learner.network.head[-1].weight.clone() for learner in learners]
    next(ENGINES["stacked"](learners, plans, labels))
    for learner in learners:
        learner.update(0, 0, 1)
    moved = [not learner.network.head[-1].weight.equal(old) for learner, old in zip(learners, before, strict=True)]
    assert moved == [True, False, True]
    assert [learner.scaler.get_scale() for learner in learners] == [2**12, 2**59, 2**12]


@pytest.mark.parametrize(
    ("error", "slowness", "verdict"),
    [(1, 0.5, ""), (1.2, 0.5, "its gradients differ by 20%"), (1, 2, "it takes 2.0 times as long")],
)
def test_the_probe_wants_agreement_and_speed(error, slowness, verdict, device, prepared, monkeypatch):
    really_try = probe.try_engine

    def tampered(engine, *arguments):
        gradients, _ = really_try(engine, *arguments)
        return (gradients * error, slowness) if engine == "stacked" else (gradients, 1)

    monkeypatch.setattr(probe, "try_engine", tampered)
    monkeypatch.setattr(probe, "settle_worker", lambda *_: None)
    recipe = load_recipe(settings=SETTINGS)
    data = prepared(recipe)
    assert stacking_fault(data.task("stacked"), data.store, [recipe.members()], device, 1) == verdict
