"""A worker's side of training: it keeps one model, and gives its epochs as they are asked for."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from quora_kernel.runtime.devices import settle_worker
from quora_kernel.runtime.errors import KernelError
from quora_kernel.training.fit import Epoch, Fit
from quora_kernel.training.loop import train
from quora_kernel.training.model import Model
from quora_kernel.training.prediction import predict

LEAST_STEPS = 100  # a model stopped in its first epoch before this would only guess
PREDICT_COST = 0.5  # of a row, against training on it: about twice what is measured
DIVERGED = 15  # times the loss of guessing


def instants() -> np.ndarray:
    return np.array([time.monotonic(), time.process_time()])


class Pacer:
    """Times an epoch, and ends it while there is still time to predict."""

    def __init__(self, fit: Fit, deadline: float = math.inf, counter: Path | None = None) -> None:
        self.deadline = deadline
        self.step_limit = fit.step_limit
        self.rows_to_predict = len(fit.wanted) + len(fit.held_out())
        self.share = np.memmap(counter, np.float64) if counter else np.zeros(1)  # that is done
        self.predicts = True  # whether the epoch is to end with the wanted rows

    def start_timing(self, share: float) -> None:
        self.began = instants()
        self.untimed = share

    def paced(self, batches: Sequence[Any], epoch: int) -> Iterator[Any]:
        self.start_timing(0)
        epoch_rows = len(batches[0][0]) * len(batches)
        predicting = PREDICT_COST * self.rows_to_predict / epoch_rows  # in epochs
        for step, batch in enumerate(batches, 1):
            yield batch
            self.share[0] = step / len(batches)
            if step == 1 < len(batches):  # it may have had to compile
                self.start_timing(self.share[0])
                continue
            is_late = time.monotonic() + predicting * self.epoch_seconds()[0] > self.deadline
            if step >= self.step_limit or (is_late and (epoch or step >= LEAST_STEPS)):
                return

    def epoch_seconds(self) -> Any:
        """By the wall clock and of CPU time, for a whole epoch at the pace so far."""
        return (instants() - self.began) / (self.share[0] - self.untimed)


def check_padding(model: Model) -> None:
    """A network that was edited in its kernel has had no check at home."""
    rows = np.array(sorted(model.rows_in(0)[:64], key=model.dataset.lengths.take))
    (together,) = predict([model.predictor()], model.dataset, rows)
    (alone,) = predict([model.predictor()], model.dataset, rows[:4])
    rounding = 0.05 * (1 + together.abs().mean())
    if (together[:4] - alone).abs().mean() > rounding:
        remedy = "use the mask of batch.padded(states), or set fixed_padding"
        raise KernelError(f"a prediction depends on the other texts in its batch; {remedy}")


def network_epochs(fit: Fit, device: str, pacer: Pacer) -> Iterator[Epoch]:
    model = Model(fit, device)
    held_out = fit.held_out()
    some = torch.from_numpy(model.rows_in(0)[:1000]).to(device)
    zeros = torch.zeros(len(some), model.outputs, device=device).squeeze(1)
    guessing = float(model.loss(zeros, some))
    worst = DIVERGED * max(math.log(2), guessing)
    for loss in train(model, pacer):
        seconds, cpu_seconds = pacer.epoch_seconds().tolist()
        share = float(pacer.share[0])
        is_due = pacer.predicts or share < 1
        checkpoint = model.checkpoint()
        if loss < worst:
            check_padding(model)
        began = time.monotonic()
        rows = np.concatenate([held_out, fit.wanted]) if is_due else held_out
        (logits,) = predict([model.predictor()], model.dataset, rows)
        values = fit.task.probabilities(logits).numpy()
        yield Epoch(
            checkpoint,
            loss if loss < worst and np.isfinite(values).all() else math.nan,
            share,
            values[: len(held_out)],
            values[len(held_out) :] if is_due else None,
            seconds,
            cpu_seconds,
            time.monotonic() - began,
        )


class Trainer:
    """Each call gives the next epoch of the model that it holds, or of one that it takes up."""

    def __init__(self, fits: Sequence[Fit], deadline: float) -> None:
        self.fits = [replace(fit, epochs=[], checkpoint=b"") for fit in fits]
        self.deadline = deadline

    def take_up(
        self, place: int, done: float, checkpoint: bytes, device: str, threads: int, counter: Any
    ) -> None:
        settle_worker(device, threads)
        fit = replace(self.fits[place], epochs_done=done, checkpoint=checkpoint)
        self.pacer = Pacer(fit, self.deadline, counter)
        self.epochs = fit.learn(fit, device, self.pacer)

    def __call__(self, predicts: bool, new_fit: tuple[Any, ...] = ()) -> Epoch:
        if new_fit:
            self.take_up(*new_fit)
        self.pacer.predicts = predicts
        self.pacer.share[0] = 0
        return next(self.epochs)
