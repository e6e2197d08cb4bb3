"""`flashmsa.attention`: finds the trace that fits a call, or makes one."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any, Literal, overload

import torch
from torch import Tensor

from . import _native, compiler
from ._launch import Result, check_data, run
from ._trace.attention import Call, trace_attention
from ._trace.replay import Binder
from .masks import MaskFunction

ScoreFunction = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], Tensor]

MAX_HEAD_DIM = 256
_MAX_KEYS = 4096
_MAX_TRACES_PER_KEY = 64

# For calls that look alike, their traces, newest first. Each says itself whether it applies.
_traces: dict[object, tuple[tuple[Binder, _native.Program], ...]] = {}


@overload
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    mask: MaskFunction | Tensor | None = None,
    score_mod: ScoreFunction | None = None,
    scale: float | None = None,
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
        return_lse: Whether to return the log-sum-exp of each row too.

    Returns:
        The output, [batch, q_heads, q_length, value_dim] with the memory layout of `q`, and if
        asked for the log-sum-exp, [batch, q_heads, q_length] of float32. A row in which every key
        is masked has output 0 and log-sum-exp −∞.
    """
    if torch.compiler.is_dynamo_compiling():
        eager: Callable[..., Result] = torch.compiler.disable(attention)  # type: ignore[no-untyped-call]
        return eager(q, k, v, mask=mask, score_mod=score_mod, scale=scale, return_lse=return_lse)

    try:
        value_dim = v.shape[3]
        key = (
            (q.dtype, k.dtype, v.dtype, q.device, k.device, v.device, q.shape[3], value_dim),
            (
                getattr(mask, "__code__", type(mask)),
                getattr(score_mod, "__code__", type(score_mod)),
            ),
            (scale is None, return_lse, compiler.options),
        )
    except (AttributeError, IndexError, RuntimeError):
        _check_operands(q, k, v)
        raise
    operands = (q, k, v) if scale is None else (q, k, v, _scale(scale))

    for bind, program in _traces.get(key, ()):
        captures = bind(q, k, mask, score_mod)
        if captures is not None:
            return run(program, operands + captures, value_dim, return_lse)
    program, captures = _prepare(key, Call(q, k, v, mask, score_mod, scale is not None, return_lse))
    return run(program, operands + captures, value_dim, return_lse)


def to_mlir(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    mask: MaskFunction | Tensor | None = None,
    score_mod: ScoreFunction | None = None,
    scale: float | None = None,
    return_lse: bool = False,
) -> str:
    """The function that `attention` compiles for the same arguments, in the flashmsa dialect."""
    _check_operands(q, k, v)
    call = Call(q, k, v, mask, score_mod, scale is not None, return_lse)
    return trace_attention(call).source.text


def _prepare(key: object, call: Call) -> tuple[_native.Program, tuple[Any, ...]]:
    _check_operands(call.q, call.k, call.v)
    compiler.counters.traces += 1
    source, captures, bind = trace_attention(call)
    program = compiler.program(source, call.q.device)
    if bind is not None:
        if len(_traces) >= _MAX_KEYS:
            _traces.clear()
        _traces[key] = ((bind, program), *_traces.get(key, ()))[:_MAX_TRACES_PER_KEY]
    return program, captures


def _scale(scale: object) -> float:
    if type(scale) is float:
        return scale
    if not isinstance(scale, numbers.Real):
        raise TypeError(
            f"scale must be a number, but got {type(scale).__name__}; "
            "to scale by a tensor, multiply by it in score_mod"
        )
    return float(scale)


def _check_operands(q: Tensor, k: Tensor, v: Tensor) -> None:
    """Checks what selects a program. The program itself checks the other sizes."""
    device = check_data("q", q)
    for name, tensor in (("q", q), ("k", k), ("v", v)):
        check_data(name, tensor, device)
        if tensor.dtype != q.dtype:
            raise TypeError(f"{name} has dtype {tensor.dtype} but q has {q.dtype}; convert one")
        if not 1 <= tensor.shape[3] <= MAX_HEAD_DIM:
            raise ValueError(
                f"{name} has dim {tensor.shape[3]}; use a dim from 1 to {MAX_HEAD_DIM}"
            )
