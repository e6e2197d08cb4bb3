"""Masks that a warp evaluates with votes, and streams that visit their tiles from the last."""

import pytest
import torch

from flashmsa import compiler
from oracle import check, check_gradients, random_qkv

Q_LEN, KV_LEN = 150, 270


def _draw_ids(kind, device):
    ids = torch.arange(KV_LEN, device=device)
    return {
        "runs": (ids // 37).int(),
        "all_differ_in_a_warp": (ids * 7 % 23 - 9).int(),
        "differ_in_high_bits": (ids % 3 - 1) << 40,
    }[kind]


@pytest.mark.parametrize("kind", ["runs", "all_differ_in_a_warp", "differ_in_high_bits"])
@pytest.mark.sanitize
def test_equality_of_a_row_and_a_column(gpu, kind):
    ids = _draw_ids(kind, gpu)
    operands = random_qkv(gpu, Q_LEN, KV_LEN, batch=1, heads=1)
    check(*operands, mask=lambda b, h, i, j: ids[i] == ids[j])


@pytest.mark.parametrize("columns", [16, pytest.param(48, marks=pytest.mark.wide)])
def test_inequality_beside_a_flag_of_the_column(gpu, columns):
    ids, flags = _draw_ids("runs", gpu), torch.rand(KV_LEN, device=gpu) < 0.6
    with compiler.gpu_options(f"columns={columns} rewrite-masks=false"):
        check_gradients(
            *random_qkv(gpu, Q_LEN, KV_LEN, batch=1, heads=1),
            mask=lambda b, h, i, j: (ids[j] != ids[i]) & (flags[j] | flags[i]),
        )


@pytest.mark.parametrize("tiles", [1, 32, 33, 1024, 1061])
def test_descending_search_finds_every_tile(gpu, tiles):
    """A score that reads the key's position descends. A search asks about 32 groups of 32."""
    length = 16 * tiles - 3
    last = torch.tensor(length - 1, device=gpu)
    with compiler.gpu_options("columns=16"):
        check(
            *random_qkv(gpu, 2, length, batch=1, heads=1),
            mask=lambda b, h, i, j: (j < 5) | ((j - 510).abs() < 9) | (j > last - 20),
            score_mod=lambda s, b, h, i, j: s + j % 3,
        )
