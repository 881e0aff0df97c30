"""The LSTM's gates, in `nn.LSTM`'s order: input (here `admit`), forget, new, output (`show`)."""

from typing import Any

import torch
from torch import Tensor, nn

from quora_kernel.engine.fused_gates import fuse_steps
from quora_kernel.engine.fusing import ONE, inner, sigmoid, tanh
from quora_kernel.engine.torch_gates import Pullback
from quora_kernel.models.recurrent import Cell


def lstm_formulas(inputs: Tensor, product: Tensor, memory: Tensor) -> tuple[Tensor, Tensor, Pullback]:
    summed = inputs + product
    admit, forget, _, show = torch.sigmoid(summed).chunk(4, -1)
    new = torch.tanh(summed.chunk(4, -1)[2])
    cell = forget * memory + admit * new
    squashed = torch.tanh(cell)

    def pullback(d_state: Tensor, d_memory: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        d_cell = d_memory + torch.ops.aten.tanh_backward(d_state * show, squashed)
        d_admit = torch.ops.aten.sigmoid_backward(d_cell * new, admit)
        d_forget = torch.ops.aten.sigmoid_backward(d_cell * memory, forget)
        d_new = torch.ops.aten.tanh_backward(d_cell * admit, new)
        d_show = torch.ops.aten.sigmoid_backward(d_state * squashed, show)
        d_summed = torch.cat([d_admit, d_forget, d_new, d_show], -1)
        return d_summed, d_summed, d_cell * forget

    return show * squashed, cell, pullback


@inner
def lstm_gates(inputs: Any, product: Any, hidden: int) -> Any:
    """Leaves the four gates in `inputs`, and returns a view of each."""
    for k in range(4 * hidden):
        inputs[k] += product[k]
    new, show = inputs[2 * hidden :], inputs[3 * hidden :]
    for k in range(2 * hidden):
        inputs[k] = sigmoid(inputs[k])
    for j in range(hidden):
        new[j] = tanh(new[j])
    for j in range(hidden):
        show[j] = sigmoid(show[j])
    return inputs, inputs[hidden:], new, show


@inner
def lstm_advance(inputs: Any, product: Any, memory: Any, state: Any) -> None:
    admit, forget, new, show = lstm_gates(inputs, product, len(state))
    for j in range(len(state)):
        memory[j] = forget[j] * memory[j] + admit[j] * new[j]
    for j in range(len(state)):
        state[j] = show[j] * tanh(memory[j])


@inner
def lstm_retreat(inputs: Any, product: Any, memory: Any, d_state: Any, d_memory: Any) -> None:
    hidden = len(d_state)
    admit, forget, new, show = lstm_gates(inputs, product, hidden)
    squashed = product
    for j in range(hidden):
        squashed[j] = tanh(forget[j] * memory[j] + admit[j] * new[j])
    for j in range(hidden):
        d_shown = d_state[j] * show[j]
        d_memory[j] += d_shown * (ONE - squashed[j] * squashed[j])
        show[j] = d_shown * squashed[j] * (ONE - show[j])
    for j in range(hidden):
        d_admitted, value = d_memory[j] * admit[j], new[j]
        admit[j] = d_admitted * value * (ONE - admit[j])
        new[j] = d_admitted * (ONE - value * value)
    for j in range(hidden):
        d_memory[j] *= forget[j]
        forget[j] = d_memory[j] * memory[j] * (ONE - forget[j])
    for k in range(4 * hidden):
        product[k] = inputs[k]


LSTM_CELL = Cell(nn.LSTM, lstm_formulas, fuse_steps(lstm_advance, lstm_retreat))
