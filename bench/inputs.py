"""A problem as dense tensors and plain functions, which every contender understands."""

from collections.abc import Callable
from typing import NamedTuple

import torch

Function = Callable[..., torch.Tensor]


class Inputs(NamedTuple):
    q: torch.Tensor
    k: torch.Tensor
    v: torch.Tensor
    mask: Function | None
    score_mod: Function | None

    def output_gradient(self) -> torch.Tensor:
        """The same on every call."""
        generator = torch.Generator(self.q.device).manual_seed(2)
        return normal(generator, *self.q.shape[:3], self.v.shape[3])


def normal(
    generator: torch.Generator, batch: int, heads: int, length: int, dim: int
) -> torch.Tensor:
    """Stored [batch, length, heads, dim] and passed as a transposed view, as models do."""
    shape = batch, length, heads, dim
    stored = torch.randn(shape, generator=generator, device=generator.device, dtype=torch.bfloat16)
    return stored.transpose(1, 2)
