"""Times the forward and backward pass of one 7B-sized layer with each kind of attention."""

import argparse
import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import torch
from torch.nn.attention import SDPBackend

from . import attentions
from .model import Attention, Layer, Shape, rotations

MIN_RUNS, MAX_RUNS = 2, 10
BUDGET_S = 2.5

LIMIT = "none"
# From the length and the device to the attention.
KINDS: dict[str, Callable[[int, str], Attention]] = {
    LIMIT: lambda *_: attentions.LeftOut.apply,
    "flashmsa-sparse": lambda *_: attentions.with_flashmsa(attentions.window_and_global()),
    "flashmsa-precise": lambda *_: attentions.with_flashmsa(
        attentions.window_and_global(), precise=True
    ),
    "flashmsa-dense": lambda *_: attentions.with_flashmsa(attentions.causal),
    "flash2-dense": lambda *_: attentions.dense_causal(SDPBackend.FLASH_ATTENTION),
    "cudnn-dense": lambda *_: attentions.dense_causal(SDPBackend.CUDNN_ATTENTION),
    "flex-sparse": attentions.with_flex,
}


class Job(NamedTuple):
    kind: str
    length: int
    shape: Shape
    device: str


class Timing(NamedTuple):
    seconds: float
    peak_bytes: int | None  # known on a GPU only


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--attention", nargs="+", choices=KINDS, default=list(KINDS), help="the kinds to time")
    add("--lengths", nargs="+", type=int, default=[2**13, 2**15, 2**17], help="tokens")
    add("--hidden", type=int, default=4096, help="the layer's width")
    add("--heads", type=int, default=32, help="attention heads")
    add("--timeout", type=float, default=90, help="seconds for one row, with its compilation")


def main(args: argparse.Namespace) -> int:
    shape, kinds = Shape(args.hidden, args.heads), [x for x in KINDS if x in args.attention]
    jobs = [Job(kind, length, shape, args.device) for kind in kinds for length in args.lengths]
    print(f"| attention | tokens | ms | tokens/s | time over {LIMIT} | peak GiB |")
    print("| --- " * 6 + "|")
    limits, failures = {}, []
    for job, timing in zip(jobs, _isolated(jobs, args.timeout), strict=True):
        if isinstance(timing, Exception):
            failures.append(f"{job.kind} at {job.length} tokens: {timing!r:.600}")
            cells = ["failed", "", "", ""]
        else:
            if job.kind == LIMIT:
                limits[job.length] = timing.seconds
            cells = [
                f"{1e3 * timing.seconds:.1f}",
                f"{job.length / timing.seconds:,.0f}",
                f"{timing.seconds / limits[job.length]:.3f}" if job.length in limits else "",
                f"{timing.peak_bytes / 2**30:.2f}" if timing.peak_bytes else "",
            ]
        print(f"| {job.kind} | {job.length} | {' | '.join(cells)} |", flush=True)
    for failure in failures:
        print(f"\n{failure}")
    return int(bool(failures))


def _isolated(jobs: Sequence[Job], timeout: float) -> Iterator[Timing | Exception]:
    """Times in another process, which is replaced after a failure: that may have spoiled it."""
    pending = list(jobs)
    while pending:
        others = set(multiprocessing.active_children())
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            try:
                while pending:
                    yield pool.submit(measure, pending.pop(0)).result(timeout)
            except Exception as error:
                for worker in set(multiprocessing.active_children()) - others:
                    worker.kill()
                yield error


def measure(job: Job) -> Timing:
    """One sequence in bf16. The peak counts weights, activations and gradients."""
    kind, length, shape, device = job
    with torch.device(device):
        layer = Layer(shape, KINDS[kind](length, device)).bfloat16()
        x, dy = (torch.randn(1, length, shape.hidden, dtype=torch.bfloat16) for _ in range(2))
    turns = rotations(length, shape, device).bfloat16()
    leaves, is_cuda = [x.requires_grad_(), *layer.parameters()], device == "cuda"

    def step() -> float:
        start = time.perf_counter()
        torch.autograd.grad(layer(x, turns), leaves, dy)
        if is_cuda:
            torch.cuda.synchronize()
        return time.perf_counter() - start

    step()  # compiles
    if is_cuda:
        torch.cuda.reset_peak_memory_stats()
    times: list[float] = []
    while len(times) < MIN_RUNS or (len(times) < MAX_RUNS and sum(times) < BUDGET_S):
        times.append(step())
    return Timing(statistics.median(times), torch.cuda.max_memory_allocated() if is_cuda else None)
