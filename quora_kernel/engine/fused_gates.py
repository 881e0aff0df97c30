"""The gates as one numba loop a step, for the CPU.

A cell's two loops work on one row, in fp32 buffers that stay in the first-level cache:

    advance(inputs, product, memory, state)    turns `memory` into the next, and fills `state`
    retreat(inputs, product, memory, d_state, d_memory)    turns `inputs`, `product` and `d_memory`
                                                           into their gradients

The way back computes the gates again, which is cheaper than fetching them from memory.
"""

from typing import Any

import numpy as np
from torch import Tensor

from quora_kernel.engine.fusing import as_array, fused, inner, narrow, widen
from quora_kernel.engine.scan import Gates, Gradients, Tape


@inner
def load_row(projected: Any, slot: int, bias: Any, product: Any, lane: int, row: int, inputs: Any, summed: Any) -> None:
    for k in range(len(inputs)):
        inputs[k] = widen(projected[slot, k])
    for k in range(len(summed)):
        summed[k] = widen(product[lane, row, k]) + bias[lane, k]


def fuse_steps(advance: Any, retreat: Any) -> tuple[Any, Any]:
    """A cell's loops over all of a step's rows."""

    @fused
    def forward(
        projected: Any, slots: Any, bias: Any, states: Any, memory: Any,
        product: Any, before: int, start: int, count: int, wide: Any, slim: Any,
    ) -> None:  # fmt: skip
        inputs, summed, remembered, state = wide[0], wide[1], slim[0], slim[1]
        for lane in range(len(slots)):
            for row in range(count):
                load_row(projected, slots[lane, start + row], bias, product, lane, row, inputs, summed)
                for j in range(len(state)):
                    remembered[j] = memory[lane, before + row, j]
                advance(inputs, summed, remembered, state)
                for j in range(len(state)):
                    memory[lane, start + row, j] = remembered[j]
                for j in range(len(state)):
                    states[lane, start + row, j] = narrow(state[j], states[0, 0, 0])

    @fused
    def backward(
        projected: Any, slots: Any, bias: Any, memory: Any,
        d_states: Any, d_memory: Any, d_products: Any, d_projected: Any, d_bias: Any,
        product: Any, d_later: Any, before: int, start: int, count: int, wide: Any, slim: Any,
    ) -> None:  # fmt: skip
        inputs, summed, d_state = wide[0], wide[1], slim[0]
        for lane in range(len(slots)):
            for row in range(count):
                slot = slots[lane, start + row]
                load_row(projected, slot, bias, product, lane, row, inputs, summed)
                for j in range(len(d_state)):
                    d_state[j] = widen(d_states[lane, start + row, j]) + widen(d_later[lane, row, j])
                retreat(inputs, summed, memory[lane, before + row], d_state, d_memory[lane, row])
                for k in range(len(inputs)):
                    d_projected[slot, k] += inputs[k]
                for k in range(len(summed)):
                    d_bias[lane, k] += summed[k]
                for k in range(len(summed)):
                    d_products[lane, before + row, k] = narrow(summed[k], d_products[0, 0, 0])

    return forward, backward


class FusedGates(Gates):
    def __init__(self, steps: tuple[Any, Any], tape: Tape) -> None:
        super().__init__(tape)
        self.forward_step, self.backward_step = steps
        self.arrays = [as_array(tensor) for tensor in tape]
        self.buffers = [np.empty((2, tensor.shape[-1]), np.float32) for tensor in (tape.bias, tape.memory)]

    def forward(self, product: Tensor, before: int, start: int, count: int) -> None:
        self.forward_step(*self.arrays, as_array(product), before, start, count, *self.buffers)

    def begin_backward(self, gradients: Gradients) -> None:
        tape = self.tape
        self.arrays = [as_array(tensor) for tensor in (tape.projected, tape.slots, tape.bias, tape.memory, *gradients)]

    def backward(self, product: Tensor, d_later: Tensor, before: int, start: int, count: int) -> None:
        self.backward_step(*self.arrays, as_array(product), as_array(d_later), before, start, count, *self.buffers)
