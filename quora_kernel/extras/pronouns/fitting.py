"""Nested folds: the inner ones stop training, and the outer ones predict rows that it never saw."""

import copy
import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from sklearn.model_selection import KFold
from torch import Tensor, nn

from quora_kernel.extras.pace import while_time_allows
from quora_kernel.extras.pronouns.settings import Pronouns
from quora_kernel.runtime.clock import Clock

PATIENCE = 4  # epochs without a better validation loss
SCORED_AT_ONCE = 1024


@dataclass(frozen=True)
class Examples:
    """What one model reads."""

    encoded: Tensor  # of each distinct version of each row
    versions: Tensor  # (rows, versions): places in `encoded`
    features: Tensor  # (rows, candidates, features)
    labels: Tensor  # of the training rows, which come first

    def logits(self, head: nn.Module, rows: Tensor, version: Tensor | int) -> Tensor:
        encoded = self.encoded.index_select(0, self.versions[rows, version])
        logits: Tensor = head(encoded, self.features[rows])
        return logits

    @torch.no_grad()
    def predict(self, head: nn.Module, rows: Tensor) -> np.ndarray:
        """(versions, rows, classes)"""
        head.eval()
        by_version = [
            torch.cat([self.logits(head, part, version) for part in rows.split(SCORED_AT_ONCE)])
            for version in range(self.versions.shape[1])
        ]
        return torch.stack(by_version).softmax(-1).cpu().numpy()


def fit_head(
    kind: type[nn.Module],
    examples: Examples,
    train: Tensor,
    valid: Tensor,
    recipe: Pronouns,
    clock: Clock,
) -> nn.Module:
    head = kind(examples.encoded, examples.features).to(train.device)
    optimizer = torch.optim.AdamW(head.parameters(), 1e-3, weight_decay=0.1, fused=True)
    versions = examples.versions.shape[1]
    best = head
    best_epoch = 0
    least_loss = math.inf
    for epoch in range(recipe.epochs):
        head.train()
        for rows in train[torch.randperm(len(train))].split(recipe.batch_size):
            logits = examples.logits(head, rows, torch.randint_like(rows, versions))
            optimizer.zero_grad()
            nn.functional.cross_entropy(logits, examples.labels[rows]).backward()
            optimizer.step()
        head.eval()
        with torch.no_grad():
            logits = examples.logits(head, valid, valid % versions)  # the same versions each time
        loss = nn.functional.cross_entropy(logits, examples.labels[valid]).item()
        if loss < least_loss:
            best = copy.deepcopy(head)
            best_epoch = epoch
            least_loss = loss
        if epoch - best_epoch >= PATIENCE or clock.left() < 0:
            break
    return best


def split_rows(rows: np.ndarray, folds: int) -> list[tuple[np.ndarray, np.ndarray]]:
    splitter = KFold(folds, shuffle=True, random_state=0)
    return [(rows[rest], rows[held]) for rest, held in splitter.split(rows)]


def fit_outer_fold(
    kind: type[nn.Module],
    examples: Examples,
    rows: np.ndarray,
    wanted: np.ndarray,
    recipe: Pronouns,
    clock: Clock,
) -> np.ndarray:
    """(versions, wanted rows, classes): the mean over the inner folds of `rows`."""

    def on_device(numbers: np.ndarray) -> Tensor:
        return torch.from_numpy(numbers).to(examples.labels.device)

    predictions: list[np.ndarray] = []
    for train, valid in split_rows(rows, recipe.inner_folds):
        head = fit_head(kind, examples, on_device(train), on_device(valid), recipe, clock)
        if clock.left() < 0 and predictions:  # this one was cut short
            break
        predictions.append(examples.predict(head, on_device(wanted)))
    mean: np.ndarray = np.mean(predictions, 0)
    return mean


def fit_folds(
    models: Mapping[type[nn.Module], Examples], training_rows: int, recipe: Pronouns, clock: Clock
) -> Iterator[np.ndarray]:
    """After each outer fold, (models, versions, rows, classes).

    The training rows come first, out of fold or NaN so far, and then the test rows.
    """
    rows, versions = next(iter(models.values())).versions.shape
    total = np.zeros((len(models), versions, rows, 3))
    counts = np.zeros(rows)
    folds = split_rows(np.arange(training_rows), recipe.outer_folds)
    for fold, (rest, held) in enumerate(while_time_allows(folds, clock.deadline)):
        began = time.monotonic()
        wanted = np.concatenate([held, np.arange(training_rows, rows)])
        torch.manual_seed(recipe.seed + fold)
        total[:, :, wanted] += [
            fit_outer_fold(*model, rest, wanted, recipe, clock) for model in models.items()
        ]
        counts[wanted] += 1
        clock.charge("train", time.monotonic() - began)
        yield total / np.where(counts, counts, np.nan)[:, None]
