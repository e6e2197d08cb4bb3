"""Common masks, to be joined with `&`, `|` and `~`.

Named masks put the last query on the last key. Below, `j` is the position of a key, and `p` is
that of a query plus kv_offset + kv_length − q_length. With a `q_offset`, `p` is the query's own.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import SupportsIndex

import torch
from torch import Tensor

from ._checks import INDEX_DTYPES, as_integer, check_mask_function, check_tensor
from ._trace.named import begin_aligned, end_aligned, named_mask, on_each_call, read_clamped

__all__ = [
    "Mask",
    "MaskFunction",
    "blocks",
    "causal",
    "dilated",
    "documents",
    "global_tokens",
    "per_document",
    "prefix",
    "random_blocks",
    "selected",
    "strided",
    "window",
]

MaskFunction = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]

_INTEGER_DTYPES = (torch.int8, torch.int16, torch.int32, torch.int64)


class Mask:
    """A mask that can be joined with other masks and with plain mask functions."""

    def __call__(self, b: Tensor, h: Tensor, q_idx: Tensor, kv_idx: Tensor) -> Tensor:
        """Applies the mask from inside another mask or score function."""
        raise NotImplementedError

    def __and__(self, other: MaskFunction) -> Mask:
        return _Both(self, other) if callable(other) else NotImplemented

    def __or__(self, other: MaskFunction) -> Mask:
        return _Either(self, other) if callable(other) else NotImplemented

    def __rand__(self, other: MaskFunction) -> Mask:
        return _Both(other, self) if callable(other) else NotImplemented

    def __ror__(self, other: MaskFunction) -> Mask:
        return _Either(other, self) if callable(other) else NotImplemented

    def __invert__(self) -> Mask:
        return _Not(self)

    def __bool__(self) -> bool:
        if not torch.compiler.is_dynamo_compiling() and torch._guards.CompileContext.try_get():
            return True  # Dynamo itself asks this of whatever it is about to call.
        raise TypeError("a mask has no truth value; join masks with &, | and ~")


def causal() -> Mask:
    """j ≤ p."""
    return _Named("causal")


def window(left: int, right: int = 0) -> Mask:
    """p − left ≤ j ≤ p + right, which is left + 1 + right keys."""
    return _Named("window", (_extent("left", left), _extent("right", right)))


def global_tokens(tokens: int | Iterable[int] | Tensor) -> Mask:
    """Tokens that see all and are seen by all: the first `tokens`, or those at these positions."""
    if isinstance(tokens, Tensor) and tokens.ndim:
        return _Named("global_tokens_at", table=_table("tokens", tokens, _INTEGER_DTYPES, (1,)))
    if isinstance(tokens, Iterable) and not isinstance(tokens, Tensor):
        return _GlobalTokensAt(frozenset(_extent("position", n)[1] for n in tokens))
    return _Named("global_tokens", (("first", _extent("tokens", tokens)[1]),))


def prefix(length: int) -> Mask:
    """Causal, after a prefix that every query sees: j ≤ p or j < length."""
    return _Named("prefix", (_extent("length", length),))


def documents(ids: Tensor) -> Mask:
    """ids[p] = ids[j], for integer `ids` of shape [kv_length] or [batch, kv_length]."""
    return _Named("documents", table=_table("ids", ids, _INTEGER_DTYPES, (1, 2)))


def dilated(step: int, left: int) -> Mask:
    """Every `step`-th key, back to a distance of `left`."""
    return _Named("dilated", (_extent("step", step, least=1), _extent("left", left)))


def strided(step: int) -> Mask:
    """The last `step` keys, and every `step`-th key before them."""
    return _Named("strided", (_extent("step", step, least=1),))


def blocks(table: Tensor, size: int) -> Mask:
    """table[p // size, j // size]. Axes for the head, or the batch and the head, may come first."""
    checked = _table("table", table, (torch.bool,), (2, 3, 4))
    return _Named("blocks", (_extent("size", size, least=1),), checked)


def selected(lists: Tensor, size: int, query_size: int = 1) -> Mask:
    """j // size is in the list of the query, or of its block of `query_size`.

    `lists` is [batch, heads, query blocks, any], with rows as the queries are stored. Its heads
    divide the query's. A list is a set: order and repeats do not matter, and an entry that names
    no block, such as −1, selects nothing.
    """
    parameters = (
        _extent("size", size, least=1),
        ("queries", _extent("query_size", query_size, 1)[1]),
    )
    return _Named("selected", parameters, _table("lists", lists, INDEX_DTYPES, (4,)))


def random_blocks(size: int, count: int, seed: int) -> Mask:
    """Each block of `size` queries sees `count` blocks of keys, chosen by a hash of `seed`."""
    parameters = _extent("size", size, least=1), _extent("count", count), _extent("seed", seed)
    return _Named("random_blocks", parameters)


def per_document(mask: MaskFunction, ids: Tensor) -> Mask:
    """Keeps attention within documents, and applies `mask` at positions counted from their starts.

    A document is a run of equal `ids`, which have shape [kv_length] or [batch, kv_length].
    """
    check_mask_function(mask)
    return _PerDocument(mask, _table("ids", ids, _INTEGER_DTYPES, (1, 2)))


def _extent(name: str, value: SupportsIndex, least: int = 0) -> tuple[str, int]:
    number = value if type(value) is int else as_integer(name, value)  # Dynamo would pin it
    if not least <= number < 2**63:
        raise ValueError(f"{name} is {number}; make it at least {least} and below 2**63")
    return name, number


def _table(
    name: str, table: Tensor, dtypes: tuple[torch.dtype, ...], ranks: tuple[int, ...]
) -> Tensor:
    check_tensor(name, table)
    if table.dtype not in dtypes:
        raise TypeError(f"{name} has dtype {table.dtype}; use {' or '.join(map(str, dtypes))}")
    if table.ndim not in ranks:
        raise ValueError(f"{name} has {table.ndim} axes; give it {' or '.join(map(str, ranks))}")
    return table


@dataclasses.dataclass(eq=False)
class _Named(Mask):
    op: str
    parameters: tuple[tuple[str, int], ...] = ()
    table: Tensor | None = None

    def __call__(self, b: Tensor, h: Tensor, q_idx: Tensor, kv_idx: Tensor) -> Tensor:
        return named_mask(self.op, q_idx, kv_idx, self.table, **dict(self.parameters))


@dataclasses.dataclass(eq=False)
class _GlobalTokensAt(Mask):
    positions: frozenset[int]

    def __call__(self, b: Tensor, h: Tensor, q_idx: Tensor, kv_idx: Tensor) -> Tensor:
        table = on_each_call(_position_table, self.positions, kv_idx)
        return named_mask("global_tokens_at", q_idx, kv_idx, table)


def _position_table(positions: frozenset[int], device: torch.device) -> Tensor:
    if torch.compiler.is_dynamo_compiling():  # Its graph keeps the constant.
        return torch.tensor(sorted(positions), dtype=torch.int64, device=device)
    return _kept_position_table(positions, device)


@functools.cache  # A captured CUDA graph may read the table at any later time.
def _kept_position_table(positions: frozenset[int], device: torch.device) -> Tensor:
    with torch.inference_mode(False):  # A later call may have to save it for its backward pass.
        return torch.tensor(sorted(positions), dtype=torch.int64, device=device)


@dataclasses.dataclass(eq=False)
class _Both(Mask):
    left: MaskFunction
    right: MaskFunction

    def __call__(self, b: Tensor, h: Tensor, q_idx: Tensor, kv_idx: Tensor) -> Tensor:
        return self.left(b, h, q_idx, kv_idx) & self.right(b, h, q_idx, kv_idx)


@dataclasses.dataclass(eq=False)
class _Either(Mask):
    left: MaskFunction
    right: MaskFunction

    def __call__(self, b: Tensor, h: Tensor, q_idx: Tensor, kv_idx: Tensor) -> Tensor:
        return self.left(b, h, q_idx, kv_idx) | self.right(b, h, q_idx, kv_idx)


@dataclasses.dataclass(eq=False)
class _Not(Mask):
    mask: MaskFunction

    def __call__(self, b: Tensor, h: Tensor, q_idx: Tensor, kv_idx: Tensor) -> Tensor:
        return ~self.mask(b, h, q_idx, kv_idx)


@dataclasses.dataclass(eq=False)
class _PerDocument(Mask):
    mask: MaskFunction
    ids: Tensor

    def __call__(self, b: Tensor, h: Tensor, q_idx: Tensor, kv_idx: Tensor) -> Tensor:
        starts = on_each_call(_document_starts, self.ids, kv_idx)
        batch = [b] if starts.ndim == 2 else []
        position = begin_aligned(q_idx)
        q_start = read_clamped(starts, *batch, position)
        kv_start = read_clamped(starts, *batch, kv_idx)
        inside = self.mask(b, h, position - q_start, kv_idx - kv_start)
        return end_aligned((q_start == kv_start) & inside)


def _document_starts(ids: Tensor, device: torch.device) -> Tensor:
    """For each token, the position at which its run of equal ids begins."""
    run = (ids != ids.roll(1, -1)).cumsum(-1, dtype=torch.int32).contiguous()
    return torch.searchsorted(run, run, out_int32=True)
