"""What a trace leaves behind, and the forward and backward functions that follow from it."""

from __future__ import annotations

import dataclasses
import functools
import json
from collections.abc import Iterable

import torch

from . import _ir
from ._ir import LSE, Source, Type, Value, names, types
from ._operands import FP8, output_dtype
from ._parameters import SCALES

# The first argument of the score region.
SCORE = "%s"

STOPPED_GRADIENT = (
    "score_mod cannot be differentiated, because it detaches a value that differs from pair to "
    "pair (by detach, .data, torch.tensor or torch.no_grad), or gives it a gradient of its own (by "
    "a torch.autograd.Function or a hook); do that to captured tensors before indexing them, or "
    "use plain operators"
)

_MAX_SOURCES = 4096
_MAX_SHORT_QUERIES = 64


@dataclasses.dataclass(frozen=True, eq=False)
class Variant:
    """Attention for one dtype, pair of head dims, mask and score function."""

    # q, k and v, then what the clauses and the regions read.
    arguments: tuple[Value, ...]
    prologue: tuple[str, ...]
    clauses: tuple[str, ...]
    regions: tuple[str, ...]
    # The names of the values on which the score depends, and of those whose gradient it stops.
    score_inputs: tuple[str, ...]
    detached: tuple[str, ...]
    # The keywords of the arguments that follow v.
    parameters: tuple[str, ...] = ()
    backward_attributes: tuple[str, ...] = ()

    @functools.cached_property
    def text(self) -> str:
        """The form in which it is an argument of an operator. It holds in any process."""
        arguments = [(name, str(dtype), shape) for name, (dtype, shape) in self.arguments]
        return json.dumps(dataclasses.asdict(self) | {"arguments": arguments})

    @functools.cached_property
    def sinks(self) -> Value | None:
        return dict(zip(self.parameters, self.arguments[3:], strict=False)).get("sinks")

    @functools.cached_property
    def for_constant_scores(self) -> Variant:
        """The same, for a backward pass whose dq and dk nobody asks for."""
        if SCORE not in self.detached:
            return self
        return dataclasses.replace(self, detached=tuple(x for x in self.detached if x != SCORE))

    @functools.cached_property
    def precise(self) -> Variant:
        """The same, with a backward pass that does not depend on the output's rounding."""
        return dataclasses.replace(self, backward_attributes=("{flashmsa.precise}",))

    def wrt(self, needed: Iterable[int]) -> tuple[int, ...]:
        """Of the arguments that ask for a gradient, the sinks and those that reach the score."""
        return tuple(
            n
            for n in needed
            if self.arguments[n].name in self.score_inputs or self.arguments[n] == self.sinks
        )

    def queries(self, q: torch.Tensor, is_cpu: bool) -> str | None:
        """The one kernel that `q` needs. None leaves the choice to the program."""
        if q.dtype == torch.float32 and not is_cpu:
            return None
        if "cu_seqlens_kv" in self.parameters:
            return "long"
        if "cu_seqlens_q" in self.parameters:
            return None
        return "short" if q.shape[2] <= _MAX_SHORT_QUERIES else "long"

    def forward(self, return_lse: bool, queries: str | None) -> Source:
        """From the arguments to the output, and perhaps the log-sum-exp."""
        return _forward(self, return_lse, queries)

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
def _forward(variant: Variant, return_lse: bool, queries: str | None) -> Source:
    operands = variant.arguments[:3]
    results = _results(variant)
    name = " ".join(["attention", names(operands), *variant.clauses])
    attributes = [f'{{flashmsa.queries = "{queries}"}}'] if queries else []
    op = _ir.operation(results, name, operands, [*variant.regions, *attributes])
    body = [*variant.prologue, *op]
    return _ir.source("attention", variant.arguments, body, results[: 1 + return_lse])


@functools.lru_cache(_MAX_SOURCES)
def _backward(
    variant: Variant, has_dlse: bool, wrt: tuple[int, ...], deterministic: bool
) -> Source:
    tables = [variant.arguments[n] for n in wrt if variant.arguments[n] != variant.sinks]
    _check_differentiable(variant, tables)
    out, lse = _results(variant)
    saved = [out, lse, Value("%dout", out.type)]
    dlse = [Value("%dlse", LSE)] if has_dlse else []
    operands = [*variant.arguments[:3], *saved]
    results = [Value(f"%d{x}", value.type) for x, value in zip("qkv", operands, strict=False)]
    further = [*tables, *([variant.sinks] if variant.sinks else [])]
    wanted = [*results, *(_gradient(variant.arguments[n]) for n in wrt)]
    results += map(_gradient, further)

    clauses = [
        *(f"dlse({value.name} : {value.type})" for value in dlse),
        *variant.clauses,
        *([f"wrt({names(tables)} : {types(tables)})"] if tables else []),
        *(["deterministic"] if deterministic else []),
        *variant.regions,
        *variant.backward_attributes,
    ]
    op = _ir.operation(results, f"attention_backward {names(operands)}", operands, clauses)
    arguments = [*variant.arguments, *saved, *dlse]
    return _ir.source("attention_backward", arguments, [*variant.prologue, *op], wanted)


def _check_differentiable(variant: Variant, tables: list[Value]) -> None:
    causes = [name for name in ("page_table", *SCALES) if name in variant.parameters]
    if variant.arguments[1].type.dtype in FP8:
        causes.append("float8 operands")
    if causes:
        raise NotImplementedError(
            f"attention with {' and '.join(causes)} has no backward pass; detach its inputs, or "
            "call it under torch.no_grad()"
        )
    if {SCORE, *(table.name for table in tables)}.intersection(variant.detached):
        raise NotImplementedError(STOPPED_GRADIENT)


def _gradient(value: Value) -> Value:
    return Value(f"%d{value.name[1:]}", Type(torch.float32, value.type.shape or ()))


def _results(variant: Variant) -> list[Value]:
    q, _, v = variant.arguments[:3]
    return [Value("%out", Type(output_dtype(q.type.dtype), v.type.shape)), Value("%lse", LSE)]
