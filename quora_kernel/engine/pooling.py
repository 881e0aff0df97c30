"""Max, mean, first and last over each question's own tokens."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from quora_kernel.engine.fusing import as_array, fused, narrow, widen
from quora_kernel.models.recurrent import Pools


def pool_padded(states: Tensor, lengths: Tensor) -> Pools:
    """`states` are (rows, steps, width), with anything at all past a row's length."""
    beyond = (torch.arange(states.shape[1], device=states.device) >= lengths[:, None])[..., None]
    last = (lengths - 1)[:, None, None].expand(-1, 1, states.shape[2])
    return Pools(
        max=states.masked_fill(beyond, -torch.inf).max(1).values.float(),
        mean=states.masked_fill(beyond, 0).sum(1, dtype=torch.float32) / lengths[:, None],
        first=states[:, 0].float(),
        last=states.gather(1, last)[:, 0].float(),
    )


@fused
def pool_rows(states: Any, starts: Any, lengths: Any, pools: Any, peaks: Any) -> None:
    for row in range(len(lengths)):
        largest, mean, first, last, peak = pools[0, row], pools[1, row], pools[2, row], pools[3, row], peaks[row]
        for j in range(len(peak)):
            first[j] = widen(states[row, j])
        for j in range(len(peak)):
            largest[j] = first[j]
        for step in range(lengths[row]):
            state = states[starts[step] + row]
            for j in range(len(peak)):
                last[j] = widen(state[j])
                mean[j] += last[j]
            for j in range(len(peak)):
                peak[j] = max(peak[j], np.int32(step * (last[j] > largest[j])))
            for j in range(len(peak)):
                value, best = last[j], largest[j]
                largest[j] = value if value > best else best
        share = widen(1 / lengths[row])
        for j in range(len(peak)):
            mean[j] *= share


@fused
def unpool_rows(d_pools: Any, starts: Any, lengths: Any, peaks: Any, d_states: Any) -> None:
    for row in range(len(lengths)):
        d_largest, d_mean, d_first, d_last = d_pools[0, row], d_pools[1, row], d_pools[2, row], d_pools[3, row]
        peak, share = peaks[row], widen(1 / lengths[row])
        for step in range(lengths[row]):
            d_state = d_states[starts[step] + row]
            is_first, is_last = widen(step == 0), widen(step == lengths[row] - 1)
            for j in range(len(peak)):
                total = share * d_mean[j] + is_first * d_first[j] + is_last * d_last[j]
                d_state[j] = narrow(total + widen(peak[j] == step) * d_largest[j], d_state[0])


class PoolPacked(torch.autograd.Function):
    """All four pools of packed CPU states in one pass each way: (4, rows, width)."""

    @staticmethod
    def forward(ctx: Any, states: Tensor, starts: Tensor, lengths: Tensor) -> Tensor:
        pools = torch.zeros(4, len(lengths), states.shape[1])
        peaks = torch.zeros(len(lengths), states.shape[1], dtype=torch.int32)
        pool_rows(*map(as_array, (states.detach().contiguous(), starts, lengths, pools, peaks)))
        ctx.save_for_backward(states, starts, lengths, peaks)
        return pools

    @staticmethod
    def backward(ctx: Any, d_pools: Tensor) -> tuple[Tensor, None, None]:
        states, starts, lengths, peaks = ctx.saved_tensors
        d_states = states.new_empty(states.shape)
        unpool_rows(*map(as_array, (d_pools.contiguous(), starts, lengths, peaks, d_states)))
        return d_states, None, None
