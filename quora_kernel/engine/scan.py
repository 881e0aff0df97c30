"""The recurrence over a packed batch, with its own backward pass.

A lane is one direction of one model. All lanes advance together: each step is one batched product,
and then a cell's gates. The weights' gradient is a single product at the end.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor

from quora_kernel.engine.products import multiply, round_up

STEP_ROWS = 8  # a step's product covers a multiple of this; the rows too many are never read


class Tape(NamedTuple):
    """What the gates work on. The first `rows` places of a lane hold the zero state."""

    projected: Tensor  # (slots, gates * hidden): the input's share of the gates
    slots: Tensor  # (lanes, places): the slot that each place reads
    bias: Tensor  # (lanes, gates * hidden), fp32
    states: Tensor  # (lanes, places, hidden), in the products' precision
    memory: Tensor  # the same in fp32: a GRU's state, or an LSTM's cell


class Gradients(NamedTuple):
    states: Tensor  # (lanes, places, hidden): from the layers above
    memory: Tensor  # (lanes, rows, hidden), fp32: from the step after
    products: Tensor  # (lanes, places, gates * hidden): at the place of the state that was multiplied
    projected: Tensor  # fp32
    bias: Tensor


class Gates:
    """A step's element-wise work, on `count` rows at place `start` whose last states are at `before`."""

    def __init__(self, tape: Tape) -> None:
        self.tape = tape

    def forward(self, product: Tensor, before: int, start: int, count: int) -> None:
        raise NotImplementedError

    def begin_backward(self, gradients: Gradients) -> None:
        self.gradients = gradients

    def backward(self, product: Tensor, d_later: Tensor, before: int, start: int, count: int) -> None:
        raise NotImplementedError


@dataclass
class Pass:
    """One batch's way through the scan. Forward fills it in for backward."""

    counts: list[int]
    make_gates: Callable[[Tape], Gates]
    training: bool

    def __post_init__(self) -> None:
        places = list(accumulate(self.counts, initial=self.counts[0]))
        self.steps = list(zip([0, *places], places, self.counts, strict=False))  # before, start, count
        self.first, self.end = places[0], places[-1]
        self.products: list[Tensor] = []
        self.gates: Gates


class Scan(torch.autograd.Function):
    """`slots` and `targets` are (lanes, tokens): where each step reads, and the output row it gives."""

    @staticmethod
    def forward(projected: Tensor, slots: Tensor, targets: Tensor, weight: Tensor, bias: Tensor, work: Pass) -> Tensor:
        lanes, _, hidden = weight.shape
        places = round_up(work.end + STEP_ROWS, 256)
        states = projected.new_zeros(lanes, places, hidden)
        memory = bias.new_empty(lanes, places, hidden)
        memory[:, : work.first] = 0
        slots = torch.nn.functional.pad(slots, (work.first, 0))
        work.gates = work.make_gates(Tape(projected.detach(), slots, bias.detach(), states, memory))
        recurrent = weight.to(projected.dtype).mT
        for before, start, count in work.steps:
            product = multiply(states[:, before : before + round_up(count, STEP_ROWS)], recurrent)
            work.gates.forward(product, before, start, count)
            if work.training:
                work.products.append(product)
        offsets = torch.arange(lanes, device=slots.device)[:, None] * places
        origins = (offsets + torch.arange(work.first, work.end, device=slots.device)).flatten()
        return states.flatten(0, 1).index_select(0, torch.empty_like(origins).scatter_(0, targets.flatten(), origins))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _, _, targets, weight, _, ctx.work = inputs
        ctx.save_for_backward(targets, weight)

    @staticmethod
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        (targets, weight), work = ctx.saved_tensors, ctx.work
        tape = work.gates.tape
        lanes, places, hidden = tape.states.shape
        targets = torch.nn.functional.pad(targets, (work.first, 0))
        d = Gradients(
            states=d_outputs.index_select(0, targets.flatten()).view(lanes, -1, hidden),
            memory=tape.memory.new_zeros(lanes, work.first, hidden),
            products=tape.states.new_zeros(lanes, places, weight.shape[1]),
            projected=torch.zeros_like(tape.projected, dtype=torch.float32),
            bias=torch.zeros_like(tape.bias),
        )
        work.gates.begin_backward(d)
        recurrent = weight.to(tape.states.dtype)
        for (before, start, count), product in zip(work.steps[::-1], work.products[::-1], strict=True):
            d_later = multiply(d.products[:, start : start + round_up(count, STEP_ROWS)], recurrent)
            work.gates.backward(product, d_later, before, start, count)
        d_weight = multiply(d.products.mT, tape.states).float()
        return d.projected.to(tape.projected.dtype), None, None, d_weight, d.bias, None

    @staticmethod
    def vmap(info: Any, dims: Any, *arguments: Any) -> tuple[Tensor, int]:
        """Stacked models are more lanes. Every tensor has them along its first dimension."""
        projected, slots, targets, weight, bias, work = arguments
        model = torch.arange(info.batch_size, device=slots.device)[:, None, None]
        slots, targets = slots + model * projected.shape[1], targets + model * targets[0].numel()
        lanes = (tensor.flatten(0, 1) for tensor in (projected, slots, targets, weight, bias))
        return Scan.apply(*lanes, work).unflatten(0, (info.batch_size, -1)), 0  # type: ignore[no-untyped-call]
