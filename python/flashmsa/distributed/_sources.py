"""The functions for attention on shards: those of a variant, within `flashmsa.sharded`."""

import dataclasses
import functools
import re

import torch
from torch import Tensor

from .. import compiler
from .._ir import Source, Type, Value
from .._variant import Variant

_MAX_SOURCES = 4096
_PLAN = Value("%plan", Type(torch.int64))


def forward(variant: Variant, q: Tensor, block: int) -> Source:
    """From the variant's arguments and a plan, to the results that the backward pass takes."""
    return _on_shards(_whole_forward(variant, q), block, "none")


def planning(variant: Variant, q: Tensor, block: int) -> Source:
    """The function that the compiler derives from `forward`."""
    name, text, element_types, _ = _on_shards(_whole_forward(variant, q), block, "only")
    return Source(f"{name}_plan", text, element_types[: len(variant.arguments) + 1])


def backward(variant: Variant, wrt: tuple[int, ...], deterministic: bool, block: int) -> Source:
    whole = _with_plan(variant).backward(
        variant.saved, True, wrt, deterministic, has_whole_rows=False
    )
    return _on_shards(whole, block, "none")


def _whole_forward(variant: Variant, q: Tensor) -> Source:
    is_plain = q.dtype == torch.float32 and not compiler.runs_on_cpu(q)
    return _with_plan(variant).forward(variant.saved, None if is_plain else "long")


@functools.lru_cache(_MAX_SOURCES)
def mask_arguments(variant: Variant) -> tuple[int, ...]:
    """The arguments after v on which it may depend whether a pair takes part."""
    regions = "\n".join(variant.regions)
    mask = re.split(r"^(?:score|weight)\(", regions, flags=re.MULTILINE)[0]
    clauses = [clause for clause in variant.clauses if not clause.startswith(("sinks", "scale"))]
    used = set(re.findall(r"%\w+", " ".join([mask, *clauses])))
    for line in reversed(variant.prologue):
        result, *operands = re.findall(r"%\w+", line)
        used.update(operands if result in used else ())
    return tuple(n for n, value in enumerate(variant.arguments) if n > 2 and value.name in used)


@functools.lru_cache(_MAX_SOURCES)
def _with_plan(variant: Variant) -> Variant:
    return dataclasses.replace(variant, arguments=(*variant.arguments, _PLAN))


@functools.lru_cache(_MAX_SOURCES)
def _on_shards(source: Source, block: int, planning: str) -> Source:
    signature, *body, last, _ = source.text.splitlines()
    values, types = last.strip().removeprefix("return ").split(" : ")
    results = values.replace("%", "%own_")
    signature = signature.replace(f"{_PLAN.name}: {_PLAN.type}", f"{_PLAN.name}: !flashmsa.plan")
    lines = [
        f'{signature.removesuffix("{")}attributes {{flashmsa.planning = "{planning}"}} {{',
        f"  {results} = flashmsa.sharded {_PLAN.name} block {block} -> {types} {{",
        *(f"  {line}" for line in body),
        f"    flashmsa.sharded_yield {values} : {types}",
        "  }",
        f"  return {results} : {types}",
        "}\n",
    ]
    return source._replace(text="\n".join(lines))
