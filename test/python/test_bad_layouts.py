"""Offsets, lengths and pages that are wrong, where the host cannot see them."""

import pytest
import torch

import flashmsa
from flashmsa import masks
from oracle import random_qkv
from ragged import ints

MOST = 2**31 - 1


@pytest.fixture(autouse=True)
def _unchecked(monkeypatch):
    monkeypatch.setattr(flashmsa._operators, "check_contents", lambda *arguments: None)


@pytest.mark.parametrize("page_size", [1, 16, 512])
@pytest.mark.sanitize
def test_pages_are_clamped_to_the_pool_and_lengths_to_the_table(gpu, page_size):
    q = random_qkv(gpu, 40, batch=1)[0]
    pools = random_qkv(gpu, page_size, batch=5, heads=1)[1:]
    ids = ints([-MOST - 1, -1, 0, 1, 2, 3, 4, 5, MOST], gpu)
    table = ids[torch.randint(len(ids), [3, 1024 // page_size])]
    lengths, starts = ints([MOST, 1025, -4], gpu), ints([0, 2, 35, 40], gpu)

    def attend(table, lengths):
        layout = {"cu_seqlens_q": starts, "kv_lengths": lengths, "page_table": table}
        return flashmsa.attention(q, *pools, mask=masks.causal(), return_lse=True, **layout)

    tame = attend(table.clamp(0, 4), lengths.clamp(0, 1024))
    torch.testing.assert_close(attend(table, lengths), tame, rtol=0, atol=0)


@pytest.mark.parametrize("kind", ["causal", pytest.param("table", marks=pytest.mark.wide)])
@pytest.mark.parametrize(
    ("total", "offsets"),
    [
        (300, [300, 200, 100, 0]),
        (300, [0, 300, 0, 300, 0, 290]),
        (300, [MOST, -MOST, 150, 140, MOST]),
        pytest.param(2300, [0, 2300, 9, 2200, 2100], marks=pytest.mark.wide),
    ],
)
@pytest.mark.sanitize
def test_offsets_that_fall_cause_no_fault(gpu, total, offsets, kind):
    """The results are unspecified. A fault raises in the simulator, and stops a GPU."""
    operands = random_qkv(gpu, total, batch=1, kv_heads=1)
    leaves = [x.clone().requires_grad_() for x in operands]
    table = torch.rand(total, device=gpu) < 0.5
    mask = masks.causal() if kind == "causal" else lambda b, h, i, j: table[(i ^ j) // 64]
    starts = ints(offsets, gpu)
    layout = {"cu_seqlens_q": starts, "cu_seqlens_kv": starts}
    results = flashmsa.attention(*leaves, mask=mask, return_lse=True, **layout)
    torch.autograd.grad(results, leaves, [torch.ones_like(x) for x in results])
    assert all(map(torch.equal, leaves, operands))


@pytest.mark.parametrize(("sequences", "pages"), [(0, 3), (2, 0)])
@pytest.mark.sanitize
def test_empty_page_table(gpu, sequences, pages):
    q = random_qkv(gpu, 20, batch=1)[0]
    out, lse = flashmsa.attention(
        q,
        *random_qkv(gpu, 16, batch=0, heads=1)[1:],
        mask=masks.causal(),
        return_lse=True,
        cu_seqlens_q=ints([0, 1, 20][: sequences + 1], gpu),
        kv_lengths=ints([9] * sequences, gpu),
        page_table=torch.zeros(sequences, pages, dtype=torch.int32, device=gpu),
    )
    assert not out.any()
    assert lse.isneginf().all()
