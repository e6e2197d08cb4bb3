"""Scales of the operands, and operands in FP8."""

import pytest
import torch

import flashmsa
from flashmsa import masks
from oracle import assert_results_accurate, plain_fp8, random_qkv
from ragged import ints, last_on_last, plain_ragged

FP8 = torch.float8_e4m3fn


def _check(operands, scales, sequences, **layout):
    """`sequences` gives the sequence of each of q's batches and rows."""
    names = "q_scale", "k_scale", "v_scale"
    options = dict(zip(names, scales, strict=True))
    results = flashmsa.attention(
        *operands, mask=masks.causal(), return_lse=True, **options, **layout
    )
    scaled = []
    for n, (x, scale) in enumerate(zip(operands, scales, strict=True)):
        table = torch.as_tensor(1 if scale is None else scale, device=x.device).expand(
            2, x.shape[1]
        )
        owners = sequences if n == 0 else torch.arange(2, device=x.device)[:, None]
        scaled.append(x.double() * table[owners].transpose(1, 2)[..., None])
    plain, exact = (
        plain_ragged(*scaled, dtype=dtype, mask=last_on_last, **layout)
        for dtype in (torch.bfloat16, torch.float64)
    )
    assert_results_accurate(results, plain, exact)


@pytest.mark.parametrize("dtype", [torch.bfloat16, FP8], ids=str)
def test_scales_for_each_sequence_and_head(backend, dtype):
    q = random_qkv(backend, 80, batch=1, heads=4)[0]
    k, v = (x.to(dtype) for x in random_qkv(backend, 150)[1:])
    scales = [torch.rand(shape, device=backend) + 0.5 for shape in [(2, 4), (2,), (2, 1)]]
    sequences = (torch.arange(80, device=backend) >= 3).long()[None]
    layout = {"cu_seqlens_q": ints([0, 3, 80], backend), "kv_lengths": ints([150, 99], backend)}
    _check([q, k, v], scales, sequences, **layout)


def test_fp8_cache_with_numbers_for_scales(backend):
    q, k, v = random_qkv(backend, 2, 150, heads=4, kv_heads=2)
    scales = None, 1 / 64, torch.tensor(1 / 32, device=backend)
    sequences = torch.arange(2, device=backend)[:, None]
    _check([q, (64 * k).to(FP8), (32 * v).to(FP8)], scales, sequences)


def test_all_operands_in_fp8(backend):
    """With one key for each query there is no weight to round, so the output is exact."""
    q, k, v = (x.to(FP8) for x in random_qkv(backend, 150))
    out, lse = flashmsa.attention(
        q, k, v, mask=masks.window(0), q_scale=0.5, v_scale=4, return_lse=True
    )
    assert out.dtype == torch.bfloat16
    assert torch.equal(out, 4 * v.bfloat16())
    # Hopper adds FP8 products with 13 bits of fraction.
    terms = q.double() * k.double() * 0.5 / 8
    assert ((lse - terms.sum(3)).abs() <= terms.abs().sum(3) * 2**-13).all()


WIDE = pytest.mark.wide


@pytest.mark.parametrize(
    ("queries", "dim", "value_dim"),
    [
        pytest.param(150, 128, 128, marks=pytest.mark.sanitize),
        pytest.param(3, 72, 40, marks=pytest.mark.sanitize),
        pytest.param(150, 72, 200, marks=WIDE),
        pytest.param(300, 64, 64, marks=WIDE),
        pytest.param(300, 256, 256, marks=WIDE),
    ],
)
def test_fp8_errs_no_more_than_rounded_weights(gpu, queries, dim, value_dim):
    shapes = (1, 4, queries, dim), (1, 2, 2400, dim), (1, 2, 2400, value_dim)
    q, k, v = (torch.randn(shape, device=gpu).to(FP8) for shape in shapes)
    sinks = torch.randn(4, device=gpu)
    out = flashmsa.attention(q, k, v, mask=masks.causal(), sinks=sinks)
    exact, rounded = plain_fp8(q, k, v, sinks)
    assert (out - exact).norm() <= 2 * (rounded - exact).norm()


@pytest.mark.parametrize("size", [2.0**-24, 2.0**40])
def test_fp8_cache_under_queries_beyond_float16(gpu, size):
    q, k, v = random_qkv(gpu, 2, 150, heads=4, kv_heads=2)
    sequences = torch.arange(2, device=gpu)[:, None]
    _check([q * size, k.to(FP8), v.to(FP8)], (None, 1 / size, 1.0), sequences)


def test_nan_in_an_fp8_cache_shows_where_it_is_used(gpu):
    q, k, v = random_qkv(gpu, 2, 150, heads=4, kv_heads=2)
    k[0, 0, 7, 3] = v[1, 1, 7, 3] = torch.nan
    out = flashmsa.attention(q, k.to(FP8), v.to(FP8), mask=masks.causal(), k_scale=1.0, v_scale=1.0)
    expected = torch.zeros_like(out, dtype=torch.bool)
    expected[0, :2] = expected[1, 2:, :, 3] = True
    assert torch.equal(out.isnan(), expected)


@pytest.mark.parametrize(
    ("dtype", "options", "cause"),
    [(FP8, {}, "float8"), (torch.bfloat16, {"v_scale": 2}, "v_scale")],
)
def test_no_gradient(dtype, options, cause):
    q, k, v = random_qkv("cpu", 8)
    out = flashmsa.attention(q.requires_grad_(), k.to(dtype), v.to(dtype), **options)
    with pytest.raises(NotImplementedError, match=f"{cause}.* has no backward pass"):
        out.sum().backward()


def test_bad_scales_and_dtypes():
    q, k, v = random_qkv("cpu", 8, heads=4, kv_heads=2)
    with pytest.raises(ValueError, match=r"k_scale has shape \[4\]; make it \[\], \[2\] or"):
        flashmsa.attention(q, k, v, k_scale=torch.ones(4))
    with pytest.raises(TypeError, match="use float32"):
        flashmsa.attention(q, k, v, q_scale=torch.ones(4).half())
    for operands in [(q, k.to(FP8), v), (q.to(FP8), k, v), (q.float(), k.to(FP8), v.to(FP8))]:
        with pytest.raises(TypeError, match="convert one"):
            flashmsa.attention(*operands)
