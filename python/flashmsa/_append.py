"""`flashmsa.append`: writes new keys and values into a cache."""

import functools
import itertools
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.functional_tensor import FunctionalTensorMode

from . import _ir
from ._checks import INDEX_DTYPES, check_device, check_strided
from ._dispatch import is_intercepted, needs_gradient
from ._ir import Function, Source, Type, Value, names, types
from ._launch import launch
from ._operands import DATA_DTYPES, FP8

ROW_DTYPES = (*DATA_DTYPES, *FP8)

# For each operand, by its name in the dialect too: its dtypes, its ranks and what its axes are.
_OPERANDS = {
    "k": (ROW_DTYPES, (4,), "[sequences, heads, tokens, dim]"),
    "v": (ROW_DTYPES, (4,), "[sequences, heads, tokens, value_dim]"),
    "k_cache": (ROW_DTYPES, (4,), "[sequences or pages, heads, rows, dim]"),
    "v_cache": (ROW_DTYPES, (4,), "[sequences or pages, heads, rows, value_dim]"),
    "starts": (INDEX_DTYPES, (1,), "[sequences]"),
    "counts": (INDEX_DTYPES, (1,), "[sequences]"),
    "cu_seqlens": (INDEX_DTYPES, (1,), "[sequences + 1]"),
    "page_table": (INDEX_DTYPES, (2,), "[sequences, pages_per_sequence]"),
    "k_scale": ((torch.float32,), (0, 1, 2), "[], [heads] or [sequences, heads]"),
    "v_scale": ((torch.float32,), (0, 1, 2), "[], [heads] or [sequences, heads]"),
}
_REQUIRED = ("k", "v", "k_cache", "v_cache", "starts")


def append(
    k: Tensor,
    v: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    starts: Tensor,
    *,
    counts: Tensor | None = None,
    cu_seqlens: Tensor | None = None,
    page_table: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
) -> None:
    """Writes token t of sequence s to position starts[s] + t of the caches, in place.

    On the CPU, a token that has no place raises before anything is written. On a GPU the call does
    not wait to find that out, and drops the token.

    Args:
        k: [sequences, heads, tokens, dim], or with `cu_seqlens` [1, heads, total, dim].
        v: The same, with a dim of its own.
        k_cache: [sequences, heads, capacity, dim], or with `page_table`
            [pages, heads, page_size, dim]. One of float8_e4m3fn saturates.
        v_cache: The same, with the dim of `v`.
        starts: [sequences]: the length of each sequence so far. It is not changed.
        counts: [sequences]: how many of each sequence's tokens are used.
        cu_seqlens: [sequences + 1]: where each sequence starts among packed tokens.
        page_table: [sequences, pages_per_sequence].
        k_scale: float32 of [], [heads] or [sequences, heads]. The cache gets k / k_scale.
        v_scale: The same for `v`.
    """
    operands = (k, v, k_cache, v_cache, starts, counts, cu_seqlens, page_table, k_scale, v_scale)
    if needs_gradient(operands):
        raise NotImplementedError(
            "a cache has no gradient; append under torch.no_grad(), or detach the keys and values"
        )
    if torch.compiler.is_dynamo_compiling() or is_intercepted():
        _operator(*operands)
    else:
        _append(*operands)
        torch.autograd.graph.increment_version((k_cache, v_cache))


def _append(
    k: Tensor,
    v: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    starts: Tensor,
    counts: Tensor | None,
    cu_seqlens: Tensor | None,
    page_table: Tensor | None,
    k_scale: Tensor | None,
    v_scale: Tensor | None,
) -> None:
    operands = (k, v, k_cache, v_cache, starts, counts, cu_seqlens, page_table, k_scale, v_scale)
    given = {
        name: _checked(name, x, k)
        for name, x in zip(_OPERANDS, operands, strict=True)
        if x is not None or name in _REQUIRED
    }
    if counts is not None and cu_seqlens is not None:
        raise ValueError("give counts or cu_seqlens, not both")
    for name, cache in (("k_cache", k_cache), ("v_cache", v_cache)):
        if 0 in cache.stride() and any(
            stride == 0 and size > 1
            for size, stride in zip(cache.shape, cache.stride(), strict=True)
        ):
            raise ValueError(f"{name} is expanded, so its rows share memory; clone it")
    if k.is_cpu:
        _check_room(starts, _count_tokens(k, len(starts), counts, cu_seqlens), k_cache, page_table)
    signature = tuple((name, x.dtype, x.ndim) for name, x in given.items())
    launch(_source(signature, k.shape[3], v.shape[3]), tuple(given.values()))


def _checked(name: str, x: object, k: Tensor) -> Tensor:
    dtypes, ranks, axes = _OPERANDS[name]
    x = check_strided(name, x)
    if x.dtype not in dtypes:
        raise TypeError(f"{name} has dtype {x.dtype}; use {' or '.join(map(str, dtypes))}")
    if x.ndim not in ranks:
        raise ValueError(f"{name} has shape {list(x.shape)}; make it {axes}")
    check_device(name, x, k.device)
    return x


def _count_tokens(
    k: Tensor, sequences: int, counts: Tensor | None, cu_seqlens: Tensor | None
) -> list[int]:
    tokens = k.shape[2]
    if cu_seqlens is not None:
        return packed_counts(cu_seqlens.tolist(), tokens)
    if counts is None:
        return [tokens] * sequences
    for s, count in enumerate(counts.tolist()):
        if not 0 <= count <= tokens:
            raise ValueError(f"counts[{s}] is {count}; make it from 0 to {tokens}, the tokens of k")
    return counts.tolist()


def packed_counts(cu_seqlens: list[int], total: int) -> list[int]:
    """The tokens of each packed sequence."""
    bounds = [0, *cu_seqlens, total]
    if bounds != sorted(bounds):
        raise ValueError(f"cu_seqlens must never fall, and lie from 0 to {total}, the tokens of k")
    return [end - start for start, end in itertools.pairwise(cu_seqlens)]


def _check_room(starts: Tensor, counts: list[int], cache: Tensor, table: Tensor | None) -> None:
    """Looks at what all operands have. The program reports any that differ in sequences."""
    pages, _, rows, _ = cache.shape
    for s, (start, count) in enumerate(zip(starts.tolist(), counts, strict=False)):
        if count == 0:
            continue
        if start < 0:
            raise ValueError(f"starts[{s}] is {start}; make it at least 0")
        end = start + count
        if table is None:
            if end > rows:
                raise ValueError(
                    f"the cache is full: sequence {s} would have {end} tokens, and it holds {rows}"
                )
        elif end > table.shape[1] * rows:
            raise ValueError(
                f"the page table is too short: sequence {s} would have {end} tokens, and it holds "
                f"{table.shape[1]} pages of {rows}"
            )
        elif s < len(table):
            first = start // rows
            for n, page in enumerate(table[s, first : (end - 1) // rows + 1].tolist(), first):
                if not 0 <= page < pages:
                    raise ValueError(
                        f"page_table[{s}, {n}] is {page}, and the pool has {pages} pages; "
                        f"give sequence {s} a page there"
                    )


@functools.cache
def _source(
    signature: tuple[tuple[str, torch.dtype, int], ...], dim: int, value_dim: int
) -> Source:
    function = Function()
    dims = {"k": dim, "k_cache": dim, "v": value_dim, "v_cache": value_dim}
    x = {
        name: function.add_argument(
            Type(dtype, (None, None, None, dims[name]) if name in dims else (None,) * rank)
        )
        for name, dtype, rank in signature
    }
    tokens, caches = [x["k"], x["v"]], [x["k_cache"], x["v_cache"]]
    results = [Value("%keys", caches[0].type), Value("%values", caches[1].type)]
    body = [
        f"{names(results)} = flashmsa.append {names(tokens)} into {names(caches)}",
        *(
            f"    {'at' if name == 'starts' else name}({value.name} : {value.type})"
            for name, value in x.items()
            if name not in dims
        ),
        f"    : {types(tokens)} into {types(caches)}",
    ]
    return _ir.source("append", function.arguments, body, results, updated=caches)


_operator = torch.library.custom_op(
    "flashmsa::append", _append, mutates_args=("k_cache", "v_cache")
)


def _appended(k: Tensor, v: Tensor, k_cache: Tensor, v_cache: Tensor, *rest: Any) -> list[Tensor]:
    copies = _empty_caches(k, v, k_cache, v_cache)
    _append(k, v, copies[0].copy_(k_cache), copies[1].copy_(v_cache), *rest)
    return copies


def _empty_caches(k: Tensor, v: Tensor, *rest: Any) -> list[Tensor]:
    return [torch.empty_like(cache) for cache in rest[:2]]


_copying_operator = torch.library.custom_op(
    "flashmsa::appended",
    _appended,
    mutates_args=(),
    schema=torch.library.infer_schema(_append, mutates_args=()).replace("-> ()", "-> Tensor[]"),
)
_copying_operator.register_fake(_empty_caches)


def _is_found_again(cache: Tensor) -> bool:
    """Whether a compiled graph passes the right memory for a tensor that a custom operator changes.

    Inductor counts offsets from the storage in some places and from the graph's input in others,
    and takes 0 for one that the graph computes. Other back ends count from the storage, which is
    wrong for a view once the graph is run on an input at another offset.
    """
    from torch._inductor.virtualized import NullHandler, V

    if cache._base is not None and isinstance(V.fake_mode, NullHandler):
        return False
    base = cache if cache._base is None else cache._base
    offsets = base.storage_offset(), cache.storage_offset()
    return all(type(offset) is int for offset in offsets) and offsets[0] == 0


@_operator.register_torch_dispatch(FunctionalTensorMode)
def _functionalize(mode: Any, function: Any, types: Any, args: Any, kwargs: Any) -> None:
    caches = args[2:4]
    if all(map(_is_found_again, caches)):
        mode.__torch_dispatch__(function, types, args, kwargs)
        return
    with mode:
        for cache, copy in zip(caches, _copying_operator(*args, **kwargs), strict=True):
            cache.copy_(copy)
