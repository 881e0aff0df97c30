"""Quicker stand-ins, on an x86 CPU, for the linear layers of a model that is never trained."""

import platform
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor, nn

from quora_kernel.engine.products import pad_to, round_up
from quora_kernel.runtime.devices import cpu_has

USUAL_ROWS = 1024  # oneDNN chooses its layout for this many
cpu_loop: Callable[[Any], Any] = numba.njit(nogil=True, error_model="numpy", fastmath={"contract"})


class PackedLinear(nn.Module):
    """oneDNN's product, on weights that are put into its layout once and not at each call."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight = linear.weight  # some models look at its type
        self.bias = linear.bias
        self.packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), USUAL_ROWS)

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.flatten(0, -2)
        padded = pad_to(rows, 64, -2) if len(rows) > 64 else rows  # oneDNN prepares each new shape
        outputs: Tensor = torch.ops.mkldnn._linear_pointwise(
            padded, self.packed, self.bias, "none", [], ""
        )
        return outputs[: len(rows)].reshape(*inputs.shape[:-1], -1)


@cpu_loop
def quantise_rows(
    rows: np.ndarray, centre: np.ndarray, shrink: np.ndarray, levels: np.ndarray, steps: np.ndarray
) -> None:
    """`levels * steps[:, None]` becomes about `(rows - centre) * shrink`.

    numba has no bf16, so `rows` is its bits.
    """
    values = np.empty(rows.shape[1], np.float32)
    for index in range(len(rows)):
        row = rows[index]
        own = levels[index]
        top = np.uint32(0)
        for column in range(len(row)):
            widened = np.uint32(np.uint32(row[column]) << 16).view(np.float32)
            value = (widened - centre[column]) * shrink[column]
            values[column] = value
            # The largest size, on the bits: a maximum of floats does not vectorise.
            size = np.float32(value).view(np.uint32) & np.uint32(0x7FFFFFFF)
            top = max(top, np.uint32(size))
        steps[index] = np.uint32(top).view(np.float32) / np.float32(127) + np.float32(1e-30)
        scale = np.float32(1) / steps[index]
        for column in range(len(row)):
            own[column] = np.int8(np.int32(np.rint(values[column] * scale)))


@cpu_loop
def rescale_sums(
    sums: np.ndarray,
    row_steps: np.ndarray,
    column_steps: np.ndarray,
    bias: np.ndarray,
    outputs: np.ndarray,
) -> None:
    """`outputs` gets the bits of the nearest bf16."""
    for index in range(len(outputs)):
        row = sums[index]
        own = outputs[index]
        step = row_steps[index]
        for column in range(len(row)):
            value = np.float32(np.float32(row[column]) * step * column_steps[column] + bias[column])
            own[column] = np.uint16(np.uint32(value.view(np.uint32) + np.uint32(0x8000)) >> 16)


class Int8Linear(nn.Module):
    """A product of 8-bit integers, with a scale for each token and each output.

    A few of BERT's columns are far larger than the rest, and would leave those no levels. So the
    first batch shows each column's mean, which moves into the bias, and its spread, whose root
    moves into the weights.
    """

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight = linear.weight
        self.bias = linear.bias
        self.weight_levels: Tensor | None = None

    @torch.no_grad()
    def quantise_weights(self, rows: Tensor) -> Tensor:
        centre = rows.mean(0)
        spread = (rows - centre).abs().amax(0)
        stretch = spread.clamp(min=spread.median()).clamp(min=1e-6).sqrt()
        weight = self.weight.float() * stretch
        steps = weight.abs().amax(1).clamp(min=1e-20) / 127
        bias = self.weight.float() @ centre
        if self.bias is not None:
            bias += self.bias.float()
        self.before = centre.numpy(), (1 / stretch).numpy()
        self.after = steps.numpy(), bias.numpy()
        return (weight / steps[:, None]).round().to(torch.int8).T

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.flatten(0, -2).bfloat16().contiguous()
        if self.weight_levels is None:
            self.weight_levels = self.quantise_weights(rows.float())
        padded_rows = round_up(len(rows), 64)  # oneDNN prepares each new shape
        levels = torch.empty(padded_rows, rows.shape[1], dtype=torch.int8)
        steps = np.empty(len(rows), np.float32)
        outputs = rows.new_empty(len(rows), len(self.weight))
        quantise_rows(rows.view(torch.uint16).numpy(), *self.before, levels.numpy(), steps)
        sums = torch._int_mm(levels, self.weight_levels)
        rescale_sums(sums.numpy(), steps, *self.after, outputs.view(torch.uint16).numpy())
        return outputs.view(*inputs.shape[:-1], -1).to(inputs.dtype)


@torch.no_grad()
def quickest_linear(
    device: str, dtype: torch.dtype, int8: bool
) -> type[PackedLinear | Int8Linear] | None:
    """Both rest on private parts of torch, so each is tried first. None means torch's own layer."""
    if device != "cpu" or platform.machine() not in ("x86_64", "AMD64"):
        return None
    kinds: list[type[PackedLinear | Int8Linear]] = [PackedLinear]
    if int8 and cpu_has("avx512vnni"):  # without it, torch multiplies 8 bits in a plain loop
        kinds.insert(0, Int8Linear)
    for kind in kinds:
        with suppress(AttributeError, TypeError, RuntimeError):
            kind(nn.Linear(8, 8, dtype=dtype))(torch.ones(2, 8, dtype=dtype))
            return kind
    return None
