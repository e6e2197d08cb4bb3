"""`flashmsa.flex_attention`, in place of PyTorch's.

PyTorch's module is imported only where a caller has passed one of its objects, since that is slow.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ._attention import ScoreFunction, attention
from ._checks import broadcasts_to
from ._operands import check_data
from .masks import MaskFunction

if TYPE_CHECKING:
    from torch.nn.attention.flex_attention import AuxOutput, AuxRequest, BlockMask

# A BlockMask with blocks of this size fits any lengths.
ANY_LENGTH = 1 << 30


def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: ScoreFunction | None = None,
    block_mask: BlockMask | None = None,
    scale: float | None = None,
    enable_gqa: bool = False,
    return_lse: bool = False,
    kernel_options: Mapping[str, Any] | None = None,
    *,
    return_aux: AuxRequest | None = None,
) -> Tensor | tuple[Tensor, Tensor] | tuple[Tensor, AuxOutput]:
    """Attention with the arguments of `torch.nn.attention.flex_attention.flex_attention`.

    Args:
        query: [batch, q_heads, q_length, dim].
        key: [batch or 1, kv_heads, kv_length, dim].
        value: [batch or 1, kv_heads, kv_length, value_dim].
        score_mod: A function (score, b, h, q_idx, kv_idx).
        block_mask: Keeps its full blocks, and in its partial blocks what its `mask_mod` keeps.
        scale: 1/√dim by default.
        enable_gqa: Whether kv_heads may be a divisor of q_heads.
        return_lse: Whether to return the log-sum-exp too.
        kernel_options: Not supported, unless empty.
        return_aux: Returns an `AuxOutput` too. Its `max_scores` are not supported.
    """
    for name, x in (("query", query), ("key", key), ("value", value)):
        check_data(name, x, fp8=True)
    if kernel_options:
        raise NotImplementedError(
            f"kernel_options {sorted(kernel_options)} are for FlexAttention's kernels; remove them"
        )
    if return_aux is not None and return_lse:
        raise ValueError("give return_lse or return_aux, not both")
    if return_aux is not None and return_aux.max_scores:
        raise NotImplementedError("return_aux asks for max_scores, and flashmsa returns only lse")
    if not enable_gqa and query.shape[1] != key.shape[1]:
        raise ValueError(
            f"query has {query.shape[1]} heads and key has {key.shape[1]}; pass enable_gqa=True"
        )
    if key.shape[0] == value.shape[0] == 1 and query.shape[0] != 1:
        key, value = (x.expand(query.shape[0], -1, -1, -1) for x in (key, value))

    mask = None if block_mask is None else from_block_mask(block_mask, query, key)
    wants_lse = return_lse or (return_aux is not None and return_aux.lse)
    result = attention(
        query, key, value, mask=mask, score_mod=score_mod, scale=scale, return_lse=wants_lse
    )
    if return_aux is None:
        return result
    from torch.nn.attention.flex_attention import AuxOutput

    out, lse = result if isinstance(result, tuple) else (result, None)
    return out, AuxOutput(lse=lse)


def from_block_mask(blocks: BlockMask, q: Tensor, k: Tensor) -> MaskFunction:
    """Reads the tables anew on each call, because callers change them in place."""
    _check_fit(blocks, q, k)
    (height, width), function = blocks.BLOCK_SIZE, blocks.mask_mod
    columns = (k.shape[2] + width - 1) // width
    partial = _listed(blocks.kv_num_blocks, blocks.kv_indices, columns)

    def in_partial(b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
        return partial[b, h, i // height, j // width] & function(b, h, i, j)

    if blocks.full_kv_num_blocks is None or blocks.full_kv_indices is None:
        return in_partial
    full = _listed(blocks.full_kv_num_blocks, blocks.full_kv_indices, columns)
    return lambda b, h, i, j: full[b, h, i // height, j // width] | in_partial(b, h, i, j)


def _listed(counts: Tensor, indices: Tensor, columns: int) -> Tensor:
    """[batch or 1, heads or 1, rows, columns]: whether a block is among the first of its row."""
    is_used = torch.arange(indices.shape[-1], device=indices.device) < counts[..., None]
    # Unused entries, and those that name no block, land in a spare column on either side.
    places = torch.where(is_used, indices, -1).clamp(-1, columns).long() + 1
    table = is_used.new_zeros(*places.shape[:-1], columns + 2).scatter_(-1, places, True)
    return table[(None,) * (4 - table.ndim)][..., 1:-1]


def _check_fit(blocks: BlockMask, q: Tensor, k: Tensor) -> None:
    from torch.nn.attention.flex_attention import BlockMask

    if not isinstance(blocks, BlockMask):
        raise TypeError(
            f"block_mask must be a BlockMask, but got {type(blocks).__name__}; "
            "flashmsa.attention takes a function or a tensor as its mask"
        )
    if blocks.kv_indices.device != q.device:
        raise ValueError(f"block_mask is on {blocks.kv_indices.device}, not {q.device}; move it")
    *outer, rows, _ = blocks.kv_indices.shape
    fits = broadcasts_to(outer, q.shape[:2])
    if tuple(blocks.BLOCK_SIZE) != (ANY_LENGTH, ANY_LENGTH):
        fits = fits and tuple(blocks.seq_lengths) == (q.shape[2], k.shape[2])
    if not fits:
        raise ValueError(
            f"block_mask has shape {list(blocks.shape)}, and the scores have "
            f"{[*q.shape[:3], k.shape[2]]}; only its batch and heads may be 1 instead"
        )
    if rows * blocks.BLOCK_SIZE[0] < q.shape[2]:
        raise ValueError(
            f"block_mask lists {rows} rows of {blocks.BLOCK_SIZE[0]} queries, "
            f"which do not cover {q.shape[2]}"
        )
