"""The one training loop. Its unit is an epoch, which any worker can take up from a checkpoint."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from quora_kernel.settings import Member
from quora_kernel.training.batches import quantile_plan, random_plan
from quora_kernel.training.dataset import Dataset, DeviceArrays
from quora_kernel.training.engines import ENGINES
from quora_kernel.training.learner import Learner
from quora_kernel.training.prediction import predict

LEAST_STEPS = 100  # a model stopped in its first epoch before this would only guess
PREDICT_COST = 0.5  # of a row, against training on it: about twice what is measured
DIVERGED_LOSS = 10.0  # guessing loses 0.69


@dataclass(frozen=True)
class Task:
    """What all of a run's models have in common."""

    labels: np.ndarray
    train_rows: np.ndarray
    predict_rows: np.ndarray
    engine: str
    dtype: torch.dtype
    deadline: float = math.inf  # to have predicted by, on `time.monotonic`
    most_steps: float = math.inf


@dataclass(frozen=True)
class Epoch:
    """Lists have an entry for each model that trained."""

    checkpoints: list[bytes]
    losses: list[float]  # NaN for a model that diverged
    probabilities: list[np.ndarray]  # empty unless asked for, or the epoch was cut short
    share: float  # of the epoch that was done
    row_seconds: float  # training time for a row, without the first step's compiling
    train_seconds: float
    predict_seconds: float


def train_epoch(
    task: Task,
    arrays: DeviceArrays,
    members: Sequence[Member],
    epoch: int,
    checkpoints: Sequence[bytes | None],
    then_predict: bool,
    on_step: Callable[[int], None] = lambda rows: None,
) -> Epoch:
    began = time.monotonic()
    learners = [
        Learner(member, Dataset(arrays, member, task.dtype), checkpoint)
        for member, checkpoint in zip(members, checkpoints, strict=True)
    ]
    # Seeded by model and epoch, so that it does not matter which worker gets the job.
    draw = quantile_plan if task.engine == "stacked" else random_plan
    plans = [
        draw(task.train_rows, learner.dataset.lengths, member.method, np.random.default_rng([member.seed, epoch]))
        for member, learner in zip(members, learners, strict=True)
    ]
    torch.manual_seed(int(np.random.default_rng([members[0].seed, epoch, 1]).integers(2**62)))
    labels = torch.from_numpy(task.labels.astype(np.float32)).to(arrays.device)

    steps, total_loss = len(plans[0].batches), torch.zeros(len(members), device=arrays.device)
    rows, timed_from = 0, (began, 0)
    for step, losses in enumerate(ENGINES[task.engine](learners, plans, labels)):
        total_loss += losses
        for learner in learners:
            learner.update(epoch, step, steps)
        rows += len(plans[0].batches[step])
        on_step(rows)
        now = time.monotonic()
        row_seconds = (now - timed_from[0]) / (rows - timed_from[1])
        if step == 0 and steps > 1:
            timed_from = now, rows
        elif step + 1 >= task.most_steps or (
            (epoch or step >= LEAST_STEPS) and now + PREDICT_COST * row_seconds * len(task.predict_rows) > task.deadline
        ):
            break
    mean_losses = (total_loss / (step + 1)).tolist()  # the epoch's one wait for the device
    trained = time.monotonic()

    saved = [learner.checkpoint() for learner in learners]
    probabilities = []
    if then_predict or step + 1 < steps:
        probabilities = [
            predict(learner.predictor(), learner.dataset, task.predict_rows, task.engine) for learner in learners
        ]
    sound = [loss < DIVERGED_LOSS for loss in mean_losses]
    for model, values in enumerate(probabilities):
        sound[model] &= bool(np.isfinite(values).all())
    return Epoch(
        checkpoints=saved,
        losses=[loss if fine else math.nan for loss, fine in zip(mean_losses, sound, strict=True)],
        probabilities=probabilities,
        share=(step + 1) / steps,
        row_seconds=(trained - timed_from[0]) / (rows - timed_from[1]),
        train_seconds=trained - began,
        predict_seconds=time.monotonic() - trained if probabilities else 0.0,
    )
