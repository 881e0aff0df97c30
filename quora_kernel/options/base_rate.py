"""Starts a network's output at the odds of the classes.

Otherwise the first steps all push one way, which at a high learning rate leaves much of the head
dead.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from quora_kernel.data.inputs import Fitting
from quora_kernel.training.fit import Fit
from quora_kernel.training.kit import Option
from quora_kernel.training.model import Model


def base_logits(labels: Tensor, outputs: int) -> Tensor:
    if labels.is_floating_point():
        return labels.mean(0).logit(1e-6)
    return (labels.bincount(minlength=outputs) + 1).log() - math.log(len(labels))


def start_at_base_rate(model: Model) -> None:
    """The bias that gives the logits is the one that moves them one for one."""
    rows = torch.from_numpy(model.rows_in(0)).to(model.dataset.device)
    for layer in model.network.modules():
        layer.train(isinstance(layer, torch.nn.RNNBase))  # cuDNN has no gradient in eval mode
    batch = model.dataset.training_batch(rows[[0, 0]], model.method.train_length)
    logit = model.network(batch).sum() / 2
    for name, bias in reversed(list(model.network.named_parameters())):
        if "bias" in name and bias.numel() == model.outputs and bias.requires_grad:
            (slope,) = torch.autograd.grad(logit, bias, retain_graph=True, allow_unused=True)
            if slope is not None and (slope == 1).all():
                bias.data.copy_(base_logits(model.labels[rows], model.outputs))
                return


class BaseRate(Option):
    setting = "base_rate_bias"

    def plan(self, fits: Sequence[Fit], fitting: Fitting) -> None:
        for fit in fits:
            if fit.member.method.base_rate_bias:
                fit.adjustments.insert(0, start_at_base_rate)  # while it has all of its rows
