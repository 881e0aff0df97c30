"""Which fits make up the ensemble, and what they say of the rows that they left out."""

from collections.abc import Mapping, Sequence

import numpy as np

from quora_kernel.settings import Member
from quora_kernel.training.fit import Fit


def counted(fits: Sequence[Fit]) -> list[Fit]:
    """Those that have ended in good order; or, until a network has, all that have predicted."""
    if any(fit.state == "finished" and fit.is_network() for fit in fits):
        return [fit for fit in fits if fit.state in ("finished", "stopped")]
    sound = [fit for fit in fits if fit.epochs and fit.state != "diverged"]
    return [fit for fit in sound if fit.epochs[-1].wanted is not None]


def by_fold(fits: Sequence[Fit]) -> list[tuple[np.ndarray, dict[Member, np.ndarray]]]:
    """Each fold's rows, with the probabilities of the fits that left them out."""
    folds = []
    for fold in sorted({fit.member.fold for fit in fits}):
        own = [fit for fit in fits if fit.member.fold == fold]
        predictions = {fit.member: fit.probabilities("held_out") for fit in own}
        folds.append((own[0].held_out(), predictions))
    return folds


def out_of_fold(fits: Sequence[Fit], weights: Mapping[str, float]) -> tuple[np.ndarray, np.ndarray]:
    """The rows that some of the fits have left out, and the blend of those fits for each."""
    folds = by_fold(fits)
    rows = np.concatenate([rows for rows, _ in folds])
    blended = np.concatenate([fits[0].task.blend(own, weights) for _, own in folds])
    return np.sort(rows), blended[rows.argsort()]
