"""PyTorch's elementwise operators. Parameters have PyTorch's names."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from ..errors import TraceError
from . import scalar
from .array import Array, Index, Operand, broadcast_shape, convert, element, generate, promote
from .number import example, pinned
from .scalar import Scalar, compare, maximum, minimum, select

Rule = Callable[..., Scalar]
Operator = Callable[..., Array]

# Arithmetic on these is done in a wider type, and its result is converted back.
_WORKING_DTYPES = {
    torch.bool: torch.int64,
    torch.uint8: torch.int64,
    torch.float16: torch.float32,
    torch.bfloat16: torch.float32,
}


def _map(
    rule: Rule, operands: tuple[Operand, ...], working: torch.dtype, result: torch.dtype
) -> Array:
    shape = broadcast_shape(operands)

    def at(index: Index) -> Scalar:
        return scalar.cast(rule(*(element(x, shape, index, working) for x in operands)), result)

    return generate(result, shape, at)


def arithmetic(rule: Rule, *operands: Operand) -> Array:
    dtype = promote(*operands)
    return _map(rule, operands, _WORKING_DTYPES.get(dtype, dtype), dtype)


def _real(rule: Rule, *operands: Operand) -> Array:
    dtype = promote(*operands, 0.0)
    return _map(rule, operands, _WORKING_DTYPES.get(dtype, dtype), dtype)


def _logical(rule: Rule, *operands: Operand) -> Array:
    return _map(rule, operands, torch.bool, torch.bool)


def _bitwise(rule: Rule, *operands: Operand) -> Array:
    dtype = _integer_dtype(*operands)
    return _map(rule, operands, dtype, dtype)


def _shift(rule: Rule, value: Operand, amount: Operand) -> Array:
    _integer_dtype(value, amount)
    return arithmetic(rule, value, pinned(amount))


def _division(rule: Rule, dividend: Operand, divisor: Operand) -> Array:
    exact = not promote(dividend, divisor).is_floating_point
    return arithmetic(rule, dividend, pinned(divisor) if exact else divisor)


def _test(rule: Rule, *operands: Operand) -> Array:
    dtype = promote(*operands)
    if not dtype.is_floating_point:
        return _map(rule, operands, torch.int64, torch.bool)
    rounded = tuple(convert(operand, dtype) for operand in operands)
    return _map(rule, rounded, _WORKING_DTYPES.get(dtype, dtype), torch.bool)


def _integer_dtype(*operands: Operand) -> torch.dtype:
    dtype = promote(*operands)
    if dtype.is_floating_point:
        raise TraceError(
            "&, |, ^, ~ and shifts need booleans or integers, but got a float; "
            "put each comparison in parentheses, as in (a < b) & (c < d)"
        )
    return dtype


def _unary(kind: Operator, rule: Rule) -> Operator:
    return lambda input: kind(rule, input)


def _binary(kind: Operator, rule: Rule) -> Operator:
    return lambda input, other: kind(rule, input, other)


def _math(name: str) -> Rule:
    return functools.partial(scalar.apply, f"math.{name}")


def _rounding(name: str) -> Operator:
    return _unary(arithmetic, lambda x: _math(name)(x) if x.is_float else x)


def _with_alpha(rule: Rule) -> Operator:
    def op(input: Operand, other: Operand, *, alpha: Operand | None = None) -> Array:
        if alpha is None:
            return arithmetic(rule, input, other)
        return arithmetic(lambda x, y, factor: rule(x, y * factor), input, other, alpha)

    return op


def _div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Array:
    if rounding_mode is None:
        return _real(operator.truediv, input, other)
    rules = {"floor": operator.floordiv, "trunc": scalar.truncated_quotient}
    return _division(rules[rounding_mode], input, other)


def _literal_power(x: Scalar, exponent: int) -> Scalar:
    if exponent < 2:
        return x if exponent else x.like(1)
    even = _literal_power(x * x, exponent // 2)
    return even * x if exponent % 2 else even


def _integer_power(x: Scalar, exponent: Scalar) -> Scalar:
    result = x.like(1)
    vanishes = (exponent < 0) & compare("ne", abs(x), 1)
    for bit in range((exponent.high if exponent.low >= 0 else 2**63 - 1).bit_length()):
        result = select(compare("ne", (exponent >> bit) & 1, 0), result * x, result)
        x = x * x
    return select(vanishes, x.like(0), result)


def _pow(input: Operand, exponent: Operand) -> Array:
    is_real = promote(input, exponent).is_floating_point
    if isinstance(example(exponent), int | torch.SymInt):
        exponent = pinned(exponent)
    if isinstance(exponent, int | float) and exponent in range(65):
        count = int(exponent)
        return arithmetic(lambda x, _: _literal_power(x, count), input, exponent)
    if isinstance(input, int | float) and input == 2:
        rule = _math("exp2") if is_real else lambda n: n.like(1) << n
        return arithmetic(lambda _, n: rule(n), input, exponent)
    return arithmetic(_math("powf") if is_real else _integer_power, input, exponent)


def _limit(extreme: Rule, within: str) -> Rule:
    """On the bound itself, the whole gradient goes to the value."""

    def rule(x: Scalar, bound: Scalar) -> Scalar:
        limited = extreme(x, bound)
        return select(compare(within, x, bound), x, limited) if x.is_float else limited

    return rule


def _relu(x: Scalar) -> Scalar:
    return select(x <= 0, x.like(0), x) if x.is_float else maximum(x, 0)


def _clamp(input: Operand, min: Operand | None = None, max: Operand | None = None) -> Array:
    if min is not None:
        input = arithmetic(_limit(maximum, "ge"), input, min)
    if max is not None:
        input = arithmetic(_limit(minimum, "le"), input, max)
    return convert(input, promote(input))


def where(condition: Operand, input: Operand, other: Operand) -> Array:
    if promote(condition) != torch.bool:
        raise TraceError(f"the condition has dtype {promote(condition)}; compare it with something")
    dtype, shape = promote(input, other), broadcast_shape([condition, input, other])

    def at(index: Index) -> Scalar:
        choices = (element(choice, shape, index, dtype) for choice in (input, other))
        return select(element(condition, shape, index, torch.bool), *choices)

    return generate(dtype, shape, at)


def _sign(x: Scalar) -> Scalar:
    return select(x > 0, x.like(1), select(x < 0, x.like(-1), 0))


def _sigmoid(x: Scalar) -> Scalar:
    return x.like(1) / (_math("exp")(-x) + 1)


def _softplus(x: Scalar, beta: Scalar, threshold: Scalar) -> Scalar:
    return select(x * beta > threshold, x, _math("log1p")(_math("exp")(x * beta)) / beta)


def _gelu(input: Operand, approximate: str = "none") -> Array:
    rules: dict[str, Rule] = {
        "none": lambda x: _math("erf")(x * math.sqrt(0.5)),
        "tanh": lambda x: _math("tanh")((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)),
    }
    return _real(lambda x: x * 0.5 * (rules[approximate](x) + 1), input)


def _activation(rule: Rule, **defaults: float) -> Operator:
    """A function of torch.nn.functional, whose parameters follow the input in order."""

    def op(input: Operand, *args: Operand, inplace: bool = False, **kwargs: Operand) -> Array:
        if inplace:
            raise TraceError("inplace=True is not supported; use the result instead")
        parameters = defaults | dict(zip(defaults, args, strict=False)) | kwargs
        return arithmetic(rule, input, *parameters.values())

    return op


_REAL_FUNCTIONS = (
    "exp exp2 expm1 log log2 log10 log1p sqrt rsqrt sin cos tan asin acos atan sinh cosh tanh erf"
)

# Each key lists the names of one operator.
OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: _unary(_real, _math(name)) for name in _REAL_FUNCTIONS.split()},
    **{
        f"{name} __{name}__ {long_name}": _binary(_test, functools.partial(compare, name))
        for name, long_name in [
            ("eq", ""), ("ne", "not_equal"), ("lt", "less"), ("le", "less_equal"),
            ("gt", "greater"), ("ge", "greater_equal"),
        ]
    },
    "add __add__": _with_alpha(operator.add),
    "sub subtract __sub__": _with_alpha(operator.sub),
    "mul multiply __mul__": _binary(arithmetic, operator.mul),
    "div divide true_divide __truediv__ __div__": _div,
    "floor_divide __floordiv__": _binary(_division, operator.floordiv),
    "remainder __mod__": _binary(_division, operator.mod),
    "fmod": _binary(_division, scalar.truncated_remainder),
    "pow __pow__": _pow,
    "square": _unary(arithmetic, lambda x: x * x),
    "reciprocal": _unary(_real, lambda x: x.like(1) / x),
    "neg negative __neg__": _unary(arithmetic, operator.neg),
    "abs absolute __abs__": _unary(arithmetic, abs),
    "sign sgn": _unary(arithmetic, _sign),
    "floor": _rounding("floor"),
    "ceil": _rounding("ceil"),
    "trunc": _rounding("trunc"),
    "round": _rounding("roundeven"),
    "minimum": _binary(arithmetic, minimum),
    "maximum": _binary(arithmetic, maximum),
    "clamp clip": _clamp,
    "clamp_min": lambda input, min: _clamp(input, min=min),
    "clamp_max": lambda input, max: _clamp(input, max=max),
    "lerp": lambda input, end, weight: _real(lambda x, y, t: x + t * (y - x), input, end, weight),
    "atan2": _binary(_real, _math("atan2")),
    "bitwise_and __and__": _binary(_bitwise, operator.and_),
    "bitwise_or __or__": _binary(_bitwise, operator.or_),
    "bitwise_xor __xor__": _binary(_bitwise, operator.xor),
    "bitwise_not __invert__": _unary(_bitwise, operator.invert),
    "bitwise_left_shift __lshift__": _binary(_shift, operator.lshift),
    "bitwise_right_shift __rshift__": _binary(_shift, operator.rshift),
    "logical_and": _binary(_logical, operator.and_),
    "logical_or": _binary(_logical, operator.or_),
    "logical_xor": _binary(_logical, operator.xor),
    "logical_not": _unary(_logical, operator.invert),
    "isnan": _unary(_test, lambda x: compare("ne", x, x)),
    "isinf": lambda input: _test(lambda x, top: compare("eq", abs(x), top), input, math.inf),
    "isfinite": lambda input: _test(lambda x, top: abs(x) < top, input, math.inf),
    "where": where,
    "masked_fill": lambda input, mask, value: where(mask, convert(value, input.dtype), input),
    "sigmoid expit": _unary(_real, _sigmoid),
    "relu": _activation(_relu),
    "silu": _activation(lambda x: x * _sigmoid(x)),
    "leaky_relu": _activation(lambda x, slope: select(x > 0, x, x * slope), negative_slope=0.01),
    "elu": _activation(lambda x, a: select(x > 0, x, a * _math("expm1")(x)), alpha=1.0),
    "softplus": _activation(_softplus, beta=1.0, threshold=20.0),
    "logsigmoid": _activation(lambda x: minimum(x, 0) - _math("log1p")(_math("exp")(-abs(x)))),
    "gelu": _gelu,
}  # fmt: skip
