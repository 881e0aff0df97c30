"""Max, mean, first and last over each question's own tokens, in one pass each way on the CPU."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from quora_kernel.engine.cpu.simd import LANES, Array, Variable, compiled, loop


@compiled
def pool_forward(starts: Array, lengths: Array, peaks: Array, states: Array, pools: Array) -> None:
    for row in loop(lengths.shape[0]):
        start = starts[row]
        length = lengths[row]
        for unit in loop(states.shape[1], LANES):
            first = states[start, unit]
            largest = Variable(first)
            peak = Variable(first.like(0))  # the step that has the largest
            total = Variable(first.like(0))
            for step in loop(length):
                state = states[start + step, unit]
                peak.set(step.spread().where(state > largest.get(), peak.get()))
                largest.set(largest.get().where(largest.get() > state, state))
                total.set(total.get() + state)
            pools[0, row, unit] = largest.get()
            pools[1, row, unit] = total.get() / length.spread()
            pools[2, row, unit] = first
            pools[3, row, unit] = states[start + length - 1, unit]
            peaks[row, unit] = peak.get()


@compiled
def pool_backward(
    starts: Array, lengths: Array, peaks: Array, d_pools: Array, d_states: Array
) -> None:
    for row in loop(lengths.shape[0]):
        start = starts[row]
        length = lengths[row]
        for unit in loop(d_states.shape[1], LANES):
            d_max, d_mean, d_first, d_last = (d_pools[kind, row, unit] for kind in range(4))
            d_each = d_mean / length.spread()
            peak = peaks[row, unit]
            for step in loop(length):
                d_ends = d_first.where(step.like(1) > step, 0) + d_last.where(step > length - 2, 0)
                away = step.spread() - peak
                d_peak = d_max.where(peak.like(1) > away * away, 0)
                d_states[start + step, unit] = d_each + d_ends + d_peak


class Pool(torch.autograd.Function):
    """From (tokens, width), text after text, to (4, rows, width). LANES divides the width."""

    @staticmethod
    def forward(ctx: Any, states: Tensor, lengths: np.ndarray) -> Tensor:
        pools = torch.empty(4, len(lengths), states.shape[1])
        ctx.tape = lengths.cumsum() - lengths, lengths, torch.empty_like(pools[0])
        ctx.shape = states.shape
        ctx.dtype = states.dtype
        pool_forward(*ctx.tape, states, pools)
        return pools

    @staticmethod
    def backward(ctx: Any, d_pools: Tensor) -> tuple[Tensor, None]:
        d_states = torch.empty(ctx.shape, dtype=ctx.dtype)
        pool_backward(*ctx.tape, d_pools, d_states)
        return d_states, None
