"""How a call gets past autograd, PyTorch's dispatcher and `torch.compile`, and whether it may."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import torch
from torch._compile import _disable_dynamo
from torch.autograd import forward_ad

_P = ParamSpec("_P")
_T = TypeVar("_T")


def needs_gradient(arguments: Sequence[Any]) -> bool:
    """Whether autograd must record the call. Raises for a forward-mode derivative."""
    if forward_ad._current_level >= 0:
        tensors = (argument for argument in arguments if isinstance(argument, torch.Tensor))
        if any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors):  # type: ignore[no-untyped-call]
            raise NotImplementedError("flashmsa has no forward-mode derivative; detach its inputs")
    if torch.is_grad_enabled():
        for argument in arguments:
            if getattr(argument, "requires_grad", False):
                return True
    return False


def is_intercepted() -> bool:
    """Whether something watches operators: fake tensors, a tracer, selective checkpointing."""
    return torch._C._len_torch_dispatch_stack() > 0


def is_transformed(arguments: Sequence[Any]) -> bool:
    """Whether a transform of `torch.func` has wrapped one of the arguments."""
    return torch._C._are_functorch_transforms_active() and any(
        isinstance(x, torch.Tensor) and torch._C._functorch.is_functorch_wrapped_tensor(x)
        for x in arguments
    )


def between_graphs(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Keeps `torch.compile` out of a function, without importing Dynamo for eager calls."""
    untraced = _disable_dynamo(function)

    @functools.wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        return (untraced if "torch._dynamo" in sys.modules else function)(*args, **kwargs)

    return call
