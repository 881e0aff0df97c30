"""A network in its worker, with its data and all that changes as it trains."""

import io
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from quora_kernel.models.layers import take_any_precision
from quora_kernel.settings import Member
from quora_kernel.training.fit import Fit
from quora_kernel.training.loop import optimizer_for, schedule_for

AVERAGE_UPDATES = 10  # of the weights' moving average, in an epoch
STATEFUL = ("network", "optimizer", "schedule", "scaler")  # a model's parts in a checkpoint
RowLoss = Callable[[Tensor, Tensor], Tensor]  # of logits, and the rows that they are for


def new_network(
    member: Member, widths: list[int], outputs: int, dtype: torch.dtype, device: str
) -> nn.Module:
    method = member.method
    named = {"outputs": outputs} if method.takes_outputs() else {}
    torch.manual_seed(member.seed)
    network: nn.Module = method.network(*widths, method.hidden, **named)
    if dtype != torch.float32:
        take_any_precision(network)
    return network.to(device)


class WeightAverage:
    """A moving average in a second network. It is debiased, or untrained weights would linger."""

    def __init__(self, network: nn.Module, decay: float, epoch_steps: int) -> None:
        self.network = network
        self.decay = decay
        self.epoch_steps = epoch_steps
        self.steps = self.updates = 0

    def update(self, latest: nn.Module) -> None:
        self.steps += 1
        if self.decay and self.steps * AVERAGE_UPDATES % self.epoch_steps < AVERAGE_UPDATES:
            self.updates += 1
            share = (1 - self.decay) / (1 - self.decay**self.updates)
            state = self.network.state_dict()
            for name, value in latest.state_dict().items():
                is_weight = isinstance(value, Tensor) and value.is_floating_point()
                state[name] = state[name].lerp(value, share) if is_weight else value
            self.network.load_state_dict(state)


class Model:
    """An option may change `network`, `dataset`, `rows_in` and `loss` before it trains."""

    def __init__(self, fit: Fit, device: str) -> None:
        method = self.method = fit.member.method
        self.seed = fit.member.seed
        self.outputs = fit.task.outputs
        self.first_epoch = int(fit.epochs_done)
        self.dataset = fit.dataset(device)
        dtype = self.dataset.embedding.dtype
        build = partial(new_network, fit.member, self.dataset.widths, self.outputs, dtype, device)
        self.network = build()
        labels = self.labels = fit.task.as_tensor(fit.labels).to(device)
        if isinstance(method.loss, nn.Module):
            method.loss.to(device)
        criterion = method.loss or partial(fit.task.loss, method=method)
        self.loss: RowLoss = lambda logits, rows: criterion(logits.float(), labels[rows])
        self.rows_in: Callable[[int], np.ndarray] = lambda epoch: fit.training_rows()
        for adjust in fit.adjustments:
            adjust(self)

        rows = len(self.rows_in(0))
        steps = min(math.ceil(rows / method.batch_size), method.most_steps or rows)
        self.epoch_steps = max(1, min(steps, rows // 2))  # BatchNorm needs two rows
        self.optimizer = optimizer_for(self.network, method)
        self.schedule = schedule_for(self.optimizer, method, self.epoch_steps)
        in_fp16 = dtype == torch.float16
        self.scaler = torch.amp.GradScaler(self.dataset.device.type, 2.0**12, enabled=in_fp16)
        twin = build() if method.weight_averaging else self.network
        self.average = WeightAverage(twin, method.weight_averaging, self.epoch_steps)
        if fit.checkpoint:
            self.restore(read_checkpoint(fit.checkpoint))

    def predictor(self) -> nn.Module:
        return (self.average.network if self.average.updates else self.network).eval()

    def checkpoint(self) -> bytes:
        state = {name: getattr(self, name).state_dict() for name in STATEFUL}
        state["averaged"] = self.average.steps, self.average.updates
        return write_checkpoint(state | {"predictor": self.predictor().state_dict()})

    def restore(self, state: dict[str, Any]) -> None:
        for name in STATEFUL:
            getattr(self, name).load_state_dict(state[name])
        self.average.steps, self.average.updates = state["averaged"]
        self.predictor().load_state_dict(state["predictor"])
        for own in self.optimizer.state.values():
            if "mu_product" in own:  # NAdam reads it on the host, but loading moves it
                own["mu_product"] = own["mu_product"].cpu()


def write_checkpoint(state: dict[str, Any]) -> bytes:
    buffer = io.BytesIO()
    torch.save(state, buffer)
    return buffer.getvalue()


def read_checkpoint(checkpoint: bytes) -> Any:
    """Of this run's own. Onto the CPU, so that nothing lands on the GPU that wrote it."""
    return torch.load(io.BytesIO(checkpoint), "cpu", weights_only=False)
