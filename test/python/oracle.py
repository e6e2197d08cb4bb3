"""Plain attention in PyTorch, and the rule by which flashmsa's results are held to it."""

import math
from functools import partial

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


def _product(a, b):
    """PyTorch sums 16-bit products in float32 too, but on many CPUs it takes far longer so."""
    wide = torch.promote_types(a.dtype, torch.float32)
    return (a.to(wide) @ b.to(wide)).to(a.dtype)


def plain_attention(q, k, v, dtype, mask=None, score_mod=None, scale=None, sinks=None, weight=None):
    """The products are in `dtype`. The softmax is in float32 at least, as it is in models."""
    group = q.shape[1] // max(k.shape[1], 1)
    k, v = (x.to(dtype).repeat_interleave(group, 1) for x in (k, v))
    scores = _product(q.to(dtype), k.mT).to(torch.promote_types(dtype, torch.float32))
    scores = scores * (1 / math.sqrt(q.shape[3]) if scale is None else scale)
    if score_mod is not None:
        scores = score_mod(scores, *positions(q, k)).to(scores.dtype).expand(scores.shape)
    if mask is not None:
        keep = mask if isinstance(mask, torch.Tensor) else mask(*positions(q, k))
        scores = scores.masked_fill(~keep, -math.inf)
    if sinks is not None:
        scores = torch.cat([scores, sinks.to(scores)[:, None, None].expand(*q.shape[:3], 1)], 3)
    empty = (scores == -math.inf).all(-1, keepdim=True)
    scores = scores.masked_fill(empty, 0)  # which keeps NaN out of the gradients
    lse = scores.logsumexp(-1).masked_fill(empty[..., 0], -math.inf)
    weights = scores.softmax(-1).masked_fill(empty, 0)[..., : k.shape[2]]
    if weight is not None:
        weights = weights * weight(*positions(q, k))
    return _product(weights.to(dtype), v), lse


def plain_fp8(q, k, v, sinks):
    """Causal attention in float64, and the same with its weights rounded to FP8."""
    q, k, v = q.double(), *(x.double().repeat_interleave(2, 1) for x in (k, v))
    pairs = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool, device=q.device)
    scores = q @ k.mT / q.shape[3] ** 0.5
    scores = scores.masked_fill(~pairs.tril(k.shape[2] - q.shape[2]), -torch.inf)
    top = scores.amax(3, keepdim=True)
    weights = 256 * (scores - top).exp()
    total = weights.sum(3, keepdim=True) + 256 * (sinks[:, None, None] - top).exp()
    return weights @ v / total, weights.to(torch.float8_e4m3fn).double() @ v / total


def assert_results_accurate(results, plain, exact):
    """At most twice the error of plain attention in the same dtype, plus one rounding.

    Each argument is an output and its log-sum-exp, which `results` may leave at None.
    """
    (out, lse), (usual, _), (right, right_lse) = results, plain, exact
    assert (out.shape, out.dtype, out.device) == (right.shape, usual.dtype, right.device)
    if lse is not None:
        assert lse.dtype == torch.float32
        torch.testing.assert_close(lse.double(), right_lse, rtol=1e-5, atol=LSE_TOLERANCE)
    if out.numel():
        floor = torch.finfo(out.dtype).eps / 2 * right.abs().max() + 1e-6
        allowed = 2 * (usual - right).nan_to_num(0).abs().max() + floor
        error = (out - right).abs().max()
        assert error <= allowed, f"the output is off by {error:.3g}, beyond {allowed:.3g}"
        assert not out[right_lse == -math.inf].any()


def assert_accurate(result, q, k, v, **options):
    plain, exact = (plain_attention(q, k, v, x, **options) for x in (q.dtype, torch.float64))
    assert_results_accurate(result if isinstance(result, tuple) else (result, None), plain, exact)


def check(q, k, v, *, definition=None, **options):
    """Runs flashmsa and checks it. `definition` is the mask in a form that the oracle can run."""
    result = flashmsa.attention(q, k, v, return_lse=True, **options)
    if definition is not None:
        options["mask"] = definition
    assert_accurate(result, q, k, v, **options)
    return result


def assert_gradients_accurate(gradients, plain, exact):
    """The rule for outputs. Its floor has room for dout·v − dout·out, which cancels in float32."""
    dtype = gradients[0].dtype
    for n, (ours, usual, right) in enumerate(zip(gradients, plain, exact, strict=True)):
        assert (ours.shape, ours.dtype, ours.device) == (usual.shape, usual.dtype, usual.device)
        if ours.numel():
            floor = torch.finfo(dtype).eps / 2 * right.abs().max() + 1e-5
            error, allowed = (ours - right).abs().max(), 2 * (usual - right).abs().max() + floor
            assert error <= allowed, f"gradient {n} is off by {error:.3g}, beyond {allowed:.3g}"


def count_draws(q, k, tables):
    """The error of a few numbers is luck, so their gradients are judged over several losses."""
    return 8 if min([q.shape[2] * k.shape[2], *(table.numel() for table in tables)]) < 64 else 1


def check_gradients(
    q, k, v, *tables, score=None, definition=None, attend=flashmsa.attention, loss="out", **options
):
    """Differentiates `attend`, checks the gradients of q, k, v and the tables, and returns them.

    `score` makes a score function from the tables. `loss` names the results that the loss uses.
    """
    draws = count_draws(q, k, tables)
    douts = torch.randn(draws, *q.shape[:3], v.shape[3], device=q.device).to(q.dtype)
    dlses = torch.randn(draws, *q.shape[:3], device=q.device)
    used = [n for n, name in enumerate(["out", "lse"]) if name in loss]

    def differentiate(function, inputs):
        leaves = [x.detach().requires_grad_() for x in inputs]
        results = function(*leaves[:3], score_mod=score(*leaves[3:]) if score else None)
        outputs = [results[n] for n in used]
        return [
            torch.autograd.grad(
                outputs, leaves, [seeds[n] for n in used], retain_graph=True, materialize_grads=True
            )
            for seeds in zip(douts, dlses, strict=True)
        ]

    inputs = q, k, v, *tables
    mask = options.get("mask") if definition is None else definition
    oracle = partial(plain_attention, mask=mask, scale=options.get("scale"))
    ours = differentiate(partial(attend, return_lse=True, **options), inputs)
    plain = differentiate(partial(oracle, dtype=q.dtype), inputs)
    exact = differentiate(partial(oracle, dtype=torch.float64), [x.double() for x in inputs])
    assert_gradients_accurate(
        *([torch.stack(x) for x in zip(*run, strict=True)] for run in (ours, plain, exact))
    )
    return ours[0]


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
