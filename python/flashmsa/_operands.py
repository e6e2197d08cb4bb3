"""Checks and converts the arguments that users pass."""

import numbers
import operator
from typing import Any

import torch
from torch import Tensor

DATA_DTYPES = (torch.float16, torch.bfloat16, torch.float32)
MAX_HEAD_DIM = 256
_OFFSET_LIMIT = 2**31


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


def parameters(
    q: Tensor, scale: object, q_offset: object, kv_offset: object, head_offset: object
) -> dict[str, Any]:
    """Those that are given, by their names in the dialect. They follow q, k and v in a program."""
    given: dict[str, Any] = {}
    if scale is not None:
        given["scale"] = scale if type(scale) is float else _scale(scale)
    if q_offset is not None:
        given["q_offset"] = _offset("q_offset", q_offset, q)
    if kv_offset is not None:
        given["kv_offset"] = _offset("kv_offset", kv_offset, q)
    if type(head_offset) is not int or head_offset != 0:
        given["head_offset"] = _integer("head_offset", head_offset, least=0)
    return given


def _scale(scale: object) -> float:
    if not isinstance(scale, numbers.Real | torch.SymInt | torch.SymFloat):
        raise TypeError(
            f"scale must be a number, but got {type(scale).__name__}; "
            "to scale by a tensor, multiply by it in score_mod"
        )
    return float(scale)


def _offset(name: str, offset: object, q: Tensor) -> Any:
    if not isinstance(offset, Tensor) or (offset.ndim == 0 and offset.device != q.device):
        return _integer(name, offset, least=-_OFFSET_LIMIT)
    if offset.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"{name} has dtype {offset.dtype}; use int32 or int64")
    if offset.device != q.device:
        raise ValueError(f"{name} is on {offset.device}, not {q.device}; use one device for all")
    if offset.ndim and offset.shape != q.shape[:1]:
        raise ValueError(f"{name} has shape {list(offset.shape)}; make it [] or [{q.shape[0]}]")
    return offset if offset.ndim else offset.expand(q.shape[0])


def _integer(name: str, value: Any, least: int) -> Any:
    if type(value) not in (int, torch.SymInt):
        try:
            value = operator.index(value)
        except TypeError:
            raise TypeError(f"{name} must be an integer, but got {type(value).__name__}") from None
    if not least <= value < _OFFSET_LIMIT:
        raise ValueError(f"{name} is {value}; make it at least {least} and below 2**31")
    return value
