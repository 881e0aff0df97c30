"""Says which rows are easy: a logistic regression on each question's summed word vectors."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from quora_kernel.data.tokens import offsets_of
from quora_kernel.engine.products import multiply
from quora_kernel.runtime.clock import Clock
from quora_kernel.runtime.store import Store, map_array
from quora_kernel.runtime.workers import Worker, result_of
from quora_kernel.settings import Method
from quora_kernel.training.batches import Dataset
from quora_kernel.training.fit import Fit

LEAST_CHANCE = 0.05
PILOT_ROWS, PILOT_STEPS, RIDGE = (
    8192,
    6,
    40,
)  # rows of each class; Newton's steps; the penalty on standard columns


def summed_vectors(dataset: Dataset, rows: np.ndarray) -> Tensor:
    """Divided by the root of the length, which predicts better than the mean; then the length's logarithm, and 1."""
    ids, lengths = dataset.unpadded_ids(
        torch.from_numpy(rows), dataset.method.train_length, training=False
    )
    bags, size = (
        (torch.from_numpy(ids), torch.from_numpy(offsets_of(lengths)[:-1])),
        torch.tensor(lengths)[:, None],
    )
    sums = [
        nn.functional.embedding_bag(bags[0].long(), block, bags[1], mode="sum")
        for block in dataset.blocks
    ]
    return torch.cat(
        [torch.cat(sums, 1).float() / size.sqrt(), size.log(), torch.ones_like(size)], 1
    )


def logistic_regression(columns: Tensor, labels: Tensor) -> Tensor:
    """The last column is the intercept's."""
    weights, ridge = torch.zeros(columns.shape[1]), torch.full(columns.shape[1:], 1e-3)
    ridge[:-1] += RIDGE * columns.var(0).mean()
    for _ in range(PILOT_STEPS):
        probabilities = (columns @ weights).sigmoid()
        curvature = (
            multiply(columns.T, columns * (probabilities * (1 - probabilities))[:, None])
            + ridge.diag()
        )
        weights -= torch.linalg.solve(
            curvature, (probabilities - labels) @ columns + ridge * weights
        )
    return weights


def pilot_chances(
    method: Method, files: Mapping[str, Path], labels: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """For each labelled row, the chance that an epoch draws it if it is sincere. It is 0 outside `rows`."""
    arrays = {name: torch.from_numpy(map_array(path)) for name, path in files.items()}
    dataset, chances = (
        Dataset(arrays, method, "ragged", torch.float32),
        np.zeros(len(labels), np.float32),
    )
    classes = [
        np.random.default_rng(0).permutation(rows[labels[rows] == label]) for label in (0, 1)
    ]
    sample = np.concatenate([own[:PILOT_ROWS] for own in classes])
    weights = logistic_regression(summed_vectors(dataset, sample), torch.from_numpy(labels[sample]))
    weights[-1] += np.log(
        max(len(classes[1]), PILOT_ROWS) / max(len(classes[0]), PILOT_ROWS)
    )  # undoes that sample
    for some in np.array_split(rows, len(rows) // 4096 + 1):
        chances[some] = (
            (summed_vectors(dataset, some) @ weights).sigmoid() / method.easy_below
        ).clamp(LEAST_CHANCE, 1)
    return chances


def add_pilots(fits: Sequence[Fit], workers: Sequence[Worker], clock: Clock) -> None:
    """One for each method and fold, so that no held-out row has a say."""
    groups: dict[tuple[int, int], list[Fit]] = {}
    for fit in (fit for fit in fits if fit.member.method.easy_below):
        groups.setdefault((id(fit.member.method), fit.member.fold), []).append(fit)
    store = Store(workers[0].scratch / "pilots")
    with clock.stage("pilot"):
        jobs = [
            worker.submit(
                partial(
                    pilot_chances, fit.member.method, fit.files, fit.labels, fit.training_rows()
                )
            )
            for (fit, *_), worker in zip(groups.values(), cycle(workers))
        ]
        for (key, group), job in zip(groups.items(), jobs, strict=True):
            store[key] = result_of(job, "the pilot failed: ", clock.check)
            for fit in group:
                fit.files = fit.files | {"chances": store.path(key)}
