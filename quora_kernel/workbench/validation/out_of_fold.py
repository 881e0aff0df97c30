"""Each fold's models as an ensemble, whatever metric is to score it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import softmax

from quora_kernel.settings import Member, Recipe
from quora_kernel.tasks.classification import Classification
from quora_kernel.tasks.metrics import mean_log_loss
from quora_kernel.workbench.validation.uncertainty import Estimate

Predictions = Mapping[Member, np.ndarray]
Folds = Sequence[tuple[np.ndarray, np.ndarray]]  # each fold's labels and probabilities


@dataclass(frozen=True, repr=False)
class OutOfFold(ABC):
    recipe: Recipe
    labels: np.ndarray
    fold_of: np.ndarray  # from 0
    predictions: Sequence[Predictions]  # for each fold, each model's (epochs, rows)
    tests: Sequence[Predictions]  # for each fold, each model's for the test rows
    train_seconds: float  # of CPU time, summed over the fits
    tune_weights: bool
    classes: Sequence[Any]

    @property
    @abstractmethod
    def score(self) -> Estimate:
        """By the recipe's metric, at thresholds chosen without the fold that they score."""

    @property
    @abstractmethod
    def chosen(self) -> np.ndarray:
        """Each row's class, or its labels."""

    @abstractmethod
    def gain_over(self, other: Self) -> Estimate:
        """The difference in the score, on the same resamples of the rows."""

    @abstractmethod
    def fold_scores(self, folds: Folds) -> list[float]: ...

    @abstractmethod
    def tables(self) -> list[pd.DataFrame]: ...

    @abstractmethod
    def headline(self) -> str: ...

    def __repr__(self) -> str:
        texts = [
            table.reset_index().to_string(index=False, float_format="{:.4f}".format)
            for table in self.tables()
        ]
        return "\n\n".join([*texts, self.headline()])

    @cached_property
    def task(self) -> Classification:
        return Classification(self.recipe.run, self.classes)

    @property
    def metric(self) -> str:
        return self.recipe.run.metric.replace("f1", "F1")

    def opening(self) -> str:
        return (
            f"{self.recipe.name}, {len(self.predictions)} folds of {len(self.members)} models on "
            f"{len(self.labels):,} rows: {self.metric} {self.score}."
        )

    def tuned(self) -> Recipe:
        """A blend that is "tuned" finds its own weights in the kernel."""
        if self.recipe.run.blend == "tuned":
            return self.recipe
        weights = self.weights_without(None)
        return self.recipe.changed({f"{name}.weight": weights[name] for name in weights})

    @cached_property
    def seed_luck(self) -> tuple[float, int] | None:
        """The score's variance from the seeds, by a jackknife over models, and its freedom."""
        others = len(self.members) - 1
        if not others:
            return None
        scores = [self.fold_scores(self.folds(rest)) for rest in combinations(self.members, others)]
        variances = others * np.var(scores, 0)
        return float(variances.mean() / len(variances)), len(variances) * others

    @property
    def members(self) -> list[Member]:
        return list(self.predictions[0])

    def weights_without(self, fold: int | None) -> dict[str, float]:
        """Of a blend's parts: as set, or else those with the least log loss on the other folds."""
        weights = {method.name: method.weight for method in self.recipe.methods}
        if self.recipe.run.blend == "tuned":
            others = [
                (self.fold_of == other, {member: own[-1] for member, own in predictions.items()})
                for other, predictions in enumerate(self.predictions)
                if other != fold
            ]
            return self.task.tuned_weights(self.labels, others)
        if not self.tune_weights or len(weights) == 1:
            return weights
        rows = self.fold_of != fold
        parts = np.stack([self.part_probabilities[name][rows] for name in weights], -1)
        found = minimize(
            lambda logits: mean_log_loss(self.labels[rows], parts @ softmax(logits)),
            np.zeros(len(weights)),
        )
        shares = softmax(found.x).round(3).clip(1e-3)
        return dict(zip(weights, shares.tolist(), strict=True))

    @cached_property
    def fold_weights(self) -> list[dict[str, float]]:
        return [self.weights_without(fold) for fold in range(len(self.predictions))]

    def ensemble(self, predictions: Predictions, weights: Mapping[str, float]) -> np.ndarray:
        if self.recipe.run.blend == "tuned":
            return self.task.blend(predictions, weights)
        weighted = {}
        for member, own in predictions.items():
            method = replace(member.method, weight=weights[member.method.name])
            weighted[replace(member, method=method)] = own
        return self.task.blend(weighted, {})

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


def counting(name: str, last: int) -> pd.Index:
    return pd.RangeIndex(1, last + 1, name=name)
