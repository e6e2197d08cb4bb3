"""What is particular to the CPU back end: its threads, its memory, and tiles of float32."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch

import flashmsa
from flashmsa import _native, masks
from oracle import assert_accurate, causal, check_gradients, plain_attention, random_qkv
from predicates import run_tool
from ragged import check_ragged

EPSILON = torch.finfo(torch.float32).eps


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def test_results_do_not_depend_on_threads(threads):
    operands = random_qkv("cpu", 300, dtype=torch.float32)
    runs = []
    for count in (1, 5):
        threads(count)
        torch.manual_seed(0)
        runs.append(check_gradients(*operands, mask=causal))
    assert all(map(torch.equal, *runs))


def test_callers_share_the_threads(threads):
    threads(3)
    problems = [random_qkv("cpu", 200 + 30 * n, dtype=torch.float32) for n in range(8)]
    with ThreadPoolExecutor(4) as callers:
        results = callers.map(lambda x: flashmsa.attention(*x, mask=causal), problems)
    for result, operands in zip(results, problems, strict=True):
        assert_accurate(result, *operands, mask=causal)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_threads_of_its_own(threads):
    threads(3)
    operands = random_qkv("cpu", dtype=torch.float32)
    expected = flashmsa.attention(*operands, mask=causal).numpy()

    def repeat():
        assert (flashmsa.attention(*operands, mask=causal).numpy() == expected).all()

    child = multiprocessing.get_context("fork").Process(target=repeat, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_a_window_over_half_a_million_tokens():
    """All the scores would take a terabyte, and all the tiles many minutes."""
    q, k, v = random_qkv("cpu", 2**19, batch=1, heads=1, dim=8, dtype=torch.float32)
    out = flashmsa.attention(q, k, v, mask=masks.window(20))
    last = q[:, :, -100:], k[:, :, -120:], v[:, :, -120:]
    assert_accurate(out[:, :, -100:], *last, mask=lambda b, h, i, j: (i <= j) & (j <= i + 20))


def test_float32_products_are_summed_in_blocks():
    """The log-sum-exp of one key is its product. A single chain of sums has twice this error."""
    q, k, v = (x.abs() for x in random_qkv("cpu", 2000, 1, dim=256, dtype=torch.float32))
    _, lse = flashmsa.attention(q, k, v, scale=1.0, return_lse=True)
    errors = lse / (q.double() @ k.double().mT)[..., 0] - 1
    assert errors.square().mean().sqrt() < EPSILON


@pytest.mark.parametrize("deterministic", [False, True])
def test_float32_weights_are_free_of_the_rounding_of_a_large_log_sum_exp(deterministic):
    """Whole scores are exact, so plain attention has no such error."""
    q, k, v = random_qkv("cpu", 100, dim=16, dtype=torch.float32)
    bias = torch.randint(10_000, 10_004, (100,)).float()
    check_ragged(
        q * 0, k, v, torch.tensor([10_002.0, 10_005.0]),
        score=lambda bias: lambda s, b, h, i, j: s + bias[j], tables=[bias],
        deterministic=deterministic,
    )  # fmt: skip


@pytest.mark.parametrize("level", [-1e7, -1e9, torch.finfo(torch.float32).min])
def test_float32_weights_sum_to_one_under_any_finite_bias(level):
    """The log-sum-exp of such a row has lost its number of keys."""
    q, k, v = random_qkv("cpu", 100, dtype=torch.float32)
    bias = torch.zeros(100)
    bias[:4] = level
    score = lambda s, b, h, i, j: s + bias[i]
    out = flashmsa.attention(q, k, v.requires_grad_(), score_mod=score, precise=True)
    (dv,) = torch.autograd.grad(out.sum(), v)
    torch.testing.assert_close(dv.sum(2), torch.full((2, 2, 64), 100.0))


def test_float32_sums_of_many_terms_in_a_table():
    """Each entry has 65,536 terms of one sign."""
    q, k, v = random_qkv("cpu", 1024, batch=1, heads=4, dim=16, dtype=torch.float32)

    def gradient(attend, dtype):
        bias = torch.zeros(64, dtype=dtype, requires_grad=True)
        _, lse = attend(q, k, v, score_mod=lambda s, b, h, i, j: s + bias[(i + j) % 64])
        return torch.autograd.grad(lse.sum(), bias)[0].double()

    ours = gradient(partial(flashmsa.attention, return_lse=True), torch.float32)
    right = gradient(partial(plain_attention, dtype=torch.float64), torch.float64)
    torch.testing.assert_close(ours, right, rtol=2 * EPSILON, atol=0)


def test_a_dynamic_head_dim_falls_back_to_the_reference(tmp_path):
    source = tmp_path / "f.mlir"
    source.write_text("""
        !t = tensor<?x?x?x?xbf16>
        func.func @f(%q: !t) -> !t {
          %out, %lse = flashmsa.attention %q, %q, %q : (!t, !t, !t) -> (!t, tensor<?x?x?xf32>)
          return %out : !t
        }""")
    flags = "--target=cpu", "--size=length=9", "--check", "--tolerance=0"
    assert "check 0: ok, max error 0," in run_tool("msa-run", source, *flags)


def test_too_many_threads():
    with pytest.raises(ValueError, match="cannot use 5000 threads; the limit is 1024"):
        _native.set_threads(5000)
