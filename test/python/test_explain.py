import xml.dom.minidom

import pytest
import torch

import flashmsa
from flashmsa import masks

LENGTH = 700


def _operands(heads=4, kv_heads=2, q_len=LENGTH):
    q = torch.empty(2, heads, q_len, 128, dtype=torch.bfloat16)
    k = torch.empty(2, kv_heads, LENGTH, 128, dtype=torch.bfloat16)
    return q, k, k


def _count(mask, q_len=LENGTH):
    grid = torch.meshgrid(*map(torch.arange, (2, 4, q_len, LENGTH)), indexing="ij")
    return int(mask(*grid).sum())


_KEYS = torch.rand(4, 6, LENGTH, generator=torch.Generator().manual_seed(0)) < 0.2
_BLOCKS = _KEYS.transpose(1, 2)


@pytest.mark.parametrize(
    ("mask", "says"),
    [
        (lambda b, h, i, j: (j <= i) & (i - j < 100 + 50 * h), "arithmetic in the kernel"),
        (lambda b, h, i, j: (i ^ j) < 128, "intervals cannot follow arith.xori"),
        (lambda b, h, i, j: (i - j) % 4 == 0, "folded into residue classes"),
        (lambda b, h, i, j: (i - j).abs() % 3 == 0, "folded into residue classes"),
        (lambda b, h, i, j: ((i - j).abs() < 9) | ((i - j) % 9 == 0), "not rewritten\nattention"),
        (lambda b, h, i, j: _KEYS[h, i // 128, j], "gathers its keys"),
        (lambda b, h, i, j: _BLOCKS[h, i, j // 128], "gathers its queries"),
    ],
)
def test_counts_every_live_pair_once(mask, says):
    explanation = flashmsa.explain(*_operands(), mask=mask)
    assert says in str(explanation)
    assert explanation.live_pairs == _count(mask)
    assert explanation.live_pairs <= explanation.computed_pairs < 2 * 4 * 768**2
    assert xml.dom.minidom.parseString(explanation.svg).getElementsByTagName("rect")


@pytest.mark.parametrize(
    "mask",
    [
        lambda b, h, i, j: _KEYS[h, i // 128, j] & (j <= i),
        lambda b, h, i, j: _BLOCKS[h, i, j // 128] & (j <= i),
    ],
    ids=["keys", "blocks"],
)
def test_lists_that_are_made_in_rounds_look_the_same(mask):
    whole = flashmsa.explain(*_operands(), mask=mask)
    with flashmsa.compiler.gpu_options("list-tiles=4"):
        in_rounds = flashmsa.explain(*_operands(), mask=mask)
    assert (str(in_rounds), in_rounds.svg) == (str(whole), whole.svg)


def test_the_order_of_a_union_does_not_make_it_dense():
    keys, blocks = _KEYS[0], _BLOCKS[1]
    for mask in [
        lambda b, h, i, j: keys[i // 128, j] | blocks[i, j // 128],
        lambda b, h, i, j: blocks[i, j // 128] | keys[i // 128, j],
    ]:
        explanation = flashmsa.explain(*_operands(), mask=mask)
        assert "gathers its keys" in explanation.text
        assert "gathers its queries" in explanation.text
        assert explanation.live_pairs == _count(mask)


def test_decoding_with_lengths():
    lengths = torch.tensor([LENGTH, 65], dtype=torch.int32)
    explanation = flashmsa.explain(*_operands(q_len=1), kv_lengths=lengths)
    assert explanation.live_pairs == 4 * (LENGTH + 65)
    assert explanation.wasted > 0.9


def test_ir_and_picture(tmp_path):
    explanation = flashmsa.explain(*_operands(), mask=masks.causal())
    assert "flashmsa.causal" in explanation.ir()
    assert "tile.stream" in explanation.ir("flashmsa-tile")
    with pytest.raises(flashmsa.CompileError, match="no pass 'tiling'; it has"):
        explanation.ir("tiling")
    explanation.save(tmp_path / "map.svg")
    assert (tmp_path / "map.svg").read_text() == explanation.svg


def test_bad_arguments():
    with pytest.raises(TypeError, match=r"explain\(\) got an unexpected keyword argument 'masks'"):
        flashmsa.explain(*_operands(), masks=None)
    with pytest.raises(ValueError, match="unknown target 'sm_1'"):
        flashmsa.explain(*_operands(), target="sm_1")
