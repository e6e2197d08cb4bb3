"""`flashmsa.append`."""

import math

import pytest
import torch
from torch._dynamo.backends.common import aot_autograd

import flashmsa
from flashmsa import _append, compiler
from ragged import ints

FLOAT8 = torch.float8_e4m3fn
HEADS, DIM, VALUE_DIM = 2, 12, 5
TABLE = [[7, 2, 9], [0, 5, -1], [3, 8, 1]]


def rows(device, batch, length, dtype=torch.bfloat16):
    """Keys and values in different layouts."""
    k = torch.randn(batch, length, HEADS, DIM, device=device).to(dtype).transpose(1, 2)
    return k, torch.randn(batch, HEADS, length, VALUE_DIM, device=device).to(dtype)


def expected_cache(x, cache, starts, counts=None, cu_seqlens=None, page_table=None, scale=None):
    """Token by token. Those that have no place are dropped."""
    result, size = cache.cpu().float().clone(), cache.shape[2]
    for s, start in enumerate(starts.tolist()):
        if cu_seqlens is not None:
            tokens = x[0, :, cu_seqlens[s] : cu_seqlens[s + 1]]
        else:
            tokens = x[s, :, : None if counts is None else max(counts[s], 0)]
        tokens = tokens.cpu().float()
        if scale is not None:
            tokens = tokens / scale.cpu().expand(len(starts), HEADS)[s, :, None, None]
        pages = [s] if page_table is None else page_table[s].tolist()
        for position, token in enumerate(tokens.unbind(1), start):
            if 0 <= position < len(pages) * size and 0 <= pages[position // size] < len(cache):
                token = token.clamp(-448, 448) if cache.dtype == FLOAT8 else token
                result[pages[position // size], :, position % size] = token.to(cache.dtype).float()
    return result


def check(tokens, caches, starts, k_scale=None, v_scale=None, append=flashmsa.append, **options):
    expected = [
        expected_cache(x, cache, starts, scale=scale, **options)
        for x, cache, scale in zip(tokens, caches, (k_scale, v_scale), strict=True)
    ]
    append(*tokens, *caches, starts, k_scale=k_scale, v_scale=v_scale, **options)
    for cache, wanted in zip(caches, expected, strict=True):
        torch.testing.assert_close(cache.cpu().float(), wanted, rtol=0, atol=0, equal_nan=True)


def problem(device, tokens, paged):
    options = {}
    if tokens == "counts":
        options["counts"] = ints([5, 0, 2], device)
    if tokens == "packed":
        options["cu_seqlens"] = ints([1, 6, 6, 13], device)
    if paged:
        options["page_table"] = ints(TABLE, device)
    new = rows(device, 1, 15) if tokens == "packed" else rows(device, 3, 5)
    caches = rows(device, 10, 4) if paged else rows(device, 3, 12)
    return new, caches, ints([7, 3, 0], device), options


@pytest.mark.sanitize
@pytest.mark.parametrize("paged", [False, True], ids=["dense", "paged"])
@pytest.mark.parametrize("tokens", ["dense", "counts", "packed"])
def test_tokens_reach_their_rows(device, tokens, paged):
    new, caches, starts, options = problem(device, tokens, paged)
    check(new, caches, starts, **options)


@pytest.mark.parametrize("shape", [(), (HEADS,), (3, HEADS)], ids=str)
def test_float8_is_scaled_and_saturates(device, shape):
    (k, v), caches, starts, options = problem(device, "packed", paged=True)
    k[0, 0, 1, :4] = torch.tensor([math.nan, math.inf, -math.inf, -1e30])
    scales = torch.rand(2, *shape, device=device) / 100 + 0.002
    check((k, v), [x.to(FLOAT8) for x in caches], starts, *scales, **options)


@pytest.mark.parametrize(
    ("new", "stored"), [(FLOAT8, FLOAT8), (torch.float32, torch.float16)], ids=str
)
def test_other_dtypes(device, new, stored):
    check(rows(device, 2, 3, new), rows(device, 2, 4, stored), torch.tensor([1, 0], device=device))


@pytest.mark.parametrize(("batch", "tokens", "capacity"), [(0, 2, 4), (2, 0, 4), (2, 0, 0)])
def test_nothing_to_append(device, batch, tokens, capacity):
    check(rows(device, batch, tokens), rows(device, batch, capacity), ints([0] * batch, device))


@pytest.mark.sanitize
@pytest.mark.parametrize("paged", [False, True], ids=["dense", "paged"])
@pytest.mark.parametrize("tokens", ["counts", "packed"])
def test_one_kernel_drops_what_has_no_place(device, tokens, paged, monkeypatch):
    """The simulator reports any access outside the buffers."""
    monkeypatch.setattr(_append, "_check_room", lambda *_: None)
    monkeypatch.setattr(_append, "_count_tokens", lambda *_: None)
    new, caches, _, options = problem(device, tokens, paged)
    if tokens == "counts":
        options["counts"] = ints([99, 4, -1], device)
    else:
        options["cu_seqlens"][3] = 99
    if paged:
        options["page_table"][0, 0] = 10
    with compiler.simulate() as counted:
        for starts in ([9, 6, 10], [-2, 2**31 - 1, -(2**31)], [2, 12, -3]):
            check(new, caches, ints(starts, device), **options)
    assert counted.launches == (3 if device == "cpu" else 0)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"starts": [0, 0, 8]}, ValueError, "cache is full: sequence 2 would have 13 tokens"),
        ({"starts": [0, -1, 0]}, ValueError, r"starts\[1\] is -1"),
        ({"starts": [0, 0]}, ValueError, "the key cache and the starts differ in sequences"),
        ({"starts": [0, 0, 20], "page_table": [[0, 1]] * 3}, ValueError, "table is too short"),
        ({"starts": [0, 8, 0], "page_table": [[0, 3]] * 3}, ValueError, r"table\[1, 1\] is 3"),
        ({"page_table": [[0]]}, ValueError, "the page table and the starts differ in sequences"),
        ({"counts": [1, 6, 1]}, ValueError, r"counts\[1\] is 6"),
        ({"cu_seqlens": [0, 2, 1, 5]}, ValueError, "must never fall"),
        ({"cu_seqlens": [0, 1, 2, 5]}, ValueError, "packed tokens need a batch size of 1"),
        ({"cu_seqlens": [0, 1, 2, 5], "counts": [1, 1, 1]}, ValueError, "not both"),
        ({"k_scale": torch.ones(3)}, ValueError, "scale needs an entry for each head"),
        ({"k_scale": 2.0}, TypeError, "k_scale must be a tensor"),
        ({"starts": None}, TypeError, "starts must be a tensor"),
        ({"starts": torch.zeros(3)}, TypeError, "starts has dtype torch.float32"),
        ({"v_cache": torch.zeros(1, 2, 12, 5).expand(3, -1, -1, -1)}, ValueError, "is expanded"),
        ({"v": torch.zeros(3, 2, 5, 6)}, ValueError, "argument 3 has size 5 along axis 3"),
        ({"v": torch.zeros(3, 2, 5, 5, requires_grad=True)}, NotImplementedError, "no_grad"),
    ],
)
def test_bad_input_writes_nothing(change, error, message):
    new, caches, starts, _ = problem("cpu", "dense", paged=False)
    before = [x.clone() for x in caches]
    names = "k", "v", "k_cache", "v_cache", "starts"
    arguments = dict(zip(names, (*new, *caches, starts), strict=True))
    arguments |= {n: ints(x, "cpu") if isinstance(x, list) else x for n, x in change.items()}
    with pytest.raises(error, match=message):
        flashmsa.append(**arguments)
    assert all(map(torch.equal, caches, before))


def test_autograd_notices_the_write(device):
    new, caches, starts, _ = problem(device, "dense", paged=False)
    loss = (torch.ones((), device=device, requires_grad=True) * caches[0]).sum()
    flashmsa.append(*new, *caches, starts)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_torch_compile_keeps_the_write_and_its_order(device):
    new, caches, starts, options = problem(device, "packed", paged=True)

    @torch.compile(fullgraph=True, backend="aot_eager")
    def step(k, v, k_cache, v_cache, starts, **options):
        before = k_cache.clone()
        flashmsa.append(k, v, k_cache, v_cache, starts, **options)
        return before, k_cache.clone()

    old, seen = caches[0].clone(), []
    check(new, caches, starts, append=lambda *a, **o: seen.extend(step(*a, **o)), **options)
    assert torch.equal(seen[0], old)
    assert torch.equal(seen[1], caches[0])


def _append_to_halves(k, v, both, starts):
    flashmsa.append(k, v, both[0], both[1], starts)


@pytest.mark.parametrize("views", ["inputs", "inside", "inside_with_dynamic_sizes"])
def test_torch_compile_on_views_of_one_tensor(device, views):
    torch._dynamo.reset()
    k, v = (rows(device, 3, 5)[0] for _ in "kv")
    layers, starts = torch.randn(2, 2, 3, HEADS, 12, DIM).to(k), ints([7, 3, 0], device)
    expected = layers.clone()
    step = torch.compile(
        flashmsa.append if views == "inputs" else _append_to_halves,
        backend="inductor"
        if device == "cuda"
        else "aot_eager",  # For a CPU it runs a C++ compiler.
        fullgraph=True,
        dynamic="dynamic" in views,
    )
    for n in range(2):
        _append_to_halves(k, v, expected[n], starts)
        step(k, v, *(layers[n] if views == "inputs" else [layers[n]]), starts)
    assert torch.equal(layers, expected)


@pytest.mark.parametrize("offset", [0, 1])
def test_only_a_cache_that_inductor_would_miss_is_copied(offset):
    (k, v), (k_cache, v_cache), starts, _ = problem("cpu", "dense", paged=False)
    v_cache = torch.stack([v_cache, v_cache])[offset].detach()
    graphs = []
    backend = aot_autograd(fw_compiler=lambda graph, _: graphs.append(graph) or graph)
    torch._dynamo.reset()
    torch.compile(flashmsa.append, backend=backend)(k, v, k_cache, v_cache, starts)
    assert ("flashmsa.appended" in graphs[0].code) == bool(offset)


def test_cuda_graph_follows_the_starts(cuda):
    new, caches, starts, options = problem(cuda, "dense", paged=True)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        flashmsa.append(*new, *caches, starts, **options)
    for _ in range(3):
        check(new, caches, starts, append=lambda *a, **o: graph.replay(), **options)
        starts += 2
