"""The time of one call."""

import statistics
import time
from collections.abc import Callable

import torch

FLUSH_BYTES = 128 * 2**20
SPIN_CYCLES = 2_800_000  # about 1.5 ms
MIN_RUNS, MAX_RUNS = 5, 40
BUDGET_MS = 150

Work = Callable[[], object]


class Timer:
    def __init__(self, device: str) -> None:
        self._flush = torch.empty(FLUSH_BYTES, dtype=torch.uint8, device=device)

    def median_ms(self, work: Work) -> tuple[float, float]:
        """What a warm call takes on the device, and on the host."""
        samples: list[tuple[float, float]] = []
        while len(samples) < MIN_RUNS or (
            len(samples) < MAX_RUNS and sum(ms for ms, _ in samples) < BUDGET_MS
        ):
            samples.append(self._sample(work))
        ms, host_ms = map(statistics.median, zip(*samples, strict=True))
        return ms, host_ms

    def _sample(self, work: Work) -> tuple[float, float]:
        if not self._flush.is_cuda:
            return (host_ms := _host_ms(work)), host_ms
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        self._flush.zero_()  # empties L2
        torch.cuda._sleep(SPIN_CYCLES)  # so that the launch is queued before its turn comes
        start.record()
        host_ms = _host_ms(work)
        end.record()
        end.synchronize()
        return start.elapsed_time(end), host_ms


def _host_ms(work: Work) -> float:
    start = time.perf_counter()
    work()
    return 1e3 * (time.perf_counter() - start)
