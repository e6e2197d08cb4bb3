"""Sinks: a logit for each head that joins the denominator."""

import math
from functools import partial

import pytest
import torch

import flashmsa
from flashmsa import masks
from oracle import plain_attention, random_qkv
from ragged import check_ragged, ints, last_on_last

CAUSAL = {"mask": masks.causal(), "definition": last_on_last}


def _check(device, sinks, q_len=140):
    """The second sequence has rows with no key, and rows that are not in use."""
    lengths = {"q_lengths": ints([q_len, q_len - 1], device), "kv_lengths": ints([150, 2], device)}
    operands = random_qkv(device, q_len, 150, heads=4, kv_heads=2)
    return check_ragged(*operands, sinks.to(device), **CAUSAL, **lengths)


@pytest.mark.parametrize("q_len", [5, 140])
def test_sinks(backend, q_len):
    sinks = torch.tensor([3.0, -1.0, 0.5, 200.0])
    (out, lse), _ = _check(backend, sinks, q_len)
    assert not out[1, :, 0].any()
    torch.testing.assert_close(lse[1, :, 0].cpu(), sinks)
    assert (lse[1, :, -1] == -math.inf).all()


def test_minus_infinity_is_no_sink(backend):
    (_, lse), gradients = _check(backend, torch.tensor([1.0, -math.inf, 2.0, 0.0]))
    assert lse[1, 1, 0] == -math.inf
    assert gradients[3][1] == 0


def test_sinks_in_16_bits(device):
    _check(device, torch.tensor([3.0, -1.0, 0.5, 2.0]).bfloat16())


def test_gradients_of_sinks_and_tables_keep_apart(device):
    q, k, v = random_qkv(device, 40, dtype=torch.float32)
    leaves = [torch.randn(2, device=device, requires_grad=True) for _ in range(2)]

    def gradients(attend, sinks, slope):
        out = attend(q, k, v, sinks=sinks, score_mod=lambda s, b, h, i, j: s * slope[h])
        out = out[0] if isinstance(out, tuple) else out
        return torch.autograd.grad(out.sum(), [x for x in (sinks, slope) if x.requires_grad])

    exact = gradients(partial(plain_attention, dtype=torch.float64), *leaves)
    close = partial(torch.testing.assert_close, rtol=1e-4, atol=1e-4)
    close(gradients(flashmsa.attention, *leaves), exact)
    close(gradients(flashmsa.attention, leaves[0].detach(), leaves[1]), exact[1:])


def test_bad_sinks():
    with pytest.raises(ValueError, match=r"make it \[2\], a logit for each query head"):
        flashmsa.attention(*random_qkv("cpu", 8), sinks=torch.zeros(3))
    with pytest.raises(TypeError, match=r"sinks has dtype torch\.float64"):
        flashmsa.attention(*random_qkv("cpu", 8), sinks=torch.zeros(2).double())
