"""A network with all that changes as it trains: optimiser, loss scale and moving average."""

import copy
import io
import math
from typing import Any

import torch
from torch import nn

from quora_kernel.settings import Member, Method
from quora_kernel.training.dataset import Dataset

AVERAGE_UPDATES = 10  # of the moving average, in an epoch
WARM_SHARE = 0.3  # of one cycle, which runs from 1/25 of the peak, over the peak, to 1/1000 of it


def learning_rate(method: Method, epochs_done: float) -> float:
    if method.schedule == "decay":
        return method.learning_rate * method.decay ** int(epochs_done)
    done = epochs_done / method.epochs
    if done < WARM_SHARE:
        floor, from_peak = 1 / 25, 1 - done / WARM_SHARE
    else:
        floor, from_peak = 1 / 1000, (done - WARM_SHARE) / (1 - WARM_SHARE)
    return method.learning_rate * (floor + (1 - floor) * (1 + math.cos(math.pi * from_peak)) / 2)


class MovingAverage:
    """Of a network's weights and BatchNorm statistics. It starts at the first update's values."""

    def __init__(self, decay: float) -> None:
        self.decay = decay
        self.values: dict[str, torch.Tensor] = {}

    def update(self, network: nn.Module) -> None:
        for name, value in network.state_dict().items():
            if name in self.values and value.is_floating_point():
                self.values[name].lerp_(value, 1 - self.decay)
            else:
                self.values[name] = value.clone()


class Learner:
    def __init__(self, member: Member, dataset: Dataset, checkpoint: bytes | None = None) -> None:
        self.method, self.dataset = member.method, dataset
        torch.manual_seed(member.seed)
        self.network: nn.Module = self.method.network(
            dataset.embedding_width, dataset.statistics.shape[1], self.method.hidden
        ).to(dataset.device)
        self.optimizer = (
            torch.optim.Adam(self.network.parameters(), fused=True)
            if self.method.optimizer == "adam"
            else torch.optim.NAdam(self.network.parameters(), foreach=True)
        )
        self.scaler = torch.amp.GradScaler(dataset.device.type, 2.0**12, enabled=dataset.dtype == torch.float16)
        self.average = MovingAverage(self.method.weight_averaging)
        if checkpoint:
            saved = torch.load(io.BytesIO(checkpoint), weights_only=True)
            for name, part in self.parts().items():
                part.load_state_dict(saved[name])
            for state in self.optimizer.state.values():
                if "mu_product" in state:  # NAdam reads it on the host at every step, but loading moves it
                    state["mu_product"] = state["mu_product"].cpu()
            self.average.values = {name: value.to(dataset.device) for name, value in saved["average"].items()}

    def parts(self) -> dict[str, Any]:
        return {"network": self.network, "optimizer": self.optimizer, "scaler": self.scaler}

    def checkpoint(self) -> bytes:
        buffer = io.BytesIO()
        saved = {name: part.state_dict() for name, part in self.parts().items()}
        torch.save(saved | {"average": self.average.values}, buffer)
        return buffer.getvalue()

    def update(self, epoch: int, step: int, steps: int) -> None:
        """Apply the gradients of `step`, of an epoch of `steps`."""
        self.optimizer.param_groups[0]["lr"] = learning_rate(self.method, epoch + step / steps)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        if self.average.decay and (step + 1) * AVERAGE_UPDATES // steps > step * AVERAGE_UPDATES // steps:
            self.average.update(self.network)

    def predictor(self) -> nn.Module:
        """The network to predict with: the moving average, if there is one."""
        if not self.average.values:
            return self.network.eval()
        averaged = copy.deepcopy(self.network).to(self.dataset.device)  # `to` packs cuDNN's weights again
        averaged.load_state_dict(self.average.values)
        return averaged.eval()
