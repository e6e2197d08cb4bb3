"""`flashmsa.merge` and its gradient."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import _ir
from ._checks import check_device
from ._dispatch import is_intercepted, needs_gradient
from ._ir import LSE, Function, Source, Type, Value, names
from ._launch import empty_lse, launch
from ._operands import check_data


def merge(outs: Sequence[Tensor], lses: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Joins attention over disjoint sets of keys into attention over their union.

    Args:
        outs: The output for each set, [batch, heads, length, dim].
        lses: The log-sum-exp for each set, [batch, heads, length] of float32. Where one is −∞,
            that row of its output is ignored.

    Returns:
        The output, with the dtype and memory layout of the first part, and its log-sum-exp.
    """
    if len(outs) != len(lses) or len(outs) == 0:
        raise ValueError(
            f"got {len(outs)} outs and {len(lses)} lses; give one or more parts, each with an lse"
        )
    device = check_data("outs[0]", outs[0])
    for n, (out, lse) in enumerate(zip(outs, lses, strict=True)):
        check_data(f"outs[{n}]", out, device)
        if not isinstance(lse, Tensor) or lse.dtype != torch.float32:
            raise TypeError(f"lses[{n}] must be a tensor of float32")
        check_device(f"lses[{n}]", lse, device)
    outs, lses = list(outs), list(lses)
    dispatched = torch.compiler.is_dynamo_compiling() or needs_gradient(outs + lses)
    out, lse = (_operator if dispatched or is_intercepted() else _merge)(outs, lses)
    return out, lse


def _allocate(outs: list[Tensor], lses: list[Tensor]) -> tuple[Tensor, Tensor]:
    return torch.empty_like(outs[0]), empty_lse(outs[0])


def _merge(outs: list[Tensor], lses: list[Tensor]) -> tuple[Tensor, Tensor]:
    results = _allocate(outs, lses)
    launch(_source(tuple(out.dtype for out in outs)), (*outs, *lses, *results))
    return results


@functools.cache
def _source(dtypes: tuple[torch.dtype, ...]) -> Source:
    function = Function()
    outs = [function.add_argument(Type(dtype, (None,) * 4)) for dtype in dtypes]
    lses = [function.add_argument(LSE) for _ in dtypes]
    results = [Value("%out", outs[0].type), Value("%lse", LSE)]
    op = f"merge outputs({names(outs)}) lses({names(lses)})"
    return _ir.source("merge", outs + lses, _ir.operation(results, op, outs + lses, []), results)


def _save(ctx: Any, inputs: tuple[list[Tensor], list[Tensor]], output: object) -> None:
    outs, lses = inputs
    ctx.save_for_backward(*outs, *lses)


def _gradients(ctx: Any, dout: Tensor, dlse: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """out = Σ wₙ outₙ and lse = log Σ exp lseₙ, where w is the softmax of the parts' lses."""
    saved = ctx.saved_tensors
    outs, lses = saved[: len(saved) // 2], torch.stack(saved[len(saved) // 2 :])
    empty = lses == -math.inf
    weights = lses.masked_fill(empty.all(0), 0).softmax(0).masked_fill(empty, 0)
    dout = dout.float()
    dweights = torch.stack(
        [(dout * out.masked_fill(empty[n, ..., None], 0)).sum(3) for n, out in enumerate(outs)]
    )
    dlses = weights * (dweights - (weights * dweights).sum(0) + dlse)
    douts = [
        torch.empty_like(out).copy_(dout * weights[n, ..., None]) for n, out in enumerate(outs)
    ]
    return douts, list(dlses.masked_fill(empty, 0))


_operator = torch.library.custom_op("flashmsa::merge", _merge, mutates_args=())
_operator.register_fake(_allocate)
_operator.register_autograd(_gradients, setup_context=_save)
