"""`flashmsa.compat`, against flash-attn's conventions written out for one sequence at a time."""

import itertools
import math

import pytest
import torch

import flashmsa
from flashmsa.compat import flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache
from flashmsa.compiler import counters
from oracle import assert_accurate, check_gradients
from ragged import ints

HEADS, KV_HEADS, DIM = 4, 2, 64


def rows(device, *shape, heads=KV_HEADS):
    return torch.randn(*shape, heads, DIM, device=device).bfloat16()


def definition(shift, causal=False, window_size=(-1, -1), softcap=0, alibi_slopes=None):
    left, right = (math.inf if n < 0 else n for n in window_size)

    def mask(b, h, i, j):
        return (i + shift - j <= left) & (j - i - shift <= (0 if causal else right))

    def score_mod(s, b, h, i, j):
        s = softcap * (s / softcap).tanh() if softcap else s
        return s if alibi_slopes is None else s - alibi_slopes[h] * (i + shift - j).abs()

    return {"mask": mask, "score_mod": score_mod}


def check_sequence(out, lse, q, k, v, scale=None, **options):
    """For tensors of [length, heads, dim]."""
    out, q, k, v = (x.transpose(0, 1)[None] for x in (out, q, k, v))
    result = out if lse is None else (out, lse[None])
    assert_accurate(result, q, k, v, scale=scale, **definition(k.shape[2] - q.shape[2], **options))


@pytest.mark.parametrize(("q_len", "kv_len"), [(2, 5), (5, 2), (70, 90)])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"causal": True},
        {"window_size": (3, 1)},
        {"window_size": (-1, 1)},
        {"window_size": (1, -1)},
        {"window_size": (2, 7), "causal": True},
    ],
    ids=str,
)
def test_windows_end_at_the_bottom_right(device, q_len, kv_len, options):
    q, k, v = rows(device, 2, q_len, heads=HEADS), *rows(device, 2, 2, kv_len)
    out, lse, weights = flash_attn_func(q, k, v, 0.0, 0.2, return_attn_probs=True, **options)
    assert out.is_contiguous()
    assert weights.numel() == 0
    for sequence in zip(out, lse, q, k, v, strict=True):
        check_sequence(*sequence, scale=0.2, **options)


def test_each_call_uses_its_own_slopes_cap_and_window(device):
    q, k, v = rows(device, 2, 9, heads=HEADS), *rows(device, 2, 2, 12)
    for call, shape in enumerate([(HEADS,), (2, HEADS), (HEADS,)]):
        slopes, traces = torch.rand(shape, device=device), counters.traces
        options = {"softcap": 1.0 + call, "window_size": (2 + call, call)}
        out = flash_attn_func(q, k, v, alibi_slopes=slopes, **options)
        for b, own in enumerate(slopes.expand(2, HEADS)):
            check_sequence(out[b], None, q[b], k[b], v[b], alibi_slopes=own, **options)
        assert call == 0 or counters.traces == traces


def test_gradients_under_compile(device):
    slopes = torch.rand(HEADS, device=device)
    options = {"softcap": 2.0, "window_size": (4, 1), "alibi_slopes": slopes}
    function = torch.compile(flash_attn_func, fullgraph=True, backend="aot_eager")

    def attend(*operands, score_mod, return_lse):
        out, lse, _ = function(
            *(x.transpose(1, 2) for x in operands), return_attn_probs=True, **options
        )
        return out.transpose(1, 2), lse

    operands = rows(device, 2, 9, heads=HEADS), *rows(device, 2, 2, 12)
    mask, score_mod = definition(3, **options).values()
    check_gradients(
        *(x.transpose(1, 2) for x in operands),
        score=lambda: score_mod,
        definition=mask,
        attend=attend,
    )


def test_dropout(device):
    q, k, v = rows(device, 3, 2, 9)
    torch.manual_seed(1)
    out = flash_attn_func(q, k, v, 0.5)
    torch.manual_seed(1)
    expected = flashmsa.attention(*(x.transpose(1, 2) for x in (q, k, v)), dropout_p=0.5)
    assert torch.equal(out, expected.transpose(1, 2))


@pytest.mark.parametrize("page_size", [None, 4, 12])
def test_packed_sequences(device, page_size):
    q_starts, k_starts = [0, 3, 3, 10, 12], [0, 8, 9, 13, 30]
    q, slopes = rows(device, 12, heads=HEADS), torch.rand(4, HEADS, device=device)
    if page_size is None:
        table, (k, v) = None, rows(device, 2, 30)
        keys = [(k[a:b], v[a:b]) for a, b in itertools.pairwise(k_starts)]
    else:
        table, (k, v) = torch.randperm(20).view(4, 5), rows(device, 2, 20, page_size)
        table = table.to(device, torch.int32)
        keys = [
            [x[pages].flatten(0, 1)[: b - a] for x in (k, v)]
            for pages, (a, b) in zip(table, itertools.pairwise(k_starts), strict=True)
        ]
    starts = ints(q_starts, device), ints(k_starts, device)
    options = {"causal": True, "alibi_slopes": slopes, "return_attn_probs": True}
    out, lse, _ = flash_attn_varlen_func(q, k, v, *starts, 7, 17, block_table=table, **options)
    for s, (a, b) in enumerate(itertools.pairwise(q_starts)):
        check_sequence(out[a:b], lse[:, a:b], q[a:b], *keys[s], causal=True, alibi_slopes=slopes[s])


def turned(x, angles, interleaved):
    """Multiplies pairs as complex numbers. `angles` is [length, pairs]."""
    n, result = angles.shape[1], x.float()
    order = torch.arange(2 * n, device=x.device)
    order = order.view(n, 2) if interleaved else order.view(2, n).T
    pairs = torch.view_as_complex(result[..., order].contiguous())
    result[..., order] = torch.view_as_real(pairs * torch.exp(1j * angles)[:, None])
    return result.to(x.dtype)


def check_cache(device, capacity=24, entries=None, leftpad=None, rotary=None, causal=True, **how):
    """Appends 3 tokens to caches that hold NaN wherever they hold no token."""
    ends, places, pads = [9, 5], entries or [0, 1], leftpad or [0, 0]
    q, k, v = rows(device, 2, 3, heads=HEADS), *rows(device, 2, 2, 3)
    caches = rows(device, 2, 3, capacity).fill_(math.nan)
    if how.get("heads_first"):
        caches = caches.transpose(2, 3).contiguous().transpose(2, 3)
    for place, pad, end in zip(places, pads, ends, strict=True):
        caches[:, place, pad:end] = rows(device, 2, end - pad)
    expected, lengths = caches.clone(), ints(ends, device)

    options = {"cache_seqlens": lengths, "causal": causal, "return_softmax_lse": True}
    if entries:
        options["cache_batch_idx"] = ints(entries, device)
    if leftpad:
        options["cache_leftpad"] = ints(leftpad, device)
    angles = torch.rand(capacity, 8, device=device) * 6
    if rotary:
        options |= {"rotary_cos": angles.cos(), "rotary_sin": angles.sin()}
        options["rotary_interleaved"] = rotary == "interleaved"
    given = caches
    if page_size := how.get("page_size"):
        given = caches.view(2, -1, page_size, KV_HEADS, DIM)
        options["block_table"] = ints(range(given.shape[1]), device).view(3, -1)[places]
        options.pop("cache_batch_idx")
    out, lse = how.get("attend", flash_attn_with_kvcache)(q, *given, k, v, **options)

    assert lengths.tolist() == ends
    for b, (place, pad, end) in enumerate(zip(places, pads, ends, strict=True)):
        query, key = q[b], k[b]
        if rotary:
            key = turned(key, angles[end : end + 3], rotary == "interleaved")
            query = turned(query, angles[end : end + (3 if causal else 1)], rotary == "interleaved")
        expected[:, place, end : end + 3] = torch.stack([key, v[b]])
        check_sequence(out[b], lse[b], query, *caches[:, place, pad : end + 3], causal=causal)
    torch.testing.assert_close(caches, expected, equal_nan=True)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"entries": [2, 0]},
        {"entries": [2, 0], "capacity": 16},
        {"entries": [2, 0], "capacity": 13, "heads_first": True},
        {"entries": [2, 0], "page_size": 8},
        {"entries": [2, 0], "page_size": 6},
        {"leftpad": [2, 5]},
        {"leftpad": [4, 0], "entries": [1, 2], "rotary": "halves"},
        {"rotary": "interleaved"},
        {"rotary": "halves", "causal": False},
    ],
    ids=str,
)
def test_appending_to_a_cache(device, options):
    check_cache(device, **options)


def test_a_cache_under_compile(device):
    backend = "inductor" if device == "cuda" else "aot_eager"  # For a CPU it runs a C++ compiler.
    attend = torch.compile(flash_attn_with_kvcache, fullgraph=True, backend=backend)
    check_cache(device, entries=[2, 0], rotary="interleaved", attend=attend)


@pytest.mark.parametrize("length", [None, 7])
def test_reading_a_cache(device, length):
    q, k, v = rows(device, 2, 1, heads=HEADS), *rows(device, 2, 2, 10)
    out = flash_attn_with_kvcache(q, k, v, cache_seqlens=length)
    for b in range(2):
        check_sequence(out[b], None, q[b], k[b, :length], v[b, :length])


def test_no_call_waits_for_the_gpu(cuda):
    q, k, v = rows(cuda, 3, 2, 16)
    starts, small, angles = ints([0, 16, 32], cuda), ints([1, 0], cuda), torch.rand(16, 8).to(cuda)
    options = {"causal": True, "alibi_slopes": torch.rand(KV_HEADS, device=cuda)}

    def run():
        flash_attn_func(q, k, v, **options)
        flash_attn_varlen_func(*(x.flatten(0, 1) for x in (q, k, v)), starts, starts, 16, 16)
        new = q[:, :1]
        return flash_attn_with_kvcache(new, k, v, new, new, angles, angles, 5, small, small)

    expected = run()
    torch.cuda.set_sync_debug_mode("error")
    try:
        out = run()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.equal(out, expected)


def test_errors():
    q, k, v = rows("cpu", 3, 2, 8)
    starts, pair = ints([0, 8], "cpu"), ints([0, 1], "cpu")
    with pytest.raises(NotImplementedError, match="return_attn_probs with dropout"):
        flash_attn_func(q, k, v, 0.1, return_attn_probs=True)
    with pytest.raises(ValueError, match=r"alibi_slopes is \[3\]"):
        flash_attn_func(q, k, v, alibi_slopes=torch.ones(3))
    with pytest.raises(TypeError, match="window_size must be a pair"):
        flash_attn_func(q, k, v, window_size=4)
    with pytest.raises(ValueError, match=r"make it \[total, heads, dim\]"):
        flash_attn_varlen_func(q, k, v, starts, starts, 8, 8)
    with pytest.raises(ValueError, match="max_seqlen_k is 7, but a sequence has 8"):
        flash_attn_varlen_func(q[0], k[0], v[0], starts, starts, 8, 7)

    before, new = k.clone(), q[:, :2]
    appending = {"k": new, "v": new, "cache_seqlens": 1}
    short = torch.ones(7, 8)
    for options, error, message in [
        ({"num_splits": 2}, NotImplementedError, "num_splits is 2"),
        ({"cache_seqlens": None}, ValueError, "give all of k, v and cache_seqlens"),
        ({"cache_seqlens": 7}, ValueError, "the cache is full"),
        ({"block_table": pair[:, None], "cache_batch_idx": pair}, ValueError, "excludes"),
        ({"cache_leftpad": -pair}, ValueError, "none may be negative"),
        ({"rotary_cos": short}, TypeError, "must both be tensors"),
        ({"rotary_cos": short, "rotary_sin": short}, ValueError, "at least the cache's 8"),
    ]:
        with pytest.raises(error, match=message):
            flash_attn_with_kvcache(new, k, v, **appending | options)
    assert torch.equal(k, before)
