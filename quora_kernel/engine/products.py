"""Matrix products in the precision of their input, by the fastest routine that torch has for it."""

from typing import Any

import torch
from torch import Tensor, nn

from quora_kernel.runtime.devices import cpu_has

# torch gives fp32 products to MKL. That is the faster with AVX2, but leaves AMD's AVX-512 unused.
ONEDNN_FP32 = cpu_has("avx512f") and hasattr(torch.ops.mkldnn, "_linear_pointwise")


def round_up(size: Any, multiple: int) -> Any:
    return -(-size // multiple) * multiple


def pad_to(tensor: Tensor, multiple: int, dim: int = -1) -> Tensor:
    """With zeros at the end of the dimension, which counts from the last."""
    spare = -tensor.shape[dim] % multiple
    return nn.functional.pad(tensor, (0, 0) * (-1 - dim) + (0, spare)) if spare else tensor


def multiply(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """`left @ right + bias`, with no gradient."""
    if not (ONEDNN_FP32 and left.is_cpu and left.dtype == torch.float32):
        return left @ right if bias is None else torch.addmm(bias, left, right)
    if not left.is_contiguous() and right.shape[1] < left.shape[0] and bias is None:
        return multiply(right.T, left.T).T  # oneDNN copies a transposed left side: the smaller
    if not right.T.is_contiguous():
        right = right.contiguous()  # on a slice it is a thousand times slower
    product: Tensor = torch.ops.mkldnn._linear_pointwise(left, right.T, bias, "none", [], "")
    return product


class Affine(torch.autograd.Function):
    """`nn.functional.linear` on (rows, width), with fp32 weights and an input of any precision."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        weight = weight.to(inputs.dtype)
        ctx.save_for_backward(inputs, weight)
        return multiply(inputs, weight.T, bias.to(inputs.dtype))

    @staticmethod
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        inputs, weight = ctx.saved_tensors
        d_inputs = multiply(d_outputs, weight) if ctx.needs_input_grad[0] else None
        return d_inputs, multiply(d_outputs.T, inputs).float(), d_outputs.sum(0).float()


def affine(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    rows = inputs.flatten(0, -2)
    count = len(rows)
    if rows.is_cpu and count > 64:
        rows = pad_to(rows, 64, -2)  # oneDNN prepares each new shape
    outputs: Tensor = Affine.apply(rows, weight, bias)
    if len(rows) > count:
        outputs = outputs[:count]
    return outputs.reshape(*inputs.shape[:-1], -1)
