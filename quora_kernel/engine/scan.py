"""The recurrence on the CPU, forward and back, with no padding computed.

Questions go through it TILE at a time, each tile from its first token to its last. A step
multiplies the tile's states by the recurrent weights in registers, and applies the cell's formula
while the product is still in the first-level cache. The weights' gradient is one product at the end.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from quora_kernel.engine.products import multiply, pad_to, round_up
from quora_kernel.engine.simd import (
    LANES,
    SHORTS,
    Array,
    Value,
    Variable,
    add_pair_products,
    compiled,
    loop,
)

TILE, PANEL = (
    6,
    64 if LANES == 16 else 16,
)  # the rows and columns of a product that the registers can hold
WAYS = (0, 1)  # forwards and backwards
# (each gate's input, each gate's share of the last state, memory) to (state, memory)
Formula = Callable[[Sequence[Any], Sequence[Any], Any], tuple[Any, Any]]


def rational_tanh(x: Value) -> Value:
    """A minimax fit, within 2e-7 before rounding."""
    x = x.like(7.9).where(x > 7.9, x)
    x = x.like(-7.9).where(x.like(-7.9) > x, x)
    square = x * x
    above = 1 + square * (0.129336973 + square * (0.00295969509 + square * 1.15237236e-05))
    below = 1 + square * (
        0.462669364 + square * (0.0238508929 + square * (0.000239903459 + square * 2.49003256e-07))
    )
    return x * above / below


class Term:
    """Stands for a tensor in a cell's formula. It knows its slopes, which gives the formula's backward pass."""

    def __init__(self, value: Value, *slopes: tuple[Term, Value | int]) -> None:
        self.value, self.slopes, self.gradient = value, slopes, value.like(0)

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
    """(depth, columns) in the order that `multiply_tile` reads it. In bf16, two rows share a lane."""
    pair = 4 // weight.element_size()
    panels = pad_to(weight, PANEL).reshape(len(weight) // pair, pair, -1, PANEL).permute(2, 0, 3, 1)
    return panels.contiguous().view(torch.float32)[..., 0]


def multiply_tile(product: Array, at: Value | int, left: Array, top: Value, panels: Array) -> None:
    """`product[at : at + TILE] = left[top : top + TILE] @ weight`"""
    pair, columns = 2 if left.held == SHORTS else 1, range(0, PANEL, LANES)
    for panel in loop(panels.shape[0]):
        sums = {
            (row, column): Variable(panel.like(0).spread())
            for row in range(TILE)
            for column in columns
        }
        for depth in loop(panels.shape[1]):
            across = [panels[panel, depth, column] for column in columns]
            for row in range(TILE):
                factor = left.spread(top + row, depth * pair)
                for column, weights in zip(columns, across, strict=True):
                    total = sums[row, column].get()
                    total = (
                        add_pair_products(total, factor, weights)
                        if pair == 2
                        else total + factor * weights
                    )
                    sums[row, column].set(total)
        for (row, column), done in sums.items():
            product[at + row, panel * PANEL + column] = done.get()


def scan_forward(
    formula: Formula, gates: int, direction: Array, tokens: Array, words: Array, goes_on: Array, inputs: Array,
    bias: Array, products: Array, memory: Array, states: Array, panels: Array, outputs: Array,
) -> None:  # fmt: skip
    """`products`, `memory` and `states` hold every step's for training, and otherwise go round."""
    way, hidden, room, parts = direction[0], states.shape[1], states.shape[0], range(gates)
    for step in loop(tokens.shape[0]):
        coming, here, after = (
            (step + 1) % tokens.shape[0],
            step * TILE % room,
            (step + 1) * TILE % room,
        )
        multiply_tile(products, here, states, here, panels)
        for row in loop(tokens.shape[1]):
            word, token, next_word, carried = (
                words[step, row],
                tokens[step, row],
                words[coming, row],
                goes_on[step] > 0,
            )
            for unit in loop(hidden, LANES):
                given = [Term(inputs[word, way, gate, unit]) for gate in parts]
                recalled = [
                    Term(products[here + row, gate * hidden + unit] + bias[gate, unit])
                    for gate in parts
                ]
                state, kept = formula(given, recalled, Term(memory[here + row, unit]))
                outputs[token, way, unit] = state.value
                states[after + row, unit] = state.value.where(carried, 0)
                memory[after + row, unit] = kept.value.where(carried, 0)
                for gate in parts:
                    inputs.prefetch(next_word, way, gate, unit)
                    products.prefetch(after + row, gate * hidden + unit)


def scan_backward(
    formula: Formula, gates: int, direction: Array, tokens: Array, words: Array, goes_on: Array, inputs: Array,
    bias: Array, products: Array, memory: Array, panels: Array, d_outputs: Array, slots: Array, sums: Array,
    d_inputs: Array, d_bias: Array, d_products: Array, d_state: Array, d_memory: Array,
) -> None:  # fmt: skip
    """Computes the gates again, which is cheaper than fetching them. `d_state` and `d_memory` are one tile's.

    A word that comes more than once has a slot, above 0, in which its gradient adds up in fp32.
    """
    way, hidden, parts = direction[0], memory.shape[1], range(gates)
    for countdown in loop(tokens.shape[0]):
        step = tokens.shape[0] - 1 - countdown
        coming, carried = (step - 1).where(step > 0, 0), goes_on[step] > 0
        for row in loop(tokens.shape[1]):
            word, token, next_word, here = (
                words[step, row],
                tokens[step, row],
                words[coming, row],
                step * TILE + row,
            )
            real, slot, next_token = d_outputs.shape[0] > token, slots[word], tokens[coming, row]
            for unit in loop(hidden, LANES):
                given = [Term(inputs[word, way, gate, unit]) for gate in parts]
                recalled = [
                    Term(products[here, gate * hidden + unit] + bias[gate, unit]) for gate in parts
                ]
                state, kept = formula(given, recalled, remembered := Term(memory[here, unit]))
                from_above = d_outputs[token.where(real, 0), way, unit].where(real, 0)
                state.backward(from_above + d_state[row, unit].where(carried, 0))
                kept.backward(d_memory[row, unit].where(carried, 0))
                d_memory[row, unit] = remembered.gradient
                memory.prefetch(here - TILE, unit)
                d_outputs.prefetch(next_token, way, unit)
                for gate in parts:
                    total = given[gate].gradient + sums[slot, gate, unit].where(slot > 0, 0)
                    sums[slot, gate, unit] = d_inputs[word, way, gate, unit] = total
                    d_bias[gate, unit] += recalled[gate].gradient
                    d_products[here, gate * hidden + unit] = recalled[gate].gradient
                    for by_word, by_step in ((inputs, products), (d_inputs, d_products)):
                        by_word.prefetch(next_word, way, gate, unit)
                        by_step.prefetch(here - TILE, gate * hidden + unit)
        multiply_tile(d_state, 0, d_products, step * TILE, panels)


class Cell:
    """A kind of RNN. `module` holds the weights and is what cuDNN runs; our engines run `formula`."""

    def __init__(self, module: type[nn.GRU] | type[nn.LSTM], gates: int, formula: Formula) -> None:
        self.module, self.gates, self.formula = module, gates, formula
        self.forward = compiled(partial(scan_forward, formula, gates))
        self.backward = compiled(partial(scan_backward, formula, gates))


def tile_steps(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(2 directions, steps, TILE): the token that each step reads; and whether its tile goes on after it.

    A question that has ended reads the token after the last. Rows should come longest first.
    """
    tiles = np.zeros((round_up(len(lengths), TILE) // TILE + 1, TILE), np.int64)
    tiles.flat[: len(lengths)] = lengths
    ends, steps = tiles.cumsum().reshape(-1, TILE), tiles.max(1)
    steps[-1] = (
        -steps.sum() % 16 * (len(tiles) > 2)
    )  # an empty tile keeps the last product to a few shapes
    tile = np.repeat(np.arange(len(tiles)), steps)
    step = (np.arange(len(tile)) - (steps.cumsum() - steps)[tile])[:, None]
    tokens = np.where(
        step < tiles[tile], [(ends - tiles)[tile] + step, ends[tile] - 1 - step], ends[-1, -1]
    )
    return tokens, (step[:, 0] + 1 < steps[tile]).astype(np.int64)


class Scan(torch.autograd.Function):
    """Token i reads `inputs[words[i]]`, of (2 directions, gates, hidden). Gives the states, (tokens, 2, hidden)."""

    @staticmethod
    def forward(
        ctx: Any,
        inputs: Tensor,
        weight: Tensor,
        bias: Tensor,
        cell: Cell,
        words: np.ndarray,
        steps: Any,
    ) -> Tensor:
        (tokens, goes_on), hidden = steps, weight.shape[-1]
        panels = getattr(weight, "panels", None)  # a saved model lays its weights out once
        room = TILE * (len(goes_on) if any(ctx.needs_input_grad) else 2)
        outputs = inputs.new_empty(len(words) + 1, 2, hidden)
        products = inputs.new_empty(2, room, round_up(cell.gates * hidden, PANEL))
        states, kept = inputs.new_empty(2, room, hidden), torch.empty(2, room, hidden)
        states[:, :TILE] = kept[:, :TILE] = 0
        weight, read = weight.to(inputs.dtype).flatten(1, 2), words.take(tokens, mode="clip")
        tapes = [
            ([way], tokens[way], read[way], goes_on, inputs, bias[way], products[way], kept[way])
            for way in WAYS
        ]
        for way in WAYS:
            cell.forward(
                *tapes[way],
                states[way],
                panels[way] if panels else in_panels(weight[way].T),
                outputs,
            )
        ctx.saved = cell, tapes, inputs, weight, states, np.bincount(read[0].ravel()) > 1
        return outputs[:-1]

    @staticmethod
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        cell, tapes, inputs, weight, states, repeated = ctx.saved
        d_inputs, d_weight, d_bias = (
            torch.zeros_like(inputs),
            torch.empty(weight.shape),
            torch.zeros(inputs.shape[1:]),
        )
        d_products = inputs.new_empty(states.shape[1], weight.shape[1])
        d_tile = torch.empty(2, TILE, round_up(states.shape[2], PANEL))
        for way in WAYS:
            by_word = (
                repeated.cumsum() * repeated,
                torch.zeros(repeated.sum() + 1, *inputs.shape[2:]),
                d_inputs,
            )
            cell.backward(
                *tapes[way],
                in_panels(weight[way]),
                d_outputs,
                *by_word,
                d_bias[way],
                d_products,
                *d_tile,
            )
            d_weight[way] = multiply(states[way].T, d_products).T
        return d_inputs, d_weight.unflatten(1, (cell.gates, -1)), d_bias, None, None, None
