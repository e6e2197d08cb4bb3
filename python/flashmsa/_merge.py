"""`flashmsa.merge`."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from . import compiler
from ._ir import Function, Source, Type, names
from ._launch import check_data, run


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
        if lse.device != device:
            raise ValueError(f"lses[{n}] is on {lse.device}, not {device}; use one device for all")
    program = compiler.program(_source(tuple(out.dtype for out in outs)), device)
    out, lse = run(program, (*outs, *lses), outs[0].shape[3], return_lse=True)
    return out, lse


@functools.cache
def _source(dtypes: tuple[torch.dtype, ...]) -> Source:
    function = Function("merge")
    outs = [function.add_argument(Type(dtype, (None,) * 4)) for dtype in dtypes]
    lses = [function.add_argument(Type(torch.float32, (None,) * 3)) for _ in dtypes]
    op = f"flashmsa.merge outputs({names(outs)}) lses({names(lses)})"
    return function.finish([op], outs + lses, outs[0].type, return_lse=True)
