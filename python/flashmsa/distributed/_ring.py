"""`ring_attention` and its gradient."""

from itertools import compress, count
from typing import Any, Unpack

import torch
from torch import Tensor

from .._attention import Options
from .._autograd import for_each_argument, save_arguments, saved_arguments
from .._dispatch import between_graphs
from .._ir import Source
from .._launch import launch
from .._operators import Results, empty_gradients, empty_results, refuse_second_derivative
from .._variant import Variant
from . import _sources
from ._communicator import Group, Traffic
from ._plan import BLOCK_SIZE, Plan, check_call, make_plan


@between_graphs
def ring_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    group: Group = None,
    plan: Plan | None = None,
    balance: bool = True,
    block_size: int = BLOCK_SIZE,
    traffic: Traffic | None = None,
    return_lse: bool = False,
    **options: Unpack[Options],
) -> Any:
    """`flashmsa.attention` on a sequence of which each rank has a contiguous shard.

    Args:
        q: This rank's queries. Shards follow one another in the order of the ranks, and may have
            any lengths.
        k: This rank's keys.
        v: This rank's values.
        group: The default group by default.
        plan: From `plan_attention`. It takes the place of `group`, `balance` and `block_size`, and
            spares the call from waiting for the device.
        balance: Whether queries may move from ranks with many live tiles to those with few.
        block_size: How many rows move together.
        traffic: Gets the bytes of this call added to it, and later those of its backward pass.
        return_lse: Whether to return the log-sum-exp too.
        **options: Those of `flashmsa.attention`, for the whole sequence and the same on all ranks.

    Returns:
        This rank's shard of the output, and if asked for of the log-sum-exp. The gradients of
        `sinks` and of captured tensors are shares, whose sum over the ranks is the whole.
    """
    if plan is None:
        plan, variant, arguments = make_plan(
            q, k, v, options, group, None, balance, block_size, traffic
        )
    elif isinstance(plan, Plan):
        variant, arguments = plan.bind(*check_call(q, k, v, options), options)
        plan.check_tables(variant, arguments)
    else:
        raise TypeError(f"plan must come from plan_attention, but got {type(plan).__name__}")
    settings = plan, variant, options.get("deterministic", False), traffic
    results = _RingAttention.apply(settings, *arguments)  # type: ignore[no-untyped-call]
    return results if return_lse else results[0]


class _RingAttention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, settings: tuple[Plan, Variant, bool, Traffic | None], *arguments: Any
    ) -> Results:
        plan, variant, _, traffic = ctx.settings = settings
        results = empty_results(*arguments, count=variant.saved)
        with plan.communicator.counting(traffic):
            launch(_sources.forward(variant, arguments[0], plan.block_size), arguments + results)
        save_arguments(ctx, arguments, results)
        return results[:2]

    @staticmethod
    def backward(ctx: Any, dout: Tensor, dlse: Tensor) -> tuple[Tensor | None, ...]:
        plan, variant, deterministic, traffic = ctx.settings
        arguments, saved = saved_arguments(ctx)
        if not any(ctx.needs_input_grad[1:3]):
            variant = variant.for_constant_scores
        wrt = variant.wrt(compress(count(3), ctx.needs_input_grad[4:]))
        deterministic = deterministic or torch.are_deterministic_algorithms_enabled()

        # An unused result has a gradient of zeros, since every rank must send the same tensors.
        source = _sources.backward(variant, wrt, deterministic, plan.block_size)
        with plan.communicator.counting(traffic):
            results = _Backward.apply(source, wrt, *arguments, *saved, dout, dlse)  # type: ignore[no-untyped-call]
        return None, *for_each_argument(arguments, wrt, results)


class _Backward(torch.autograd.Function):
    """Under `create_graph` its results have a history, so that their own gradient is refused."""

    @staticmethod
    def forward(ctx: Any, source: Source, wrt: tuple[int, ...], *inputs: Any) -> tuple[Tensor, ...]:
        gradients = tuple(empty_gradients(inputs, wrt))
        launch(source, inputs + gradients)
        return gradients

    backward = staticmethod(refuse_second_derivative)
