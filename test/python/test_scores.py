"""Score functions."""

import math

import pytest
import torch

from oracle import causal, check, check_gradients, random_qkv


def _score_functions(device):
    slope = torch.tensor([0.5, 0.01], device=device)
    bias = torch.randn(2, 2, 270, 270, device=device).bfloat16()
    relative = torch.randn(2 * 270, device=device)
    rope_q, rope_k = torch.randn(2, 270, 4, device=device)
    cap = 2.5
    return {
        "softcap": lambda s, b, h, q, k: cap * torch.tanh(s / cap),
        "alibi": lambda s, b, h, q, k: s + slope[h] * (k - q),
        "bias": lambda s, b, h, q, k: s + bias[b, h, q, k],
        "negative_index": lambda s, b, h, q, k: s + relative[q - k],
        "row_product": lambda s, b, h, q, k: s + (rope_q[q] * rope_k[k]).sum(-1),
        "negated": lambda s, b, h, q, k: -2 * s,
        "ignores_the_score": lambda s, b, h, q, k: k % 3,
        "minus_infinity": lambda s, b, h, q, k: torch.where(
            (q + k) * (q % 9) % 4 == 0, -math.inf, s
        ),
    }


@pytest.mark.parametrize("name", _score_functions("cpu"))
def test_score_functions(device, name):
    check(*random_qkv(device, 270), score_mod=_score_functions(device)[name])


@pytest.mark.parametrize("name", ["softcap", "alibi", "bias"])
@pytest.mark.sanitize
def test_with_a_mask_and_a_scale(device, name):
    score_mod = _score_functions(device)[name]
    check(*random_qkv(device, 270, dim=128), mask=causal, score_mod=score_mod, scale=0.11)


def test_mask_and_score_share_captures(device):
    reach, weight = 40, torch.rand(200, device=device)
    check(
        *random_qkv(device),
        mask=lambda b, h, q, k: ((q - k).abs() < reach) & (weight[k] > 0.2),
        score_mod=lambda s, b, h, q, k: s * weight[k] + (q - k) / reach,
    )


def test_gradient_at_a_kink(device):
    def score(x, bound):
        def score_mod(s, b, h, q, k):
            limited = x[k].clamp(0, 1) + 2 * x[k].clamp_min(bound[k]) + 4 * x[k].clamp_max(-1)
            return s + (8 * x[k].relu() + limited) / 8

        return score_mod

    x = (torch.arange(70.0, device=device) % 5) - 2
    check_gradients(*random_qkv(device, 70), x, torch.zeros_like(x), score=score)
