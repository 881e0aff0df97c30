"""What a network is given, and the bidirectional layer that reads it."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from quora_kernel.engine.products import round_up

# From (each gate's input, each gate's share of the last state, memory) to (state, memory).
Formula = Callable[[Sequence[Any], Sequence[Any], Any], tuple[Any, Any]]


class Cell(NamedTuple):
    """A kind of RNN. `module` holds the weights and is what cuDNN runs; the CPU runs `formula`."""

    module: type[nn.GRU] | type[nn.LSTM]
    gates: int
    formula: Formula


class Recurrent(nn.Module):
    """Run it with `batch.read`. `word_layers` see each word's vector alone."""

    def __init__(
        self, cell: Cell, width: int, hidden: int, word_layers: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.cell = cell
        self.width = width
        self.hidden = hidden
        self.word_layers = word_layers or nn.Identity()
        # A GPU's tensor cores want a multiple of 8 columns. The spare ones only ever meet zeros.
        self.directions = nn.ModuleList(
            cell.module(round_up(width, 8), hidden, batch_first=True) for _ in range(2)
        )
        self.laid_out: dict[torch.dtype, Any] = {}  # an engine's form of the weights, to predict

    def forward(self, *inputs: object) -> Tensor:
        raise TypeError("a Recurrent is not called: write batch.read(layer)")

    def train(self, mode: bool = True) -> Self:
        self.laid_out = {}
        return super().train(mode)


class Embedding(NamedTuple):
    """The frozen word vectors, as blocks of columns that models can share."""

    blocks: Sequence[Tensor]
    word_ids: Tensor  # each row's place in the fitted vocabulary
    dtype: torch.dtype  # of the matrix products

    def vectors(self, tokens: Tensor) -> Tensor:
        joined = torch.cat([torch.embedding(block, tokens) for block in self.blocks], -1)
        if self.dtype == torch.bfloat16:  # torch's direct conversion is not vectorised
            joined = joined.float()
        return joined.to(self.dtype)


class Window(NamedTuple):
    """Some texts, longest first, before an engine has laid them out."""

    tokens: Tensor  # (rows, steps), with 0 past each text's end
    lengths: Tensor
    statistics: Tensor  # (rows, statistics)


class Pools(NamedTuple):
    """Each is (rows, width), in fp32."""

    max: Tensor
    mean: Tensor
    first: Tensor
    last: Tensor


class Batch:
    """A network's input. Each engine has its own kind, and a network gives the same on each."""

    def __init__(self, window: Window, embedding: Embedding) -> None:
        self.tokens, self.lengths, self.statistics = window
        self.embedding = embedding

    @cached_property
    def mask(self) -> Tensor:
        steps = torch.arange(self.tokens.shape[1], device=self.tokens.device)
        return steps < self.lengths[:, None]

    def read(self, layer: Recurrent, states: Tensor | None = None) -> Tensor:
        """The layer's states on the words, or on other states, with the width last."""
        raise NotImplementedError

    def pool(self, states: Tensor) -> Pools:
        """Sum up each text's own tokens."""
        raise NotImplementedError

    def padded(self, states: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """For plain PyTorch: vectors or states, (rows, steps, width), and a mask of the tokens."""
        raise NotImplementedError

    def ids(self) -> Tensor:
        """(rows, steps): 0 is padding, and the commonest words come first."""
        return self.embedding.word_ids[self.tokens]


# Lays out windows that a network is to read in turn.
Engine = Callable[[Sequence[Window], Embedding], Sequence[Batch]]
