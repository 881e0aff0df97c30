"""Rows to keep out of training."""

import numpy as np

from quora_kernel.runtime.errors import KernelError


def held_out_rows(labels: np.ndarray, share: float) -> np.ndarray:
    """`share` of each class. The rows are the same in every run, so that two runs can be compared."""
    rng = np.random.default_rng(0)
    classes = [rng.permutation(np.flatnonzero(labels == label)) for label in (0, 1)]
    if share and not all(0 < round(share * len(rows)) < len(rows) for rows in classes):
        raise KernelError(f"can't hold out {share:g} of {len(labels)} rows and have both classes on both sides")
    return np.sort(np.concatenate([rows[: round(share * len(rows))] for rows in classes]))
