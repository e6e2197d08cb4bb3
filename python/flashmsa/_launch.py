"""Runs a program on PyTorch's tensors, memory and streams."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from . import _native, compiler
from ._ir import Source
from ._operands import output_dtype

_recording: dict[Source, tuple[Any, ...]] | None = None


def launch(source: Source, operands: tuple[Any, ...]) -> None:
    """`operands` are the arguments and then the results. The first decides the device."""
    if _recording is not None:
        _recording.setdefault(source, operands)
    run(compiler.program(source, operands[0].device), operands)


def run(program: _native.Program, operands: tuple[Any, ...]) -> None:
    index = operands[0].get_device()
    if index < 0:
        _native.set_threads(torch.get_num_threads())
        _native.launch(program, operands, _allocate_workspace, None)
    elif index == torch._C._cuda_getDevice():
        stream = torch._C._cuda_getCurrentRawStream(index)
        _native.launch(program, operands, _allocate_workspace, stream)
    else:
        with torch.cuda.device(index):
            run(program, operands)


@contextlib.contextmanager
def recorded() -> Iterator[dict[Source, tuple[Any, ...]]]:
    """The first operands of each function that any thread launches while the block runs."""
    global _recording
    before, _recording = _recording, {}
    try:
        yield _recording
    finally:
        _recording = before


def empty_output(like: Tensor, dim: int) -> Tensor:
    """A dense tensor of `dim` columns whose axes lie in memory in the order of those of `like`."""
    shape, dtype = like.shape, output_dtype(like.dtype)
    if shape[3] == dim:
        return torch.empty_like(like, dtype=dtype)
    layout = _axis_order(like.stride(), shape[3])
    return torch.empty_permuted([*shape[:3], dim], layout, dtype=dtype, device=like.device)


def empty_lse(like: Tensor) -> Tensor:
    batch, heads, length, _ = like.shape
    return like.new_empty(batch, heads, length, dtype=torch.float32)


def _axis_order(strides: tuple[int, ...], dim: int) -> tuple[int, ...]:
    """Outermost first. Expanded axes go outside, and the last axis inside where it is free to."""
    order = sorted(range(3), key=lambda axis: (strides[axis] != 0, -strides[axis]))
    outer = [axis for axis in order if dim == 1 or not 0 < strides[axis] < strides[3]]
    return (*outer, 3, *order[len(outer) :])


def _allocate_workspace(like: Tensor, size: int) -> Tensor:
    # PyTorch aligns allocations to 64 bytes at least, and reuses one only in stream order.
    return like.new_empty(size, dtype=torch.uint8)
