"""Accounts for each workload's time with Nsight Compute: python -m bench.counters

"Tiles" is the share of the time in kernels that use the tensor cores, "busy" the share of that in
which those cores work, and "useful" the share of their work that live pairs need.
"""

import argparse
import csv
import fnmatch
import itertools
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import torch

import flashmsa

from .contenders import BACKWARD, FLASHMSA, FORWARD, PASSES, Contender, prepared
from .measure import BACKWARD_FLOPS
from .precompile import Job, precompile
from .reference import useful_flops
from .targets import TARGETS
from .workloads import WORKLOADS

METRICS = (
    "gpu__time_duration.sum",
    "sm__cycles_elapsed.sum",
    "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed",
    "dram__throughput.avg.pct_of_peak_sustained_elapsed",
)
FLOPS_PER_CYCLE = 4096  # on one multiprocessor of Hopper, in bf16
# The kernel of torch.cuda._sleep, which goes before each job's own.
MARKER = "spin_kernel"


class Kernel(NamedTuple):
    # Going by the counter would not do: ptxas also has the tensor cores move constants.
    has_tiles: bool
    time: float
    cycles: float
    tensor_percent: float
    memory_percent: float


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.counters", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", default=["*"], metavar="NAME", help="or patterns")
    add("--passes", nargs="+", choices=PASSES, default=[FORWARD, BACKWARD], help="to profile")
    add("--options", nargs="+", default=[flashmsa.compiler.options], help="one for each schedule")
    add("--profiled", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    jobs = [
        (workload, Contender(FLASHMSA, options, timed_pass))
        for workload in WORKLOADS
        if any(fnmatch.fnmatch(workload.name, pattern) for pattern in args.only)
        for timed_pass in args.passes
        if timed_pass == FORWARD or TARGETS[workload.name].backward
        for options in args.options
    ]
    if not jobs:
        parser.error(f"no workload matches and has such a pass; choose from {', '.join(TARGETS)}")
    if not (torch.cuda.is_available() and shutil.which("ncu")):
        parser.error("this needs a GPU, and ncu on the path")
    if args.profiled:
        return _run(jobs)

    precompile(jobs, "cuda")
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        flags = "--csv --page raw --print-units base --clock-control none"
        profiler = ["ncu", *flags.split(), "--profile-from-start", "off", "--log-file", str(log)]
        ourselves = [sys.executable, "-m", "bench.counters", "--profiled", *sys.argv[1:]]
        command = [*profiler, "--metrics", ",".join(METRICS), *ourselves]
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
        lines = log.read_text().splitlines()
    if done.returncode:
        sys.exit("\n".join(["ncu failed:", *(x for x in lines if x.startswith("==ERROR"))]))

    print("| workload | pass | tiles | busy | useful | memory's bandwidth |\n" + "|---" * 6 + "|")
    for (workload, contender), flops, kernels in zip(
        jobs, done.stdout.split(), parse(lines), strict=True
    ):
        cells = " | ".join(f"{share:.0%}" for share in shares(kernels, float(flops)))
        name = f"{workload.name} {contender.options}".rstrip()
        print(f"| {name} | {contender.timed_pass} | {cells} |")


def parse(lines: Iterable[str]) -> list[list[Kernel]]:
    """The kernels of each job, from ncu's log."""
    jobs: list[list[Kernel]] = []
    for row in csv.DictReader(line for line in lines if line.startswith('"')):
        if MARKER in row["Kernel Name"]:
            jobs.append([])
        elif jobs:
            counters = (float(row[name].replace(",", "")) for name in METRICS)
            jobs[-1].append(Kernel("_tiles" in row["Kernel Name"], *counters))
    return jobs


def shares(kernels: Sequence[Kernel], flops: float) -> tuple[float, float, float, float]:
    time, tiles = sum(x.time for x in kernels), [x for x in kernels if x.has_tiles]
    busy = sum(x.cycles * x.tensor_percent / 100 for x in tiles)
    return (
        sum(x.time for x in tiles) / time,
        busy / sum(x.cycles for x in tiles),
        flops / FLOPS_PER_CYCLE / busy,
        sum(x.time * x.memory_percent / 100 for x in kernels) / time,
    )


def _run(jobs: Sequence[Job]) -> None:
    """Under the profiler. Prints each job's flops, of which those in FP8 count half."""
    for workload, own in itertools.groupby(jobs, lambda job: job[0]):
        inputs = workload.inputs("cuda")
        call = workload.form(inputs)
        flops = useful_flops(inputs) * call.q.element_size() / 2
        for _, contender in own:
            with prepared(contender, inputs, call) as run:
                run()
                torch.cuda.synchronize()
                with torch.cuda.profiler.profile():
                    torch.cuda._sleep(1)
                    run()
                    torch.cuda.synchronize()
            is_forward = PASSES[contender.timed_pass].direction == FORWARD
            print(flops * (1 if is_forward else BACKWARD_FLOPS))


if __name__ == "__main__":
    main()
