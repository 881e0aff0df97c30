"""A scikit-learn text classifier as a part of a blend. Its whole training counts as one epoch."""

import io
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit

from quora_kernel.data.tokens import offsets_of
from quora_kernel.runtime.errors import KernelError
from quora_kernel.runtime.store import map_array
from quora_kernel.settings import Member
from quora_kernel.training.thresholds import log_loss

TEXT_ARRAYS = ("texts", "bounds")
TEXTS_AT_ONCE = 20_000  # to predict, which bounds the memory of their features


def packed_texts(texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """As arrays that the workers can share: the bytes end to end, and where each text starts."""
    lengths = np.fromiter((len(text.encode()) for text in texts), np.int64, len(texts))
    return np.frombuffer("".join(texts).encode(), np.uint8), offsets_of(lengths)


def texts_of(files: Mapping[str, Path], rows: np.ndarray) -> list[str]:
    data, bounds = map_array(files["texts"]).data, map_array(files["bounds"])
    return [
        str(data[start:end], "utf-8")
        for start, end in zip(bounds[rows].tolist(), bounds[rows + 1].tolist(), strict=True)
    ]


def probabilities_of(classifier: Any, texts: list[str]) -> np.ndarray:
    if hasattr(classifier, "predict_proba"):
        return np.asarray(classifier.predict_proba(texts))[:, 1]
    return np.asarray(expit(classifier.decision_function(texts)))  # the sigmoid of a margin


def seeded_copy(classifier: Any, seed: int) -> Any:
    from sklearn.base import clone

    copy = clone(classifier() if isinstance(classifier, type) else classifier)
    unseeded = [
        key
        for key, value in copy.get_params().items()
        if key.endswith("random_state") and value is None
    ]
    return copy.set_params(**dict.fromkeys(unseeded, seed % 2**32))


def check_classifier(classifier: Any) -> None:
    """Made-up questions can't try one out, as it may rightly want thousands."""
    if not (hasattr(classifier, "predict_proba") or hasattr(classifier, "decision_function")):
        raise KernelError(
            "a classifier needs predict_proba or decision_function, so that it can be averaged"
        )


def fit_classifier(
    member: Member,
    files: Mapping[str, Path],
    labels: np.ndarray,
    rows: np.ndarray,
    *wanted: np.ndarray,
    save: bool,
) -> tuple[bytes, float, list[np.ndarray], tuple[float, float, float]]:
    """For `Epoch`: its arrays, if they are to be saved; its loss; each `wanted` set's probabilities; the seconds."""
    began = time.monotonic(), time.process_time()
    classifier = seeded_copy(member.method.network, member.seed).fit(
        texts_of(files, rows), labels[rows]
    )
    trained, sample = (time.monotonic(), time.process_time()), rows[:: len(rows) // 2000 + 1]
    to_predict = np.concatenate([sample, *wanted])
    parts = np.split(to_predict, range(TEXTS_AT_ONCE, len(to_predict), TEXTS_AT_ONCE))
    values = np.concatenate(
        [probabilities_of(classifier, texts_of(files, part)) for part in parts]
    ).astype(np.float32)
    seen, *predicted = np.split(values, np.cumsum([len(sample), *map(len, wanted[:-1])]))
    loss = log_loss(labels[sample], seen) if np.isfinite(values).all() else np.nan
    timings = trained[0] - began[0], trained[1] - began[1], time.monotonic() - trained[0]
    np.savez(state := io.BytesIO(), **getattr(classifier, "state_dict", dict)() if save else {})
    return state.getvalue(), loss, predicted, timings
