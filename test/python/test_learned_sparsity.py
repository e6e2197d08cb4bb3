"""Exact top-k attention, indexed attention and the router, against plain PyTorch."""

import math
from functools import partial

import pytest
import torch

from flashmsa import compiler, masks, selection
from flashmsa.nn import IndexedSparseAttention, SparsityRouter
from oracle import assert_accurate, causal, check_gradients, plain_attention, random_qkv
from plain_selection import coarse, index_divergence, kept, pooled, scores_of

wide = pytest.mark.wide


def assert_near(ours, exact, share):
    assert (ours - exact).norm() <= share * exact.norm()


@pytest.mark.parametrize("count", [1, 20, 500])
@pytest.mark.sanitize
def test_top_k_attention(gpu, count):
    """Many scores tie for the last place."""
    q, k, v = (coarse(1, heads, 150, 16, device=gpu) for heads in (2, 1, 1))
    keep = kept(scores_of(q, k, causal), count)
    attend = partial(selection.top_k_attention, count=count, mask=masks.causal())
    assert_accurate(attend(q, k, v, return_lse=True), q, k, v, mask=keep)
    check_gradients(q, k, v, attend=lambda *x, score_mod, **y: attend(*x, **y), definition=keep)


@wide
def test_top_k_attention_keeps_exactly_k(gpu):
    """With scores that are rounded. Values that are one-hot show which keys count."""
    q, k, _ = random_qkv(gpu, 300, 128, dim=128)
    v = torch.eye(128, device=gpu, dtype=q.dtype).expand_as(k).contiguous()
    seen = selection.top_k_attention(q, k, v, 7) > 0
    assert (seen.sum(3) == 7).all()
    assert (
        (scores_of(q, k)[seen].view(-1, 7).amin(1).view(seen.shape[:3]) + 1e-5)
        .ge(scores_of(q, k).masked_fill(seen, -math.inf).amax(3))
        .all()
    )


@wide
def test_packed_top_k_attention(gpu):
    q, k, v = coarse(3, 1, 2, 100, 16, device=gpu)
    starts = torch.tensor([0, 37, 100], device=gpu)
    out = selection.top_k_attention(q, k, v, 5, cu_seqlens_q=starts, cu_seqlens_kv=starts)
    for run in (slice(0, 37), slice(37, 100)):
        own = [x[:, :, run] for x in (q, k, v)]
        assert_accurate(out[:, :, run], *own, mask=kept(scores_of(*own[:2]), 5))


def indexed_pairs(index_q, index_k, size, count):
    scores = scores_of(index_q.detach(), index_k.detach(), causal)
    blocks = kept(pooled(scores, size, keep_own=1), count)
    return blocks.repeat_interleave(size, 3)[..., : scores.shape[3]] & (scores > -math.inf)


@pytest.mark.parametrize(
    ("length", "size", "heads", "dtype"),
    [
        pytest.param(70, 16, (6, 1, 2), torch.bfloat16, marks=pytest.mark.sanitize),
        pytest.param(70, 16, (4, 2, 2), torch.float32, marks=[wide, pytest.mark.sanitize]),
        pytest.param(450, 64, (4, 2, 2), torch.bfloat16, marks=[wide, pytest.mark.sanitize]),
        pytest.param(700, 128, (32, 2, 2), torch.float16, marks=wide),
    ],
)
def test_indexed_attention(gpu, length, size, heads, dtype):
    q_heads, kv_heads, index_heads = heads
    q, k, v = random_qkv(gpu, length, batch=1, heads=q_heads, kv_heads=kv_heads, dtype=dtype)
    index = [coarse(1, n, length, 16, device=gpu, dtype=dtype) for n in (index_heads, 1)]
    leaves = [x.requires_grad_() for x in (q, k, v, *index)]
    out, loss = selection.indexed_attention(*leaves, size=size, count=3, return_loss=True)

    keep = indexed_pairs(*index, size, 3)
    exact = [x.detach().double().requires_grad_() for x in leaves]
    mask = keep.repeat_interleave(q_heads // index_heads, 1)
    assert_accurate(out.detach(), q.detach(), k.detach(), v.detach(), mask=mask)
    exact_out = plain_attention(*exact[:3], torch.float64, mask)[0]
    exact_loss = index_divergence(*exact[:2], *exact[3:], keep).mean()
    eps = max(torch.finfo(dtype).eps, 1e-5)
    assert_near(loss, exact_loss, eps / 4)

    # The task trains only q, k and v, and the loss only the index. It is scaled for float16.
    dout = torch.randn_like(out)
    for ours, right, trained in (
        ((out * dout).sum(), (exact_out * dout).sum(), range(3)),
        (loss * length, exact_loss * length, range(3, 5)),
    ):
        gradients = torch.autograd.grad(ours, leaves, allow_unused=True, retain_graph=True)
        assert [n for n, x in enumerate(gradients) if x is not None] == list(trained)
        for n in trained:
            assert_near(gradients[n], *torch.autograd.grad(right, exact[n], retain_graph=True), eps)


@wide
def test_packed_loss_is_that_of_separate_runs(gpu):
    q, k, v = random_qkv(gpu, 102, batch=1, heads=4, kv_heads=1, dim=16)
    index = [coarse(1, n, 102, 16, device=gpu) for n in (2, 1)]
    index[0][:, :, 100:] = math.nan
    starts = torch.tensor([0, 37, 37, 100], device=gpu)
    packed = {"cu_seqlens_q": starts, "cu_seqlens_kv": starts}
    _, loss = selection.indexed_attention(
        q, k, v, *index, size=16, count=2, return_loss=True, **packed
    )
    rows = []
    for run in (slice(0, 37), slice(37, 100)):
        own = [x[:, :, run] for x in (q, k, *index)]
        rows.append(index_divergence(*own, indexed_pairs(*own[2:], 16, 2)))
    assert_near(loss, torch.cat(rows, 2).mean(), torch.finfo(q.dtype).eps / 4)


def test_indexed_module_trains_its_index_and_decodes(device):
    q, k, v = random_qkv(device, 70, heads=4, kv_heads=2, dtype=torch.float32)
    hidden = torch.randn(2, 70, 24, device=device, requires_grad=True)
    module = IndexedSparseAttention(24, 2, 16, block_size=16, top_k=3).to(device)
    out, loss = module(q, k, v, hidden)
    loss.backward()
    assert hidden.grad is None
    with torch.no_grad():
        for parameter in module.parameters():
            parameter -= parameter.grad
    assert module(q, k, v, hidden)[1] < loss

    module.eval()
    out, nothing = module(q, k, v, hidden)
    step, _ = module(q[:, :, -1:], k, v, hidden[:, -1:], index_k=module.project(hidden)[1])
    assert nothing is None
    torch.testing.assert_close(step, out[:, :, -1:])


def test_indexed_decoding_from_pages(gpu):
    """Unused slots hold NaN."""
    lengths, page, pages = [700, 0, 130], 16, 48
    q, k, v = random_qkv(gpu, 1, page * pages, batch=3, heads=8, kv_heads=2, dim=16)
    index_q, index_k = (coarse(3, *x, 16, device=gpu) for x in ((2, 1), (1, page * pages)))
    table = torch.randperm(3 * pages, device=gpu).view(3, pages)
    kv_lengths = torch.tensor(lengths, device=gpu)
    unused = torch.arange(page * pages, device=gpu) >= kv_lengths[:, None]

    def paged(x):
        x = x.masked_fill(unused[:, None, :, None], math.nan).unflatten(2, (pages, page))
        return x.transpose(1, 2).flatten(0, 1)[table.flatten().argsort()]

    cache = {"page_table": table, "kv_lengths": kv_lengths}
    out = selection.indexed_attention(
        q, paged(k), paged(v), index_q, paged(index_k), size=64, count=2, **cache
    )
    assert not out[1].any()
    for b in (0, 2):
        own = [x[b, None, :, : lengths[b]] for x in (q, k, v, index_q, index_k)]
        blocks = kept(pooled(scores_of(*own[3:]), 64, keep_own=1), 2)
        keep = blocks.repeat_interleave(64, 3)[..., : lengths[b]].repeat_interleave(4, 1)
        assert_accurate(out[b, None], *own[:3], mask=keep)


def test_indexed_attention_pays_only_for_listed_blocks():
    """Each tile at or below the diagonal has a query that lists it."""
    q, k, v = random_qkv("cpu", 1024, batch=1, heads=1, dim=16)
    lists = (torch.rand(1024) * (torch.arange(1024) // 128 + 1)).int().view(1, 1, 1024, 1)
    with compiler.simulate() as counted:
        out = selection.attend_blocks(q, k, v, lists, 128)
    assert_accurate(
        out, q, k, v, mask=lambda b, h, i, j: (j <= i) & (j // 128 == lists[0, 0, i, 0])
    )
    for_each_tile = 2 * (1 + 128 // 16)  # two warpgroups, Q·Kᵀ and P·V
    assert 0 < counted.matrix_instructions <= 0.4 * 36 * for_each_tile


def routed_pairs(routing, q_len):
    return routing.keep.repeat_interleave(routing.block_size, 2)[:, :, :q_len]


@pytest.mark.parametrize("is_causal", [True, pytest.param(False, marks=wide)])
def test_router_gradient_is_straight_through(gpu, is_causal):
    q, k, v = random_qkv(gpu, 150, batch=1, heads=4, kv_heads=2)
    router = SparsityRouter(0.6, block_size=64, causal=is_causal, caution=0).to(gpu)
    routing = router(q, k, layer=3)
    out, dout = routing.attend(q, k, v), torch.randn_like(q)
    keep = routed_pairs(routing, 150)
    keep = keep.tril() if is_causal else keep
    assert_accurate(out.detach(), q, k, v, mask=keep)

    # The hard mask multiplies the weights before they are normalised, with the gate's gradient.
    factor = keep * (1 + routing.gate.repeat_interleave(64, 2)[:, :, :150])
    weights = scores_of(q, k).exp() * factor
    exact = weights / weights.sum(3, keepdim=True) @ v.double().repeat_interleave(2, 1)
    ours, right = (
        torch.autograd.grad((x * dout).sum(), list(router.parameters()), retain_graph=True)
        for x in (out, exact)
    )
    for a, b in zip(ours, right, strict=True):
        assert b.any()
        assert_near(a, b, torch.finfo(q.dtype).eps)


def test_dropped_keys_are_never_loaded(gpu):
    q, k, v = random_qkv(gpu, 128, 400, batch=1)
    routing = SparsityRouter(0.7).to(gpu).eval()(q, k)
    clean = routing.attend(q, k, v)
    assert_accurate(clean, q, k, v, mask=routed_pairs(routing, 128))
    dropped = ~routing.keep[:, :, 0]
    k[dropped] = v[dropped] = math.nan
    assert torch.equal(routing.attend(q, k, v), clean)


@pytest.mark.parametrize(("sign", "factor"), [(1, 0.75), (-1, -1.25)])
def test_gate_moves_with_the_sparsity_and_is_cautious(device, sign, factor):
    q, k, _ = random_qkv(device, 256, batch=1)
    router = SparsityRouter(0.5, block_size=64, caution=0.25).to(device)
    routing = router(q, k)
    bias = router.mlp[2].bias
    kept_keys = (1 - routing.sparsity).sum() * 4 * 256
    expected, actual = (
        torch.autograd.grad(x, bias, retain_graph=True)[0]
        for x in (factor * kept_keys, sign * routing.gate.sum())
    )
    torch.testing.assert_close(actual, expected, atol=1e-2, rtol=1e-4)


def test_router_samples_only_in_training(device):
    q, k, _ = random_qkv(device, 200, 300)
    router = SparsityRouter(0.75, block_size=64).to(device)
    assert not torch.equal(router(q, k).keep, router(q, k).keep)
    router.eval()
    routing = router(q, k)
    assert routing.gate is None
    assert torch.equal(routing.keep, router(q, k).keep)
    assert not torch.equal(routing.sparsity, router(q, k, layer=5).sparsity)
    assert (routing.keep.sum(3) == ((1 - routing.sparsity) * 300).ceil()[..., None]).all()


def test_causal_router_does_not_look_ahead(device):
    q, k, _ = random_qkv(device, 200)
    router = SparsityRouter(block_size=64, causal=True).to(device).eval()
    before = router(q, k).keep
    q[:, :, 129:] *= 5
    k[:, :, 129:] *= 5
    after = router(q, k).keep
    assert torch.equal(before[:, :, :3], after[:, :, :3])
    assert not torch.equal(before, after)
    assert before[:, :, 2, 128:192].all()


def test_regulariser_reaches_its_target(device):
    q, k, _ = random_qkv(device, 64)
    router = SparsityRouter(0.7, block_size=64).to(device)
    with torch.no_grad():
        router.mlp[2].bias[0] = -2
    optimizer = torch.optim.SGD(router.parameters(), lr=1)
    for _ in range(40):
        optimizer.zero_grad()
        router(q, k).loss.backward()
        optimizer.step()
    assert 1 - router(q, k).keep.float().mean().item() == pytest.approx(0.7, abs=0.02)


def test_errors():
    q, k, v = random_qkv("cpu", 70, heads=4, kv_heads=2, dtype=torch.float32)
    indexed = partial(selection.indexed_attention, q, k, v, size=16, count=3)
    index_q, index_k = q[..., :16], k[:, :1, :, :16]
    cases = {
        "divide the 4 of q": lambda: indexed(index_q[:, :3], index_k),
        "index_k has shape": lambda: indexed(index_q, index_k[:, :, :5]),
        "share one key head": lambda: indexed(index_q[:, :1], index_k, return_loss=True),
        "hidden has shape": lambda: IndexedSparseAttention(8, 2)(q, k, v, q[0]),
        "top_k is 0": lambda: IndexedSparseAttention(8, 2, top_k=0),
        "target_sparsity is 1": lambda: SparsityRouter(1),
        "whole multiple": lambda: SparsityRouter()(q[:, :3], k),
        "leave out q_offset": lambda: SparsityRouter()(q, k).attend(q, k, v, q_offset=3),
        "leave out kv_lengths": lambda: SparsityRouter()(q, k).attend(q, k, v, kv_lengths=q),
        "another shape": lambda: SparsityRouter()(q, k).attend(q, k[:, :, :5], v[:, :, :5]),
    }
    for message, call in cases.items():
        with pytest.raises(ValueError, match=message):
            call()
