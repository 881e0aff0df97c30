"""The metrics that competitions are scored by.

Labels are (rows,) with classes' numbers, or (rows, labels) of 0 and 1. Predictions are shaped like
them, except that probabilities of more than two classes are (rows, classes).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from quora_kernel.tasks.thresholds import f1, log_loss


def columns(table: np.ndarray) -> np.ndarray:
    return np.atleast_2d(table.T)


def accuracy(labels: np.ndarray, chosen: np.ndarray) -> float:
    """With several labels, a row is right only if all of them are."""
    return float(columns(labels == chosen).all(0).mean())


def macro_f1(labels: np.ndarray, chosen: np.ndarray) -> float:
    """The mean over the labels, or over the classes that occur or are chosen."""
    if labels.ndim == 2:
        return float(np.mean(list(map(f1, labels.T, chosen.T))))
    sizes = np.bincount(np.concatenate([labels, chosen]))
    hits = np.bincount(labels[labels == chosen], minlength=len(sizes))
    return float(np.mean(2 * hits[sizes > 0] / sizes[sizes > 0]))


def mean_log_loss(labels: np.ndarray, probabilities: np.ndarray) -> float:
    if probabilities.shape == labels.shape:
        return log_loss(labels, probabilities)
    right = probabilities[np.arange(len(labels)), labels] / probabilities.sum(1)
    return float(-np.log(right.clip(1e-15)).mean())


def mean_auc(labels: np.ndarray, probabilities: np.ndarray) -> float:
    """Over the columns that have both kinds of row. A class is set against all the others."""
    if probabilities.shape != labels.shape:
        labels = labels[:, None] == np.arange(probabilities.shape[1])
    areas = []
    for truth, scores in zip(columns(labels) == 1, columns(probabilities), strict=True):
        if truth.any() and not truth.all():
            below = rankdata(scores)[truth].mean() - (truth.sum() + 1) / 2
            areas.append(below / np.sum(~truth))
    return float(np.mean(areas or [0.5]))


class Metric(NamedTuple):
    score: Callable[[np.ndarray, np.ndarray], float]
    of_probabilities: bool  # or else of the chosen labels
    sign: int = 1  # -1 if less is better


METRICS = {
    "f1": Metric(f1, False),
    "macro-f1": Metric(macro_f1, False),
    "accuracy": Metric(accuracy, False),
    "log-loss": Metric(mean_log_loss, True, -1),
    "auc": Metric(mean_auc, True),
}
