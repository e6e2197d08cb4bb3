"""Streams, CUDA graphs and devices."""

import pytest
import torch

import flashmsa
from flashmsa import masks
from oracle import assert_accurate, causal, check, check_gradients, random_qkv


def test_work_is_queued_on_the_current_stream(cuda):
    q, k, v = random_qkv(cuda)
    expected = check(q, k, v, mask=causal)
    late_q, stream = torch.zeros_like(q), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(20_000_000)
        late_q.copy_(q)
        result = flashmsa.attention(late_q, k, v, mask=causal, return_lse=True)
    stream.synchronize()
    torch.testing.assert_close(result, expected, rtol=0, atol=0)


@pytest.mark.parametrize("kind", ["function", "per_document", "misaligned"])
def test_graph_follows_its_inputs(cuda, kind):
    """Capture fails if the call synchronises, so this shows too that it does not."""
    q, k, v = random_qkv(cuda, 500)
    if kind == "misaligned":
        k = torch.cat([k, k[..., :1]], 3)[..., 1:]
    doc = torch.arange(500, device=cuda) // 300
    definition = lambda b, h, q, k: (k <= q) & (doc[q] == doc[k])
    mask = masks.per_document(masks.causal(), doc) if kind == "per_document" else definition
    check(q, k, v, mask=mask, definition=definition)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = flashmsa.attention(q, k, v, mask=mask, return_lse=True)
    for size in [70, 450]:
        q.normal_()
        doc.copy_(torch.arange(500, device=cuda) // size)
        graph.replay()
        assert_accurate(result, q, k, v, mask=definition)


def test_graph_captured_at_one_used_length_and_replayed_at_another(cuda):
    q, k, v = random_qkv(cuda, 4, 2048)
    used = torch.tensor(128, device=cuda)
    mask = lambda b, h, q, k: k < used
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # The first call of all, so it compiles and loads here.
        result = flashmsa.attention(q, k, v, mask=mask, return_lse=True)
    used.fill_(2048)
    graph.replay()
    torch.testing.assert_close(result, check(q, k, v, mask=mask), rtol=0, atol=0)


def test_graph_of_a_training_step(cuda):
    def step():
        mask = lambda b, h, q, k: (k <= q) & (doc[q] == doc[k])
        score_mod = lambda s, b, h, q, k: s + bias[k]
        out = flashmsa.attention(q, k, v, mask=mask, score_mod=score_mod, deterministic=True)
        return torch.autograd.grad(out, leaves, dout)

    q, k, v, bias = leaves = [*random_qkv(cuda, 500), torch.randn(500, device=cuda)]
    for leaf in leaves:
        leaf.requires_grad_()
    doc, dout = torch.arange(500, device=cuda) // 300, torch.randn_like(q)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        gradients = step()
    for size in [70, 450]:
        dout.normal_()
        doc.copy_(torch.arange(500, device=cuda) // size)
        graph.replay()
        torch.testing.assert_close(gradients, step(), rtol=0, atol=0)


def test_backward_is_queued_on_the_stream_of_the_forward_pass(cuda):
    leaves = [x.requires_grad_() for x in random_qkv(cuda)]
    dout, options = torch.randn_like(leaves[0]), {"mask": causal, "deterministic": True}
    expected = torch.autograd.grad(flashmsa.attention(*leaves, **options), leaves, dout)
    late_dout, stream = torch.zeros_like(dout), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        out = flashmsa.attention(*leaves, **options)
        torch.cuda._sleep(20_000_000)
        gradients = torch.autograd.grad(out, leaves, late_dout.copy_(dout))
    stream.synchronize()
    torch.testing.assert_close(gradients, expected, rtol=0, atol=0)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_gpu_that_is_not_the_current_one():
    with torch.cuda.device(0):
        check(*random_qkv("cuda:1"), mask=causal)
        check_gradients(*random_qkv("cuda:1"), mask=causal)
        assert torch.cuda.current_device() == 0
