"""What a network is given, and the bidirectional layer that reads it."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn

from quora_kernel.engine.products import affine, pad_to, round_up
from quora_kernel.engine.scan import Cell


class Recurrent(nn.Module):
    """Run it with `batch.read`. `word_layers` see each word's vector alone, and so once for each distinct word."""

    def __init__(
        self, cell: Cell, width: int, hidden: int, word_layers: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.cell, self.width, self.hidden = cell, width, hidden
        self.word_layers = word_layers or nn.Identity()
        # A GPU's tensor cores want a multiple of 8 columns. The spare ones only ever meet zeros.
        self.directions = nn.ModuleList(
            cell.module(round_up(width, 8), hidden, batch_first=True) for _ in range(2)
        )

    def forward(self, *inputs: object) -> Tensor:
        raise TypeError(
            "a Recurrent is not called: write batch.read(layer), or batch.read(layer, states)"
        )

    def both(self, name: str) -> Tensor:
        """One of the RNN's weights, as (2 directions, gates, hidden, ...)."""
        stacked = torch.stack([getattr(direction, f"{name}_l0") for direction in self.directions])
        return stacked.view(2, self.cell.gates, self.hidden, *stacked.shape[2:])

    def project(self, inputs: Tensor) -> Tensor:
        """(..., 2 directions, gates, hidden): the input's share of the gates."""
        weight, bias = self.both("weight_ih").flatten(0, 2), self.both("bias_ih")
        return affine(pad_to(inputs, 8), weight, bias.flatten()).view(
            *inputs.shape[:-1], *bias.shape
        )


class Pools(NamedTuple):
    """Each is (rows, width), in fp32."""

    max: Tensor
    mean: Tensor
    first: Tensor
    last: Tensor


class Batch(Protocol):
    """A network's input. It must return a logit for each row."""

    statistics: Tensor  # (rows, statistics)

    def read(self, layer: Recurrent, states: Tensor | None = None) -> Tensor:
        """The layer's states on the words, or on other states. The engine lays them out, with the width last."""

    def pool(self, states: Tensor) -> Pools:
        """Sum up each question's own tokens."""

    def padded(self, states: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """For plain PyTorch: the vectors or states in fp32, (rows, steps, width), and a mask that is true on tokens."""

    def ids(self) -> Tensor:
        """(rows, steps): 0 is padding, and the commonest words come first."""
