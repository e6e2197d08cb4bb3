"""Fills the disk caches of flashmsa and Inductor from many processes, before any timing."""

import faulthandler
import functools
import multiprocessing
import os
import time
from collections.abc import Sequence
from concurrent.futures import Future, ProcessPoolExecutor

import torch

import flashmsa

from .contenders import FLASHMSA, FLEX, FORWARD, PASSES, Contender, precompile_flex
from .workloads import Workload

LIMIT_S = 150

Job = tuple[Workload, Contender]


def precompile(jobs: Sequence[Job], device: str) -> list[float | None]:
    """The seconds that each job took to compile. None if it was cached, or failed.

    A failure is left to happen again when the job is timed, and is reported then.
    """
    target = flashmsa.compiler.target_for(torch.device(device))
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(len(os.sched_getaffinity(0)), context) as pool:
        futures: dict[int, Future[float | None]] = {}
        programs: dict[tuple[str, str], Future[float | None]] = {}
        for n, (workload, contender) in enumerate(jobs):  # The slowest go first.
            if contender.name in FLEX and device != "cpu":
                futures[n] = pool.submit(_compile_flex, workload, contender, device)
        for n, (workload, contender) in enumerate(jobs):
            if contender.name == FLASHMSA:
                for text in sources(workload, contender.timed_pass, target):
                    key = text, contender.options
                    if key not in programs:
                        programs[key] = pool.submit(_compile_flashmsa, *key, target)
                    futures[n] = programs[key]
    done = {n: future.result() for n, future in futures.items() if not future.exception()}
    return [done.get(n) for n in range(len(jobs))]


def sources(workload: Workload, timed_pass: str, target: str = "cpu") -> list[str]:
    """The programs that a pass of flashmsa needs. The timed one comes last."""
    q, k, v, keywords = workload.form(workload.shrunk(128).inputs("cpu"))
    keywords = keywords | PASSES[timed_pass].keywords
    q = q.detach().requires_grad_(timed_pass != FORWARD)
    source = functools.partial(flashmsa.to_mlir, q, k, v, target=target, **keywords)
    forward = source(return_lse=q.requires_grad)
    return (
        [forward, source(backward=True)] if PASSES[timed_pass].direction != FORWARD else [forward]
    )


def _compile_flashmsa(text: str, options: str, target: str) -> float | None:
    faulthandler.dump_traceback_later(LIMIT_S, exit=True)
    start, compiles = time.perf_counter(), flashmsa.compiler.counters.compiles
    with flashmsa.compiler.gpu_options(options):
        flashmsa.compiler.precompile(text, target)
    return time.perf_counter() - start if flashmsa.compiler.counters.compiles > compiles else None


def _compile_flex(workload: Workload, contender: Contender, device: str) -> float:
    faulthandler.dump_traceback_later(LIMIT_S, exit=True)
    inputs, start = workload.inputs(device), time.perf_counter()
    precompile_flex(contender, inputs)
    return time.perf_counter() - start
