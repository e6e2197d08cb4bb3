"""Captured Python numbers, whose values stay out of the compiled program."""

from collections.abc import Callable
from typing import Any

import torch

from .context import current
from .replay import StandIn, Variable, is_replayable

# What stands for an int or a float while PyTorch traces with dynamic shapes.
SYMBOLIC_TYPES = (torch.SymInt, torch.SymFloat)
NUMBER_TYPES = (int, float, *SYMBOLIC_TYPES)

_ARITHMETIC = {
    "add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**",
    "lshift": "<<", "rshift": ">>", "and": "&", "or": "|", "xor": "^",
}  # fmt: skip
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_UNARY = {"neg": "-{}", "pos": "+{}", "invert": "~{}", "abs": "abs({})"}


def replay_operators(
    cls: type, accepts: Callable[[Any], bool], wrap: Callable[[Variable], Any]
) -> None:
    """Gives `cls` Python's operators as steps of the replay, for operands that it `accepts`."""

    def operator(template: str) -> Callable[..., Any]:
        def method(self: StandIn, *others: Any) -> Any:
            if not all(map(accepts, others)):
                return NotImplemented
            return wrap(current().replay.read(template, self, *others))

        return method

    for name, symbol in (_ARITHMETIC | _COMPARISONS).items():
        setattr(cls, f"__{name}__", operator(f"{{0}} {symbol} {{1}}"))
    for name, symbol in _ARITHMETIC.items():
        setattr(cls, f"__r{name}__", operator(f"{{1}} {symbol} {{0}}"))
    for name, template in _UNARY.items():
        setattr(cls, f"__{name}__", operator(template))


class Number(StandIn):
    """An int or a float. Using it where Python needs a real one limits the trace to its value."""

    __slots__ = ("variable",)

    def __init__(self, variable: Variable) -> None:
        self.variable = variable

    def __variable__(self) -> Variable:
        return self.variable

    def __bool__(self) -> bool:
        return current().replay.decide("{}", self)

    def __index__(self) -> int:
        return int(pinned(self).__index__())

    def __float__(self) -> float:
        return float(pinned(self))

    def __hash__(self) -> int:
        return hash(pinned(self))

    def __repr__(self) -> str:
        return repr(pinned(self))

    def __format__(self, spec: str) -> str:
        return format(pinned(self), spec)

    @classmethod
    def __torch_function__(cls, *args: Any, **kwargs: Any) -> Any:
        # Its presence makes PyTorch accept a Number as the argument of a traced tensor's method.
        return NotImplemented


def number(variable: Variable) -> Number | bool:
    """The stand-in for an int or a float. A bool stands for itself."""
    replay = current().replay
    if type(variable.value) in (bool, torch.SymBool):
        return replay.decide("{}", variable)
    replay.require("type({}) is {}", variable, type(variable.value))
    return Number(variable)


def pinned(value: Any) -> Any:
    """The real value of a Number, which is thereby compiled in. Anything else is unchanged."""
    if not isinstance(value, Number):
        return value
    real = value.variable.value
    if isinstance(real, SYMBOLIC_TYPES):
        real = int(real) if isinstance(real, torch.SymInt) else float(real)
    current().replay.require("{} == {}", value, real)
    return real


def example(value: Any) -> Any:
    """The value that a Number has in this trace, to be used for its type or in a message."""
    return value.variable.value if isinstance(value, Number) else value


def compute(function: Callable[..., int], *operands: Any) -> Any:
    """Applies a pure function to values that may be Numbers, without pinning them."""
    if not any(isinstance(operand, Number) for operand in operands):
        return function(*operands)
    assert is_replayable(operands)
    return Number(current().replay.read("{}{}", function, operands))


replay_operators(Number, lambda other: type(other) in (Number, bool, int, float), number)
