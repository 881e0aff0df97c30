"""One model's way through its epochs, as the main process knows it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from quora_kernel.engine.batch import Engine
from quora_kernel.settings import Member, RunSettings
from quora_kernel.tasks.binary import BinaryF1
from quora_kernel.training.dataset import Dataset, engine_for


@dataclass
class Epoch:
    checkpoint: bytes
    loss: float  # NaN if the model diverged
    share: float  # of the epoch that was done
    held_out: np.ndarray  # probabilities
    wanted: np.ndarray | None  # likewise, if they were asked for or the epoch was cut short
    seconds: float  # that a whole epoch takes, after its first step
    cpu_seconds: float
    predict_seconds: float


@dataclass(eq=False)
class Fit:
    member: Member
    run: RunSettings
    task: BinaryF1
    cpu_engine: Engine
    learn: Callable[[Fit, str, Any], Iterator[Epoch]]  # in a worker, given its device and pacer
    files: dict[str, Path]  # of its arrays
    labels: np.ndarray
    fold_of: np.ndarray
    wanted: np.ndarray  # rows to predict at the end, besides those of the member's fold
    adjustments: list[Callable[[Any], None]] = field(default_factory=list)  # to its new `Model`
    step_limit: float = math.inf

    state: str = "waiting"  # then "training"; then "finished", "stopped", "failed" or "diverged"
    epochs_done: float = 0
    checkpoint: bytes = b""  # from which another worker can take it up
    epochs: list[Epoch] = field(default_factory=list)

    def is_network(self) -> bool:
        return not self.member.method.is_classifier()

    def restart(self) -> None:
        self.state = "waiting"
        self.epochs_done = 0
        self.checkpoint = b""
        self.epochs = []

    def held_out(self) -> np.ndarray:
        return np.flatnonzero(self.fold_of == self.member.fold)

    def training_rows(self) -> np.ndarray:
        return np.flatnonzero(self.fold_of != self.member.fold)

    def dataset(self, device: str) -> Dataset:
        # The workers share the files' pages. Nothing writes to them, but torch wants to be able to.
        arrays = {
            name: torch.from_numpy(np.load(path, mmap_mode="c")).to(device)
            for name, path in self.files.items()
        }
        return Dataset(arrays, self.member.method, *engine_for(self.run, device, self.cpu_engine))

    def epochs_left(self) -> float:
        return self.member.method.epochs - self.epochs_done

    def add(self, epoch: Epoch) -> None:
        self.epochs.append(epoch)
        self.epochs_done += epoch.share
        self.checkpoint = epoch.checkpoint
        if math.isnan(epoch.loss):
            self.state = "diverged"
        elif epoch.share < 1:
            self.state = "stopped"
        else:
            self.state = "training" if self.epochs_left() else "finished"
        weighted = len(self.member.method.epoch_weights)
        if len(self.epochs) > weighted:  # free what will not be read again
            old = self.epochs[-weighted - 1]
            old.wanted = None
            old.checkpoint = b""

    def probabilities(self, kind: str, epochs: int | None = None) -> np.ndarray:
        """For the "wanted" or "held_out" rows: a weighted mean over the last of `epochs`."""
        weights = self.member.method.epoch_weights
        last = [getattr(epoch, kind) for epoch in self.epochs[:epochs][-len(weights) :]]
        last = [values for values in last if values is not None]
        return np.average(last, 0, weights[-len(last) :]).astype(np.float32)
