"""Named masks against their definitions, mask functions, and mask tensors."""

import pytest
import torch

from flashmsa import masks
from oracle import check, positions, random_qkv, visible_pairs

LENGTHS = [(330, 330), (70, 400), (260, 131)]


def run_ids(length, device, lengths=(1, 140, 37, 64)):
    """Documents whose ids are in no order."""
    counts = torch.tensor([*lengths, length])
    return torch.tensor([7, -2, 9, 0, 3]).repeat_interleave(counts)[:length].to(device)


def read(table, position):
    return table[position.clamp(0, len(table) - 1)]


def assert_pairs(mask, definition, device, q_len, kv_len):
    """`definition` takes (b, h, p, j), where p is the query's position among the keys."""
    seen = visible_pairs(mask, device, q_len, kv_len)
    b, h, i, j = positions(seen, seen.mT)
    assert torch.equal(seen, definition(b, h, i + kv_len - q_len, j).expand_as(seen))


ARITHMETIC = {
    "causal": (masks.causal(), lambda p, j: j <= p),
    "window": (masks.window(100), lambda p, j: (p - 100 <= j) & (j <= p)),
    "window_of_one": (masks.window(0), lambda p, j: p == j),
    "two_sided_window": (masks.window(5, 130), lambda p, j: (p - 5 <= j) & (j <= p + 130)),
    "endless_window": (masks.window(2**62, 2**40), lambda p, j: j >= 0),
    "global_tokens": (masks.global_tokens(3), lambda p, j: (p < 3) | (j < 3)),
    "global_tokens_at": (
        masks.global_tokens([129, 4]),
        lambda p, j: (p == 4) | (p == 129) | (j == 4) | (j == 129),
    ),
    "prefix": (masks.prefix(140), lambda p, j: (j <= p) | (j < 140)),
    "dilated": (masks.dilated(3, 150), lambda p, j: (j <= p) & (p - j <= 150) & ((p - j) % 3 == 0)),
    "strided": (masks.strided(24), lambda p, j: (j <= p) & ((p - j < 24) | ((p - j) % 24 == 0))),
    "joined": (
        masks.causal() & (masks.window(70) | masks.global_tokens(4)),
        lambda p, j: (j <= p) & ((p - j <= 70) | (p < 4) | (j < 4)),
    ),
    "inverted": (~masks.window(9, 2), lambda p, j: (j < p - 9) | (j > p + 2)),
    "with_functions": (
        (lambda b, h, q, k: k == 1) | masks.causal() & (lambda b, h, q, k: k % 2 == 0),
        lambda p, j: (j == 1) | (j <= p) & (j % 2 == 0),
    ),
    "inside_a_function": (
        lambda b, h, q, k: masks.window(20)(b, h, q, k) & (k != 8),
        lambda p, j: (p - 20 <= j) & (j <= p) & (j != 8),
    ),
}


@pytest.mark.parametrize("name", ARITHMETIC)
def test_arithmetic_masks(device, name):
    mask, definition = ARITHMETIC[name]
    for lengths in LENGTHS:
        assert_pairs(mask, lambda b, h, p, j: definition(p, j), device, *lengths)


@pytest.mark.parametrize(("q_len", "kv_len"), LENGTHS)
class TestTables:
    def test_global_tokens(self, device, q_len, kv_len):
        tokens = torch.tensor([130, 0, 77], device=device)
        definition = lambda b, h, p, j: torch.isin(p, tokens) | torch.isin(j, tokens)
        assert_pairs(masks.global_tokens(tokens), definition, device, q_len, kv_len)

    @pytest.mark.sanitize
    def test_documents(self, device, q_len, kv_len):
        ids = run_ids(kv_len, device)
        definition = lambda b, h, p, j: read(ids, p) == ids[j]
        assert_pairs(masks.documents(ids), definition, device, q_len, kv_len)

    def test_documents_of_each_sequence(self, device, q_len, kv_len):
        ids = torch.stack([run_ids(kv_len, device), run_ids(kv_len, device, (99, 1, 1, 30))]).int()
        definition = lambda b, h, p, j: ids[b, p.clamp(min=0)] == ids[b, j]
        assert_pairs(masks.documents(ids), definition, device, q_len, kv_len)

    @pytest.mark.parametrize("leading", [(), (2,), (2, 1)], ids=str)
    def test_blocks(self, device, q_len, kv_len, leading):
        table = torch.rand(*leading, 9, 9, device=device) < 0.4
        full = table.expand(2, 2, 9, 9)
        definition = lambda b, h, p, j: full[b, h, p.clamp(min=0) // 48, j // 48]
        assert_pairs(masks.blocks(table, 48), definition, device, q_len, kv_len)

    @pytest.mark.parametrize("batched", [False, True])
    def test_per_document(self, device, q_len, kv_len, batched):
        ids = run_ids(kv_len, device)
        start = torch.tensor([ids.tolist().index(n) for n in ids.tolist()], device=device)
        inner = masks.causal() & (masks.window(9) | masks.global_tokens(2))
        mask = masks.per_document(
            inner | (lambda b, h, q, k: q + k == 30), ids.expand(2, -1) if batched else ids
        )

        def definition(b, h, p, j):
            x, y = p - read(start, p), j - start[j]
            local = (y <= x) & ((x - y <= 9) | (x < 2) | (y < 2)) | (x + y == 30)
            return (read(ids, p) == ids[j]) & local

        assert_pairs(mask, definition, device, q_len, kv_len)


def test_per_document_sees_ids_changed_in_place(device):
    ids = run_ids(200, device)
    mask = masks.per_document(masks.global_tokens(1), ids)
    visible_pairs(mask, device, 200, 200)
    ids.zero_()
    assert_pairs(mask, lambda b, h, p, j: (p == 0) | (j == 0), device, 200, 200)


def test_random_blocks(device):
    def chosen(seed):
        seen = visible_pairs(masks.random_blocks(32, 3, seed), device, 384, 384)
        table = seen[0, 0, ::32, ::32]
        assert torch.equal(
            seen, table.repeat_interleave(32, 0).repeat_interleave(32, 1).expand_as(seen)
        )
        assert (table.view(12, 3, 4).sum(-1) == 1).all(), "one block from each of three runs"
        return table

    assert len(chosen(1).unique(dim=0)) > 6
    assert torch.equal(chosen(1), chosen(1))
    assert not torch.equal(chosen(1), chosen(2))


@pytest.mark.parametrize(
    "shape",
    [(), (210,), (150, 210), (150, 1), (2, 150, 210), (2, 1, 1, 210), (1, 2, 150, 210)],
    ids=str,
)
def test_boolean_tensor(device, shape):
    check(*random_qkv(device, 150, 210), mask=torch.rand(shape, device=device) < 0.7)


@pytest.mark.sanitize
def test_transposed_boolean_tensor(device):
    mask = torch.ones(300, 300, dtype=torch.bool, device=device).triu().T
    check(*random_qkv(device, 300), mask=mask)


def _functions(device, length):
    doc = run_ids(length, device, (70, 400, 3, 260))
    offsets = torch.tensor([0, 300, 301, length], device=device)
    segment = torch.bucketize(torch.arange(length, device=device), offsets[1:], right=True)
    table = torch.rand(2, -(-length // 128), -(-length // 128), device=device) < 0.4
    columns = torch.rand(2, -(-length // 128), length, device=device) < 0.4
    picked = torch.randint(length // 64, (length, 3), device=device)
    return {
        "window_and_global": lambda b, h, q, k: (k <= q) & ((k >= q - 200) | (k < 16)),
        "local_and_global": lambda b, h, q, k: ((q - k).abs() <= 90) | (q < 20) | (k < 20),
        "documents": lambda b, h, q, k: (k <= q) & (doc[q] == doc[k]),
        "document_starts": lambda b, h, q, k: (k <= q) & (k >= offsets[segment[q]]),
        "block_table": lambda b, h, q, k: table[h, q // 128, k // 128],
        "columns": lambda b, h, q, k: columns[h, q // 128, k],
        "picked_blocks": lambda b, h, q, k: (picked[q] == (k // 64).unsqueeze(-1)).any(-1),
        "hash": lambda b, h, q, k: (q * 7919 ^ k * 104729) % 11 < 3,
        "far_from_the_diagonal": lambda b, h, q, k: k > q + 600,
        "nothing": lambda b, h, q, k: k < 0,
    }


@pytest.mark.parametrize("name", _functions("cpu", 900))
def test_functions_over_many_tiles(device, name):
    check(*random_qkv(device, 900, batch=1, dim=128), mask=_functions(device, 900)[name])
