"""`flashmsa.attention` as Dynamo sees it. Importing this module imports Dynamo."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.eval_frame import skip_code
from torch._dynamo.utils import _disable_side_effect_safety_checks_for_current_subtracer

from ._attention import Result, attention
from ._autograd import attend
from ._operands import autocast, check_operands
from ._operators import empty_results
from ._parameters import parameters
from ._trace import deferred
from ._trace.attention import Call, trace_graph

_POSITIONS = (torch.int64,) * 4

# The first argument that a function was called with, and what it returned.
_Applied = tuple[Any, Any]


def attention_in_graph(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Any,
    score_mod: Any,
    keywords: dict[str, Any],
    deterministic: bool,
    precise: bool,
    return_lse: bool,
) -> Result:
    if not torch.compiler.is_dynamo_compiling():
        # Dynamo has met something below that breaks its graph, so the whole call stays outside.
        options = keywords | {"deterministic": deterministic, "precise": precise}
        return _outside_graph(
            q, k, v, mask=mask, score_mod=score_mod, return_lse=return_lse, **options
        )

    q, k, v = autocast(q, k, v)
    check_operands(q, k, v)
    given = parameters(q, k, keywords)
    if mask is not None and not isinstance(mask, Tensor):
        mask = _apply(mask, q, k, _POSITIONS)
    if score_mod is not None:
        score_mod = _apply(score_mod, q, k, (torch.float32, *_POSITIONS))
    out, lse = _attend(q, k, v, given, mask, score_mod, deterministic, precise)
    return (out, lse) if return_lse else out


# Dynamo may inline it, but not compile it in pieces: a tape cannot outlive its graph.
skip_code(attention_in_graph.__code__)
_outside_graph: Callable[..., Result] = torch.compiler.disable(attention)  # type: ignore[no-untyped-call]


def _apply(
    function: Callable[..., Any], q: Tensor, k: Tensor, dtypes: tuple[torch.dtype, ...]
) -> _Applied:
    arguments = deferred.arguments(q, k, dtypes)

    def call() -> Any:
        with deferred.IndexWithoutValues(arguments[0]):
            return function(*arguments)

    # Dynamo counts entering a mode as a side effect, and would refuse it inside a checkpoint.
    return arguments[0], _disable_side_effect_safety_checks_for_current_subtracer(call)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    given: dict[str, Any],
    mask: _Applied | Tensor | None,
    score: _Applied | None,
    deterministic: bool,
    precise: bool,
) -> Any:
    if deferred.is_inferring_shapes():
        # The results require a gradient if any of these does.
        inputs = (k, v, *given.values(), *(score or ()))
        total = sum((x.float().sum() for x in inputs if isinstance(x, Tensor)), q.float().sum())
        return tuple(result.copy_(total) for result in empty_results(q, k, v))
    functions = [deferred.function(*x) if isinstance(x, tuple) else x for x in (mask, score)]
    variant, captures, _ = trace_graph(Call(q, k, v, functions[0], functions[1], given))
    variant = variant.precise if precise else variant
    return attend(variant, (q, k, v, *given.values(), *captures), deterministic, return_lse=True)
