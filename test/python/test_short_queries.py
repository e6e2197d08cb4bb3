"""The kernel whose rows stand for the queries of all the heads in a group."""

import pytest
import torch

import flashmsa
from flashmsa import compiler, masks
from layouts import LAYOUTS
from oracle import check, random_qkv
from ragged import check_ragged, ints, last_on_last, paginate

WIDE = pytest.mark.wide
CAUSAL = {"mask": masks.causal(), "definition": last_on_last, "backward": False}


@pytest.mark.parametrize(
    ("group", "q_len"), [(1, 1), (1, 64), (3, 1), (3, 22), (7, 9), (7, 19), (64, 1), (71, 2)]
)
@pytest.mark.sanitize
def test_groups(gpu, group, q_len):
    """All that differs from head to head must follow the rows."""
    heads = 2 * group
    reach = torch.randint(200, [heads], device=gpu)
    slopes = torch.rand(heads, device=gpu) / 20
    check(
        *random_qkv(gpu, q_len, 150, heads=heads, kv_heads=2),
        mask=lambda b, h, i, j: j < reach[h] + i - 40 * b,
        score_mod=lambda s, b, h, i, j: s + slopes[h] * (i - j),
        sinks=torch.randn(heads, device=gpu),
    )


@pytest.mark.parametrize(
    ("dim", "value_dim"),
    [
        (33, 7),
        (256, 256),
        *(pytest.param(*dims, marks=WIDE) for dims in [(1, 1), (97, 255), (192, 128), (192, 192)]),
    ],
)
@pytest.mark.sanitize
def test_head_dims(gpu, dim, value_dim):
    for q_len, kv_len in [(3, 7), (23, 300), (1, 2300)]:
        sizes = {"heads": 3, "kv_heads": 1, "dim": dim, "value_dim": value_dim}
        check_ragged(*random_qkv(gpu, q_len, kv_len, batch=1, **sizes), **CAUSAL)


def _check_mixed_call(device, page_size, value_dim=64, **options):
    """The sequences have 1, 17, 0, 16, 70 and 2 queries, so each kernel takes some."""
    lengths = [300, 17, 9, 257, 129, 0]
    k, v = random_qkv(device, 300, batch=6, heads=1, value_dim=value_dim)[1:]
    *pools, table = paginate(k, v, lengths, page_size)
    check_ragged(
        random_qkv(device, 112, batch=1, heads=3)[0],
        *pools,
        cu_seqlens_q=ints([2, 3, 20, 20, 36, 106, 108], device),
        kv_lengths=ints(lengths, device),
        page_table=table,
        **CAUSAL,
        **options,
    )


@pytest.mark.parametrize("page_size", [2**n for n in range(10)])
@pytest.mark.sanitize
def test_page_sizes(gpu, page_size):
    _check_mixed_call(gpu, page_size)


@pytest.mark.parametrize("value_dim", [64, pytest.param(21, marks=WIDE)])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.sanitize
def test_strides(gpu, layout, value_dim):
    """The output takes the query's layout, and no kernel's copy of it may undo the other's rows."""
    _check_mixed_call(gpu, 16, value_dim, store=LAYOUTS[layout])


@pytest.mark.parametrize("page_size", [None, 16])
@pytest.mark.parametrize(("left", "tiles"), [(4096, 20 + 2), (200, 3 + 2)])
def test_only_live_keys_are_read_and_once_for_a_group(page_size, left, tiles):
    q, k, v = random_qkv("cpu", 1, 4096, heads=4, kv_heads=1)
    options = {"kv_lengths": ints([2560, 256], "cpu")}
    if page_size:
        k, v, options["page_table"] = paginate(k, v, [2560, 256], page_size)
    mask = masks.causal() & (masks.window(left) | masks.global_tokens(4))
    with compiler.simulate(12) as counted, compiler.gpu_options("columns=128"):
        flashmsa.attention(q, k, v, mask=mask, **options)
    assert counted.bytes_loaded == tiles * 128 * (64 + 64) * q.element_size()
