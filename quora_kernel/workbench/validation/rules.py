"""Rules that turn scored folds into a value for the setting `threshold`."""

from collections.abc import Callable, Sequence

import numpy as np

from quora_kernel.runtime.errors import KernelError, nearest
from quora_kernel.settings import RunSettings, parse_threshold
from quora_kernel.tasks.averaging import ranks
from quora_kernel.tasks.thresholds import best_cut, cut_for, f1_curve
from quora_kernel.workbench.validation.out_of_fold import Folds

CANDIDATES = np.arange(1, 1000) / 1000  # the fixed thresholds that `least_loss` compares


def fold_losses(folds: Folds) -> np.ndarray:
    """(folds, candidates): how far each fixed threshold falls short of each fold's own best F1."""
    return np.array([best_cut(*fold)[1] - f1_curve(*fold, CANDIDATES) for fold in folds])


def least_loss(folds: Folds) -> float:
    """The 1st place's rule. Of equals, it takes the middle one."""
    loss = fold_losses(folds).mean(0)
    equals = CANDIDATES[loss <= loss.min() + 1e-12]
    return float(equals[len(equals) // 2])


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
    """By default ranks, which carry over best to the kernel; or the kind that the user wrote.

    Taking the rule that scored best would flatter the headline F1, mostly for noise.
    """
    if run.metric != "f1":
        if wanted:
            raise KernelError("a rule for the threshold suits only two classes scored by F1")
        return ""
    if wanted is None:
        cut = run.cut()
        if cut.guarded or cut.kind == "rank":
            return "least-loss-rank"
        return "least-loss" if cut.kind == "probability" else "expected-f1"
    if wanted not in RULES:
        raise KernelError(
            f"there is no rule {wanted!r} (there are {', '.join(RULES)}){nearest(wanted, RULES)}"
        )
    if run.averaging == "rank" and wanted in ("pooled", "least-loss"):
        raise KernelError(
            f'the rule {wanted} gives a probability, but averaging is "rank"; use least-loss-rank'
        )
    return wanted


def thresholds_from_others(folds: Folds, rule: str) -> list[float | str]:
    """For each fold, the threshold that the rule chooses without it."""
    return [RULES[rule]([*folds[:fold], *folds[fold + 1 :]]) for fold in range(len(folds))]


def flag(folds: Folds, thresholds: Sequence[float | str]) -> list[np.ndarray]:
    return [
        scores > cut_for(parse_threshold(threshold), scores)
        for (_, scores), threshold in zip(folds, thresholds, strict=True)
    ]
