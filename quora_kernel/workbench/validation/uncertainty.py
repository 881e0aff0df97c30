"""Bootstrap intervals, over the scored rows.

F1 depends only on how many rows there are of each kind, so a resample is one multinomial draw.
Other metrics are scored afresh on each, so they get fewer.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import stats

RESAMPLES = 4000
FEW_RESAMPLES = 100


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval."""

    value: float
    low: float
    high: float

    def widened(self, *noises: tuple[float, int]) -> Estimate:
        """With other, independent noises. Each is a variance, with its degrees of freedom."""
        variance = sum(own for own, _ in noises)
        if not variance:
            return self
        freedom = variance**2 / sum(own**2 / degrees for own, degrees in noises)  # Welch's
        extra = stats.t.ppf(0.975, freedom) * math.sqrt(variance)
        below, above = (math.hypot(end - self.value, extra) for end in (self.low, self.high))
        return Estimate(self.value, self.value - below, self.value + above)

    def __format__(self, sign: str) -> str:
        return f"{self.value:{sign}.4f} ({self.low:{sign}.4f} to {self.high:{sign}.4f})"

    def __str__(self) -> str:
        return format(self)


def estimate_of(score: Callable[[np.ndarray], float], rows: int) -> Estimate:
    """`score` takes some rows' numbers. So few resamples give a spread, but not its tails."""
    rng = np.random.default_rng(0)
    spread = float(np.std([score(rng.integers(rows, size=rows)) for _ in range(FEW_RESAMPLES)]))
    value = score(np.arange(rows))
    return Estimate(value, value - 1.96 * spread, value + 1.96 * spread)


def f1_of_counts(counts: np.ndarray) -> np.ndarray:
    """For each sample of (sample, label, flagged)."""
    return np.asarray(2 * counts[:, 1, 1] / (counts[:, 1] + counts[:, :, 1]).sum(1).clip(1))


def f1_difference(labels: np.ndarray, flagged: np.ndarray, other: np.ndarray) -> Estimate:
    """The F1 of `flagged` less that of `other`, with both scored on the same resamples."""
    counts = np.bincount(4 * labels + 2 * flagged + other, minlength=8)
    draws = np.random.default_rng(0).multinomial(len(labels), counts / len(labels), RESAMPLES)
    kinds = np.vstack([counts, draws]).reshape(-1, 2, 2, 2)  # (sample, label, flagged, other)
    differences = f1_of_counts(kinds.sum(3)) - f1_of_counts(kinds.sum(2))
    return Estimate(float(differences[0]), *np.quantile(differences[1:], [0.025, 0.975]).tolist())


def f1_estimate(labels: np.ndarray, flagged: np.ndarray) -> Estimate:
    return f1_difference(labels, flagged, np.zeros_like(flagged))  # flagging nothing scores 0
