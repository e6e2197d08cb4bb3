"""Inputs of kinds that have broken the backward passes of other attention kernels."""

import math

import pytest
import torch

import flashmsa
from flashmsa import masks
from layouts import LAYOUTS
from oracle import causal, check_gradients, random_qkv


def _gradients(tensors, dout, **options):
    leaves = [x.detach().requires_grad_() for x in tensors]
    return torch.autograd.grad(flashmsa.attention(*leaves, **options), leaves, dout)


@pytest.mark.sanitize
def test_empty_rows(backend):
    mask = torch.ones(8, 8, dtype=torch.bool, device=backend)
    mask[4:] = mask[:, 6:] = False
    dq, dk, dv = check_gradients(*random_qkv(backend, 8), mask=mask, loss="out and lse")
    assert not dq[:, :, 4:].any()
    assert not dk[:, :, 6:].any()
    assert not dv[:, :, 6:].any()


def test_bias_row_of_the_lowest_finite_float(backend):
    tensors = random_qkv(backend, 150)
    bias = torch.zeros(150, 150, device=backend)
    bias[3] = torch.finfo(torch.float32).min
    score_mod = lambda s, b, h, q, k: s + bias[q, k]
    leaves = [x.requires_grad_() for x in (*tensors, bias)]
    out = flashmsa.attention(*tensors, score_mod=score_mod)
    assert all(x.isfinite().all() for x in torch.autograd.grad(out, leaves, torch.randn_like(out)))


def test_huge_equal_inputs(backend):
    x = torch.full((1, 2, 300, 128), 133120.0, dtype=torch.bfloat16, device=backend)
    assert all(g.isfinite().all() for g in _gradients([x] * 3, torch.randn_like(x), mask=causal))


def test_every_logit_far_below_zero(backend):
    # Small integers keep the logits exact in f32.
    q, k = torch.randint(-1, 2, (2, 1, 2, 150, 64), device=backend).bfloat16()
    v, dout = torch.randn_like(k), torch.randn_like(k)
    q[..., 0] = k[..., 0] = 0
    near_zero = _gradients([q, k, v], dout, mask=causal)
    q[..., 0], k[..., 0] = 1280, -1280
    spacing = 2**-6  # of float32 at the log-sum-exp, which is near −204,800
    for far, near in zip(_gradients([q, k, v], dout, mask=causal), near_zero, strict=True):
        assert (far - near)[..., 1:].norm() < 2 * spacing * near[..., 1:].norm()


def test_one_query_and_one_key(backend):
    tensors = random_qkv(backend, 1)
    dout = torch.randn_like(tensors[2])
    dq, dk, dv = _gradients(tensors, dout, mask=causal)
    assert max(dq.abs().max(), dk.abs().max()) < 1e-5
    assert torch.equal(dv, dout)


@pytest.mark.parametrize("home", ["cpu", "device"])
def test_length_1025_with_a_score_that_is_nan_where_masked(backend, home):
    def score(w):
        def score_mod(s, b, h, q, k):
            # Autograd alone would multiply NaN by 0, so the oracle's broadcast positions get help.
            return s - w * torch.log((q - k + 1).clamp(min=1) if q.ndim else q - k + 1)

        return score_mod

    weight = torch.tensor(0.7, device=backend if home == "device" else "cpu")
    tensors = random_qkv(backend, 1025, batch=1, heads=1, dim=16)
    check_gradients(*tensors, weight, score=score, mask=causal)


@pytest.mark.sanitize
def test_used_part_of_a_cache_full_of_nan(backend):
    q, k, v = random_qkv(backend, 5, 128)
    k[:, :, 32:] = v[:, :, 32:] = math.nan
    check_gradients(q, k[:, :, :32], v[:, :, :32])


@pytest.mark.parametrize(("q_len", "kv_len"), [(2, 5), (5, 2)])
def test_causal_with_unequal_lengths(backend, q_len, kv_len):
    definition = lambda b, h, q, k: k <= q + kv_len - q_len
    tensors = random_qkv(backend, q_len, kv_len, batch=32)
    check_gradients(*tensors, mask=masks.causal(), definition=definition)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.sanitize
def test_layout_does_not_change_the_gradients(backend, layout):
    tensors = random_qkv(backend, 150)
    dout, options = torch.randn_like(tensors[0]), {"mask": causal, "deterministic": True}
    expected, store = _gradients(tensors, dout, **options), LAYOUTS[layout]
    for inputs in [(tensors, store(dout)), ([*map(store, tensors)], dout)]:
        torch.testing.assert_close(_gradients(*inputs, **options), expected, rtol=0, atol=0)


@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (1, 1, 1, 64), (2, 1, 150, 64)], ids=str)
def test_expanded_output_gradient(backend, shape):
    tensors, options = random_qkv(backend, 150), {"mask": causal, "deterministic": True}
    dout = torch.randn(shape, device=backend).bfloat16().expand_as(tensors[0])
    expected = _gradients(tensors, dout.contiguous(), **options)
    torch.testing.assert_close(_gradients(tensors, dout, **options), expected, rtol=0, atol=0)


@pytest.mark.sanitize
def test_bias_over_43_keys(backend):
    bias = torch.randn(7, 43, device=backend)
    score = lambda bias: lambda s, b, h, q, k: s + bias[q, k]
    check_gradients(*random_qkv(backend, 7, 43), bias, score=score)


def test_28_query_heads_on_4(backend):
    check_gradients(*random_qkv(backend, 150, batch=1, heads=28, kv_heads=4), mask=causal)


@pytest.mark.parametrize(("dim", "value_dim"), [(192, 192), (64, 128)])
@pytest.mark.sanitize
def test_3_queries_and_7_keys(backend, dim, value_dim):
    check_gradients(*random_qkv(backend, 3, 7, batch=8, dim=dim, value_dim=value_dim))


def test_table_as_long_as_a_ragged_sequence(backend):
    doc = (torch.arange(2046, device=backend) >= 781).long()
    mask = lambda b, h, q, k: doc[q] == doc[k]
    check_gradients(*random_qkv(backend, 2046, batch=1, heads=1, dim=16), mask=mask)


@pytest.mark.sanitize
def test_loss_that_uses_only_the_lse(backend):
    _, _, dv = check_gradients(*random_qkv(backend), mask=causal, loss="lse")
    assert not dv.any()


def test_squared_distance_does_not_wrap_around(backend):
    tensors = random_qkv(backend, 3, 67000, batch=1, heads=1)
    _, _, dv = check_gradients(*tensors, mask=lambda b, h, q, k: (q - k) ** 2 <= 1024**2)
    assert not dv[:, :, 1027:].any()


def test_every_query_selects_the_first_block(backend):
    keep = torch.rand(2, 900, 8, device=backend) < 0.2
    keep[..., 0] = True
    mask = lambda b, h, q, k: keep[h, q, k // 32]
    check_gradients(*random_qkv(backend, 900, 256, batch=1), mask=mask)


@pytest.mark.large
def test_batch_of_65536(cuda):
    few = random_qkv(cuda, 4, batch=64, heads=8)
    dout = torch.randn_like(few[0])
    many = [x.repeat(1024, 1, 1, 1) for x in (*few, dout)]
    expected = [x.repeat(1024, 1, 1, 1) for x in _gradients(few, dout, mask=causal)]
    torch.testing.assert_close(_gradients(many[:3], many[3], mask=causal), expected)


@pytest.mark.large
def test_offsets_past_2_to_the_31(device):
    """Only the ends of the buffer are touched, so on the CPU it takes next to no memory."""
    q, k, v = random_qkv(device)
    buffer = torch.empty(2**31 + 2**20, dtype=k.dtype, device=device)
    spread = buffer.as_strided(k.shape, (2**31 + 64, *k.stride()[1:])).copy_(k)
    check_gradients(q, spread, spread, mask=causal)
    check_gradients(spread, k, v, mask=causal)


@pytest.mark.large
def test_keys_with_more_than_2_to_the_31_elements(cuda):
    def among_many(q, k, v, **options):
        padded = (torch.nn.functional.pad(x, (0, 0, 2**24, 0)) for x in (k, v))
        return flashmsa.attention(q, *padded, mask=lambda b, h, q, k: k >= 2**24, **options)

    check_gradients(*random_qkv(cuda, 70, 300, batch=1, heads=1, dim=128), attend=among_many)


@pytest.mark.large
def test_mask_with_more_than_2_to_the_31_elements(cuda):
    length = 46341

    def at_the_end(q, k, v, mask, **options):
        whole = mask.new_zeros(length, length)
        whole[-4:] = mask
        q = torch.nn.functional.pad(q, (0, 0, length - 4, 0))
        return [x[:, :, -4:] for x in flashmsa.attention(q, k, v, mask=whole, **options)]

    mask = torch.rand(4, length, device=cuda) < 0.01
    check_gradients(*random_qkv(cuda, 4, length, batch=1, heads=1), attend=at_the_end, mask=mask)
