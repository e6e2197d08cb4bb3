"""examples/retrieval.py and the benchmark of selection."""

import pytest
import torch

from bench import selection as bench
from bench import timing
from examples import retrieval
from flashmsa import selection


def test_each_question_has_one_fact():
    tokens, answers = retrieval.draw(4, 64, "cpu")
    names = tokens[:, -retrieval.FACTS :, 0] - retrieval.NAMES - retrieval.VALUES
    is_fact = tokens[:, None, :, 0] == names[..., None]
    assert (is_fact.sum(2) == 1).all()
    values = tokens[..., 1].gather(1, is_fact.int().argmax(2))
    assert torch.equal(values - retrieval.FILLERS - retrieval.NAMES, answers)


@pytest.mark.parametrize("kind", retrieval.KINDS[1:])
def test_sparse_masks_cost_alike(kind):
    result = retrieval.train(
        kind, retrieval.parse(["--device", "cpu", "--length", "64", "--batch", "1", "--steps", "0"])
    )
    assert 0.3 < result.pairs < 0.45


@pytest.mark.large
@pytest.mark.parametrize("kind", retrieval.KINDS)
def test_only_the_window_fails(cuda, kind):
    accuracy = retrieval.train(kind, retrieval.parse([])).accuracy
    assert accuracy < 0.4 if kind == "window" else accuracy > 0.95


def test_benchmark_checks_before_it_times(capsys, monkeypatch):
    arguments = ["--device", "cpu", "--only", "decode", "--length", "2200", "--batch", "1"]
    monkeypatch.setattr(timing, "MAX_RUNS", 1)
    bench.main(arguments)
    assert "| decode | select |" in capsys.readouterr().out
    select = selection.select_blocks
    monkeypatch.setattr(selection, "select_blocks", lambda q, *x, **y: select(-q, *x, **y))
    with pytest.raises(AssertionError, match="wrong result"):
        bench.main(arguments)
