"""From the models' probabilities to the ensemble's."""

from collections.abc import Mapping

import numpy as np

from quora_kernel.settings import Member


def ranks(values: np.ndarray) -> np.ndarray:
    """Between 0 and 1, and never either. Equal values share the middle of their ranks."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((counts.cumsum() - counts / 2)[places] / max(len(values), 1))


def average(predictions: Mapping[Member, np.ndarray], averaging: str) -> np.ndarray:
    """Each method has its `weight`, which its models share.

    Averaged ranks decide the order only. The rows then take the mean probabilities in that order,
    so what comes out is always a probability, and no rank can be mistaken for one.
    """
    names = [member.method.name for member in predictions]
    weights = [member.method.weight / names.count(member.method.name) for member in predictions]
    mean: np.ndarray = np.average(list(predictions.values()), 0, weights)
    if averaging == "rank":
        order = ranks(np.average([ranks(own) for own in predictions.values()], 0, weights))
        mean = np.sort(mean)[(order * len(mean)).astype(int)]
    return mean.round(10)  # short in a file, and read back as the same number
