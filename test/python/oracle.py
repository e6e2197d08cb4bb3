"""Plain attention in PyTorch, and the rule by which flashmsa's results are held to it."""

import math

import torch

import flashmsa

LSE_TOLERANCE = 1e-4


def random_qkv(
    device,
    q_len=200,
    kv_len=None,
    *,
    batch=2,
    heads=2,
    kv_heads=None,
    dim=64,
    value_dim=None,
    dtype=torch.bfloat16,
):
    kv_len = q_len if kv_len is None else kv_len
    kv_heads = heads if kv_heads is None else kv_heads
    shapes = (heads, q_len, dim), (kv_heads, kv_len, dim), (kv_heads, kv_len, value_dim or dim)
    return [torch.randn(batch, *shape, device=device).to(dtype) for shape in shapes]


def causal(b, h, q, k):
    return k <= q


def positions(q, k):
    """Batch, head, query and key indices that broadcast against the scores."""
    sizes = (*q.shape[:3], k.shape[2])
    return [
        torch.arange(size, device=q.device).view([size if a == axis else 1 for a in range(4)])
        for axis, size in enumerate(sizes)
    ]


def plain_attention(q, k, v, dtype, mask=None, score_mod=None, scale=None):
    """The products are in `dtype`. The softmax is in float32 at least, as it is in models."""
    group = q.shape[1] // max(k.shape[1], 1)
    k, v = (x.to(dtype).repeat_interleave(group, 1) for x in (k, v))
    scores = (q.to(dtype) @ k.mT).to(torch.promote_types(dtype, torch.float32))
    scores = scores * (1 / math.sqrt(q.shape[3]) if scale is None else scale)
    if score_mod is not None:
        scores = score_mod(scores, *positions(q, k)).to(scores.dtype).expand(scores.shape)
    if mask is not None:
        keep = mask if isinstance(mask, torch.Tensor) else mask(*positions(q, k))
        scores = scores.masked_fill(~keep, -math.inf)
    lse = scores.logsumexp(-1)
    weights = scores.softmax(-1).masked_fill(lse[..., None] == -math.inf, 0)
    return weights.to(dtype) @ v, lse


def assert_accurate(result, q, k, v, **options):
    """At most twice the error of plain attention in the same dtype, plus one rounding."""
    out, lse = result if isinstance(result, tuple) else (result, None)
    exact, exact_lse = plain_attention(q, k, v, torch.float64, **options)
    assert (out.shape, out.dtype, out.device) == (exact.shape, q.dtype, q.device)
    if lse is not None:
        assert lse.dtype == torch.float32
        torch.testing.assert_close(lse.double(), exact_lse, rtol=1e-5, atol=LSE_TOLERANCE)
    if out.numel():
        plain = plain_attention(q, k, v, q.dtype, **options)[0]
        floor = torch.finfo(q.dtype).eps / 2 * exact.abs().max() + 1e-6
        assert (out - exact).abs().max() <= 2 * (plain - exact).nan_to_num(0).abs().max() + floor
        assert not out[exact_lse == -math.inf].any()


def check(q, k, v, *, definition=None, **options):
    """Runs flashmsa and checks it. `definition` is the mask in a form that the oracle can run."""
    result = flashmsa.attention(q, k, v, return_lse=True, **options)
    if definition is not None:
        options["mask"] = definition
    assert_accurate(result, q, k, v, **options)
    return result


def visible_pairs(mask, device, q_len, kv_len, *, batch=2, heads=2):
    """The pairs that flashmsa attends to, read exactly from its output for one-hot values."""
    dim = 64
    q = torch.zeros(batch, heads, q_len, dim, device=device, dtype=torch.bfloat16)
    k = q.new_zeros(batch, heads, kv_len, dim)
    one_hot = torch.eye(kv_len, -(-kv_len // dim) * dim, device=device, dtype=q.dtype)
    parts = [
        flashmsa.attention(q, k, v.contiguous().expand_as(k), mask=mask, return_lse=True)[0]
        for v in one_hot.split(dim, 1)
    ]
    return torch.cat(parts, 3)[..., :kv_len] > 0
