"""Attention over the blocks that small index heads choose, and the loss that trains those."""

import math
from typing import Any, Unpack

import torch
from torch import Tensor

from .. import masks
from .._attention import Result, attention
from .._checks import check_device, check_mask_function
from .._dispatch import between_graphs
from .._ir import LSE, Value
from .._operands import check_data
from ..masks import MaskFunction
from ._blocks import select_blocks
from ._program import Scoring, Sequences

_MAX_GROUP = 128


def indexed_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    index_q: Tensor,
    index_k: Tensor,
    *,
    size: int = 128,
    count: int = 16,
    mask: MaskFunction | None = None,
    scale: float | None = None,
    return_loss: bool = False,
    **sequences: Unpack[Sequences],
) -> Result:
    """Causal attention over `count` blocks of `size` keys for each query, its own among them.

    The blocks are those with the greatest causal scores index_q·index_k / √index_dim.

    Args:
        q, k, v: As for `flashmsa.attention`.
        index_q: [batch, index_heads, q_length, index_dim]. Each head serves a run of query heads.
        index_k: [batch, 1 or more heads, kv_length, index_dim], stored or paged as `k` is.
        mask: Applies as well as causal order, both to the choice and to the attention. It must
            not depend on the head.
        scale: That of the attention.
        return_loss: Whether to return `index_loss` after the output.
    """
    _check_index(q, k, index_q, index_k)
    lists = select_blocks(
        index_q, index_k, size, count, mask=_causal(mask), keep_own=1, **sequences
    )
    options: dict[str, Any] = {"mask": mask, "scale": scale, **sequences}
    if not return_loss:
        return attend_blocks(q, k, v, lists, size, **options)
    out, lse = attend_blocks(q, k, v, lists, size, return_lse=True, **options)
    return out, index_loss(q, k, lse, index_q, index_k, lists, size, **options)


def attend_blocks(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    lists: Tensor,
    size: int,
    *,
    mask: MaskFunction | None = None,
    **options: Any,
) -> Result:
    """Causal attention over the blocks that each query lists, with the keywords of `attention`."""
    selected = _causal(mask) & masks.selected(lists, size)
    result: Result = attention(q, k, v, mask=selected, **options)
    return result


def index_loss(
    q: Tensor,
    k: Tensor,
    lse: Tensor,
    index_q: Tensor,
    index_k: Tensor,
    lists: Tensor,
    size: int,
    *,
    mask: MaskFunction | None = None,
    scale: float | None = None,
    **sequences: Unpack[Sequences],
) -> Tensor:
    """The mean of KL(teacher ‖ index) over the batch, the index heads and the queries in use.

    Both are distributions over the keys that a query attends to. The teacher is the mean of the
    weights of the heads that an index head serves. Only `index_q` and `index_k` get a gradient.

    Args:
        lse: The log-sum-exp that `attend_blocks` gave for the same arguments.
    """
    _check_index(q, k, index_q, index_k)
    heads, kv_heads, key_heads = index_q.shape[1], k.shape[1], index_k.shape[1]
    group = q.shape[1] // heads
    if heads % kv_heads or kv_heads % key_heads or group > _MAX_GROUP:
        raise ValueError(
            f"the loss needs each index head to serve at most {_MAX_GROUP} query heads that share "
            f"one key head and one index key head, but q, k, index_q and index_k have "
            f"{q.shape[1]}, {kv_heads}, {heads} and {key_heads} heads"
        )
    q, k, lse = q.detach(), k.detach(), lse.detach()
    options: dict[str, Any] = {"mask": mask, **sequences}

    # With teacher t and index scores s, the divergence is Σ t log t − Σ t s + log Σ exp s. The
    # second sum is linear in the index keys, so attention gives it when they are its values.
    entropy = _group_entropy(q, k, lse, lists, size, group, _causal(mask), scale, sequences)
    values = index_k.to(k.dtype).repeat_interleave(kv_heads // key_heads, 1)
    means = attend_blocks(q, k, values, lists, size, scale=scale, **options)
    assert isinstance(means, Tensor)
    mean_key = torch.unflatten(means, 1, (heads, group)).mean(2, dtype=torch.float32)
    unused = index_k.detach()[..., :8]
    _, index_lse = attend_blocks(index_q, index_k, unused, lists, size, return_lse=True, **options)

    in_use = index_lse != -math.inf
    queries = torch.where(in_use[..., None], index_q, 0)
    expected = (queries * mean_key).sum(3) / math.sqrt(index_q.shape[3])
    divergence = torch.where(in_use, index_lse - expected - entropy, 0)
    return divergence.sum() / in_use.sum().clamp(min=1)


@between_graphs
def _group_entropy(
    q: Tensor,
    k: Tensor,
    lse: Tensor,
    lists: Tensor,
    size: int,
    group: int,
    mask: MaskFunction,
    scale: float | None,
    sequences: Sequences,
) -> Tensor:
    if lse.dtype != torch.float32 or lse.shape != q.shape[:3] or lse.device != q.device:
        raise ValueError(f"lse must be {list(q.shape[:3])} of float32, on {q.device}")
    masks.selected(lists, size)  # checks them
    check_device("lists", lists, q.device)
    program = Scoring(q, k, mask, scale, sequences)
    further = [program.add("lse", lse), program.add("lists", lists)]
    program.score(Value("%entropy", LSE), "group_entropy", further, f"size {size} group {group}")
    entropy = lse.new_empty(q.shape[0], q.shape[1] // group, q.shape[2])
    program.run("group_entropy", entropy=entropy)
    return entropy


def _causal(mask: MaskFunction | None) -> masks.Mask:
    if mask is not None:
        check_mask_function(mask)
    return masks.causal() if mask is None else masks.causal() & mask


def _check_index(q: Tensor, k: Tensor, index_q: Tensor, index_k: Tensor) -> None:
    device = check_data("q", q, fp8=True)
    check_data("k", k, device, fp8=True)
    for name, index, main in (("index_q", index_q, q), ("index_k", index_k, k)):
        check_data(name, index, device)
        if index.shape[::2] != main.shape[::2]:
            raise ValueError(
                f"{name} has shape {list(index.shape)}; "
                f"make it [{main.shape[0]}, heads, {main.shape[2]}, index_dim]"
            )
    if index_q.shape[1] == 0 or q.shape[1] % index_q.shape[1]:
        raise ValueError(
            f"index_q has {index_q.shape[1]} heads; make them divide the {q.shape[1]} of q"
        )
