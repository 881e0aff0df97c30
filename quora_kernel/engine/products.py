"""Matrix products in the precision of their input, by the fastest routine that torch has for it."""

import platform
from typing import Any

import torch
from torch import Tensor, nn

# torch gives fp32 products to MKL, which runs at under half of oneDNN's speed on AMD's processors.
ONEDNN_FP32 = platform.machine() in ("x86_64", "AMD64") and torch.backends.mkldnn.is_available()


def round_up(size: int, multiple: int) -> int:
    """oneDNN prepares each shape that it has not seen, so sizes are kept to a few."""
    return -(-size // multiple) * multiple


def multiply(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """`left @ right + bias`, for two matrices or, without a bias, two stacks of them. No gradient."""
    if not (ONEDNN_FP32 and left.is_cpu and left.dtype == torch.float32):
        return left @ right if bias is None else torch.addmm(bias, left, right)
    if left.dim() == 3:
        if left.numel() < 8192:  # too small to repay oneDNN's slower call
            return left @ right
        return torch.stack([multiply(*pair) for pair in zip(left, right, strict=True)])
    if not left.is_contiguous() and right.shape[1] < left.shape[0]:
        return multiply(right.T, left.T).T  # oneDNN copies a transposed left side: make that the smaller
    product: Tensor = torch.ops.mkldnn._linear_pointwise(left, right.T, bias, "none", [], "")
    return product


def padded_rows(matrix: Tensor) -> Tensor:
    spare = round_up(len(matrix), 64) - len(matrix)
    return nn.functional.pad(matrix, (0, 0, 0, spare)) if spare and matrix.is_cpu else matrix


class Affine(torch.autograd.Function):
    """`nn.functional.linear` on (rows, width), with fp32 weights and an input of any precision."""

    @staticmethod
    def forward(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return multiply(inputs, weight.to(inputs.dtype).T, bias.to(inputs.dtype))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:2])

    @staticmethod
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        inputs, weight = ctx.saved_tensors
        d_inputs = multiply(d_outputs, weight.to(inputs.dtype)) if ctx.needs_input_grad[0] else None
        return d_inputs, multiply(d_outputs.T, inputs).float(), d_outputs.sum(0).float()

    @staticmethod
    def vmap(info: Any, dims: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, int]:
        """Stacked models: every argument has them along its first dimension."""
        return torch.baddbmm(bias.to(inputs.dtype)[:, None], inputs, weight.to(inputs.dtype).mT), 0


def affine(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    rows = inputs.flatten(0, -2)
    padded = padded_rows(rows)
    outputs: Tensor = Affine.apply(padded, weight, bias)  # type: ignore[no-untyped-call]
    return (outputs if padded is rows else outputs[: len(rows)]).unflatten(0, inputs.shape[:-1])  # type: ignore[no-any-return]


class Dense(nn.Linear):
    """The `nn.Linear` for large inputs, and for word vectors and states, which may be in half precision."""

    def forward(self, inputs: Tensor) -> Tensor:
        return affine(inputs, self.weight, self.bias)
