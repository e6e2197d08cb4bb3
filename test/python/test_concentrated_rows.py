"""Rows in which one key has nearly all of the weight. Their dq and dk are what a cancellation
leaves, so the rounding of the output would show."""

from functools import partial

import pytest
import torch

import flashmsa
from dropout import next_factors
from flashmsa import compiler
from flashmsa._launch import recorded
from oracle import causal, check_gradients, random_qkv
from ragged import check_ragged


def _steep():
    return lambda s, b, h, i, j: s - 9 * (i - j)


def _split_in_two(b, h, i, j):
    return (j <= i) & ((i - j < 4) | ((i - j) % 64 == 0))


@pytest.mark.parametrize(
    ("mask", "deterministic"),
    [(causal, False), (causal, True), (_split_in_two, False)],
    ids=["causal", "deterministic", "union"],
)
@pytest.mark.sanitize
def test_precise_gradients_under_a_steep_bias(backend, mask, deterministic):
    operands = random_qkv(backend, 270, batch=1, kv_heads=1)
    check_gradients(*operands, score=_steep, mask=mask, precise=True, deterministic=deterministic)


def test_precise_gradients_with_a_large_log_sum_exp(backend):
    operands = random_qkv(backend, 520, batch=1, heads=1)
    score = lambda: lambda s, b, h, i, j: s + 9 * j
    check_gradients(*operands, score=score, mask=causal, precise=True)


def test_float32_loses_no_weight_in_full_tiles(device):
    """Many rows have all but a ten-thousandth of their weight in the tile on the diagonal."""
    check_ragged(
        *random_qkv(device, 400, batch=1, heads=1, dtype=torch.float32),
        mask=causal,
        definition=lambda b, h, i, j, _: j <= i,
        score=lambda: lambda s, b, h, i, j: s - 0.25 * (i - j),
        weight=next_factors(0.1, device),
        dropout_p=0.1,
    )


def test_other_entry_points_take_precise():
    leaves = [x.requires_grad_() for x in random_qkv("cpu", 70)]
    top_k = partial(flashmsa.selection.top_k_attention, count=2, precise=True)
    for attend in flashmsa.nn.FlashMSA(64, precise=True), top_k:
        with recorded() as sources:
            attend(*leaves).sum().backward()
        assert "flashmsa.precise" in list(sources)[-1].text


def test_precise_holds_under_torch_compile(device):
    attend = torch.compile(partial(flashmsa.attention), backend="aot_eager", fullgraph=True)
    operands = random_qkv(device, 270, batch=1, kv_heads=1)
    check_gradients(*operands, score=_steep, mask=causal, precise=True, attend=attend)


def test_precise_changes_only_the_backward_function():
    source = partial(flashmsa.to_mlir, *random_qkv("cpu"))
    assert source(precise=True) == source()
    assert "flashmsa.precise" in source(precise=True, backward=True)
    assert "flashmsa.precise" not in source(backward=True)


@pytest.mark.parametrize(
    "dtype", [torch.float16, pytest.param(torch.bfloat16, marks=pytest.mark.wide)]
)
@pytest.mark.sanitize
def test_one_key_under_dropout(backend, dtype):
    """The output is v / 0.9, which must be rounded."""
    check_ragged(
        *random_qkv(backend, 150, batch=1, dtype=dtype),
        mask=lambda b, h, i, j: j == i // 50,
        definition=lambda b, h, i, j, _: j == i // 50,
        weight=next_factors(0.1, backend),
        dropout_p=0.1,
    )


def test_dropout_takes_further_products_only_in_partial_tiles():
    def count(keys, **options):
        leaves = [x.requires_grad_() for x in random_qkv("cpu", 128, keys, batch=1, heads=1)]
        with compiler.simulate():
            out = flashmsa.attention(*leaves, dropout_p=0.1, **options)
        with compiler.simulate() as counted:
            torch.autograd.grad(out, leaves, torch.ones_like(out))
        return counted.matrix_instructions

    assert count(256) < count(255) < count(255, precise=True) == count(256, precise=True)
