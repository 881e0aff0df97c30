"""How one model learns. Each worker process runs this loop for one model at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LRScheduler, OneCycleLR, StepLR

from quora_kernel.settings import Method


def optimizer_for(network: nn.Module, method: Method) -> torch.optim.Optimizer:
    weights = network.parameters()
    rates: dict[str, Any] = {"lr": method.learning_rate, "weight_decay": method.weight_decay}
    if method.optimizer == "nadam":
        return torch.optim.NAdam(weights, decoupled_weight_decay=True, foreach=True, **rates)
    return torch.optim.AdamW(weights, fused=True, **rates)


def schedule_for(optimizer: torch.optim.Optimizer, method: Method, epoch_steps: int) -> LRScheduler:
    if method.schedule == "decay":
        return StepLR(optimizer, epoch_steps, method.decay)
    steps = method.epochs * epoch_steps + 1
    peak = method.learning_rate
    return OneCycleLR(optimizer, peak, steps, cycle_momentum=False, final_div_factor=40)


def train(model: Any, pacer: Any) -> Iterator[float]:
    """Yields each epoch's mean loss. The pacer ends an epoch early if time is running out."""
    network, optimizer, scaler = model.network, model.optimizer, model.scaler
    for epoch in range(model.first_epoch, model.method.epochs):
        # Seeded by model and epoch, so that it does not matter which worker has it.
        rng = np.random.default_rng([model.seed, epoch])
        batches = model.dataset.draw(model.rows_in(epoch), model.epoch_steps, rng)
        torch.manual_seed(int(rng.integers(2**62)))
        network.train()
        losses: list[Tensor] = []
        for rows, longest in pacer.paced(batches, epoch):
            logits = network(model.dataset.training_batch(rows, longest)).squeeze(-1)
            loss = model.loss(logits, rows)  # cross-entropy, unless the Method has a `loss`
            optimizer.zero_grad()
            scaler.scale(loss).backward()  # the scaler does nothing, except in a GPU's fp16
            scaler.unscale_(optimizer)  # from here on, the gradients have their true size
            scaler.step(optimizer)
            scaler.update()
            model.schedule.step()
            model.average.update(network)
            losses.append(loss.detach())
        yield torch.stack(losses).mean().item()  # the epoch's one wait for the device
