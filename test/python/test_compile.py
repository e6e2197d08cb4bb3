"""The operators, and attention under `torch.compile` and `torch.export`."""

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import flashmsa
from flashmsa import masks
from oracle import causal, random_qkv


def _inputs(device, length=40, dtype=torch.bfloat16):
    """q, k, v, a bias and document ids."""
    tensors = random_qkv(device, length, heads=4, kv_heads=2, value_dim=128, dtype=dtype)
    floats = [x.requires_grad_() for x in (*tensors, torch.randn(length, length, device=device))]
    return *floats, torch.arange(length, device=device) // 13


def _assert_same(compiled, eager, *inputs):
    def results(function):
        outputs = function(*inputs)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        leaves = [x for x in inputs if getattr(x, "requires_grad", False)]
        seeds = [torch.ones_like(x).cumsum(2).sin() for x in outputs]
        return outputs, torch.autograd.grad(outputs, leaves, seeds, allow_unused=True)

    torch.testing.assert_close(results(compiled), results(eager))


def _attention(q, k, v, **options):
    return flashmsa.attention(q, k, v, deterministic=True, **options)


def _functions(q, k, v, bias, doc):
    reach, table = q.shape[2] // 3, 2 * bias
    return _attention(
        q,
        k,
        v,
        mask=lambda b, h, i, j: (doc[i] == doc[j]) & (i - j <= reach),
        score_mod=lambda s, b, h, i, j: 3.0 * torch.tanh(s / 3.0) + table[i, j],
        scale=q.shape[3] ** -0.4,
        return_lse=True,
    )


def _named(q, k, v, bias, doc):
    local = masks.causal() & (masks.window(q.shape[2] // 8) | masks.global_tokens([0, 2]))
    return _attention(q[:, :, 5:], k, v, mask=masks.per_document(local, doc) | masks.strided(7))


def _precise(q, k, v, bias, doc):
    return _attention(q, k, v, mask=causal, precise=True)


def _tensor(q, k, v, bias, doc):
    return _attention(q, k, v, mask=bias > 0, q_offset=doc[-2:], kv_offset=q.shape[2] // 2)


def _rows(q, k, v, bias, doc):
    def mask(b, h, i, j):
        keep = b.new_ones((), dtype=torch.bool)
        keep &= (doc[:3] + doc[doc[i]] == doc[j]).any() | (j % 5 == 0)
        return keep

    return _attention(q, k, v, mask=mask, score_mod=lambda s, b, h, i, j: s + bias[i][j - 1])


def _packed(q, k, v, bias, doc):
    starts = torch.arange(4, device=q.device) * (q.shape[2] // 3)
    layout = {"cu_seqlens_q": starts, "cu_seqlens_kv": starts, "kv_lengths": doc[-3:] + 5}
    mask = masks.per_document(masks.causal(), doc)
    return _attention(q[:1], k[:1], v[:1], mask=mask, sinks=bias[0, :4], return_lse=True, **layout)


def _merged(q, k, v, bias, doc):
    halves = [_attention(q, k[:, :, n::2], v[:, :, n::2], return_lse=True) for n in range(2)]
    return flashmsa.merge([out for out, _ in halves], [lse for _, lse in halves])


@pytest.mark.parametrize("layer", [_functions, _named, _tensor, _rows, _packed, _merged])
def test_one_graph_serves_every_length(device, layer):
    backend = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(layer, backend=backend, fullgraph=True, dynamic=True)
    for length in [40, 150, 77]:
        _assert_same(compiled, layer, *_inputs(device, length))
    assert backend.frame_count == 1


@pytest.mark.parametrize("backend", ["eager", "inductor"])
def test_backends(device, backend):
    def layer(q, k, v, bias, doc):
        score_mod = lambda s, b, h, i, j: s + bias[i, j]
        return _attention(q.mT.mT, k, v, mask=masks.window(q.shape[2] // 3), score_mod=score_mod)

    compiled = torch.compile(layer, backend=backend, fullgraph=True, dynamic=True)
    _assert_same(compiled, layer, *_inputs(device, 90))
    compiles = flashmsa.compiler.counters.compiles
    _assert_same(compiled, layer, *_inputs(device, 77))
    assert flashmsa.compiler.counters.compiles == compiles


def test_one_graph_serves_every_step_of_decoding(device):
    def step(q, k, v, table, lengths):
        options = {"page_table": table, "kv_lengths": lengths, "k_scale": lengths[:, None] / 9}
        return flashmsa.attention(q, k, v, mask=masks.causal(), v_scale=0.5, **options)

    backend = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(step, backend=backend, fullgraph=True, dynamic=True)
    for batch, queries, columns in [(3, 5, 7), (6, 70, 9)]:
        q = random_qkv(device, queries, batch=batch, heads=4)[0]
        k, v = random_qkv(device, 16, batch=11)[1:]
        table = torch.randint(11, (batch, columns), device=device)
        inputs = q, k, v, table, torch.randint(100, (batch,), device=device)
        assert torch.equal(compiled(*inputs), step(*inputs))
    assert backend.frame_count == 1


def test_cuda_graphs_of_inductor(cuda):
    compiled = torch.compile(_tensor, mode="reduce-overhead", fullgraph=True)
    for _ in ["warm up", "record", "replay"]:
        _assert_same(compiled, _tensor, *_inputs(cuda))


def test_captures_from_outside_are_never_stale(device):
    class Layer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.slope = torch.nn.Parameter(torch.rand(4, device=device))

        def score(self, s, b, h, i, j):
            return self.gain * s + self.slope[h] * (j - i)

        def forward(self, q, k, v, slope, mask):
            return _attention(q, k, v, mask=mask, score_mod=self.score)

    layer = Layer()
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True, dynamic=True)
    for layer.gain, left in [(0.5, 3), (1.5, 20)]:
        layer.slope.data *= 2
        _assert_same(compiled, layer, *_inputs(device)[:3], layer.slope, masks.window(left))


def test_autocast_and_checkpointing(device):
    def layer(*inputs):
        with torch.autocast(device, torch.bfloat16):
            return checkpoint(_functions, *inputs, use_reentrant=False)

    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True, dynamic=True)
    inputs = _inputs(device, dtype=torch.float32)
    assert compiled(*inputs)[0].dtype == torch.bfloat16
    _assert_same(compiled, layer, *inputs)


def test_function_that_breaks_the_graph_runs_outside_it():
    def mask(b, h, i, j):
        return j <= i if switch.sum() > 0 else j >= i

    def layer(q, k, v):
        return flashmsa.attention(-q, k, v, mask=mask) * 2

    backend, switch, tensors = CompileCounterWithBackend("eager"), torch.ones(2), random_qkv("cpu")
    compiled = torch.compile(layer, backend=backend)
    for _ in range(2):
        assert torch.equal(compiled(*tensors), layer(*tensors))
        switch.neg_()
    assert backend.frame_count == 2


def test_unsupported_operator_is_named():
    layer = lambda *qkv: _attention(*qkv, score_mod=lambda s, b, h, i, j: s.erfinv())
    with pytest.raises(RuntimeError, match="`erfinv` is not supported"):
        torch.compile(layer, backend="aot_eager", fullgraph=True)(*random_qkv("cpu", 8))


def test_export():
    class Layer(torch.nn.Module):
        def forward(self, q, k, v, bias, doc):
            return _functions(q, k, v, bias, doc)

    length = torch.export.Dim.DYNAMIC
    shapes = {2: length}, {2: length}, {2: length}, {0: length, 1: length}, {0: length}
    exported = torch.export.export(Layer(), _inputs("cpu"), dynamic_shapes=shapes)
    _assert_same(exported.module(), _functions, *_inputs("cpu", 77))


def test_outer_function_modes_see_no_traced_index():
    """As export's does in PyTorch 2.16, this one would ask an index for its value."""

    class Inquisitive(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if func is torch.Tensor.__getitem__ and isinstance(args[1], torch.Tensor):
                args[1].item()
            return func(*args, **kwargs or {})

    q, k, v, _, doc = _inputs("cpu")
    with Inquisitive():
        out = flashmsa.attention(q, k, v, mask=lambda b, h, i, j: doc[i] == doc[j])
    assert torch.equal(out, flashmsa.attention(q, k, v, mask=lambda b, h, i, j: doc[j] == doc[i]))


class _Calls(TorchDispatchMode):
    """Keeps the arguments of flashmsa's operators."""

    def __init__(self):
        super().__init__()
        self.seen = {}

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.namespace == "flashmsa":
            self.seen[func] = args
        return func(*args, **kwargs or {})


@pytest.mark.parametrize(
    ("layer", "operators"), [(_functions, 2), (_packed, 2), (_merged, 3), (_precise, 2)]
)
def test_opcheck(device, layer, operators):
    with _Calls() as calls:
        layer(*_inputs(device))[0].sum().backward()
    assert len(calls.seen) == operators
    for operator, args in calls.seen.items():
        differentiable = operator is not torch.ops.flashmsa.attention_backward.default
        args = torch.utils._pytree.tree_map_only(
            torch.Tensor,
            lambda x, wanted=differentiable: x.detach().requires_grad_(wanted and x.requires_grad),
            args,
        )
        assert set(torch.library.opcheck(operator, args).values()) == {"SUCCESS"}


def test_operator_checks_its_tensors():
    with _Calls() as calls:
        _attention(*_inputs("cpu")[:3], mask=causal)
    ((operator, (q, *rest)),) = calls.seen.items()
    with pytest.raises(TypeError, match=r"must be torch\.bfloat16 on cpu, but is torch\.float16"):
        operator(q.half(), *rest)
