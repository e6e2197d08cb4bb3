"""Lengths and packed batches."""

import math

import pytest
import torch

import flashmsa
from flashmsa import masks
from oracle import random_qkv
from ragged import check_ragged, ints, last_on_last

CAUSAL = {"mask": masks.causal(), "definition": last_on_last}


def _operands(device, q_shape, kv_shape, heads=2):
    """The shapes are batch and length."""
    q = random_qkv(device, q_shape[1], batch=q_shape[0], heads=heads)[0]
    return q, *random_qkv(device, kv_shape[1], batch=kv_shape[0], heads=1)[1:]


def _tensors(layout, device):
    return {name: ints(values, device) for name, values in layout.items()}


Q_STARTS, KV_STARTS = [3, 133, 133, 140, 190], [0, 150, 160, 160, 195]
Q_LENGTHS, KV_LENGTHS = [129, 0, 7, 40], [140, 10, 0, 31]
LAYOUTS = {
    "lengths": ((4, 135), (4, 150), {"q_lengths": Q_LENGTHS, "kv_lengths": KV_LENGTHS}),
    "packed": ((1, 200), (1, 210), {"cu_seqlens_q": Q_STARTS, "cu_seqlens_kv": KV_STARTS}),
    "packed_queries": (
        (1, 200),
        (4, 150),
        {"cu_seqlens_q": Q_STARTS, "q_lengths": Q_LENGTHS, "kv_lengths": KV_LENGTHS},
    ),
    "packed_keys": ((4, 70), (1, 210), {"cu_seqlens_kv": KV_STARTS, "kv_lengths": KV_LENGTHS}),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts(backend, name):
    q_shape, kv_shape, layout = LAYOUTS[name]
    check_ragged(*_operands(backend, q_shape, kv_shape), **CAUSAL, **_tensors(layout, backend))


@pytest.mark.sanitize
def test_unused_rows_of_the_widest_values(gpu):
    """A row of 256 flags fills all 64 bits of a thread's word."""
    operands = random_qkv(gpu, 70, batch=1, heads=1, dim=16, value_dim=256)
    check_ragged(*operands, **_tensors({"q_lengths": [67], "kv_lengths": [41]}, gpu))


def test_cache_whose_rest_is_nan(backend):
    layout = _tensors({"q_lengths": [70], "kv_lengths": [32]}, backend)
    check_ragged(*_operands(backend, (1, 70), (1, 128)), **CAUSAL, **layout)


@pytest.mark.parametrize(
    ("total", "offsets"), [(2048, [0, 0, 1208, 2048, 2048]), (946, [0, 500, 944])]
)
def test_offsets_that_leave_sequences_empty_or_rows_over(backend, total, offsets):
    starts = ints(offsets, backend)
    operands = _operands(backend, (1, total), (1, total), heads=1)
    check_ragged(*operands, **CAUSAL, cu_seqlens_q=starts, cu_seqlens_kv=starts)


@pytest.mark.parametrize(
    ("kv_batch", "layout"),
    [
        (1, {"cu_seqlens_q": [0], "cu_seqlens_kv": [0]}),
        (0, {"cu_seqlens_q": [0], "q_lengths": [], "kv_lengths": []}),
    ],
)
def test_no_sequences(backend, kv_batch, layout):
    leaves = [x.requires_grad_() for x in _operands(backend, (1, 9), (kv_batch, 9))]
    layout = _tensors(layout, backend)
    results = flashmsa.attention(*leaves, mask=masks.causal(), return_lse=True, **layout)
    gradients = torch.autograd.grad(results, leaves, [torch.ones_like(x) for x in results])
    assert (results[1] == -math.inf).all()
    assert not any(x.any() for x in (results[0], *gradients))


def test_functions_see_sequences_and_their_rows(backend):
    q_shape, kv_shape, layout = LAYOUTS["packed"]
    table = torch.rand(4, 135, device=backend) < 0.8
    first = ints([5, 0, -2, 9], backend)
    score_mod = lambda s, b, h, i, j: s + 0.2 * ((b + h + j) % 5)
    check_ragged(
        *_operands(backend, q_shape, kv_shape),
        mask=lambda b, h, i, j: table[b, i] & (i % 3 != j % 3),
        definition=lambda b, h, i, j, _: table[b, i + first[b]] & ((i + first[b]) % 3 != j % 3),
        score_mod=score_mod,
        q_offset=first,
        **_tensors(layout, backend),
    )


def test_documents_within_sequences(backend):
    q_shape, kv_shape, layout = LAYOUTS["lengths"]
    ids = torch.arange(150, device=backend) // ints([[50], [3], [9], [20]], backend)

    def definition(b, h, i, j, shift):
        p, size = i + shift, [50, 3, 9, 20][b]
        return (j <= p) & (p // size == j // size) & ((p - j <= 4) | (j % size < 2))

    local = masks.causal() & (masks.window(4) | (lambda b, h, i, j: j < 2))
    check_ragged(
        *_operands(backend, q_shape, kv_shape),
        mask=masks.per_document(local, ids),
        definition=definition,
        backward=False,
        **_tensors(layout, backend),
    )


def test_mask_tensor_has_the_rows_of_each_sequence(backend):
    q_shape, kv_shape, layout = LAYOUTS["packed"]
    mask = torch.rand(4, 1, 130, 150, device=backend) < 0.5
    check_ragged(
        *_operands(backend, q_shape, kv_shape),
        mask=mask,
        definition=lambda b, h, i, j, _: mask[b, 0, i, j],
        backward=False,
        **_tensors(layout, backend),
    )


def test_new_offsets_trace_and_compile_nothing(device):
    counts = set()
    for offsets in [[0, 30], [0, 7, 7, 90], [2, 40, 41]]:
        starts = ints(offsets, device)
        operands = _operands(device, (1, offsets[-1]), (1, offsets[-1]))
        check_ragged(*operands, **CAUSAL, cu_seqlens_q=starts, cu_seqlens_kv=starts)
        counts.add((flashmsa.compiler.counters.traces, flashmsa.compiler.counters.compiles))
    assert len(counts) == 1


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ({"cu_seqlens_q": [0, 9]}, r"cu_seqlens_q\[1\] is 9; make it from 0 to the 8 rows"),
        ({"cu_seqlens_kv": [5, 3]}, "cu_seqlens_kv falls from 5 to 3"),
        ({"cu_seqlens_kv": [0, 3, 8]}, r"make it \[2\], one more than the sequences"),
        ({"cu_seqlens_q": []}, r"make it \[sequences \+ 1\]"),
        ({"kv_lengths": [9]}, r"kv_lengths\[0\] is 9; make it from 0 to the 8 rows"),
        ({"q_lengths": [-1]}, r"q_lengths\[0\] is -1"),
        ({"q_lengths": [1, 2]}, "a length for each sequence"),
        ({"cu_seqlens_q": [2, 5], "q_lengths": [4]}, "from 0 to the 3 rows"),
        ({"page_table": [[0, 0]], "kv_lengths": [17]}, "16 rows that its row of page_table holds"),
        ({"page_table": [[0, -1]], "kv_lengths": [9]}, r"page_table\[0, 1\] is -1"),
        ({"page_table": [[0]], "cu_seqlens_kv": [0, 8]}, "not both"),
        ({"kv_positions": [[0]]}, "needs a q_offset"),
    ],
)
def test_bad_layout(layout, message):
    with pytest.raises(ValueError, match=message):
        flashmsa.attention(*random_qkv("cpu", 8, batch=1), **_tensors(layout, "cpu"))


def test_bad_operands_of_a_layout():
    q, k, v = random_qkv("cpu", 6)
    with pytest.raises(ValueError, match=r"make it \[1, heads, total, dim\]"):
        flashmsa.attention(q, k, v, cu_seqlens_q=torch.tensor([0, 6]))
    with pytest.raises(TypeError, match="kv_lengths must be a tensor, but got list"):
        flashmsa.attention(q, k, v, kv_lengths=[3, 4])
    with pytest.raises(TypeError, match="use int32 or int64"):
        flashmsa.attention(q, k, v, kv_lengths=torch.ones(2))
    with pytest.raises(ValueError, match="size of a page is not a power of two"):
        flashmsa.attention(q, k, v, page_table=torch.tensor([[0], [1]]))


def test_wild_values_are_clamped(backend, monkeypatch):
    """On a GPU the host cannot see them."""
    monkeypatch.setattr(flashmsa._operators, "check_contents", lambda *arguments: None)
    q_shape, kv_shape, _ = LAYOUTS["packed_queries"]
    operands = _operands(backend, q_shape, kv_shape)

    def attend(starts, lengths):
        layout = {"cu_seqlens_q": starts, "q_lengths": lengths, "kv_lengths": lengths}
        layout = _tensors(layout, backend)
        return flashmsa.attention(*operands, mask=masks.causal(), return_lse=True, **layout)

    wild = attend([-5, 20, 60, 2**31 - 1, 999], [2**31 - 1, -3, 150, 7])
    tame = attend([0, 20, 60, 200, 200], [150, 0, 150, 7])
    torch.testing.assert_close(wild, tame, rtol=0, atol=0)
