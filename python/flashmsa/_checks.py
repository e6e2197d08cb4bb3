"""The checks of arguments that several entry points make."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

INDEX_DTYPES = (torch.int32, torch.int64)


def integer(name: str, value: Any, least: int = 0, most: int = 2**31 - 1) -> int:
    number = as_integer(name, value)
    if not least <= number <= most:
        raise ValueError(f"{name} is {number}; make it from {least} to {most}")
    return number


def as_integer(name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, but got {type(value).__name__}") from None


def check_tensor(name: str, value: object) -> Tensor:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, but got {type(value).__name__}")
    return value


def check_strided(name: str, value: object) -> Tensor:
    tensor = check_tensor(name, value)
    if tensor.is_nested or tensor.layout != torch.strided:
        raise TypeError(f"{name} is sparse or nested; pass an ordinary strided tensor")
    return tensor


def check_device(name: str, tensor: Tensor, device: torch.device) -> None:
    if tensor.device != device:
        raise ValueError(f"{name} is on {tensor.device}, not {device}; use one device for all")


def check_mask_function(mask: object) -> None:
    if not callable(mask):
        raise TypeError(f"mask must be a named mask or a function, but got {type(mask).__name__}")


def check_keywords(given: Mapping[str, Any], known: type, caller: str = "") -> None:
    """`known` is the TypedDict of the keywords."""
    if unknown := sorted(given.keys() - known.__annotations__.keys()):
        subject = f"{caller}() " if caller else ""
        raise TypeError(f"{subject}got an unexpected keyword argument '{unknown[0]}'")


def broadcasts_to(sizes: Sequence[int], shape: Sequence[int]) -> bool:
    pairs = zip(reversed(sizes), reversed(shape), strict=False)
    return len(sizes) <= len(shape) and all(size == full or size == 1 for size, full in pairs)
