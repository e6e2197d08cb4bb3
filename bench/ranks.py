"""Joins the processes that `torchrun` has started, and times a call that all of them make."""

import os
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.distributed as dist

# The profiler imports this, and its default arguments would then hold the group. Gloo's threads
# would outlive `destroy_process_group`, and can abort the process as it exits.
import torch.distributed.nn

from .profiles import own_times, profile

Work = Callable[[], object]
# In a profile, the time that a rank waits for its messages over Gloo.
WAIT = "flashmsa::wait"


class Times(NamedTuple):
    """Of one call on this rank, in milliseconds."""

    computing: float
    communicating: float
    whole: float


def join(device: str) -> None:
    """Over NCCL for "cuda", and else over Gloo."""
    if device == "cuda":
        gpus = torch.cuda.device_count()
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % gpus)
        if int(os.environ.get("LOCAL_WORLD_SIZE", 1)) > gpus:
            # NCCL lets ranks share a GPU if it takes them for different hosts.
            os.environ.setdefault("NCCL_HOSTID", f"rank{os.environ['RANK']}")
    dist.init_process_group("nccl" if device == "cuda" else "gloo")


class Clock(NamedTuple):
    device: str
    runs: int

    def wall_ms(self, work: Work) -> float:
        times = []
        for _ in range(self.runs):
            dist.barrier()
            self._wait()
            start = time.perf_counter()
            work()
            self._wait()
            times.append(time.perf_counter() - start)
        return statistics.median(times) * 1e3

    def times(self, work: Work) -> Times:
        work()
        dist.barrier()
        parts = self._gpu_ms(work) if self.device == "cuda" else self._cpu_ms(work)
        return Times(parts[0] / self.runs, parts[1] / self.runs, self.wall_ms(work))

    def greatest(self, *figures: float) -> list[float]:
        """Of each figure, over the ranks."""
        worst = torch.tensor(figures, device=self.device)
        dist.all_reduce(worst, dist.ReduceOp.MAX)
        return worst.tolist()

    def _gpu_ms(self, work: Work) -> tuple[float, float]:
        spans = profile(work, self.runs)
        ours, nccl = ([x for x in spans if ("nccl" in x.name) == flag] for flag in (False, True))
        return sum(own_times(ours)), sum(own_times(nccl))

    def _cpu_ms(self, work: Work) -> tuple[float, float]:
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as found:
            start = time.perf_counter()
            for _ in range(self.runs):
                work()
            whole = (time.perf_counter() - start) * 1e3
        waiting = sum(x.cpu_time_total for x in found.events() if x.name == WAIT) / 1e3
        return whole - waiting, waiting

    def _wait(self) -> None:
        if self.device == "cuda":
            torch.cuda.synchronize()
