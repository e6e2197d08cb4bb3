"""The gradient of attention. One formula serves the operator and the shorter way around it."""

from collections.abc import Iterable, Sequence
from itertools import compress, count
from typing import Any

import torch
from torch import Tensor

from . import _operators
from ._dispatch import is_intercepted, is_transformed, needs_gradient
from ._operators import Arguments, Packed, Results, pack, unpack
from ._variant import WITH_REMAINDER, Variant


def attend(
    variant: Variant, arguments: Arguments, deterministic: bool, return_lse: bool
) -> Tensor | tuple[Tensor, Tensor]:
    """Runs a variant by the shortest way on which nobody misses the call."""
    recorded = needs_gradient(arguments)
    results: Results
    if is_intercepted():
        keeps = recorded and variant.saved == WITH_REMAINDER
        operator = _operators.remainder_operator if keeps else _operators.forward_operator
        results = operator(*pack(variant, arguments), deterministic)
    elif is_transformed(arguments):
        raise NotImplementedError(
            "flashmsa.attention does not work under the transforms of torch.func; use "
            "torch.autograd for gradients, and the batch axis in place of vmap"
        )
    elif recorded:
        results = _Attention.apply(variant, deterministic, *arguments)  # type: ignore[no-untyped-call]
    elif return_lse:
        results = _operators.forward(variant, arguments)
    else:
        return _operators.forward_without_lse(variant, arguments)
    return (results[0], results[1]) if return_lse else results[0]


def save_arguments(ctx: Any, arguments: Arguments, results: Sequence[Tensor]) -> None:
    """Autograd keeps the tensors, so that it notices a change in place."""
    tensors, ctx.numbers = list(arguments), {}
    for n in range(3, len(arguments)):
        if not isinstance(arguments[n], Tensor):
            tensors[n], ctx.numbers[n] = None, arguments[n]
    ctx.result_count = len(results)
    ctx.save_for_backward(*results, *tensors)


def saved_arguments(ctx: Any) -> tuple[Arguments, Results]:
    saved = ctx.saved_tensors  # A checkpoint gives them out only once.
    results, tensors = saved[: ctx.result_count], saved[ctx.result_count :]
    return tuple(ctx.numbers.get(n, tensor) for n, tensor in enumerate(tensors)), results


def for_each_argument(
    arguments: Arguments, wrt: Sequence[int], results: Sequence[Tensor]
) -> list[Tensor | None]:
    """Puts the results of a backward pass in the places of their arguments."""
    gradients = [*results[:3], *[None] * (len(arguments) - 3)]
    for n, gradient in zip(wrt, results[3:], strict=True):
        gradients[n] = gradient.to(arguments[n])
    return gradients


def _save(
    ctx: Any, variant: Variant, arguments: Arguments, deterministic: bool, results: Sequence[Tensor]
) -> None:
    ctx.variant, ctx.deterministic = variant, deterministic
    save_arguments(ctx, arguments, results)
    ctx.set_materialize_grads(False)


def _gradients(
    ctx: Any, of_scores: bool, needed: Iterable[int], dout: Tensor | None, dlse: Tensor | None
) -> list[Tensor | None]:
    """One for each argument of the variant.

    `of_scores` is whether q or k asks for one, and `needed` lists those after v that do.
    """
    arguments, saved = saved_arguments(ctx)
    out, lse, *remainder = saved
    variant = ctx.variant if of_scores else ctx.variant.for_constant_scores
    wrt = variant.wrt(needed)
    if dout is None:
        dout = out.new_zeros(out.shape[3]).expand_as(out)

    if torch.is_grad_enabled() or is_intercepted():
        inputs = *pack(variant, arguments), out, lse, dout, dlse
        results = _operators.backward_operator(*inputs, list(wrt), ctx.deterministic, *remainder)
    else:
        results = _operators.backward(variant, arguments, saved, dout, dlse, wrt, ctx.deterministic)
    return for_each_argument(arguments, wrt, results)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, variant: Variant, deterministic: bool, *arguments: Any) -> Results:
        results = _operators.forward(variant, arguments, variant.saved)
        _save(ctx, variant, arguments, deterministic, results)
        return results[:2]

    @staticmethod
    def backward(ctx: Any, dout: Tensor | None, dlse: Tensor | None) -> tuple[Tensor | None, ...]:
        needed = compress(count(3), ctx.needs_input_grad[5:])
        return None, None, *_gradients(ctx, any(ctx.needs_input_grad[2:4]), needed, dout, dlse)


def _save_operator(ctx: Any, inputs: tuple[Any, ...], output: Results) -> None:
    packed, deterministic = Packed(*inputs[:-1]), inputs[-1]
    ctx.tables = [n for n, kind in enumerate(packed.kinds, 3) if kind == "t"]
    ctx.mark_non_differentiable(*output[2:])
    _save(ctx, *unpack(packed), deterministic, output)


def _operator_gradients(
    ctx: Any, dout: Tensor | None, dlse: Tensor | None, *_: object
) -> tuple[Any, ...]:
    q, k, _v, tables, *rest = ctx.needs_input_grad
    gradients = _gradients(ctx, q or k, compress(ctx.tables, tables), dout, dlse)
    # PyTorch takes an empty list of numbers for one of tensors, and wants an empty list back.
    nothing: list[Any] = [[] if item == [] else None for item in rest]
    return *gradients[:3], [gradients[n] for n in ctx.tables], *nothing


for _operator in _operators.forward_operator, _operators.remainder_operator:
    _operator.register_autograd(_operator_gradients, setup_context=_save_operator)
