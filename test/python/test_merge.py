import math

import pytest
import torch

import flashmsa
from oracle import assert_accurate, check, check_gradients, random_qkv


@pytest.mark.parametrize("sizes", [[300], [1, 299], [130, 0, 170]], ids=str)
@pytest.mark.sanitize
def test_parts_give_the_whole(device, sizes):
    q, k, v = random_qkv(device, 90, 300)
    parts = [check(q, *kv) for kv in zip(k.split(sizes, 2), v.split(sizes, 2), strict=True)]
    assert_accurate(flashmsa.merge(*zip(*parts, strict=True)), q, k, v)


def test_mixed_dtypes_and_layouts(device):
    outs = [
        torch.randn(2, 9, 3, 20, device=device).transpose(1, 2),
        torch.randn(2, 3, 9, 20, device=device).half(),
    ]
    lses = 1000 + 3 * torch.randn(2, 3, 9, 2, device=device).movedim(3, 0)
    out, lse = flashmsa.merge(outs, lses)
    expected = (lses.double().softmax(0)[..., None] * torch.stack(outs)).sum(0)
    assert out.stride() == outs[0].stride()
    torch.testing.assert_close(out, expected.float())
    torch.testing.assert_close(lse, lses.logsumexp(0))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize("start", [0, 1])
def test_alignment_changes_no_bit(backend, dtype, start):
    """Only rows that start on a multiple of 8 features are read in runs."""
    wide = torch.randn(2, 1, 2, 5, 32, device=backend).to(dtype)
    lses = torch.randn(2, 1, 2, 5, device=backend)
    whole, _ = flashmsa.merge(wide, lses)
    expected = (lses.double().softmax(0)[..., None] * wide).sum(0)
    torch.testing.assert_close(whole, expected.to(dtype))
    for dim in 16, 19:
        part, _ = flashmsa.merge(wide[..., start : start + dim], lses)
        assert torch.equal(part, whole[..., start : start + dim])


def test_empty_rows_add_nothing(device):
    outs = torch.randn(2, 1, 1, 2, 8, device=device).bfloat16()
    lses = torch.tensor([[0.5, -math.inf], [-math.inf, -math.inf]], device=device).view(2, 1, 1, 2)
    outs[lses == -math.inf] = math.nan
    out, lse = flashmsa.merge(outs, lses)
    assert torch.equal(out, outs[0].nan_to_num())
    torch.testing.assert_close(lse, lses[0])


@pytest.mark.parametrize("loss", ["out", "lse", "out and lse"])
def test_gradients_of_the_parts_give_those_of_the_whole(device, loss):
    def in_parts(q, k, v, mask, **options):
        keys = torch.arange(k.shape[2], device=device).split([130, 170])
        parts = [
            flashmsa.attention(q, k[:, :, n], v[:, :, n], mask=mask[:, n], **options) for n in keys
        ]
        return flashmsa.merge(*zip(*parts, strict=True))

    mask = torch.rand(90, 300, device=device) < 0.5
    mask[:20, :130] = mask[10:30, 130:] = False
    check_gradients(*random_qkv(device, 90, 300), attend=in_parts, mask=mask, loss=loss)


def test_empty_rows_get_no_gradient(device):
    outs = torch.randn(2, 1, 1, 2, 8, device=device).bfloat16()
    lses = torch.tensor([[0.5, -math.inf], [-math.inf, -math.inf]], device=device).view(2, 1, 1, 2)
    live = lses > -math.inf
    outs[~live] = math.nan
    results = flashmsa.merge(outs.requires_grad_(), lses.requires_grad_())
    douts, dlses = torch.autograd.grad(results, (outs, lses), [*map(torch.ones_like, results)])
    assert torch.equal(douts, live[..., None].expand_as(outs).bfloat16())
    assert torch.equal(dlses, live.float())


def test_bad_parts(device):
    out = torch.zeros(1, 1, 4, 8, device=device, dtype=torch.bfloat16)
    lse = torch.zeros(1, 1, 4, device=device)
    for outs, lses, error, message in [
        ([], [], ValueError, "one or more parts"),
        ([out, out], [lse], ValueError, "2 outs and 1 lses"),
        ([out], [lse.half()], TypeError, r"lses\[0\] must be a tensor of float32"),
        ([out, out[0]], [lse, lse], ValueError, r"outs\[1\] has shape"),
        ([out, out], [lse, lse[..., :3]], ValueError, "length"),
    ]:
        with pytest.raises(error, match=message):
            flashmsa.merge(outs, lses)
