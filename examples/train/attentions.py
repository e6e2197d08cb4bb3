"""The masks of the model, and the ways to compute its attention."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

import flashmsa

from .model import Attention

WINDOW = 1024
GLOBAL_TOKENS = 16
FLEX_BLOCK = 128

Mask = Callable[[Any, Any, Tensor, Tensor], Tensor]


def causal(b: Any, h: Any, i: Tensor, j: Tensor) -> Tensor:
    return j <= i


def window_and_global(window: int = WINDOW, first: int = GLOBAL_TOKENS) -> Mask:
    return lambda b, h, i, j: (j <= i) & ((i - j <= window) | (j < first))


def with_flashmsa(mask: Mask, precise: bool = False) -> Attention:
    return functools.partial(flashmsa.attention, mask=mask, precise=precise)


def plain(mask: Mask) -> Attention:
    """The formula, with every score in memory."""

    def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        positions = torch.arange(q.shape[2], device=q.device)
        scores = (q @ k.mT).float() / math.sqrt(q.shape[3])
        scores = scores.masked_fill(~mask(0, 0, positions[:, None], positions), -math.inf)
        return scores.softmax(-1).to(v.dtype) @ v

    return attention


def dense_causal(backend: SDPBackend) -> Attention:
    def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        with sdpa_kernel(backend):
            return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)

    return attention


def with_flex(length: int, device: str) -> Attention:
    """FlexAttention on `window_and_global`."""
    from torch.nn.attention.flex_attention import flex_attention

    torch.compiler.reset()
    compiled = torch.compile(flex_attention, dynamic=False)
    return functools.partial(compiled, block_mask=block_mask(length, device))


def block_mask(length: int, device: str) -> Any:
    """Derived from the corners of the blocks, since `create_block_mask` visits every pair."""
    from torch.nn.attention.flex_attention import BlockMask

    def listed(live: Tensor) -> tuple[Tensor, Tensor]:
        flags = live[None, None].int()
        return flags.sum(-1).int(), flags.argsort(dim=-1, descending=True, stable=True).int()

    j = torch.arange(0, length, FLEX_BLOCK, device=device)
    distance, spread = j[:, None] - j, FLEX_BLOCK - 1
    some = (distance >= 0) & ((distance - spread <= WINDOW) | (j < GLOBAL_TOKENS))
    full = (distance > 0) & (distance + spread <= WINDOW)
    return BlockMask.from_kv_blocks(
        *listed(some & ~full),
        *listed(full),
        BLOCK_SIZE=FLEX_BLOCK,
        mask_mod=window_and_global(),
        seq_lengths=(length, length),
    )


class LeftOut(torch.autograd.Function):
    """Costs nothing, yet keeps q, k and v in both passes of the layer."""

    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return v

    @staticmethod
    def backward(ctx: Any, dout: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return dout, dout, dout
