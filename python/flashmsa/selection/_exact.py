"""Exact top-k attention."""

import math
from typing import Any, Unpack

import torch
from torch import Tensor

from .._attention import Result, attention
from .._dispatch import between_graphs
from ..masks import MaskFunction
from ._blocks import SCRATCH_MIB, write_block_scores
from ._program import Sequences
from ._ranking import Cutoff, write_cutoff


def top_k_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    count: int,
    *,
    mask: MaskFunction | Tensor | None = None,
    scale: float | None = None,
    deterministic: bool = False,
    precise: bool = False,
    return_lse: bool = False,
    **sequences: Unpack[Sequences],
) -> Result:
    """Attention in which each query and head keeps its `count` highest scores among live pairs.

    Ties go to the lower key. Gradients are those of attention over the kept pairs. The other
    arguments and the result are those of `flashmsa.attention`.
    """
    bounds = find_top_k(q, k, count, mask=mask, scale=scale, **sequences)
    options = {"mask": mask, "scale": scale, "deterministic": deterministic, **sequences}
    return attend_top_k(q, k, v, bounds, precise=precise, return_lse=return_lse, **options)


@between_graphs
def find_top_k(
    q: Tensor,
    k: Tensor,
    count: int,
    *,
    mask: MaskFunction | Tensor | None = None,
    scale: float | None = None,
    scratch_mib: float = SCRATCH_MIB,
    **sequences: Unpack[Sequences],
) -> Cutoff:
    """The first half of `top_k_attention`: bounds of [batch, heads, q_length] on the scores."""
    program, shape = write_block_scores(
        q, k, 1, mask=mask, scale=scale, scratch_mib=scratch_mib, **sequences
    )
    return write_cutoff(program, shape[:3], count, threshold=None)


def attend_top_k(q: Tensor, k: Tensor, v: Tensor, bounds: Cutoff, **options: Any) -> Result:
    """The second half. Give it the keywords that `find_top_k` had, and any others of `attention`
    that leave scores and positions as they are."""
    if any(x.shape != q.shape[:3] for x in bounds):
        raise ValueError(f"the bounds are not for these queries; make them {list(q.shape[:3])}")
    upper, lower, last = bounds
    starts = options.get("cu_seqlens_q")

    def drop_others(score: Tensor, b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
        row = (b, h, i) if starts is None else (0, h, starts[b] + i)
        bound = torch.where(j <= last[row], lower[row], upper[row])
        return torch.where(score > bound, score, -math.inf)

    result: Result = attention(q, k, v, score_mod=drop_others, **options)
    return result
