"""Scores for blocks of keys, and the blocks that each query keeps."""

from typing import Literal, Unpack

import torch
from torch import Tensor

from .._checks import integer
from .._dispatch import between_graphs
from .._parameters import key_capacity
from ..masks import MaskFunction
from ._program import Scoring, Sequences
from ._ranking import SCORES, write_top_k

SCRATCH_MIB = 512


class BlockOptions(Sequences, total=False):
    """The keywords of `block_scores`."""

    query_size: int
    pool: Literal["max", "mean"]
    mask: MaskFunction | Tensor | None
    scale: float | None
    keep_first: int
    keep_own: int
    scratch_mib: float


@between_graphs
def block_scores(q: Tensor, k: Tensor, size: int, **options: Unpack[BlockOptions]) -> Tensor:
    """The greatest or the mean of scale · q·k in each block of pairs. It has no gradient.

    Args:
        q: [batch, heads, q_length, dim].
        k: [batch, kv_heads, kv_length, dim], where kv_heads divides heads.
        size: The keys in a block. Blocks are counted from the start of each sequence.

    Keyword Args:
        query_size: The queries in a block. By default 1, which is all that packed queries allow.
        pool: "max", the default, or "mean".
        mask: As for `attention`. Only its live pairs count, and a block with none has −∞.
        scale: 1/√dim by default.
        keep_first: So many of the first blocks have +∞, if they are live.
        keep_own: So have this many that end with the block of the query's own position.
        scratch_mib: Queries go in chunks that need about this much memory: 512 by default.
        q_lengths, kv_lengths, cu_seqlens_q, cu_seqlens_kv, page_table: As for `attention`.

    Returns:
        [batch, heads, query blocks, key blocks] of float32.
    """
    program, shape = write_block_scores(q, k, size, **options)
    scores = q.new_empty(shape, dtype=torch.float32)
    program.run("block_scores", scores=scores)
    return scores


@between_graphs
def select_blocks(
    q: Tensor,
    k: Tensor,
    size: int,
    count: int,
    *,
    threshold: float | None = None,
    **options: Unpack[BlockOptions],
) -> Tensor:
    """`top_k` of `block_scores`, which are never all in memory at once.

    Returns:
        [batch, heads, query blocks, count] of int32, for `masks.selected`.
    """
    program, shape = write_block_scores(q, k, size, **options)
    always = options.get("keep_first", 0) + options.get("keep_own", 0)
    if always > integer("count", count):
        raise ValueError(f"count is {count}, but {always} blocks are always kept; raise it")
    return write_top_k(program, shape[:3], count, threshold)


def write_block_scores(
    q: Tensor,
    k: Tensor,
    size: int,
    *,
    query_size: int = 1,
    pool: str = "max",
    mask: MaskFunction | Tensor | None = None,
    scale: float | None = None,
    keep_first: int = 0,
    keep_own: int = 0,
    scratch_mib: float = SCRATCH_MIB,
    **sequences: Unpack[Sequences],
) -> tuple[Scoring, tuple[int, ...]]:
    """A program that has computed `SCORES`, and their shape."""
    size, query_size = integer("size", size, least=1), integer("query_size", query_size, least=1)
    if pool not in ("max", "mean"):
        raise ValueError(f"pool is {pool!r}; use 'max' or 'mean'")
    if not 0 < scratch_mib < 2**40:
        raise ValueError(f"scratch_mib is {scratch_mib}; make it positive and below 2**40")
    given = {name: value for name, value in sequences.items() if value is not None}
    if query_size != 1 and "cu_seqlens_q" in given:
        raise ValueError("packed queries cannot be pooled; leave query_size at 1")
    program = Scoring(q, k, mask, scale, given)
    options = (
        f"size {size} queries {query_size}{' mean' * (pool == 'mean')}"
        f" first {integer('keep_first', keep_first)}"
        f" own {integer('keep_own', keep_own)}"
        f" scratch {max(int(scratch_mib * 2**20), 1)}"
    )
    program.score(SCORES, "block_scores", [], options)
    blocks = -(-q.shape[2] // query_size), -(-key_capacity(k, given) // size)
    return program, (*q.shape[:2], *blocks)
