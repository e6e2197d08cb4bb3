"""The rewrites that make thin masks dense: on random shapes and tables they change no result."""

import random
from functools import partial

import pytest
import torch

import flashmsa
from dropout import next_factors
from flashmsa import compiler, masks
from oracle import random_qkv
from ragged import check_ragged, ints

WIDE = pytest.mark.wide


def _table(device, *shape, density):
    return (torch.rand(shape) < density).to(device)


def _plain(mask):
    return {"mask": mask, "definition": lambda b, h, i, j, _: mask(b, h, i, j)}


# Each takes a generator, a device and the sizes, and gives the options of a call. What it draws
# are run-time values, so its draws share a program.


def residues(rng, device, batch, heads, q_len, kv_len):
    shift, left = rng.randint(-9, 9), rng.randint(5, 700)
    return _plain(lambda b, h, i, j: ((j - i + shift * b) % 3 == 1) & ((i - j).abs() < left))


def dilated(rng, device, *sizes):
    left = rng.randint(1, 600)
    return {
        "mask": masks.dilated(4, left),
        "definition": lambda b, h, i, j, s: (
            (j <= i + s) & (i + s - j <= left) & ((i + s - j) % 4 == 0)
        ),
    }


def strided(rng, device, *sizes):
    return {
        "mask": masks.strided(5),
        "definition": lambda b, h, i, j, s: (
            (j <= i + s) & ((i + s - j < 5) | ((i + s - j) % 5 == 0))
        ),
    }


def global_columns(rng, device, batch, heads, q_len, kv_len):
    is_global = _table(device, batch, kv_len, density=rng.choice([0, 0.02, 0.3]))
    return _plain(lambda b, h, i, j: ((i - j).abs() <= 20) | is_global[b, j])


def narrow_blocks(rng, device, batch, heads, q_len, kv_len):
    keep = _table(device, heads, q_len // 64 + 9, kv_len // 64 + 1, density=0.4)
    shift = rng.choice([0, 64, 37])
    return _plain(lambda b, h, i, j: keep[h, (i + shift) // 64, j // 64])


def global_blocks(rng, device, batch, heads, q_len, kv_len):
    is_global, near = _table(device, kv_len // 64 + 1, density=0.3), rng.randint(0, 2)
    return _plain(lambda b, h, i, j: ((i // 64 - j // 64).abs() <= near) | is_global[j // 64])


def chosen_keys(rng, device, batch, heads, q_len, kv_len):
    keep = _table(device, heads, q_len // 128 + 1, kv_len, density=rng.choice([0.01, 0.4, 1]))
    reach = rng.choice([0, kv_len])
    return _plain(lambda b, h, i, j: keep[h, i // 128, j] & (j <= i + reach))


def chosen_keys_off_the_tiles(rng, device, batch, heads, q_len, kv_len):
    keep = _table(device, batch, q_len // 48 + 3, kv_len, density=0.2)
    shift = rng.randint(0, 60)
    document = torch.arange(max(q_len, kv_len), device=device) // rng.randint(100, 500)
    return _plain(lambda b, h, i, j: keep[b, (i + shift) // 48, j] & (document[i] == document[j]))


def chosen_blocks(rng, device, batch, heads, q_len, kv_len):
    keep = _table(device, heads, q_len, kv_len // 128 + 1, density=rng.choice([0.1, 0.5]))
    reach = rng.choice([0, kv_len])
    return _plain(lambda b, h, i, j: keep[h // 2, i, j // 128] & (j <= i + reach))


def listed_blocks(rng, device, batch, heads, q_len, kv_len):
    """The lists are unsorted, and have repeats, −1 and blocks that do not exist."""
    lists = torch.randint(-1, kv_len // 64 + 3, (batch, q_len, 3), device=device)
    return _plain(lambda b, h, i, j: (lists[b, i] == (j // 64)[..., None]).any(-1))


def documents_or_global(rng, device, batch, heads, q_len, kv_len):
    ids = _table(device, max(q_len, kv_len), density=0.02).cumsum(0)
    keys = _table(device, kv_len, density=0.05)
    return _plain(lambda b, h, i, j: (ids[i] == ids[j]) | keys[j])


def window_or_chosen(rng, device, batch, heads, q_len, kv_len):
    keys = _table(device, q_len // 128 + 1, kv_len, density=0.1)
    blocks = _table(device, q_len, kv_len // 128 + 1, density=0.1)
    return _plain(lambda b, h, i, j: ((i - j).abs() < 9) | keys[i // 128, j] | blocks[i, j // 128])


QUICK = [dilated, strided, global_columns, narrow_blocks, global_blocks, chosen_keys, chosen_blocks]
FURTHER = [
    residues,
    chosen_keys_off_the_tiles,
    listed_blocks,
    documents_or_global,
    window_or_chosen,
]
FAMILIES = pytest.mark.parametrize(
    "family", [*QUICK, *(pytest.param(x, marks=WIDE) for x in FURTHER)]
)
ALL_WIDE = pytest.mark.parametrize("family", [pytest.param(x, marks=WIDE) for x in QUICK + FURTHER])


def _draw(family, seed, device, q_len=None, *, most=None, heads=2, kv_heads=1, dim=64, **further):
    rng = random.Random(seed)
    most = most or (1500 if device == "cuda" else 330)
    batch, kv_len = rng.randint(1, 2), rng.randint(1, most)
    q_len = q_len or rng.randint(65, most)
    torch.manual_seed(seed)
    operands = random_qkv(
        device, q_len, kv_len, batch=batch, heads=heads, kv_heads=kv_heads, dim=dim, **further
    )
    return operands, family(rng, device, batch, heads, q_len, kv_len), rng


@FAMILIES
@pytest.mark.sanitize
def test_results_and_gradients(gpu, family):
    for seed in range(2):
        operands, options, _ = _draw(family, seed, gpu, most=330)
        check_ragged(*operands, **options)


@FAMILIES
def test_longer_results_and_gradients(cuda, family):
    for seed in range(12):
        operands, options, _ = _draw(family, seed, cuda)
        check_ragged(*operands, **options)


@ALL_WIDE
def test_with_lengths_sinks_and_a_learned_bias(gpu, family):
    for seed in range(20, 26 if gpu == "cuda" else 22):
        (q, k, v), options, rng = _draw(family, seed, gpu, heads=4, kv_heads=2, dim=128)
        check_ragged(
            q,
            k,
            v,
            torch.randn(4, device=gpu),
            score=lambda bias: lambda s, b, h, i, j: s + bias[j] * (i % 3),
            tables=[torch.randn(k.shape[2], device=gpu)],
            q_lengths=ints([rng.randint(1, q.shape[2]) for _ in q], gpu),
            kv_lengths=ints([rng.randint(0, k.shape[2]) for _ in q], gpu),
            **options,
        )


def test_gradient_of_a_table_under_a_union(gpu):
    """A bias for a whole row has the gradient of its log-sum-exp, and none of dO·O's rounding."""
    mask = lambda b, h, i, j: ((i - j).abs() < 9) | ((i - j) % 32 == 0)
    check_ragged(
        *random_qkv(gpu, 200, batch=1, heads=1),
        mask=mask,
        definition=lambda b, h, i, j, _: mask(b, h, i, j),
        score=lambda bias: lambda s, b, h, i, j: s + bias[i],
        tables=[torch.randn(200, device=gpu)],
    )


@ALL_WIDE
def test_deterministic(gpu, family):
    operands, options, _ = _draw(family, 30, gpu, dim=128)
    first = check_ragged(*operands, deterministic=True, **options)
    if gpu == "cuda":
        again = check_ragged(*operands, deterministic=True, **options)
        torch.testing.assert_close(again, first, rtol=0, atol=0)


@pytest.mark.parametrize("family", [chosen_blocks, pytest.param(listed_blocks, marks=WIDE)])
def test_inverted_dq_with_lengths_dropout_and_a_learned_bias(gpu, family):
    for seed in range(60, 66 if gpu == "cuda" else 62):
        sizes = {"heads": 4, "kv_heads": 2, "dim": 100, "value_dim": 40, "dtype": torch.float16}
        (q, k, v), options, rng = _draw(family, seed, gpu, **sizes)
        check_ragged(
            q,
            k,
            v,
            score=lambda bias: lambda s, b, h, i, j: s.tanh() + bias[j] * (i % 3),
            tables=[torch.randn(k.shape[2], device=gpu)],
            q_lengths=ints([rng.randint(1, q.shape[2]) for _ in q], gpu),
            kv_lengths=ints([rng.randint(0, k.shape[2]) for _ in q], gpu),
            deterministic=True,
            dropout_p=0.5,
            weight=next_factors(0.5, gpu),
            **options,
        )


@pytest.mark.parametrize("family", [strided, global_blocks, chosen_keys, chosen_blocks])
def test_short_queries(gpu, family):
    for seed, q_len in enumerate([1, 7, 40]):
        operands, options, _ = _draw(family, 40 + seed, gpu, q_len, heads=4, kv_heads=2)
        check_ragged(*operands, backward=False, **options)


@WIDE
@pytest.mark.parametrize("family", [dilated, chosen_keys, chosen_blocks])
@pytest.mark.parametrize(("dim", "value_dim"), [(20, 72), (144, 64), (192, 128), (256, 256)])
def test_head_dims(gpu, family, dim, value_dim):
    operands, options, _ = _draw(family, 50, gpu, dim=dim, value_dim=value_dim, dtype=torch.float16)
    check_ragged(*operands, **options)


@pytest.mark.sanitize
@pytest.mark.parametrize("deterministic", [False, True])
def test_a_query_with_more_blocks_than_it_has_parts(gpu, deterministic):
    keep = _table(gpu, 2, 70, 40, density=0.1)
    keep[:, 3], keep[:, 4, :33], keep[:, 5, 8:] = True, True, True
    check_ragged(
        *random_qkv(gpu, 70, 5100, batch=1, kv_heads=1),
        backward=deterministic,
        deterministic=deterministic,
        **_plain(lambda b, h, i, j: keep[h // 2, i, j // 128] & (j <= i + 5100)),
    )


def test_every_query_chooses_the_first_block(gpu):
    keep = torch.zeros(2, 2300, 2, dtype=torch.bool, device=gpu)
    keep[..., 0] = True
    check_ragged(
        *random_qkv(gpu, 2300, 140, batch=1, kv_heads=1),
        **_plain(lambda b, h, i, j: keep[h // 2, i, j // 128] & (j <= i + 140)),
    )


def test_dropped_keys_are_never_loaded(gpu):
    q, k, v = random_qkv(gpu, 200, 300, batch=1, kv_heads=1)
    keep = _table(gpu, 1, 1, 300, density=0.4).expand(2, 2, 300)
    options = _plain(lambda b, h, i, j: keep[h, i // 128, j] & (j <= i + 300))
    clean = flashmsa.attention(q, k, v, mask=options["mask"], return_lse=True)
    k[:, :, ~keep[0, 0]] = v[:, :, ~keep[0, 0]] = torch.nan
    spoilt = flashmsa.attention(q, k, v, mask=options["mask"], return_lse=True)
    torch.testing.assert_close(spoilt, clean, rtol=0, atol=0)


def _thin_keys(keep):
    return lambda b, h, i, j: keep[h, i // 128, j] & (j <= i + 1024)


def _thin_blocks(keep):
    return lambda b, h, i, j: keep[h // 2, i, j // 128] & (j <= i + 1024)


@pytest.mark.parametrize(
    "make",
    [
        partial(masks.dilated, 4, 1024),
        lambda: _thin_keys(_table("cpu", 1, 8, 1024, density=0.1)),
        lambda: _thin_blocks(_table("cpu", 1, 1024, 8, density=0.1)),
    ],
    ids=["residues", "keys", "blocks"],
)
def test_products_follow_the_live_pairs(make):
    """Each of these masks touches every tile at or below the diagonal."""
    operands = random_qkv("cpu", 1024, batch=1, heads=1, dim=128)
    with compiler.simulate() as counted:
        flashmsa.attention(*operands, mask=make(), return_lse=True)
    for_each_tile = 2 * 2 * 128 // 16  # two warpgroups, Q·Kᵀ and P·V
    assert 0 < counted.matrix_instructions <= 0.6 * 36 * for_each_tile


def test_deterministic_products_follow_the_chosen_blocks():
    leaves = [x.requires_grad_() for x in random_qkv("cpu", 1024, batch=1, heads=1, dim=128)]
    mask = _thin_blocks(_table("cpu", 1, 1024, 8, density=0.1))
    with compiler.simulate():
        out = flashmsa.attention(*leaves, mask=mask, deterministic=True)
    with compiler.simulate() as counted:
        out.backward(torch.ones_like(out))
    for_dq_of_each_tile = 2 * 3 * 128 // 16  # two warpgroups, Q·Kᵀ, dO·Vᵀ and dS·K
    assert 0 < counted.matrix_instructions < 36 * for_dq_of_each_tile
