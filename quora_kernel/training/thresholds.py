"""Scores, and the ways to choose where to cut. A row is flagged if its probability is above the cut.

F1 is computed here because a search needs it at every cut at once, and importing scikit-learn takes longer than that.
"""

import numpy as np

LARGE_TEST = 2000  # rows; fewer say too little about the quantiles of the probabilities
NEAR_BEST, MISFIT, ABSURD = 0.02, 0.04, 0.1  # F1 that a cut loses against the best
Scored = tuple[np.ndarray, np.ndarray]  # labels and probabilities


def f1(labels: np.ndarray, flagged: np.ndarray) -> float:
    return float(2 * np.sum(labels * flagged) / max(labels.sum() + flagged.sum(), 1))


def log_loss(labels: np.ndarray, probabilities: np.ndarray) -> float:
    return float(-np.log(np.where(labels, probabilities, 1 - probabilities).clip(1e-7)).mean())


def ranks(values: np.ndarray) -> np.ndarray:
    """Between 0 and 1, and never either. Equal values share the middle of their ranks."""
    _, places, counts = np.unique(
        values, return_inverse=True, return_counts=True
    )  # scipy.stats is slow to import
    return np.asarray((counts.cumsum() - counts / 2)[places] / max(len(values), 1))


def f1_curve(labels: np.ndarray, scores: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """F1 at each cut. With probabilities for `labels`, it is the F1 that they lead one to expect."""
    order = np.argsort(scores)
    missed = np.concatenate([[0], np.cumsum(labels[order], dtype=np.float64)])
    below = np.searchsorted(scores[order], cuts, "right")
    return np.asarray(
        2 * (missed[-1] - missed[below]) / np.maximum(missed[-1] + len(scores) - below, 1e-12)
    )


def whole_curve(labels: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    edges = np.concatenate([[0], np.unique(scores).astype(np.float64)])
    return (cuts := (edges[:-1] + edges[1:]) / 2), f1_curve(labels, scores, cuts)


def best_cut(labels: np.ndarray, scores: np.ndarray) -> tuple[float, float]:
    """The cut with the best F1, and that F1."""
    cuts, curve = whole_curve(labels, scores)
    return float(cuts[curve.argmax()]), float(curve.max())


def cut_for(threshold: float | str, probabilities: np.ndarray) -> float:
    """The probability that a number, a rank or "expected-f1" stands for, among these."""
    kind, _, number = str(threshold).removeprefix("auto:").rpartition(":")
    if number == "expected-f1":
        return best_cut(probabilities, probabilities)[0]
    return float(
        np.quantile(probabilities, float(number), method="hazen") if kind == "rank" else number
    )


def is_automatic(threshold: float | str) -> bool:
    return str(threshold).startswith(("auto:", "tuned"))


def steady_cut(labels: np.ndarray, scores: np.ndarray) -> float:
    """The middle one of the cuts that come near the best F1. The very best is mostly luck."""
    cuts, curve = whole_curve(labels, scores)
    return float(np.median(cuts[curve >= curve.max() - NEAR_BEST]))


def choose_cut(
    threshold: float | str, test: np.ndarray, seen: Scored, held_out: Scored
) -> tuple[float, str]:
    """The cut for the test rows, and a remark if the setting does not suit the models on rows that they have seen."""
    if threshold == "tuned":
        return steady_cut(*held_out), ""
    (labels, scores), guarded = seen, str(threshold).startswith("auto:")
    cut = cut_for(
        threshold,
        np.concatenate([test, scores]) if len(test) < (LARGE_TEST if guarded else 1) else test,
    )
    reached, best = f1(labels, scores > cut), best_cut(labels, scores)[1]
    remark = f"threshold {threshold} scores F1 {reached:.3f} on training rows, where the best scores {best:.3f}"
    if guarded and best - reached > MISFIT:
        # Models are surer of rows that they have seen. So flag 1.5 times the odds, but keep clear of the typical row.
        steady, generous = (
            steady_cut(*seen),
            np.quantile(scores, (1 - labels.mean()) / (1 + labels.mean() / 2)),
        )
        other = float(min(steady, max(generous, 0.1 * steady + 0.9 * np.median(scores))))
        return other, f"{remark}; it is replaced by {other:.4f}"
    return cut, f"WARNING: {remark}" if best - reached > ABSURD else ""
