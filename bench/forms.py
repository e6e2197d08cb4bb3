"""Ways to hand a problem to flashmsa: as it is, paged, packed, with lengths or in FP8."""

from typing import Any, NamedTuple

import torch

import flashmsa

from .inputs import Inputs

PAGE_SIZE = 16


class Call(NamedTuple):
    q: torch.Tensor
    k: torch.Tensor
    v: torch.Tensor
    keywords: dict[str, Any]

    def dequantized(self, inputs: Inputs) -> Inputs:
        """`inputs`, with the values that are left of those that this call has in FP8."""
        rounded: dict[str, Any] = {
            name: flashmsa.dequantize(x, self.keywords[f"{name}_scale"])
            for name, x in zip("qkv", self[:3], strict=True)
            if x.dtype == torch.float8_e4m3fn
        }
        return inputs._replace(**rounded)


def plain(inputs: Inputs) -> Call:
    return Call(*inputs[:3], {"mask": inputs.mask, "score_mod": inputs.score_mod})


def paged(inputs: Inputs) -> Call:
    """Shuffled pages, each stored [rows, heads, dim], and lengths that only the device knows."""
    q, k, v, keywords = plain(inputs)
    batch, _, length, _ = k.shape
    pages = batch * length // PAGE_SIZE
    order = torch.randperm(pages, generator=torch.Generator().manual_seed(0)).to(k.device)
    k, v = (x.transpose(1, 2).reshape(pages, PAGE_SIZE, -1, x.shape[3])[order] for x in (k, v))
    table = order.argsort().view(batch, -1).int()
    keywords |= {"page_table": table, "kv_lengths": table.new_full([batch], length)}
    return Call(q, k.transpose(1, 2), v.transpose(1, 2), keywords)


def with_lengths(inputs: Inputs) -> Call:
    """For a mask that keeps the first keys of each sequence."""
    assert inputs.mask
    batch, _, length, _ = inputs.k.shape
    b, k = (torch.arange(size, device=inputs.k.device) for size in (batch, length))
    lengths = inputs.mask(b[:, None], 0, 0, k).sum(1).int()
    return Call(*inputs[:3], {"kv_lengths": lengths})


def packed(inputs: Inputs) -> Call:
    """For a mask of causal documents, each of which starts with a query that sees only itself."""
    assert inputs.mask
    length = inputs.q.shape[2]
    q = torch.arange(1, length, device=inputs.q.device)
    inner = q[~inputs.mask(0, 0, q, q - 1)].tolist()
    starts = q.new_tensor([0, *inner, length]).int()
    mask = flashmsa.masks.causal()
    return Call(*inputs[:3], {"mask": mask, "cu_seqlens_q": starts, "cu_seqlens_kv": starts})


def fp8_cache(inputs: Inputs) -> Call:
    q, k, v, keywords = plain(inputs)
    (k, k_scale), (v, v_scale) = (flashmsa.quantize(x, "head") for x in (k, v))
    return Call(q, k, v, keywords | {"k_scale": k_scale, "v_scale": v_scale})


def fp8(inputs: Inputs) -> Call:
    q, k, v, keywords = fp8_cache(inputs)
    q, q_scale = flashmsa.quantize(q, "head")
    return Call(q, k, v, keywords | {"q_scale": q_scale})
