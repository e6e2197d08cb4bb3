"""Masks that need a map of tiles, over sequences that each have their own tiles."""

import pytest
import torch

from oracle import random_qkv
from ragged import check_ragged, ints

# The batch and the length of a side's tensors, its offsets and its lengths.
QUERIES = {
    "dense": ((4, 140), None, None),
    "lengths": ((4, 270), None, [270, 0, 7, 129]),
    "packed": ((1, 420), [3, 273, 273, 280, 409], None),
    "few": ((4, 5), None, [5, 0, 1, 4]),
}
KEYS = {
    "dense": ((4, 260), None, None),
    "lengths": ((4, 390), None, [390, 10, 0, 257]),
    "packed": ((1, 670), [0, 390, 400, 400, 660], [385, 10, 0, 257]),
}
SIMULATED = {("packed", "packed", "lookups"), ("packed", "lengths", "table")}


def _mask(kind, device):
    ids = torch.arange(390, device=device) // ints([[140], [3], [9], [60]], device)
    table = torch.rand(4, 2, 7, 7, device=device) < 0.3
    return {
        "lookups": lambda b, h, i, j: ids[b, i] == ids[b, j],
        "shared_lookups": lambda b, h, i, j: ids[0, i] == ids[0, j],
        "keys_only": lambda b, h, i, j: ids[0, j] == 1,
        "table": lambda b, h, i, j: table[b, h, i // 64, j // 64] & ((i ^ j) % 5 > 0),
    }[kind]


CASES = [
    pytest.param(*case, marks=[] if case in SIMULATED else pytest.mark.wide)
    for case in [
        ("packed", "packed", "lookups"),
        ("packed", "lengths", "table"),
        ("packed", "packed", "table"),
        ("packed", "dense", "keys_only"),
        ("dense", "packed", "shared_lookups"),
        ("lengths", "lengths", "shared_lookups"),
        ("lengths", "packed", "keys_only"),
        ("lengths", "dense", "table"),
        ("few", "lengths", "lookups"),
        ("few", "packed", "table"),
    ]
]


@pytest.mark.parametrize(("queries", "keys", "kind"), CASES)
@pytest.mark.sanitize
def test_results_and_gradients(gpu, queries, keys, kind):
    operands, options = {}, {}
    for side, heads, (shape, *lists) in [("q", 2, QUERIES[queries]), ("kv", 1, KEYS[keys])]:
        operands[side] = random_qkv(gpu, shape[1], batch=shape[0], heads=heads)
        for name, values in zip([f"cu_seqlens_{side}", f"{side}_lengths"], lists, strict=True):
            options[name] = values and ints(values, gpu)
    if "lookups" in kind:
        options["score"] = lambda relative: lambda s, b, h, i, j: s + relative[i - j]
        options["tables"] = [torch.randn(800, device=gpu)]
    mask = _mask(kind, gpu)
    check_ragged(
        operands["q"][0],
        *operands["kv"][1:],
        mask=mask,
        definition=lambda b, h, i, j, _: mask(b, h, i, j),
        deterministic=queries == "lengths",
        **options,
    )
