"""A recipe's out-of-fold predictions, and what they say."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from quora_kernel.settings import Member, Recipe
from quora_kernel.training.averaging import average
from quora_kernel.training.thresholds import best_cut, cut_for, f1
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
    train_seconds: float  # summed over the fits

    def folds(self, models: int | None = None, epoch: int | None = None) -> Folds:
        """The ensemble of the first `models` after `epoch`; by default, of all at their end."""
        return [
            (
                self.labels[self.fold_of == fold],
                average(
                    {member: epochs[:epoch][-1] for member, epochs in list(predictions.items())[:models]},
                    self.recipe.run.averaging,
                ),
            )
            for fold, predictions in enumerate(self.predictions)
        ]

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
    def seed_variance(self) -> float:
        """Of the F1, from the luck of the seeds: a jackknife over each fold's models. It is 0 for a single model."""
        models, variances = self.recipe.run.models, []
        thresholds = thresholds_from_others(self.folds(), self.rule)
        for fold, (predictions, threshold) in enumerate(zip(self.predictions, thresholds, strict=True)):
            last = {member: epochs[-1] for member, epochs in predictions.items()}
            scores = []
            for left_out in last if models > 1 else ():
                rest = average({one: own for one, own in last.items() if one != left_out}, self.recipe.run.averaging)
                scores.append(f1(self.labels[self.fold_of == fold], rest > cut_for(threshold, rest)))
            variances.append((models - 1) * np.var(scores or [0]))
        return float(np.mean(variances) / len(variances))

    @cached_property
    def threshold(self) -> float | str:
        """Chosen on all the folds, for the kernel."""
        return RULES[self.rule](self.folds())

    def tuned(self) -> Recipe:
        return self.recipe.changed({"threshold": self.threshold})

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
            for (labels, scores), threshold, flagged in zip(folds, thresholds, flag(folds, thresholds), strict=True)
        ]
        index = pd.RangeIndex(1, len(folds) + 1, name="fold")
        return pd.DataFrame(rows, index, ["F1", "threshold", "best F1", "best probability"])

    @cached_property
    def by_size(self) -> pd.DataFrame:
        sizes = range(1, self.recipe.run.models + 1)
        return self.table("models", {size: self.decisions(self.folds(models=size)) for size in sizes})

    @cached_property
    def by_epoch(self) -> pd.DataFrame:
        epochs = range(1, max(member.method.epochs for member in self.predictions[0]) + 1)
        return self.table("epoch", {epoch: self.decisions(self.folds(epoch=epoch)) for epoch in epochs})

    @cached_property
    def by_rule(self) -> pd.DataFrame:
        folds, given = self.folds(), self.recipe.run.threshold
        decisions: dict[object, np.ndarray] = {"as set": self.in_row_order(flag(folds, [given] * len(folds)))}
        table = self.table("rule", decisions | {rule: self.decisions(folds, rule) for rule in RULES})
        return table.assign(threshold=[str(given), *(str(choose(folds)) for choose in RULES.values())])

    def headline(self) -> str:
        return (
            f"{self.recipe.name}, {len(self.predictions)} folds of {self.recipe.run.models} models on "
            f"{len(self.labels):,} rows: F1 {self.f1}. The rule {self.rule} tunes the threshold to {self.threshold}."
        )

    def __repr__(self) -> str:
        tables = (self.by_fold, self.by_size, self.by_epoch, self.by_rule)
        texts = [table.reset_index().to_string(index=False, float_format="{:.4f}".format) for table in tables]
        return "\n\n".join([*texts, self.headline()])
