"""Rotary position embedding, for the tokens that `compat` appends to a cache."""

import torch
from torch import Tensor


def check_angles(cos: Tensor | None, sin: Tensor | None, q: Tensor, capacity: int) -> None:
    if not isinstance(cos, Tensor) or not isinstance(sin, Tensor):
        raise TypeError("rotary_cos and rotary_sin must both be tensors, or both be None")
    if cos.device != q.device or sin.device != q.device:
        raise ValueError(f"rotary_cos and rotary_sin must be on {q.device}, as q is")
    pairs = q.shape[-1] // 2
    if cos.ndim != 2 or cos.shape != sin.shape or cos.shape[0] < capacity or cos.shape[1] > pairs:
        raise ValueError(
            f"rotary_cos has shape {list(cos.shape)} and rotary_sin {list(sin.shape)}; make both "
            f"[positions, pairs], with at least the cache's {capacity} and at most {pairs}"
        )


def rotate(
    x: Tensor, cos: Tensor, sin: Tensor, starts: Tensor, steps: int, interleaved: bool
) -> Tensor:
    """Turns the first pairs of x, [batch, heads, length, dim], at positions from `starts` on.

    `steps` is the length, or 1 to put every token at the start.
    """
    pairs = cos.shape[1]
    positions = starts[:, None, None] + torch.arange(steps, device=x.device)
    positions = positions.clamp(0, cos.shape[0] - 1)
    cos, sin = cos[positions].float(), sin[positions].float()
    if interleaved:
        first, second = slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2)
    else:
        first, second = slice(pairs), slice(pairs, 2 * pairs)
    turned = x.clone()
    turned[..., first] = x[..., first] * cos - x[..., second] * sin
    turned[..., second] = x[..., first] * sin + x[..., second] * cos
    return turned
