"""Models of Hugging Face Transformers give the results of their own eager attention."""

import copy
import itertools

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import flashmsa
from flashmsa.compiler import counters

transformers = pytest.importorskip("transformers")

SIZES = {
    "vocab_size": 50,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "initializer_range": 0.2,
    "pad_token_id": 0,
    "bos_token_id": None,
    "eos_token_id": None,
}
DECODER = SIZES | {"num_key_value_heads": 2, "head_dim": 8}
SLIDING = DECODER | {"sliding_window": 4, "layer_types": ["sliding_attention"] * 2}
CONFIGS = {
    "llama": DECODER,
    "mistral": DECODER | {"sliding_window": 4},
    "gemma2": SLIDING | {"attn_logit_softcapping": 0.05},
    "gpt_oss": SLIDING | {"num_local_experts": 2, "num_experts_per_tok": 1},
    "bert": SIZES,
}


@pytest.fixture(autouse=True)
def _registered():
    flashmsa.register_with_transformers()


def models(name, device):
    """A random model with flashmsa's attention, and the same with the eager one."""
    config = transformers.AutoConfig.for_model(name, **CONFIGS[name])
    kind = (
        transformers.AutoModelForMaskedLM if name == "bert" else transformers.AutoModelForCausalLM
    )
    ours = kind.from_config(config, attn_implementation="flashmsa").to(device).eval()
    stock = copy.deepcopy(ours)
    stock.set_attn_implementation("eager")
    assert ours.config._attn_implementation == "flashmsa"
    return ours, stock


def prompts(device, side="left", length=9):
    is_token = torch.arange(length) < torch.tensor([[length], [length - 3]])
    is_token = is_token.flip(1) if side == "left" else is_token
    tokens = torch.randint(1, 50, (2, length)) * is_token
    return {"input_ids": tokens.to(device), "attention_mask": is_token.long().to(device)}


def assert_same(ours, stock):
    """Rounding in float32 grows through the layers, in step with the largest value."""
    torch.testing.assert_close(ours, stock, rtol=0, atol=1e-5 * stock.abs().max().item())


def assert_same_text(ours, stock, **inputs):
    options = {"do_sample": False, "return_dict_in_generate": True, "output_logits": True}
    result, expected = (model.generate(**inputs, **options) for model in (ours, stock))
    assert torch.equal(result.sequences, expected.sequences)
    assert_same(torch.stack(result.logits), torch.stack(expected.logits))


@pytest.mark.parametrize("name", CONFIGS)
@torch.no_grad()
def test_padding_on_either_side(device, name):
    ours, stock = models(name, device)
    for side, length in ("left", 9), ("right", 12):
        inputs, traces = prompts(device, side, length), counters.traces
        used = inputs["attention_mask"].bool()
        assert_same(ours(**inputs).logits[used], stock(**inputs).logits[used])
        assert side == "left" or counters.traces == traces


@pytest.mark.parametrize("name", ["llama", "mistral"])
@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_generate(device, name, cache):
    options = {"max_new_tokens": 6, "cache_implementation": cache, "disable_compile": True}
    assert_same_text(*models(name, device), **prompts(device), **options)


@pytest.mark.parametrize("way", ["positions", "positions and a cache", "offsets"])
@torch.no_grad()
def test_packed_sequences(device, way):
    ours, stock = models("mistral", device)
    tokens, starts = torch.randint(1, 50, (1, 14), device=device), [0, 6, 7, 14]
    spans = list(itertools.pairwise(starts))
    if way == "offsets":  # Rotary embeddings depend only on distances.
        offsets = torch.tensor(starts, dtype=torch.int32, device=device)
        packing = {"cu_seq_lens_q": offsets, "cu_seq_lens_k": offsets}
    else:
        positions = torch.cat([torch.arange(b - a, device=device) for a, b in spans])
        packing = {"position_ids": positions[None], "use_cache": "cache" in way}
    separate = torch.cat([stock(tokens[:, a:b]).logits for a, b in spans], 1)
    assert_same(ours(tokens, **packing).logits, separate)


def test_training(device):
    inputs = prompts(device, "right")
    labels = inputs["input_ids"].masked_fill(inputs["attention_mask"] == 0, -100)
    gradients = [
        torch.autograd.grad(model.train()(**inputs, labels=labels).loss, list(model.parameters()))
        for model in models("llama", device)
    ]
    for ours, stock in zip(*gradients, strict=True):
        assert_same(ours, stock)


@torch.no_grad()
def test_a_mask_that_the_caller_built(device):
    ours, stock = models("llama", device)
    tokens, bias = prompts(device)["input_ids"], torch.randn(2, 1, 9, 9, device=device)
    assert_same(*(model(tokens, attention_mask=bias).logits for model in (ours, stock)))


@torch.no_grad()
def test_no_tensor_has_an_element_for_each_pair(device):
    class Shapes(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            seen.update(x.shape for x in tree_leaves(result) if isinstance(x, torch.Tensor))
            return result

    for model, is_quadratic in zip(models("mistral", device), (False, True), strict=True):
        seen = set()
        with Shapes():
            model(**prompts(device, length=23))
        assert any(shape.count(23) > 1 for shape in seen) == is_quadratic


def test_errors():
    config = transformers.BloomConfig(vocab_size=50, hidden_size=8, n_layer=1, n_head=1)
    model = transformers.AutoModel.from_config(config, attn_implementation="flashmsa")
    with pytest.raises(NotImplementedError, match="outside Transformers' attention interface"):
        model(**prompts("cpu"))
    with pytest.raises(NotImplementedError, match="does not support output_attentions"):
        models("llama", "cpu")[0](**prompts("cpu"), output_attentions=True)


@torch.no_grad()
def test_a_pretrained_model(device):
    name, load = "distilbert/distilgpt2", transformers.AutoModelForCausalLM.from_pretrained
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
        stock = load(name).to(device)
    except OSError as error:
        pytest.skip(f"{name} cannot be had: {error}")
    ours = load(name, attn_implementation="flashmsa").to(device)
    tokenizer.pad_token = tokenizer.eos_token
    texts = ["The quick brown fox jumps over the", "A compiler is"]
    inputs = tokenizer(texts, padding=True, return_tensors="pt").to(device)
    used = inputs["attention_mask"].bool()
    assert_same(ours(**inputs).logits[used], stock(**inputs).logits[used])
    assert_same_text(ours, stock, **inputs, max_new_tokens=4)
