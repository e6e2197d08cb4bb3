"""`flashmsa.attention`: finds the trace that fits a call, or makes one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, overload

import torch
from torch import Tensor

from . import compiler
from ._autograd import attend
from ._operands import autocast, check_operands, parameters
from ._trace.attention import Call, trace_attention
from ._trace.replay import Binder
from ._variant import Variant
from .masks import MaskFunction

ScoreFunction = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], Tensor]
Result = Tensor | tuple[Tensor, Tensor]

_MAX_KEYS = 4096
_MAX_TRACES_PER_KEY = 64

# For calls that look alike, their traces, newest first. Each says itself whether it applies.
_traces: dict[object, tuple[tuple[Binder, Variant], ...]] = {}


@overload
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    mask: MaskFunction | Tensor | None = None,
    score_mod: ScoreFunction | None = None,
    scale: float | None = None,
    q_offset: int | Tensor | None = None,
    kv_offset: int | Tensor | None = None,
    head_offset: int = 0,
    deterministic: bool = False,
    return_lse: Literal[False] = False,
) -> Tensor: ...
@overload
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    mask: MaskFunction | Tensor | None = None,
    score_mod: ScoreFunction | None = None,
    scale: float | None = None,
    q_offset: int | Tensor | None = None,
    kv_offset: int | Tensor | None = None,
    head_offset: int = 0,
    deterministic: bool = False,
    return_lse: Literal[True],
) -> tuple[Tensor, Tensor]: ...
@overload
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    mask: MaskFunction | Tensor | None = None,
    score_mod: ScoreFunction | None = None,
    scale: float | None = None,
    q_offset: int | Tensor | None = None,
    kv_offset: int | Tensor | None = None,
    head_offset: int = 0,
    deterministic: bool = False,
    return_lse: bool,
) -> Result: ...
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    mask: MaskFunction | Tensor | None = None,
    score_mod: ScoreFunction | None = None,
    scale: float | None = None,
    q_offset: int | Tensor | None = None,
    kv_offset: int | Tensor | None = None,
    head_offset: int = 0,
    deterministic: bool = False,
    return_lse: bool = False,
) -> Result:
    """Computes softmax(mask(score_mod(scale · q kᵀ))) v.

    Args:
        q: [batch, q_heads, q_length, dim] of float16, bfloat16 or float32, with any strides.
        k: [batch, kv_heads, kv_length, dim], where kv_heads divides q_heads.
        v: [batch, kv_heads, kv_length, value_dim].
        mask: True where a query attends to a key: a function (b, h, q_idx, kv_idx), a mask from
            `flashmsa.masks`, or a boolean tensor that broadcasts to
            [batch, q_heads, q_length, kv_length].
        score_mod: A function (score, b, h, q_idx, kv_idx) that changes each scaled score.
        scale: 1/√dim by default.
        q_offset: What functions and named masks see added to a query's row: an integer, or a
            tensor with one for each sequence. With it, named masks do no alignment of their own.
        kv_offset: The same for a key's row.
        head_offset: The same for the head: an integer.
        deterministic: Whether gradients must have the same bits in every run, as they also do
            under `torch.use_deterministic_algorithms`. The output always has.
        return_lse: Whether to return the log-sum-exp of each row too.

    Returns:
        The output, [batch, q_heads, q_length, value_dim] with the memory layout of `q`, and if
        asked for the log-sum-exp, [batch, q_heads, q_length] of float32. A row in which every key
        is masked has output 0 and log-sum-exp −∞.
    """
    if torch.compiler.is_dynamo_compiling():
        from ._graph import attention_in_graph

        numbers = scale, q_offset, kv_offset, head_offset
        return attention_in_graph(q, k, v, mask, score_mod, numbers, deterministic, return_lse)

    if torch._C._is_any_autocast_enabled():
        q, k, v = autocast(q, k, v)
    try:
        given = parameters(q, scale, q_offset, kv_offset, head_offset)
        key = (
            (q.dtype, k.dtype, v.dtype, q.device, k.device, v.device),
            (int(q.shape[3]), int(v.shape[3])),
            getattr(mask, "__code__", type(mask)),
            getattr(score_mod, "__code__", type(score_mod)),
            *[(name, getattr(value, "dtype", None)) for name, value in given.items()],
        )
    except (AttributeError, IndexError, RuntimeError):
        check_operands(q, k, v)
        raise
    operands = (q, k, v, *given.values())

    for bind, variant in _traces.get(key, ()):
        captures = bind(q, k, mask, score_mod)
        if captures is not None:
            return attend(variant, operands + captures, deterministic, return_lse)
    variant, captures = _prepare(key, Call(q, k, v, mask, score_mod, given))
    return attend(variant, operands + captures, deterministic, return_lse)


def to_mlir(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    mask: MaskFunction | Tensor | None = None,
    score_mod: ScoreFunction | None = None,
    scale: float | None = None,
    q_offset: int | Tensor | None = None,
    kv_offset: int | Tensor | None = None,
    head_offset: int = 0,
    deterministic: bool = False,
    return_lse: bool = False,
    backward: bool = False,
) -> str:
    """The function that `attention` compiles for the same arguments, in the flashmsa dialect.

    With `backward`, the function that computes the gradients of a loss that uses every result.
    """
    check_operands(q, k, v)
    given = parameters(q, scale, q_offset, kv_offset, head_offset)
    variant, captures, _ = trace_attention(Call(q, k, v, mask, score_mod, given))
    if not backward:
        return variant.forward(return_lse).text
    arguments = (q, k, v, *given.values(), *captures)
    wrt = variant.wrt(n for n, x in enumerate(arguments) if getattr(x, "requires_grad", False))
    return variant.backward(return_lse, wrt, deterministic).text


def _prepare(key: object, call: Call) -> tuple[Variant, tuple[Any, ...]]:
    check_operands(call.q, call.k, call.v)
    compiler.counters.traces += 1
    variant, captures, bind = trace_attention(call)
    if bind is not None:
        if len(_traces) >= _MAX_KEYS:
            _traces.clear()
        _traces[key] = ((bind, variant), *_traces.get(key, ()))[:_MAX_TRACES_PER_KEY]
    return variant, captures
