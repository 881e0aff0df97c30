"""Scores, and the ways to choose where to cut. A row is flagged if its probability is above the cut.

F1 is computed here because a search needs it at every cut at once, and importing scikit-learn takes longer than that.
"""

import numpy as np

LARGE_TEST = 2000  # rows; fewer say too little about the quantiles of the probabilities
MISFIT, ABSURD = 0.03, 0.1  # F1 that a cut loses, on rows that were trained on


def f1(labels: np.ndarray, flagged: np.ndarray) -> float:
    return float(2 * np.sum(labels * flagged) / max(labels.sum() + flagged.sum(), 1))


def log_loss(labels: np.ndarray, probabilities: np.ndarray) -> float:
    return float(-np.log(np.where(labels, probabilities, 1 - probabilities).clip(1e-7)).mean())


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


def cut_for(threshold: float | str, probabilities: np.ndarray) -> float:
    """The probability that a number, a rank or "expected-f1" stands for, among these."""
    kind, _, number = str(threshold).removeprefix("auto:").rpartition(":")
    if number == "expected-f1":
        return best_cut(probabilities, probabilities)[0]
    return float(np.quantile(probabilities, float(number), method="hazen") if kind == "rank" else number)


def choose_cut(
    threshold: float | str,
    test: np.ndarray,
    seen: tuple[np.ndarray, np.ndarray],
    held_out: tuple[np.ndarray, np.ndarray],
) -> tuple[float, str]:
    """The cut for the test rows, and a remark if it does not suit the models.

    `seen` and `held_out` are labels and probabilities: of rows that were trained on, and that were not.
    """
    guarded = threshold == "tuned" or str(threshold).startswith("auto:")
    population = np.concatenate([test, seen[1]]) if guarded and len(test) < LARGE_TEST else test
    if threshold == "tuned":
        return best_cut(*held_out)[0], ""
    cut, (better, best_f1) = cut_for(threshold, population), best_cut(*seen)
    reached = f1(seen[0], seen[1] > cut)
    remark = f"threshold {threshold} scores F1 {reached:.3f} on training rows, where {better:.4f} scores {best_f1:.3f}"
    if guarded and best_f1 - reached > MISFIT:
        return better, f"{remark}; it is replaced"
    return cut, f"WARNING: {remark}" if best_f1 - reached > ABSURD else ""
