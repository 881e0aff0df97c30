"""The weights of encoders, models and name versions, and the floor under the probabilities."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.metrics import log_loss

# Tuning starts from the published blend, and as much again for the attention model.
HEAD_WEIGHTS = (0.9, 0.1, 1.0)
FLOORS = np.arange(1, 21) / 1000


def pronoun_log_loss(labels: np.ndarray, probabilities: np.ndarray) -> float:
    """The competition's score, which first scales each row to sum to 1 and keeps it from 0."""
    scaled = (probabilities / probabilities.sum(1, keepdims=True)).clip(1e-15)
    return float(log_loss(labels, scaled, labels=[0, 1, 2]))


@dataclass(frozen=True)
class Blend:
    encoders: list[float]
    models: list[float]
    versions: list[float]
    floor: float = 0.005

    def apply(self, predictions: np.ndarray) -> np.ndarray:
        """From (encoders, models, versions, rows, classes) to (rows, classes)."""
        weights = self.encoders, self.models, self.versions
        mixed = np.einsum("e,m,v,emvrc->rc", *weights, predictions).clip(self.floor)
        probabilities: np.ndarray = mixed / mixed.sum(1, keepdims=True)
        return probabilities


def tune_blend(labels: np.ndarray, predictions: np.ndarray) -> Blend:
    """On out-of-fold predictions."""
    encoders, models, versions = predictions.shape[:3]

    def blend_of(logits: np.ndarray) -> Blend:
        groups = np.split(logits, [encoders, encoders + models])
        return Blend(*(softmax(group).tolist() for group in groups))

    def loss(blend: Blend) -> float:
        return pronoun_log_loss(labels, blend.apply(predictions))

    start = np.concatenate([np.zeros(encoders), np.log(HEAD_WEIGHTS[:models]), np.zeros(versions)])
    found = minimize(lambda logits: loss(blend_of(logits)), start, method="L-BFGS-B")
    tuned = blend_of(found.x)
    return min((replace(tuned, floor=floor) for floor in FLOORS.tolist()), key=loss)
