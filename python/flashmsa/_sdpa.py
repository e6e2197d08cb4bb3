"""`flashmsa.scaled_dot_product_attention`, in place of PyTorch's."""

import math
from typing import Any

import torch
from torch import Tensor

from . import masks
from ._attention import attention
from ._checks import check_tensor
from ._modifiers import both, from_tensor


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Attention with the arguments of `torch.nn.functional.scaled_dot_product_attention`.

    Args:
        query: [..., q_length, dim]. The leading axes of the three operands broadcast.
        key: [..., kv_length, dim].
        value: [..., kv_length, value_dim].
        attn_mask: Broadcasts to [..., q_length, kv_length]. It is boolean with True to attend, or
            a float that is added to the scores, or a causal bias from `torch.nn.attention.bias`.
        dropout_p: The share of the weights to drop.
        is_causal: Query i sees keys 0 to i, whatever the lengths. `attn_mask` applies as well.
        scale: 1/√dim by default.
        enable_gqa: The third axis from the end counts heads, and query heads share key heads.
    """
    for name, x in (("query", query), ("key", key), ("value", value)):
        _check_operand(name, x, 3 if enable_gqa else 2)
    if not isinstance(is_causal, bool | torch.SymBool):
        raise TypeError(f"is_causal must be a bool, but got {type(is_causal).__name__}")

    leading, (q, k, v) = _in_four_axes(query, key, value, enable_gqa)
    mask: masks.MaskFunction | None = None
    bias = None
    if type(attn_mask).__name__ == "CausalBias":  # To import that class would import Dynamo.
        mask = _causal_bias(attn_mask, q, k)
    elif attn_mask is not None:
        mask, bias = from_tensor("attn_mask", attn_mask, (*leading, q.shape[2], k.shape[2]))
    if is_causal:
        mask = both(_top_left, mask)
    out = attention(q, k, v, mask=mask, score_mod=bias, scale=scale, dropout_p=dropout_p)
    return out if len(leading) == 2 else out.reshape(*leading, *out.shape[2:])


def _top_left(b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
    return j <= i


def _causal_bias(bias: Any, q: Tensor, k: Tensor) -> masks.MaskFunction:
    made_for, lengths = (bias.seq_len_q, bias.seq_len_kv), (q.shape[2], k.shape[2])
    if made_for != lengths:
        raise ValueError(f"attn_mask is a causal bias for lengths {made_for}, not {lengths}")
    return masks.causal() if bias.variant.name == "LOWER_RIGHT" else _top_left


def _check_operand(name: str, x: object, rank: int) -> None:
    x = check_tensor(name, x)
    if x.is_nested:
        raise TypeError(f"{name} is nested; pack it, and use flashmsa.attention with cu_seqlens")
    if x.ndim < rank:
        axes = "[..., heads, length, dim] for enable_gqa" if rank == 3 else "[..., length, dim]"
        raise ValueError(f"{name} has shape {list(x.shape)}; make it {axes}")


def _in_four_axes(
    q: Tensor, k: Tensor, v: Tensor, enable_gqa: bool
) -> tuple[tuple[int, ...], list[Tensor]]:
    """The leading axes of the result, and the operands as [batch, heads, length, dim]."""
    is_plain = q.ndim == k.ndim == v.ndim == 4 and k.shape[:2] == v.shape[:2]
    if is_plain and q.shape[:2] == k.shape[:2]:
        return tuple(q.shape[:2]), [q, k, v]
    if enable_gqa:
        for name, x in (("key", k), ("value", v)):
            if x.shape[-3] == 0 or q.shape[-3] % x.shape[-3]:
                raise ValueError(
                    f"{name} has {x.shape[-3]} heads, which does not divide query's {q.shape[-3]}"
                )
        if is_plain and q.shape[0] == k.shape[0]:
            return tuple(q.shape[:2]), [q, k, v]
        if k.shape[-3] != v.shape[-3]:
            k, v = (x.repeat_interleave(q.shape[-3] // x.shape[-3], -3) for x in (k, v))

    shapes = [q.shape[:-2], *((*x.shape[:-3], 1) if enable_gqa else x.shape[:-2] for x in (k, v))]
    try:
        leading = tuple(torch.broadcast_shapes(*shapes))  # type: ignore[no-untyped-call]
    except RuntimeError:
        raise ValueError(
            f"the leading axes of query {list(q.shape)}, key {list(k.shape)} and value "
            f"{list(v.shape)} do not broadcast"
            + ("" if enable_gqa else "; for fewer key heads, pass enable_gqa=True")
        ) from None

    *batch, heads = leading or (1,)
    k_heads, v_heads = (x.shape[-3] if x.ndim > 2 else 1 for x in (k, v))
    kv_heads = v_heads if k_heads == 1 else k_heads
    return leading, [
        x.expand(*batch, n, *x.shape[-2:]).reshape(math.prod(batch), n, *x.shape[-2:])
        for x, n in ((q, heads), (k, kv_heads), (v, kv_heads))
    ]
