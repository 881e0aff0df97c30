"""How the two usual engines lay a batch out. A network gives the same result on each."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from quora_kernel.engine.pooling import Pool
from quora_kernel.engine.products import pad_to
from quora_kernel.engine.scan import Scan, tile_steps
from quora_kernel.engine.simd import LANES
from quora_kernel.models.recurrent import Pools, Recurrent


def reordered(tokens: Tensor, places: Tensor) -> Tensor:
    return tokens.flatten(0, 1).index_select(0, places).view(tokens.shape)


@dataclass
class PaddedBatch:
    """For cuDNN: two one-way calls on right-padded rows are exact, and use its fast kernels."""

    vectors: Tensor  # (rows, steps, width)
    tokens: Tensor  # (rows, steps)
    lengths: Tensor
    statistics: Tensor

    def read(self, layer: Recurrent, states: Tensor | None = None) -> Tensor:
        inputs = layer.word_layers(
            self.vectors if states is None else states.to(self.vectors.dtype)
        )
        rows, steps = (torch.arange(size, device=inputs.device) for size in inputs.shape[:2])
        mirror = (
            rows[:, None] * len(steps) + (self.lengths[:, None] - 1 - steps) % len(steps)
        ).flatten()
        forwards, backwards = self.scan(layer, inputs, mirror)
        return torch.cat([forwards, reordered(backwards, mirror)], -1)

    def scan(self, layer: Recurrent, inputs: Tensor, mirror: Tensor) -> list[Tensor]:
        inputs, half = pad_to(inputs, 8), inputs.dtype != torch.float32
        with torch.autocast(
            "cuda" if inputs.is_cuda else "cpu", inputs.dtype if half else None, enabled=half
        ):
            return [
                layer.directions[0](inputs)[0],
                layer.directions[1](reordered(inputs, mirror))[0],
            ]

    def pool(self, states: Tensor) -> Pools:
        beyond, last = (
            ~self.mask()[..., None],
            (self.lengths - 1)[:, None, None].expand(-1, 1, states.shape[2]),
        )
        return Pools(
            max=states.masked_fill(beyond, -torch.inf).max(1).values.float(),
            mean=states.masked_fill(beyond, 0).sum(1, dtype=torch.float32) / self.lengths[:, None],
            first=states[:, 0].float(),
            last=states.gather(1, last)[:, 0].float(),
        )

    def mask(self) -> Tensor:
        return torch.arange(self.tokens.shape[1], device=self.tokens.device) < self.lengths[:, None]

    def padded(self, states: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return (self.vectors if states is None else states).float().masked_fill(
            ~self.mask()[..., None], 0
        ), self.mask()

    def ids(self) -> Tensor:
        return self.tokens.long()


@dataclass
class RaggedBatch:
    """For the CPU: the tokens lie end to end, question after question, with no padding."""

    vectors: Tensor  # (words, width), of each distinct word once
    vocabulary: np.ndarray  # the id of each of those
    words: np.ndarray  # (tokens,): each token's row of `vectors`
    lengths: np.ndarray
    statistics: Tensor
    projections: dict[Recurrent, Tensor] | None = None  # of `vectors`, where batches share them

    @cached_property
    def steps(self) -> tuple[np.ndarray, np.ndarray]:
        return tile_steps(self.lengths)

    @cached_property
    def mask(self) -> Tensor:
        return torch.from_numpy(np.arange(self.lengths.max()) < self.lengths[:, None])

    def unpadded(self, states: Tensor) -> Tensor:
        """States come as `read` returned them, or as `padded` did."""
        if states.shape[:-1] == self.mask.shape:
            return states.flatten(0, 1).index_select(0, self.mask.flatten().nonzero()[:, 0])
        if states.shape[:-1] != self.words.shape:
            raise ValueError(
                f"these states have the shape {tuple(states.shape)}, and not a vector for each token"
            )
        return states

    def read(self, layer: Recurrent, states: Tensor | None = None) -> Tensor:
        def project(vectors: Tensor) -> Tensor:
            projected = layer.project(layer.word_layers(vectors).to(self.vectors.dtype))
            return pad_to(
                projected.view(len(vectors), *projected.shape[-3:]), LANES
            )  # the scan checks no index

        if states is not None:
            inputs, words = (
                project(self.unpadded(states).to(self.vectors.dtype)),
                np.arange(len(self.words)),
            )
        else:
            known = {} if self.projections is None else self.projections
            known[layer] = known[layer] if layer in known else project(self.vectors)
            inputs, words = known[layer], self.words
        weight, bias = (
            pad_to(pad_to(layer.both("weight_hh"), LANES), LANES, -2),
            pad_to(layer.both("bias_hh"), LANES),
        )
        read: Tensor = Scan.apply(inputs, weight, bias, layer.cell, words, self.steps)  # type: ignore[no-untyped-call]
        return read[..., : layer.hidden].flatten(1)

    def pool(self, states: Tensor) -> Pools:
        tokens = self.unpadded(states if states.dtype == torch.bfloat16 else states.float())
        return Pools(*Pool.apply(pad_to(tokens, LANES), self.lengths)[..., : states.shape[-1]])  # type: ignore[no-untyped-call]

    def padded(self, states: Tensor | None = None) -> tuple[Tensor, Tensor]:
        tokens = self.vectors[self.words] if states is None else self.unpadded(states)
        grid = torch.zeros(self.mask.numel(), tokens.shape[1])
        grid.index_copy_(0, self.mask.flatten().nonzero()[:, 0], tokens.float())
        return grid.view(*self.mask.shape, -1), self.mask.clone()

    def ids(self) -> Tensor:
        tokens = torch.from_numpy(self.vocabulary[self.words]).long()
        return torch.zeros(self.mask.shape, dtype=torch.long).masked_scatter_(self.mask, tokens)
