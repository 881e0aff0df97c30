"""The GPU's fast path. On a CPU, all of it runs but the graph capture."""

import numpy as np
import pytest
import torch
from quora_kernel.engine.stacked import quantile_batches, stacked_steps
from torch import nn

from quora_kernel.training import stacking
from quora_kernel.training.fit import load_models, separate_steps
from quora_kernel.workbench.catalogue import load_recipe
from tests.support import SMALL

SETTINGS = SMALL | {
    "models": 3,
    "fasttext_width": 0,
    "train_length": 11,
    "engine": "stacked",
    "precision": "fp32",
}


def set_up(fits, device):
    models = load_models(fits, device)
    rngs = [np.random.default_rng(fit.member.seed) for fit in fits]
    plans = [
        quantile_batches(np.arange(200), models[0].dataset.lengths, 6, models[0].method, rng)
        for rng in rngs
    ]
    return models, plans, torch.from_numpy(fits[0].labels).float().to(device)


def train(take_steps, fits, device):
    models, plans, labels = set_up(fits, device)
    for model in models:
        for module in model.network.modules():
            if isinstance(module, nn.Dropout):
                module.p = 0
        # Adam would blow up the rounding noise in gradients that are zero, such as a bias's before BatchNorm.
        model.optimizer = torch.optim.SGD(model.network.parameters(), 0.01, momentum=0.9)
        model.schedule = torch.optim.lr_scheduler.StepLR(model.optimizer, 100)
    list(take_steps(models, plans, labels))
    return [model.network.state_dict() for model in models]


@pytest.mark.parametrize("name", ["stats-gru", "pme-ema", "lstm-conv", "lstm-gru"])
def test_stacked_models_train_exactly_as_separate_ones(name, device, fits_of, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    fits = fits_of(load_recipe(name, settings=SETTINGS))
    separate = [train(separate_steps, [fit], device)[0] for fit in fits]
    torch.testing.assert_close(train(stacked_steps, fits, device), separate, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("name", ["stats-gru", "lstm-conv"])
def test_each_model_and_each_step_draws_its_own_dropout(name, device, fits_of):
    models, plans, labels = set_up(fits_of(load_recipe(name, settings=SETTINGS))[:1] * 2, device)
    for model in models:
        model.update = lambda: None
    assert (
        len(
            {
                loss
                for step in stacked_steps(models, [plans[0][:1] * 2] * 2, labels)
                for loss in step.tolist()
            }
        )
        == 4
    )


def test_an_overflow_in_fp16_costs_only_that_model_its_step(device, fits_of, monkeypatch):
    monkeypatch.setattr(
        "quora_kernel.training.fit.engine_for", lambda *_: ("stacked", torch.float16)
    )
    models, plans, labels = set_up(fits_of(load_recipe(settings=SETTINGS)), device)
    models[1].scaler = torch.amp.GradScaler(device, 2.0**60)
    before = [model.network.head[-1].weight.clone() for model in models]
    next(stacked_steps(models, plans, labels))
    moved = [
        not model.network.head[-1].weight.equal(old)
        for model, old in zip(models, before, strict=True)
    ]
    assert moved == [True, False, True]
    assert [model.scaler.get_scale() for model in models] == [2**12, 2**59, 2**12]


@pytest.mark.parametrize(
    ("error", "slowness", "verdict"),
    [(1, 0.5, ""), (1.2, 0.5, "its gradients differ by 20%"), (1, 2, "it takes 2.0 times as long")],
)
def test_the_probe_wants_agreement_and_speed(
    error, slowness, verdict, device, fits_of, monkeypatch
):
    really_try = stacking.try_engine

    def tampered(take_steps, *arguments):
        gradients, _ = really_try(take_steps, *arguments)
        return (gradients * error, slowness) if take_steps is stacked_steps else (gradients, 1)

    monkeypatch.setattr(stacking, "try_engine", tampered)
    assert stacking.stacking_fault([fits_of(load_recipe(settings=SETTINGS))], device, 1) == verdict
