"""A LLaMA-shaped model, each of whose layers is given its attention as a function."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

# From q, k and v, each [batch, heads, length, dim], to the output.
Attention = Callable[[Tensor, Tensor, Tensor], Tensor]


class Shape(NamedTuple):
    hidden: int
    heads: int

    @property
    def head_dim(self) -> int:
        return self.hidden // self.heads

    @property
    def intermediate(self) -> int:
        """8/3 of the hidden size, rounded up to a multiple of 256."""
        return -(-self.hidden // 96) * 256


def rotations(length: int, shape: Shape, device: torch.device | str) -> Tensor:
    """The cosines and sines of rotary embeddings, as [2, length, 1, head_dim / 2]."""
    speeds = 10_000 ** -(torch.arange(0, shape.head_dim, 2, device=device) / shape.head_dim)
    angles = torch.arange(length, device=device)[:, None, None] * speeds
    return torch.stack([angles.cos(), angles.sin()])


def _rotate(x: Tensor, rotations: Tensor) -> Tensor:
    (cos, sin), (real, imaginary) = rotations.to(x.dtype), x.chunk(2, -1)
    return torch.cat([real * cos - imaginary * sin, real * sin + imaginary * cos], -1)


class Layer(nn.Module):
    def __init__(self, shape: Shape, attention: Attention) -> None:
        super().__init__()
        hidden, intermediate = shape.hidden, shape.intermediate
        self.heads, self.attention = shape.heads, attention
        self.attention_norm, self.mlp_norm = nn.RMSNorm(hidden, 1e-5), nn.RMSNorm(hidden, 1e-5)
        self.q, self.k, self.v, self.out = (nn.Linear(hidden, hidden, bias=False) for _ in range(4))
        self.gate, self.up = (nn.Linear(hidden, intermediate, bias=False) for _ in range(2))
        self.down = nn.Linear(intermediate, hidden, bias=False)

    def forward(self, x: Tensor, rotations: Tensor) -> Tensor:
        y = self.attention_norm(x)
        q, k, v = (linear(y).unflatten(2, (self.heads, -1)) for linear in (self.q, self.k, self.v))
        q, k = _rotate(q, rotations), _rotate(k, rotations)
        # The output has the layout of q, so neither transpose copies anything.
        y = self.attention(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2))
        x = x + self.out(y.transpose(1, 2).flatten(2))
        y = self.mlp_norm(x)
        return x + self.down(nn.functional.silu(self.gate(y)) * self.up(y))


class Model(nn.Module):
    def __init__(self, vocabulary: int, shape: Shape, attentions: Sequence[Attention]) -> None:
        super().__init__()
        self.shape = shape
        self.embedding = nn.Embedding(vocabulary, shape.hidden)
        self.layers = nn.ModuleList(Layer(shape, attention) for attention in attentions)
        self.norm = nn.RMSNorm(shape.hidden, 1e-5)
        self.head = nn.Linear(shape.hidden, vocabulary, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        x, turns = self.embedding(tokens), rotations(tokens.shape[1], self.shape, tokens.device)
        for layer in self.layers:
            x = layer(x, turns)
        return self.head(self.norm(x))
