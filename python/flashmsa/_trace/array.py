"""Tensors during a trace: a shape, and a rule that writes the code for any one element.

Nothing is materialised. `table[b]` is a rule that waits for the remaining indices, and a sum
over a row asks that rule for each element in turn.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch

from .._ir import ELEMENT_TYPES, Type, Value
from ..errors import TraceError
from . import scalar
from .context import current
from .number import Number, example
from .replay import Variable
from .scalar import Scalar

MAX_RANK = 8

_NUMBER_DTYPES = [
    (bool, torch.bool),
    (int | torch.SymInt, torch.int64),
    (float | torch.SymFloat, torch.float32),
]

Size: TypeAlias = Any  # an int, or a Number that holds one
Index: TypeAlias = tuple[Scalar, ...]


class TableDeviceError(ValueError):
    """A captured tensor is not where the kernel runs."""


@dataclasses.dataclass(frozen=True, eq=False)
class Array:
    dtype: torch.dtype
    shape: tuple[Size, ...]
    at: Callable[[Index], Scalar]
    # If no position went into it: records how a replay computes the real tensor.
    record: Callable[[], Variable] | None = None

    @property
    def rank(self) -> int:
        return len(self.shape)


Operand: TypeAlias = Array | Number | bool | int | float


def of_scalar(value: Scalar) -> Array:
    return Array(value.dtype, (), lambda index: value)


def generate(dtype: torch.dtype, shape: Sequence[Size], at: Callable[[Index], Scalar]) -> Array:
    """An array from its rule. A lone element is written now, so long chains do not recurse."""
    check_dtype(dtype)
    return Array(dtype, tuple(shape), functools.cache(at)) if shape else of_scalar(at(()))


def table(variable: Variable) -> Array:
    """A captured tensor. It becomes an argument of the function once an element is read."""
    tensor, replay = variable.value, current().replay
    replay.require("type({}) is {}", variable, type(tensor))
    replay.require("{}.dtype is {}", variable, tensor.dtype)
    replay.require("{}.ndim == {}", variable, tensor.ndim)
    shape = [Number(replay.read("{}.shape[{}]", variable, axis)) for axis in range(tensor.ndim)]
    dtype = tensor.dtype  # Only the variable may hold the tensor, since it lets go.

    def at(index: Index) -> Scalar:
        argument = table_argument(variable)
        if argument.type.shape is None:
            return scalar.named(argument.name, dtype)
        indices = ", ".join(map(scalar.to_index, index))
        op = f"tensor.extract {argument.name}[{indices}] : {argument.type}"
        return scalar.emit(op, dtype)

    return Array(dtype, tuple(shape), at, lambda: variable)


def table_argument(variable: Variable) -> Value:
    """The argument for a captured tensor. One with no axes on the CPU is passed as a scalar."""
    tensor, trace = variable.value, current()
    check_dtype(tensor.dtype)
    if tensor.ndim > MAX_RANK:
        raise TraceError(f"a captured tensor has {tensor.ndim} axes; the limit is {MAX_RANK}")
    trace.replay.require("{}.device == {}", variable, tensor.device)
    if tensor.ndim == 0 and tensor.is_cpu:
        return trace.argument(variable, Type(tensor.dtype))
    if tensor.device != trace.device:
        raise TableDeviceError(
            f"the mask or score function reads a tensor of shape {list(tensor.shape)} on "
            f"{tensor.device}, but q is on {trace.device}; move it there before the call"
        )
    return trace.argument(variable, Type(tensor.dtype, (None,) * tensor.ndim))


def check_dtype(dtype: torch.dtype) -> None:
    dtypes = [dtype for dtype in ELEMENT_TYPES if dtype.itemsize > 1 or not dtype.is_floating_point]
    if dtype not in dtypes:
        supported = ", ".join(str(dtype).removeprefix("torch.") for dtype in dtypes)
        raise TraceError(f"{dtype} is not supported; convert the tensor to one of {supported}")


def dtype_of(operand: Operand) -> torch.dtype:
    if isinstance(operand, Array):
        return operand.dtype
    value = example(operand)
    for kind, dtype in _NUMBER_DTYPES:
        if isinstance(value, kind):
            return dtype
    raise TraceError(f"expected a tensor or a number, but got {type(value).__name__}")


def promote(*operands: Operand) -> torch.dtype:
    """PyTorch's rule: rows outrank single elements, which outrank numbers of the same kind."""

    def tier(operand: Operand) -> int:
        return 2 if not isinstance(operand, Array) else 0 if operand.rank else 1

    def kind(dtype: torch.dtype) -> int:
        return 2 if dtype.is_floating_point else int(dtype != torch.bool)

    result = torch.bool
    for level in range(3):
        dtypes = [dtype_of(operand) for operand in operands if tier(operand) == level]
        common = functools.reduce(torch.promote_types, dtypes, torch.bool)
        if kind(common) > kind(result):
            result = common
    return result


def broadcast_shape(operands: Sequence[Operand]) -> tuple[Size, ...]:
    shapes = [operand.shape for operand in operands if isinstance(operand, Array)]
    result: list[Size] = []
    for axis in range(-max(map(len, shapes), default=0), 0):
        size, *others = [shape[axis] for shape in shapes if len(shape) >= -axis]
        for other in others:
            if size == other or other == 1:
                continue
            if size != 1:
                raise TraceError(f"sizes {example(size)} and {example(other)} do not broadcast")
            size = other
        result.append(size)
    return tuple(result)


def element(operand: Operand, shape: Sequence[Size], index: Index, dtype: torch.dtype) -> Scalar:
    """An element of `operand` when it is broadcast to `shape` and converted to `dtype`."""
    if not isinstance(operand, Array):
        return scalar.from_number(operand, dtype)
    skipped = len(shape) - operand.rank
    own = tuple(
        position if size is full or size == full else position.like(0)
        for position, size, full in zip(
            index[skipped:], operand.shape, shape[skipped:], strict=True
        )
    )
    return scalar.cast(operand.at(own), dtype)


def convert(operand: Operand, dtype: torch.dtype) -> Array:
    shape = broadcast_shape([operand])
    return generate(dtype, shape, lambda index: element(operand, shape, index, dtype))


def axis_of(dim: Size, rank: int) -> int:
    axis, count = dim.__index__(), max(rank, 1)
    if not -count <= axis < count:
        raise TraceError(f"dim {axis} is out of range for a tensor with {rank} axes")
    return int(axis % count)
