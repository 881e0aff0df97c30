"""F1, and the ways to choose where to cut. A row is flagged if its score is above the cut."""

from collections.abc import Sequence

import numpy as np

from quora_kernel.settings import RANK_THRESHOLD

CANDIDATES = np.arange(1, 1000) / 1000  # the fixed thresholds that `least_loss` compares


def f1(labels: np.ndarray, flagged: np.ndarray) -> float:
    return float(2 * np.sum(labels * flagged) / max(labels.sum() + flagged.sum(), 1))


def f1_curve(labels: np.ndarray, scores: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """F1 at each cut. With probabilities for `labels`, it is the F1 that they lead one to expect."""
    order = np.argsort(scores)
    missed = np.concatenate([[0], np.cumsum(labels[order], dtype=np.float64)])
    below = np.searchsorted(scores[order], cuts, "right")
    curve: np.ndarray = 2 * (missed[-1] - missed[below]) / np.maximum(missed[-1] + len(scores) - below, 1e-12)
    return curve


def best_cut(labels: np.ndarray, scores: np.ndarray) -> tuple[float, float]:
    """The cut with the best F1, halfway between two scores, and that F1."""
    edges = np.concatenate([[0], np.unique(scores).astype(np.float64)])
    cuts = (edges[:-1] + edges[1:]) / 2
    curve = f1_curve(labels, scores, cuts)
    return float(cuts[curve.argmax()]), float(curve.max())


def fold_losses(folds: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """(folds, candidates): how far each fixed threshold falls short of each fold's own best F1."""
    return np.array([best_cut(*fold)[1] - f1_curve(*fold, CANDIDATES) for fold in folds])


def least_loss(folds: Sequence[tuple[np.ndarray, np.ndarray]]) -> float:
    """The 1st place's rule, on each fold's labels and scores. Of equals, it takes the middle one."""
    loss = fold_losses(folds).mean(0)
    equals = CANDIDATES[loss <= loss.min() + 1e-12]
    return float(equals[len(equals) // 2])


def cut_for(threshold: float | str, probabilities: np.ndarray) -> float:
    """The probability that the setting `threshold` stands for, among these."""
    if threshold == "expected-f1":
        return best_cut(probabilities, probabilities)[0]
    if rank := RANK_THRESHOLD.fullmatch(str(threshold)):
        return float(np.quantile(probabilities, float(rank[1]), method="hazen"))
    return float(threshold)


def scores_at(labels: np.ndarray, probabilities: np.ndarray, cut: float) -> dict[str, float]:
    best_threshold, best_f1 = best_cut(labels, probabilities)
    return {"f1": f1(labels, probabilities > cut), "best_threshold": best_threshold, "best_f1": best_f1}
