"""What `flashmsa.masks` needs from a trace."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ..errors import TraceError
from . import scalar
from .array import Array, element, of_scalar, table_argument
from .context import current
from .number import pinned
from .scalar import Scalar
from .tensor import Traced, unwrap

# These divide, so they are compiled in.
_DIVISORS = frozenset(["step", "size", "count"])


def _position(value: Any) -> Scalar:
    operand = unwrap(value)
    if isinstance(operand, Array) and operand.rank:
        raise TraceError("a named mask takes single positions, but got a row of them")
    return element(operand, (), (), torch.int64)


def _alignment() -> Scalar:
    """kv_length − q_length, which puts the last query on the last key."""
    trace = current()
    emit = trace.function.prologue.emit
    axis = emit("arith.constant 2 : index")
    keys, queries = (
        emit(f"tensor.dim {x.name}, {axis} : {x.type}") for x in (trace.key, trace.query)
    )
    return scalar.from_index(emit(f"arith.subi {keys}, {queries} : index"), (-(2**31), 2**31))


def named_mask(
    op: str, query: torch.Tensor, key: torch.Tensor, table: Any = None, **parameters: Any
) -> torch.Tensor:
    """Applies one of the dialect's mask ops."""
    row = _position(query) - _alignment() if current().aligned else _position(query)
    text, types = f"flashmsa.{op} {scalar.to_index(row)}, {scalar.to_index(_position(key))}", ""
    if table is not None:
        argument = table_argument(unwrap(table).record())
        text, types = f"{text}, {argument.name}", f" : {argument.type}"
    for name, value in parameters.items():
        spelling = pinned(value) if name in _DIVISORS else scalar.to_index(_position(value))
        text += f" {name} {spelling}"
    return Traced.of(of_scalar(scalar.emit(text + types, torch.bool)))


@contextlib.contextmanager
def aligned(query: torch.Tensor) -> Iterator[torch.Tensor]:
    """Gives the query's position among the keys, which named masks then take as it is."""
    trace = current()
    before, trace.aligned = trace.aligned, True
    try:
        yield query if before else Traced.of(of_scalar(_position(query) + _alignment()))
    finally:
        trace.aligned = before


def read_clamped(table: torch.Tensor, *indices: torch.Tensor) -> torch.Tensor:
    """Reads an element as the dialect does: a negative index means the first."""
    return Traced.of(of_scalar(unwrap(table).at(tuple(map(_position, indices)))))


def on_each_call(function: Callable[[Any, torch.device], torch.Tensor], argument: Any) -> Any:
    """Derives a table from `argument`, for the device of the attention, before each launch."""
    trace = current()
    if trace.capture is None:
        return function(argument, trace.device)
    return trace.capture(trace.replay.call(function, [argument, trace.device], {}))
