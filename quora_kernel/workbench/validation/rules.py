"""Rules that turn scored folds into a value for the setting `threshold`."""

from collections.abc import Callable, Sequence

import numpy as np

from quora_kernel.runtime.errors import KernelError, nearest
from quora_kernel.settings import RANK_THRESHOLD, RunSettings
from quora_kernel.training.ranking import ranks
from quora_kernel.training.thresholds import best_cut, cut_for, least_loss

Folds = Sequence[tuple[np.ndarray, np.ndarray]]  # each fold's labels and probabilities


def pooled(folds: Folds) -> float:
    labels, probabilities = map(np.concatenate, zip(*folds, strict=True))
    return max(float(f"{best_cut(labels, probabilities)[0]:.6f}"), 1e-6)


def ranked(folds: Folds) -> Folds:
    return [(labels, ranks(probabilities)) for labels, probabilities in folds]


RULES: dict[str, Callable[[Folds], float | str]] = {
    "pooled": pooled,
    "least-loss": least_loss,
    "least-loss-rank": lambda folds: f"rank:{least_loss(ranked(folds))}",
    "expected-f1": lambda folds: "expected-f1",
}


def rule_for(run: RunSettings, wanted: str | None = None) -> str:
    """By default, the rule for the recipe's kind of threshold.

    Taking the rule that scored best would flatter the headline F1, for differences that are mostly noise.
    """
    if not isinstance(run, RunSettings):
        raise KernelError("only the Quora recipes can be cross-validated here")
    if wanted is None:
        is_rank = RANK_THRESHOLD.fullmatch(str(run.threshold))
        return "expected-f1" if run.threshold == "expected-f1" else "least-loss-rank" if is_rank else "least-loss"
    if wanted not in RULES:
        raise KernelError(f"there is no rule {wanted!r}; {nearest(wanted, RULES)} (of {', '.join(RULES)})")
    if run.averaging == "rank" and wanted in ("pooled", "least-loss"):
        raise KernelError(f'the rule {wanted} gives a probability, but averaging is "rank"; use least-loss-rank')
    return wanted


def thresholds_from_others(folds: Folds, rule: str) -> list[float | str]:
    """For each fold, the threshold that the rule chooses without it."""
    return [RULES[rule]([*folds[:fold], *folds[fold + 1 :]]) for fold in range(len(folds))]


def flag(folds: Folds, thresholds: Sequence[float | str]) -> list[np.ndarray]:
    return [scores > cut_for(threshold, scores) for (_, scores), threshold in zip(folds, thresholds, strict=True)]
