"""The greatest entries of each row of scores."""

import math
import numbers
from typing import NamedTuple

import torch
from torch import Tensor

from .._checks import INDEX_DTYPES, check_device, integer
from .._dispatch import between_graphs
from .._ir import LSE, Type, Value
from ._program import Program

SCORES = Value("%scores", Type(torch.float32, (None,) * 4))


class Cutoff(NamedTuple):
    """Three numbers for each row, which tell its kept entries from the others."""

    upper: Tensor
    lower: Tensor
    last: Tensor

    def keeps(self, scores: Tensor) -> Tensor:
        """True for the kept entries of the scores that it was found for."""
        upper, lower, last = (x[..., None] for x in self)
        index = torch.arange(scores.shape[-1], device=scores.device)
        return (scores > upper) | ((scores > lower) & (index <= last))


@between_graphs
def top_k(
    scores: Tensor, count: int, *, threshold: float | None = None, limits: Tensor | None = None
) -> Tensor:
    """The indices of the `count` greatest entries of each row. Ties go to the lower index.

    Args:
        scores: [..., n] of floats, which are compared as float32. −∞ and NaN are never kept.
        count: The most entries to keep.
        threshold: Keeps only entries that are at least this.
        limits: [...] of int32 or int64: for each row, a count that applies if it is less.

    Returns:
        [..., count] of int32, in rising order and padded with −1.
    """
    program, rows = _start(scores)
    lists = write_top_k(program, rows, count, threshold, _flatten_limits(limits, scores))
    return lists.view(*scores.shape[:-1], lists.shape[3])


@between_graphs
def cutoff(
    scores: Tensor, count: int, *, threshold: float | None = None, limits: Tensor | None = None
) -> Cutoff:
    """What `top_k` keeps, as bounds whose size does not grow with `count`."""
    program, rows = _start(scores)
    bounds = write_cutoff(program, rows, count, threshold, _flatten_limits(limits, scores))
    return Cutoff(*(x.view(scores.shape[:-1]) for x in bounds))


def write_top_k(
    program: Program,
    rows: tuple[int, ...],
    count: int,
    threshold: float | None,
    limits: Tensor | None = None,
) -> Tensor:
    """Ends `program`, which has computed `SCORES`, and runs it."""
    op = _ranking(program, count, threshold, limits)
    program.lines.append(f"%lists = flashmsa.top_k {op} -> tensor<?x?x?x?xi32>")
    lists: Tensor = program.operands[0].new_empty(*rows, count, dtype=torch.int32)
    program.run("top_k", lists=lists)
    return lists


def write_cutoff(
    program: Program,
    rows: tuple[int, ...],
    count: int,
    threshold: float | None,
    limits: Tensor | None = None,
) -> Cutoff:
    """The same, for a cutoff."""
    op = _ranking(program, count, threshold, limits)
    program.lines.append(
        f"%upper, %lower, %last = flashmsa.cutoff {op} -> {LSE}, {LSE}, tensor<?x?x?xi32>"
    )
    dtypes = torch.float32, torch.float32, torch.int32
    bounds = Cutoff(*(program.operands[0].new_empty(rows, dtype=dtype) for dtype in dtypes))
    program.run("cutoff", **bounds._asdict())
    return bounds


def _ranking(program: Program, count: int, threshold: float | None, limits: Tensor | None) -> str:
    """The operands of a ranking op."""
    most = program.add("most", integer("count", count))
    # First, so that nothing comes between the scores and their ranking.
    program.lines.insert(0, f"%count = arith.index_cast {most.name} : {most.type} to index")
    text = f"{SCORES.name} count %count"
    if threshold is not None:
        if not isinstance(threshold, numbers.Real):
            raise TypeError(f"threshold must be a number, but got {type(threshold).__name__}")
        if math.isnan(threshold):
            raise ValueError("threshold is NaN; give a number, or None")
        text += f" threshold({program.add('threshold', float(threshold)).name})"
    if limits is not None:
        value = program.add("limits", limits)
        text += f" limits({value.name} : {value.type})"
    return f"{text} : {SCORES.type}"


def _start(scores: Tensor) -> tuple[Program, tuple[int, ...]]:
    if not isinstance(scores, Tensor) or not scores.is_floating_point():
        kind = scores.dtype if isinstance(scores, Tensor) else type(scores).__name__
        raise TypeError(f"scores must be a tensor of floats, but got {kind}")
    if scores.ndim == 0:
        raise ValueError("scores has no axes; make it [..., n]")
    rows = 1, 1, math.prod(scores.shape[:-1])
    program = Program()
    program.add("scores", scores.detach().float().reshape(*rows, scores.shape[-1]))
    return program, rows


def _flatten_limits(limits: Tensor | None, scores: Tensor) -> Tensor | None:
    if limits is None:
        return None
    if not isinstance(limits, Tensor) or limits.dtype not in INDEX_DTYPES:
        raise TypeError("limits must be a tensor of int32 or int64")
    check_device("limits", limits, scores.device)
    if limits.shape != scores.shape[:-1]:
        raise ValueError(
            f"limits has shape {list(limits.shape)}; make it {list(scores.shape[:-1])}"
        )
    return limits.reshape(1, 1, limits.numel())
