"""What is asked of a scikit-learn text classifier that stands in the place of a network."""

from typing import Any

import numpy as np
from scipy.special import expit, softmax

TEXTS_AT_ONCE = 20_000  # to predict, which bounds the memory of their features


def seeded_copy(classifier: Any, seed: int) -> Any:
    from sklearn.base import clone  # here, so that saved networks load without scikit-learn

    copy = clone(classifier() if isinstance(classifier, type) else classifier)
    for key, value in copy.get_params().items():
        if key.endswith("random_state") and value is None:
            copy.set_params(**{key: seed % 2**32})
    return copy


def every_column(classifier: Any, texts: list[str], outputs: int) -> np.ndarray:
    """One for each class, with 0 for any that training lacked; or one for each label."""
    classes = getattr(classifier, "classes_", np.arange(max(outputs, 2)))
    if hasattr(classifier, "predict_proba"):
        given = np.asarray(classifier.predict_proba(texts))
    else:
        margins = classifier.decision_function(texts)
        given = expit(margins) if margins.ndim > 1 else softmax(np.outer(margins, [0, 1]), 1)
    if given.ndim == 3:  # a classifier of its own for each label
        return given[:, :, 1].T
    table = np.zeros((len(texts), max(outputs, 2)))
    table[:, np.asarray(classes, int)] = given
    return table


def probabilities_of(classifier: Any, texts: list[str], outputs: int) -> np.ndarray:
    parts = [np.zeros((0, max(outputs, 2)))]
    for start in range(0, len(texts), TEXTS_AT_ONCE):
        parts.append(every_column(classifier, texts[start : start + TEXTS_AT_ONCE], outputs))
    return np.concatenate(parts) if outputs > 1 else np.concatenate(parts)[:, 1]
