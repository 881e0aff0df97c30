"""The GRU's gates, in `nn.GRU`'s order: reset, update, new."""

from typing import Any

import torch
from torch import Tensor, nn

from quora_kernel.engine.fused_gates import fuse_steps
from quora_kernel.engine.fusing import ONE, inner, sigmoid, tanh
from quora_kernel.engine.torch_gates import Pullback
from quora_kernel.models.recurrent import Cell


def gru_formulas(inputs: Tensor, product: Tensor, memory: Tensor) -> tuple[Tensor, Tensor, Pullback]:
    cut = 2 * memory.shape[-1]
    reset, update = torch.sigmoid(inputs[..., :cut] + product[..., :cut]).chunk(2, -1)
    new = torch.tanh(inputs[..., cut:] + reset * product[..., cut:])
    state = torch.lerp(new, memory, update)

    def pullback(d_state: Tensor, d_memory: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        d_state = d_state + d_memory
        d_kept = d_state * update
        d_new = torch.ops.aten.tanh_backward(d_state - d_kept, new)
        d_reset = torch.ops.aten.sigmoid_backward(d_new * product[..., cut:], reset)
        d_update = torch.ops.aten.sigmoid_backward(d_state * (memory - new), update)
        return torch.cat([d_reset, d_update, d_new], -1), torch.cat([d_reset, d_update, d_new * reset], -1), d_kept

    return state, state, pullback


@inner
def gru_gates(inputs: Any, product: Any, hidden: int) -> None:
    """Leaves the three gates in `inputs`."""
    for k in range(2 * hidden):
        inputs[k] = sigmoid(inputs[k] + product[k])
    new, recalled = inputs[2 * hidden :], product[2 * hidden :]
    for j in range(hidden):
        new[j] = tanh(new[j] + inputs[j] * recalled[j])


@inner
def gru_advance(inputs: Any, product: Any, memory: Any, state: Any) -> None:
    hidden = len(state)
    gru_gates(inputs, product, hidden)
    update, new = inputs[hidden:], inputs[2 * hidden :]
    for j in range(hidden):
        state[j] = memory[j] = new[j] + update[j] * (memory[j] - new[j])


@inner
def gru_retreat(inputs: Any, product: Any, memory: Any, d_state: Any, d_memory: Any) -> None:
    hidden = len(d_state)
    gru_gates(inputs, product, hidden)
    reset, update, new, recalled = inputs, inputs[hidden:], inputs[2 * hidden :], product[2 * hidden :]
    for j in range(hidden):
        d_total = d_state[j] + d_memory[j]
        d_memory[j] = d_total * update[j]
        d_state[j] = d_total * (ONE - update[j])
    for j in range(hidden):
        update[j] *= d_state[j] * (memory[j] - new[j])
    for j in range(hidden):
        new[j] = d_state[j] * (ONE - new[j] * new[j])
    for j in range(hidden):
        d_recalled = new[j] * reset[j]
        reset[j] = d_recalled * recalled[j] * (ONE - reset[j])
        recalled[j] = d_recalled
    for k in range(2 * hidden):
        product[k] = inputs[k]


GRU_CELL = Cell(nn.GRU, gru_formulas, fuse_steps(gru_advance, gru_retreat))
