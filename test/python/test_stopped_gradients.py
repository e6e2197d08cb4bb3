"""A score function that stops or replaces a gradient is obeyed or refused, and never ignored."""

import pytest
import torch

import flashmsa
from oracle import random_qkv

pytestmark = pytest.mark.filterwarnings("ignore::flashmsa.errors.RetraceWarning")


def _function(forward):
    class Reversed(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return forward(x)

        @staticmethod
        def backward(ctx, gradient):
            return -gradient

    return Reversed.apply


def _in_block(x):
    with torch.no_grad():
        return x * 1


def _between_switches(x):
    before = torch.is_grad_enabled()
    torch.set_grad_enabled(False)
    x = x * 1
    torch.set_grad_enabled(before)
    return x


def _hooked(x):
    x.register_hook(torch.neg)
    return x


# Each leaves values as they are, so that all share their programs.
STOPS = {
    "function": _function(lambda x: x * 1),
    "function_that_returns_its_input": _function(lambda x: x),
    "no_grad": _in_block,
    "decorator": torch.no_grad()(lambda x: x * 1),
    "set_grad_enabled": _between_switches,
    "inference_mode": torch.inference_mode()(lambda x: x * 1),
    "hook": _hooked,
    "data": lambda x: x.data * 1,
    "new_tensor": lambda x: x.new_tensor(x) * 1,
}


def _gradient(score_mod, leaf, operands, attend=flashmsa.attention):
    out = attend(*operands, score_mod=score_mod)
    return torch.autograd.grad(out.square().sum(), leaf)[0]


def _assert_refused(score_mod, leaf, operands, attend=flashmsa.attention):
    out = attend(*operands, score_mod=score_mod)
    with pytest.raises(NotImplementedError, match="score_mod cannot be differentiated"):
        torch.autograd.grad(out.sum(), leaf)


@pytest.mark.parametrize("name", STOPS)
def test_only_a_gradient_through_the_stop_is_refused(name):
    stop, bias, operands = STOPS[name], torch.randn(9, 9, requires_grad=True), random_qkv("cpu", 9)
    of_score = lambda s, b, h, i, j: stop(s) + bias[i, j]
    with torch.no_grad():
        flashmsa.attention(*operands, score_mod=of_score)
    expected = _gradient(lambda s, b, h, i, j: s * 1 + bias[i, j], bias, operands)
    torch.testing.assert_close(_gradient(of_score, bias, operands), expected)

    _assert_refused(lambda s, b, h, i, j: s * 1 + stop(bias[i, j]), bias, operands)
    _assert_refused(of_score, operands[1].requires_grad_(), operands)


def test_function_of_a_whole_table_is_obeyed():
    bias, operands = torch.randn(9, 9, requires_grad=True), random_qkv("cpu", 9)
    plain = _gradient(lambda s, b, h, i, j: s * 1 + bias[i, j], bias, operands)
    score_mod = lambda s, b, h, i, j: s * 1 + STOPS["function"](bias)[i, j]
    for _ in ["traced", "replayed"]:
        torch.testing.assert_close(_gradient(score_mod, bias, operands), -plain)


class _Ramp(torch.autograd.Function):
    @staticmethod
    def forward(ctx, slope, j):
        return slope.exp() * j

    @staticmethod
    def backward(ctx, gradient):
        return gradient, None


@pytest.mark.filterwarnings("ignore:Error detected in _LinkBackward")
def test_input_that_only_a_function_sees():
    slope, operands = torch.zeros((), requires_grad=True), random_qkv("cpu", 9)
    score_mod = lambda s, b, h, i, j: s + _Ramp.apply(slope, j)
    _assert_refused(score_mod, slope, operands)
    with pytest.raises(RuntimeError, match="score_mod cannot be differentiated"):
        torch.compile(flashmsa.attention, backend="aot_eager")(*operands, score_mod=score_mod)


@pytest.mark.parametrize("name", ["function", "no_grad"])
def test_stop_under_compile(name):
    torch._dynamo.reset()
    attend = torch.compile(flashmsa.attention, backend="aot_eager", fullgraph=True)
    stop, operands = STOPS[name], random_qkv("cpu", 9)
    _assert_refused(lambda s, b, h, i, j: stop(s), operands[1].requires_grad_(), operands, attend)
