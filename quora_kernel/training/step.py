"""How one model learns from a batch. The learning rate follows a schedule, and the weights may be averaged."""

import io
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LRScheduler, OneCycleLR, StepLR
from torch.optim.swa_utils import AveragedModel

from quora_kernel.models.layers import take_any_precision
from quora_kernel.models.recurrent import Batch
from quora_kernel.runtime.devices import uncompiled
from quora_kernel.settings import Method
from quora_kernel.training.batches import Dataset
from quora_kernel.training.imbalance import undo_sampling

AVERAGE_UPDATES = 10  # of the weights' moving average, in an epoch


def loss_of(logits: Tensor, labels: Tensor, method: Method) -> Tensor:
    if labels.dim() == 2:  # easy rows are sampled, and each label comes with its row's chance
        logits, labels = undo_sampling(logits, labels)
    if method.loss:  # from Method(..., loss=f)
        return method.loss(logits, labels)  # type: ignore[no-any-return]
    weights = 1 + (method.positive_weight - 1) * labels
    return nn.functional.binary_cross_entropy_with_logits(logits, labels, weights)


def optimizer_for(network: nn.Module, method: Method) -> torch.optim.Optimizer:
    options: dict[str, Any] = {"lr": method.learning_rate, "weight_decay": method.weight_decay}
    if method.optimizer == "nadam":
        return uncompiled(torch.optim.NAdam)(
            network.parameters(), decoupled_weight_decay=True, foreach=True, **options
        )
    return uncompiled(torch.optim.AdamW)(network.parameters(), fused=True, **options)


def schedule_for(optimizer: torch.optim.Optimizer, method: Method, epoch_steps: int) -> LRScheduler:
    if method.schedule == "decay":
        return StepLR(optimizer, epoch_steps, method.decay)
    steps = method.epochs * epoch_steps + 1
    return OneCycleLR(
        optimizer, method.learning_rate, steps, cycle_momentum=False, final_div_factor=40
    )


def moved(decay: float, average: Tensor, latest: Tensor, updates: Any) -> Tensor:
    """The average is debiased as Adam's are. Otherwise the first, untrained weights linger in a short run."""
    share = (1 - decay) / (1 - decay ** (updates + 1))
    return average + share * (latest - average) if latest.is_floating_point() else latest


class Model:
    """A network with all that changes as it trains."""

    def __init__(self, dataset: Dataset, seed: int, epoch_steps: int) -> None:
        torch.manual_seed(seed)
        self.dataset, self.method, self.epoch_steps = dataset, dataset.method, epoch_steps
        self.network: nn.Module = self.method.network(*dataset.widths, self.method.hidden).to(
            dataset.device
        )
        take_any_precision(self.network)
        if isinstance(self.method.loss, nn.Module):
            self.method.loss.to(dataset.device)
        self.optimizer = optimizer_for(self.network, self.method)
        self.schedule = schedule_for(self.optimizer, self.method, epoch_steps)
        self.scaler = torch.amp.GradScaler(
            dataset.device.type, 2.0**12, enabled=dataset.dtype == torch.float16
        )
        decay, device = self.method.weight_averaging, dataset.device
        self.average = (
            AveragedModel(self.network, device, partial(moved, decay), use_buffers=True)
            if decay
            else None
        )

    def step(self, batch: Batch, labels: Tensor) -> Tensor:
        loss = loss_of(self.network(batch), labels, self.method)
        self.optimizer.zero_grad()
        self.scaler.scale(loss).backward()
        self.update()
        return loss.detach()

    def update(self) -> None:
        """Apply the gradients."""
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.schedule.step()
        if (
            self.average
            and self.schedule.last_epoch * AVERAGE_UPDATES % self.epoch_steps < AVERAGE_UPDATES
        ):
            self.average.update_parameters(self.network)

    def predictor(self) -> nn.Module:
        return (
            self.average.module if self.average and self.average.n_averaged else self.network
        ).eval()

    def parts(self) -> list[Any]:
        return [
            self.network,
            self.optimizer,
            self.schedule,
            self.scaler,
            *filter(None, [self.average]),
        ]

    def checkpoint(self) -> bytes:
        torch.save([part.state_dict() for part in self.parts()], buffer := io.BytesIO())
        return buffer.getvalue()

    def restore(self, checkpoint: bytes) -> None:
        """By way of the CPU, so that nothing lands on the GPU that saved it."""
        for part, saved in zip(
            self.parts(), torch.load(io.BytesIO(checkpoint), "cpu", weights_only=True), strict=True
        ):
            part.load_state_dict(saved)
        for state in self.optimizer.state.values():
            if (
                "mu_product" in state
            ):  # NAdam reads it on the host at every step, but loading moves it
                state["mu_product"] = state["mu_product"].cpu()
