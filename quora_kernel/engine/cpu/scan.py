"""The recurrence on the CPU, forward and back, with no padding computed.

Texts go through it TILE at a time, each tile from its first token to its last. A step
multiplies the tile's states by the recurrent weights in registers, and applies the cell's formula
while the product is still in the first-level cache. The weights' gradient is one product at the
end.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from quora_kernel.engine.batch import Cell
from quora_kernel.engine.cpu.simd import (
    LANES,
    SHORTS,
    Array,
    Value,
    Variable,
    add_pair_products,
    compiled,
    loop,
    rational_tanh,
)
from quora_kernel.engine.products import multiply, pad_to, round_up

# The rows and columns of a product that the registers can hold.
TILE = 6
PANEL = 64 if LANES == 16 else 16
WAYS = (0, 1)  # forwards and backwards


class Term:
    """Stands for a tensor in a cell's formula. Its slopes give the formula's backward pass."""

    def __init__(self, value: Value, *slopes: tuple[Term, Value | int]) -> None:
        self.value = value
        self.slopes = slopes
        self.gradient = value.like(0)

    def __add__(self, other: Term) -> Term:
        return Term(self.value + other.value, (self, 1), (other, 1))

    def __sub__(self, other: Term) -> Term:
        return Term(self.value - other.value, (self, 1), (other, -1))

    def __mul__(self, other: Term) -> Term:
        return Term(self.value * other.value, (self, other.value), (other, self.value))

    def tanh(self) -> Term:
        value = rational_tanh(self.value)
        return Term(value, (self, value.like(1) - value * value))

    def sigmoid(self) -> Term:
        value = 0.5 + 0.5 * rational_tanh(0.5 * self.value)
        return Term(value, (self, value - value * value))

    def backward(self, gradient: Value) -> None:
        self.gradient += gradient
        for term, slope in self.slopes:
            term.backward(gradient * slope)


def in_panels(weight: Tensor) -> Tensor:
    """(depth, columns) as `multiply_tile` reads it. In bf16, two rows share a lane."""
    pair = 4 // weight.element_size()
    panels = pad_to(weight, PANEL).reshape(len(weight) // pair, pair, -1, PANEL).permute(2, 0, 3, 1)
    return panels.contiguous().view(torch.float32)[..., 0]


def multiply_tile(product: Array, at: Value | int, left: Array, top: Value, panels: Array) -> None:
    """`product[at : at + TILE] = left[top : top + TILE] @ weight`"""
    pair = 2 if left.held == SHORTS else 1
    columns = range(0, PANEL, LANES)
    for panel in loop(panels.shape[0]):
        zero = panel.like(0).spread()
        sums = {(row, column): Variable(zero) for row in range(TILE) for column in columns}
        for depth in loop(panels.shape[1]):
            across = [panels[panel, depth, column] for column in columns]
            for row in range(TILE):
                factor = left.spread(top + row, depth * pair)
                for column, weights in zip(columns, across, strict=True):
                    total = sums[row, column]
                    if pair == 2:
                        total.set(add_pair_products(total.get(), factor, weights))
                    else:
                        total.set(total.get() + factor * weights)
        for (row, column), total in sums.items():
            product[at + row, panel * PANEL + column] = total.get()


def scan_forward(cell: Cell, *arrays: Array) -> None:
    """`products`, `memory` and `states` hold every step's for training, and otherwise go round."""
    direction, tokens, words, goes_on, inputs, bias, products, memory = arrays[:8]
    states, panels, outputs = arrays[8:]
    way = direction[0]
    room, hidden = states.shape
    gates = range(cell.gates)
    for step in loop(tokens.shape[0]):
        coming = (step + 1) % tokens.shape[0]
        here = step * TILE % room
        after = (step + 1) * TILE % room
        carried = goes_on[step] > 0
        multiply_tile(products, here, states, here, panels)
        for row in loop(tokens.shape[1]):
            word = words[step, row]
            next_word = words[coming, row]
            token = tokens[step, row]
            for unit in loop(hidden, LANES):
                given = [Term(inputs[word, way, gate, unit]) for gate in gates]
                recalled = [
                    Term(products[here + row, gate * hidden + unit] + bias[gate, unit])
                    for gate in gates
                ]
                state, kept = cell.formula(given, recalled, Term(memory[here + row, unit]))
                outputs[token, way, unit] = state.value
                states[after + row, unit] = state.value.where(carried, 0)
                memory[after + row, unit] = kept.value.where(carried, 0)
                for gate in gates:
                    inputs.prefetch(next_word, way, gate, unit)
                    products.prefetch(after + row, gate * hidden + unit)


def scan_backward(cell: Cell, *arrays: Array) -> None:
    """Computes the gates again, which is cheaper than fetching them.

    `d_state` and `d_memory` are one tile's. A word that comes more than once has a slot, above 0,
    in which its gradient adds up in fp32.
    """
    direction, tokens, words, goes_on, inputs, bias, products, memory = arrays[:8]
    panels, d_outputs, slots, sums, d_inputs, d_bias, d_products, d_state, d_memory = arrays[8:]
    way = direction[0]
    hidden = memory.shape[1]
    gates = range(cell.gates)
    for countdown in loop(tokens.shape[0]):
        step = tokens.shape[0] - 1 - countdown
        coming = (step - 1).where(step > 0, 0)
        carried = goes_on[step] > 0
        for row in loop(tokens.shape[1]):
            word = words[step, row]
            next_word = words[coming, row]
            token = tokens[step, row]
            next_token = tokens[coming, row]
            here = step * TILE + row
            real = d_outputs.shape[0] > token
            slot = slots[word]
            for unit in loop(hidden, LANES):
                given = [Term(inputs[word, way, gate, unit]) for gate in gates]
                recalled = [
                    Term(products[here, gate * hidden + unit] + bias[gate, unit]) for gate in gates
                ]
                remembered = Term(memory[here, unit])
                state, kept = cell.formula(given, recalled, remembered)
                from_above = d_outputs[token.where(real, 0), way, unit].where(real, 0)
                state.backward(from_above + d_state[row, unit].where(carried, 0))
                kept.backward(d_memory[row, unit].where(carried, 0))
                d_memory[row, unit] = remembered.gradient
                memory.prefetch(here - TILE, unit)
                d_outputs.prefetch(next_token, way, unit)
                for gate in gates:
                    total = given[gate].gradient + sums[slot, gate, unit].where(slot > 0, 0)
                    sums[slot, gate, unit] = d_inputs[word, way, gate, unit] = total
                    d_bias[gate, unit] += recalled[gate].gradient
                    d_products[here, gate * hidden + unit] = recalled[gate].gradient
                    for by_word, by_step in ((inputs, products), (d_inputs, d_products)):
                        by_word.prefetch(next_word, way, gate, unit)
                        by_step.prefetch(here - TILE, gate * hidden + unit)
        multiply_tile(d_state, 0, d_products, step * TILE, panels)


@cache
def compiled_for(cell: Cell, scan: Callable[..., None]) -> Callable[..., None]:
    return compiled(partial(scan, cell))


def tile_steps(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The token that each step reads, (2 directions, steps, TILE); and whether its tile goes on.

    A text that has ended reads the token after the last. Rows should come longest first.
    """
    tiles = np.zeros((round_up(len(lengths), TILE) // TILE + 1, TILE), np.int64)
    tiles.flat[: len(lengths)] = lengths
    ends = tiles.cumsum().reshape(-1, TILE)
    steps = tiles.max(1)
    if len(tiles) > 2:  # the empty last tile keeps the weights' gradient to a few shapes
        steps[-1] = -steps.sum() % 16
    tile = np.repeat(np.arange(len(tiles)), steps)
    step = (np.arange(len(tile)) - (steps.cumsum() - steps)[tile])[:, None]
    both_ways = [(ends - tiles)[tile] + step, ends[tile] - 1 - step]
    tokens = np.where(step < tiles[tile], both_ways, ends[-1, -1])
    return tokens, (step[:, 0] + 1 < steps[tile]).astype(np.int64)


class Scan(torch.autograd.Function):
    """Token i reads `inputs[words[i]]`, (2, gates, hidden). The states are (tokens, 2, hidden)."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        inputs, weight, bias, panels, cell, words, (tokens, goes_on) = arguments
        hidden = weight.shape[-1]
        room = TILE * (len(goes_on) if any(ctx.needs_input_grad) else 2)
        outputs: Tensor = inputs.new_empty(len(words) + 1, 2, hidden)
        products = inputs.new_empty(2, room, round_up(cell.gates * hidden, PANEL))
        states = inputs.new_empty(2, room, hidden)
        memory = torch.empty(2, room, hidden)
        states[:, :TILE] = memory[:, :TILE] = 0
        read = words.take(tokens, mode="clip")
        tapes = [
            ([way], tokens[way], read[way], goes_on, inputs, bias[way], products[way], memory[way])
            for way in WAYS
        ]
        for way in WAYS:
            compiled_for(cell, scan_forward)(*tapes[way], states[way], panels[way], outputs)
        ctx.saved = cell, tapes, inputs, weight, states, read[0]
        return outputs[:-1]

    @staticmethod
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        cell, tapes, inputs, weight, states, read = ctx.saved
        weight = weight.to(inputs.dtype).flatten(1, 2)
        repeated = np.bincount(read.ravel()) > 1
        slots = repeated.cumsum() * repeated
        d_inputs = torch.zeros_like(inputs)
        d_weight = torch.empty(weight.shape)
        d_bias = torch.zeros(inputs.shape[1:])
        d_products = inputs.new_empty(states.shape[1], weight.shape[1])
        d_tile = torch.empty(2, TILE, round_up(states.shape[2], PANEL))
        for way in WAYS:
            sums = torch.zeros(int(repeated.sum()) + 1, *inputs.shape[2:])
            gradients = d_outputs, slots, sums, d_inputs, d_bias[way], d_products, *d_tile
            compiled_for(cell, scan_backward)(*tapes[way], in_panels(weight[way]), *gradients)
            d_weight[way] = multiply(states[way].T, d_products).T
        return d_inputs, d_weight.unflatten(1, (cell.gates, -1)), d_bias, None, None, None, None
