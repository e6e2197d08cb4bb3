"""`flashmsa.attention`: finds the trace that fits a call, or makes one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Literal, TypedDict, Unpack, overload

import torch
from torch import Tensor

from . import compiler
from ._autograd import attend
from ._checks import check_keywords
from ._dispatch import needs_gradient
from ._operands import autocast, check_operands
from ._parameters import parameters
from ._trace.attention import Call, trace_attention
from ._trace.replay import Binder
from ._variant import OUTPUT_ALONE, WITH_LSE, WITH_REMAINDER, Variant
from .masks import MaskFunction

ScoreFunction = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], Tensor]
Result = Tensor | tuple[Tensor, Tensor]

_MAX_KEYS = 4096
_MAX_TRACES_PER_KEY = 64

# For calls that look alike, their traces, newest first. Each says itself whether it applies.
_traces: dict[object, tuple[tuple[Binder, Variant], ...]] = {}


class Options(TypedDict, total=False):
    """The keywords of `attention` that leave the type of its result as it is."""

    mask: MaskFunction | Tensor | None
    score_mod: ScoreFunction | None
    scale: float | None
    sinks: Tensor | None
    dropout_p: float
    q_lengths: Tensor | None
    kv_lengths: Tensor | None
    cu_seqlens_q: Tensor | None
    cu_seqlens_kv: Tensor | None
    page_table: Tensor | None
    q_offset: int | Tensor | None
    kv_offset: int | Tensor | None
    head_offset: int
    kv_positions: Tensor | None
    q_scale: float | Tensor | None
    k_scale: float | Tensor | None
    v_scale: float | Tensor | None
    deterministic: bool
    precise: bool


@overload
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    return_lse: Literal[False] = False,
    **options: Unpack[Options],
) -> Tensor: ...
@overload
def attention(
    q: Tensor, k: Tensor, v: Tensor, *, return_lse: Literal[True], **options: Unpack[Options]
) -> tuple[Tensor, Tensor]: ...
@overload
def attention(
    q: Tensor, k: Tensor, v: Tensor, *, return_lse: bool, **options: Unpack[Options]
) -> Result: ...
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    mask: MaskFunction | Tensor | None = None,
    score_mod: ScoreFunction | None = None,
    scale: float | None = None,
    sinks: Tensor | None = None,
    dropout_p: float = 0,  # Dynamo would make an input of 0.0, and then trace a second time.
    q_lengths: Tensor | None = None,
    kv_lengths: Tensor | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_kv: Tensor | None = None,
    page_table: Tensor | None = None,
    q_offset: int | Tensor | None = None,
    kv_offset: int | Tensor | None = None,
    head_offset: int = 0,
    kv_positions: Tensor | None = None,
    q_scale: float | Tensor | None = None,
    k_scale: float | Tensor | None = None,
    v_scale: float | Tensor | None = None,
    deterministic: bool = False,
    precise: bool = False,
    return_lse: bool = False,
) -> Result:
    """Computes softmax(mask(score_mod(scale · q kᵀ))) v.

    Args:
        q: [batch, q_heads, q_length, dim] of float16, bfloat16 or float32, with any strides.
        k: [batch, kv_heads, kv_length, dim], where kv_heads divides q_heads.
        v: [batch, kv_heads, kv_length, value_dim]. k and v may both be of one float8 dtype, under
            a q of that or of 16 bits.
        mask: True where a query attends to a key: a function (b, h, q_idx, kv_idx), a mask from
            `flashmsa.masks`, or a boolean tensor that broadcasts to
            [batch, q_heads, q_length, kv_length].
        score_mod: A function (score, b, h, q_idx, kv_idx) that changes each scaled score.
        scale: 1/√dim by default.
        sinks: [q_heads]: a logit for each head, which joins the softmax's denominator.
        dropout_p: The share of the weights to drop, by a seed from PyTorch's generator.
        q_lengths: [sequences] of int32 or int64: how many of each sequence's queries are in use.
        kv_lengths: The same for keys and values. What lies past a length has no effect.
        cu_seqlens_q: [sequences + 1]: where each sequence starts in a q of [1, heads, total, dim].
        cu_seqlens_kv: The same for k and v.
        page_table: [sequences, pages]: each sequence's pages in a k and v of
            [pool, kv_heads, page_size, dim], where page_size is a power of two.
        q_offset: What functions and named masks see added to a query's row: an integer, or a
            tensor with one for each sequence. With it, named masks do no alignment of their own.
        kv_offset: The same for a key's row.
        head_offset: The same for the head: an integer.
        kv_positions: [sequences, kv_length] or [sequences, kv_heads, kv_length]: what functions and
            named masks see in place of a key's row. It needs a `q_offset`.
        q_scale: A factor for the elements of q: a number, or a float32 tensor of shape [], [heads]
            or [sequences, heads].
        k_scale: The same for k.
        v_scale: The same for v.
        deterministic: Whether gradients must have the same bits in every run, as they also do
            under `torch.use_deterministic_algorithms`. The output always has.
        precise: Whether to spend time and memory so that gradients are free of the output's
            rounding, which shows in dq and dk where one key has nearly all of a row's weight.
        return_lse: Whether to return the log-sum-exp of each row too.

    Returns:
        The output, [batch, q_heads, q_length, value_dim] with the memory layout of `q`, and if
        asked for the log-sum-exp, [batch, q_heads, q_length] of float32. A row in which every key
        is masked has output 0 and log-sum-exp −∞.
    """
    keywords = {
        "scale": scale, "sinks": sinks, "dropout_p": dropout_p,
        "q_lengths": q_lengths, "kv_lengths": kv_lengths,
        "cu_seqlens_q": cu_seqlens_q, "cu_seqlens_kv": cu_seqlens_kv, "page_table": page_table,
        "q_offset": q_offset, "kv_offset": kv_offset, "head_offset": head_offset,
        "kv_positions": kv_positions, "q_scale": q_scale, "k_scale": k_scale, "v_scale": v_scale,
    }  # fmt: skip
    if torch.compiler.is_dynamo_compiling():
        from ._graph import attention_in_graph

        return attention_in_graph(
            q, k, v, mask, score_mod, keywords, deterministic, precise, return_lse
        )

    if torch._C._is_any_autocast_enabled():
        q, k, v = autocast(q, k, v)
    variant, arguments = find_variant(q, k, v, mask, score_mod, keywords)
    return attend(variant.precise if precise else variant, arguments, deterministic, return_lse)


def find_variant(
    q: Tensor, k: Tensor, v: Tensor, mask: Any, score_mod: Any, keywords: Mapping[str, Any]
) -> tuple[Variant, tuple[Any, ...]]:
    """The variant for a call, and its arguments."""
    try:
        given = parameters(q, k, keywords)
        key = (
            (q.dtype, k.dtype, v.dtype, q.device, k.device, v.device),
            (int(q.shape[3]), int(v.shape[3])),
            getattr(mask, "__code__", type(mask)),
            getattr(score_mod, "__code__", type(score_mod)),
            *[
                (name, x.dtype, x.ndim) if isinstance(x, Tensor) else name
                for name, x in given.items()
            ],
        )
    except (AttributeError, IndexError, RuntimeError):
        check_operands(q, k, v)
        raise
    operands = (q, k, v, *given.values())

    for bind, variant in _traces.get(key, ()):
        captures = bind(q, k, mask, score_mod, given)
        if captures is not None:
            return variant, operands + captures
    variant, captures = _prepare(key, Call(q, k, v, mask, score_mod, given))
    return variant, operands + captures


def to_mlir(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    return_lse: bool = False,
    backward: bool = False,
    target: str | None = None,
    **options: Unpack[Options],
) -> str:
    """The function that `attention` compiles for the same arguments, in the flashmsa dialect.

    With `backward`, the function that computes the gradients of a loss that uses every result.
    With a `target`, the function for tensors like these on that target. A `precise` forward
    function that keeps a remainder returns the output, the log-sum-exp and that.
    """
    variant, arguments = trace_options("to_mlir", q, k, v, options)
    if not backward:
        is_cpu = compiler.runs_on_cpu(q) if target is None else target == "cpu"
        count = WITH_LSE if return_lse else OUTPUT_ALONE
        if variant.saved == WITH_REMAINDER and needs_gradient(arguments):
            count = WITH_REMAINDER
        return variant.forward(count, variant.queries(q, is_cpu)).text
    wrt = variant.wrt(n for n, x in enumerate(arguments) if getattr(x, "requires_grad", False))
    deterministic = options.get("deterministic", False)
    return variant.backward(variant.saved, return_lse, wrt, deterministic).text


def trace_options(
    caller: str, q: Tensor, k: Tensor, v: Tensor, options: Options
) -> tuple[Variant, tuple[Any, ...]]:
    """The variant for a call that will not run, and its arguments."""
    check_keywords(options, Options, caller)
    check_operands(q, k, v)
    given = parameters(q, k, options, draws=False)
    call = Call(q, k, v, options.get("mask"), options.get("score_mod"), given)
    variant, captures, _ = trace_attention(call)
    variant = variant.precise if options.get("precise") else variant
    return variant, (q, k, v, *given.values(), *captures)


def _prepare(key: object, call: Call) -> tuple[Variant, tuple[Any, ...]]:
    check_operands(call.q, call.k, call.v)
    compiler.counters.traces += 1
    variant, captures, bind = trace_attention(call)
    if bind is not None:
        if len(_traces) >= _MAX_KEYS:
            _traces.clear()
        _traces[key] = ((bind, variant), *_traces.get(key, ()))[:_MAX_TRACES_PER_KEY]
    return variant, captures
