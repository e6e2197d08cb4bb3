"""The benchmark itself, on the CPU with small shapes."""

import collections
import csv
import dataclasses
import json
import os
import time
from functools import partial
from xml.etree import ElementTree

import pytest
import torch

import flashmsa
from bench import (
    chart,
    cli,
    contenders,
    counters,
    forms,
    plan,
    precompile,
    reference,
    report,
    scaling,
)
from bench.contenders import BACKWARD, DETERMINISTIC, FLASHMSA, FORWARD, PASSES, Contender
from bench.measure import Problem, Result
from bench.targets import TARGETS
from bench.timing import Timer
from bench.worker import Worker
from bench.workloads import WORKLOADS, documents
from oracle import plain_attention, positions

BY_NAME = {workload.name: workload for workload in WORKLOADS}


def test_every_workload_has_a_target():
    assert list(BY_NAME) == list(TARGETS)


@pytest.mark.parametrize("name", BY_NAME)
def test_reference_and_counts(name, monkeypatch):
    monkeypatch.setattr(reference, "STRIP_PAIRS", 40_000)
    q, k, v, mask, score_mod = inputs = BY_NAME[name].shrunk(384).inputs("cpu")
    out, _ = plain_attention(q, k, v, torch.float64, mask, score_mod)
    sampled = reference.OutputReference(inputs)
    assert sampled.check([out.bfloat16()]) < 4e-3
    with pytest.raises(AssertionError, match="wrong result"):
        sampled.check([out * 1.02])

    dense = (mask(*positions(q, k)) if mask else torch.tensor(True)).expand(*q.shape[:3], 384)
    assert reference.useful_flops(inputs) == 2 * dense.sum() * (q.shape[3] + v.shape[3])
    if mask and q.shape[2] == 384:
        counts = dense[0].reshape(-1, 6, 64, 6, 64).sum((2, 4))
        partial, full = (x.expand_as(counts) for x in contenders.live_blocks(inputs, 64))
        assert torch.equal(full, counts == 64 * 64)
        assert torch.equal(partial, (counts > 0) & ~full)


@pytest.mark.parametrize(
    "name",
    ["full-8k", "causal-8k-gqa", "causal-8k-alibi", "causal-8k-d192v128", "columns-40pct-16k"],
)
def test_gradient_reference(name, monkeypatch):
    monkeypatch.setattr(reference, "STRIP_PAIRS", 20_000)
    inputs = BY_NAME[name].shrunk(300 if name == "full-8k" else 256).inputs("cpu")
    leaves = [x.double().requires_grad_() for x in inputs[:3]]
    out, _ = plain_attention(*leaves, torch.float64, inputs.mask, inputs.score_mod)
    gradients = torch.autograd.grad(out, leaves, inputs.output_gradient().double())
    sampled = reference.GradientReference(inputs)
    assert sampled.check(gradients) < 1e-12
    for gradient, label in reversed(list(zip(gradients, ["dq", "dk", "dv"], strict=True))):
        gradient[-1, -1, gradient[-1, -1].norm(dim=1).argmax()] = 0
        with pytest.raises(AssertionError, match=f"wrong result: a block of {label}"):
            sampled.check(gradients)


@pytest.mark.parametrize("timed_pass", PASSES)
def test_precompiled_programs_are_those_that_run(timed_pass, monkeypatch):
    workload, used, program = BY_NAME["causal-8k-alibi"], [], flashmsa.compiler.program
    monkeypatch.setattr(
        flashmsa.compiler,
        "program",
        lambda source, device: used.append(source.text) or program(source, device),
    )
    inputs = workload.shrunk(128).inputs("cpu")
    with contenders.prepared(
        Contender(FLASHMSA, "", timed_pass), inputs, forms.plain(inputs)
    ) as run:
        run()
    assert used == precompile.sources(workload, timed_pass)


@pytest.mark.parametrize("name", BY_NAME)
def test_shrunk_workload_has_the_same_program(name):
    """Otherwise compiling ahead of the timing would be in vain."""
    workload = BY_NAME[name]
    short = dataclasses.replace(workload, batch=1, q_len=min(workload.q_len, 256), kv_len=256)
    calls = [workload.form(x.inputs("cpu")) for x in (short, workload.shrunk(128))]
    texts = {flashmsa.to_mlir(*call[:3], target="sm_90a", **call.keywords) for call in calls}
    assert len(texts) == 1


def test_precompiling_flex_attention_gives_the_timed_shapes(monkeypatch):
    calls = []
    monkeypatch.setattr(contenders, "flex", lambda *arguments: lambda: calls.append(arguments))
    for name in ["documents-32k", "columns-40pct-16k"]:
        inputs = BY_NAME[name].shrunk(256).inputs("cpu")
        contenders.precompile_flex(Contender("flex128"), inputs)
        with contenders.prepared(Contender("flex128"), inputs, forms.plain(inputs)) as run:
            run()
        ahead, timed = ([(x.shape, x.stride()) for x in call[2:]] for call in calls[-2:])
        assert ahead == timed


def test_whole_run(tmp_path, capsys):
    names = ["causal-8k-gqa", "causal-8k-alibi", "blocks64-10pct-16k", "decode-b16-*k"]
    files = ["--json", str(tmp_path / "out.json"), "--markdown", str(tmp_path / "out.md")]
    options = ["--options", "", "a=1", "--passes", *PASSES]
    status = cli.main(["--device=cpu", "--shrink=128", *options, *files, "--only", *names])
    printed = capsys.readouterr().out
    assert status == 0, printed
    results = json.loads((tmp_path / "out.json").read_text())["results"]
    counts = collections.Counter(result["timed_pass"] for result in results)
    assert counts == dict.fromkeys(PASSES, 3 * 2) | {FORWARD: 4 * 2 + 3, BACKWARD: 3 * 2 + 1}
    assert all(result["ms"] > 0 and result["error"] < 1e-2 for result in results)
    assert printed.endswith((tmp_path / "out.md").read_text())


@pytest.mark.parametrize(
    ("name", "timed_pass", "live_bytes"),
    [
        ("packed-32k", BACKWARD, None),
        ("causal-16k-fp8", FORWARD, None),
        ("decode-b16-window-global-128k-paged16", FORWARD, 2 * 1041 * 1024),
        ("decode-b16-skewed", FORWARD, (1280 + 20) * 1024),
        ("decode-b64-8k-fp8", FORWARD, 2 * 1280 * 512),
    ],
)
def test_other_forms_are_the_same_problem(name, timed_pass, live_bytes, monkeypatch):
    monkeypatch.setattr(Timer, "median_ms", lambda *_: (1.0, 1.0))
    workload = BY_NAME[name].shrunk(1280 if live_bytes else 128)
    if name == "packed-32k":
        workload = dataclasses.replace(workload, mask=partial(documents, shortest=9, longest=60))
    result = Problem(workload, "cpu").measure(Contender(FLASHMSA, "", timed_pass))
    assert result.error < 1e-2
    assert result.tb_per_s == (live_bytes and live_bytes / 1e9)
    assert (0.02 < (result.unquantized_error or 0) < 0.1) == name.endswith("fp8")


def _raising(workload, device):
    raise MemoryError("too large")


def _crashing(workload, device):
    os._exit(7)


def _hanging(workload, device):
    time.sleep(600)


def test_failures_lose_no_other_row():
    good = BY_NAME["causal-1k-b1"].shrunk(128)
    raising, crashing, hanging = (
        dataclasses.replace(good, name=mask.__name__, mask=mask)
        for mask in (_raising, _crashing, _hanging)
    )
    peer, ours = Contender("cudnn"), Contender(FLASHMSA)
    jobs = [(raising, peer), (crashing, peer), (good, peer), (hanging, ours), (good, peer)]
    assert [result.failure for result in Worker("cpu").results(jobs, limit_s=1)] == [
        "MemoryError: too large",
        "the process died with status 7",
        None,
        "no answer in 1 s",
    ]


def test_tables():
    results = [
        Result("full-8k", FLASHMSA, "", FORWARD, ms=1.0, tflops=700),
        Result("full-8k", "cudnn", "", FORWARD, ms=1.1),
        Result("full-8k", FLASHMSA, "", BACKWARD, ms=4.0),
        Result("full-8k", "cudnn", "", BACKWARD, ms=4.8),
        Result("full-8k", FLASHMSA, "", DETERMINISTIC, ms=5.0),
        Result("full-8k", FLASHMSA, "", "precise-forward", ms=1.5),
        Result("prefix-16k", FLASHMSA, "", FORWARD, failure="wrong result"),
    ]
    assert report.tables("a card", results).splitlines() == [
        "Forward, on a card.",
        "",
        "| workload | ms | TFLOP/s | peer | peer ms | speed-up | must | goal | meets "
        "| precise ms | precise cost |",
        "| --- | --- | --- | --- | --- | --- | --- | --- | --- | --- | --- |",
        "| full-8k | 1.0000 | 700 | cudnn | 1.1000 | 1.10 | 1.04 | 1.15 | must | 1.5000 | +50% |",
        "| prefix-16k | failed |  | flex128 |  |  | 1.70 | 1.92 |  |  |  |",
        "",
        "Backward, on a card.",
        "",
        "| workload | ms | peer | peer ms | speed-up | must | goal | meets | deterministic ms "
        "| deterministic cost |",
        "| --- | --- | --- | --- | --- | --- | --- | --- | --- | --- |",
        "| full-8k | 4.0000 | cudnn | 4.8000 | 1.20 | 1.00 | 1.16 | goal | 5.0000 | +25% |",
    ]


def test_chart():
    results = [
        Result("full-8k", FLASHMSA, "", FORWARD, tflops=800),
        Result("full-8k", FLASHMSA, "rows=64", FORWARD, tflops=1),
        Result("full-8k", "cudnn", "", FORWARD, tflops=400),
        Result("decode-b64-8k", FLASHMSA, "", FORWARD, tflops=9, tb_per_s=4),
    ]
    svg = ElementTree.fromstring(chart.draw("a <card>", results))
    assert [x.get("width") for x in svg if x.get("height") == "10"] == ["270.0", "135.0"]
    assert "on a <card>." in "".join(svg.itertext())


def test_scaling(capsys, monkeypatch):
    monkeypatch.setattr(Timer, "median_ms", lambda *_: (1.0, 1.0))
    workload = scaling.make_workload(1100, 2)
    assert scaling.count_flops(workload) == reference.useful_flops(workload.inputs("cpu"))
    scaling.main(["--device=cpu", "--heads=1", "--lengths", "1250"])
    assert capsys.readouterr().out.endswith("| 1250 | 1.0000 | 0 | 800.0 |\n")


def test_planner_reports_each_rank(tmp_path, capsys):
    path = tmp_path / "ranks.csv"
    plan.main(["--ranks", "2", "64", "--shard=512", "--masks=documents", f"--csv={path}"])
    assert capsys.readouterr().out.count("step time from a model") == 2
    rows = list(csv.DictReader(path.read_text().splitlines()))
    assert [int(row["rank"]) for row in rows] == [*range(2), *range(64)]
    assert sum(int(row["forward_sent"]) - int(row["forward_received"]) for row in rows) == 0


def test_counters_are_summed_over_a_job():
    rows = [
        ["Kernel Name", *counters.METRICS],
        ["", "ns", "cycle", "%", "%"],
        ["spin_kernel(long)", 9, 9, 0, 0],
        ["f_loop0", "1,000", 100, 0.01, 90],
        ["f_tiles", "3,000", 400, 75, 10],
        ["spin_kernel(long)", 9, 9, 0, 0],
        ["f_tiles", 5, 6, 7, 8],
    ]
    log = ["==PROF== Connected", *(",".join(f'"{x}"' for x in row) for row in rows)]
    first, second = counters.parse(log)
    assert second == [(True, 5, 6, 7, 8)]
    shares = counters.shares(first, 150 * counters.FLOPS_PER_CYCLE)
    assert shares == pytest.approx((0.75, 0.75, 0.5, 0.3))


def test_a_variation_is_compared_with_its_plain_workload():
    results = [
        Result("decode-b64-8k", FLASHMSA, "", FORWARD, ms=0.5, tb_per_s=4.3),
        Result("decode-b64-8k-fp8", FLASHMSA, "", FORWARD, ms=0.25, unquantized_error=0.04),
        Result("chunk256-128k", FLASHMSA, "", FORWARD, ms=1.0),
    ]
    assert report.tables("a card", results).splitlines()[2:] == [
        "| workload | ms | TB/s | peer | plain ms | speed-up | must | goal | meets | FP8 error |",
        "| --- | --- | --- | --- | --- | --- | --- | --- | --- | --- |",
        "| decode-b64-8k | 0.5000 | 4.30 | cudnn |  |  | 0.95 | 1.05 |  |  |",
        "| decode-b64-8k-fp8 | 0.2500 |  |  | 0.5000 | 2.00 | 1.60 |  | must | 0.040 |",
        "| chunk256-128k | 1.0000 |  |  |  |  |  |  |  |  |",
    ]
