"""The stacked engine has to earn its place on each machine: it must agree with the padded one, and beat it."""

import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from quora_kernel.runtime.store import Store
from quora_kernel.settings import Member
from quora_kernel.training.batches import Plan, quantile_plan
from quora_kernel.training.dataset import Dataset, DeviceArrays
from quora_kernel.training.engines import ENGINES
from quora_kernel.training.hardware import settle_worker
from quora_kernel.training.learner import Learner
from quora_kernel.training.loop import Task

PROBE_STEPS = 10
PROBE_TOLERANCE = 0.05  # on the norm of the gradients' difference: fp16 moves a few maxima and ReLUs


def without_dropout(learner: Learner) -> Learner:
    for module in learner.network.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0
    return learner


def try_engine(engine: str, task: Task, arrays: DeviceArrays, members: Sequence[Member]) -> tuple[Tensor, float]:
    """Each model's gradients on the last probe batch, and the seconds that the steps after the second took."""
    members = [replace(member, method=replace(member.method, synonym_rate=0.0)) for member in members]
    learners = [without_dropout(Learner(member, Dataset(arrays, member, task.dtype))) for member in members]
    plans = []
    for member, learner in zip(members, learners, strict=True):
        rng = np.random.default_rng(member.seed)
        plan = quantile_plan(task.train_rows, learner.dataset.lengths, member.method, rng)
        steps = [step % len(plan.caps) for step in range(PROBE_STEPS)]
        plans.append(Plan([plan.batches[step] for step in steps], [plan.caps[step] for step in steps]))
    labels = torch.from_numpy(task.labels.astype(np.float32)).to(arrays.device)
    instants = []
    for losses in ENGINES[engine](learners, plans, labels):
        losses.tolist()  # waits for the device
        instants.append(time.monotonic())
    gradients = [
        torch.cat([weight.grad.flatten() for weight in learner.network.parameters() if weight.grad is not None])
        for learner in learners
    ]
    return torch.stack(gradients), instants[-1] - instants[1]


def stacking_fault(task: Task, store: Store, teams: Sequence[Sequence[Member]], device: str, threads: int) -> str:
    """Why not to stack these teams of models, or "" if all is well."""
    settle_worker(device, threads)
    arrays = DeviceArrays(store, device)
    for members in teams:
        expected, padded_seconds = try_engine("padded", task, arrays, members)
        gradients, stacked_seconds = try_engine("stacked", task, arrays, members)
        difference = float(((gradients - expected).norm(dim=1) / expected.norm(dim=1)).max())
        if not difference < PROBE_TOLERANCE:
            return f"its gradients differ by {difference:.0%}"
        if stacked_seconds >= padded_seconds:
            return f"it takes {stacked_seconds / padded_seconds:.1f} times as long"
    return ""
