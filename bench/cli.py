"""Checks each workload against float64, then times it beside its peer."""

import argparse
import dataclasses
import fnmatch
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

import flashmsa

from . import chart, report
from .contenders import BACKWARD, DENSE_PEER, FLASHMSA, FLEX, FORWARD, PASSES, SDPA, Contender
from .precompile import Job, precompile
from .targets import TARGETS, Target
from .worker import Worker
from .workloads import WORKLOADS


def main(argv: Sequence[str] | None = None) -> int:
    args = _parse(argv)
    jobs = _jobs(args)
    # The processes already fill the cores, and daemons may not start Inductor's own pool.
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    worker = Worker(args.device)
    compile_times = precompile(jobs, args.device)

    results = []
    for n, result in enumerate(worker.results(jobs, args.timeout)):
        result.compile_s = compile_times[n]
        results.append(result)
        print(report.line(result), flush=True)
        if args.json:
            rows = [dataclasses.asdict(result) for result in results]
            record = {"card": worker.card, "torch": torch.__version__, "results": rows}
            args.json.write_text(json.dumps(record, indent=1) + "\n")

    table = report.tables(worker.card, results)
    if args.markdown:
        args.markdown.write_text(table, encoding="utf-8")
    if args.chart:
        args.chart.write_text(chart.draw(worker.card, results), encoding="utf-8")
    print(f"\n{table}", end="")
    if len(results) < len(jobs):
        print(f"\nStopped early: {len(jobs) - len(results)} of {len(jobs)} timings were not made.")
    return int(any(result.failure for result in results))


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", default=["*"], metavar="NAME", help="names, or patterns with *")
    add("--passes", nargs="+", choices=PASSES, default=[FORWARD], help="the passes to time")
    add("--peers", action=argparse.BooleanOptionalAction, default=True, help="time the peers too")
    add("--dense-peer", choices=SDPA, default=DENSE_PEER, help="the peer for causal and no masks")
    add(
        "--options",
        nargs="+",
        default=[flashmsa.compiler.options],
        help='pipeline options, one string for each schedule to time; "" is the default schedule',
    )
    add("--json", type=Path, metavar="FILE", help="rewritten after each result")
    add("--markdown", type=Path, metavar="FILE", help="receives the final tables")
    add("--chart", type=Path, metavar="FILE", help="receives a chart, as SVG")
    add("--timeout", type=float, default=20, metavar="SECONDS", help="for one timing of flashmsa")
    add("--device", choices=["cuda", "cpu"], default="cuda")
    add("--shrink", type=int, metavar="LENGTH", help="small shapes, to try the benchmark itself")
    args = parser.parse_args(argv)

    args.only = [pattern for group in args.only for pattern in group.split(",")]
    for pattern in args.only:
        if not fnmatch.filter(TARGETS, pattern):
            parser.error(f"no workload matches {pattern!r}; choose from {', '.join(TARGETS)}")
    if args.shrink is not None and (args.shrink <= 0 or args.shrink % 128):
        parser.error("--shrink takes a positive multiple of 128")
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("there is no GPU; try --device cpu --shrink 256")
    return args


def _jobs(args: argparse.Namespace) -> list[Job]:
    jobs = []
    for workload in WORKLOADS:
        if any(fnmatch.fnmatch(workload.name, pattern) for pattern in args.only):
            sized = workload.shrunk(args.shrink) if args.shrink else workload
            jobs += [(sized, contender) for contender in _contenders(TARGETS[workload.name], args)]
    return jobs


def _contenders(target: Target, args: argparse.Namespace) -> Iterator[Contender]:
    # FlexAttention has no backward pass on the CPU.
    peer_passes = [FORWARD] if target.peer in FLEX and args.device == "cpu" else [FORWARD, BACKWARD]
    for timed_pass in PASSES if target.backward else [FORWARD]:
        if timed_pass in args.passes:
            yield from (Contender(FLASHMSA, options, timed_pass) for options in args.options)
            if args.peers and target.peer and timed_pass in peer_passes:
                yield Contender(
                    args.dense_peer if target.peer in SDPA else target.peer, "", timed_pass
                )
