"""F1, and where to cut. A row is flagged if its probability is above the cut.

A search needs F1 at every cut at once, which takes less time than importing scikit-learn.
"""

from typing import NamedTuple

import numpy as np

from quora_kernel.settings import Threshold

LARGE_TEST = 2000  # rows; fewer say too little about the quantiles of the probabilities
NEAR_BEST, MISFIT, ABSURD = 0.02, 0.04, 0.1  # F1 that a cut loses against the best
PLAIN_SHIFT = 1.4  # a factor between the test rows' share of positives and the training rows'


class Scored(NamedTuple):
    """Labelled rows with the ensemble's probabilities."""

    labels: np.ndarray
    probabilities: np.ndarray
    unseen: bool = True  # whether the models trained without them


def f1(labels: np.ndarray, flagged: np.ndarray) -> float:
    return float(2 * np.sum(labels * flagged) / max(labels.sum() + flagged.sum(), 1))


def log_loss(labels: np.ndarray, probabilities: np.ndarray) -> float:
    return float(-np.log(np.where(labels, probabilities, 1 - probabilities).clip(1e-7)).mean())


def f1_curve(labels: np.ndarray, scores: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """F1 at each cut. With probabilities for `labels`, it is the F1 that they promise."""
    order = np.argsort(scores)
    missed = np.concatenate([[0], np.cumsum(labels[order], dtype=np.float64)])
    below = np.searchsorted(scores[order], cuts, "right")
    hits = missed[-1] - missed[below]
    return np.asarray(2 * hits / np.maximum(missed[-1] + len(scores) - below, 1e-12))


def whole_curve(labels: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    edges = np.concatenate([[0], np.unique(scores).astype(np.float64)])
    cuts = (edges[:-1] + edges[1:]) / 2
    return cuts, f1_curve(labels, scores, cuts)


def best_cut(labels: np.ndarray, scores: np.ndarray) -> tuple[float, float]:
    """The cut with the best F1, and that F1."""
    cuts, curve = whole_curve(labels, scores)
    return float(cuts[curve.argmax()]), float(curve.max())


def cut_for(threshold: Threshold, probabilities: np.ndarray) -> float:
    """The probability that the threshold stands for, among these."""
    if threshold.kind == "expected-f1":
        return best_cut(probabilities, probabilities)[0]
    if threshold.kind == "rank":
        return float(np.quantile(probabilities, threshold.value, method="hazen"))
    return threshold.value


def steady_cut(known: Scored) -> float:
    """The middle one of the cuts that come near the best F1. The very best is mostly luck."""
    cuts, curve = whole_curve(known.labels, known.probabilities)
    steady = float(np.median(cuts[curve >= curve.max() - NEAR_BEST]))
    if known.unseen:
        return steady
    # Models are surer of rows that they have seen. So flag 1.5 times the odds, but keep clear of
    # the typical row.
    share = known.labels.mean()
    generous = np.quantile(known.probabilities, (1 - share) / (1 + share / 2))
    return float(min(steady, max(generous, 0.1 * steady + 0.9 * np.median(known.probabilities))))


def shift_in_share(known: Scored, test: np.ndarray) -> float:
    """The test rows' share of positives over the known rows', judged by the mean probabilities."""
    negative, positive = (known.probabilities[known.labels == label].mean() for label in (0, 1))
    share = np.clip((test.mean() - negative) / max(positive - negative, 1e-9), 0, 1)
    return float(share / known.labels.mean())


def choose_cut(threshold: Threshold, test: np.ndarray, known: Scored) -> tuple[float, str]:
    """The cut for the test rows, and a remark if the threshold does not suit the models."""
    if threshold.kind == "tuned":
        return steady_cut(known), ""
    labels, scores, unseen = known
    shift = 1.0
    if len(test) < (LARGE_TEST if threshold.guarded else 1):
        test = np.concatenate([test, scores])
    elif threshold.guarded and threshold.kind == "rank":
        shift = shift_in_share(known, test)
    is_shifted = not 1 / PLAIN_SHIFT < shift < PLAIN_SHIFT
    cut = cut_for(threshold, scores if is_shifted else test)

    reached = f1(labels, scores > cut)
    _, best = best_cut(labels, scores)
    rows = "held-out" if unseen else "training"
    remark = f"the threshold scores F1 {reached:.3f} on {rows} rows, and the best {best:.3f}"
    if threshold.guarded and best - reached > MISFIT:
        cut = steady_cut(known)
        return cut, f"{remark}; it is replaced by {cut:.4f}"
    if is_shifted:
        cut = float(np.quantile(test, max(1 - shift * (1 - threshold.value), 0)))
        found = f"the test rows seem to have {shift:.2f} times the usual share of positives"
        return cut, f"{found}, so the rank is replaced by {cut:.4f}"
    return cut, f"WARNING: {remark}" if best - reached > ABSURD else ""
