"""What all caches share: their memory, and the checks of a call."""

import dataclasses
import math
from typing import Any, Self

import torch
from torch import Tensor

from .. import masks
from .._append import ROW_DTYPES, append
from .._attention import Result, attention
from .._checks import check_mask_function, integer
from .._operands import FP8, MAX_HEAD_DIM, check_data

CAUSAL = masks.causal()

Device = torch.device | str | None
Scale = Tensor | float | None


@dataclasses.dataclass(frozen=True)
class Storage:
    """Keys and values of [batch or pages, heads, rows, dim], and the scales of FP8 ones."""

    keys: Tensor
    values: Tensor
    k_scale: Tensor | None
    v_scale: Tensor | None

    @classmethod
    def allocate(
        cls,
        shape: tuple[int, int, int, int],
        value_dim: int | None,
        dtype: torch.dtype,
        device: Device,
        scales: tuple[Scale, Scale],
    ) -> Self:
        batch, heads, rows, dim = shape
        if dtype not in ROW_DTYPES:
            raise TypeError(f"dtype is {dtype}; use {' or '.join(map(str, ROW_DTYPES))}")
        heads = integer("kv_heads", heads, least=1)
        dim = integer("dim", dim, 1, MAX_HEAD_DIM)
        value_dim = dim if value_dim is None else integer("value_dim", value_dim, 1, MAX_HEAD_DIM)
        keys, values = (
            torch.empty(batch, rows, heads, width, dtype=dtype, device=device).transpose(1, 2)
            for width in (dim, value_dim)
        )
        k_scale, v_scale = scales
        return cls(keys, values, _scale("k_scale", k_scale, keys), _scale("v_scale", v_scale, keys))

    @property
    def nbytes(self) -> int:
        return self.keys.nbytes + self.values.nbytes

    def head(self, rows: int) -> Self:
        """A view of the first rows."""
        return self._with(self.keys[:, :, :rows], self.values[:, :, :rows])

    def as_pages(self) -> Self:
        """A view in which row r of sequence b is the page b · rows + r."""
        return self._with(*(x.transpose(1, 2).flatten(0, 1)[:, :, None] for x in self._parts()))

    def grown(self, extra: int) -> Self:
        """A copy, with room for `extra` rows more."""
        rows = self.keys.shape[2]
        larger = self.empty(rows + extra)
        for target, source in zip(larger.head(rows)._parts(), self._parts(), strict=True):
            target.copy_(source)
        return larger

    def gather(self, source: Self, rows: Tensor) -> None:
        """Fills the first rows with those of `source` that [batch, heads or 1, count] lists."""
        for target, x in zip(self.head(rows.shape[2])._parts(), source._parts(), strict=True):
            bits = torch.uint8 if x.dtype in FP8 else x.dtype  # which `gather` lacks
            target.view(bits).copy_(x.view(bits).gather(2, rows[..., None].expand_as(target)))

    def copy_page(self, source: int, target: int) -> None:
        for x in self._parts():
            x[target] = x[source]

    def append(self, k: Tensor, v: Tensor, starts: Tensor, **options: Any) -> None:
        append(k, v, *self._parts(), starts, k_scale=self.k_scale, v_scale=self.v_scale, **options)

    def attend(self, q: Tensor, **options: Any) -> Result:
        result: Result = attention(
            q, *self._parts(), k_scale=self.k_scale, v_scale=self.v_scale, **options
        )
        return result

    def check_step(self, q: Tensor, k: Tensor, v: Tensor, batch: int, mask: object) -> None:
        """Checks the new tokens of a call, before any state changes."""
        for name, x in (("q", q), ("k", k), ("v", v)):
            check_data(name, x, self.keys.device)
        _, heads, _, dim = self.keys.shape
        tokens = q.shape[2]
        for name, x, shape in (
            ("q", q, (batch, q.shape[1], tokens, dim)),
            ("k", k, (batch, heads, tokens, dim)),
            ("v", v, (batch, heads, tokens, self.values.shape[3])),
        ):
            if x.shape != shape:
                raise ValueError(f"{name} has shape {list(x.shape)}; make it {list(shape)}")
        if mask is not None:
            check_mask_function(mask)

    def is_capturing(self) -> bool:
        return self.keys.is_cuda and torch.cuda.is_current_stream_capturing()

    def empty(self, rows: int) -> Self:
        """New memory for the same sequences and heads."""
        batch, heads, _, _ = self.keys.shape
        parts = (x.new_empty(batch, rows, heads, x.shape[3]) for x in self._parts())
        return self._with(*(x.transpose(1, 2) for x in parts))

    def _parts(self) -> tuple[Tensor, Tensor]:
        return self.keys, self.values

    def _with(self, keys: Tensor, values: Tensor) -> Self:
        return type(self)(keys, values, self.k_scale, self.v_scale)


def _scale(name: str, scale: Scale, keys: Tensor) -> Tensor | None:
    if scale is None:
        return None
    if keys.dtype not in FP8:
        raise ValueError(f"{name} is for a cache of float8_e4m3fn, but dtype is {keys.dtype}")
    scale = torch.as_tensor(scale, dtype=torch.float32, device=keys.device).detach().clone()
    if scale.shape not in ((), keys.shape[1:2]):
        raise ValueError(f"{name} has shape {list(scale.shape)}; make it [] or [{keys.shape[1]}]")
    if not ((scale > 0) & (scale < math.inf)).all():
        raise ValueError(f"{name} must be positive and finite")
    return scale
