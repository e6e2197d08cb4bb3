"""Sparse attention with a learned index."""

from typing import Unpack

import torch
from torch import Tensor

from .._checks import check_tensor, integer
from .._operands import MAX_HEAD_DIM, check_data
from ..masks import MaskFunction
from ..selection import indexed_attention
from ..selection._program import Sequences


class IndexedSparseAttention(torch.nn.Module):
    """MiniMax Sparse Attention (arXiv 2606.13392), over q, k and v of [batch, heads, length, dim].

    Index heads score the keys, and each query attends causally to its best blocks of them. The
    module holds the projections of the index, which learn only from the loss that it returns.

    Args:
        hidden_dim: The dim of the hidden states from which the index is projected.
        index_heads: Each serves a run of query heads. They share one head of index keys.
        index_dim: The dim of an index head.
        block_size: The keys in a block.
        top_k: The blocks that a query keeps, its own included.
        scale: That of the attention: 1/√dim by default.
    """

    def __init__(
        self,
        hidden_dim: int,
        index_heads: int,
        index_dim: int = 128,
        *,
        block_size: int = 128,
        top_k: int = 16,
        scale: float | None = None,
    ) -> None:
        super().__init__()
        self.hidden_dim = integer("hidden_dim", hidden_dim, least=1)
        self.index_heads = integer("index_heads", index_heads, least=1)
        self.index_dim = integer("index_dim", index_dim, 1, MAX_HEAD_DIM)
        self.block_size = integer("block_size", block_size, least=1)
        self.top_k = integer("top_k", top_k, least=1)
        self.scale = scale
        self.index_query = torch.nn.Linear(hidden_dim, index_heads * index_dim, bias=False)
        self.index_key = torch.nn.Linear(hidden_dim, index_dim, bias=False)

    def project(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """The index queries and keys. No gradient flows back to `hidden`."""
        check_tensor("hidden", hidden)
        if hidden.ndim != 3 or hidden.shape[2] != self.hidden_dim:
            raise ValueError(
                f"hidden has shape {list(hidden.shape)}; make it [batch, length, {self.hidden_dim}]"
            )
        hidden = hidden.detach()
        queries = self.index_query(hidden).unflatten(2, (self.index_heads, self.index_dim))
        return queries.transpose(1, 2), self.index_key(hidden)[:, None]

    def forward(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        hidden: Tensor,
        *,
        index_k: Tensor | None = None,
        mask: MaskFunction | None = None,
        with_loss: bool | None = None,
        **sequences: Unpack[Sequences],
    ) -> tuple[Tensor, Tensor | None]:
        """Gives the output, and the KL loss of the index or None.

        Args:
            hidden: [batch, q_length, hidden_dim].
            index_k: For decoding: the cached index keys from `project`, the new ones included.
            mask: Applies as well as causal order. It must not depend on the head.
            with_loss: Whether to compute the loss. By default, in training mode.
        """
        check_data("q", q)
        index_q, new_index_k = self.project(hidden)
        index_k = new_index_k.to(q.dtype) if index_k is None else index_k
        result = indexed_attention(
            q,
            k,
            v,
            index_q.to(q.dtype),
            index_k,
            size=self.block_size,
            count=self.top_k,
            mask=mask,
            scale=self.scale,
            return_loss=self.training if with_loss is None else with_loss,
            **sequences,
        )
        return (result, None) if isinstance(result, Tensor) else result

    def extra_repr(self) -> str:
        return f"block_size={self.block_size}, top_k={self.top_k}"
