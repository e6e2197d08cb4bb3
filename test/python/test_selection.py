"""Block scores, top-k and index lists, against plain PyTorch."""

import math
from functools import partial

import pytest
import torch

import flashmsa
from flashmsa import masks, selection
from oracle import assert_accurate, causal, check, check_gradients, random_qkv
from plain_selection import as_lists, as_table, coarse, kept, pooled, scores_of

wide = pytest.mark.wide
CAUSAL = masks.causal()


def aligned(q, k):
    return lambda b, h, i, j: j <= i + k.shape[2] - q.shape[2]


def plain_lists(q, k, size, count, **options):
    return as_lists(kept(pooled(scores_of(q, k, aligned(q, k)), size, **options), count), count)


def hard_rows(device):
    n = 333
    normal = torch.randn(n)
    rows = [
        normal,
        normal.round(),
        torch.zeros(n).copysign(normal),
        normal.where(torch.arange(n) % 50 == 40, -math.inf),
        normal.where(normal < 1, math.inf),
        normal.where(normal < 2.5, math.inf),
        normal.where(normal < 0, math.nan),
        normal.sign() * 2.0 ** torch.linspace(-148, 127, n),
        1 + torch.randperm(n) % 9 * 2.0**-23,
        torch.full((n,), torch.finfo().min),
        torch.full((n,), -math.inf),
    ]
    return torch.stack(rows).to(device)


@pytest.mark.parametrize("count", [0, 1, 16, 332, 400])
def test_top_k(backend, count):
    scores = hard_rows(backend)
    keep = kept(scores, count)
    assert torch.equal(selection.top_k(scores, count), as_lists(keep, count))
    assert torch.equal(selection.cutoff(scores, count).keeps(scores), keep)


@pytest.mark.sanitize
def test_threshold_and_limits(backend):
    scores = hard_rows(backend).mT.contiguous().mT.expand(3, -1, -1)
    limits = torch.randint(-2, 80, scores.shape[:2], device=backend)
    lists = selection.top_k(scores, 64, threshold=1.0, limits=limits)
    assert torch.equal(lists, as_lists(kept(scores, limits.clamp(max=64), threshold=1.0), 64))


def test_cutoff_survives_rounding(device):
    scores = torch.randn(50, 200, device=device).mul(8).round()
    bounds = selection.cutoff(scores, 10)
    assert torch.equal(bounds.keeps(scores + torch.rand_like(scores) * 0.8 - 0.4), kept(scores, 10))


@pytest.mark.parametrize(
    ("size", "options"),
    [
        pytest.param(32, {"keep_first": 1, "keep_own": 2}, marks=wide),
        (24, {"pool": "mean", "query_size": 10, "keep_own": 1}),
        pytest.param(256, {"query_size": 64}, marks=wide),
        pytest.param(48, {"pool": "mean"}, marks=wide),
    ],
)
def test_block_scores(gpu, size, options):
    lengths = (150, 333) if gpu == "cuda" else (45, 280)
    q, k, _ = random_qkv(gpu, *lengths, heads=6, kv_heads=2, dim=40)
    for scale in (0.3, -1.0, 0.0):
        scores = selection.block_scores(
            q, k, size, mask=CAUSAL, scale=scale, scratch_mib=0.05, **options
        )
        exact = pooled(scores_of(q, k, aligned(q, k), scale), size, **options)
        torch.testing.assert_close(scores, exact.float(), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(("q_len", "kv_len"), [(300, 300), (70, 500), (100, 30), (1, 1), (0, 5)])
def test_select_blocks(backend, q_len, kv_len):
    q, k = coarse(2, 2, q_len, 16, device=backend), coarse(2, 1, kv_len, 16, device=backend)
    for count in (3, 40):
        lists = selection.select_blocks(q, k, 32, count, mask=CAUSAL, keep_own=1, scratch_mib=0.02)
        assert torch.equal(lists, plain_lists(q, k, 32, count, keep_own=1))


@wide
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_documents_and_threshold(gpu, dtype):
    q, k = coarse(2, 1, 2, 200, 16, device=gpu, dtype=dtype)
    ids = (torch.arange(200, device=gpu) + 20) // 70
    mask = lambda b, h, i, j: (j <= i) & (ids[i] == ids[j]) & (j % 2 == h)
    lists = selection.select_blocks(q, k, 16, 4, mask=mask, threshold=1.0, query_size=3)
    exact = pooled(scores_of(q, k, mask), 16, query_size=3)
    assert torch.equal(lists, as_lists(kept(exact, 4, threshold=1.0), 4))


@wide
def test_packed_documents_are_separate_runs(backend):
    is_simulated = backend == "cpu" and not flashmsa.compiler.runs_on_cpu(torch.empty(0))
    ends = [0, 0, 181, 448, 448] if is_simulated else [0, 0, 781, 2048, 2048]
    starts = torch.tensor(ends, device=backend)
    q, k, v = coarse(3, 1, 2, ends[-1] + 2, 16, device=backend)
    packed = {"cu_seqlens_q": starts, "cu_seqlens_kv": starts}
    lists = selection.select_blocks(
        q, k, 32, 3, mask=CAUSAL, keep_own=1, scratch_mib=0.02, **packed
    )
    assert (lists[:, :, -2:] == -1).all()
    keep = q.new_zeros(*q.shape[:3], k.shape[2], dtype=torch.bool)
    for run in (slice(*ends[1:3]), slice(*ends[2:4])):
        alone = plain_lists(q[:, :, run], k[:, :, run], 32, 3, keep_own=1)
        assert torch.equal(lists[:, :, run], alone)
        n = alone.shape[2]
        keep[:, :, run, run] = as_table(alone, n // 32 + 1).repeat_interleave(32, 3)[..., :n].tril()
    attend = partial(selection.attend_blocks, lists=lists, size=32, **packed)
    assert_accurate(attend(q, k, v, return_lse=True), q, k, v, mask=keep)
    check_gradients(q, k, v, attend=attend, definition=keep)


@wide
@pytest.mark.sanitize
def test_paged_decoding(gpu):
    """The long sequence is split among the multiprocessors."""
    lengths, size = [2500, 0, 130], 16
    table = torch.randperm(3 * 160, device=gpu).view(3, 160)
    q, k = coarse(3, 4, 1, 16, device=gpu), coarse(3, 1, 160 * size, 16, device=gpu)
    for b, length in enumerate(lengths):
        k[b, :, length:] = math.nan
    pool = k.new_empty(3 * 160, 1, size, 16)
    pool[table] = k.unflatten(2, (160, size)).transpose(1, 2)
    paged = {"page_table": table, "kv_lengths": torch.tensor(lengths, device=gpu)}
    options = {"keep_first": 1, "keep_own": 1}
    lists = selection.select_blocks(q, pool, 64, 5, mask=CAUSAL, **options, **paged)
    assert (lists[1] == -1).all()
    for b in (0, 2):
        exact = plain_lists(q[b, None], k[b, None, :, : lengths[b]], 64, 5, **options)
        assert torch.equal(lists[b, None], exact)


def test_dead_tiles_are_not_read():
    q, k = coarse(2, 1, 1, 960, 16, device="cpu")
    with flashmsa.compiler.simulate() as counted:
        selection.select_blocks(q, k, 32, 3, mask=CAUSAL, keep_own=1, scratch_mib=0.02)
    assert counted.bytes_loaded < 0.7 * 6 * k.nbytes  # six chunks, of one tile of queries each


@pytest.mark.parametrize("target", ["cpu", "sm_90a"])
def test_scores_are_never_all_in_the_workspace(monkeypatch, target):
    """They would take 512 MiB. Nothing runs, so no GPU is needed."""

    def refuse(like, size):
        raise MemoryError(size)

    monkeypatch.setattr(flashmsa.compiler, "target_for", lambda device: target)
    monkeypatch.setattr(flashmsa._launch, "_allocate_workspace", refuse)
    q, k = coarse(2, 1, 2, 32768, 16, device="cpu")
    with pytest.raises(MemoryError) as asked:
        selection.select_blocks(q, k, 16, 4, mask=CAUSAL, scratch_mib=16)
    assert asked.value.args[0] < 17 * 2**20


def test_memory_is_bounded_and_graphs_capture(cuda):
    q, k = coarse(2, 1, 2, 32768, 16, device=cuda)
    select = lambda: selection.select_blocks(q, k, 16, 4, mask=CAUSAL, scratch_mib=16)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    select()
    assert torch.cuda.max_memory_allocated() - before < 20 * 2**20
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        lists = select()
    q.neg_()
    graph.replay()
    assert torch.equal(lists[:, :, -100:], plain_lists(q[:, :, -100:], k, 16, 4))


@pytest.mark.parametrize("query_size", [1, pytest.param(64, marks=wide)])
def test_lists_are_sets(gpu, query_size):
    """Unsorted, with repeats, padding and entries out of range."""
    q, k, v = random_qkv(gpu, 130, 200, heads=4, kv_heads=1)
    lists = torch.randint(-3, 10, (2, 2, -(-130 // query_size), 4), device=gpu)
    lists[0, 0, 0] = torch.tensor([2**40, -(2**63), 2**32, -1])
    table = as_table(lists, 7)
    definition = lambda b, h, i, j: table[b, h // 2, i // query_size, j // 32]
    check(q, k, v, mask=masks.selected(lists, 32, query_size), definition=definition)


@wide
def test_every_query_selects_block_0(gpu):
    q, k, v = random_qkv(gpu, 130, heads=4, kv_heads=1)
    lists = torch.tensor([-1, 0], device=gpu).expand(1, 1, 130, 2)
    definition = lambda b, h, i, j: causal(b, h, i, j) & (j < 32)
    check_gradients(q, k, v, mask=CAUSAL & masks.selected(lists, 32), definition=definition)


@wide
def test_lists_ignore_the_query_offsets(gpu):
    q, k, v = random_qkv(gpu, 5, 64, heads=2)
    lists = torch.randint(-1, 3, (2, 2, 5, 2), device=gpu)
    mask = masks.selected(lists, 16)
    out = flashmsa.attention(q, k, v, mask=mask, q_offset=59, head_offset=3, kv_offset=-16)
    keep = as_table(lists, 4).repeat_interleave(16, 3)
    assert_accurate(out, q, k[:, :, 16:], v[:, :, 16:], mask=keep[..., :48])


def test_errors():
    q, k, v = random_qkv("cpu", 8)
    lists = torch.zeros(2, 2, 8, 1, dtype=torch.int32)
    starts = torch.tensor([0, 8])
    select = selection.select_blocks
    cases = {
        "size is 0": lambda: select(q, k, 0, 1),
        "count is -1": lambda: selection.top_k(q, -1),
        "2 blocks are always kept": lambda: select(q, k, 4, 1, keep_first=1, keep_own=1),
        "use 'max' or 'mean'": lambda: select(q, k, 4, 1, pool="sum"),
        "cannot be pooled": lambda: select(q[:1], k[:1], 4, 1, query_size=2, cu_seqlens_q=starts),
        "unexpected keyword argument 'sinks'": lambda: select(q, k, 4, 1, sinks=starts),
        "block_scores: the key and the query differ in batch": lambda: select(q, k[:1], 4, 1),
        "threshold is NaN": lambda: selection.top_k(q, 1, threshold=math.nan),
        "limits has shape": lambda: selection.top_k(q, 1, limits=starts),
        "tensor of floats": lambda: selection.top_k(lists, 1),
        "lists has 3 axes": lambda: masks.selected(lists[0], 4),
        "a row for each block": lambda: selection.attend_blocks(q, k, v, lists[:, :, :5], 4),
        "do not divide": lambda: selection.attend_blocks(q, k, v, lists[:, [0, 0, 0]], 4),
    }
    for message, call in cases.items():
        with pytest.raises((TypeError, ValueError), match=message):
            call()
