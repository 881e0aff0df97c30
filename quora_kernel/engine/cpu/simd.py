"""Loops over the CPU's vector registers, written in Python and compiled by numba.

A function under `@compiled` runs once for each set of argument types, on stand-ins that write
machine instructions where numbers would compute. There, `loop` is a loop at run time and `range`
is unrolled, and an index into a float array reads or writes LANES neighbours at once, in fp32.
numba's own loops take several seconds longer to compile, and can't hold a product in registers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import binding, ir
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Tensor

from quora_kernel.runtime.devices import cpu_has

LANES = 16 if cpu_has("avx512f") else 8
INDEX = ir.IntType(64)
FLOATS = ir.VectorType(ir.FloatType(), LANES)
SHORTS = ir.VectorType(ir.IntType(16), LANES)
INTS = ir.VectorType(ir.IntType(32), LANES)
FAST_MATH = ("nsz", "contract")  # but NaNs are kept, so that a diverged model shows


def arithmetic(on_indices: str, on_floats: str) -> Callable[[Value, Any], Value]:
    def apply(self: Value, other: Any) -> Value:
        operands = self.code, self.like(other).code
        if self.code.type == FLOATS:
            return self.emit(on_floats, *operands, flags=FAST_MATH)
        return self.emit(on_indices, *operands)

    return apply


class Value:
    """An index, a vector of floats, or the outcome of comparing two."""

    def __init__(self, builder: Any, code: Any) -> None:
        self.builder = builder
        self.code = code

    def like(self, other: Any) -> Value:
        if isinstance(other, Value):
            return other
        return Value(self.builder, self.code.type(other))

    def emit(self, instruction: str, *operands: Any, **options: Any) -> Value:
        return Value(self.builder, getattr(self.builder, instruction)(*operands, **options))

    __add__ = __radd__ = arithmetic("add", "fadd")
    __mul__ = __rmul__ = arithmetic("mul", "fmul")
    __sub__ = arithmetic("sub", "fsub")
    __truediv__ = arithmetic("sdiv", "fdiv")
    __mod__ = arithmetic("srem", "frem")

    def __gt__(self, other: Any) -> Value:
        compare = "fcmp_ordered" if self.code.type == FLOATS else "icmp_signed"
        return self.emit(compare, ">", self.code, self.like(other).code)

    def where(self, condition: Value, other: Any) -> Value:
        """As in torch: this value if the condition holds, or else the other."""
        return self.emit("select", condition.code, self.code, self.like(other).code)

    def spread(self) -> Value:
        """A number, in every lane of a vector."""
        number = self.code
        if number.type == INDEX:
            number = self.builder.sitofp(number, FLOATS.element)
        first = self.builder.insert_element(FLOATS(None), number, INDEX(0))
        return self.emit("shuffle_vector", first, first, INTS(None))

    def sum(self) -> Value:
        """Of a vector's lanes, in every lane."""
        total = self
        distance = LANES // 2
        while distance:
            partners = INTS([lane ^ distance for lane in range(LANES)])
            total += self.emit("shuffle_vector", total.code, total.code, partners)
            distance //= 2
        return total


class Variable:
    """A value that a loop carries from one turn to the next."""

    def __init__(self, first: Value) -> None:
        self.builder = first.builder
        self.slot = cgutils.alloca_once_value(first.builder, first.code)

    def get(self) -> Value:
        return Value(self.builder, self.builder.load(self.slot))

    def set(self, value: Value) -> None:
        self.builder.store(value.code, self.slot)


class Array:
    """A contiguous array of indices, fp32 or bf16. numba has no bf16, so that comes as its bits."""

    def __init__(self, context: Any, builder: Any, kind: Any, code: Any) -> None:
        array = context.make_array(kind)(context, builder, code)
        self.builder = builder
        self.data = array.data
        self.shape = [Value(builder, size) for size in cgutils.unpack_tuple(builder, array.shape)]
        self.held = {"int64": INDEX, "float32": FLOATS, "uint16": SHORTS}[kind.dtype.name]

    def address(self, index: Any, kind: Any) -> Any:
        offset = self.shape[0].like(0)
        places = index if isinstance(index, tuple) else [index]
        for size, place in zip(self.shape, places, strict=True):
            offset = offset * size + place
        return self.builder.bitcast(self.builder.gep(self.data, [offset.code]), kind.as_pointer())

    def __getitem__(self, index: Any) -> Value:
        builder = self.builder
        code = builder.load(self.address(index, self.held), align=2)
        if self.held == SHORTS:
            code = builder.bitcast(builder.shl(builder.zext(code, INTS), INTS(16)), FLOATS)
        return Value(builder, code)

    def __setitem__(self, index: Any, value: Value) -> None:
        builder = self.builder
        code = value.code
        if self.held == SHORTS:
            rounded = builder.add(builder.bitcast(code, INTS), INTS(0x8000))
            code = builder.trunc(builder.lshr(rounded, INTS(16)), SHORTS)
        builder.store(code, self.address(index, self.held), align=2)

    def prefetch(self, *index: Any) -> None:
        """Start to bring these numbers into the cache."""
        byte = ir.IntType(8)
        hint = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [byte.as_pointer(), hint, hint, hint])
        fetch = cgutils.get_or_insert_function(self.builder.module, kind, "llvm.prefetch.p0i8")
        self.builder.call(fetch, [self.address(index, byte), hint(0), hint(3), hint(1)])

    def spread(self, *index: Any) -> Value:
        """One fp32, or two neighbours in bf16, in every lane."""
        number = self.builder.load(self.address(index, FLOATS.element), align=2)
        return Value(self.builder, number).spread()


def add_pair_products(total: Value, left: Value, right: Value) -> Value:
    """Each lane of `left` and of `right` holds two bf16 numbers.

    It is assembly, since LLVM's own name for this differs by version.
    """
    binding.initialize_native_asmparser()
    kind = ir.FunctionType(FLOATS, [FLOATS] * 3)
    operands = [total.code, left.code, right.code]
    return total.emit("asm", kind, "vdpbf16ps $3, $2, $0", "=v,0,v,v", operands, False)


def rational_tanh(x: Value) -> Value:
    """A minimax fit, within 2e-7 before rounding."""
    x = x.like(7.9).where(x > 7.9, x)
    x = x.like(-7.9).where(x.like(-7.9) > x, x)
    square = x * x
    above = 0.129336973 + square * (0.00295969509 + square * 1.15237236e-05)
    below = 0.0238508929 + square * (0.000239903459 + square * 2.49003256e-07)
    return x * (1 + square * above) / (1 + square * (0.462669364 + square * below))


def loop(stop: Value, step: int = 1, start: Value | int = 0) -> Iterator[Value]:
    first = stop.like(start).code
    with cgutils.for_range_slice(stop.builder, first, stop.code, INDEX(step)) as (index, _):
        yield Value(stop.builder, index)


def as_array(given: Any) -> np.ndarray:
    if isinstance(given, Tensor):
        if given.dtype == torch.bfloat16:
            given = given.view(torch.uint16)
        given = given.numpy(force=True)
    return np.ascontiguousarray(given)


def compiled(function: Callable[..., None]) -> Callable[..., None]:
    """Takes tensors and arrays, and writes into some of them. No index is checked."""

    def generate(context: Any, builder: Any, signature: Any, codes: Any) -> Any:
        arrays = zip(signature.args[0], cgutils.unpack_tuple(builder, codes[0]), strict=True)
        function(*(Array(context, builder, *array) for array in arrays))
        return context.get_dummy_value()

    body = intrinsic(lambda _, arrays: (numba.none(arrays), generate))
    machine_code = numba.njit(lambda arrays: body(arrays), nogil=True, no_cfunc_wrapper=True)
    return lambda *arguments: machine_code(tuple(map(as_array, arguments)))
