"""Starts a network's output at the odds of the classes.

Otherwise the first steps all push one way, which at a high learning rate leaves much of the head
dead.
"""

from collections.abc import Sequence

import torch

from quora_kernel.data.inputs import Fitting
from quora_kernel.training.fit import Fit
from quora_kernel.training.kit import Option
from quora_kernel.training.model import Model


def start_at_base_rate(model: Model) -> None:
    """The bias that gives the logit is the one that moves it one for one."""
    rows = torch.from_numpy(model.rows_in(0)).to(model.dataset.device)
    odds = model.labels[rows].mean().logit()
    batch = model.dataset.training_batch(rows[:2], model.method.train_length)
    named = model.network.named_parameters()
    biases = [one for name, one in named if "bias" in name and one.numel() == 1]
    if biases:
        logits = model.network.eval()(batch)
        slopes = torch.autograd.grad(logits.mean(), biases, materialize_grads=True)
        for bias in [bias for bias, slope in zip(biases, slopes, strict=True) if slope == 1][-1:]:
            bias.data.fill_(odds)


class BaseRate(Option):
    setting = "base_rate_bias"

    def plan(self, fits: Sequence[Fit], fitting: Fitting) -> None:
        for fit in fits:
            if fit.member.method.base_rate_bias:
                fit.adjustments.insert(0, start_at_base_rate)  # while it has all of its rows
