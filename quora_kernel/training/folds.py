"""Which rows are kept out of training. It is the same in every run, so that two runs can be compared."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from quora_kernel.runtime.errors import KernelError


def assign_folds(
    texts: Sequence[str], labels: np.ndarray, folds: int = 0, holdout: float = 0
) -> np.ndarray:
    """Each labelled row's fold, from 1. A holdout is fold 1, and rows that are never kept out have 0.

    Each class is spread evenly, and equal questions stay together, or a model would be scored on rows
    that it has learned. scikit-learn's StratifiedGroupKFold does the same in minutes at full size.
    """
    if not (folds or holdout):
        return np.zeros(len(labels), np.int16)
    plain = pc.utf8_normalize(pa.array(texts[: len(labels)], pa.large_string()), "NFD")
    group = pc.utf8_lower(pc.utf8_trim_whitespace(plain)).dictionary_encode().indices.to_numpy()
    sizes, place = np.bincount(group), np.empty(group.max() + 1)
    for label in (0, 1):
        own = np.random.default_rng(0).permutation(
            np.flatnonzero((2 * np.bincount(group, labels) >= sizes) == label)
        )
        place[own] = (sizes[own].cumsum() - sizes[own] / 2) / max(sizes[own].sum(), 1)
    fold_of: np.ndarray = (1 + place[group] * folds if folds else place[group] < holdout).astype(
        np.int16
    )
    if len(np.unique(2 * fold_of + labels)) < 2 * max(folds, 2):
        parts = f"each of {folds} folds" if folds else f"a holdout of {holdout:g} and in the rest"
        raise KernelError(f"{len(sizes):,} distinct questions can't put both classes in {parts}")
    return fold_of
