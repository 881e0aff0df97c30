"""Each fold's models as an ensemble, whatever metric is to score it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from quora_kernel.settings import Member, Recipe
from quora_kernel.tasks.thresholds import log_loss
from quora_kernel.training.ensemble import average

Predictions = Mapping[Member, np.ndarray]
Folds = Sequence[tuple[np.ndarray, np.ndarray]]  # each fold's labels and probabilities


@dataclass(frozen=True, repr=False)
class OutOfFold:
    recipe: Recipe
    labels: np.ndarray
    fold_of: np.ndarray  # from 0
    predictions: Sequence[Predictions]  # for each fold, each model's (epochs, rows)
    tests: Sequence[Predictions]  # for each fold, each model's for the test rows
    train_seconds: float  # of CPU time, summed over the fits
    tune_weights: bool

    @property
    def members(self) -> list[Member]:
        return list(self.predictions[0])

    def weights_without(self, fold: int | None) -> dict[str, float]:
        """Of a blend's parts: as set, or else those with the least log loss on the other folds."""
        weights = {method.name: method.weight for method in self.recipe.methods}
        if not self.tune_weights or len(weights) == 1:
            return weights
        rows = self.fold_of != fold
        parts = np.stack([self.part_probabilities[name][rows] for name in weights], -1)
        found = minimize(
            lambda logits: log_loss(self.labels[rows], parts @ softmax(logits)),
            np.zeros(len(weights)),
        )
        shares = softmax(found.x).round(3).clip(1e-3)
        return dict(zip(weights, shares.tolist(), strict=True))

    @cached_property
    def fold_weights(self) -> list[dict[str, float]]:
        return [self.weights_without(fold) for fold in range(len(self.predictions))]

    def ensemble(self, predictions: Predictions, weights: Mapping[str, float]) -> np.ndarray:
        weighted = {}
        for member, own in predictions.items():
            method = replace(member.method, weight=weights[member.method.name])
            weighted[replace(member, method=method)] = own
        return average(weighted, self.recipe.run.averaging)

    def folds(self, members: Sequence[Member] = (), epoch: int | None = None) -> Folds:
        """The ensemble of `members` after `epoch`; by default, of all at their end."""
        folds = []
        for fold, predictions in enumerate(self.predictions):
            last = {one: predictions[one][:epoch][-1] for one in members or predictions}
            probabilities = self.ensemble(last, self.fold_weights[fold])
            folds.append((self.labels[self.fold_of == fold], probabilities))
        return folds

    def in_row_order(self, by_fold: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate(by_fold)[self.fold_of.argsort(kind="stable").argsort()]

    @cached_property
    def probabilities(self) -> np.ndarray:
        return self.in_row_order([scores for _, scores in self.folds()])

    @cached_property
    def part_probabilities(self) -> dict[str, np.ndarray]:
        parts = {}
        for method in self.recipe.methods:
            own = [member for member in self.members if member.method.name == method.name]
            means = [np.mean([fold[one][-1] for one in own], 0, float) for fold in self.predictions]
            parts[method.name] = self.in_row_order(means)
        return parts

    @cached_property
    def test_probabilities(self) -> np.ndarray:
        """The mean of every fold's ensemble. It is empty if the input had no test.csv."""
        weights = self.weights_without(None)
        return np.mean([self.ensemble(fold, weights) for fold in self.tests], 0).round(10)
