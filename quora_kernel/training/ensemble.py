"""From the models' probabilities to the ensemble's."""

from collections.abc import Mapping, Sequence

import numpy as np

from quora_kernel.settings import Member
from quora_kernel.training.fit import Fit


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


def counted(fits: Sequence[Fit]) -> list[Fit]:
    """Those that have ended in good order; or, until a network has, all that have predicted."""
    if any(fit.state == "finished" and fit.is_network() for fit in fits):
        return [fit for fit in fits if fit.state in ("finished", "stopped")]
    sound = [fit for fit in fits if fit.epochs and fit.state != "diverged"]
    return [fit for fit in sound if fit.epochs[-1].wanted is not None]


def out_of_fold(fits: Sequence[Fit]) -> tuple[np.ndarray, np.ndarray]:
    """The rows that some of the fits have left out, and the average of those fits for each."""
    averages = np.full(len(fits[0].labels), np.nan)
    for fold in {fit.member.fold for fit in fits}:
        own = [fit for fit in fits if fit.member.fold == fold]
        predictions = {fit.member: fit.probabilities("held_out") for fit in own}
        averages[own[0].held_out()] = average(predictions, own[0].run.averaging)
    rows = np.flatnonzero(~np.isnan(averages))
    return rows, averages[rows]
