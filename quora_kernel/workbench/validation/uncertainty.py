"""Bootstrap intervals for F1, over the scored rows.

F1 depends only on how many rows there are of each kind, so a resample is one multinomial draw.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import stats

RESAMPLES = 4000


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval."""

    value: float
    low: float
    high: float

    def widened(self, *noises: tuple[float, int]) -> Estimate:
        """With other, independent noise. Each is a variance, and the degrees of freedom that it was estimated with."""
        variance = sum(own for own, _ in noises)
        freedom = (
            variance**2 / sum(own**2 / degrees for own, degrees in noises) if variance else 1
        )  # Welch's
        extra = stats.t.ppf(0.975, freedom) * math.sqrt(variance)
        below, above = (math.hypot(end - self.value, extra) for end in (self.low, self.high))
        return Estimate(self.value, self.value - below, self.value + above)

    def __format__(self, sign: str) -> str:
        return f"{self.value:{sign}.4f} ({self.low:{sign}.4f} to {self.high:{sign}.4f})"

    def __str__(self) -> str:
        return format(self)


def f1_difference(labels: np.ndarray, flagged: np.ndarray, other: np.ndarray) -> Estimate:
    """The F1 of `flagged` less that of `other`, with both scored on the same resamples."""
    counts = np.bincount(4 * labels + 2 * flagged + other, minlength=8)
    draws = np.random.default_rng(0).multinomial(len(labels), counts / len(labels), RESAMPLES)
    kinds = np.vstack([counts, draws]).reshape(-1, 2, 2, 2)  # (sample, label, flagged, other)
    first, second = (
        2 * table[:, 1, 1] / np.maximum(table[:, 1].sum(1) + table[:, :, 1].sum(1), 1)
        for table in (kinds.sum(3), kinds.sum(2))
    )
    differences = first - second
    return Estimate(float(differences[0]), *np.quantile(differences[1:], [0.025, 0.975]).tolist())


def f1_estimate(labels: np.ndarray, flagged: np.ndarray) -> Estimate:
    return f1_difference(labels, flagged, np.zeros_like(flagged))  # flagging nothing scores 0
