"""Lists are made for a few tiles at a time, so that their room is linear in the length."""

import contextlib

import pytest
import torch

import flashmsa
from dropout import next_factors
from flashmsa import _launch, compiler
from oracle import random_qkv
from ragged import check_ragged, ints


def _table(device, *shape, density):
    return (torch.rand(shape) < density).to(device)


def chosen_keys(keep):
    return lambda b, h, i, j: keep[h, i // 128, j] & (j <= i + 200)


def chosen_blocks(keep):
    return lambda b, h, i, j: keep[h // 2, j // 128, i] & (j <= i + 200)


FAMILIES = pytest.mark.parametrize("family", [chosen_keys, chosen_blocks])


def _check(mask, *operands, tiles, **options):
    with compiler.gpu_options(f"{compiler.options} list-tiles={tiles}"):
        definition = lambda b, h, i, j, _: mask(b, h, i, j)
        return check_ragged(*operands, mask=mask, definition=definition, **options)


@pytest.mark.sanitize
@FAMILIES
def test_results_and_gradients(gpu, family):
    """The last round is short, and ends within a tile."""
    mask = family(_table(gpu, 2, 5, 600, density=0.3))
    _check(mask, *random_qkv(gpu, 590, 530, batch=1, kv_heads=1), tiles=2)


@FAMILIES
def test_with_lengths_dropout_and_rows_that_tma_cannot_address(gpu, family):
    _check(
        family(_table(gpu, 2, 3, 380, density=0.4)),
        *random_qkv(gpu, 380, 300, kv_heads=1, dim=20, value_dim=36),
        tiles=1,
        q_lengths=ints([380, 130], gpu),
        kv_lengths=ints([100, 290], gpu),
        deterministic=True,
        dropout_p=0.5,
        weight=next_factors(0.5, gpu),
    )


def test_a_later_round_splits_its_tiles(gpu):
    keep = _table(gpu, 2, 2500, density=0.9)
    mask = lambda b, h, i, j: keep[i // 128, j]
    _check(mask, *random_qkv(gpu, 200, 2500, batch=1, heads=1), tiles=1)


def test_a_query_runs_out_of_parts_in_a_later_round(gpu):
    keep = _table(gpu, 70, 40, density=0.1)
    keep[3], keep[4, :33], keep[5, 8:] = True, True, True
    mask = lambda b, h, i, j: keep[i, j // 128]
    operands = random_qkv(gpu, 70, 5100, batch=1, heads=1)
    _check(mask, *operands, tiles=14, backward=False)


@FAMILIES
def test_rounds_change_no_bit_of_a_long_output(cuda, family):
    """Of these, more tiles are held in each round than could be split."""
    mask = family(_table(cuda, 16, 64, 8192, density=0.2))
    operands = random_qkv(cuda, 8192, batch=2, heads=16, kv_heads=4, dim=128)
    whole = flashmsa.attention(*operands, mask=mask)
    with compiler.gpu_options("list-tiles=50"):
        assert torch.equal(flashmsa.attention(*operands, mask=mask), whole)


@FAMILIES
@pytest.mark.parametrize("deterministic", [False, True])
def test_workspace_is_linear_in_the_length(monkeypatch, family, deterministic):
    """Lists for all tiles at once would take 32 GiB and 128 GiB. Nothing runs."""
    asked, run = [], _launch.run

    def refuse(like, size):
        asked.append(size)
        raise MemoryError

    def measure(*arguments):
        with contextlib.suppress(MemoryError):
            run(*arguments)

    monkeypatch.setattr(compiler, "target_for", lambda device: "sm_90a")
    monkeypatch.setattr(compiler, "runs_on_cpu", lambda tensor: False)
    monkeypatch.setattr(_launch, "_allocate_workspace", refuse)
    monkeypatch.setattr(_launch, "run", measure)
    for length in 2**20, 2**21:
        keep = torch.ones(1, 1, 1, dtype=torch.bool).expand(1, length // 128, length)
        q = torch.empty(1, 1, length, 16, dtype=torch.bfloat16, requires_grad=True)
        out = flashmsa.attention(q, q, q, mask=family(keep), deterministic=deterministic)
        torch.autograd.grad(out, q, out)
    assert len(asked) == 4
    for shorter, longer in zip(asked[:2], asked[2:], strict=True):
        two_tile_maps = 2 * (2**21 // 128) ** 2 // 4
        assert longer <= 2 * shorter + two_tile_maps
        assert shorter < 6 * 2**30
