"""Shapes, types, layouts and scales."""

import pytest
import torch

import flashmsa
from layouts import LAYOUTS, stored_as
from oracle import assert_accurate, causal, check, random_qkv


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("dim", [64, 128])
@pytest.mark.parametrize("mask", [None, causal], ids=["full", "causal"])
@pytest.mark.sanitize
def test_dtypes(device, dtype, dim, mask):
    check(*random_qkv(device, 300, dim=dim, dtype=dtype), mask=mask)


def test_without_lse(device):
    q, k, v = random_qkv(device)
    assert_accurate(flashmsa.attention(q, k, v, mask=causal), q, k, v, mask=causal)


@pytest.mark.parametrize(
    ("dim", "value_dim"), [(1, 1), (20, 20), (96, 96), (192, 128), (64, 128), (256, 256)]
)
@pytest.mark.sanitize
def test_head_dims(device, dim, value_dim):
    for q_len, kv_len in [(3, 7), (270, 333)]:
        check(*random_qkv(device, q_len, kv_len, dim=dim, value_dim=value_dim), mask=causal)


@pytest.mark.parametrize("dim", [64, 128])
@pytest.mark.parametrize("mask", [None, causal], ids=["full", "causal"])
def test_ragged_lengths(device, dim, mask):
    for length in [1, 2, 63, 64, 65, 127, 128, 129, 175, 177, 191, 192, 193, 255, 257, 383, 385]:
        check(*random_qkv(device, length, batch=1, dim=dim), mask=mask)


@pytest.mark.parametrize("mask", [None, causal], ids=["full", "causal"])
def test_unequal_lengths(device, mask):
    for q_len, kv_len in [(1, 700), (700, 1), (65, 513), (513, 65), (129, 128), (192, 385)]:
        check(*random_qkv(device, q_len, kv_len, batch=1), mask=mask)


@pytest.mark.parametrize("dim", [64, 128])
@pytest.mark.parametrize("mask", [None, causal], ids=["full", "causal"])
def test_many_tiles_in_a_row(device, dim, mask):
    check(*random_qkv(device, 1700, batch=1, heads=1, dim=dim), mask=mask)


@pytest.mark.parametrize("dim", [64, 128])
def test_more_work_items_than_multiprocessors(device, dim):
    check(*random_qkv(device, 200, 140, batch=15, heads=11, dim=dim), mask=causal)


@pytest.mark.parametrize("dim", [64, 128])
@pytest.mark.parametrize("mask", [None, causal], ids=["full", "causal"])
def test_long_rows_on_a_full_grid(cuda, dim, mask):
    check(*random_qkv(cuda, 2100, batch=2, heads=12, kv_heads=4, dim=dim), mask=mask)


@pytest.mark.parametrize("empty", ["batch", "heads", "q_len", "kv_len"])
@pytest.mark.parametrize("mask", [None, causal], ids=["full", "causal"])
@pytest.mark.sanitize
def test_zero_sizes(device, empty, mask):
    check(*random_qkv(device, **{"q_len": 5, "kv_len": 7, empty: 0}), mask=mask)


@pytest.mark.parametrize(("heads", "kv_heads"), [(4, 1), (6, 2), (28, 4)])
def test_grouped_heads(device, heads, kv_heads):
    q, k, v = random_qkv(device, 150, heads=heads, kv_heads=kv_heads)
    check(q, k, v, mask=lambda b, h, q, k: k <= q + 3 * h - b)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.sanitize
def test_layout_does_not_change_the_result(device, layout):
    tensors = random_qkv(device, 150)
    expected = check(*tensors, mask=causal)
    for changed in [{0}, {1}, {2}, {0, 1, 2}]:
        inputs = [LAYOUTS[layout](x) if n in changed else x for n, x in enumerate(tensors)]
        result = flashmsa.attention(*inputs, mask=causal, return_lse=True)
        torch.testing.assert_close(result, expected, rtol=0, atol=0)


@pytest.mark.parametrize("axis", range(4))
def test_expanded_keys_and_values(device, axis):
    q, k, v = random_qkv(device, 150)
    check(q, *(x.narrow(axis, 0, 1).expand_as(x) for x in (k, v)), mask=causal)


def test_expanded_queries(device):
    q, k, v = random_qkv(device, 150)
    check(q[:1].expand_as(q), k, v, mask=causal)


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [0, 2, 1, 3], [2, 0, 1, 3], [0, 1, 3, 2]], ids=str)
@pytest.mark.parametrize("value_dim", [64, 128])
def test_output_has_the_layout_of_q(device, order, value_dim):
    q, k, v = random_qkv(device, 70, value_dim=value_dim)
    out, _ = check(stored_as(order)(q), k, v, mask=causal)
    assert out.permute(order).is_contiguous()


def test_output_of_a_packed_projection_is_dense(device):
    packed = torch.randn(2, 70, 3, 2, 64, device=device).bfloat16()
    out, _ = check(*packed.permute(2, 0, 3, 1, 4), mask=causal)
    assert out.transpose(1, 2).is_contiguous()


@pytest.mark.parametrize("mask", [None, causal], ids=["full", "causal"])
def test_scales(device, mask):
    for scale in [0.3, 1, -0.25, 0.0, 1e-8]:
        check(*random_qkv(device, 150), mask=mask, scale=scale)


def test_inputs_are_left_unchanged(device):
    tensors = random_qkv(device)
    before = [x.clone() for x in tensors]
    check(*tensors, mask=causal)
    assert all(map(torch.equal, tensors, before))


def test_inference_mode(device):
    with torch.inference_mode():
        limit = torch.arange(200, device=device) // 2
        check(*random_qkv(device), mask=lambda b, h, q, k: k <= limit[q])
