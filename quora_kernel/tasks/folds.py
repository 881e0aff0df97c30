"""Which rows are kept out of training. Every run chooses the same, so that two can be compared."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from quora_kernel.runtime.errors import KernelError


def same_texts(texts: Sequence[str]) -> np.ndarray:
    """A number for each, which those share that differ only in case or in the spaces around."""
    plain = pc.utf8_normalize(pa.array(texts, pa.large_string()), "NFD")
    return np.asarray(pc.utf8_lower(pc.utf8_trim_whitespace(plain)).dictionary_encode().indices)


def assign_folds(
    texts: Sequence[str], labels: np.ndarray, folds: int = 0, holdout: float = 0
) -> np.ndarray:
    """Each labelled row's fold, from 1. A holdout is fold 1, and the rows beside it have 0.

    Each class is spread evenly. Equal texts stay together, or a model would be scored on rows that
    it has learned. scikit-learn's StratifiedGroupKFold does the same in minutes at full size.
    """
    if not (folds or holdout):
        return np.zeros(len(labels), np.int16)
    group = same_texts(texts[: len(labels)])
    sizes = np.bincount(group)
    group_labels = 2 * np.bincount(group, labels) >= sizes
    place = np.empty(len(sizes))  # from 0 to 1, among the shuffled rows of the group's class
    for label in (0, 1):
        own = np.random.default_rng(0).permutation(np.flatnonzero(group_labels == label))
        place[own] = (sizes[own].cumsum() - sizes[own] / 2) / max(sizes[own].sum(), 1)
    fold_of = np.array(1 + place * folds if folds else place < holdout, np.int16)[group]
    if len(np.unique(2 * fold_of + labels)) < 2 * max(folds, 2):
        parts = f"each of {folds} folds" if folds else f"a holdout of {holdout:g} and in the rest"
        raise KernelError(f"{len(sizes):,} distinct questions can't put both classes in {parts}")
    return np.asarray(fold_of)
