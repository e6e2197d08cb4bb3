"""How attention takes part in autograd: what is saved, what gets a gradient, what is refused."""

import pytest
import torch
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

import flashmsa
from flashmsa import masks
from layouts import stored_as
from oracle import causal, check_gradients, random_qkv


def _leaves(device, length=40, **sizes):
    return [x.requires_grad_() for x in random_qkv(device, length, **sizes)]


def _biased(bias):
    return lambda s, b, h, q, k: s + bias[q, k]


@pytest.fixture
def launched(monkeypatch):
    """The text of each function that is run."""
    texts, program = [], flashmsa.compiler.program

    def spy(source, device):
        texts.append(source.text)
        return program(source, device)

    monkeypatch.setattr(flashmsa.compiler, "program", spy)
    return texts


@pytest.mark.parametrize("order", [[0, 2, 1, 3], [2, 0, 1, 3], [0, 1, 3, 2]], ids=str)
def test_gradients_have_the_layouts_of_their_inputs(device, order):
    q, k, v = random_qkv(device, 40)
    inputs = stored_as(order)(q), k, stored_as(order)(v), torch.randn(40, 40, device=device).T
    gradients = check_gradients(*inputs, score=_biased)
    assert [x.stride() for x in gradients] == [x.stride() for x in inputs]


def test_expanded_inputs(device):
    q, k, v = random_qkv(device, 40)
    bias = torch.randn(40, device=device).expand(40, 40)
    check_gradients(q[:1].expand_as(q), k[:, :1].expand_as(k), v, bias, score=_biased)


TRANSFORMED = {
    "before_the_call": lambda x: _biased(x.softmax(1)),
    "by_a_replayed_step": lambda x: lambda s, b, h, q, k: s + x.softmax(1)[q, k],
    "in_the_kernel": lambda x: lambda s, b, h, q, k: s * x.sigmoid()[q, k] + x[k, q],
    "partly_detached": lambda x: lambda s, b, h, q, k: s + x.detach()[q, k] * x[q, k],
    "row_product": lambda x: lambda s, b, h, q, k: s + (x[q][..., :3] * x[k][..., :3]).sum(-1),
}


@pytest.mark.parametrize("name", TRANSFORMED)
def test_transformed_table(device, name):
    for _ in ["traced", "replayed"]:
        table = torch.randn(40, 40, device=device)
        check_gradients(*random_qkv(device, 40), table, score=TRANSFORMED[name])


def test_only_a_table_needs_a_gradient(device):
    tensors, bias = random_qkv(device, 40), torch.randn(40, 40, device=device, requires_grad=True)
    gradients = []
    for inputs in [tensors, [x.clone().requires_grad_() for x in tensors]]:
        out = flashmsa.attention(*inputs, score_mod=_biased(bias))
        gradients += torch.autograd.grad(out.sum(), bias)
    assert gradients[0].any()
    torch.testing.assert_close(*gradients)


def test_table_that_only_the_mask_reads_gets_no_gradient(device):
    q, k, v = _leaves(device)
    gate = torch.rand(40, device=device, requires_grad=True)
    flashmsa.attention(q, k, v, mask=lambda b, h, q, k: gate[k] > 0.5).sum().backward()
    assert gate.grad is None
    assert torch.equal(v.grad.any(3), (gate > 0.5).expand(2, 2, 40))


def test_backward_program_is_the_least_that_serves(device, launched):
    q, k, v = _leaves(device)
    options = {"score_mod": _biased(torch.randn(40, 40, device=device)), "return_lse": True}
    out, _ = flashmsa.attention(q, k, v, **options)
    assert launched == [flashmsa.to_mlir(q, k, v, **options)]
    out.sum().backward()
    assert not any(word in launched[1] for word in ["dlse", "wrt", "deterministic"])


def test_to_mlir_gives_the_backward_program(device, launched):
    q, k, v = _leaves(device)
    bias = torch.randn(40, 40, device=device, requires_grad=True)
    options = {"score_mod": _biased(bias), "scale": 0.1, "deterministic": True, "return_lse": True}
    sum(x.sum() for x in flashmsa.attention(q, k, v, **options)).backward()
    assert launched[1] == flashmsa.to_mlir(q, k, v, backward=True, **options)
    assert all(word in launched[1] for word in ["dlse", "wrt", "deterministic"])


def test_deterministic_algorithms_select_the_deterministic_mode(device, launched):
    out = flashmsa.attention(*_leaves(device), mask=causal)
    torch.use_deterministic_algorithms(True)
    try:
        out.sum().backward()
    finally:
        torch.use_deterministic_algorithms(False)
    assert "deterministic" in launched[1]


def test_new_lengths_trace_and_compile_nothing(device):
    def step(length):
        flashmsa.attention(*_leaves(device, length), mask=causal).sum().backward()
        return vars(flashmsa.compiler.counters).copy()

    step(40)  # There is one kernel for short queries, and one for long.
    first = step(100)
    assert all(step(length) == first for length in range(41, 300, 29))


@pytest.mark.parametrize("changed", ["k", "out", "bias", "mask", "cpu_scalar"])
def test_change_in_place_before_backward_raises(device, changed):
    q, k, v = random_qkv(device, 40)
    bias, gain = torch.randn(40, 40, device=device), torch.tensor(2.0)
    mask = torch.ones(40, 40, dtype=torch.bool, device=device)
    score_mod = lambda s, b, h, q, k: gain * s + bias[q, k]
    out = flashmsa.attention(q.requires_grad_(), k, v, mask=mask, score_mod=score_mod)
    {"k": k, "out": out, "bias": bias, "mask": mask, "cpu_scalar": gain}[changed].zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


def test_captures_keep_the_values_of_the_forward_pass(device):
    leaves, state = _leaves(device), {"reach": 5, "gain": 2.0, "bias": torch.randn(40).to(device)}
    out = flashmsa.attention(
        *leaves,
        mask=lambda b, h, q, k: (q - k).abs() <= state["reach"],
        score_mod=lambda s, b, h, q, k: s * state["gain"] + state["bias"][k],
        deterministic=True,
    )
    expected = torch.autograd.grad(out.sum(), leaves, retain_graph=True)
    state.update(reach=20, gain=0.5, bias=None)
    torch.testing.assert_close(torch.autograd.grad(out.sum(), leaves), expected, rtol=0, atol=0)


def test_training_after_inference_with_a_list_of_global_tokens(device):
    mask, tensors = masks.global_tokens([3, 17, 31]), random_qkv(device, 40)
    with torch.inference_mode():
        flashmsa.attention(*tensors, mask=mask, return_lse=True)
    definition = lambda b, h, q, k: (q % 14 == 3) | (k % 14 == 3)
    check_gradients(*tensors, mask=mask, definition=definition)


def test_second_derivative_raises(device):
    q, k, v = _leaves(device)
    loss = flashmsa.attention(q, k, v, mask=causal).sum()
    (dq,) = torch.autograd.grad(loss, q, create_graph=True)
    with pytest.raises(NotImplementedError, match="no second derivative"):
        (loss + dq.square().sum()).backward()


@pytest.mark.parametrize("transform", [torch.func.grad, torch.func.vmap])
def test_transforms_are_refused(transform):
    q, k, v = random_qkv("cpu", 40)
    with pytest.raises(NotImplementedError, match=r"transforms of torch\.func"):
        transform(lambda x: flashmsa.attention(q * x.sum(), k, v).sum())(torch.ones(2))


@pytest.mark.parametrize("detached", ["score", "table"])
def test_detached_pair_is_refused(detached):
    bias = torch.randn(40, 40, requires_grad=True)
    score_mod = {
        "score": lambda s, b, h, q, k: s - s.detach().tanh(),
        "table": lambda s, b, h, q, k: s + bias[q, k].detach(),
    }[detached]
    out = flashmsa.attention(*_leaves("cpu"), score_mod=score_mod)
    with pytest.raises(NotImplementedError, match="detaches a value that differs"):
        out.sum().backward()


def test_autocast_converts_the_operands(device):
    q, k, v = _leaves(device, dtype=torch.float32)
    options = {"mask": causal, "deterministic": True}
    with torch.autocast(device, torch.bfloat16):
        out = flashmsa.attention(q, k, v.bfloat16(), **options)
    expected = flashmsa.attention(q.bfloat16(), k.bfloat16(), v.bfloat16(), **options)
    ours, right = ([x, *torch.autograd.grad(x.sum(), (q, k, v))] for x in (out, expected))
    torch.testing.assert_close(ours, right, rtol=0, atol=0)


def _keep_attention():
    ops = torch.ops.flashmsa
    return create_selective_checkpoint_contexts(
        [ops.attention.default, ops.attention_with_remainder.default]
    )


@pytest.mark.parametrize(
    ("options", "forward_passes"),
    [
        ({"use_reentrant": True}, 2),
        ({"use_reentrant": False}, 2),
        ({"use_reentrant": False, "context_fn": _keep_attention}, 1),
    ],
    ids=["reentrant", "not_reentrant", "selective"],
)
@pytest.mark.parametrize("precise", [False, True])
def test_checkpointing(device, launched, options, forward_passes, precise):
    def layer(q, k, v):
        modes = {"deterministic": True, "precise": precise}
        return flashmsa.attention(-q, k, v, score_mod=_biased(2 * bias), **modes).sin()

    leaves, bias = _leaves(device), torch.randn(40, 40, device=device, requires_grad=True)
    checkpoint(layer, *leaves, **options).sum().backward()
    assert len(launched) == forward_passes + 1
    expected = torch.autograd.grad(layer(*leaves).sum(), [*leaves, bias])
    torch.testing.assert_close([x.grad for x in (*leaves, bias)], expected, rtol=0, atol=0)
