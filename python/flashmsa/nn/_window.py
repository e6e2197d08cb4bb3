"""A cache of constant size, for a sliding window and the first tokens."""

import torch
from torch import Tensor

from .. import masks
from .._attention import Result, ScoreFunction
from .._checks import integer
from .._dispatch import between_graphs
from ..masks import MaskFunction
from ._storage import Device, Scale, Storage

# A step of up to this many tokens overwrites no key that its own queries see.
_SHORT_STEP = 16


class WindowCache:
    """The keys and values of one layer under `causal() & (window(left) | global_tokens(n))`.

    The first n tokens keep their rows, and later ones go round the other rows.

    Args:
        batch: The number of sequences.
        left: How many keys before its own a query sees.
        global_tokens: How many of the first tokens every query sees.

    The other arguments are those of `PagedCache`.

    Attributes:
        lengths: The tokens that each sequence has seen: [batch] of int64, on the device.
    """

    @torch.inference_mode(False)  # so that calls outside that mode can update it too
    def __init__(
        self,
        batch: int,
        kv_heads: int,
        dim: int,
        *,
        left: int,
        global_tokens: int = 0,
        value_dim: int | None = None,
        dtype: torch.dtype = torch.bfloat16,
        device: Device = None,
        k_scale: Scale = None,
        v_scale: Scale = None,
    ) -> None:
        self._first = integer("global_tokens", global_tokens)
        self._ring = integer("left", left) + _SHORT_STEP
        self._mask = masks.causal() & (masks.window(left) | masks.global_tokens(self._first))
        rows = self._first + self._ring
        shape = integer("batch", batch), kv_heads, rows, dim
        self._storage = Storage.allocate(shape, value_dim, dtype, device, (k_scale, v_scale))
        self.lengths = self._storage.keys.new_zeros(batch, dtype=torch.int64)

        self._rows = torch.arange(rows, device=self.lengths.device)
        self._first_pages = torch.arange(batch, device=self.lengths.device)[:, None] * rows
        self._zeros = torch.zeros_like(self.lengths)

    @property
    def nbytes(self) -> int:
        """The size of the keys and values, which never changes."""
        return self._storage.nbytes

    @between_graphs
    def attend(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        *,
        counts: Tensor | None = None,
        mask: MaskFunction | None = None,
        score_mod: ScoreFunction | None = None,
        scale: float | None = None,
        sinks: Tensor | None = None,
        return_lse: bool = False,
    ) -> Result:
        """Appends the new tokens, and attends from them. It never waits for the device.

        Args:
            q: [batch, q_heads, tokens, dim].
            k: The keys of the same tokens.
            v: Their values.
            counts: [batch]: how many of each sequence's tokens are used.
            mask: Narrows the cache's own mask.

        The other arguments and the result are those of `flashmsa.attention`.
        """
        self._storage.check_step(q, k, v, len(self.lengths), mask)
        tokens, rows, starts = q.shape[2], len(self._rows), self.lengths
        steps = torch.arange(tokens, device=starts.device)

        if tokens <= _SHORT_STEP:
            storage, pages = (
                self._storage,
                self._first_pages + self._row_of(starts[:, None] + steps),
            )
            storage.as_pages().append(k, v, self._zeros, counts=counts, page_table=pages)
            ends = starts + _used(counts, tokens)
            positions, kv_lengths = self._positions(ends), ends.clamp(max=rows)
        else:
            # The new tokens follow the rows in use, in a copy.
            storage, held = self._storage.grown(tokens), starts.clamp(max=rows)
            storage.append(k, v, held, counts=counts)
            ends = starts + _used(counts, tokens)
            positions = torch.nn.functional.pad(self._positions(starts), (0, tokens))
            positions.scatter_(1, held[:, None] + steps, starts[:, None] + steps)
            kv_lengths = held + ends - starts

        result = storage.attend(
            q,
            mask=self._mask if mask is None else self._mask & mask,
            score_mod=score_mod,
            scale=scale,
            sinks=sinks,
            return_lse=return_lse,
            q_offset=starts,
            q_lengths=counts,
            kv_lengths=kv_lengths,
            kv_positions=positions[:, None],
        )
        if storage is not self._storage:
            step = self._positions(ends) - starts[:, None]
            is_new = (step >= 0) & (self._rows < ends[:, None])
            sources = torch.where(is_new, held[:, None] + step, self._rows)
            self._storage.gather(storage, sources[:, None])
        self.lengths.copy_(ends)
        return result

    def free(self, sequence: int) -> None:
        """Empties the sequence."""
        self.lengths[integer("the sequence", sequence, 0, len(self.lengths) - 1)] = 0

    def _row_of(self, position: Tensor) -> Tensor:
        return position.minimum(self._first + (position - self._first) % self._ring)

    def _positions(self, lengths: Tensor) -> Tensor:
        """The last position below each of `lengths` that each row has held, or else its first."""
        laps = (lengths[:, None] - 1 - self._rows).clamp_(min=0) // self._ring
        laps[:, : self._first] = 0
        return self._rows.add(laps, alpha=self._ring)


def _used(counts: Tensor | None, tokens: int) -> Tensor | int:
    return tokens if counts is None else counts.clamp(0, tokens)
