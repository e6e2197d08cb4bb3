"""Checks and times one contender on one workload."""

import dataclasses
import functools
import math
from collections.abc import Sequence

import torch

from .contenders import DETERMINISTIC, FORWARD, PASSES, Contender, prepared
from .floors import floor_ms
from .reference import FP8_TOLERANCE, TOLERANCE, GradientReference, OutputReference, useful_flops
from .timing import Timer
from .workloads import Workload

BACKWARD_FLOPS = 2.5  # five products to the forward pass's two


@dataclasses.dataclass
class Result:
    workload: str
    contender: str
    options: str
    timed_pass: str
    failure: str | None = None
    ms: float | None = None
    tflops: float | None = None
    host_us: float | None = None
    compile_s: float | None = None
    error: float | None = None
    unquantized_error: float | None = None
    tb_per_s: float | None = None
    floor_ms: float | None = None


class Problem:
    """A workload on a device, with what all its contenders share."""

    def __init__(self, workload: Workload, device: str, flops: int | None = None) -> None:
        self.workload = workload
        self._inputs = workload.inputs(device)
        self._call = workload.form(self._inputs)
        self._flops = flops or useful_flops(self._inputs)
        self._timer = Timer(device)

    @functools.cached_property
    def _output(self) -> OutputReference:
        tolerance = FP8_TOLERANCE if self._call.q.dtype == torch.float8_e4m3fn else TOLERANCE
        return OutputReference(self._call.dequantized(self._inputs), tolerance)

    @functools.cached_property
    def _gradients(self) -> GradientReference:
        return GradientReference(self._inputs)

    def measure(self, contender: Contender) -> Result:
        is_forward = PASSES[contender.timed_pass].direction == FORWARD
        reference = self._output if is_forward else self._gradients
        with prepared(contender, self._inputs, self._call) as run:
            _spoil(run())
            error = reference.check([result.detach() for result in run()])
            unquantized_error = None
            if self._call.k.dtype == torch.float8_e4m3fn:
                unquantized_error = OutputReference(self._inputs, math.inf).check(run())
            if contender.timed_pass == DETERMINISTIC and not all(map(torch.equal, run(), run())):
                raise AssertionError("wrong result: two runs differ")
            ms, host_ms = self._timer.median_ms(run)
        flops = self._flops * (1 if is_forward else BACKWARD_FLOPS)
        return Result(
            self.workload.name,
            *contender,
            ms=ms,
            tflops=flops / ms / 1e9,
            host_us=1e3 * host_ms,
            error=error,
            unquantized_error=unquantized_error,
            tb_per_s=self._live_bytes() / ms / 1e9 if self.workload.q_len == 1 else None,
            floor_ms=self._floor(flops, is_forward) if self._call.q.is_cuda else None,
        )

    def _floor(self, flops: float, is_forward: bool) -> float:
        """Each operand and result moves once. FP8 products run at twice the rate."""
        q, k, v, _ = self._call
        out_bytes = 2 * q.shape[:3].numel() * v.shape[3]
        keys_bytes = self._live_bytes() if self.workload.q_len == 1 else k.nbytes + v.nbytes
        traffic = (q.nbytes + keys_bytes + out_bytes) * (1 if is_forward else 2)
        return floor_ms(flops * q.element_size() / 2, traffic)

    def _live_bytes(self) -> int:
        """Of the keys and values that one query sees. Each element is in two flops for a head."""
        group = self.workload.q_heads // self.workload.kv_heads
        return self._flops // (2 * group) * self._call.k.element_size()


def _spoil(results: Sequence[torch.Tensor]) -> None:
    """The next results are likely to reuse this memory, and must not inherit a right answer."""
    for result in results:
        result.detach().fill_(math.nan)
