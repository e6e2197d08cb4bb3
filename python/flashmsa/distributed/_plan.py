"""Plans: where the shards of a sequence lie, and what a mask needs moved between them."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from typing import Any, Unpack

import torch
from torch import Tensor

from .._attention import Options, find_variant
from .._checks import check_keywords, check_tensor
from .._dispatch import between_graphs
from .._launch import launch
from .._operands import autocast, check_operands
from .._operators import Arguments
from .._variant import Variant
from . import _library, _sources
from ._communicator import Communicator, Group, Traffic, communicator_for, current_stream

BLOCK_SIZE = 128

_NOT_ON_SHARDS = ("page_table", "kv_positions", "q_scale", "k_scale", "v_scale")
_MAX_BLOCK_SIZE = 65536


class Plan:
    """The result of `plan_attention`. It serves any number of calls with its mask and shapes."""

    def __init__(
        self,
        q: Tensor,
        k: Tensor,
        communicator: Communicator,
        planning: Communicator,
        balance: bool,
        block_size: int,
    ) -> None:
        if type(block_size) is not int or not 0 < block_size <= _MAX_BLOCK_SIZE:
            raise ValueError(f"block_size is {block_size!r}; make it from 1 to {_MAX_BLOCK_SIZE}")
        self.communicator, self._planning, self.block_size = communicator, planning, block_size
        self._tables: list[tuple[Tensor, int]] = []
        with current_stream(q.device) as stream:
            self.handle = _library.create(
                "PlanCreate",
                *(communicator.handle, planning.handle, q.shape[2], k.shape[2]),
                *(bool(balance), stream),
            )
        weakref.finalize(self, _library.function("PlanDestroy"), self.handle).atexit = False

    @property
    def summary(self) -> Any:
        """This rank's `own_tiles` and `assigned_tiles`, and the rows that it moves:
        `queries_sent`, `queries_received`, `keys_sent` and `keys_received`."""
        return _library.function("PlanSummary")(self.handle)

    def bind(
        self, q: Tensor, k: Tensor, v: Tensor, options: Mapping[str, Any]
    ) -> tuple[Variant, Arguments]:
        """Traces the call on the whole sequence, and gives its arguments for these shards."""
        summary = self.summary
        wholes = [
            x.new_empty(()).expand(*x.shape[:2], length, x.shape[3])
            for x, length in ((q, summary.queries), (k, summary.keys), (v, summary.keys))
        ]
        variant, arguments = find_variant(
            wholes[0], wholes[1], wholes[2], options.get("mask"), options.get("score_mod"), options
        )
        variant = variant.precise if options.get("precise") else variant
        return variant, (q, k, v, *arguments[3:], self.handle)

    def make(self, variant: Variant, arguments: Arguments) -> None:
        launch(_sources.planning(variant, arguments[0], self.block_size), arguments)
        self._tables = [(x, _version(x)) for x in _tables(variant, arguments)]

    def check_tables(self, variant: Variant, arguments: Arguments) -> None:
        """The compiled function checks the rest of the mask, but cannot wait for a GPU's tables."""
        for (old, version), new in zip(self._tables, _tables(variant, arguments), strict=False):
            if _version(old) != version or (new is not old and not torch.equal(new, old)):
                raise ValueError(
                    "a tensor that the mask reads has changed since the plan was made; plan again"
                )


@between_graphs
def plan_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    group: Group = None,
    planning_group: Group = None,
    balance: bool = True,
    block_size: int = BLOCK_SIZE,
    traffic: Traffic | None = None,
    **options: Unpack[Options],
) -> Plan:
    """Makes the plan that `ring_attention` would, for the same arguments.

    Only the shapes, dtype and device of `q`, `k` and `v` count. This waits for the current stream.
    On a stream of its own and with a `planning_group`, a second group of the same ranks, it does
    not wait for an attention that is running, and may be called from another thread.
    """
    return make_plan(q, k, v, options, group, planning_group, balance, block_size, traffic)[0]


def check_call(
    q: Tensor, k: Tensor, v: Tensor, options: Mapping[str, Any]
) -> tuple[Tensor, Tensor, Tensor]:
    check_keywords(options, Options)
    if torch._C._is_any_autocast_enabled():
        q, k, v = autocast(q, k, v)
    check_operands(q, k, v)
    refused = [name for name in _NOT_ON_SHARDS if options.get(name) is not None]
    if refused or k.dtype.itemsize == 1:
        raise NotImplementedError(f"attention on shards takes no {(*refused, 'float8')[0]}")
    if options.get("precise") and (options.get("dropout_p") or k.dtype == torch.float32):
        raise NotImplementedError(
            "with dropout or float32, precise=True needs whole rows, which on shards no rank sees"
        )
    if (options.get("cu_seqlens_q") is None) != (options.get("cu_seqlens_kv") is None):
        raise ValueError("on shards, give both cu_seqlens_q and cu_seqlens_kv, or neither")
    return q, k, v


def make_plan(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    options: Mapping[str, Any],
    group: Group,
    planning_group: Group,
    balance: bool,
    block_size: int,
    traffic: Traffic | None,
) -> tuple[Plan, Variant, Arguments]:
    check_tensor("q", q)
    ranks = communicator_for(group, q.device)
    planning = ranks if planning_group is None else communicator_for(planning_group, q.device)
    with planning.counting(traffic):
        # The ranks greet each other once in each block.
        with planning.refusing(q.device):
            q, k, v = check_call(q, k, v, options)
            plan = Plan(q, k, ranks, planning, balance, block_size)
        with planning.refusing(q.device):
            variant, arguments = plan.bind(q, k, v, options)
            plan.make(variant, arguments)
    return plan, variant, arguments


def _tables(variant: Variant, arguments: Arguments) -> list[Tensor]:
    read = (arguments[n] for n in _sources.mask_arguments(variant))
    return [x for x in read if isinstance(x, Tensor)]


def _version(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version
