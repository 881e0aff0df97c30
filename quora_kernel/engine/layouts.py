"""The three kinds of `Batch`. A network gives the same result on each."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from quora_kernel.engine.fused_gates import FusedGates
from quora_kernel.engine.packing import Packing
from quora_kernel.engine.pooling import PoolPacked, pool_padded
from quora_kernel.engine.scan import Gates, Pass, Scan, Tape
from quora_kernel.engine.torch_gates import TorchGates
from quora_kernel.models.recurrent import Cell, Pools, Recurrent


@dataclass
class PaddedBatch:
    """For cuDNN: two one-way calls on right-padded rows are exact, and use its fast kernels."""

    vectors: Tensor  # (rows, steps, width)
    lengths: Tensor
    statistics: Tensor

    def read(self, recurrent: Recurrent) -> Tensor:
        inputs = recurrent.word_layers(self.vectors)
        rows, steps = (torch.arange(size, device=inputs.device) for size in inputs.shape[:2])
        mirror = (rows[:, None] * len(steps) + (self.lengths[:, None] - 1 - steps) % len(steps)).flatten()

        def mirrored(tokens: Tensor) -> Tensor:
            return tokens.flatten(0, 1).index_select(0, mirror).view(tokens.shape)

        ahead, back = recurrent.directions
        half = inputs.dtype != torch.float32
        with torch.autocast(inputs.device.type, inputs.dtype if half else None, enabled=half):
            forwards, backwards = ahead(inputs)[0], back(mirrored(inputs))[0]
        return torch.cat([forwards, mirrored(backwards)], -1)

    def pool(self, states: Tensor) -> Pools:
        return pool_padded(states, self.lengths)


@dataclass
class StaticBatch:
    """Packed, in shapes that need not change from batch to batch: a row may have room to spare."""

    packing: Packing
    vectors: Tensor  # (words, width)
    words: Tensor  # (tokens,): each token's row of `vectors`
    lengths: Tensor
    statistics: Tensor
    projected: bool = False  # whether `vectors` have been through `Recurrent.project`

    def gates(self, cell: Cell) -> Callable[[Tape], Gates]:
        return partial(TorchGates, cell.formulas)

    def read(self, recurrent: Recurrent) -> Tensor:
        projected = self.vectors if self.projected else recurrent.project(self.vectors)
        mirror = self.packing.mirror(self.lengths)
        # The two directions of a word, or of a token, are neighbouring rows.
        slots = torch.stack([2 * self.words, 2 * self.words[mirror] + 1])
        targets = torch.stack([2 * torch.arange(len(mirror), device=mirror.device), 2 * mirror + 1])
        work = Pass(self.packing.counts, self.gates(recurrent.cell), torch.is_grad_enabled())
        weights = recurrent.both("weight_hh"), recurrent.both("bias_hh")
        states: Tensor = Scan.apply(projected.reshape(2 * len(projected), -1), slots, targets, *weights, work)  # type: ignore[no-untyped-call]
        return states.reshape(len(mirror), -1)

    def pool(self, states: Tensor) -> Pools:
        grid = self.packing.grid()
        return pool_padded(states.index_select(0, grid.flatten()).reshape(*grid.shape, -1), self.lengths)


class RaggedBatch(StaticBatch):
    """For the CPU: packed with no room to spare, and the element-wise work in numba."""

    def gates(self, cell: Cell) -> Callable[[Tape], Gates]:
        return partial(FusedGates, cell.fused_steps)

    def pool(self, states: Tensor) -> Pools:
        return Pools(*PoolPacked.apply(states, self.packing.starts, self.lengths))  # type: ignore[no-untyped-call]
