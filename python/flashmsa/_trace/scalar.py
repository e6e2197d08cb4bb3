"""Scalars of the program being written, with PyTorch's arithmetic on them."""

import ctypes
import dataclasses
import struct
from collections.abc import Callable
from typing import TypeAlias

import torch

from .._ir import Type
from .context import current
from .number import Number

Bounds: TypeAlias = tuple[int, int]
Like: TypeAlias = "Scalar | bool | int | float"

_FLOAT_PREDICATES = {"eq": "oeq", "ne": "une", "lt": "olt", "le": "ole", "gt": "ogt", "ge": "oge"}


def limits(dtype: torch.dtype) -> Bounds:
    if dtype == torch.bool or dtype.is_floating_point:
        return 0, 1
    return torch.iinfo(dtype).min, torch.iinfo(dtype).max


@dataclasses.dataclass(frozen=True, eq=False)
class Scalar:
    """An SSA value. A Python number beside it in an operation takes its dtype.

    The bounds of an integer serve only to leave out corrections for negative values.
    """

    name: str
    dtype: torch.dtype
    low: int
    high: int
    index: str | None = None  # the same value, of type `index`

    @property
    def type(self) -> Type:
        return Type(self.dtype)

    @property
    def is_float(self) -> bool:
        return self.dtype.is_floating_point

    def like(self, other: Like) -> "Scalar":
        return other if isinstance(other, Scalar) else constant(other, self.dtype)

    def __add__(self, other: Like) -> "Scalar":
        return _monotonic("addi", "addf", int.__add__, self, self.like(other))

    def __sub__(self, other: Like) -> "Scalar":
        return _monotonic("subi", "subf", int.__sub__, self, self.like(other))

    def __mul__(self, other: Like) -> "Scalar":
        return _monotonic("muli", "mulf", int.__mul__, self, self.like(other))

    def __truediv__(self, other: Like) -> "Scalar":
        return apply("arith.divf", self, self.like(other))

    def __neg__(self) -> "Scalar":
        return apply("arith.negf", self) if self.is_float else self.like(0) - self

    def __abs__(self) -> "Scalar":
        if self.is_float:
            return apply("math.absf", self)
        return apply("math.absi", self, bounds=(0, max(-self.low, self.high)))

    def __floordiv__(self, other: Like) -> "Scalar":
        divisor = self.like(other)
        if self.is_float:
            return apply("math.roundeven", (self - self % divisor) / divisor)
        bounds = (min(self.low, 0), max(self.high, 0)) if divisor.low >= 0 else None
        return apply("arith.floordivsi", self, divisor, bounds=bounds)

    def __mod__(self, other: Like) -> "Scalar":
        divisor = self.like(other)
        rest = truncated_remainder(self, divisor)
        if self.is_float or divisor.low <= 0:
            wrong_sign = compare("ne", rest, 0) & ((rest < 0) ^ (divisor < 0))
            return select(wrong_sign, rest + divisor, rest)
        if self.low < 0:
            rest = select(rest < 0, rest + divisor, rest)
        return dataclasses.replace(rest, low=0, high=divisor.high - 1)

    def __and__(self, other: Like) -> "Scalar":
        highs = [x.high for x in (self, self.like(other)) if x.low >= 0]
        return apply(
            "arith.andi", self, self.like(other), bounds=(0, min(highs)) if highs else None
        )

    def __or__(self, other: Like) -> "Scalar":
        return apply("arith.ori", self, self.like(other))

    def __xor__(self, other: Like) -> "Scalar":
        return apply("arith.xori", self, self.like(other))

    def __invert__(self) -> "Scalar":
        return self ^ -1

    def __lshift__(self, other: Like) -> "Scalar":
        amount, width = self.like(other), 8 * self.dtype.itemsize
        if amount.low >= 0 and amount.high < width:
            return apply("arith.shli", self, amount)
        shifted = apply("arith.shli", self, amount & (width - 1))
        return select((amount >= 0) & (amount < width), shifted, 0)

    def __rshift__(self, other: Like) -> "Scalar":
        amount, width = self.like(other), 8 * self.dtype.itemsize
        if amount.low < 0 or amount.high >= width:
            amount = select((amount >= 0) & (amount < width), amount, width - 1)
        return apply("arith.shrsi", self, amount, bounds=(min(self.low, 0), max(self.high, 0)))

    def __lt__(self, other: Like) -> "Scalar":
        return compare("lt", self, other)

    def __le__(self, other: Like) -> "Scalar":
        return compare("le", self, other)

    def __gt__(self, other: Like) -> "Scalar":
        return compare("gt", self, other)

    def __ge__(self, other: Like) -> "Scalar":
        return compare("ge", self, other)


def named(name: str, dtype: torch.dtype, bounds: Bounds | None = None) -> Scalar:
    """Bounds that leave the range of `dtype` mean that the value may have wrapped around."""
    low, high = limits(dtype)
    if bounds and low <= bounds[0] and bounds[1] <= high:
        low, high = bounds
    return Scalar(name, dtype, low, high)


def emit(op: str, dtype: torch.dtype, bounds: Bounds | None = None) -> Scalar:
    return named(current().block.emit(op), dtype, bounds)


def apply(op: str, *operands: Scalar, bounds: Bounds | None = None) -> Scalar:
    """An op whose operands and result have one type."""
    names = ", ".join(operand.name for operand in operands)
    return emit(f"{op} {names} : {operands[0].type}", operands[0].dtype, bounds)


def constant(value: bool | int | float, dtype: torch.dtype) -> Scalar:
    if dtype == torch.bool:
        return emit(f"arith.constant {'true' if value else 'false'}", dtype)
    if dtype == torch.float64:
        return emit(f"arith.constant 0x{struct.pack('>d', value).hex()} : f64", dtype)
    if dtype.is_floating_point:
        bits = struct.pack(">f", ctypes.c_float(value).value).hex()
        return cast(emit(f"arith.constant 0x{bits} : f32", torch.float32), dtype)
    low, high = limits(dtype)
    wrapped = (int(value) - low) % (high - low + 1) + low
    return emit(f"arith.constant {wrapped} : {Type(dtype)}", dtype, (wrapped, wrapped))


def from_number(value: Number | bool | int | float, dtype: torch.dtype) -> Scalar:
    """A literal becomes a constant, and a captured number an argument of the function."""
    if not isinstance(value, Number):
        return constant(value, dtype)
    trace, variable = current(), value.variable
    if isinstance(variable.value, float | torch.SymFloat):
        passed = torch.float32
    elif isinstance(variable.value, torch.SymInt) and not variable.value.node.has_hint():
        passed = torch.int64  # It comes from the contents of a tensor.
    elif trace.replay.decide("-0x80000000 <= {} < 0x80000000", variable):
        passed = torch.int32  # which tells the compiler that sums and products cannot overflow
    else:
        passed = torch.int64
    argument = named(trace.argument(variable, Type(passed)).name, passed)
    region, trace.block = trace.block, trace.function.prologue
    converted = cast(argument, dtype)
    trace.block = region
    return converted


def from_index(name: str, bounds: Bounds) -> Scalar:
    value = emit(f"arith.index_cast {name} : index to i64", torch.int64, bounds)
    return dataclasses.replace(value, index=name)


def to_index(x: Scalar) -> str:
    if x.index:
        return x.index
    return current().block.emit(f"arith.index_cast {cast(x, torch.int64).name} : i64 to index")


def cast(x: Scalar, dtype: torch.dtype) -> Scalar:
    if x.dtype == dtype:
        return x
    if dtype == torch.bool:
        return compare("ne", x, 0)
    unsigned = x.dtype in (torch.bool, torch.uint8)
    widens = x.dtype == torch.bool or x.dtype.itemsize < dtype.itemsize
    if x.is_float != dtype.is_floating_point:
        if dtype == torch.uint8:
            return cast(cast(x, torch.int64), dtype)
        op = "fptosi" if x.is_float else "uitofp" if unsigned else "sitofp"
    elif widens:
        op = "extf" if x.is_float else "extui" if unsigned else "extsi"
    elif x.dtype.itemsize > dtype.itemsize:
        op = "truncf" if x.is_float else "trunci"
    else:
        return cast(cast(x, torch.float32), dtype) if x.is_float else named(x.name, dtype)
    bounds = None if x.is_float else (x.low, x.high)
    return emit(f"arith.{op} {x.name} : {x.type} to {Type(dtype)}", dtype, bounds)


def compare(predicate: str, x: Scalar, y: Like) -> Scalar:
    if x.is_float:
        op = f"arith.cmpf {_FLOAT_PREDICATES[predicate]}"
    else:
        op = f"arith.cmpi {predicate if predicate in ('eq', 'ne') else 's' + predicate}"
    return emit(f"{op}, {x.name}, {x.like(y).name} : {x.type}", torch.bool)


def select(condition: Scalar, x: Scalar, otherwise: Like) -> Scalar:
    y = x.like(otherwise)
    op = f"arith.select {condition.name}, {x.name}, {y.name} : {x.type}"
    return emit(op, x.dtype, (min(x.low, y.low), max(x.high, y.high)))


def minimum(x: Scalar, y: Like) -> Scalar:
    return _monotonic("minsi", "minimumf", min, x, x.like(y))


def maximum(x: Scalar, y: Like) -> Scalar:
    return _monotonic("maxsi", "maximumf", max, x, x.like(y))


def truncated_quotient(x: Scalar, y: Scalar) -> Scalar:
    return apply("math.trunc", x / y) if x.is_float else apply("arith.divsi", x, y)


def truncated_remainder(x: Scalar, y: Scalar) -> Scalar:
    return apply("arith.remf" if x.is_float else "arith.remsi", x, y)


def _monotonic(
    integer_op: str, float_op: str, function: Callable[[int, int], int], x: Scalar, y: Scalar
) -> Scalar:
    """An op whose extremes lie at the bounds of its operands."""
    if x.is_float:
        return apply(f"arith.{float_op}", x, y)
    corners = [function(a, b) for a in (x.low, x.high) for b in (y.low, y.high)]
    return apply(f"arith.{integer_op}", x, y, bounds=(min(corners), max(corners)))
