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

# How many results a forward function has.
OUTPUT_ALONE, WITH_LSE, WITH_REMAINDER = 1, 2, 3

_PRECISE = "flashmsa.precise"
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
    is_precise: bool = False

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
        return dataclasses.replace(self, is_precise=True)

    @functools.cached_property
    def saved(self) -> int:
        """How many results a forward pass leaves for the backward pass.

        The cheap way to be precise is to keep what rounding the output loses. But under dropout
        the weights have lost as much before, and in float32 nothing is rounded.
        """
        helps = self.arguments[1].type.dtype.itemsize == 2 and "dropout_p" not in self.parameters
        return WITH_REMAINDER if self.is_precise and helps else WITH_LSE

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

    def forward(self, results: int, queries: str | None) -> Source:
        """From the arguments to the first so many of out, lse and the remainder."""
        return _forward(self, results, queries)

    def backward(
        self,
        results: int,
        has_dlse: bool,
        wrt: tuple[int, ...],
        deterministic: bool,
        has_whole_rows: bool = True,
    ) -> Source:
        """From the arguments, two or three such results, dout and perhaps dlse, to gradients."""
        return _backward(self, results, has_dlse, wrt, deterministic, has_whole_rows)


@functools.lru_cache(_MAX_SOURCES)
def parse(text: str) -> Variant:
    """The inverse of `Variant.text`."""
    fields = json.loads(text)
    fields |= {name: tuple(items) for name, items in fields.items() if isinstance(items, list)}
    dtypes = {str(dtype): dtype for dtype in _ir.ELEMENT_TYPES}
    fields["arguments"] = tuple(
        Value(name, Type(dtypes[dtype], None if shape is None else tuple(shape)))
        for name, dtype, shape in fields["arguments"]
    )
    return Variant(**fields)


@functools.lru_cache(_MAX_SOURCES)
def _forward(variant: Variant, count: int, queries: str | None) -> Source:
    operands = variant.arguments[:3]
    out, lse, remainder, wide = _results(variant)
    name = " ".join(["attention", names(operands), *variant.clauses])
    results, rounds = [out, lse, remainder][:count], count == WITH_REMAINDER
    attributes = [_PRECISE] * rounds + [f'flashmsa.queries = "{queries}"'] * bool(queries)
    clauses = [*variant.regions, *_dictionary(attributes)]
    body = [
        *variant.prologue,
        *_ir.operation([wide if rounds else out, lse], name, operands, clauses),
    ]
    if rounds:
        body.append(f"%out, %remainder = flashmsa.round %wide : {wide.type} to {out.type}")
    return _ir.source("attention", variant.arguments, body, results)


@functools.lru_cache(_MAX_SOURCES)
def _backward(
    variant: Variant,
    count: int,
    has_dlse: bool,
    wrt: tuple[int, ...],
    deterministic: bool,
    has_whole_rows: bool,
) -> Source:
    tables = [variant.arguments[n] for n in wrt if variant.arguments[n] != variant.sinks]
    _check_differentiable(variant, tables)
    out, lse, remainder, wide = _results(variant)
    saved, restores = [out, lse, remainder][:count], count == WITH_REMAINDER
    dout = Value("%dout", out.type)
    dlse = [Value("%dlse", LSE)] if has_dlse else []
    operands = [*variant.arguments[:3], wide if restores else out, lse, dout]
    results = [Value(f"%d{x}", value.type) for x, value in zip("qkv", operands, strict=False)]
    further = [*tables, *([variant.sinks] if variant.sinks else [])]
    wanted = [*results, *(_gradient(variant.arguments[n]) for n in wrt)]
    results += map(_gradient, further)
    # In 16 bits, tables imply it.
    for_tables = tables and has_whole_rows and out.type.dtype == torch.float32
    is_precise = for_tables or (variant.is_precise and not restores)

    clauses = [
        *(f"dlse({value.name} : {value.type})" for value in dlse),
        *variant.clauses,
        *([f"wrt({names(tables)} : {types(tables)})"] if tables else []),
        *(["deterministic"] if deterministic else []),
        *variant.regions,
        *_dictionary([_PRECISE] if is_precise else []),
    ]
    body = list(variant.prologue)
    if restores:
        body.append(f"%wide = flashmsa.restore %out, %remainder : {out.type} to {wide.type}")
    body += _ir.operation(results, f"attention_backward {names(operands)}", operands, clauses)
    return _ir.source("attention_backward", [*variant.arguments, *saved, dout, *dlse], body, wanted)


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


def _dictionary(attributes: list[str]) -> list[str]:
    return [f"{{{', '.join(attributes)}}}"] if attributes else []


def _gradient(value: Value) -> Value:
    return Value(f"%d{value.name[1:]}", Type(torch.float32, value.type.shape or ()))


def _results(variant: Variant) -> list[Value]:
    """Those of a forward function, and the output before it is rounded."""
    q, _, v = variant.arguments[:3]
    return [
        Value("%out", Type(output_dtype(q.type.dtype), v.type.shape)),
        Value("%lse", LSE),
        Value("%remainder", Type(torch.bfloat16, v.type.shape)),
        Value("%wide", Type(torch.float32, v.type.shape)),
    ]
