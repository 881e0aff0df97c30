"""One model's way through its epochs. Any worker can take it up from its checkpoint."""

import ctypes
import gc
import math
import platform
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from quora_kernel.data.preparation import Files
from quora_kernel.engine.stacked import quantile_batches, stacked_steps
from quora_kernel.runtime.devices import product_dtype
from quora_kernel.runtime.store import map_array
from quora_kernel.settings import Member, RunSettings
from quora_kernel.training.batches import Dataset, batch_cap, draw_batches
from quora_kernel.training.classifiers import fit_classifier
from quora_kernel.training.imbalance import drawn_rows, start_at_base_rate, with_chances
from quora_kernel.training.prediction import predict
from quora_kernel.training.step import Model, loss_of

LEAST_STEPS = 100  # a model stopped in its first epoch before this would only guess
REHEARSAL_STEPS = 300
PREDICT_COST = 0.5  # of a row, against training on it: about twice what is measured
DIVERGED = 15  # times the loss of guessing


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
    files: Files
    labels: np.ndarray
    fold_of: np.ndarray
    wanted: np.ndarray  # rows to predict at the end, besides those of the member's fold
    state: str = (
        "waiting"  # then "training"; and then "finished", "stopped", "failed" or "diverged"
    )
    epochs_done: float = 0
    checkpoint: bytes = b""
    epochs: list[Epoch] = field(default_factory=list)

    def held_out(self) -> np.ndarray:
        return np.flatnonzero(self.fold_of == self.member.fold)

    def training_rows(self) -> np.ndarray:
        if "chances" in self.files:  # those of the next epoch
            return drawn_rows(
                map_array(self.files["chances"]),
                self.labels,
                self.member.seed,
                int(self.epochs_done),
            )
        return np.flatnonzero(self.fold_of != self.member.fold)

    def epochs_left(self) -> float:
        return self.member.method.epochs - self.epochs_done

    def add(self, epoch: Epoch) -> None:
        self.epochs.append(epoch)
        self.epochs_done += epoch.share
        ended = (
            "diverged" if math.isnan(epoch.loss) else "stopped" if epoch.share < 1 else "finished"
        )
        self.state = "training" if ended == "finished" and self.epochs_left() else ended
        self.checkpoint = epoch.checkpoint
        for old in self.epochs[: -len(self.member.method.epoch_weights)][-1:]:
            old.wanted, old.checkpoint = None, b""

    def probabilities(self, kind: str, epochs: int | None = None) -> np.ndarray:
        """For the "wanted" or the "held_out" rows: the weighted mean over the last of the first `epochs`."""
        weights = self.member.method.epoch_weights
        last = [getattr(epoch, kind) for epoch in self.epochs[:epochs][-len(weights) :]]
        last = [values for values in last if values is not None]
        return np.average(last, 0, weights[-len(last) :]).astype(np.float32)


def engine_for(run: RunSettings, device: str) -> tuple[str, torch.dtype]:
    engine = run.engine if run.engine != "auto" else "ragged" if device == "cpu" else "padded"
    return engine, torch.float32 if device == "cpu" and engine != "ragged" else product_dtype(
        run, device
    )


def settle_worker(device: str, threads: int) -> None:
    """Set up a process that does nothing but train."""
    torch.set_num_threads(threads)
    if (
        gc.get_threshold()[0] > 10_000
    ):  # raised for the worker's start; but a user's network may make garbage each step
        gc.freeze(), gc.set_threshold(700)  # type: ignore[func-returns-value]
    (
        np.finfo(np.float32),
        np.finfo(np.float64),
    )  # NumPy 2.1 warns if it first looks at these when denormals are off
    torch.set_flush_denormal(True)  # vanishing gradients would otherwise take a slow path
    if device != "cpu":
        torch.cuda.set_device(device)
    if (
        platform.libc_ver()[0] == "glibc"
    ):  # left alone, malloc gives a step's buffers back, to fault them in again
        ctypes.CDLL(None).mallopt(-4, 0)  # M_MMAP_MAX
        ctypes.CDLL(None).mallopt(-1, 512 << 20)  # M_TRIM_THRESHOLD


def load_models(fits: Sequence[Fit], device: str) -> list[Model]:
    paths = {path for fit in fits for path in fit.files.values()}
    tensors, models = {path: torch.from_numpy(map_array(path)).to(device) for path in paths}, []
    for fit in fits:
        method, rows = fit.member.method, len(fit.training_rows())
        arrays = {name: tensors[path] for name, path in fit.files.items()}
        steps = max(
            1, min(math.ceil(rows / method.batch_size), method.most_steps or rows, rows // 2)
        )  # for BatchNorm
        models.append(
            Model(Dataset(arrays, method, *engine_for(fit.run, device)), fit.member.seed, steps)
        )
        if method.base_rate_bias:
            start_at_base_rate(models[-1].network, fit.labels[fit.fold_of != fit.member.fold])
        if fit.checkpoint:
            models[-1].restore(fit.checkpoint)
    return models


def separate_steps(
    models: Sequence[Model], plans: Sequence[list[np.ndarray]], labels: Tensor
) -> Iterator[Tensor]:
    """Yields each step's losses."""
    on_device = [
        torch.from_numpy(np.concatenate(plan)).to(labels.device).split(list(map(len, plan)))
        for plan in plans
    ]
    for step in range(len(plans[0])):
        losses = []
        for model, plan, rows in zip(models, plans, on_device, strict=True):
            batch = model.dataset.batch(
                rows[step], batch_cap(model.dataset.lengths[plan[step]], model.method), True
            )
            losses.append(model.step(batch, labels[rows[step]]))
        yield torch.stack(losses)


def train_epoch(
    fits: Sequence[Fit],
    device: str,
    then_predict: bool = True,
    deadline: float = math.inf,
    counter: Path | None = None,
) -> list[Epoch]:
    """The next epoch of one fit, or of several that are stacked. `counter` is a file for the share that is done."""
    first, method, number, held_out = (
        fits[0],
        fits[0].member.method,
        int(fits[0].epochs_done),
        fits[0].held_out(),
    )
    if method.is_classifier():
        rows = first.training_rows(), held_out, first.wanted
        state, loss, predicted, timings = fit_classifier(
            first.member, first.files, first.labels, *rows, save=first.run.save
        )
        return [Epoch(state, loss, 1, predicted[0], predicted[1], *timings)]
    models = load_models(fits, device)
    steps, lengths = models[0].epoch_steps, models[0].dataset.lengths
    draw, take_steps = draw_batches, separate_steps
    if first.run.engine == "stacked":
        draw, take_steps = quantile_batches, stacked_steps
    # Seeded by model and epoch, so that it does not matter which worker gets the job.
    rngs = [np.random.default_rng([fit.member.seed, number]) for fit in fits]
    plans = [
        draw(fit.training_rows(), lengths, steps, method, rng)
        for fit, rng in zip(fits, rngs, strict=True)
    ]
    torch.manual_seed(int(rngs[0].integers(2**62)))
    labels = torch.from_numpy(first.labels.astype(np.float32)).to(device)
    if method.easy_below:
        labels = with_chances(labels, map_array(first.files["chances"]))
    predicting = PREDICT_COST * (len(first.wanted) + len(held_out)) / len(plans[0][0])  # in steps
    done = np.memmap(counter, np.float64) if counter else np.zeros(1)

    total, timed_from = (
        torch.zeros(len(fits), device=device),
        (time.monotonic(), time.process_time(), 0),
    )
    for step, losses in enumerate(take_steps(models, plans, labels), 1):
        total += losses
        done[0], now = step / steps, time.monotonic()
        late = now + predicting * (now - timed_from[0]) / (step - timed_from[2]) > deadline
        if step == 1 < steps:
            timed_from = now, time.process_time(), 1
        elif (late and (number or step >= LEAST_STEPS)) or (
            first.run.rehearse and step >= REHEARSAL_STEPS
        ):
            break
    mean_losses = (total / step).tolist()  # the epoch's one wait for the device
    scale = steps / (step - timed_from[2]) / len(fits)
    seconds = (
        (time.monotonic() - timed_from[0]) * scale,
        (time.process_time() - timed_from[1]) * scale,
    )
    guessed = labels[torch.from_numpy(plans[0][0]).to(device)]
    worst = DIVERGED * max(
        math.log(2), float(loss_of(guessed.new_zeros(len(guessed)), guessed, method))
    )

    epochs, to_predict = (
        [],
        np.concatenate([held_out, first.wanted]) if then_predict or step < steps else held_out,
    )
    for model, loss in zip(models, mean_losses, strict=True):
        checkpoint, began = model.checkpoint(), time.monotonic()
        values = predict(model.predictor(), model.dataset, to_predict)
        loss = loss if loss < worst and np.isfinite(values).all() else math.nan
        own, wanted = (
            values[: len(held_out)],
            None if to_predict is held_out else values[len(held_out) :],
        )
        epochs.append(
            Epoch(checkpoint, loss, step / steps, own, wanted, *seconds, time.monotonic() - began)
        )
    return epochs
