"""What a recipe's out-of-fold predictions say of any metric but F1, and of each class."""

from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.metrics import precision_recall_fscore_support

from quora_kernel.tasks.metrics import mean_auc
from quora_kernel.workbench.validation.out_of_fold import Folds, OutOfFold, counting
from quora_kernel.workbench.validation.uncertainty import Estimate, estimate_of

CLASSES_PRINTED = 10


class MetricStudy(OutOfFold):
    def thresholds(self, folds: Folds) -> list[Any]:
        """Each fold's, chosen on the others."""
        rests = [[*folds[:fold], *folds[fold + 1 :]] for fold in range(len(folds))]
        return [
            self.task.threshold_for(*map(np.concatenate, zip(*one, strict=True))) for one in rests
        ]

    def decisions(self, folds: Folds) -> np.ndarray:
        pairs = zip(folds, self.thresholds(folds), strict=True)
        return self.in_row_order([self.task.chosen(scores, cut) for (_, scores), cut in pairs])

    def submitted(self, folds: Folds) -> np.ndarray:
        """Labels or probabilities, as the metric wants."""
        if self.task.metric.of_probabilities:
            return self.in_row_order([scores for _, scores in folds])
        return self.decisions(folds)

    @cached_property
    def chosen(self) -> np.ndarray:
        return self.decisions(self.folds())

    @cached_property
    def answers(self) -> np.ndarray:
        return self.submitted(self.folds())

    def score_of(self, rows: np.ndarray) -> float:
        return self.task.metric.score(self.labels[rows], self.answers[rows])

    @cached_property
    def score(self) -> Estimate:
        return estimate_of(self.score_of, len(self.labels))

    def gain_over(self, other: Self) -> Estimate:
        return estimate_of(
            lambda rows: self.score_of(rows) - other.score_of(rows), len(self.labels)
        )

    def fold_scores(self, folds: Folds) -> list[float]:
        pairs = zip(folds, self.thresholds(folds), strict=True)
        return [self.task.score(*fold, cut) for fold, cut in pairs]

    def table(self, index: pd.Index, ensembles: list[Folds]) -> pd.DataFrame:
        scores = [self.task.metric.score(self.labels, self.submitted(one)) for one in ensembles]
        return pd.DataFrame({self.metric: scores}, index)

    @cached_property
    def by_fold(self) -> pd.DataFrame:
        scores = self.fold_scores(self.folds())
        return pd.DataFrame({self.metric: scores}, counting("fold", len(scores)))

    @cached_property
    def by_size(self) -> pd.DataFrame:
        sizes = counting("models", len(self.members))
        return self.table(sizes, [self.folds(self.members[:size]) for size in sizes])

    @cached_property
    def by_epoch(self) -> pd.DataFrame:
        epochs = counting("epoch", max(method.epochs for method in self.recipe.methods))
        return self.table(epochs, [self.folds(epoch=epoch) for epoch in epochs])

    @cached_property
    def by_part(self) -> pd.DataFrame:
        weights = self.weights_without(None)
        parts = [[one for one in self.members if one.method.name == name] for name in weights]
        table = self.table(pd.Index(weights, name="part"), list(map(self.folds, parts)))
        return table.assign(weight=list(weights.values()))

    @cached_property
    def by_class(self) -> pd.DataFrame:
        """The worst first. With several labels to a text, each is a class of its own."""
        numbers = np.arange(len(self.classes))
        scores = precision_recall_fscore_support(
            self.labels, self.chosen, labels=numbers, average=None, zero_division=0
        )
        names = pd.Index(list(map(str, self.classes)), name="class")
        table = pd.DataFrame(
            dict(zip(["precision", "recall", "F1", "rows"], scores, strict=True)), names
        )
        if self.task.has_several:
            table["AUC"] = list(map(mean_auc, self.labels.T, self.probabilities.T, strict=True))
        return table.astype({"rows": int}).sort_values("F1", kind="stable")

    @cached_property
    def confusion(self) -> pd.DataFrame:
        """Rows by their class and the one chosen; with several labels, by each label's outcome."""
        names = list(map(str, self.classes))
        if self.task.has_several:
            outcomes = ["rightly passed", "wrongly flagged", "missed", "found"]
            counts = [np.bincount(own, minlength=4) for own in (2 * self.labels + self.chosen).T]
            return pd.DataFrame(counts, pd.Index(names, name="label"), outcomes)
        pairs = np.bincount(len(names) * self.labels + self.chosen, minlength=len(names) ** 2)
        return pd.DataFrame(pairs.reshape(len(names), -1), pd.Index(names, name="label"), names)

    def tables(self) -> list[pd.DataFrame]:
        worst = self.by_class.head(CLASSES_PRINTED)
        return [self.by_fold, self.by_size, self.by_epoch, self.by_part, worst]

    def headline(self) -> str:
        return self.opening()
