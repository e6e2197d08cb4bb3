"""Attention as a module."""

import torch
from torch import Tensor

from .. import masks
from .._attention import ScoreFunction, attention
from .._checks import check_mask_function
from .._modifiers import both
from .._operands import MAX_HEAD_DIM, check_data


class FlashMSA(torch.nn.Module):
    """Attention over q, k and v of [batch, heads, length, dim]. It has no projections.

    Args:
        head_dim: The dim of the queries and the keys.
        causal: Applies `masks.causal()`, which puts the last query on the last key.
        mask: A function or a named mask, which applies as well.
        score_mod: As for `attention`. If it is a module, its parameters are this one's too.
        scale: 1/√head_dim by default.
        dropout_p: The share of the weights to drop in training mode.
        precise: As for `attention`.
    """

    precise = False  # for a module that was pickled without it

    def __init__(
        self,
        head_dim: int,
        causal: bool = False,
        *,
        mask: masks.MaskFunction | None = None,
        score_mod: ScoreFunction | None = None,
        scale: float | None = None,
        dropout_p: float = 0,
        precise: bool = False,
    ) -> None:
        super().__init__()
        if not 1 <= head_dim <= MAX_HEAD_DIM:
            raise ValueError(f"head_dim is {head_dim}; use a dim from 1 to {MAX_HEAD_DIM}")
        if not 0 <= dropout_p <= 1:
            raise ValueError(f"dropout_p is {dropout_p}; make it from 0 to 1")
        if mask is not None:
            check_mask_function(mask)
        self.head_dim, self.causal, self.scale, self.dropout_p = head_dim, causal, scale, dropout_p
        self.mask, self.score_mod, self.precise = mask, score_mod, precise

    def forward(self, q: Tensor, k: Tensor, v: Tensor, is_causal: bool | None = None) -> Tensor:
        """`is_causal` takes the place of `causal` for this call."""
        check_data("q", q, fp8=True)
        if q.shape[3] != self.head_dim:
            raise ValueError(f"q has dim {q.shape[3]}, but head_dim is {self.head_dim}")
        is_causal = self.causal if is_causal is None else is_causal
        return attention(
            q,
            k,
            v,
            mask=both(masks.causal() if is_causal else None, self.mask),
            score_mod=self.score_mod,
            scale=self.scale,
            dropout_p=self.dropout_p if self.training else 0,
            precise=self.precise,
        )

    def extra_repr(self) -> str:
        return f"head_dim={self.head_dim}, causal={self.causal}"
