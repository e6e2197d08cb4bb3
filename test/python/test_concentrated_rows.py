"""Rows in which one key has nearly all of the weight. Their dq and dk are what a cancellation
leaves, so the rounding of the output would show."""

import random
from functools import partial

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import flashmsa
from dropout import next_factors
from flashmsa import compiler, distributed
from flashmsa._launch import recorded
from oracle import assert_gradients_accurate, causal, check_gradients, plain_attention, random_qkv
from ragged import check_ragged, ints
from ranks import on_threads
from test_rewrites import chosen_blocks, chosen_keys, dilated, global_columns
from test_split import LONG
from test_targets import place  # noqa: F401

WIDE = pytest.mark.wide


def _steep():
    return lambda s, b, h, i, j: s - 9 * (i - j)


def _last_key_dominates():
    return lambda s, b, h, i, j: s + 9 * (j - i)


def _split_in_two(b, h, i, j):
    return (j <= i) & ((i - j < 4) | ((i - j) % 64 == 0))


@pytest.mark.parametrize(
    ("mask", "deterministic"),
    [(causal, False), (causal, True), (_split_in_two, False)],
    ids=["causal", "deterministic", "union"],
)
@pytest.mark.sanitize
def test_precise_gradients_under_a_steep_bias(backend, mask, deterministic):
    operands = random_qkv(backend, 270, batch=1, kv_heads=1)
    check_gradients(*operands, score=_steep, mask=mask, precise=True, deterministic=deterministic)


def test_precise_gradients_with_a_large_log_sum_exp(backend):
    operands = random_qkv(backend, 520, batch=1, heads=1)
    score = lambda: lambda s, b, h, i, j: s + 9 * j
    check_gradients(*operands, score=score, mask=causal, precise=True)


def _check(q, k, v, sinks=None, **options):
    """The loss leaves the log-sum-exp out, whose gradient would hide the small ones."""
    check_ragged(q, k, v, sinks, precise=True, dlse=False, score=_last_key_dominates, **options)


@pytest.mark.parametrize(
    "family",
    [chosen_blocks, *(pytest.param(x, marks=WIDE) for x in (dilated, chosen_keys, global_columns))],
)
@pytest.mark.sanitize
def test_precise_gradients_of_rewritten_masks(gpu, family):
    options = family(random.Random(1), gpu, 1, 2, 200, 330)
    _check(*random_qkv(gpu, 200, 330, batch=1, kv_heads=1), **options)


@pytest.mark.parametrize("value_dim", [21, *(pytest.param(n, marks=WIDE) for n in (48, 128, 176))])
@pytest.mark.parametrize("rewrite", ["union", "inversion"])
def test_precise_gradients_from_parts_of_float32(gpu, rewrite, value_dim):
    """Such parts leave through shared memory, 32 or 64 columns at a time."""
    options = {"mask": _split_in_two, "definition": lambda b, h, i, j, _: _split_in_two(b, h, i, j)}
    if rewrite == "inversion":
        options = chosen_blocks(random.Random(1), gpu, 1, 1, 150, 150)
    _check(*random_qkv(gpu, 150, batch=1, heads=1, value_dim=value_dim), **options)


@pytest.mark.parametrize("q_len", [5, 70], ids=["short", "long"])
@pytest.mark.sanitize
def test_precise_gradients_of_split_rows(gpu, q_len):
    _check(*random_qkv(gpu, q_len, LONG, batch=1, kv_heads=1))


@pytest.mark.sanitize
def test_precise_gradients_of_packed_sequences(backend):
    starts, used = ints([3, 3, 150, 160, 290], backend), ints([0, 140, 10, 99], backend)
    _check(
        *random_qkv(backend, 300, batch=1, dim=40, value_dim=21, dtype=torch.float16),
        torch.tensor([-3.0, -5.0], device=backend),
        cu_seqlens_q=starts, cu_seqlens_kv=starts, q_lengths=used, kv_lengths=used,
        mask=causal, definition=lambda b, h, i, j, _: j <= i,
    )  # fmt: skip


@pytest.mark.parametrize("dim", [256, *(pytest.param(n, marks=WIDE) for n in (96, 128, 192))])
@pytest.mark.parametrize("dtype", [torch.float16, pytest.param(torch.bfloat16, marks=WIDE)])
def test_precise_gradients_of_each_tuned_dim(gpu, dim, dtype):
    _check(*random_qkv(gpu, 150, batch=1, heads=1, dim=dim, dtype=dtype))


def test_precise_gradients_on_other_chips(place):  # noqa: F811
    _check(*random_qkv(place, 150, batch=1, heads=1))
    _check(*random_qkv(place, 150, batch=1, heads=1, dtype=torch.float16))


@pytest.mark.parametrize("lead", [2.7, 4.0, 5.4])
def test_a_dominant_key_in_a_later_tile(gpu, lead):
    """It leads by less than the usual slack, so its weight would be far from 1, and rounded."""
    q, k, v = random_qkv(gpu, 128, 256, batch=1, heads=1)
    score = lambda: lambda s, b, h, i, j: s + torch.where(j < 128, lead, 0.0)
    check_gradients(q / 4, k, v, score=score, mask=lambda b, h, i, j: j % 128 == i, precise=True)


def test_precise_gradients_with_an_attention_sink(backend):
    """As in trained models, every query gives most of its weight to the first key."""
    q, k, v = random_qkv(backend, 300, batch=1, heads=1, dtype=torch.float16)
    k[:, :, 0] = 1.3
    check_gradients(q + 1.3, k, v, mask=causal, precise=True)


def test_precise_gradients_under_dropout(backend):
    """No tile is partial."""
    _check(*random_qkv(backend, 256, batch=1), weight=next_factors(0.1, backend), dropout_p=0.1)


def test_precise_gradients_of_a_small_float16_output(backend):
    """What rounding it loses is far below the least float16."""
    q, k, v = random_qkv(backend, 150, batch=1, heads=1, dtype=torch.float16)
    check_gradients(q * 1024, k / 1024, v / 256, score=_steep, mask=causal, precise=True)


def test_precise_gradients_on_shards(device):
    """The last rank's queries move to the first, and all see a key of another rank."""
    lengths = [40, 24, 136]
    *operands, dout = (*random_qkv(device, 200, batch=1), random_qkv(device, 200, batch=1)[0])
    options = {
        "mask": causal,
        "score_mod": lambda s, b, h, i, j: s + torch.where(j == 0, 12.0, 0.0),
    }

    def on_shard(group):
        *leaves, seed = (x.split(lengths, 2)[group.rank].detach() for x in (*operands, dout))
        leaves = [x.requires_grad_() for x in leaves]
        out = distributed.ring_attention(
            *leaves, group=group, block_size=8, precise=True, **options
        )
        return torch.autograd.grad(out, leaves, seed)

    def plain(dtype):
        leaves = [x.to(dtype, copy=True).requires_grad_() for x in operands]
        return torch.autograd.grad(plain_attention(*leaves, dtype, **options)[0], leaves, dout)

    ours = [torch.cat(parts, 2) for parts in zip(*on_threads(3, on_shard), strict=True)]
    assert_gradients_accurate(ours, plain(torch.bfloat16), plain(torch.float64))


def test_float32_loses_no_weight_in_full_tiles(device):
    """Many rows have all but a ten-thousandth of their weight in the tile on the diagonal."""
    check_ragged(
        *random_qkv(device, 400, batch=1, heads=1, dtype=torch.float32),
        mask=causal,
        definition=lambda b, h, i, j, _: j <= i,
        score=lambda: lambda s, b, h, i, j: s - 0.25 * (i - j),
        weight=next_factors(0.1, device),
        dropout_p=0.1,
    )


def test_other_entry_points_take_precise():
    leaves = [x.requires_grad_() for x in random_qkv("cpu", 70)]
    top_k = partial(flashmsa.selection.top_k_attention, count=2, precise=True)
    for attend in flashmsa.nn.FlashMSA(64, precise=True), top_k:
        with recorded() as sources:
            attend(*leaves).sum().backward()
        assert "flashmsa.restore" in list(sources)[-1].text


def test_precise_holds_under_torch_compile(device):
    attend = torch.compile(partial(flashmsa.attention), backend="aot_eager", fullgraph=True)
    operands = random_qkv(device, 270, batch=1, kv_heads=1)
    check_gradients(*operands, score=_steep, mask=causal, precise=True, attend=attend)


def test_a_graph_that_was_traced_without_gradients_is_precise_too():
    operands = random_qkv("cpu", 270, batch=1, kv_heads=1)
    attend = partial(flashmsa.attention, mask=causal, score_mod=_steep(), precise=True)
    graph = make_fx(lambda *x: attend(*x, return_lse=True))(*operands)
    assert "remainder" not in graph.code
    check_gradients(*operands, score=_steep, mask=causal, attend=lambda *x, **_: graph(*x))


def test_only_training_keeps_a_remainder():
    operands = random_qkv("cpu")
    source = partial(flashmsa.to_mlir, *operands)
    assert source(precise=True) == source()
    operands[0].requires_grad_()
    assert "flashmsa.round" in source(precise=True)
    assert "remainder" not in source() + source(backward=True)


def test_a_remainder_costs_no_launch_or_product():
    def count(**options):
        leaves = [x.requires_grad_() for x in random_qkv("cpu", 200, batch=1, heads=1)]
        with compiler.simulate() as counted:
            flashmsa.attention(*leaves, mask=causal, **options).backward(leaves[0])
        return counted.launches, counted.matrix_instructions

    assert count(precise=True) == count()


@pytest.mark.parametrize(
    "dtype", [torch.float16, pytest.param(torch.bfloat16, marks=pytest.mark.wide)]
)
@pytest.mark.sanitize
def test_one_key_under_dropout(backend, dtype):
    """The output is v / 0.9, which must be rounded."""
    check_ragged(
        *random_qkv(backend, 150, batch=1, dtype=dtype),
        mask=lambda b, h, i, j: j == i // 50,
        definition=lambda b, h, i, j, _: j == i // 50,
        weight=next_factors(0.1, backend),
        dropout_p=0.1,
    )


def test_dropout_takes_further_products_only_in_partial_tiles():
    def count(keys, **options):
        leaves = [x.requires_grad_() for x in random_qkv("cpu", 128, keys, batch=1, heads=1)]
        with compiler.simulate():
            out = flashmsa.attention(*leaves, dropout_p=0.1, **options)
        with compiler.simulate() as counted:
            torch.autograd.grad(out, leaves, torch.ones_like(out))
        return counted.matrix_instructions

    assert count(256) < count(255) < count(255, precise=True) == count(256, precise=True)
