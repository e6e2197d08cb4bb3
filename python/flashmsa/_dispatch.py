"""Whether a call can go straight to its program, past autograd and PyTorch's dispatcher."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd import forward_ad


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
