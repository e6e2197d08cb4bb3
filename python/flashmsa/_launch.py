"""Runs a program on PyTorch's tensors, memory and streams."""

from __future__ import annotations

import functools
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.autograd import forward_ad

from . import _native

DATA_DTYPES = (torch.float16, torch.bfloat16, torch.float32)

Result = Tensor | tuple[Tensor, Tensor]


def check_data(name: str, tensor: object, device: torch.device | None = None) -> torch.device:
    """Checks a [batch, heads, length, dim] operand, and returns its device."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, but got {type(tensor).__name__}")
    if tensor.is_nested or tensor.layout != torch.strided:
        raise TypeError(f"{name} is sparse or nested; pass an ordinary strided tensor")
    if tensor.dtype not in DATA_DTYPES:
        raise TypeError(f"{name} has dtype {tensor.dtype}; use float16, bfloat16 or float32")
    if tensor.ndim != 4:
        shape = list(tensor.shape)
        raise ValueError(f"{name} has shape {shape}; make it [batch, heads, length, dim]")
    if device is not None and tensor.device != device:
        raise ValueError(f"{name} is on {tensor.device}, not {device}; use one device for all")
    return tensor.device


def run(program: _native.Program, arguments: tuple[Any, ...], dim: int, return_lse: bool) -> Result:
    """The output has the dtype, device and layout of the first argument, and `dim` columns."""
    if _may_be_differentiated(arguments):
        result: Result = _NoGradient.apply(program, dim, return_lse, *arguments)  # type: ignore[no-untyped-call]
        return result
    return _launch(program, arguments, dim, return_lse)


def _may_be_differentiated(arguments: tuple[Any, ...]) -> bool:
    if torch.is_grad_enabled():
        for argument in arguments:
            if getattr(argument, "requires_grad", False):
                return True
    return forward_ad._current_level >= 0


def _launch(
    program: _native.Program, arguments: tuple[Any, ...], dim: int, return_lse: bool
) -> Result:
    first = arguments[0]
    stream = None
    if first.is_cuda:
        index = first.get_device()
        if index != torch._C._cuda_getDevice():
            with torch.cuda.device(index):
                return _launch(program, arguments, dim, return_lse)
        stream = torch._C._cuda_getCurrentRawStream(index)

    shape = first.shape
    out = torch.empty_like(first) if shape[3] == dim else _empty_with_dim(first, dim)
    if not return_lse:
        _native.launch(program, (*arguments, out), _allocate_workspace, stream)
        return out
    lse = first.new_empty(shape[:3], dtype=torch.float32)
    _native.launch(program, (*arguments, out, lse), _allocate_workspace, stream)
    return out, lse


def _empty_with_dim(like: Tensor, dim: int) -> Tensor:
    """A dense tensor whose axes lie in memory in the order of those of `like`."""
    *shape, own_dim = like.shape
    layout = _axis_order(like.stride(), own_dim)
    return torch.empty_permuted([*shape, dim], layout, dtype=like.dtype, device=like.device)


@functools.lru_cache(maxsize=256)
def _axis_order(strides: tuple[int, ...], dim: int) -> tuple[int, ...]:
    """Outermost first. Expanded axes go outside, and the last axis inside where it is free to."""
    order = sorted(range(3), key=lambda axis: (strides[axis] != 0, -strides[axis]))
    outer = [axis for axis in order if dim == 1 or not 0 < strides[axis] < strides[3]]
    return (*outer, 3, *order[len(outer) :])


def _allocate_workspace(like: Tensor, size: int) -> Tensor:
    # PyTorch aligns allocations to 64 bytes at least, and reuses one only in stream order.
    return like.new_empty(size, dtype=torch.uint8)


class _NoGradient(torch.autograd.Function):
    """Makes differentiating a result an error, where it would otherwise give nothing."""

    @staticmethod
    def forward(
        ctx: Any, program: _native.Program, dim: int, return_lse: bool, *arguments: Any
    ) -> Result:
        return _launch(program, arguments, dim, return_lse)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> NoReturn:
        raise NotImplementedError(
            "flashmsa has no backward pass; call it under torch.no_grad(), or detach its result"
        )

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> NoReturn:
        raise NotImplementedError("flashmsa has no forward-mode derivative; detach its inputs")
