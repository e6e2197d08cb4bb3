"""Inputs of kinds that have broken other attention kernels."""

import math

import pytest
import torch

import flashmsa
from bench.profiles import own_times, profile
from flashmsa import masks
from oracle import assert_accurate, causal, check, random_qkv, visible_pairs


@pytest.mark.sanitize
def test_empty_rows(backend):
    mask = torch.ones(8, 8, dtype=torch.bool, device=backend)
    mask[4:] = False
    out, lse = check(*random_qkv(backend, 8), mask=mask)
    assert not out[:, :, 4:].any()
    assert (lse[:, :, 4:] == -math.inf).all()


def test_bias_row_of_the_lowest_finite_float(backend):
    q, k, v = random_qkv(backend, 150)
    bias = torch.zeros(150, 150, device=backend)
    bias[3] = torch.finfo(torch.float32).min
    out, lse = check(q, k, v, score_mod=lambda s, b, h, q, k: s + bias[q, k])
    assert lse.isfinite().all()
    torch.testing.assert_close(out[:, :, 3], v.float().mean(2).bfloat16())


@pytest.mark.parametrize("mask", [None, causal], ids=["full", "causal"])
def test_huge_equal_inputs(backend, mask):
    x = torch.full((1, 2, 300, 128), 133120.0, dtype=torch.bfloat16, device=backend)
    assert torch.equal(check(x, x, x, mask=mask)[0], x)


def test_every_logit_far_below_zero(backend):
    # Small integers keep the logits exact in f32.
    q, k = torch.randint(-1, 2, (2, 1, 2, 150, 64), device=backend).bfloat16()
    v = torch.randn_like(k)
    q[..., 0] = k[..., 0] = 0
    _, near_zero = check(q, k, v)
    far_q, far_k = q.clone(), k.clone()
    far_q[..., 0], far_k[..., 0] = 1280, -1280
    out, lse = flashmsa.attention(far_q, far_k, v, return_lse=True)
    assert_accurate(out, q, k, v)
    torch.testing.assert_close(lse, near_zero - 204800, rtol=1e-6, atol=0)


def test_one_query_and_one_key(backend):
    q, k, v = random_qkv(backend, 1)
    assert torch.equal(check(q, k, v)[0], v)


def test_length_1025_with_a_score_that_is_nan_where_masked(backend):
    weight = 0.7
    score_mod = lambda s, b, h, q, k: s - weight * torch.log(q - k + 1)
    check(*random_qkv(backend, 1025, batch=1), mask=causal, score_mod=score_mod)


@pytest.mark.parametrize("poison", [math.nan, math.inf])
@pytest.mark.parametrize("scale", [None, 0.0, -0.2])
def test_masked_keys_that_are_not_finite(backend, poison, scale):
    q, k, v = random_qkv(backend, 300)
    live = torch.rand(300, device=backend) < 0.5
    live[32:160] = False
    options = {"mask": lambda b, h, q, k: live[k], "scale": scale}
    poisoned = k.masked_fill(~live[:, None], poison)
    result = flashmsa.attention(q, poisoned, v, return_lse=True, **options)
    assert_accurate(result, q, k, v, **options)


@pytest.mark.sanitize
def test_used_part_of_a_cache_full_of_nan(backend):
    q, k, v = random_qkv(backend, 5, 128)
    k[:, :, 32:] = v[:, :, 32:] = math.nan
    check(q, k[:, :, :32], v[:, :, :32])


def test_causal_with_unequal_lengths(backend):
    def keys_seen(q_len, kv_len):
        return visible_pairs(masks.causal(), backend, q_len, kv_len)[0, 0].sum(1).tolist()

    assert keys_seen(2, 5) == [4, 5]
    assert keys_seen(5, 2) == [0, 0, 0, 1, 2]


def test_bias_over_43_keys(backend):
    bias = torch.randn(7, 43, device=backend)
    check(*random_qkv(backend, 7, 43), score_mod=lambda s, b, h, q, k: s + bias[q, k])


@pytest.mark.parametrize(("dim", "value_dim"), [(192, 192), (64, 128)])
def test_3_queries_and_7_keys(backend, dim, value_dim):
    check(*random_qkv(backend, 3, 7, dim=dim, value_dim=value_dim))


@pytest.mark.sanitize
def test_table_as_long_as_a_ragged_sequence(backend):
    doc = (torch.arange(2046, device=backend) >= 781).long()
    mask = lambda b, h, q, k: doc[q] == doc[k]
    check(*random_qkv(backend, 2046, batch=1, heads=1), mask=mask)


def test_squared_distance_does_not_wrap_around(backend):
    q, k, v = random_qkv(backend, 3, 67000, batch=1, heads=1)
    check(q, k, v, mask=lambda b, h, q, k: (q - k) ** 2 <= 1024**2)


def test_long_chain_of_conditions(device):
    def mask(b, h, q, k):
        keep = k <= q
        for n in range(100):
            keep = (keep & (q - k != 2 * n)) | (q + k == 3 * n)
        return keep

    check(*random_qkv(device), mask=mask)


@pytest.mark.large
def test_batch_of_65536(device):
    q, k, v = (x.repeat(1024, 1, 1, 1) for x in random_qkv(device, 4, batch=64, heads=8))
    out, _ = flashmsa.attention(q, k, v, return_lse=True)
    assert_accurate(out[:64], q[:64], k[:64], v[:64])
    assert torch.equal(out, out[:64].repeat(1024, 1, 1, 1))


@pytest.mark.large
def test_offsets_past_2_to_the_31(device):
    """Only the ends of the buffer are touched, so on the CPU it takes next to no memory."""
    q, k, v = random_qkv(device)
    buffer = torch.empty(2**31 + 2**20, dtype=k.dtype, device=device)
    spread = buffer.as_strided(k.shape, (2**31 + 64, *k.stride()[1:])).copy_(k)
    check(q, spread, spread, mask=causal)
    check(spread, k, v, mask=causal)


@pytest.mark.large
def test_keys_with_more_than_2_to_the_31_elements(cuda):
    length = 2**24 + 300
    q = torch.randn(1, 1, 70, 128, device=cuda, dtype=torch.bfloat16)
    k = torch.randn(1, 1, length, 128, device=cuda, dtype=torch.bfloat16)
    result = flashmsa.attention(q, k, k, mask=lambda b, h, q, k: k >= length - 500, return_lse=True)
    assert_accurate(result, q, k[:, :, -500:], k[:, :, -500:])


@pytest.mark.large
def test_mask_with_more_than_2_to_the_31_elements(cuda):
    length = 46341
    q, k, v = random_qkv(cuda, length, batch=1, heads=1)
    mask = torch.zeros(length, length, dtype=torch.bool, device=cuda)
    rows = torch.tensor([0, 23000, length - 2, length - 1], device=cuda)
    mask[rows] = torch.rand(4, length, device=cuda) < 0.01
    out, lse = flashmsa.attention(q, k, v, mask=mask, return_lse=True)
    assert_accurate((out[:, :, rows], lse[:, :, rows]), q[:, :, rows], k, v, mask=mask[rows])
    assert lse.isfinite().sum() == len(rows)


@pytest.mark.large
def test_32_documents_in_800000_tokens(cuda):
    q, k, v = random_qkv(cuda, 800_000, batch=1, heads=1)
    doc = torch.arange(800_000, device=cuda) // 25_000
    mask = lambda b, h, q, k: doc[q] == doc[k]
    out, _ = flashmsa.attention(q, k, v, mask=mask, return_lse=True)
    for start in [0, 425_000, 775_000]:
        keys, rows = slice(start, start + 25_000), slice(start, start + 25_000, 641)
        assert_accurate(out[:, :, rows], q[:, :, rows], k[:, :, keys], v[:, :, keys])
    # The longest kernel is the attention, and the others plan it.
    times = own_times(profile(lambda: flashmsa.attention(q, k, v, mask=mask, return_lse=True), 1))
    assert sum(times) < 1.25 * max(times)
