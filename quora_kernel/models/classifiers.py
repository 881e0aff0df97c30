"""What is asked of a scikit-learn text classifier that stands in the place of a network."""

from typing import Any

import numpy as np
from scipy.special import expit

TEXTS_AT_ONCE = 20_000  # to predict, which bounds the memory of their features


def seeded_copy(classifier: Any, seed: int) -> Any:
    from sklearn.base import clone  # here, so that saved networks load without scikit-learn

    copy = clone(classifier() if isinstance(classifier, type) else classifier)
    for key, value in copy.get_params().items():
        if key.endswith("random_state") and value is None:
            copy.set_params(**{key: seed % 2**32})
    return copy


def probabilities_of(classifier: Any, texts: list[str]) -> np.ndarray:
    parts = [np.zeros(0)]
    for start in range(0, len(texts), TEXTS_AT_ONCE):
        some = texts[start : start + TEXTS_AT_ONCE]
        if hasattr(classifier, "predict_proba"):
            parts.append(np.asarray(classifier.predict_proba(some))[:, 1])
        else:
            parts.append(expit(classifier.decision_function(some)))
    return np.concatenate(parts)
