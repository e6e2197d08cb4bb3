"""Where a score function stops a gradient, or replaces it with its own.

The dialect can do neither. So a trace notes what flows into such a step, and the backward pass
refuses the gradients that would be wrong.
"""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn, Self

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .._variant import STOPPED_GRADIENT
from .array import Array, Index, generate, table_argument
from .context import current
from .scalar import Scalar


class Modes(NamedTuple):
    """`torch.no_grad` turns off the first, and the `forward` of an autograd function both."""

    backward: bool
    forward: bool

    @classmethod
    def now(cls) -> Self:
        return cls(torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled())

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        with torch.set_grad_enabled(self.backward), forward_ad._set_fwd_grad_enabled(self.forward):
            yield


def in_no_grad() -> bool:
    return current().needs_history and not torch.is_grad_enabled()


def in_autograd_function() -> bool:
    trace = current()
    return trace.needs_history and trace.has_forward_mode and not Modes.now().forward


def detach(input: Array) -> Array:
    def at(index: Index) -> Scalar:
        value, trace = input.at(index), current()
        if value.is_float:
            trace.detached |= trace.block.inputs_of(value.name)
        return value

    return generate(input.dtype, input.shape, at)


class _Link(torch.autograd.Function):
    """A real tensor that needs a gradient whenever its stand-in does."""

    @staticmethod
    def forward(ctx: Any, stand_in: Tensor) -> Tensor:
        return torch.zeros((), device="cpu")

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> NoReturn:
        raise NotImplementedError(STOPPED_GRADIENT)


def note_history(stand_in: Tensor) -> None:
    """For the result of an autograd function, whose real inputs the kernel may never read."""
    trace = current()
    with torch._C.DisableTorchFunctionSubclass():
        if not stand_in.requires_grad:
            return
        with torch.enable_grad():
            link = _Link.apply(stand_in)  # type: ignore[no-untyped-call]
    name = table_argument(trace.replay.constant(link)).name
    trace.score_inputs.add(name)
    trace.detached.add(name)
