"""Finds the variant for one call of `flashmsa.attention`."""

import inspect
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from .._dispatch import is_intercepted
from .._ir import Function, Type
from .._parameters import count_sequences, key_capacity
from .._variant import SCORE, Variant
from ..errors import RetraceWarning, TraceError
from . import scalar
from .array import Array, TableDeviceError, dtype_of, element, of_scalar
from .capture import Capturer
from .clauses import write_parameters
from .context import Trace, current
from .named import read_clamped, without_offset
from .number import NUMBER_TYPES, SYMBOLIC_TYPES
from .replay import Binder, NotReplayableError, Variable
from .tensor import Traced, shielded, unwrap

# The arguments of a region, each with the offset that moves it.
_POSITIONS = {"%b": None, "%h": "head_offset", "%i": "q_offset", "%j": "kv_offset"}
_POSITION_BOUNDS = (0, 2**31 - 1)


class Call(NamedTuple):
    """The arguments of `flashmsa.attention` that the function depends on."""

    q: torch.Tensor
    k: torch.Tensor
    v: torch.Tensor
    mask: Any
    score_mod: Any
    parameters: dict[str, Any]  # the other keywords, where given


class Tracing(NamedTuple):
    variant: Variant
    # The function's arguments after q, k, v and the parameters.
    captures: tuple[Any, ...]
    # From (q, k, mask, score_mod, parameters) of a later call to its captures, if it has a replay.
    bind: Binder | None


def trace_attention(call: Call) -> Tracing:
    """Traces with stand-ins for the captures, or failing that with the real ones.

    The second way is exactly Python, so it alone decides that a function is in error.
    """
    _check_arity("mask", call.mask, "b, h, q_idx, kv_idx")
    _check_arity("score_mod", call.score_mod, "score, b, h, q_idx, kv_idx")
    try:
        return _trace(call, real_numbers=None)
    except TableDeviceError:
        raise
    except Exception as error:
        reason = str(error) if isinstance(error, NotReplayableError) else f"it meets {error!r}"
    # With real captures, a literal cannot be told from a number that will change.
    tracing = _trace(call, real_numbers=NUMBER_TYPES)
    warnings.warn(
        f"the mask or score function is traced again on every call, because {reason}; "
        "move that step out of the function",
        RetraceWarning,
        stacklevel=4,
    )
    return tracing


def trace_graph(call: Call) -> Tracing:
    """Traces functions out of Dynamo's graph.

    While that is compiled, the numbers that can change are symbolic. While it is run, they are not.
    """
    return _trace(call, real_numbers=SYMBOLIC_TYPES if is_intercepted() else NUMBER_TYPES)


def _check_arity(name: str, function: Any, parameters: str) -> None:
    if function is None or (name == "mask" and isinstance(function, torch.Tensor)):
        return
    if not callable(function):
        kinds = "a function, a boolean tensor or a named mask" if name == "mask" else "a function"
        raise TypeError(f"{name} must be {kinds}, but got {type(function).__name__}")
    try:
        inspect.signature(function, follow_wrapped=False).bind(*parameters.split())
    except TypeError as error:
        raise TraceError(f"{name} must take the arguments ({parameters}): {error}") from None
    except ValueError:
        pass  # A compiled function need not declare its parameters.


def _trace(call: Call, real_numbers: tuple[type, ...] | None) -> Tracing:
    """With `real_numbers`, runs on the real captures and passes such numbers at run time."""
    function = Function()
    for operand, model in ((call.q, call.q), (call.k, call.q), (call.v, call.v)):
        function.add_argument(Type(operand.dtype, (None, None, None, int(model.shape[3]))))
    trace = Trace(function, call.q.device, real_numbers or ())
    try:
        return _write(trace, call, with_replay=real_numbers is None)
    finally:
        trace.replay.release()


def _write(trace: Trace, call: Call, with_replay: bool) -> Tracing:
    clauses, weight = write_parameters(trace, call.parameters)
    regions: list[str] = []
    replay = trace.replay
    q, k, mask, score_mod = map(replay.parameter, (call.q, call.k, call.mask, call.score_mod))
    given = replay.parameter(call.parameters)
    capturer = Capturer(replay)
    if with_replay:
        trace.capture = capturer

    def stand_in(variable: Variable) -> Any:
        return capturer(variable) if with_replay else variable.value

    with trace.activated():
        if isinstance(call.mask, torch.Tensor):
            if not replay.decide("{}({}, {}, {}, {})", _broadcasts, mask, q, k, given):
                sizes = _mask_shape(call.q, call.k, call.parameters)
                shape = f"[{', '.join('longest' if n is None else str(n) for n in sizes)}]"
                raise ValueError(
                    f"mask has shape {list(call.mask.shape)}; it must broadcast to {shape}"
                )
            regions += _region("mask", _table_reader(stand_in(mask)))
        elif call.mask is not None:
            regions += _region("mask", stand_in(mask))
        if call.score_mod is not None:
            regions += _region("score", stand_in(score_mod))
    capturer.finish()
    if with_replay and replay.failure:
        raise NotReplayableError(replay.failure)

    variables = list(trace.arguments)
    variant = Variant(
        tuple(trace.function.arguments),
        tuple(trace.function.prologue.lines()),
        tuple(clauses),
        tuple(regions + weight),
        tuple(sorted(trace.score_inputs)),
        tuple(sorted(trace.detached & trace.score_inputs)),
        tuple(call.parameters),
    )
    return Tracing(
        variant,
        tuple(variable.value for variable in variables),
        replay.compile(variables) if with_replay else None,
    )


def _mask_shape(q: torch.Tensor, k: torch.Tensor, given: dict[str, Any]) -> list[int | None]:
    """None stands for the longest of packed sequences, which the host does not know."""
    q_len = None if "cu_seqlens_q" in given else q.shape[2]
    kv_len = None if "cu_seqlens_kv" in given else key_capacity(k, given)
    return [count_sequences(q, given), q.shape[1], q_len, kv_len]


def _broadcasts(
    mask: torch.Tensor, q: torch.Tensor, k: torch.Tensor, given: dict[str, Any]
) -> bool:
    sizes = zip(reversed(mask.shape), reversed(_mask_shape(q, k, given)), strict=False)
    return mask.ndim <= 4 and all(full is None or size in (1, full) for size, full in sizes)


def _table_reader(mask: torch.Tensor) -> Callable[..., torch.Tensor]:
    if mask.dtype != torch.bool:
        raise TypeError(
            f"a mask tensor must be boolean, but got {mask.dtype}; "
            "add a bias with score_mod=lambda s, b, h, i, j: s + bias[b, h, i, j]"
        )
    if "kv_positions" in current().offsets:
        raise ValueError(
            "a mask tensor has a column for each slot, and with kv_positions a mask sees only "
            "positions; pass a function of them"
        )

    def read(*positions: torch.Tensor) -> torch.Tensor:
        """The tensor has the shape of this call, whatever positions its rows stand for."""
        local = map(without_offset, _POSITIONS.values(), positions)
        return read_clamped(mask, *list(local)[4 - mask.ndim :])

    return read


def _region(keyword: str, function: Callable[..., Any]) -> Sequence[str]:
    trace, is_mask = current(), keyword == "mask"
    trace.block, trace.detached = trace.function.new_block(), set()
    scores = [] if is_mask else [scalar.named(SCORE, torch.float32)]
    moved = {"kv_offset" if name == "kv_positions" else name for name in trace.offsets}
    positions = [
        scalar.from_index(name, scalar.limits(torch.int64) if offset in moved else _POSITION_BOUNDS)
        for name, offset in _POSITIONS.items()
    ]
    with shielded():
        returned = function(*(Traced.of(of_scalar(value)) for value in scores + positions))
    result = _mask_result(returned) if is_mask else _result("score_mod", returned, torch.float32)
    if is_mask:
        trace.score_inputs.clear()
    else:
        trace.score_inputs |= trace.block.inputs_of(result.name)
    body = [*trace.block.lines(), f"flashmsa.yield {result.name} : {result.type}"]
    arguments = ", ".join([*(score.name for score in scores), *_POSITIONS])
    return [f"{keyword}({arguments}) {{", *(f"  {line}" for line in body), "}"]


def _mask_result(returned: Any) -> scalar.Scalar:
    result = _result("mask", returned, torch.bool)
    if (dtype := dtype_of(unwrap(returned))) != torch.bool:
        raise TraceError(f"mask must return a boolean, but returned {dtype}; end with a comparison")
    return result


def _result(name: str, returned: Any, dtype: torch.dtype) -> scalar.Scalar:
    operand = unwrap(returned)
    try:
        dtype_of(operand)
    except TraceError:
        raise TraceError(f"{name} must return a tensor, but returned {returned!r}") from None
    shape = operand.shape if isinstance(operand, Array) else ()
    if any(size != 1 for size in shape):
        raise TraceError(
            f"{name} must return one element for a pair, but returned shape {list(shape)}; "
            "index every axis, or reduce with any, all or sum"
        )
    return element(operand, shape, tuple(scalar.constant(0, torch.int64) for _ in shape), dtype)
