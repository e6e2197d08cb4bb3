"""Dropout: that the compiled code has the specified generator, and that the generator is sound."""

import math

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import flashmsa
from dropout import kept, next_factors
from flashmsa import masks
from oracle import random_qkv
from ragged import check_ragged, ints, last_on_last


@pytest.mark.parametrize("rate", [0.1, 0.75])
@pytest.mark.sanitize
def test_both_passes_drop_the_same_pairs(backend, rate):
    operands, starts = random_qkv(backend, 200, batch=1, kv_heads=1), ints([0, 140, 199], backend)
    check_ragged(
        *operands,
        torch.tensor([1.0, -2.0], device=backend),
        mask=masks.causal(),
        definition=last_on_last,
        weight=next_factors(rate, backend),
        dropout_p=rate,
        cu_seqlens_q=starts,
        cu_seqlens_kv=starts,
    )


def test_dropout_sees_offsets(backend):
    operands = random_qkv(backend, 5, 150)
    offsets = {"head_offset": 3, "q_offset": 1000, "kv_offset": -20}
    weight = next_factors(0.3, backend, tuple(offsets.values()))
    check_ragged(*operands, weight=weight, backward=False, dropout_p=0.3, **offsets)


def test_rates_at_the_ends(device):
    q, k, v = random_qkv(device, 70)
    whole = flashmsa.attention(q, k, v, return_lse=True)
    assert "dropout" not in flashmsa.to_mlir(q, k, v, dropout_p=0.0)
    torch.testing.assert_close(flashmsa.attention(q, k, v, dropout_p=1e-12, return_lse=True), whole)
    out, lse = flashmsa.attention(q, k, v, dropout_p=1, return_lse=True)
    assert not out.any()
    torch.testing.assert_close(lse, whole[1])
    for rate in [-0.1, 1.5, math.nan]:
        with pytest.raises(ValueError, match="make it from 0 to 1"):
            flashmsa.attention(q, k, v, dropout_p=rate)


def _attend(q, k, v):
    return flashmsa.attention(q, k, v, dropout_p=0.5, deterministic=True, return_lse=True)[0]


def _step(function, leaves, seed):
    torch.manual_seed(seed)
    out = function(*leaves)
    return out, torch.autograd.grad(out.sum(), leaves)


def _checkpointed(*leaves):
    return checkpoint(_attend, *leaves, use_reentrant=False)


def _check_both_passes_share_a_mask(device):
    """A compiled checkpoint draws from a copy of the CUDA generator, so eager's mask is another."""
    function = torch.compile(_checkpointed, backend="aot_eager", fullgraph=True, dynamic=True)
    q, k, v = (x.requires_grad_() for x in random_qkv(device, 70, dtype=torch.float32))
    outs = []
    for _ in range(2):
        out = function(q, k, v)
        dout = torch.randn_like(out)
        (dv,) = torch.autograd.grad(out, v, dout)
        # The output is linear in v, for each head and column.
        sums = [(x.double() * dx).sum(2) for x, dx in [(out, dout), (v, dv)]]
        torch.testing.assert_close(*sums, rtol=1e-5, atol=1e-5)
        outs.append(out)
    assert not torch.equal(*outs)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("function", [_attend, _checkpointed])
def test_seed_decides_the_mask(device, function, compiled):
    if (device, function, compiled) == ("cuda", _checkpointed, True):
        _check_both_passes_share_a_mask(device)
        return
    leaves = [x.requires_grad_() for x in random_qkv(device, 70)]
    if compiled:
        function = torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=True)
    expected = _step(_attend, leaves, 1)
    torch.testing.assert_close(_step(function, leaves, 1), expected, rtol=0, atol=0)
    assert not torch.equal(function(*leaves), expected[0])


def test_each_replay_of_a_graph_draws_a_new_mask(cuda):
    operands = random_qkv(cuda, 70)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = _attend(*operands)
    graph.replay()
    first = out.clone()
    graph.replay()
    assert not torch.equal(out, first)


SIZE = 1024


def _noise(rate, seed=0, b=0, h=0):
    """Whether each pair is kept, scaled to mean 0 and variance 1 if the generator is ideal."""
    n = torch.arange(SIZE)
    return (kept(rate, seed, b, h, n[:, None], n).float() - (1 - rate)) / math.sqrt(rate - rate**2)


def _assert_normal(z):
    """For many values that should each be standard normal."""
    assert z.abs().max() < math.sqrt(2 * math.log(z.numel())) + 2
    assert abs(z.square().mean() - 1) < 5 * math.sqrt(2 / z.numel())


@pytest.mark.parametrize("rate", [0.1, 0.5])
class TestGenerator:
    def test_rate_of_the_whole_of_rows_and_of_columns(self, rate):
        x = _noise(rate)
        assert abs(x.sum() / SIZE) < 4
        for axis in (0, 1):
            _assert_normal(x.sum(axis) / math.sqrt(SIZE))

    def test_autocorrelation(self, rate):
        lags = torch.fft.irfft2(torch.fft.rfft2(_noise(rate)).abs().square())
        _assert_normal(lags[: SIZE // 2].flatten()[1:] / SIZE)

    def test_rows_are_independent_and_so_are_columns(self, rate):
        x = _noise(rate)
        for y in (x, x.T):
            pairs = torch.triu_indices(SIZE, SIZE, 1)
            _assert_normal((y @ y.T)[pairs[0], pairs[1]] / math.sqrt(SIZE))

    def test_seeds_sequences_and_heads_are_independent(self, rate):
        keys = [(seed, b, h) for seed in range(3) for b in range(3) for h in range(3)]
        x = torch.stack([_noise(rate, *key).flatten() for key in keys])
        pairs = torch.triu_indices(len(keys), len(keys), 1)
        _assert_normal((x @ x.T)[pairs[0], pairs[1]] / SIZE)
