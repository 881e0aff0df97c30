"""A recipe's out-of-fold predictions, and what they say."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.metrics import average_precision_score

from quora_kernel.settings import Member, Recipe, parse_threshold
from quora_kernel.tasks.thresholds import best_cut, cut_for, f1, log_loss
from quora_kernel.training.ensemble import average
from quora_kernel.workbench.validation.rules import RULES, Folds, flag, thresholds_from_others
from quora_kernel.workbench.validation.uncertainty import Estimate, f1_estimate


@dataclass(frozen=True, repr=False)
class Study:
    """Every F1 here is at thresholds chosen without the fold that they score, unless it says "best"."""

    recipe: Recipe
    rule: str
    labels: np.ndarray
    fold_of: np.ndarray
    predictions: list[Mapping[Member, np.ndarray]]  # for each fold, each model's (epochs, rows)
    train_seconds: float  # of CPU time, summed over the fits
    tests: Sequence[
        Mapping[Member, np.ndarray]
    ] = ()  # for each fold, each model's for the test rows
    tune_weights: bool = False

    def weights_without(self, fold: int | None) -> dict[str, float]:
        """Of the parts of a blend: as set, or else those with the least log loss on the other folds."""
        weights = {member.method.name: member.method.weight for member in self.predictions[0]}
        if not self.tune_weights or len(weights) == 1:
            return weights
        rows = self.fold_of != fold
        parts = np.column_stack([self.part_probabilities[name][rows] for name in weights])
        found = minimize(
            lambda logits: log_loss(self.labels[rows], parts @ softmax(logits)),
            np.zeros(len(weights)),
        )
        return dict(zip(weights, softmax(found.x).round(3).clip(1e-3).tolist(), strict=True))

    @cached_property
    def fold_weights(self) -> list[dict[str, float]]:
        return [self.weights_without(fold) for fold in range(len(self.predictions))]

    def ensemble(
        self, predictions: Mapping[Member, np.ndarray], weights: Mapping[str, float]
    ) -> np.ndarray:
        weighted = {
            replace(one, method=replace(one.method, weight=weights[one.method.name])): own
            for one, own in predictions.items()
        }
        return average(weighted, self.recipe.run.averaging)

    def folds(self, models: int | None = None, epoch: int | None = None) -> Folds:
        """The ensemble of the first `models` after `epoch`; by default, of all at their end."""
        return [
            (
                self.labels[self.fold_of == fold],
                self.ensemble(
                    {
                        member: epochs[:epoch][-1]
                        for member, epochs in list(predictions.items())[:models]
                    },
                    self.fold_weights[fold],
                ),
            )
            for fold, predictions in enumerate(self.predictions)
        ]

    @cached_property
    def part_probabilities(self) -> dict[str, np.ndarray]:
        return {
            name: self.in_row_order(
                [
                    np.mean(
                        [epochs[-1] for one, epochs in fold.items() if one.method.name == name],
                        0,
                        float,
                    )
                    for fold in self.predictions
                ]
            )
            for name in dict.fromkeys(member.method.name for member in self.predictions[0])
        }

    @cached_property
    def test_probabilities(self) -> np.ndarray:
        """The mean of every fold's ensemble. It is empty if the input had no test.csv."""
        weights = self.weights_without(None)
        return np.mean([self.ensemble(fold, weights) for fold in self.tests], 0).round(10)

    def in_row_order(self, by_fold: list[np.ndarray]) -> np.ndarray:
        return np.concatenate(by_fold)[np.argsort(np.argsort(self.fold_of, kind="stable"))]

    def decisions(self, folds: Folds, rule: str | None = None) -> np.ndarray:
        return self.in_row_order(flag(folds, thresholds_from_others(folds, rule or self.rule)))

    @cached_property
    def probabilities(self) -> np.ndarray:
        return self.in_row_order([scores for _, scores in self.folds()])

    @cached_property
    def flagged(self) -> np.ndarray:
        return self.decisions(self.folds())

    @cached_property
    def f1(self) -> Estimate:
        return f1_estimate(self.labels, self.flagged)

    @cached_property
    def seed_luck(self) -> tuple[float, int] | None:
        """The variance of F1 from the seeds, by a jackknife over each fold's models, and its degrees of freedom."""
        models, variances = len(self.predictions[0]), []
        if models == 1:
            return None
        for fold, (predictions, threshold) in enumerate(
            zip(self.predictions, thresholds_from_others(self.folds(), self.rule), strict=True)
        ):
            scores = []
            for left_out in predictions:
                rest = self.ensemble(
                    {one: epochs[-1] for one, epochs in predictions.items() if one != left_out},
                    self.fold_weights[fold],
                )
                scores.append(
                    f1(
                        self.labels[self.fold_of == fold],
                        rest > cut_for(parse_threshold(threshold), rest),
                    )
                )
            variances.append((models - 1) * np.var(scores))
        return float(np.mean(variances) / len(variances)), len(variances) * (models - 1)

    @cached_property
    def threshold(self) -> float | str:
        """Chosen on all the folds, for the kernel. If the recipe's was guarded, so is a rank that replaces it."""
        chosen = RULES[self.rule](self.folds())
        is_guarded = self.recipe.run.cut().guarded and isinstance(chosen, str)
        return f"auto:{chosen}" if is_guarded else chosen

    def tuned(self) -> Recipe:
        weights = {f"{name}.weight": weight for name, weight in self.weights_without(None).items()}
        return self.recipe.changed(weights, {"threshold": self.threshold})

    def table(self, name: str, decisions: Mapping[object, np.ndarray]) -> pd.DataFrame:
        estimates = [f1_estimate(self.labels, flagged) for flagged in decisions.values()]
        rows = [(one.value, one.low, one.high) for one in estimates]
        return pd.DataFrame(rows, pd.Index(decisions, name=name), ["F1", "low", "high"])

    @cached_property
    def by_fold(self) -> pd.DataFrame:
        folds = self.folds()
        thresholds = thresholds_from_others(folds, self.rule)
        rows = [
            (f1(labels, flagged), str(threshold), *best_cut(labels, scores)[::-1])
            for (labels, scores), threshold, flagged in zip(
                folds, thresholds, flag(folds, thresholds), strict=True
            )
        ]
        index = pd.RangeIndex(1, len(folds) + 1, name="fold")
        return pd.DataFrame(rows, index, ["F1", "threshold", "best F1", "best probability"])

    @cached_property
    def by_size(self) -> pd.DataFrame:
        sizes = range(1, len(self.predictions[0]) + 1)
        return self.table(
            "models", {size: self.decisions(self.folds(models=size)) for size in sizes}
        )

    @cached_property
    def by_epoch(self) -> pd.DataFrame:
        epochs = range(1, max(member.method.epochs for member in self.predictions[0]) + 1)
        return self.table(
            "epoch", {epoch: self.decisions(self.folds(epoch=epoch)) for epoch in epochs}
        )

    @cached_property
    def by_rule(self) -> pd.DataFrame:
        folds, given = self.folds(), self.recipe.run.threshold
        as_set = (
            self.flagged
            if given == "tuned"
            else self.in_row_order(flag(folds, [given] * len(folds)))
        )
        decisions: dict[object, np.ndarray] = {"as set": as_set}
        table = self.table(
            "rule", decisions | {rule: self.decisions(folds, rule) for rule in RULES}
        )
        return table.assign(
            threshold=[str(given), *(str(choose(folds)) for choose in RULES.values())]
        )

    @cached_property
    def by_part(self) -> pd.DataFrame:
        weights = self.weights_without(None)
        rows = [
            (
                weights[name],
                average_precision_score(self.labels, own),
                best_cut(self.labels, own)[1],
            )
            for name, own in self.part_probabilities.items()
        ]
        return pd.DataFrame(
            rows, pd.Index(weights, name="part"), ["weight", "average precision", "best F1"]
        )

    def headline(self) -> str:
        return (
            f"{self.recipe.name}, {len(self.predictions)} folds of {len(self.predictions[0])} models on "
            f"{len(self.labels):,} rows: F1 {self.f1}. The rule {self.rule} tunes the threshold to {self.threshold}."
        )

    def __repr__(self) -> str:
        tables = (
            self.by_fold,
            self.by_size,
            self.by_epoch,
            self.by_rule,
            *[self.by_part] * (len(self.recipe.methods) > 1),
        )
        texts = [
            table.reset_index().to_string(index=False, float_format="{:.4f}".format)
            for table in tables
        ]
        return "\n\n".join([*texts, self.headline()])
