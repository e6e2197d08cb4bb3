"""`flashmsa.tune`: searches for the fastest schedule of each attention program in a step."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import statistics
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

from . import _launch, _native, compiler
from ._ir import Source
from ._schedule import Schedule
from .errors import CompileError

Timer = Callable[[Callable[[], None]], float]
# Alternatives, each of which changes some fields of a schedule.
Choice = list[dict[str, Any]]

# Timings differ by about this much from run to run.
_LEAST_GAIN = 0.02
_TIMINGS = 9
_FLUSH_BYTES = 128 * 2**20
_SPIN_CYCLES = 2_000_000
# Between two schedules' results. Rounding stays well below it, in FP8 too.
_MOST_DIFFERENCE = 0.1


@dataclasses.dataclass(frozen=True)
class Tuning:
    """What the search found for one program. The times are in the timer's unit."""

    name: str
    schedule: Schedule
    time: float
    default_time: float


def tune(
    step: Callable[[], object], *, progress: bool = True, timer: Timer | None = None
) -> list[Tuning]:
    """Calls `step` once, and finds a schedule for each attention program that it runs on a GPU.

    Later calls of those programs use it, whatever their sizes, and so do later processes.

    Args:
        step: Runs the forward passes to tune, and perhaps their backward passes. A program that
            runs several times is tuned on its first operands.
        progress: Whether to show a progress bar.
        timer: Calls its argument and returns the cost. By default, milliseconds on the GPU.
    """
    from tqdm.auto import tqdm

    if compiler.options:
        raise ValueError(f"the options {compiler.options!r} override any tuning; unset them first")
    with _launch.recorded() as launches:
        step()
    searches = [
        _Search(source, operands, timer or functools.partial(_time_on_gpu, operands[0].device))
        for source, operands in launches.items()
        if source.name in ("attention", "attention_backward")
        and (operands[0].is_cuda or (timer and not compiler.runs_on_cpu(operands[0])))
    ]
    if not searches:
        raise ValueError("the step ran no attention on a GPU, so there is nothing to tune")
    total = sum(len(choice) for search in searches for choice in search.choices)
    with tqdm(total=total, desc="tuning", unit="schedule", disable=not progress) as bar:
        return [search.run(bar.update) for search in searches]


def _choices(target: str) -> list[Choice]:
    """The search settles each in turn, starting with what matters most."""

    def field(name: str, *values: int) -> Choice:
        return [{name: value} for value in values]

    def tiles(heights: list[int], widths: list[int]) -> Choice:
        return [{"rows": rows, "columns": columns} for rows in heights for columns in widths]

    held, cache = field("hold_in_registers", False, True), field("cache_mib", 8, 40)
    if target.startswith("sm_90a"):
        shapes = tiles([64, 128, 192], [64, 128]) + tiles([128], [32, 48, 80, 96, 160, 176])
        return [shapes, held, field("slots", 2, 4), field("turns", False, True), cache]
    return [tiles([64, 128], [32, 64, 128]), field("warps", 2, 4, 8), field("slots", 1, 2), held]


class _Search:
    def __init__(self, source: Source, operands: tuple[Any, ...], timer: Timer) -> None:
        self._source, self._timer = source, timer
        self._device = operands[0].device
        self._target = compiler.target_for(self._device)
        self._arguments = operands[: -source.results]
        # The step's own results belong to its caller.
        self._results = [torch.empty_like(x) for x in operands[-source.results :]]
        self.choices = _choices(self._target)

    def run(self, advance: Callable[[], object]) -> Tuning:
        best = Schedule()
        least = default_time = self._time(compiler.load(self._source, self._target, ""))
        # A remainder, and a table's gradient, can be all rounding error.
        compared = 2 if self._source.name == "attention" else 3
        expected = [x.clone() for x in self._results[:compared]]
        for choice in self.choices:
            schedules = [dataclasses.replace(best, **change) for change in choice]
            for schedule, program in zip(schedules, self._compile(schedules), strict=True):
                time = self._time(program) if program else least
                if program and not all(map(_agree, self._results, expected)):
                    message = f"{schedule!r} changes the result of {self._source.name}"
                    warnings.warn(f"{message}, and is left out; please report this", stacklevel=3)
                elif time < least * (1 - _LEAST_GAIN):
                    best, least = schedule, time
                advance()
        compiler.remember(self._source, self._device, str(best))
        return Tuning(self._source.name, best, least, default_time)

    def _compile(self, schedules: list[Schedule]) -> Iterator[_native.Program | None]:
        """None for a schedule that does not fit. Nothing is timed while compilers are running."""

        def attempt(schedule: Schedule) -> _native.Program | None:
            with contextlib.suppress(CompileError):
                return compiler.load(self._source, self._target, str(schedule))
            return None

        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            return pool.map(attempt, schedules)

    def _time(self, program: _native.Program) -> float:
        for result in self._results:
            result.detach().fill_(torch.nan)
        operands = *self._arguments, *self._results
        return self._timer(lambda: _launch.run(program, operands))


def _agree(found: Tensor, expected: Tensor) -> bool:
    found, expected = (x.float().nan_to_num(1e4, 1e4, -1e4) for x in (found, expected))
    floor = 1e-3 * expected.numel() ** 0.5
    return bool((found - expected).norm() <= _MOST_DIFFERENCE * expected.norm() + floor)


def _time_on_gpu(device: torch.device, run: Callable[[], None]) -> float:
    """A median, each time with an empty L2 and the launch already queued."""
    flush = torch.empty(_FLUSH_BYTES, dtype=torch.uint8, device=device)
    times = []
    with torch.cuda.device(device):
        for _ in range(_TIMINGS):
            start, end = (torch.Event(device, enable_timing=True) for _ in range(2))
            flush.zero_()
            torch.cuda._sleep(_SPIN_CYCLES)  # type: ignore[no-untyped-call]
            start.record()
            run()
            end.record()
            end.synchronize()
            times.append(start.elapsed_time(end))
    return statistics.median(times)
