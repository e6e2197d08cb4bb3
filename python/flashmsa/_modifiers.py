"""The mask and score functions that other libraries' arguments stand for."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ._attention import ScoreFunction
from ._checks import broadcasts_to, check_tensor
from ._trace.named import begin_aligned, end_aligned
from .masks import MaskFunction


def both(first: MaskFunction | None, second: MaskFunction | None) -> MaskFunction | None:
    if first is None or second is None:
        return second if first is None else first
    return lambda b, h, i, j: first(b, h, i, j) & second(b, h, i, j)


def chain(first: ScoreFunction | None, second: ScoreFunction | None) -> ScoreFunction | None:
    if first is None or second is None:
        return second if first is None else first
    return lambda score, b, h, i, j: second(first(score, b, h, i, j), b, h, i, j)


def capped(limit: float) -> ScoreFunction:
    inverse = 1 / limit
    return lambda score, b, h, i, j: torch.tanh(score * inverse) * limit


def alibi(slopes: Tensor) -> ScoreFunction:
    """For slopes of [sequences or 1, heads], with the last query on the last key."""

    def biased(score: Tensor, b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
        return end_aligned(score - slopes[b, h] * (begin_aligned(i) - j).abs())

    return biased


def from_tensor(
    name: str, table: Tensor, shape: Sequence[int]
) -> tuple[MaskFunction | None, ScoreFunction | None]:
    """A boolean tensor as a mask, or a float one as a bias, for scores of that shape.

    The axes before the last three are the batch, which the attention sees flattened.
    """
    check_tensor(name, table)
    if table.dtype != torch.bool and not table.dtype.is_floating_point:
        raise TypeError(f"{name} has dtype {table.dtype}; use bool, or a float dtype for a bias")
    if not broadcasts_to(table.shape, shape):
        raise ValueError(
            f"{name} has shape {list(table.shape)}; it must broadcast to {list(shape)}"
        )

    read = _reader(table, shape[:-3])
    if table.dtype == torch.bool:
        return read, None
    return None, lambda score, b, h, i, j: score + read(b, h, i, j)


def _reader(table: Tensor, batch: Sequence[int]) -> MaskFunction:
    """Indices are clamped, so an axis of size 1 broadcasts, and its gradient is summed."""
    rank = table.ndim
    if rank <= 3 or len(batch) == 1:
        return lambda b, h, i, j: table[(b, h, i, j)[4 - rank :]]
    # To flatten the table would copy it, and to divide b would compile in the batch sizes.
    axes = torch.meshgrid([torch.arange(n, device=table.device) for n in batch], indexing="ij")
    places = tuple(axis.flatten() for axis in axes[3 - rank :])
    return lambda b, h, i, j: table[(*[place[b] for place in places], h, i, j)]
