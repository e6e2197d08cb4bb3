"""The two passes of attention, as plain functions and as operators of PyTorch.

The functions take the arguments of a variant in order. An operator's schema wants them sorted by
kind, so `pack` parts them and `unpack` joins them again.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor
from torch._library.custom_ops import CustomOpDef

from . import compiler
from ._contents import check_contents
from ._ir import Source
from ._launch import empty_lse, empty_output, launch
from ._operands import output_dtype
from ._variant import OUTPUT_ALONE, WITH_LSE, WITH_REMAINDER, Variant, parse

Arguments = tuple[Any, ...]
# The output, the log-sum-exp, and perhaps the remainder.
Results = tuple[Tensor, ...]


def forward(variant: Variant, arguments: Arguments, count: int = WITH_LSE) -> Results:
    results = empty_results(*arguments[:3], count=count)
    launch(_forward_source(variant, arguments, count), arguments + results)
    return results


def forward_without_lse(variant: Variant, arguments: Arguments) -> Tensor:
    out = empty_output(arguments[0], arguments[2].shape[3])
    launch(_forward_source(variant, arguments, OUTPUT_ALONE), (*arguments, out))
    return out


def _forward_source(variant: Variant, arguments: Arguments, count: int) -> Source:
    """Sizes and contents are looked at only here, where they are real and need no guard."""
    q = arguments[0]
    if variant.parameters and q.is_cpu:
        check_contents(q, arguments[1], dict(zip(variant.parameters, arguments[3:], strict=False)))
    return variant.forward(count, variant.queries(q, compiler.runs_on_cpu(q)))


def backward(
    variant: Variant,
    arguments: Arguments,
    saved: Results,
    dout: Tensor,
    dlse: Tensor | None,
    wrt: tuple[int, ...],
    deterministic: bool,
) -> list[Tensor]:
    """dq, dk and dv, then a float32 gradient for each argument that `wrt` lists."""
    deterministic = deterministic or torch.are_deterministic_algorithms_enabled()
    source = variant.backward(len(saved), dlse is not None, wrt, deterministic)
    inputs = (*saved, dout) if dlse is None else (*saved, dout, dlse)
    gradients = empty_gradients(arguments, wrt)
    launch(source, (*arguments, *inputs, *gradients))
    return gradients


def empty_results(q: Tensor, k: Tensor, v: Tensor, *rest: object, count: int = WITH_LSE) -> Results:
    out, lse = empty_output(q, v.shape[3]), empty_lse(q)
    if count == WITH_REMAINDER:
        return out, lse, torch.empty_like(out, dtype=torch.bfloat16)
    return out, lse


def empty_gradients(arguments: Arguments, wrt: Sequence[int]) -> list[Tensor]:
    gradients = [torch.empty_like(operand) for operand in arguments[:3]]
    device = arguments[0].device
    gradients += [torch.empty_like(arguments[n], dtype=torch.float32, device=device) for n in wrt]
    return gradients


class Packed(NamedTuple):
    """The first arguments of each operator."""

    q: Tensor
    k: Tensor
    v: Tensor
    tables: list[Tensor]
    ints: list[int]
    floats: list[float]
    kinds: str  # t, i or f for each argument after v
    variant: str


def pack(variant: Variant, arguments: Arguments) -> Packed:
    q, k, v, *rest = arguments
    groups: dict[str, list[Any]] = {"t": [], "i": [], "f": []}
    kinds = ""
    for x in rest:
        kinds += "t" if isinstance(x, Tensor) else "i" if isinstance(x, int | torch.SymInt) else "f"
        groups[kinds[-1]].append(x)
    return Packed(q, k, v, groups["t"], groups["i"], groups["f"], kinds, variant.text)


def unpack(packed: Packed) -> tuple[Variant, Arguments]:
    """Checks what a program takes on trust: the dtype and the device of each tensor."""
    groups = {"t": iter(packed.tables), "i": iter(packed.ints), "f": iter(packed.floats)}
    arguments = (*packed[:3], *(next(groups[kind]) for kind in packed.kinds))
    variant = parse(packed.variant)
    for argument, (name, type) in zip(arguments, variant.arguments, strict=True):
        if isinstance(argument, Tensor):
            device = torch.device("cpu") if type.shape is None else packed.q.device
            _check(name, argument, type.dtype, device)
        elif type.shape is not None:
            raise TypeError(f"{name} must be a tensor, but got a number")
    return variant, arguments


def _check(name: str, tensor: Tensor, dtype: torch.dtype, device: torch.device) -> None:
    if tensor.dtype != dtype or tensor.device != device:
        raise TypeError(
            f"{name} must be {dtype} on {device}, but is {tensor.dtype} on {tensor.device}"
        )


def _define_forward(name: str, count: int) -> CustomOpDef:
    """An operator that gives so many results. Only its gradient reads `deterministic`."""
    schema = (
        "(Tensor q, Tensor k, Tensor v, Tensor[] tables, SymInt[] ints, float[] floats, str kinds, "
        f"str variant, bool deterministic) -> ({', '.join(['Tensor'] * count)})"
    )

    @torch.library.custom_op(f"flashmsa::{name}", mutates_args=(), schema=schema)
    def operator(*inputs: Any) -> Results:
        return forward(*unpack(Packed(*inputs[:-1])), count)

    operator.register_fake(partial(empty_results, count=count))
    return operator


forward_operator = _define_forward("attention", WITH_LSE)
remainder_operator = _define_forward("attention_with_remainder", WITH_REMAINDER)


@torch.library.custom_op("flashmsa::attention_backward", mutates_args=())
def backward_operator(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    tables: list[Tensor],
    ints: list[int],
    floats: list[float],
    kinds: str,
    variant: str,
    out: Tensor,
    lse: Tensor,
    dout: Tensor,
    dlse: Tensor | None,
    wrt: list[int],
    deterministic: bool,
    remainder: Tensor | None = None,
) -> list[Tensor]:
    for name, tensor in (("out", out), ("dout", dout)):
        _check(name, tensor, output_dtype(q.dtype), q.device)
    if remainder is not None:
        _check("remainder", remainder, torch.bfloat16, q.device)
    for name, row in (("lse", lse), ("dlse", dlse)):
        if row is not None:
            _check(name, row, torch.float32, q.device)
    call = unpack(Packed(q, k, v, tables, ints, floats, kinds, variant))
    saved = (out, lse) if remainder is None else (out, lse, remainder)
    return backward(*call, saved, dout, dlse, tuple(wrt), deterministic)


def _fake_backward(*inputs: Any) -> list[Tensor]:
    count = len(Packed._fields)
    _out, _lse, _dout, _dlse, wrt, *_ = inputs[count:]
    return empty_gradients(unpack(Packed(*inputs[:count]))[1], wrt)


def refuse_second_derivative(ctx: Any, *gradients: Any) -> NoReturn:
    raise NotImplementedError(
        "flashmsa.attention has no second derivative; detach its gradients, or compute them "
        "without create_graph=True"
    )


backward_operator.register_fake(_fake_backward)
backward_operator.register_autograd(refuse_second_derivative)
