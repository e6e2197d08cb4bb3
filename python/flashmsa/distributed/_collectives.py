"""The sparse collectives."""

import contextlib
import functools
import math
import numbers
from collections.abc import Iterator
from typing import Any, TypedDict, Unpack

import torch
from torch import Tensor

from .. import _ir
from .._checks import check_device
from .._dispatch import between_graphs
from .._ir import Source, Type, Value
from .._launch import launch
from .._operands import DATA_DTYPES
from . import _library
from ._communicator import Communicator, Group, Traffic, communicator_for


class Options(TypedDict, total=False):
    """The keywords of `sparse_all_reduce`."""

    threshold: float | None
    top_k: float | None
    mask: Tensor | None
    block_size: int
    traffic: Traffic | None


@between_graphs
def sparse_all_reduce(
    tensor: Tensor,
    *,
    threshold: float | None = None,
    top_k: float | None = None,
    mask: Tensor | None = None,
    block_size: int = 1,
    group: Group = None,
    traffic: Traffic | None = None,
) -> tuple[Tensor, Tensor]:
    """Sums over the ranks the entries that each of them keeps.

    An entry that holds a NaN or an infinity is always kept, and with no selection all are.

    Args:
        tensor: Of float16, bfloat16 or float32. It is not changed, and gets no gradient.
        threshold: Keeps the entries whose largest magnitude exceeds it.
        top_k: Keeps so many of the largest entries, or as a float that share of them. Each
            entry's owner then keeps only the largest sums, and the rest join its residual.
        mask: Keeps the entries for which it is True.
        block_size: The elements of an entry, in row-major order. A row's length selects rows.
        group: The default group by default.
        traffic: Gets the bytes of this call added to it.

    Returns:
        The sum, with the same bits on every rank, and the residual: what this rank left out.
    """
    with _joined(tensor, group) as ranks:
        total = tensor.new_empty(tensor.shape)
        return _run("all_reduce", tensor, total, ranks, threshold, top_k, mask, block_size, traffic)


@between_graphs
def sparse_reduce_scatter(
    tensor: Tensor, *, group: Group = None, **options: Unpack[Options]
) -> tuple[Tensor, Tensor]:
    """As `sparse_all_reduce`, but each rank gets only its part of the sum, along the first axis.

    That axis is a multiple of the ranks, and a part holds whole entries.
    """
    with _joined(tensor, group) as ranks:
        if tensor.ndim == 0 or tensor.shape[0] % ranks.size:
            raise ValueError(
                f"tensor has shape {list(tensor.shape)}; its first axis must be a multiple of the "
                f"{ranks.size} ranks"
            )
        part = tensor.new_empty(tensor.shape[0] // ranks.size, *tensor.shape[1:])
        return _run("reduce_scatter", tensor, part, ranks, **options)


@between_graphs
def sparse_all_gather(
    tensor: Tensor, *, group: Group = None, **options: Unpack[Options]
) -> tuple[Tensor, Tensor]:
    """As `sparse_all_reduce`, but joins what the ranks keep along the first axis."""
    with _joined(tensor, group) as ranks:
        first, *others = tensor.shape or (1,)
        joined = tensor.new_empty(first * ranks.size, *others)
        return _run("all_gather", tensor, joined, ranks, **options)


@contextlib.contextmanager
def _joined(tensor: Tensor, group: Group) -> Iterator[Communicator]:
    """The ranks of a call, all of which learn if its arguments are wrong on one."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"tensor must be a dense tensor, but got {type(tensor).__name__}")
    ranks = communicator_for(group, tensor.device)
    with ranks.refusing(tensor.device):
        if tensor.layout != torch.strided:
            raise TypeError(f"tensor must be a dense tensor, but has the layout {tensor.layout}")
        if tensor.dtype not in DATA_DTYPES:
            raise TypeError(f"tensor has dtype {tensor.dtype}; use float16, bfloat16 or float32")
        row = tuple(tensor.shape[1:])
        _library.function("CommunicatorSetShapeHash")(ranks.handle, hash(row) if row else 0)
        yield ranks


def _run(
    name: str,
    tensor: Tensor,
    output: Tensor,
    ranks: Communicator,
    threshold: float | None = None,
    top_k: float | None = None,
    mask: Tensor | None = None,
    block_size: int = 1,
    traffic: Traffic | None = None,
) -> tuple[Tensor, Tensor]:
    if type(block_size) is not int or not 0 < block_size < 2**31:
        raise ValueError(f"block_size is {block_size!r}; make it an integer from 1 to 2**31 - 1")
    if sum(x is not None for x in (threshold, top_k, mask)) > 1:
        raise ValueError("give at most one of threshold, top_k and mask")
    entries = -(-tensor.numel() // block_size)
    choice: tuple[str, Any]
    if top_k is not None:
        choice = "top_k", _count(top_k, entries)
    elif mask is not None:
        choice = "mask", _flags(mask, entries, tensor.device)
    else:
        choice = "threshold", _threshold(0 if threshold is None else threshold)

    residual = tensor.new_empty(tensor.shape)
    data = tensor.detach().reshape(-1)
    with ranks.counting(traffic):
        launch(
            _source(name, tensor.dtype, block_size, choice[0]),
            (data, ranks.handle, choice[1], output.view(-1), residual.view(-1)),
        )
    return output, residual


def _threshold(threshold: Any) -> float:
    if not isinstance(threshold, numbers.Real):
        raise TypeError(f"threshold must be a number, but got {type(threshold).__name__}")
    if not float(threshold) >= 0:
        raise ValueError(f"threshold is {threshold}; make it at least 0")
    return float(threshold)


def _count(top_k: Any, entries: int) -> int:
    if isinstance(top_k, numbers.Integral) and int(top_k) >= 0:
        return min(int(top_k), entries)
    if isinstance(top_k, float) and 0 <= top_k <= 1:
        return math.ceil(round(top_k * entries, 6))
    raise ValueError(f"top_k is {top_k!r}; make it an integer from 0, or a float from 0 to 1")


def _flags(mask: Any, entries: int, device: torch.device) -> Tensor:
    if not isinstance(mask, Tensor) or mask.dtype != torch.bool:
        raise TypeError("mask must be a boolean tensor")
    check_device("mask", mask, device)
    if mask.numel() != entries:
        raise ValueError(
            f"mask has {mask.numel()} elements; give one for each of {entries} entries"
        )
    return mask.reshape(-1)


@functools.cache
def _source(name: str, dtype: torch.dtype, block: int, selection: str) -> Source:
    vector = Type(dtype, (None,))
    type, operand = {
        "threshold": (Type(torch.float32), "%choice"),
        "top_k": (Type(torch.int64), "%k"),
        "mask": (Type(torch.bool, (None,)), "%choice : tensor<?xi1>"),
    }[selection]
    body = [
        *(["%k = arith.index_cast %choice : i64 to index"] if selection == "top_k" else []),
        f"%output, %residual = flashmsa.sparse_{name} %x over %ranks",
        f"    block {block} {selection}({operand}) : {vector} -> {vector}",
    ]
    arguments = [Value("%x", vector), Value("%ranks", Type(torch.int64)), Value("%choice", type)]
    source = _ir.source(
        f"sparse_{name}", arguments, body, [Value("%output", vector), Value("%residual", vector)]
    )
    return source._replace(
        text=source.text.replace("%ranks: i64", "%ranks: !flashmsa.communicator")
    )
