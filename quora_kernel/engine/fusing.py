"""What the numba loops share. They vectorise as long as each inner loop is short and touches few arrays."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

# All of fastmath but "there are no NaNs", so that a diverged model still shows.
# No `cache=True`: a notebook cell has no file to keep a cache beside.
LOOP_OPTIONS: dict[str, Any] = {
    "fastmath": {"nsz", "arcp", "contract", "afn", "reassoc"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,  # nothing here allocates, and each view would cost an atomic reference count
}
fused: Callable[[Any], Any] = numba.njit(**LOOP_OPTIONS)
# For what only other loops call.
inner: Callable[[Any], Any] = numba.njit(**LOOP_OPTIONS, no_cpython_wrapper=True, forceinline=True)
ONE, HALF = np.float32(1), np.float32(0.5)
TANH_RANGE = np.float32(7.9)
ABOVE = tuple(np.array([0.129336973, 0.00295969509, 1.15237236e-05], np.float32))
BELOW = tuple(np.array([0.462669364, 0.0238508929, 0.000239903459, 2.49003256e-07], np.float32))


def as_array(tensor: Tensor) -> np.ndarray:
    """The same memory. numba has no bf16, so that comes as its bits."""
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


@inner
def widen(value: Any) -> Any:
    if isinstance(value, np.uint16):
        return np.uint32(np.uint32(value) << 16).view(np.float32)
    return np.float32(value)


@inner
def narrow(value: Any, like: Any) -> Any:
    """`value` in the type of `like`, rounded to the nearest."""
    if isinstance(like, np.uint16):
        return np.uint16(np.uint32(np.float32(value).view(np.uint32) + np.uint32(0x8000)) >> 16)
    return np.float32(value)


@inner
def tanh(x: Any) -> Any:
    """A rational minimax fit, within 2e-7 before rounding; libm's tanh does not vectorise."""
    x = -TANH_RANGE if x < -TANH_RANGE else x
    x = TANH_RANGE if x > TANH_RANGE else x
    square = x * x
    above = ONE + square * (ABOVE[0] + square * (ABOVE[1] + square * ABOVE[2]))
    below = ONE + square * (BELOW[0] + square * (BELOW[1] + square * (BELOW[2] + square * BELOW[3])))
    return x * above / below


@inner
def sigmoid(x: Any) -> Any:
    return HALF + HALF * tanh(HALF * x)
