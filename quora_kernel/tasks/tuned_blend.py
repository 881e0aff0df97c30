"""Weights for a blend's parts, fitted on held-out rows.

They multiply the parts' logits, and need not add up to 1, so the blend comes out calibrated.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from quora_kernel.settings import Member

MOST_CELLS = 2_000_000  # of rows by classes to fit on, which is plenty for a few weights
LEAST_GAIN = 0.001  # in the metric, for which a weight is moved away from the least log loss


def part_logits(task: Any, predictions: Mapping[Member, np.ndarray]) -> dict[str, Tensor]:
    """Of each part's mean probabilities."""
    parts: dict[str, list[np.ndarray]] = {}
    for member, own in predictions.items():
        parts.setdefault(member.method.name, []).append(own)
    return {name: task.logits(torch.tensor(np.mean(own, 0))).float() for name, own in parts.items()}


def weighted_logits(logits: Mapping[str, Tensor], weights: Mapping[str, Any]) -> Tensor:
    """Where a part is missing, as when the clock cut a run short, the others make up for it."""
    present = {name: weights.get(name, 0) + 1e-9 for name in logits}
    scale = sum(weights.values()) / sum(present.values())
    return torch.stack([scale * present[name] * own for name, own in logits.items()]).sum(0)


def fitted_weights(
    task: Any, folds: Sequence[tuple[np.ndarray, Mapping[Member, np.ndarray]]]
) -> dict[str, float]:
    """First for the least log loss, which is smooth; then each is tried at a half and double."""
    by_fold = [(labels, part_logits(task, predictions)) for labels, predictions in folds]
    names = list(dict.fromkeys(name for _, logits in by_fold for name in logits))
    whole = [(labels, logits) for labels, logits in by_fold if len(logits) == len(names)]
    if not whole:
        return {}
    labels = np.concatenate([labels for labels, _ in whole])
    every = len(labels) * task.outputs // MOST_CELLS + 1
    parts = torch.stack([torch.cat([own[name] for _, own in whole])[::every] for name in names], -1)
    labels = np.ascontiguousarray(labels[::every])
    criterion = cross_entropy if task.has_many else binary_cross_entropy_with_logits

    def loss_and_slopes(values: np.ndarray) -> tuple[float, np.ndarray]:
        weights = torch.tensor(values, dtype=torch.float32, requires_grad=True)
        loss = criterion(parts @ weights, task.as_tensor(labels))
        return loss.item(), torch.autograd.grad(loss, weights)[0].double().numpy()

    def score(weights: np.ndarray) -> float:
        blended = task.probabilities(parts @ torch.from_numpy(weights).float()).numpy()
        threshold = task.threshold_for(labels, blended)
        return float(task.metric.sign * task.score(labels, blended, threshold))

    equal = np.full(len(names), 1 / len(names))
    weights = minimize(loss_and_slopes, equal, jac=True, bounds=[(0.01, 4)] * len(names)).x
    best = score(weights)
    for place in range(len(names)):
        for factor in (0.5, 2):
            tried = weights.copy()
            tried[place] *= factor
            tried *= weights.sum() / tried.sum()
            if (reached := score(tried)) > best + LEAST_GAIN:
                weights, best = tried, reached
    return dict(zip(names, weights.round(3).tolist(), strict=True))
