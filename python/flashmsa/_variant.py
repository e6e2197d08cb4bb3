"""What a trace leaves behind, and the forward and backward functions that follow from it."""

from __future__ import annotations

import dataclasses
import functools
import json
from collections.abc import Iterable

import torch

from . import _ir
from ._ir import LSE, Source, Type, Value, names, types

# The first argument of the score region.
SCORE = "%s"

_MAX_SOURCES = 4096


@dataclasses.dataclass(frozen=True, eq=False)
class Variant:
    """Attention for one dtype, pair of head dims, mask and score function."""

    # q, k and v, then what the clauses and the regions read.
    arguments: tuple[Value, ...]
    prologue: tuple[str, ...]
    clauses: tuple[str, ...]
    regions: tuple[str, ...]
    # The names of the values on which the score depends, and of those that also meet a `detach`.
    score_inputs: tuple[str, ...]
    detached: tuple[str, ...]

    @functools.cached_property
    def text(self) -> str:
        """The form in which it is an argument of an operator. It holds in any process."""
        arguments = [(name, str(dtype), shape) for name, (dtype, shape) in self.arguments]
        return json.dumps(dataclasses.asdict(self) | {"arguments": arguments})

    def wrt(self, needed: Iterable[int]) -> tuple[int, ...]:
        """Of the arguments that ask for a gradient, those that get one through the score."""
        return tuple(n for n in needed if self.arguments[n].name in self.score_inputs)

    def forward(self, return_lse: bool) -> Source:
        """From the arguments to the output, and perhaps the log-sum-exp."""
        return _forward(self, return_lse)

    def backward(self, has_dlse: bool, wrt: tuple[int, ...], deterministic: bool) -> Source:
        """From the arguments, out, lse, dout and perhaps dlse, to the gradients."""
        return _backward(self, has_dlse, wrt, deterministic)


@functools.lru_cache(_MAX_SOURCES)
def parse(text: str) -> Variant:
    """The inverse of `Variant.text`."""
    fields = {name: tuple(items) for name, items in json.loads(text).items()}
    dtypes = {str(dtype): dtype for dtype in _ir.ELEMENT_TYPES}
    fields["arguments"] = tuple(
        Value(name, Type(dtypes[dtype], None if shape is None else tuple(shape)))
        for name, dtype, shape in fields["arguments"]
    )
    return Variant(**fields)


@functools.lru_cache(_MAX_SOURCES)
def _forward(variant: Variant, return_lse: bool) -> Source:
    operands = variant.arguments[:3]
    results = _results(variant)
    name = " ".join(["attention", names(operands), *variant.clauses])
    body = [*variant.prologue, *_ir.operation(results, name, operands, variant.regions)]
    return _ir.source("attention", variant.arguments, body, results[: 1 + return_lse])


@functools.lru_cache(_MAX_SOURCES)
def _backward(
    variant: Variant, has_dlse: bool, wrt: tuple[int, ...], deterministic: bool
) -> Source:
    tables = [variant.arguments[n] for n in wrt]
    if {SCORE, *(table.name for table in tables)}.intersection(variant.detached):
        raise NotImplementedError(
            "score_mod cannot be differentiated, because it detaches a value that differs from "
            "pair to pair; detach captured tensors before indexing them"
        )
    out, lse = _results(variant)
    saved = [out, lse, Value("%dout", out.type)]
    dlse = [Value("%dlse", LSE)] if has_dlse else []
    operands = [*variant.arguments[:3], *saved]
    results = [Value(f"%d{x}", value.type) for x, value in zip("qkv", operands, strict=False)]
    results += [Value(f"%d{x.name[1:]}", Type(torch.float32, x.type.shape or ())) for x in tables]

    clauses = [
        *(f"dlse({value.name} : {value.type})" for value in dlse),
        *variant.clauses,
        *([f"wrt({names(tables)} : {types(tables)})"] if tables else []),
        *(["deterministic"] if deterministic else []),
        *variant.regions,
    ]
    op = _ir.operation(results, f"attention_backward {names(operands)}", operands, clauses)
    arguments = [*variant.arguments, *saved, *dlse]
    return _ir.source("attention_backward", arguments, [*variant.prologue, *op], results)


def _results(variant: Variant) -> list[Value]:
    return [Value("%out", variant.arguments[2].type), Value("%lse", LSE)]
