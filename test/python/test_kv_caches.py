"""The caches of `flashmsa.nn`: any chunking equals one call of plain attention."""

import itertools
import math

import pytest
import torch

from flashmsa import TraceError, masks, nn
from oracle import assert_accurate, causal, plain_attention, positions, random_qkv

FLOAT8 = torch.float8_e4m3fn
HEADS, KV_HEADS, DIM = 4, 2, 64
# Powers of two, so that the oracle can hold exactly what the cache does.
SCALES = {"k_scale": torch.tensor([2**-6, 2**-5]), "v_scale": 2**-4}


def tokens(device, length, batch=2):
    return random_qkv(device, length, batch=batch, heads=HEADS, kv_heads=KV_HEADS, dim=DIM)


def cut(qkv, begin, end):
    return [x[:, :, begin:end] for x in qkv]


def spans(chunks):
    return list(itertools.pairwise([0, *itertools.accumulate(chunks)]))


def alibi(score, b, h, i, j):
    return score - (i - j) * (h + 1) / 16


def every_third_hidden(b, h, i, j):
    return (j <= i) & ((j % 3 != 1) | (j == i))


def make(kind, device, *shape, float8=False, **options):
    """Unused memory holds NaN."""
    options |= {"dtype": FLOAT8, **SCALES} if float8 else {}
    cache = kind(*shape, KV_HEADS, DIM, device=device, **options)
    for x in (cache._storage.keys, cache._storage.values):
        x.copy_(torch.tensor(math.nan))
    return cache


def as_stored(qkv, float8):
    q, *rest = qkv
    scales = (torch.as_tensor(x).to(q).view(-1, 1, 1) for x in SCALES.values())
    rounded = ((x / s).to(FLOAT8).to(q) * s for x, s in zip(rest, scales, strict=True))
    return [q, *rounded] if float8 else qkv


def feed(cache, qkv, chunks, **options):
    parts = [cache.attend(*cut(qkv, *span), return_lse=True, **options) for span in spans(chunks)]
    return tuple(torch.cat(results, 2) for results in zip(*parts, strict=True))


def assert_last_rows(out, qkv, mask=causal):
    """`out` is that of the last queries."""
    q, k, v = qkv
    first = k.shape[2] - out.shape[2]
    assert_accurate(out, q[:, :, first:], k, v, mask=lambda b, h, i, j: mask(b, h, i + first, j))


def joined(*parts):
    return [torch.cat(x, 2) for x in zip(*parts, strict=True)]


def captured(step):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = step()
    return graph, out


def replay(graph, inputs, qkv, position):
    for x, new in zip(inputs, cut(qkv, position, position + 1), strict=True):
        x.copy_(new)
    graph.replay()


CHUNKS = [1, 37, 1, 1, 0, 16, 3, 17, 1, 130, 1]
LENGTH = sum(CHUNKS)


@pytest.mark.parametrize(
    ("page_size", "float8", "options", "definition"),
    [
        (1, False, {}, causal),
        (16, False, {"mask": masks.window(20)}, lambda b, h, i, j: (j <= i) & (i - j <= 20)),
        (16, False, {"mask": every_third_hidden, "score_mod": alibi}, every_third_hidden),
        (64, True, {}, causal),
    ],
    ids=["causal", "named", "functions", "float8"],
)
def test_paged_chunks_equal_one_prefill(device, page_size, float8, options, definition):
    qkv = tokens(device, LENGTH)
    cache = make(
        nn.PagedCache, device, 2, pages=512 // page_size, page_size=page_size, float8=float8
    )
    result = feed(cache, qkv, CHUNKS, **options)
    assert_accurate(result, *as_stored(qkv, float8), **options | {"mask": definition})
    assert cache.lengths.tolist() == [LENGTH] * 2
    assert cache.free_pages == 512 // page_size - 2 * math.ceil(LENGTH / page_size)


@pytest.mark.sanitize
def test_paged_mixes_prefill_and_decode(device):
    cache = make(nn.PagedCache, device, 5, pages=16)
    texts = {s: tokens(device, 70, batch=1) for s in (0, 2, 4)}
    done = dict.fromkeys(texts, 0)
    for step in ({4: 33}, {2: 50, 4: 1}, {4: 1, 0: 20, 2: 0}, {0: 40, 2: 1, 4: 2}):
        new = joined(*(cut(texts[s], done[s], done[s] + n) for s, n in step.items()))
        bounds = [0, *itertools.accumulate(step.values())]
        out = cache.attend(*new, sequences=list(step), cu_seqlens=bounds)
        for (s, n), part in zip(step.items(), out.split(list(step.values()), 2), strict=True):
            done[s] += n
            assert_last_rows(part, cut(texts[s], 0, done[s]))
    assert cache.lengths.tolist() == [60, 0, 51, 0, 37]


@pytest.mark.parametrize(("length", "copied"), [(None, 1), (32, 0), (20, 1)])
def test_forks_share_full_pages(device, length, copied):
    cache = make(nn.PagedCache, device, 3, pages=8)
    prompt, left, right, other = (tokens(device, n, batch=1) for n in (37, 5, 5, 48))
    cache.attend(*prompt, sequences=[0])
    cache.fork(0, 1, length)
    assert cache.free_pages == 5 - copied

    out = cache.attend(*(torch.cat(x) for x in zip(left, right, strict=True)), sequences=[0, 1])
    fork = joined(cut(prompt, 0, length), right)
    assert_last_rows(out[:1], joined(prompt, left))
    assert_last_rows(out[1:], fork)

    cache.free(0)
    assert_last_rows(cache.attend(*other, sequences=[2]), other)
    assert_last_rows(cache.attend(*left, sequences=[1]), joined(fork, left))
    cache.free(1)
    cache.free(2)
    assert cache.free_pages == 8


def test_a_failed_step_loses_nothing(device):
    cache = make(nn.PagedCache, device, 2, pages=5, max_length=60)
    qkv = tokens(device, 80)
    cache.attend(*cut(qkv, 0, 30))
    step = cut(qkv, 30, 32)
    with pytest.raises(MemoryError, match="needs 2 more pages, and 1 of 5 are free"):
        cache.attend(*cut(qkv, 30, 33))
    with pytest.raises(ValueError, match="would have 80 tokens, and max_length is 60"):
        cache.attend(*cut(qkv, 30, 80))
    with pytest.raises(ValueError, match="names a sequence twice"):
        cache.attend(*step, sequences=[1, 1])
    with pytest.raises(ValueError, match="the sequence is 2; make it from 0 to 1"):
        cache.attend(*step, sequences=[0, 2])
    with pytest.raises(ValueError, match="cu_seqlens has 2 entries; give 3"):
        cache.attend(*step, cu_seqlens=[0, 2])
    with pytest.raises(ValueError, match=r"k has shape \[2, 2, 80, 64\]; make it \[2, 2, 2, 64\]"):
        cache.attend(step[0], *qkv[1:])
    with pytest.raises(ValueError, match="sequence 1 is in use"):
        cache.fork(0, 1)
    with pytest.raises(ZeroDivisionError):
        cache.attend(*tokens(device, 2), mask=lambda b, h, i, j: 1 // 0)
    assert (cache.free_pages, cache.lengths.tolist()) == (1, [30, 30])
    assert_last_rows(cache.attend(*step), cut(qkv, 0, 32))


def test_paged_step_replays_as_lengths_grow(cuda):
    cache = make(nn.PagedCache, cuda, 3, pages=16)
    qkv, sequences = tokens(cuda, 70), torch.tensor([2, 0], device=cuda)
    cache.attend(*cut(qkv, 0, 10), sequences=sequences)
    cache.attend(*cut(qkv, 10, 11), sequences=sequences)
    inputs = [x.clone() for x in cut(qkv, 0, 1)]
    graph, out = captured(lambda: cache.attend(*inputs, sequences=sequences))
    for position in range(11, 48):
        for s in (0, 2):
            cache.reserve(s, 1)
        replay(graph, inputs, qkv, position)
        assert_last_rows(out, cut(qkv, 0, position + 1))
    replay(graph, inputs, qkv, 48)
    with pytest.raises(RuntimeError, match="to 49 tokens, and those past the 48 reserved"):
        cache.reserve(0, 1)


def local(left, first):
    return lambda b, h, i, j: (j <= i) & ((i - j <= left) | (j < first))


@pytest.mark.parametrize(
    ("left", "first", "chunks"),
    [(24, 4, CHUNKS), (24, 4, [1] * 70), (5, 20, [16] * 5), (0, 0, CHUNKS), (300, 1, CHUNKS)],
)
def test_window_equals_full_attention(device, left, first, chunks):
    qkv = tokens(device, sum(chunks))
    cache = make(nn.WindowCache, device, 2, left=left, global_tokens=first)
    result = feed(cache, qkv, chunks, score_mod=alibi)
    assert_accurate(result, *qkv, mask=local(left, first), score_mod=alibi)
    assert cache.nbytes == 2 * 2 * KV_HEADS * (first + left + 16) * DIM * 2


def test_window_in_float8_with_a_mask(device):
    qkv = tokens(device, LENGTH)
    cache = make(nn.WindowCache, device, 2, left=24, global_tokens=4, float8=True)
    both = lambda *pair: local(24, 4)(*pair) & every_third_hidden(*pair)
    result = feed(cache, qkv, CHUNKS, mask=every_third_hidden)
    assert_accurate(result, *as_stored(qkv, True), mask=both)


@pytest.mark.sanitize
def test_window_with_unequal_lengths(device):
    cache = make(nn.WindowCache, device, 2, left=10, global_tokens=2)
    texts, done = [tokens(device, 200, batch=1) for _ in range(2)], [0, 0]
    for n, counts in enumerate([(60, 3), (1, 1), (0, 9), (2, 40), (5, 1), (30, 30)]):
        if n == 4:
            cache.free(0)
            done[0] = 0
        new = (cut(text, at, at + max(counts)) for text, at in zip(texts, done, strict=True))
        batch = (torch.cat(x) for x in zip(*new, strict=True))
        out = cache.attend(*batch, counts=torch.tensor(counts, device=device))
        for s, count in enumerate(counts):
            done[s] += count
            assert_last_rows(out[s : s + 1, :, :count], cut(texts[s], 0, done[s]), local(10, 2))
    assert cache.lengths.tolist() == done


def test_window_step_replays(cuda):
    cache = make(nn.WindowCache, cuda, 2, left=10, global_tokens=2)
    qkv = tokens(cuda, 70)
    cache.attend(*cut(qkv, 0, 1))
    inputs = [x.clone() for x in cut(qkv, 0, 1)]
    graph, out = captured(lambda: cache.attend(*inputs))
    for position in range(1, 70):
        replay(graph, inputs, qkv, position)
        assert_last_rows(out, cut(qkv, 0, position + 1), local(10, 2))


def weights(q, k, mask, score_mod):
    """[batch, heads, queries, keys], in float64."""
    one_hot = torch.eye(k.shape[2], device=q.device).expand(*k.shape[:2], -1, -1)
    return plain_attention(q, k, one_hot, torch.float64, mask, score_mod)[0]


@pytest.mark.parametrize(
    ("float8", "options"),
    [(False, {"mask": every_third_hidden, "score_mod": alibi}), (True, {})],
    ids=["functions", "float8"],
)
def test_eviction_keeps_the_best_keys(device, float8, options):
    first, recent, judges, slack = 3, 10, 8, 5
    sizes = {"first": first, "recent": recent, "judges": judges, "slack": slack}
    cache = make(nn.EvictingCache, device, 2, drop=0.6, float8=float8, **sizes)
    chunks = [5, 95, *[1] * 14, 40]
    qkv = tokens(device, sum(chunks))
    q, k, v = as_stored(qkv, float8)
    score_mod, evictions = options.get("score_mod"), 0
    visible = options.get("mask", causal)(*positions(q, k)).repeat(2, HEADS, 1, 1)
    is_held = torch.ones(k.shape[:3], dtype=torch.bool, device=device)

    for begin, end in spans(chunks):
        visible[:, :, begin:end] &= is_held.repeat_interleave(HEADS // KV_HEADS, 1)[:, :, None]
        out = cache.attend(*cut(qkv, begin, end), **options)
        shifted = score_mod and (lambda s, b, h, i, j, at=begin: alibi(s, b, h, i + at, j))
        assert_accurate(
            out, q[:, :, begin:end], k, v, mask=visible[:, :, begin:end], score_mod=shifted
        )

        was_held = is_held.clone()
        is_held[:, :, :end] = False
        is_held.scatter_(2, cache.positions.long(), True)
        assert (is_held <= was_held).all()
        if torch.equal(is_held, was_held):
            continue
        evictions += 1
        keep = end - math.floor(0.6 * end)
        assert (is_held[:, :, :end].sum(2) == keep).all()
        assert cache.nbytes == 2 * 2 * KV_HEADS * (keep + slack) * DIM * (1 if float8 else 2)
        assert is_held[:, :, :first].all()
        assert is_held[:, :, end - recent :].all()
        given = weights(q, k, visible, score_mod)[:, :, end - judges : end]
        scores = given.unflatten(1, (KV_HEADS, -1)).sum((2, 3))
        worst_kept = scores.masked_fill(~is_held, math.inf)[:, :, first : end - recent].amin(2)
        best_dropped = scores.masked_fill(is_held | ~was_held, 0).amax(2)
        assert (best_dropped <= worst_kept * (1 + 1e-3)).all()
    assert evictions == 4


def test_dropping_nothing_equals_full_attention(device):
    qkv = tokens(device, LENGTH)
    cache = nn.EvictingCache(2, KV_HEADS, DIM, drop=0, slack=4, device=device)
    assert_accurate(feed(cache, qkv, CHUNKS), *qkv, mask=causal)


def test_a_compiled_model_can_hold_a_cache(device):
    qkv, cache = tokens(device, 20), make(nn.PagedCache, device, 2, pages=4)
    step = torch.compile(lambda q, k, v: cache.attend(q, k, -v).neg(), backend="eager")
    assert_accurate(torch.cat([step(*cut(qkv, n, n + 1)) for n in range(20)], 2), *qkv, mask=causal)


@pytest.mark.parametrize(
    ("kind", "options", "error", "message"),
    [
        (nn.PagedCache, {"pages": 4, "page_size": 12}, ValueError, "power of two"),
        (nn.PagedCache, {"pages": 4.0}, TypeError, "pages must be an integer"),
        (nn.PagedCache, {"pages": 4, "k_scale": 2.0}, ValueError, "is for a cache of float8"),
        (nn.WindowCache, {"left": -1}, ValueError, "left is -1"),
        (nn.WindowCache, {"left": 1, "dtype": torch.int8}, TypeError, "dtype is torch.int8"),
        (nn.WindowCache, {"left": 1, "dtype": FLOAT8, "v_scale": 0}, ValueError, "positive"),
        (nn.EvictingCache, {"drop": 60}, ValueError, "drop is 60"),
        (nn.EvictingCache, {"drop": 0.5, "value_dim": 300}, ValueError, "value_dim is 300"),
    ],
)
def test_bad_settings(kind, options, error, message):
    with pytest.raises(error, match=message):
        kind(2, KV_HEADS, DIM, **options)


def test_a_call_that_raises_returns_the_pages_that_it_took(device):
    cache = nn.PagedCache(2, 1, 8, pages=6, page_size=4, device=device)
    cache.reserve(0, 3)
    table, x = cache.page_table.clone(), torch.zeros(2, 1, 9, 8, device=device).bfloat16()
    with pytest.raises(TraceError):
        cache.attend(x, x, x, mask=lambda b, h, i, j: i + j)
    assert cache.free_pages == 5
    assert torch.equal(cache.page_table, table)


@pytest.mark.parametrize(
    ("kind", "options"), [(nn.PagedCache, {"pages": 2}), (nn.WindowCache, {"left": 4})]
)
def test_a_cache_outlives_inference_mode(device, kind, options):
    with torch.inference_mode():
        cache = kind(2, 1, 8, device=device, **options)
    x = torch.ones(2, 1, 3, 8, device=device).bfloat16()
    assert torch.equal(cache.attend(x, x, x), x)
    assert cache.lengths.tolist() == [3, 3]
