"""Scores keys by the attention that the last queries gave them."""

import dataclasses
import math
from typing import Self

import torch
from torch import Tensor

from .._attention import ScoreFunction, attention
from ..masks import MaskFunction
from ._storage import Storage


@dataclasses.dataclass(frozen=True)
class Judges:
    """The last queries, with their log-sum-exps. One of +∞ gives no weight to any key."""

    q: Tensor
    lse: Tensor

    @classmethod
    def absent(cls, like: Tensor, count: int) -> Self:
        batch, heads, _, dim = like.shape
        lse = like.new_full((batch, heads, count), math.inf, dtype=torch.float32)
        return cls(like.new_zeros(batch, heads, count, dim), lse)

    def followed_by(self, q: Tensor, lse: Tensor) -> Self:
        def shift(old: Tensor, new: Tensor) -> Tensor:
            return torch.cat([old[:, :, new.shape[2] :], new[:, :, -old.shape[2] :].to(old)], 2)

        lse = lse.masked_fill(lse == -math.inf, math.inf)
        return type(self)(shift(self.q, q), shift(self.lse, lse))

    @torch.no_grad()
    def log_weights(
        self,
        storage: Storage,
        positions: Tensor,
        length: int,
        mask: MaskFunction | None,
        score_mod: ScoreFunction | None,
        scale: float | None,
    ) -> Tensor:
        """log Σᵢ exp(scoreᵢⱼ − lseᵢ) for each key j, over the judges i of its group of heads.

        That is the log-sum-exp of attention from the keys to the judges, so no score is stored.
        """
        keys = storage.keys.to(self.q.dtype)
        batch, q_heads, count, dim = self.q.shape
        group = q_heads // keys.shape[1]
        pairs = _Transposed(mask, score_mod, positions, self.lse, group, count, length - count)
        queries = self.q.reshape(batch, keys.shape[1], group * count, dim)
        return attention(
            keys,
            queries,
            queries[..., :1],
            mask=pairs.was_seen,
            score_mod=pairs.log_weight,
            scale=scale,
            q_scale=storage.k_scale,
            q_offset=0,
            return_lse=True,
        )[1]


@dataclasses.dataclass(eq=False)
class _Transposed:
    """A mask and a score function, for attention from the rows of a cache to its judges."""

    mask: MaskFunction | None
    score_mod: ScoreFunction | None
    positions: Tensor
    lse: Tensor
    group: int
    count: int
    earliest: int

    def pair(self, b: Tensor, kv_head: Tensor, row: Tensor, judge: Tensor) -> tuple[Tensor, ...]:
        h = kv_head * self.group + judge // self.count
        return h, self.earliest + judge % self.count, self.positions[b, kv_head, row].long()

    def was_seen(self, b: Tensor, kv_head: Tensor, row: Tensor, judge: Tensor) -> Tensor:
        h, i, j = self.pair(b, kv_head, row, judge)
        return j <= i if self.mask is None else (j <= i) & self.mask(b, h, i, j)

    def log_weight(
        self, score: Tensor, b: Tensor, kv_head: Tensor, row: Tensor, judge: Tensor
    ) -> Tensor:
        h, i, j = self.pair(b, kv_head, row, judge)
        if self.score_mod is not None:
            score = self.score_mod(score, b, h, i, j)
        return score - self.lse[b, h, judge % self.count]
