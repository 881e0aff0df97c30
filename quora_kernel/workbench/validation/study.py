"""What a recipe's out-of-fold predictions say of its F1 and its threshold."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

from quora_kernel.settings import Recipe
from quora_kernel.tasks.thresholds import best_cut, f1
from quora_kernel.workbench.validation.out_of_fold import Folds, OutOfFold, counting
from quora_kernel.workbench.validation.rules import RULES, flag, thresholds_from_others
from quora_kernel.workbench.validation.uncertainty import Estimate, f1_difference, f1_estimate


@dataclass(frozen=True, repr=False)
class Study(OutOfFold):
    """Each F1 is at thresholds chosen without the fold that they score, unless it says "best"."""

    rule: str

    def decisions(self, folds: Folds, rule: str | None = None) -> np.ndarray:
        return self.in_row_order(flag(folds, thresholds_from_others(folds, rule or self.rule)))

    @cached_property
    def flagged(self) -> np.ndarray:
        return self.decisions(self.folds())

    @cached_property
    def f1(self) -> Estimate:
        return f1_estimate(self.labels, self.flagged)

    @property
    def score(self) -> Estimate:
        return self.f1

    @property
    def chosen(self) -> np.ndarray:
        return self.flagged

    def gain_over(self, other: Self) -> Estimate:
        return f1_difference(self.labels, self.flagged, other.flagged)

    def precision_and_recall(self) -> tuple[float, float]:
        hits = self.labels[self.flagged].sum()
        return hits / max(self.flagged.sum(), 1), hits / self.labels.sum()

    @cached_property
    def fold_thresholds(self) -> list[float | str]:
        return thresholds_from_others(self.folds(), self.rule)

    def fold_scores(self, folds: Folds) -> list[float]:
        decisions = flag(folds, self.fold_thresholds)
        return [f1(labels, own) for (labels, _), own in zip(folds, decisions, strict=True)]

    @cached_property
    def threshold(self) -> float | str:
        """Chosen on all the folds. If the recipe's was guarded, so is a rank that replaces it."""
        chosen = RULES[self.rule](self.folds())
        is_guarded = self.recipe.run.cut().guarded and isinstance(chosen, str)
        return f"auto:{chosen}" if is_guarded else chosen

    def tuned(self) -> Recipe:
        return super().tuned().changed({"threshold": self.threshold})

    def table(self, index: pd.Index, decisions: Sequence[np.ndarray]) -> pd.DataFrame:
        rows = [f1_estimate(self.labels, flagged) for flagged in decisions]
        return pd.DataFrame(rows, index).rename(columns={"value": "F1"})

    @cached_property
    def by_fold(self) -> pd.DataFrame:
        folds = self.folds()
        cuts, best = zip(*(best_cut(*fold) for fold in folds), strict=True)
        columns = {
            "F1": self.fold_scores(folds),
            "threshold": list(map(str, self.fold_thresholds)),
            "best F1": best,
            "best probability": cuts,
        }
        return pd.DataFrame(columns, counting("fold", len(folds)))

    @cached_property
    def by_size(self) -> pd.DataFrame:
        sizes = counting("models", len(self.members))
        return self.table(sizes, [self.decisions(self.folds(self.members[:one])) for one in sizes])

    @cached_property
    def by_epoch(self) -> pd.DataFrame:
        epochs = counting("epoch", max(method.epochs for method in self.recipe.methods))
        return self.table(epochs, [self.decisions(self.folds(epoch=one)) for one in epochs])

    @cached_property
    def by_rule(self) -> pd.DataFrame:
        folds = self.folds()
        given = self.recipe.run.threshold
        as_set = self.flagged
        if given != "tuned":
            as_set = self.in_row_order(flag(folds, [given] * len(folds)))
        index = pd.Index(["as set", *RULES], name="rule")
        table = self.table(index, [as_set, *(self.decisions(folds, rule) for rule in RULES)])
        table["threshold"] = [str(given), *(str(choose(folds)) for choose in RULES.values())]
        return table

    @cached_property
    def by_part(self) -> pd.DataFrame:
        weights = self.weights_without(None)
        parts = self.part_probabilities.values()
        columns = {
            "weight": weights.values(),
            "average precision": [average_precision_score(self.labels, own) for own in parts],
            "best F1": [best_cut(self.labels, own)[1] for own in parts],
        }
        return pd.DataFrame(columns, pd.Index(weights, name="part"))

    def blend_tables(self) -> list[pd.DataFrame]:
        return [self.by_part] if len(self.recipe.methods) > 1 else []

    def tables(self) -> list[pd.DataFrame]:
        return [self.by_fold, self.by_size, self.by_epoch, self.by_rule, *self.blend_tables()]

    def headline(self) -> str:
        return f"{self.opening()} The rule {self.rule} tunes the threshold to {self.threshold}."
