import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from quora_kernel.models.lstm_conv import ChannelDropout
from quora_kernel.models.stats_gru import StatsGru
from quora_kernel.training import loop
from quora_kernel.training.dataset import Dataset
from quora_kernel.training.learner import Learner, MovingAverage, learning_rate
from quora_kernel.training.loop import train_epoch
from quora_kernel.training.prediction import predict
from quora_kernel.training.thresholds import best_cut
from quora_kernel.workbench.catalogue import load_recipe
from tests.support import SMALL, column

RECIPES = pytest.mark.parametrize("name", ["stats-gru", "pme-ema", "lstm-conv"])


def test_the_default_network_has_the_published_shapes():
    network = StatsGru(668, 92, load_recipe().methods[0].hidden)
    shapes = [tuple(weight.shape) for weight in network.parameters() if weight.dim() == 2]
    assert shapes == [(384, 668), (384, 128)] * 2 + [(32, 92), (16, 32), (64, 1040), (1, 64)]
    assert [layer.p for layer in network.head if isinstance(layer, nn.Dropout)] == [0.25, 0.1]
    assert [layer.num_features for layer in network.head if isinstance(layer, nn.BatchNorm1d)] == [1040, 64]


def test_the_default_embedding_is_two_files_fasttext_and_four_flags(prepared):
    recipe = load_recipe(settings=SMALL)
    dataset = Dataset(prepared(recipe).arrays(), recipe.members()[0], torch.float32)
    assert [block.shape[1] for block in dataset.blocks] == [12, 12, 64, 4]


@RECIPES
def test_a_prediction_depends_on_neither_its_batch_nor_the_engine(name, prepared):
    recipe = load_recipe(name, settings=SMALL | {"predict_length": 9})
    member = recipe.members()[0]
    dataset = Dataset(prepared(recipe).arrays(), member, torch.float32)
    network, rows = Learner(member, dataset).predictor(), np.arange(200)
    together = predict(network, dataset, rows, "ragged")
    assert together.std() > 1e-3
    alone = [predict(network, dataset, rows[row : row + 1], "ragged")[0] for row in range(30)]
    assert alone == pytest.approx(together[:30], abs=1e-6)
    assert predict(network, dataset, rows, "padded") == pytest.approx(together, abs=1e-5)


def train(task, arrays, members, epochs):
    checkpoints = [None] * len(members)
    for number in range(epochs):
        epoch = train_epoch(task, arrays, members, number, checkpoints, then_predict=True)
        checkpoints = epoch.checkpoints
    return epoch


@RECIPES
@pytest.mark.parametrize("engine", ["ragged", "padded", "stacked"])
def test_every_recipe_learns_on_every_engine(name, engine, device, prepared, demo):
    if (engine, device) == ("ragged", "cuda"):
        pytest.skip("the ragged engine is the CPU's")
    recipe = load_recipe(name, settings=SMALL | {"epochs": 3, "fasttext_width": 0, "synonym_rate": 0.02})
    data = prepared(recipe)
    task = data.task(engine, torch.float16 if device == "cuda" else torch.float32)
    epoch = train(task, data.arrays(device), recipe.members()[:1], 3)
    truth = np.array(column(demo / "solution.csv", "target"), int)
    assert best_cut(truth, epoch.probabilities[0])[1] > 0.85


def test_a_seed_repeats_and_another_differs(prepared):
    recipe = load_recipe(settings=SMALL)
    data, (first, second) = prepared(recipe), recipe.members()[:2]
    runs = [
        train(data.task("ragged"), data.arrays(), [member], 2).probabilities[0] for member in (first, second, first)
    ]
    assert np.array_equal(runs[0], runs[2])
    assert not np.allclose(runs[0], runs[1], atol=1e-3)


@pytest.mark.parametrize("rows", [2, 5, 33])
def test_fewer_rows_than_a_batch_or_one_left_over(rows, prepared):
    recipe = load_recipe(settings=SMALL)
    data = prepared(recipe)
    task = replace(data.task("ragged"), train_rows=np.arange(rows), predict_rows=np.array([900]))
    epoch = train(task, data.arrays(), recipe.members()[:1], 1)
    assert (epoch.share, epoch.probabilities[0].shape) == (1, (1,))
    assert 0 < epoch.probabilities[0][0] < 1


def test_a_deadline_stops_an_epoch_but_not_before_the_model_is_of_use(prepared, monkeypatch):
    monkeypatch.setattr(loop, "LEAST_STEPS", 9)
    recipe = load_recipe(settings=SMALL)
    data = prepared(recipe)
    epoch = train_epoch(data.task("padded", deadline=0), data.arrays(), recipe.members()[:1], 0, [None], False)
    assert (epoch.share, len(epoch.probabilities[0])) == (10 / 29, 300)


def test_divergence_is_reported(prepared):
    recipe = load_recipe(settings=SMALL | {"learning_rate": 1e9})
    data = prepared(recipe)
    assert math.isnan(train(data.task("ragged"), data.arrays(), recipe.members()[:1], 1).losses[0])


def test_the_moving_average():
    layer, average = nn.Linear(1, 1), MovingAverage(0.9)
    for value in (10, 20, 0):
        nn.init.constant_(layer.weight, value)
        average.update(layer)
    assert average.values["weight"].item() == pytest.approx(9.9)  # 10, then 11, then 9.9


def test_the_average_is_updated_ten_times_an_epoch_and_is_what_predicts(prepared):
    recipe = load_recipe("pme-ema", settings=SMALL)
    member = recipe.members()[0]
    learner = Learner(member, Dataset(prepared(recipe).arrays(), member, torch.float32))
    expected = 3
    for step in range(40):
        nn.init.constant_(learner.network.head[2].bias, step)
        learner.update(0, step, 40)
        expected = 0.9 * expected + 0.1 * step if step % 4 == 3 else expected
    restored = Learner(member, learner.dataset, learner.checkpoint())
    assert restored.predictor().head[2].bias.item() == pytest.approx(expected)
    assert restored.network.head[2].bias.item() == 39


def test_learning_rates():
    decay, cycle = (load_recipe(name).methods[0] for name in ("stats-gru", "lstm-conv"))
    assert [learning_rate(decay, done) for done in (0, 0.99, 1, 2.5)] == pytest.approx([1e-3, 1e-3, 8e-4, 6.4e-4])
    shares = [learning_rate(cycle, done * cycle.epochs) / cycle.learning_rate for done in (0, 0.15, 0.3, 0.65, 1)]
    assert shares == pytest.approx([0.04, 0.52, 1, 0.5005, 0.001])


def test_channel_dropout_draws_once_for_a_packed_batch_and_by_question_for_a_padded_one():
    torch.manual_seed(0)
    packed, padded = (ChannelDropout(0.5)(torch.ones(shape)) for shape in [(9, 40), (3, 9, 40)])
    assert packed.unique().tolist() == [0, 2]
    assert (len(packed.unique(dim=0)), len(padded.flatten(0, 1).unique(dim=0))) == (1, 3)
