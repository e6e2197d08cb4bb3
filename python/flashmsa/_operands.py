"""Checks and converts queries, keys and values."""

import torch
from torch import Tensor

from ._checks import check_device, check_strided

DATA_DTYPES = (torch.float16, torch.bfloat16, torch.float32)
FP8 = (torch.float8_e4m3fn, torch.float8_e4m3fnuz)
MAX_HEAD_DIM = 256


def check_data(
    name: str, tensor: object, device: torch.device | None = None, fp8: bool = False
) -> torch.device:
    """Checks a [batch, heads, length, dim] operand, and returns its device."""
    tensor = check_strided(name, tensor)
    if tensor.dtype not in DATA_DTYPES and not (fp8 and tensor.dtype in FP8):
        choices = "float16, bfloat16 or float32" + (
            ", or float8_e4m3fn or float8_e4m3fnuz" if fp8 else ""
        )
        raise TypeError(f"{name} has dtype {tensor.dtype}; use {choices}")
    if tensor.ndim != 4:
        shape = list(tensor.shape)
        raise ValueError(f"{name} has shape {shape}; make it [batch, heads, length, dim]")
    if device is not None:
        check_device(name, tensor, device)
    return tensor.device


def check_operands(q: Tensor, k: Tensor, v: Tensor) -> None:
    """Checks what selects a program. The program itself checks the other sizes."""
    device = check_data("q", q, fp8=True)
    for name, tensor in (("q", q), ("k", k), ("v", v)):
        check_data(name, tensor, device, fp8=True)
        has_narrow_keys = name != "q" and k.dtype in FP8 and q.dtype.itemsize == 2
        other, dtype = ("k", k.dtype) if has_narrow_keys else ("q", q.dtype)
        if tensor.dtype != dtype:
            raise TypeError(f"{name} has dtype {tensor.dtype} but {other} has {dtype}; convert one")
        if not 1 <= tensor.shape[3] <= MAX_HEAD_DIM:
            raise ValueError(
                f"{name} has dim {tensor.shape[3]}; use a dim from 1 to {MAX_HEAD_DIM}"
            )


def autocast(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Converts the operands as autocast does those of PyTorch's own attention."""
    device = check_data("q", q, fp8=True)
    check_data("k", k, fp8=True)
    check_data("v", v, fp8=True)
    if not torch.is_autocast_enabled(device.type):
        return q, k, v
    dtype = torch.get_autocast_dtype(device.type)
    q, k, v = (x if x.dtype in FP8 else x.to(dtype) for x in (q, k, v))
    return q, k, v


def output_dtype(query: torch.dtype) -> torch.dtype:
    return torch.bfloat16 if query in FP8 else query
