"""A small network that decides which keys each block of queries drops."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from .. import masks
from .._attention import Result, attention
from .._checks import integer
from .._modifiers import both, chain
from .._operands import check_data
from ..selection import cutoff

# A score is a key's own term, plus a product of this many of the block's and the key's.
_RANK = 4
# With these, a mask would see other positions than those by which `Routing.keep` is stored. With
# lengths, the router would have ranked rows that are not in use.
_MOVING = (
    "q_lengths",
    "kv_lengths",
    "q_offset",
    "kv_offset",
    "head_offset",
    "kv_positions",
    "cu_seqlens_q",
    "cu_seqlens_kv",
    "page_table",
)


class Routing(NamedTuple):
    """What a `SparsityRouter` has decided for one layer.

    Attributes:
        keep: [batch, heads, query blocks, kv_length] of bool.
        gate: In training, zeros of that shape through which the router gets its gradient.
        sparsity: [batch, heads]: the share that is dropped of the keys that may be.
        loss: The regulariser: the squared distance of the mean sparsity from the target.
    """

    keep: Tensor
    gate: Tensor | None
    sparsity: Tensor
    loss: Tensor
    block_size: int
    causal: bool

    def attend(self, q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Result:
        """Attention over the kept keys.

        It takes the keywords of `flashmsa.attention`, but no offsets, lengths, packing or pages.
        """
        for name in _MOVING:
            if options.get(name) is not None:
                raise ValueError(f"a routing is for q and k as they are stored; leave out {name}")
        keep, gate, size = self.keep, self.gate, self.block_size
        check_data("k", k, check_data("q", q))
        if keep.shape != (*q.shape[:2], -(-q.shape[2] // size), k.shape[2]):
            raise ValueError("this routing is for queries and keys of another shape")
        mask = both(masks.causal() if self.causal else None, options.pop("mask", None))
        mask = both(mask, lambda b, h, i, j: keep[b, h, i // size, j])
        score_mod = options.pop("score_mod", None)
        if gate is not None:
            score_mod = chain(score_mod, lambda s, b, h, i, j: s + gate[b, h, i // size, j])
        result: Result = attention(q, k, v, mask=mask, score_mod=score_mod, **options)
        return result


class _StraightThrough(torch.autograd.Function):
    """Zeros, from which a gradient g reaches the soft mask as g − caution · |g|.

    A model has already tuned the weights of the keys that it uses, so their g averages 0 although
    to drop one would cost much. By g alone a router can drift to dropping just those keys.
    """

    @staticmethod
    def forward(ctx: Any, soft: Tensor, caution: float) -> Tensor:
        ctx.caution = caution
        return torch.zeros_like(soft)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient - ctx.caution * gradient.abs(), None


class SparsityRouter(torch.nn.Module):
    """From the norms of queries and keys and a layer's index, chooses the keys to attend to.

    One two-layer MLP gives each head's sparsity, and a score for each block of queries and key.
    Each block keeps its best keys. In training it samples them, by adding Gumbel noise.

    Args:
        target_sparsity: Where the regulariser pulls the mean over the heads, and where it starts.
        block_size: The queries that share their keys. A multiple of 128 is fast.
        causal: Makes the attention causal, and lets no token affect the routing of an earlier one.
            The keys from a block's first query on are always kept.
        hidden: The width of the MLP.
        temperature: That of the sigmoid which stands for the hard choice in the gradient.
        caution: From 0 to 1: how much more a gradient counts when it asks for a key than when it
            asks against one. 0 is the plain straight-through estimator.
    """

    def __init__(
        self,
        target_sparsity: float = 0.5,
        *,
        block_size: int = 128,
        causal: bool = False,
        hidden: int = 64,
        temperature: float = 1.0,
        caution: float = 0.5,
    ) -> None:
        super().__init__()
        if not 0 < target_sparsity < 1:
            raise ValueError(f"target_sparsity is {target_sparsity}; make it between 0 and 1")
        if not temperature > 0:
            raise ValueError(f"temperature is {temperature}; make it positive")
        if not 0 <= caution <= 1:
            raise ValueError(f"caution is {caution}; make it from 0 to 1")
        self.target_sparsity, self.causal = target_sparsity, causal
        self.temperature, self.caution = temperature, caution
        self.block_size = integer("block_size", block_size, least=1)
        self.mlp = torch.nn.Sequential(
            torch.nn.Linear(3, integer("hidden", hidden, least=1)),
            torch.nn.GELU(),
            torch.nn.Linear(hidden, 2 * (1 + _RANK)),
        )

    def forward(self, q: Tensor, k: Tensor, layer: int = 0) -> Routing:
        """Routes [batch, heads, q_length, dim] to [batch, kv_heads, kv_length, dim].

        The router reads them detached.
        """
        self._check(q, k)
        size, keys = self.block_size, torch.arange(k.shape[2], device=q.device)
        # Each block may drop the keys before its `end`.
        ends = torch.arange(0, q.shape[2], size, device=q.device) + (k.shape[2] - q.shape[2])
        ends = ends if self.causal else torch.full_like(ends, k.shape[2])
        droppable, candidates = keys < ends[:, None], ends.clamp(min=0)

        with torch.autocast(q.device.type, enabled=False):
            scores, sparsity = self._judge(q, k, integer("layer", layer), candidates)
        if self.training:
            scores = scores - torch.empty_like(scores).exponential_().clamp(min=1e-30).log()
        scores = scores.masked_fill(~droppable, -math.inf)
        kept = (1 - sparsity) * candidates
        bounds = cutoff(scores, k.shape[2], limits=kept.detach().ceil().clamp(min=1).long())
        keep = bounds.keeps(scores) | (~droppable & (keys < ends[:, None] + size))

        gate = self._gate(scores, bounds.lower, kept) if self.training else None
        weights = candidates.clamp(min=1)
        by_head = (sparsity * weights).sum(2) / weights.sum()
        loss = (by_head.mean() - self.target_sparsity) ** 2
        return Routing(keep, gate, by_head, loss, size, self.causal)

    def _judge(self, q: Tensor, k: Tensor, layer: int, candidates: Tensor) -> tuple[Tensor, Tensor]:
        """The scores, and the sparsity of each head as each of its blocks knows it."""
        size, group = self.block_size, q.shape[1] // k.shape[1]
        q_norms, k_norms = _log_rms(q), _log_rms(k)
        # A causal block is judged by the queries up to its first.
        padding = (size - 1, 0) if self.causal else (0, -q.shape[2] % size)
        block_norms = functional.avg_pool1d(functional.pad(q_norms, padding, "replicate"), size)
        seen = functional.pad(k_norms.cumsum(2), (1, 0))[..., candidates] / candidates.clamp(min=1)

        blocks = self._run(block_norms, seen.repeat_interleave(group, 1), layer)[..., : 1 + _RANK]
        keys = self._run(torch.zeros_like(k_norms), k_norms, layer)[..., 1 + _RANK :]
        factors = functional.pad(blocks[..., 1:], (1, 0), value=1)
        scores = factors @ keys.repeat_interleave(group, 1).mT

        logits = blocks[..., 0]
        if self.causal:
            logits = logits.cumsum(2) / torch.arange(1, logits.shape[2] + 1, device=q.device)
        else:
            logits = logits.mean(2, keepdim=True).expand_as(logits)
        target = self.target_sparsity
        return scores, torch.sigmoid(logits + math.log(target / (1 - target)))

    def _run(self, q_norms: Tensor, k_norms: Tensor, layer: int) -> Tensor:
        features = torch.stack([q_norms, k_norms, torch.full_like(q_norms, math.log1p(layer))], 3)
        outputs: Tensor = self.mlp(features.to(next(self.parameters()).dtype))
        return outputs.float()

    def _gate(self, scores: Tensor, edge: Tensor, kept: Tensor) -> Tensor:
        """Zeros, with the gradient of a soft mask whose edge moves to keep its sum at `kept`."""
        soft = torch.sigmoid((scores - edge.nan_to_num()[..., None]) / self.temperature)
        slope = (soft * (1 - soft)).detach()
        share = slope / slope.sum(3, keepdim=True).clamp(min=1e-20)
        soft = soft - share * (soft.sum(3) - kept)[..., None]
        gate: Tensor = _StraightThrough.apply(soft, self.caution)  # type: ignore[no-untyped-call]
        return gate

    @staticmethod
    def _check(q: Tensor, k: Tensor) -> None:
        check_data("k", k, check_data("q", q))
        if 0 in q.shape or 0 in k.shape:
            raise ValueError(f"q is {list(q.shape)} and k is {list(k.shape)}; neither may be empty")
        if q.shape[0] != k.shape[0] or q.shape[1] % k.shape[1]:
            raise ValueError(
                f"q is {list(q.shape)} and k is {list(k.shape)}; give them one batch size, and q a "
                "whole multiple of the heads of k"
            )

    def extra_repr(self) -> str:
        return (
            f"target_sparsity={self.target_sparsity}, block_size={self.block_size}, "
            f"causal={self.causal}"
        )


def _log_rms(x: Tensor) -> Tensor:
    norms: Tensor = torch.linalg.vector_norm(x.detach(), dim=3, dtype=torch.float32)
    return (norms / math.sqrt(x.shape[3]) + 1e-6).log()
