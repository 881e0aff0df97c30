"""The bidirectional layer that every network is built around, and what a network sees of a batch."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn

from quora_kernel.engine.products import affine
from quora_kernel.engine.torch_gates import Formulas


@dataclass(frozen=True)
class Cell:
    module: type[nn.GRU] | type[nn.LSTM]  # holds the weights, and is what cuDNN runs
    formulas: Formulas
    fused_steps: tuple[Any, Any]


class Recurrent(nn.Module):
    """`word_layers` see each word's vector on its own, so they run once for each distinct word."""

    def __init__(self, cell: Cell, width: int, hidden: int, word_layers: nn.Module | None = None) -> None:
        super().__init__()
        self.cell = cell
        self.word_layers = word_layers or nn.Identity()
        self.directions = nn.ModuleList(cell.module(width, hidden, batch_first=True) for _ in range(2))

    def both(self, name: str) -> Tensor:
        """One of the RNN's weights, with the two directions along a new first dimension."""
        return torch.stack([getattr(direction, f"{name}_l0") for direction in self.directions])

    def project(self, vectors: Tensor) -> Tensor:
        """(words, directions * gates * hidden): the input's share of the gates."""
        return affine(self.word_layers(vectors), self.both("weight_ih").flatten(0, 1), self.both("bias_ih").flatten())


class Pools(NamedTuple):
    """Each is (rows, width), in fp32."""

    max: Tensor
    mean: Tensor
    first: Tensor
    last: Tensor


class Batch(Protocol):
    """A network's input. Each engine lays tokens out its own way; the width is always last."""

    statistics: Tensor  # (rows, statistics)

    def read(self, recurrent: Recurrent) -> Tensor:
        """Every token's states, the two directions joined."""

    def pool(self, states: Tensor) -> Pools:
        """Sum up each question's own tokens."""
