import gc
import math
import os
import subprocess
import sys
import time
import weakref
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from quora_kernel.engine.padded import padded_engine
from quora_kernel.models.stats_gru import StatsGru
from quora_kernel.runtime.workers import result_of, start_workers
from quora_kernel.settings import RunSettings
from quora_kernel.tasks.binary import BinaryF1
from quora_kernel.tasks.thresholds import best_cut
from quora_kernel.training import loop, trainer
from quora_kernel.training.model import Model, read_checkpoint
from quora_kernel.training.prediction import predict
from quora_kernel.training.trainer import Pacer, network_epochs
from quora_kernel.workbench.catalogue import load_recipe
from tests.support import SMALL, column

RECIPES = pytest.mark.parametrize("name", ["stats-gru", "pme-ema", "lstm-conv", "lstm-gru"])


@pytest.fixture
def model_of(fits_of):
    def build(name=None, **settings):
        return Model(fits_of(load_recipe(name, settings=SMALL | settings))[0], "cpu")

    return build


def train(fit, device="cpu"):
    epochs = network_epochs(fit, device, Pacer(fit))
    while fit.state in ("waiting", "training"):
        fit.add(next(epochs))
    return fit


def probabilities(model, rows):
    return predict([model.predictor()], model.dataset, rows)[0].sigmoid().numpy()


def test_the_default_network_has_the_published_shapes():
    network = StatsGru(672, 92, load_recipe().methods[0].hidden)
    shapes = [tuple(weight.shape) for weight in network.parameters() if weight.dim() == 2]
    assert shapes == [(384, 672), (384, 128)] * 2 + [(32, 92), (16, 32), (64, 1040), (1, 64)]
    assert [layer.p for layer in network.head if isinstance(layer, nn.Dropout)] == [0.25, 0.1]
    assert [layer.num_features for layer in network.head if isinstance(layer, nn.BatchNorm1d)] == [
        1040,
        64,
    ]


def test_the_default_embedding_is_two_files_fasttext_and_four_flags(model_of):
    assert [block.shape[1] for block in model_of().dataset.embedding.blocks] == [12, 12, 64, 4]


@RECIPES
def test_a_prediction_depends_on_neither_its_batch_nor_the_engine(name, model_of):
    model, rows = model_of(name, predict_length=9, precision="fp32"), np.arange(200)
    together = probabilities(model, rows)
    assert together.std() > 1e-3
    alone = [probabilities(model, rows[row : row + 1])[0] for row in range(30)]
    assert alone == pytest.approx(together[:30], abs=1e-6)
    model.dataset.engine = padded_engine
    assert probabilities(model, rows) == pytest.approx(together, abs=1e-5)


@RECIPES
@pytest.mark.parametrize("engine", ["ragged", "padded"])
def test_every_recipe_learns_on_every_engine(name, engine, device, fits_of, demo):
    if (engine, device) == ("ragged", "cuda"):
        pytest.skip("the ragged engine is the CPU's")
    recipe = load_recipe(
        name,
        settings=SMALL | {"epochs": 3, "fasttext_width": 0, "synonym_rate": 0.02, "engine": engine},
    )
    truth = np.array(column(demo / "solution.csv", "target"), int)
    assert best_cut(truth, train(fits_of(recipe)[0], device).probabilities("wanted"))[1] > 0.85


@RECIPES
def test_a_padded_step_keeps_all_its_tensors_on_the_device(name, fits_of):
    """The meta device stands in for a GPU: mixing its tensors with the CPU's is an error."""
    model = Model(fits_of(load_recipe(name, settings=SMALL | {"engine": "padded"}))[0], "cpu")
    dataset = model.dataset
    dataset.device = torch.device("meta")
    dataset.arrays = {key: one.to("meta") for key, one in dataset.arrays.items()}
    dataset.counts = [one.to("meta") for one in dataset.counts]
    blocks = [one.to("meta") for one in dataset.embedding.blocks]
    dataset.embedding = dataset.embedding._replace(blocks=blocks)
    logits = model.network.to("meta")(dataset.training_batch(torch.arange(8, device="meta"), 5))
    BinaryF1(RunSettings()).loss(logits, torch.ones(8, device="meta"), model.method).backward()
    assert {weight.grad.device.type for weight in model.network.parameters()} == {"meta"}
    assert all(
        layer.input_size % 8 == 0
        for layer in model.network.modules()
        if isinstance(layer, nn.RNNBase)
    )


def test_a_seed_repeats_and_another_differs(fits_of):
    recipe = load_recipe(settings=SMALL)
    runs = [train(fits_of(recipe)[place]).probabilities("wanted") for place in (0, 1, 0)]
    assert np.array_equal(runs[0], runs[2])
    assert not np.allclose(runs[0], runs[1], atol=1e-3)


@pytest.mark.parametrize(("rows", "batch_size"), [(2, 32), (33, 32), (5, 2)])
def test_fewer_rows_than_a_batch_or_one_left_over(rows, batch_size, fits_of):
    fit = fits_of(load_recipe(settings=SMALL | {"batch_size": batch_size}))[0]
    fit = train(replace(fit, fold_of=np.arange(900) >= rows, wanted=np.array([900])))
    assert fit.state == "finished"
    assert 0 < fit.probabilities("wanted").item() < 1


def test_a_deadline_stops_an_epoch_but_not_before_the_model_is_of_use(fits_of, monkeypatch):
    monkeypatch.setattr(trainer, "LEAST_STEPS", 10)
    fit = fits_of(load_recipe(settings=SMALL))[0]
    pacer = Pacer(fit, deadline=0)
    pacer.predicts = False
    epoch = next(network_epochs(fit, "cpu", pacer))
    assert (epoch.share, len(epoch.wanted)) == (10 / 29, 300)


def test_divergence_is_reported_but_a_loss_on_a_large_scale_is_none(fits_of):
    assert math.isnan(
        train(fits_of(load_recipe(settings=SMALL | {"learning_rate": 1e9}))[0]).epochs[-1].loss
    )
    fit = train(fits_of(load_recipe(settings=SMALL | {"positive_weight": 1000, "epochs": 1}))[0])
    assert (fit.state, fit.epochs[0].loss > 10) == ("finished", True)


def test_the_positive_weight_is_torchs():
    logits, labels = torch.tensor([0.3, -1.0, 2.0]), torch.tensor([1.0, 0.0, 1.0])
    expected = nn.BCEWithLogitsLoss(pos_weight=torch.tensor(3.0))(logits, labels)
    assert BinaryF1(RunSettings()).loss(
        logits, labels, load_recipe(settings={"positive_weight": 3}).methods[0]
    ) == pytest.approx(expected)


@pytest.mark.parametrize("optimizer", ["adam", "nadam"])
def test_weight_decay_shrinks_a_weight_that_has_no_gradient(optimizer, model_of):
    model = model_of(weight_decay=2, optimizer=optimizer)
    weight = nn.init.ones_(model.network.head[-1].bias)
    weight.grad = torch.zeros(1)
    model.optimizer.step()
    assert weight.item() == pytest.approx(1 - 2 * SMALL["learning_rate"])


def test_an_overflow_in_fp16_costs_the_model_that_step_alone(model_of):
    model = model_of(epochs=1, batch_size=300)
    model.scaler = torch.amp.GradScaler("cpu", 2.0**12)
    factors = iter([1, torch.inf, 1])
    real_loss = model.loss
    model.loss = lambda logits, rows: real_loss(logits, rows) * next(factors)
    next(loop.train(model, SimpleNamespace(paced=lambda batches, epoch: batches)))
    assert {state["step"].item() for state in model.optimizer.state.values()} == {2}
    assert model.scaler.get_scale() == 2**11
    assert all(weight.isfinite().all() for weight in model.network.parameters())


@RECIPES
def test_a_model_that_moves_after_every_epoch_ends_as_one_that_stays(name, fits_of):
    recipe = load_recipe(name, settings=SMALL | {"epochs": 3})
    moving = fits_of(recipe)[0]
    while moving.epochs_left():
        moving.add(next(network_epochs(moving, "cpu", Pacer(moving))))
    staying = train(fits_of(recipe)[0])
    assert np.array_equal(moving.probabilities("wanted"), staying.probabilities("wanted"))


def test_training_from_the_api_does_not_import_validation():
    code = """
import sys
from quora_kernel.workbench.api import load_recipe, run_recipe
load_recipe("stats-gru")
print({"sklearn", "matplotlib"} & {*sys.modules})
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("recipe", ["stats-gru", "pme-ema", "lstm-conv"])
def test_a_model_frees_its_arrays_without_the_garbage_collector(recipe, model_of):
    """Old objects are seldom collected, and on a GPU each model has its own copy of the arrays."""
    gc.disable()
    try:
        model = model_of(recipe)
        model.network(model.dataset.training_batch(torch.arange(8), 5)).sum().backward()
        dataset, model = weakref.ref(model.dataset), None
        assert dataset() is None
    finally:
        gc.enable()


def test_a_worker_keeps_its_job_though_it_grows_by_a_gigabyte():
    held = []

    def grow(size):
        held.append(np.ones(size, np.uint8))
        return os.getpid(), len(held)

    with start_workers(1) as (worker,):
        replies = []
        for size in (1, 2**30, 1, 1):
            replies.append(result_of(worker.submit(grow, size=size)))
            time.sleep(0.4)  # loky's pools look at their memory once a second
    assert replies == [(replies[0][0], calls) for calls in (1, 2, 3, 4)]


def test_the_last_epochs_predictions_are_weighted(fits_of):
    fit, each = fits_of(load_recipe(settings=SMALL | {"epochs": 3, "epoch_weights": [1, 3]}))[0], []
    for epoch in network_epochs(fit, "cpu", Pacer(fit)):
        fit.add(epoch)
        each.append(fit.epochs[-1].wanted)
    assert fit.probabilities("wanted") == pytest.approx(0.25 * each[1] + 0.75 * each[2])


def test_the_average_is_debiased_updated_ten_times_an_epoch_and_what_predicts(model_of):
    model, restored = model_of("pme-ema", batch_size=45), model_of("pme-ema", batch_size=45)
    for step in range(1, 21):
        nn.init.constant_(model.network.head[2].bias, step)
        model.average.update(model.network)
    restored.restore(read_checkpoint(model.checkpoint()))
    expected = np.average(range(2, 21, 2), weights=0.9 ** np.arange(9, -1, -1))
    assert restored.predictor().head[2].bias.item() == pytest.approx(expected)
    assert restored.network.head[2].bias.item() == 20


@pytest.mark.parametrize(
    ("schedule", "shares"),
    [
        ("decay", {0: 1, 99: 1, 100: 0.8, 250: 0.64}),
        ("one-cycle", {0: 0.04, 75: 0.52, 150: 1, 325: 0.5, 500: 0.001}),
    ],
)
def test_learning_rates_follow_their_schedule_across_checkpoints(schedule, shares, model_of):
    settings = {"schedule": schedule, "epochs": 5, "batch_size": 9}
    model, rates = model_of(**settings), []
    for step in range(500):
        if step == 120:
            saved, model = model.checkpoint(), model_of(**settings)
            model.restore(read_checkpoint(saved))
        rates.append(model.optimizer.param_groups[0]["lr"])
        model.optimizer.step()
        model.schedule.step()
    rates.append(model.optimizer.param_groups[0]["lr"])
    assert {step: rates[step] / SMALL["learning_rate"] for step in shares} == pytest.approx(
        shares, rel=0.02
    )
