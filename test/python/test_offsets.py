"""q_offset, kv_offset and head_offset."""

from functools import partial

import pytest
import torch

import flashmsa
from flashmsa import masks
from oracle import assert_accurate, causal, check_gradients, random_qkv


@pytest.mark.sanitize
def test_slices_give_the_whole(device):
    def in_slices(q, k, v, **options):
        def rows(h, i):
            heads, offsets = slice(h, h + 1), {"head_offset": h, "q_offset": i}
            parts = [
                flashmsa.attention(
                    q[:, heads, i : i + 150],
                    *(x[:, heads, j : j + 170] for x in (k, v)),
                    kv_offset=j,
                    **offsets | options,
                )
                for j in (0, 170)
            ]
            return flashmsa.merge(*zip(*parts, strict=True))

        pieces = [[rows(h, i) for i in (0, 150)] for h in range(2)]
        return [
            torch.cat([torch.cat([piece[n] for piece in head], 2) for head in pieces], 1)
            for n in range(2)
        ]

    check_gradients(
        *random_qkv(device, 300, batch=1),
        score=lambda: lambda s, b, h, q, k: s + 0.1 * h * ((q + k) % 7),
        mask=masks.window(100),
        definition=lambda b, h, q, k: (k <= q) & (q - k <= 100),
        attend=in_slices,
    )


def test_offsets_for_each_sequence(device):
    starts = torch.tensor([-20, 300, 140], device=device)
    first = torch.tensor(100, dtype=torch.int32, device=device)
    table = torch.rand(400, device=device) < 0.8
    mask = lambda b, h, q, k: table[q] & (q % 5 != k % 5) & (k <= q + 130)
    check_gradients(
        *random_qkv(device, 90, 200, batch=3),
        attend=partial(flashmsa.attention, q_offset=starts, kv_offset=first),
        mask=mask,
        definition=lambda b, h, q, k: mask(b, h, q + starts[b], k + first),
    )


@pytest.mark.parametrize("q_offset", [None, 130])
def test_alignment_of_named_masks(device, q_offset):
    q, k, v = random_qkv(device, 50, 200)
    doc = torch.arange(300, device=device) // 80
    mask = masks.per_document(masks.window(9) | masks.prefix(3) & masks.global_tokens(3), doc)

    def definition(b, h, q, k):
        p, j = q + (q_offset or 70 + 200 - 50), k + 70
        near = (j <= p) & ((p - j <= 9) | (p % 80 < 3))
        return (doc[p] == doc[j]) & (near | (j % 80 < 3))

    out = flashmsa.attention(q, k, v, mask=mask, q_offset=q_offset, kv_offset=70)
    assert_accurate(out, q, k, v, mask=definition)


def test_mask_tensor_is_not_moved(device):
    q, k, v = random_qkv(device, 50, 200)
    mask = torch.rand(2, 50, 200, device=device) < 0.5
    offsets = {"q_offset": torch.tensor([7, -3], device=device), "kv_offset": 40, "head_offset": 1}
    assert_accurate(flashmsa.attention(q, k, v, mask=mask, **offsets), q, k, v, mask=mask)


def test_new_offsets_trace_nothing(device):
    q, k, v = random_qkv(device, 50, 200)
    traces = []
    for offset in [0, 77, -10]:
        out = flashmsa.attention(q, k, v, mask=causal, q_offset=offset)
        assert_accurate(out, q, k, v, mask=lambda b, h, q, k, offset=offset: k <= q + offset)
        traces.append(flashmsa.compiler.counters.traces)
    assert len(set(traces)) == 1


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"q_offset": 1.5}, TypeError, "q_offset must be an integer"),
        ({"q_offset": 2**31}, ValueError, r"below 2\*\*31"),
        ({"kv_offset": torch.zeros(2)}, TypeError, "kv_offset has dtype torch.float32"),
        ({"kv_offset": torch.arange(3)}, ValueError, r"make it \[\] or \[2\]"),
        ({"kv_offset": torch.arange(2, device="meta")}, ValueError, "kv_offset is on meta"),
        ({"head_offset": -1}, ValueError, "head_offset is -1"),
    ],
)
def test_bad_offset(options, error, message):
    with pytest.raises(error, match=message):
        flashmsa.attention(*random_qkv("cpu", 8), **options)
