"""`flashmsa.explain`: what the compiler makes of a mask."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path
from typing import Any, Unpack

import torch
from torch import Tensor

from . import _native, compiler
from ._attention import Options, trace_options
from ._variant import OUTPUT_ALONE


@dataclasses.dataclass(frozen=True)
class Explanation:
    """Print it for the report. A notebook shows the picture too."""

    text: str
    svg: str
    live_pairs: int
    computed_pairs: int
    # The function's text, the target and its options.
    _program: tuple[str, str, str]

    @property
    def wasted(self) -> float:
        """The share of the computed pairs that are masked, or padding."""
        return 1 - self.live_pairs / self.computed_pairs if self.computed_pairs else 0.0

    def ir(self, after: str | None = None) -> str:
        """The IR that was traced, or what it is after the pass `after`."""
        if after is None:
            return self._program[0]
        return _native.print_after(*self._program, after).decode()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the picture of the tile maps, as SVG."""
        Path(path).write_text(self.svg, encoding="utf-8")

    def __repr__(self) -> str:
        return self.text

    def _repr_svg_(self) -> str:
        return self.svg


def explain(
    q: Tensor, k: Tensor, v: Tensor, *, target: str | None = None, **options: Unpack[Options]
) -> Explanation:
    """Plans the forward pass of `attention` for the same arguments, without running it.

    `target` is by default the GPU that holds `q`, and for other tensors "sm_90a". The plan is made
    on the CPU, from copies of the mask's tables.
    """
    target = target or (compiler.target_for(q.device) if q.is_cuda else "sm_90a")
    variant, arguments = trace_options("explain", q, k, v, options)
    source = variant.forward(OUTPUT_ALONE, variant.queries(q, target == "cpu"))
    shapes = [torch.zeros((), dtype=x.dtype).expand(x.shape) for x in arguments[:3]]
    operands = (*shapes, *map(_on_host, arguments[3:]))
    tuned = compiler.tuned_options(source, target, q.device) if q.is_cuda else ""
    program = source.text, target, compiler.options_for(target) or tuned
    return Explanation(*_native.explain(*program, source.element_types, operands), program)


def _on_host(argument: Any) -> Any:
    return argument.detach().cpu() if isinstance(argument, Tensor) else argument
