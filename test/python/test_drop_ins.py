"""The drop-ins for PyTorch's attention functions, and the module."""

import copy
import inspect
import math

import pytest
import torch
from torch.nn.attention import flex_attention as flex
from torch.nn.attention.bias import causal_lower_right, causal_upper_left

import flashmsa
from flashmsa import masks
from flashmsa.compiler import counters
from oracle import assert_accurate, causal, check_gradients, plain_attention, positions, random_qkv

sdpa = flashmsa.scaled_dot_product_attention


def like_pytorch(*tensors, attend=sdpa, differentiate=False, **options):
    """Compares float32 results with those of PyTorch's function in float64."""

    def run(function, dtype):
        leaves = [x.to(dtype, copy=True) if x.is_floating_point() else x for x in tensors]
        wrt = [x.requires_grad_() for x in leaves if differentiate and x.is_floating_point()]
        out = function(*leaves, **options)
        return [out, *(torch.autograd.grad(out.sin().sum(), wrt) if wrt else ())]

    exact = run(torch.nn.functional.scaled_dot_product_attention, torch.float64)
    torch.testing.assert_close(run(attend, torch.float32), [x.float() for x in exact])


def operands(device, q=(2, 2), k=(2, 2), v=None, lengths=(5, 7)):
    shapes = (*q, lengths[0], 8), (*k, lengths[1], 8), (*(k if v is None else v), lengths[1], 4)
    return [torch.randn(shape, device=device) for shape in shapes]


@pytest.mark.parametrize("lengths", [(2, 5), (5, 2)])
def test_is_causal_starts_at_the_top_left(device, lengths):
    like_pytorch(*operands(device, lengths=lengths), is_causal=True)


@pytest.mark.parametrize(
    ("q", "k", "v", "enable_gqa"),
    [
        ((), (), (), False),
        ((3,), (3,), (3,), False),
        ((2, 3, 2), (2, 3, 2), (2, 3, 2), False),
        ((2, 3), (3,), (2, 1), False),
        ((2, 1), (1, 3), (), False),
        ((2, 4), (2, 1), (2, 1), False),
        ((0, 2), (0, 2), (0, 2), False),
        ((2, 6), (2, 2), (2, 2), True),
        ((6,), (2,), (3,), True),
        ((2, 3, 4), (1, 3, 2), (2, 1, 2), True),
    ],
)
def test_leading_axes(device, q, k, v, enable_gqa):
    like_pytorch(*operands(device, q, k, v), is_causal=True, enable_gqa=enable_gqa)


@pytest.mark.parametrize("shape", [(2, 2, 5, 7), (2, 1, 1, 7), (1, 2, 5, 1)])
def test_bias_and_its_gradient_broadcast(device, shape):
    like_pytorch(*operands(device), torch.randn(shape, device=device), differentiate=True)


def test_masks_over_several_batch_axes(device):
    like_pytorch(*operands(device, (2, 3, 2), (2, 3, 2)), torch.randn(2, 1, 2, 5, 7, device=device))
    traces = counters.traces
    like_pytorch(*operands(device, (4, 5, 2), (4, 5, 2)), torch.randn(1, 5, 1, 5, 7, device=device))
    assert counters.traces == traces


def test_each_call_reads_its_own_mask(device):
    q, k, v = random_qkv(device, 70, 43)
    for call in range(2):
        keep, traces = torch.rand(70, 43, device=device) < 0.5, counters.traces
        keep[3] = False
        both = keep & causal(*positions(q, k))
        assert_accurate(
            sdpa(q, k, v, keep, is_causal=True, scale=0.2), q, k, v, mask=both, scale=0.2
        )
        assert call == 0 or counters.traces == traces


def test_a_bias_of_minus_infinity_masks(device):
    bias = torch.randn(1, 1, 5, 7, device=device)
    bias[..., 2, :] = bias[..., 4] = -math.inf
    like_pytorch(*operands(device), bias, differentiate=True)


def test_causal_biases(device):
    q, k, v = operands(device)
    assert_accurate(sdpa(q, k, v, causal_upper_left(5, 7)), q, k, v, mask=causal)
    lower_right = lambda b, h, i, j: j <= i + 2
    assert_accurate(sdpa(q, k, v, causal_lower_right(5, 7)), q, k, v, mask=lower_right)


def test_dropout(device):
    q, k, v = operands(device)
    module = flashmsa.nn.FlashMSA(8, dropout_p=0.5)
    results = []
    for attend in (
        lambda: flashmsa.attention(q, k, v, dropout_p=0.5),
        lambda: sdpa(q, k, v, None, 0.5),
        lambda: module(q, k, v),
    ):
        torch.manual_seed(1)
        results.append(attend())
    assert all(torch.equal(results[0], result) for result in results)
    assert_accurate(module.eval()(q, k, v), q, k, v)


def test_sdpa_compiles(device):
    attend = torch.compile(sdpa, fullgraph=True, backend="aot_eager")
    for _ in range(2):
        bias = torch.randn(2, 1, 5, 7, device=device)
        like_pytorch(*operands(device), bias, attend=attend, differentiate=True)


def test_sdpa_errors():
    q, k, v = operands("cpu", (2, 4))
    with pytest.raises(ValueError, match="pass enable_gqa=True"):
        sdpa(q, k, v)
    with pytest.raises(ValueError, match="key has 2 heads, which does not divide query's 3"):
        sdpa(q[:, :3], k, v, enable_gqa=True)
    q = q[:, :2]
    with pytest.raises(ValueError, match=r"attn_mask has shape \[5, 6\].*\[2, 2, 5, 7\]"):
        sdpa(q, k, v, torch.zeros(5, 6))
    with pytest.raises(TypeError, match=r"attn_mask has dtype torch\.int64"):
        sdpa(q, k, v, torch.zeros(5, 7, dtype=torch.int64))
    with pytest.raises(ValueError, match=r"causal bias for lengths \(5, 5\)"):
        sdpa(q, k, v, causal_lower_right(5, 5))
    with pytest.raises(ValueError, match=r"query has shape \[8\]"):
        sdpa(q[0, 0, 0], k, v)


def test_flex_attention_has_the_original_signature():
    def describe(function):
        return [
            (p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()
        ]

    assert describe(flashmsa.flex_attention) == describe(flex.flex_attention)


def band(width, device):
    function = lambda b, h, i, j: (j <= i) & (i - j <= width + 3 * h)
    return function, flex.create_block_mask(function, None, 2, 70, 70, device, BLOCK_SIZE=16)


def test_flex_attention_and_its_gradients(device):
    q, k, v = random_qkv(device, 70, kv_heads=1)
    slopes = torch.rand(2, device=device)
    score = lambda slopes: lambda s, b, h, i, j: s + slopes[h] * (j - i) / 8

    def attend(q, k, v, score_mod, return_lse):
        request = flex.AuxRequest(lse=True)
        out, aux = flashmsa.flex_attention(
            q, k, v, score_mod, blocks, enable_gqa=True, return_aux=request
        )
        assert aux.max_scores is None
        return out, aux.lse

    function, blocks = band(40, device)
    check_gradients(
        q, k, v, slopes, score=score, definition=function, attend=attend, loss="out lse"
    )
    (function, blocks), traces = band(9, device), counters.traces
    score_mod = score(-slopes)
    assert_accurate(attend(q, k, v, score_mod, True), q, k, v, mask=function, score_mod=score_mod)
    assert counters.traces == traces


def test_a_block_mask_means_its_tables(device):
    q, k, v = random_qkv(device, 20, 40)
    k, v = k[:1], v[:1]
    order = torch.rand(2, 1, 3, 3, device=device).argsort().int()
    ones = order.new_ones(2, 1, 3)
    odd = lambda b, h, i, j: (i + j) % 2 == 1
    blocks = flex.BlockMask.from_kv_blocks(
        ones, order[..., :2], ones, order[..., 1:], (8, 16), odd, (20, 40), compute_q_blocks=False
    )

    def definition(b, h, i, j):
        partial, full = (order[b, 0, i // 8, n] == j // 16 for n in range(2))
        return full | (partial & odd(b, h, i, j))

    for _ in range(2):
        result = flashmsa.flex_attention(q, k, v, block_mask=blocks, return_lse=True)
        assert_accurate(result, q, k, v, mask=definition)
        order.copy_(order.roll(1, -1))


def test_flex_attention_compiles(device):
    q, k, v = random_qkv(device, 70)
    attend = torch.compile(flashmsa.flex_attention, fullgraph=True, backend="aot_eager")
    for width in (40, 9):
        function, blocks = band(torch.tensor(width, device=device), device)
        out, aux = attend(q, k, v, block_mask=blocks, return_aux=flex.AuxRequest(lse=True))
        assert_accurate((out, aux.lse), q, k, v, mask=function)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"kernel_options": {"BLOCK_M": 64}}, NotImplementedError, "BLOCK_M"),
        ({"return_aux": flex.AuxRequest(max_scores=True)}, NotImplementedError, "max_scores"),
        ({"return_aux": flex.AuxRequest(), "return_lse": True}, ValueError, "not both"),
        ({"enable_gqa": False}, ValueError, "pass enable_gqa=True"),
        ({"block_mask": causal}, TypeError, "must be a BlockMask"),
    ],
)
def test_flex_attention_errors(options, error, message):
    with pytest.raises(error, match=message):
        flashmsa.flex_attention(*operands("cpu", (2, 4)), **{"enable_gqa": True} | options)


def test_a_block_mask_must_fit():
    blocks = band(9, "cpu")[1]
    for q, k, v in random_qkv("cpu", 69), random_qkv("cpu", 70, heads=4):
        with pytest.raises(ValueError, match=r"block_mask has shape \[1, 2, 70, 70\]"):
            flashmsa.flex_attention(q, k, v, block_mask=blocks)


def test_module(device):
    q, k, v = operands(device)
    module = flashmsa.nn.FlashMSA(head_dim=8, causal=True)
    assert_accurate(module(q, k, v), q, k, v, mask=lambda b, h, i, j: j <= i + 2)
    assert_accurate(module(q, k, v, is_causal=False), q, k, v)
    with pytest.raises(ValueError, match="q has dim 4, but head_dim is 8"):
        module(v, v, v)

    module = copy.deepcopy(flashmsa.nn.FlashMSA(head_dim=8, mask=masks.window(1, 1)))
    for left in (1, 3):
        module.mask = masks.window(left, 1)
        behind = torch.arange(2, 7, device=device)[:, None] - torch.arange(7, device=device)
        expected = plain_attention(q, k, v, q.dtype, (behind >= 0) & (behind <= left))[0]
        torch.testing.assert_close(module(q, k, v, is_causal=True), expected)
