"""Checks and converts the arguments that users pass."""

import numbers

import torch
from torch import Tensor

DATA_DTYPES = (torch.float16, torch.bfloat16, torch.float32)
MAX_HEAD_DIM = 256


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


def check_operands(q: Tensor, k: Tensor, v: Tensor) -> None:
    """Checks what selects a program. The program itself checks the other sizes."""
    device = check_data("q", q)
    for name, tensor in (("q", q), ("k", k), ("v", v)):
        check_data(name, tensor, device)
        if tensor.dtype != q.dtype:
            raise TypeError(f"{name} has dtype {tensor.dtype} but q has {q.dtype}; convert one")
        if not 1 <= tensor.shape[3] <= MAX_HEAD_DIM:
            raise ValueError(
                f"{name} has dim {tensor.shape[3]}; use a dim from 1 to {MAX_HEAD_DIM}"
            )


def autocast(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Converts the operands as autocast does those of PyTorch's own attention."""
    device = check_data("q", q)
    check_data("k", k)
    check_data("v", v)
    if not torch.is_autocast_enabled(device.type):
        return q, k, v
    dtype = torch.get_autocast_dtype(device.type)
    return q.to(dtype), k.to(dtype), v.to(dtype)


def scale_argument(scale: object) -> tuple[float, ...]:
    """What follows q, k and v among the arguments of a program."""
    if scale is None:
        return ()
    if type(scale) is float:
        return (scale,)
    if not isinstance(scale, numbers.Real | torch.SymInt | torch.SymFloat):
        raise TypeError(
            f"scale must be a number, but got {type(scale).__name__}; "
            "to scale by a tensor, multiply by it in score_mod"
        )
    return (float(scale),)
