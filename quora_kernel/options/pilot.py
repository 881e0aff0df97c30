"""Lets the common class's easy rows sit most epochs out.

The pilot, a logistic regression on each text's summed word vectors, says which they are. Training
adds -log(a row's chance of being drawn) to its logit, so the network learns the odds that hold
among all the rows (Fithian and Hastie, 2014; Wang, Zhang and Wang, 2021).
"""

from collections.abc import Sequence
from functools import partial
from itertools import cycle

import numpy as np
import torch
from torch import Tensor, nn

from quora_kernel.data.inputs import Fitting
from quora_kernel.engine.products import multiply
from quora_kernel.runtime.workers import result_of
from quora_kernel.training.dataset import Dataset
from quora_kernel.training.fit import Fit
from quora_kernel.training.kit import Option
from quora_kernel.training.model import Model
from quora_kernel.training.planning import share

LEAST_CHANCE = 0.05
PILOT_ROWS = 8192  # of each class
NEWTON_STEPS = 6
RIDGE = 40  # the penalty, on standard columns


def summed_vectors(dataset: Dataset, rows: np.ndarray) -> Tensor:
    """Over the root of the length, which does better than the mean; its logarithm; and 1."""
    method = dataset.method
    tokens, lengths, _ = dataset.window(torch.from_numpy(rows), method.train_length, method.keep)
    tokens = tokens[torch.arange(tokens.shape[1]) < lengths[:, None]].long()
    starts = lengths.cumsum(0) - lengths
    blocks = dataset.embedding.blocks
    sums = [nn.functional.embedding_bag(tokens, block, starts, mode="sum") for block in blocks]
    scaled = torch.cat(sums, 1).float() / lengths[:, None].sqrt()
    return torch.column_stack([scaled, lengths.log(), torch.ones(len(rows))])


def logistic_regression(columns: Tensor, labels: Tensor) -> Tensor:
    """The last column is the intercept's."""
    weights = torch.zeros(columns.shape[1])
    ridge = torch.full(columns.shape[1:], 1e-3)
    ridge[:-1] += RIDGE * columns.var(0).mean()
    for _ in range(NEWTON_STEPS):
        probabilities = (columns @ weights).sigmoid()
        curvature = multiply(columns.T, columns * (probabilities * (1 - probabilities))[:, None])
        gradient = (probabilities - labels) @ columns + ridge * weights
        weights -= torch.linalg.solve(curvature + ridge.diag(), gradient)
    return weights


def pilot_chances(fit: Fit) -> np.ndarray:
    """For each training row, the chance that an epoch draws it if it is not flagged."""
    dataset = fit.dataset("cpu")
    labels = fit.labels
    rows = fit.training_rows()
    classes = [np.random.default_rng(0).permutation(rows[labels[rows] == one]) for one in (0, 1)]
    sample = np.concatenate([own[:PILOT_ROWS] for own in classes])
    weights = logistic_regression(summed_vectors(dataset, sample), torch.from_numpy(labels[sample]))
    negatives, positives = (max(len(own), PILOT_ROWS) for own in classes)
    weights[-1] += np.log(positives / negatives)  # undoes that sample
    chances = np.zeros(len(labels), np.float32)
    for some in np.array_split(rows, len(rows) // 4096 + 1):
        probabilities = (summed_vectors(dataset, some) @ weights).sigmoid()
        chances[some] = (probabilities / dataset.method.easy_below).clamp(LEAST_CHANCE, 1).numpy()
    return chances


def drawn_rows(chances: np.ndarray, labels: np.ndarray, seed: int, epoch: int) -> np.ndarray:
    """As many in every epoch. Rows take turns: one with a chance of 1/4 comes every fourth."""
    rows = np.flatnonzero(chances)
    chance = np.where(labels[rows], 1, chances[rows])
    phase = np.random.default_rng(seed).random(len(rows))
    turn = (phase - epoch * chance) % 1 / chance  # under 1 if it is due
    count = round(float(chance.sum(dtype=np.float64)))
    return np.sort(rows[np.argpartition(np.where(chance < 1, turn, -1), count - 1)[:count]])


def sample_easy_rows(model: Model) -> None:
    chances = model.dataset.arrays["chances"]
    loss = model.loss
    labels = model.labels.cpu().numpy()
    model.rows_in = partial(drawn_rows, chances.cpu().numpy(), labels, model.seed)
    model.loss = lambda logits, rows: loss(logits - chances[rows].log(), rows)


class Pilot(Option):
    setting = "easy_below"

    def plan(self, fits: Sequence[Fit], fitting: Fitting) -> None:
        """One for each method and fold, so that no held-out row has a say."""
        groups: dict[tuple[str, int], list[Fit]] = {}
        for fit in fits:
            if fit.member.method.easy_below:
                groups.setdefault((fit.member.method.name, fit.member.fold), []).append(fit)
        with fitting.clock.stage("pilot"):
            jobs = [
                worker.submit(partial(pilot_chances, group[0]))
                for group, worker in zip(groups.values(), cycle(fitting.workers))
            ]
            for group, job in zip(groups.values(), jobs, strict=True):
                path = share(result_of(job, "the pilot failed: ", fitting.clock.check), fitting)
                for fit in group:
                    fit.files = fit.files | {"chances": path}
                    fit.adjustments.append(sample_easy_rows)
