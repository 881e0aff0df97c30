"""From the models' probabilities to the ensemble's."""

from collections.abc import Mapping, Sequence

import numpy as np

from quora_kernel.settings import Member
from quora_kernel.training.fit import Fit
from quora_kernel.training.thresholds import ranks


def average(predictions: Mapping[Member, np.ndarray], averaging: str) -> np.ndarray:
    """Each method has its `weight`, which its models share.

    Averaged ranks decide the order only. The rows then take the mean probabilities in that order,
    so what comes out is always a probability, and no rank can be mistaken for one.
    """
    names = [member.method.name for member in predictions]
    weights = [member.method.weight / names.count(member.method.name) for member in predictions]
    mean: np.ndarray = np.average(list(predictions.values()), axis=0, weights=weights)
    if averaging == "rank":
        order = ranks(
            np.average([ranks(values) for values in predictions.values()], axis=0, weights=weights)
        )
        mean = np.sort(mean)[(order * len(mean)).astype(int)]
    return mean.round(10)  # short in a file, and read back as the same number


def counted(fits: Sequence[Fit]) -> list[Fit]:
    """The fits that have ended in good order; or, until one has finished, all that have a sound prediction."""
    if any(fit.state == "finished" for fit in fits):
        return [fit for fit in fits if fit.state in ("finished", "stopped")]
    return [
        fit
        for fit in fits
        if fit.epochs and fit.epochs[-1].wanted is not None and fit.state != "diverged"
    ]


def out_of_fold(fits: Sequence[Fit]) -> tuple[np.ndarray, np.ndarray]:
    """The rows that some of the fits have left out, and the average of those fits for each."""
    probabilities = np.full(len(fits[0].labels), np.nan)
    for fold in {fit.member.fold for fit in fits}:
        predictions = {
            fit.member: fit.probabilities("held_out") for fit in fits if fit.member.fold == fold
        }
        probabilities[fits[0].fold_of == fold] = average(predictions, fits[0].run.averaging)
    return np.flatnonzero(covered := ~np.isnan(probabilities)), probabilities[covered]
