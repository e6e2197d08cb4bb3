"""Writes and runs functions made of the selection ops."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict

import torch
from torch import Tensor

from .. import _ir
from .._attention import find_variant
from .._checks import check_keywords
from .._contents import check_contents
from .._ir import Source, Type, Value, names, types
from .._launch import launch
from .._operands import autocast, check_data
from ..masks import MaskFunction


class Sequences(TypedDict, total=False):
    """The keywords of `flashmsa.attention` that say where the sequences lie."""

    q_lengths: Tensor | None
    kv_lengths: Tensor | None
    cu_seqlens_q: Tensor | None
    cu_seqlens_kv: Tensor | None
    page_table: Tensor | None


class Program:
    """A function under construction, with the operands of one call."""

    def __init__(self) -> None:
        self.arguments: list[Value] = []
        self.operands: list[Any] = []
        self.lines: list[str] = []

    def add(self, name: str, operand: Tensor | int | float) -> Value:
        if isinstance(operand, Tensor):
            type = Type(operand.dtype, (None,) * operand.ndim)
        else:
            type = Type(torch.int64 if isinstance(operand, int) else torch.float32)
        self.arguments.append(Value(f"%{name}", type))
        self.operands.append(operand)
        return self.arguments[-1]

    def run(self, name: str, **results: Tensor) -> None:
        """Leaves the values of these names in these tensors."""
        values = [Value(f"%{x}", Type(y.dtype, (None,) * y.ndim)) for x, y in results.items()]
        source = _source(name, tuple(self.arguments), tuple(self.lines), tuple(values))
        launch(source, (*self.operands, *results.values()))


_source: Callable[..., Source] = functools.lru_cache(1024)(_ir.source)


class Scoring(Program):
    """A function that starts from queries, keys and a mask."""

    def __init__(
        self,
        q: Tensor,
        k: Tensor,
        mask: MaskFunction | Tensor | None,
        scale: float | None,
        sequences: Mapping[str, Any],
    ) -> None:
        super().__init__()
        check_keywords(sequences, Sequences)
        check_data("k", k, check_data("q", q))
        q, k, _ = autocast(q, k, k)
        keywords = {"scale": scale, **sequences}
        self._variant, operands = find_variant(q, k, k, mask, None, keywords)
        given = dict(zip(self._variant.parameters, operands[3:], strict=False))
        if q.is_cpu:
            check_contents(q, k, given)
        self.arguments += self._variant.arguments
        self.operands += operands
        self.lines += self._variant.prologue

    def score(self, result: Value, op: str, further: Sequence[Value], options: str) -> None:
        operands = [*self.arguments[:2], *further]
        self.lines += [
            f"{result.name} = flashmsa.{op} {names(operands)} {options}",
            *(f"    {line}" for line in (*self._variant.clauses, *self._variant.regions)),
            f"    : ({types(operands)}) -> {result.type}",
        ]
