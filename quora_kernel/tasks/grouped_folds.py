"""Folds for any task: each class is spread evenly, and the rows of a group stay together."""

import numpy as np

from quora_kernel.runtime.errors import KernelError


def strata_of(labels: np.ndarray) -> np.ndarray:
    """Each row's class; or with several labels to a row, the rarest that it has."""
    if labels.ndim == 1:
        return labels
    rarest_first = labels[:, np.argsort(labels.sum(0), kind="stable")]
    return np.asarray(np.where(labels.any(1), rarest_first.argmax(1), labels.shape[1]))


def grouped_folds(groups: np.ndarray, labels: np.ndarray, folds: int, holdout: float) -> np.ndarray:
    """Each row's fold, from 1. A holdout is fold 1, and rows that are never kept out have 0.

    The groups are sorted by class and dealt out like cards, so even a class of one row has a place.
    """
    sizes = np.bincount(groups)
    strata = strata_of(labels)
    commonest_first = np.argsort(-np.bincount(strata)[strata], kind="stable")
    stratum = np.empty(len(sizes), int)
    stratum[groups[commonest_first]] = strata[commonest_first]  # a group goes by its rarest
    chance = np.random.default_rng(0).random(len(sizes))
    turn = np.argsort(np.lexsort([chance, -sizes, stratum]))
    if folds:
        fold_of = turn % folds + 1
    else:
        fold_of = np.floor((turn + 1) * holdout) - np.floor(turn * holdout)
    if len(np.unique(fold_of)) < max(folds, 2):
        parts = f"{folds} folds" if folds else f"a holdout of {holdout:g}"
        raise KernelError(f"{len(sizes):,} distinct texts or groups are too few for {parts}")
    return np.asarray(fold_of[groups], np.int16)
