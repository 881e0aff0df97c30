"""Layers to build a network from, besides torch's own."""

from typing import Any

import torch
from torch import Tensor, nn

from quora_kernel.engine.products import affine


class Dense(nn.Linear):
    """The `nn.Linear` for large inputs, and for word vectors and states, which may have 16 bits."""

    def forward(self, inputs: Tensor) -> Tensor:
        bias = self.weight.new_zeros(self.out_features) if self.bias is None else self.bias
        return affine(inputs, self.weight, bias)


class WideDropout(nn.Dropout):
    """Cuts four 16-bit draws from each random number, which on a CPU are most of dropout's cost."""

    def forward(self, inputs: Tensor) -> Tensor:
        if not (self.training and inputs.is_cpu and inputs.shape[-1] % 4 == 0):
            return super().forward(inputs)
        bits = torch.randint(-(2**63), 2**63 - 1, (*inputs.shape[:-1], inputs.shape[-1] // 4))
        kept = (bits.view(torch.int16).float() + (2**15 + 1 - round(self.p * 2**16))).clamp(0, 1)
        return inputs * (kept / (1 - self.p))


class ChannelDropout(nn.Dropout):
    """Spatial dropout: whole columns of the embedding go.

    A padded batch draws the columns for each question. A ragged one, (words, width), draws them
    once, so that a word is the same throughout the batch and is still projected only once.
    """

    def forward(self, vectors: Tensor) -> Tensor:
        if not self.training:
            return vectors
        return vectors * super().forward(torch.ones_like(vectors[..., :1, :]))


class Attention(nn.Module):
    """A mean of a text's tokens, weighted by a learned score. It takes `batch.padded`'s result."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.score = nn.Linear(width, 1, bias=False)

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        scores = self.score(states).mT  # (rows, 1, steps)
        weights = scores.masked_fill(~mask[:, None], -torch.inf).softmax(-1)
        pooled: Tensor = (weights @ states)[:, 0]
        return pooled


def take_any_precision(network: nn.Module) -> None:
    """Let torch's own layers take inputs of 16 bits, so that a network runs on any machine."""
    for name, layer in network.named_modules():
        is_torchs = type(layer).__module__.startswith("torch")
        if is_torchs and list(layer.parameters(recurse=False)) and "directions." not in name:
            layer.register_forward_pre_hook(widen)


def widen(layer: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(
        one.float() if isinstance(one, Tensor) and one.is_floating_point() else one
        for one in inputs
    )
