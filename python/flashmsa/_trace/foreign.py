"""Extensions of PyTorch that FlexAttention's users define, and the operators that they equal."""

from collections.abc import Callable
from typing import Any

import torch

# attn-gym's tanh for soft capping, as an operator and as the autograd function around that.
_EQUIVALENTS: dict[str, Callable[..., Any]] = {
    "approx::tanh": torch.tanh,
    "attn_gym.mods.softcapping._TanhApprox.apply": torch.tanh,
}


def equivalent(function: Any) -> Callable[..., Any] | None:
    if isinstance(function, torch._ops.OpOverload):
        function = function.overloadpacket
    if isinstance(function, torch._ops.OpOverloadPacket):
        return _EQUIVALENTS.get(function._qualified_op_name)
    owner = getattr(function, "__self__", None)
    if isinstance(owner, type):
        return _EQUIVALENTS.get(f"{owner.__module__}.{owner.__qualname__}.{function.__name__}")
    return None
