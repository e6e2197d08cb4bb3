"""A cache that drops the keys which recent queries attend to least."""

import math

import torch
from torch import Tensor

from .._attention import Result, ScoreFunction
from .._checks import integer
from .._dispatch import between_graphs
from ..masks import MaskFunction
from ._judges import Judges
from ._storage import CAUSAL, Device, Scale, Storage


class EvictingCache:
    """The keys and values of one layer, less a share that it drops for each head by score.

    A key's score is the weight that the last queries of its group of heads gave it. When a step
    does not fit, the cache attends in a larger copy, and then moves the keys that it keeps to
    memory of their size plus `slack`.

    Args:
        batch: The number of sequences. They all have one length.
        drop: The share of all tokens so far that an eviction leaves out, from 0 to 1.
        first: How many of the first tokens always stay.
        recent: How many of the last tokens always stay.
        judges: How many of the last queries give the scores.
        slack: The tokens that fit between two evictions.

    The other arguments are those of `PagedCache`.

    Attributes:
        length: The tokens that each sequence has seen.
    """

    def __init__(
        self,
        batch: int,
        kv_heads: int,
        dim: int,
        *,
        drop: float,
        first: int = 4,
        recent: int = 64,
        judges: int = 32,
        slack: int = 64,
        value_dim: int | None = None,
        dtype: torch.dtype = torch.bfloat16,
        device: Device = None,
        k_scale: Scale = None,
        v_scale: Scale = None,
    ) -> None:
        if not 0 <= drop <= 1:
            raise ValueError(f"drop is {drop}; make it a share from 0 to 1")
        self._drop = drop
        self._first, self._recent = integer("first", first), integer("recent", recent)
        self._judge_count, self._slack = integer("judges", judges, least=1), integer("slack", slack)
        shape = integer("batch", batch), kv_heads, 0, dim
        self._storage = Storage.allocate(shape, value_dim, dtype, device, (k_scale, v_scale))
        self._positions = self._storage.keys.new_empty(shape[:3], dtype=torch.int32)
        self._judges: Judges | None = None
        self._held = 0
        self.length = 0

    @property
    def positions(self) -> Tensor:
        """Those of the keys that it holds, in rising order: [batch, kv_heads, held]."""
        return self._positions[:, :, : self._held]

    @property
    def nbytes(self) -> int:
        """The size of the keys and values, with their slack."""
        return self._storage.nbytes

    @between_graphs
    def attend(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        *,
        mask: MaskFunction | None = CAUSAL,
        score_mod: ScoreFunction | None = None,
        scale: float | None = None,
        sinks: Tensor | None = None,
        return_lse: bool = False,
    ) -> Result:
        """Appends the new tokens, attends from them to all that it then holds, and may evict.

        Args:
            q: [batch, q_heads, tokens, dim].
            k: The keys of the same tokens.
            v: Their values.

        The other arguments and the result are those of `flashmsa.attention`.
        """
        batch, _, capacity = self._positions.shape
        self._storage.check_step(q, k, v, batch, mask)
        if self._storage.is_capturing():
            raise RuntimeError("an EvictingCache changes its size, so no CUDA graph can capture it")
        judges = self._judges or Judges.absent(q, self._judge_count)
        if q.shape[1] != judges.q.shape[1]:
            raise ValueError(f"q has {q.shape[1]} heads, and had {judges.q.shape[1]} before")
        tokens = q.shape[2]
        held, length = self._held + tokens, self.length + tokens

        storage, positions = self._storage, self._positions
        if held > capacity:
            storage = storage.head(self._held).grown(tokens)
            positions = self._followed_by(self.positions, self.length, tokens)
        storage.append(k, v, positions.new_full((batch,), self._held))
        out, lse = storage.head(held).attend(
            q,
            mask=mask,
            score_mod=score_mod,
            scale=scale,
            sinks=sinks,
            return_lse=True,
            q_offset=self.length,
            kv_positions=positions[:, :, :held],
        )
        judges = judges.followed_by(q.detach(), lse.detach())

        if held > capacity:
            keep = max(length - math.floor(self._drop * length), self._first + self._recent)
            rows = torch.arange(held, device=q.device).expand_as(positions)
            if keep < held:
                scores = judges.log_weights(storage, positions, length, mask, score_mod, scale)
                rows = self._choose(rows, scores, keep)
            held = rows.shape[2]
            kept = storage.empty(held + self._slack)
            kept.gather(storage, rows)
            self._positions = self._followed_by(positions.gather(2, rows), length, self._slack)
            self._storage = kept
        self._judges, self._held, self.length = judges, held, length
        return (out, lse) if return_lse else out

    def _choose(self, rows: Tensor, scores: Tensor, keep: int) -> Tensor:
        """Ties go to the earlier key."""
        begin, end = self._first, rows.shape[2] - self._recent
        ranking = scores[:, :, begin:end].argsort(dim=2, descending=True, stable=True)
        best = ranking[:, :, : keep - self._first - self._recent].sort().values + begin
        return torch.cat([rows[:, :, :begin], best, rows[:, :, end:]], 2)

    @staticmethod
    def _followed_by(positions: Tensor, start: int, count: int) -> Tensor:
        later = torch.arange(start, start + count, dtype=positions.dtype, device=positions.device)
        return torch.cat([positions, later.expand(*positions.shape[:2], count)], 2)
