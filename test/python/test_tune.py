"""Schedules by hand and by search."""

import warnings

import pytest
import torch

import flashmsa
from flashmsa import Schedule, _launch, _tune, compiler
from oracle import check, random_qkv


def narrow(b, h, i, j):
    return (i - j).abs() < 8


@pytest.fixture(autouse=True)
def _forget(monkeypatch, tmp_path):
    monkeypatch.setattr(compiler, "_tuned", {})
    monkeypatch.setattr(compiler, "_tuning_key", _with_salt(compiler._tuning_key, str(tmp_path)))


def _with_salt(key, salt):
    """Tunings stay apart, though all tests share their compiled programs."""
    return lambda text, *rest: key(text + salt, *rest)


@pytest.fixture
def instructions(monkeypatch):
    """A timer that counts simulated matrix instructions, and a short search."""
    choices = [[{"columns": 250}, {"rows": 64, "columns": 128}]]
    monkeypatch.setattr(_tune, "_choices", lambda target: choices)
    with compiler.simulate() as counted:

        def timer(run):
            before = counted.matrix_instructions
            run()
            return counted.matrix_instructions - before

        yield timer


def test_schedule_is_text():
    schedule = Schedule(rows=64, hold_in_registers=False, cache_mib=0)
    assert str(schedule) == "rows=64 hold-in-registers=0 cache-mib=0"
    assert eval(repr(schedule)) == schedule
    with pytest.raises(TypeError, match="rows must be an integer or None, but is '64 slots=1'"):
        Schedule(rows="64 slots=1")
    with pytest.raises(ValueError, match="slots is -1"):
        Schedule(slots=-1)


def test_later_calls_use_what_the_search_finds(instructions, capsys):
    q, k, v = random_qkv("cpu", 400, batch=1, heads=1)
    outs = []
    step = lambda: outs.append(flashmsa.attention(q, k, v, mask=narrow, return_lse=True)[0])
    (found,) = flashmsa.tune(step, timer=instructions)
    assert found.schedule == Schedule(rows=64, columns=128)
    assert found.time < found.default_time
    assert "2/2" in capsys.readouterr().err

    compiler._tuned.clear()  # as in a new process
    compiles = compiler.counters.compiles
    assert instructions(lambda: check(q, k, v, mask=narrow)) == found.time
    assert compiler.counters.compiles == compiles
    with compiler.gpu_options(Schedule(turns=True)):
        assert instructions(step) == found.default_time
    assert torch.equal(*outs)


def test_wrong_schedule_is_left_out(instructions, monkeypatch):
    q, k, v = random_qkv("cpu", 400, batch=1, heads=1)
    step = lambda: flashmsa.attention(q, k, v, mask=narrow, return_lse=True)
    runs, run = [], _launch.run
    # The step and the default schedule run, and then nothing is written.
    monkeypatch.setattr(_launch, "run", lambda *x: runs.append(len(runs) < 2 and run(*x)))
    with pytest.warns(UserWarning, match=r"Schedule\(rows=64, columns=128\) changes the result"):
        assert flashmsa.tune(step, timer=instructions, progress=False)[0].schedule == Schedule()


def test_refusals():
    with pytest.raises(ValueError, match="no attention on a GPU"):
        flashmsa.tune(lambda: flashmsa.attention(*random_qkv("cpu")))
    with compiler.gpu_options("rows=64"), pytest.raises(ValueError, match="override any tuning"):
        flashmsa.tune(lambda: None)


@pytest.mark.wide
def test_whole_search(gpu):
    q, k, v = (x.requires_grad_() for x in random_qkv(gpu, 300, batch=1, dim=128))
    step = lambda: flashmsa.attention(q, k, v, mask=narrow).backward(v.detach())
    timer = None if gpu == "cuda" else lambda run: run() or 1
    with warnings.catch_warnings(action="error"):
        found = flashmsa.tune(step, timer=timer)
    assert [x.name for x in found] == ["attention", "attention_backward"]
    assert all(0 < x.time <= x.default_time for x in found)


def test_remainders_may_differ_between_schedules(instructions, monkeypatch):
    monkeypatch.setattr(_tune, "_choices", lambda target: [[{"rows": 64, "columns": 64}]])
    q, k, v = random_qkv("cpu", 256, batch=1, heads=1)
    leaves = [x.requires_grad_() for x in (2 * q, k, 16 * v)]
    with warnings.catch_warnings(action="error"):
        step = lambda: flashmsa.attention(*leaves, mask=lambda b, h, i, j: j <= i, precise=True)
        (tuning,) = flashmsa.tune(step, progress=False, timer=instructions)
    assert tuning.schedule == Schedule(rows=64, columns=64)
