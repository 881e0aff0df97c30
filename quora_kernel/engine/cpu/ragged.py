"""A batch whose tokens lie end to end, text after text. Each distinct word is projected once."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from quora_kernel.engine.batch import Batch, Embedding, Pools, Recurrent, Window
from quora_kernel.engine.cpu.pooling import Pool
from quora_kernel.engine.cpu.scan import Scan, in_panels, tile_steps
from quora_kernel.engine.cpu.simd import LANES
from quora_kernel.engine.products import affine, pad_to, round_up


class Weights:
    """A layer's weights for both directions, in the form that the scan reads."""

    def __init__(self, layer: Recurrent, dtype: torch.dtype) -> None:
        def both(name: str) -> Any:
            """(2 directions, gates, hidden, ...)"""
            stacked = torch.stack([getattr(one, name) for one in layer.directions])
            return stacked.unflatten(1, (layer.cell.gates, layer.hidden))

        self.input_weight = both("weight_ih_l0").flatten(0, 2)
        self.input_bias = both("bias_ih_l0")
        self.weight = pad_to(pad_to(both("weight_hh_l0"), LANES), LANES, -2)
        self.bias = pad_to(both("bias_hh_l0"), LANES)
        self.panels = [in_panels(own.flatten(0, 1).T) for own in self.weight.detach().to(dtype)]
        if not torch.is_grad_enabled():
            self.input_weight = self.input_weight.to(dtype)

    def project(self, inputs: Tensor) -> Tensor:
        """(rows, 2 directions, gates, hidden): the input's share of the gates."""
        projected = affine(pad_to(inputs, 8), self.input_weight, self.input_bias.flatten())
        return pad_to(projected.view(len(inputs), *self.input_bias.shape), LANES)


@dataclass
class SharedWords:
    """The distinct words of some batches."""

    vectors: Tensor
    row_of: np.ndarray  # each token's row of `vectors`
    projections: dict[Recurrent, Tensor] = field(default_factory=dict)


class RaggedBatch(Batch):
    def __init__(
        self, window: Window, embedding: Embedding, shared: SharedWords, is_last: bool
    ) -> None:
        super().__init__(window, embedding)
        self.shared = shared
        self.is_last = is_last  # of those that share the words
        self.places = torch.from_numpy(np.flatnonzero(self.mask))  # of the tokens, once padded
        self.words = shared.row_of[self.tokens.numpy().take(self.places)]
        self.steps = tile_steps(self.lengths.numpy())

    def unpadded(self, states: Tensor) -> Tensor:
        """States come as `read` returned them, or as `padded` did."""
        if states.shape[:-1] == self.mask.shape:
            return states.flatten(0, 1).index_select(0, self.places)
        if states.shape[:-1] != self.words.shape:
            raise ValueError(f"states of the shape {tuple(states.shape)} are not one a token")
        return states

    def read(self, layer: Recurrent, states: Tensor | None = None) -> Tensor:
        dtype = self.embedding.dtype
        known = {} if layer.training or torch.is_grad_enabled() else layer.laid_out
        weights = known[dtype] = known.get(dtype) or Weights(layer, dtype)

        def project(vectors: Tensor) -> Tensor:
            return weights.project(layer.word_layers(vectors.to(dtype)).to(dtype))

        if states is None:
            projections = self.shared.projections
            if layer not in projections:
                projections[layer] = project(self.shared.vectors)
            inputs = projections.pop(layer) if self.is_last else projections[layer]
            words = self.words
        else:
            inputs = project(self.unpadded(states))
            words = np.arange(len(self.words))
        read: Tensor = Scan.apply(
            inputs, weights.weight, weights.bias, weights.panels, layer.cell, words, self.steps
        )
        return read[..., : layer.hidden].flatten(1)

    def pool(self, states: Tensor) -> Pools:
        tokens = self.unpadded(states if states.dtype == torch.bfloat16 else states.float())
        pools = Pool.apply(pad_to(tokens, LANES), self.lengths.numpy())
        return Pools(*pools[..., : states.shape[-1]])

    def padded(self, states: Tensor | None = None) -> tuple[Tensor, Tensor]:
        tokens = self.shared.vectors[self.words] if states is None else self.unpadded(states)
        grid = torch.zeros(self.mask.numel(), tokens.shape[1])
        grid.index_copy_(0, self.places, tokens.float())
        return grid.view(*self.mask.shape, -1), self.mask.clone()


def ragged_engine(windows: Sequence[Window], embedding: Embedding) -> list[RaggedBatch]:
    is_used = np.zeros(len(embedding.word_ids), bool)
    for window in windows:
        is_used[window.tokens.numpy()] = True
    is_used[0] = not all(window.tokens[:, 0].all() for window in windows)  # by an empty text
    used = np.flatnonzero(is_used)
    row_of = np.empty(len(is_used), np.int64)
    row_of[used] = np.arange(len(used))
    used = np.resize(used, round_up(len(used), 64))  # or `affine` would copy them to pad them
    vectors = [embedding.vectors(some) for some in torch.from_numpy(used).split(4096)]
    shared = SharedWords(torch.cat(vectors) if len(vectors) > 1 else vectors[0], row_of)
    return [RaggedBatch(window, embedding, shared, window is windows[-1]) for window in windows]
