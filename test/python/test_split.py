"""Streams that are long enough to run as several parts, whose results are then joined."""

import math

import pytest
import torch

import flashmsa
from flashmsa import compiler, masks
from oracle import check, random_qkv
from ragged import check_ragged, ints, last_on_last, paginate

LONG = 2300  # 18 tiles of 128, where splitting starts at 17
WIDE, SANITIZE = pytest.mark.wide, pytest.mark.sanitize
KERNELS = pytest.mark.parametrize("q_len", [3, 70], ids=["short", "long"])


def _window(left, first):
    """Calls with any such mask share a program."""
    return {
        "mask": masks.causal() & (masks.window(left) | masks.global_tokens(first)),
        "definition": lambda b, h, i, j, shift: (
            (j <= i + shift) & ((i + shift - j <= left) | (j < first) | (i + shift < first))
        ),
    }


def _check_cache(q, k, v, lengths, sinks=(0.5, 8.0), left=LONG, first=0, **options):
    options |= {"kv_lengths": ints(lengths, q.device), **_window(left, first)}
    return check_ragged(q, k, v, torch.tensor(sinks, device=q.device), backward=False, **options)[0]


@KERNELS
def test_forward_is_split_only_where_blocks_would_idle(q_len):
    """Each part rounds its weights from its own greatest score, which shows in the output."""
    operands = random_qkv("cpu", q_len, LONG, batch=1, kv_heads=1)

    def run(multiprocessors, keys):
        with compiler.simulate(multiprocessors) as counted:
            out, _ = _check_cache(operands[0], *(x[:, :, :keys] for x in operands[1:]), [keys])
        return out, counted

    (whole, one), (split, many) = run(1, LONG), run(132, LONG)
    assert not torch.equal(whole, split)
    assert one.matrix_instructions == many.matrix_instructions
    (whole, _), (same, many) = run(1, 1000), run(132, 1000)
    assert torch.equal(whole, same)
    assert many.launches == 1


@KERNELS
@SANITIZE
def test_skewed_lengths(gpu, q_len):
    _check_cache(*random_qkv(gpu, q_len, LONG, batch=4, kv_heads=1), [130, LONG, 0, 1])


@KERNELS
@pytest.mark.parametrize(("left", "first"), [(0, 0), (5, 3), (400, 3)])
def test_few_live_tiles_in_a_long_stream(gpu, q_len, left, first):
    operands = random_qkv(gpu, q_len, LONG, batch=1, kv_heads=1)
    _check_cache(*operands, [LONG], sinks=(-math.inf, 2.0), left=left, first=first)


@KERNELS
@pytest.mark.parametrize("size", [-2e5, 2e5])
def test_huge_logits(gpu, q_len, size):
    """The scores are exact in float32, and those of the later keys are less by 64 or 128."""
    q, k, v = random_qkv(gpu, q_len, LONG, batch=1, kv_heads=1)
    q, k = torch.zeros_like(q), torch.zeros_like(k)
    q[..., :2], k[..., 0] = 8, size
    k[..., 1] = torch.randint(4, [LONG], device=gpu) - torch.arange(LONG, device=gpu) // 900 * 64
    _check_cache(q, k, v, [LONG], sinks=(-math.inf, 0.0))


@WIDE
@KERNELS
@pytest.mark.parametrize("scale", [0.0, -0.2, 1e-30])
def test_sinks_under_any_scale(gpu, q_len, scale):
    _check_cache(*random_qkv(gpu, q_len, LONG, batch=1, kv_heads=1), [LONG], scale=scale)


@pytest.mark.parametrize("q_len", [3, pytest.param(70, marks=WIDE)], ids=["short", "long"])
def test_parts_and_rows_with_no_live_pair(gpu, q_len):
    """The analysis cannot see a score function, so every tile is dealt to some part."""
    out, _ = check(
        *random_qkv(gpu, q_len, LONG, batch=1, kv_heads=1),
        score_mod=lambda s, b, h, i, j: torch.where((j // 99 == 7 * i) & (h == 0), s, -math.inf),
    )
    assert out[0, 0, :3].any(1).all()


@pytest.mark.parametrize("page_size", [16, *(pytest.param(n, marks=WIDE) for n in (1, 512))])
@SANITIZE
def test_both_kernels_split_in_one_paged_call(gpu, page_size):
    lengths = [LONG, 40, LONG - 99]
    *pools, table = paginate(*random_qkv(gpu, LONG, batch=3, heads=1)[1:], lengths, page_size)
    check_ragged(
        random_qkv(gpu, 45, batch=1)[0],
        *pools,
        mask=masks.causal(),
        definition=last_on_last,
        backward=False,
        cu_seqlens_q=ints([1, 3, 20, 43], gpu),
        kv_lengths=ints(lengths, gpu),
        page_table=table,
    )


def _seen_by_all(b, h, i, j):
    return (i < 3) | (j < 3) | ((i - j).abs() < 9)


GLOBAL = {"mask": _seen_by_all, "definition": lambda b, h, i, j, _: _seen_by_all(b, h, i, j)}


@pytest.mark.parametrize(
    ("dim", "deterministic", "lengths"),
    [
        pytest.param(64, False, (LONG, 130), marks=SANITIZE),
        pytest.param(64, True, (LONG, 130), marks=SANITIZE),
        pytest.param(64, True, (70, LONG), marks=SANITIZE),
        *(
            pytest.param(dim, deterministic, lengths, marks=marks)
            for dim, deterministic in [(128, False), (128, True), (96, False), (256, False)]
            for lengths, marks in [((LONG, 130), [WIDE, SANITIZE]), ((LONG, LONG), WIDE)]
        ),
    ],
)
def test_gradients_of_global_tokens(gpu, dim, deterministic, lengths):
    operands = random_qkv(gpu, *lengths, batch=1, kv_heads=1, dim=dim)
    _, gradients = check_ragged(*operands, **GLOBAL, deterministic=deterministic)
    if deterministic and gpu == "cuda":  # Only there do blocks race for their slots.
        _, again = check_ragged(*operands, **GLOBAL, deterministic=True)
        torch.testing.assert_close(again, gradients, rtol=0, atol=0)


def _interleaves_heads(b, h, i, j):
    return (j < 3) | (j <= i - 440)


def _differs_by_head(b, h, i, j):
    return _interleaves_heads(b, h, i, j) & (i >= 15 * h)


@pytest.mark.parametrize("mask", [_seen_by_all, _interleaves_heads, _differs_by_head])
@pytest.mark.parametrize("heads", [3, 7, pytest.param(32, marks=WIDE)])
def test_parts_share_out_the_heads_of_one_key_head(gpu, mask, heads):
    """There are more parts than heads, or fewer, and neither number need divide the other."""
    operands = random_qkv(gpu, 700, 260, batch=1, heads=heads, kv_heads=1)
    check_ragged(*operands, mask=mask, definition=lambda b, h, i, j, _: mask(b, h, i, j))


@pytest.mark.parametrize(
    ("deterministic", "lengths"), [(False, (LONG, 9)), (True, (LONG, 9)), (True, (70, LONG))]
)
def test_each_backward_kernel_is_split(deterministic, lengths):
    """Each part loads the held tile again."""
    leaves = [x.requires_grad_() for x in random_qkv("cpu", *lengths, batch=1, heads=1)]
    with compiler.simulate():
        results = flashmsa.attention(
            *leaves, mask=_seen_by_all, deterministic=deterministic, return_lse=True
        )
    seeds = [torch.ones_like(x) for x in results]
    with compiler.simulate(1) as one:
        torch.autograd.grad(results, leaves, seeds, retain_graph=True)
    with compiler.simulate(12) as many:
        torch.autograd.grad(results, leaves, seeds)
    assert many.bytes_loaded > one.bytes_loaded
    assert many.matrix_instructions == one.matrix_instructions


@WIDE
@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize("packed", [False, True])
def test_gradients_of_skewed_sequences_with_sinks_and_a_table(gpu, packed, deterministic):
    if packed:
        operands = random_qkv(gpu, LONG + 150, batch=1, kv_heads=1)
        layout = {"cu_seqlens_q": [2, 90, 90, LONG + 99], "cu_seqlens_kv": [0, 9, 20, LONG]}
    else:
        operands = random_qkv(gpu, LONG, kv_heads=1)
        layout = {"q_lengths": [LONG, 2], "kv_lengths": [131, LONG - 1]}
    check_ragged(
        *operands,
        torch.tensor([1.0, -1.0], device=gpu),
        score=lambda bias: lambda s, b, h, i, j: s + bias[j],
        tables=[torch.randn(LONG, device=gpu)],
        deterministic=deterministic,
        **GLOBAL,
        **{name: ints(values, gpu) for name, values in layout.items()},
    )
