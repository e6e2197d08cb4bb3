"""The functions of the flash-attn 2 package, with its layouts and conventions.

Lengths come before heads. `causal`, `window_size` and `alibi_slopes` put the last query of each
sequence on its last key.
"""

import torch
from torch import Tensor

from . import masks
from ._append import append
from ._attention import Options, attention
from ._checks import INDEX_DTYPES, check_device, check_tensor
from ._modifiers import alibi, capped, chain
from ._operands import check_operands
from ._rotary import check_angles, rotate

__all__ = ["flash_attn_func", "flash_attn_varlen_func", "flash_attn_with_kvcache"]

_UNLIMITED = 2**31 - 1
_DENSE = ("batch", "length", "heads", "dim")
_PACKED = ("total", "heads", "dim")
_PAGED = ("pages", "page_size", "heads", "dim")


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Tensor | tuple[Tensor, Tensor, Tensor]:
    """Attention over tensors of [batch, length, heads, dim]. k and v may have fewer heads.

    Args:
        window_size: How many keys a query sees to its left and its right. −1 is no limit.
        softcap: If above 0, scores become softcap · tanh(score / softcap).
        alibi_slopes: [heads] or [batch, heads]. Scores then lose slope · distance.
        return_attn_probs: Returns the output, the log-sum-exp of [batch, heads, q_length], and an
            empty tensor, as flash-attn does without dropout. With dropout it is not supported.
    """
    q, k, v = _heads_first("q", q), _heads_first("k", k), _heads_first("v", v)
    options = _options(q, q.shape[0], softmax_scale, causal, window_size, softcap, alibi_slopes)
    options |= _training_options(dropout_p, deterministic, return_attn_probs)
    if not return_attn_probs:
        return attention(q, k, v, **options).transpose(1, 2)
    out, lse = attention(q, k, v, return_lse=True, **options)
    return out.transpose(1, 2), lse, out.new_empty(0)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Tensor | tuple[Tensor, Tensor, Tensor]:
    """`flash_attn_func` over packed tensors of [total, heads, dim]. Its lse is [heads, total].

    Args:
        cu_seqlens_q: [sequences + 1]: where each sequence starts in q.
        cu_seqlens_k: The same for k and v.
        max_seqlen_q: A bound on the lengths. No result depends on it, and the CPU checks it.
        max_seqlen_k: The same for k and v.
        block_table: [sequences, pages]: each sequence's pages in a k and v of
            [pool, page_size, heads, dim]. It has no backward pass.
    """
    q = _heads_first("q", q, _PACKED)
    _check_indices("cu_seqlens_q", cu_seqlens_q, q, None)
    sequences = cu_seqlens_q.shape[0] - 1
    _check_indices("cu_seqlens_k", cu_seqlens_k, q, sequences + 1)
    _check_longest("max_seqlen_q", max_seqlen_q, cu_seqlens_q)
    _check_longest("max_seqlen_k", max_seqlen_k, cu_seqlens_k)
    options = _options(q, sequences, softmax_scale, causal, window_size, softcap, alibi_slopes)
    options |= _training_options(dropout_p, deterministic, return_attn_probs)
    options["cu_seqlens_q"] = cu_seqlens_q
    if block_table is None:
        k, v = _heads_first("k", k, _PACKED), _heads_first("v", v, _PACKED)
        options["cu_seqlens_kv"] = cu_seqlens_k
    else:
        _check_indices("block_table", block_table, q, sequences, rank=2)
        k, v = _heads_first("k", k, _PAGED), _heads_first("v", v, _PAGED)
        k, v, options["page_table"] = _split_pages(k, v, block_table, _page_size(k))
        options["kv_lengths"] = cu_seqlens_k.diff()
    if not return_attn_probs:
        return attention(q, k, v, **options).squeeze(0).transpose(0, 1)
    out, lse = attention(q, k, v, return_lse=True, **options)
    return out.squeeze(0).transpose(0, 1), lse.squeeze(0), out.new_empty(0)


@torch.no_grad()
def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Appends k and v to the caches in place, and attends to the caches. It has no gradient.

    Args:
        q: [batch, q_length, heads, dim], and likewise the new k and v.
        k_cache: [cache_batch, capacity, kv_heads, dim], or with `block_table`
            [pool, page_size, kv_heads, dim]. Likewise v_cache.
        rotary_cos: [positions, rotary_dim / 2], with `rotary_sin`. New key t turns by the angles
            at cache_seqlens + t. So does query t under `causal` or a window, and otherwise every
            query turns by those at cache_seqlens.
        cache_seqlens: A number or [batch]: where each sequence ends before the call, left padding
            included. It is not changed. By default the caches are full.
        cache_batch_idx: [batch]: each sequence's entry in the caches.
        cache_leftpad: [batch]: where each sequence starts in its entry.
        block_table: [batch, pages]. It excludes the two before it.
        rotary_interleaved: Whether pairs are neighbours, or lie rotary_dim / 2 apart.
        num_splits: Only 0, which leaves the choice to flashmsa.
    """
    if num_splits != 0:
        raise NotImplementedError(f"num_splits is {num_splits}; flashmsa chooses, so leave it at 0")
    layout = _DENSE if block_table is None else _PAGED
    given = k_cache, v_cache
    q = _heads_first("q", q)
    k_cache = _heads_first("k_cache", k_cache, layout)
    v_cache = _heads_first("v_cache", v_cache, layout)
    _check_caches(q, k_cache, v_cache)
    batch = q.shape[0]
    options = _options(q, batch, softmax_scale, causal, window_size, softcap, alibi_slopes)

    table = _cache_table(q, block_table, cache_batch_idx, cache_leftpad)
    if table is None and k_cache.shape[0] > batch:
        k_cache, v_cache = k_cache[:batch], v_cache[:batch]
    capacity = k_cache.shape[2] * (1 if table is None else table.shape[1])
    ends = cache_seqlens
    if isinstance(ends, int | torch.SymInt):
        ends = torch.full((batch,), ends, dtype=torch.int32, device=q.device)
    if ends is not None:
        _check_indices("cache_seqlens", ends, q, batch)

    has_angles = rotary_cos is not None or rotary_sin is not None
    if k is not None and v is not None and ends is not None:
        k, v = _heads_first("k", k), _heads_first("v", v)
        if has_angles:
            check_angles(rotary_cos, rotary_sin, q, capacity)
        if rotary_cos is not None and rotary_sin is not None:
            steps = 1 if options["mask"] is None else q.shape[2]
            q = rotate(q, rotary_cos, rotary_sin, ends, steps, rotary_interleaved)
            k = rotate(k, rotary_cos, rotary_sin, ends, k.shape[2], rotary_interleaved)
        if torch.compiler.is_compiling():
            _store(k, given[0], ends, table)
            _store(v, given[1], ends, table)
        else:
            append(k, v, k_cache, v_cache, ends, page_table=table)
        ends = ends + k.shape[2]
    elif k is not None or v is not None or has_angles:
        raise ValueError("to append or to rotate, give all of k, v and cache_seqlens")

    if table is not None and cache_leftpad is not None:
        # In pages of one row the padding is never read. Under a mask, its NaNs would spread.
        k_cache, v_cache, table = _split_pages(k_cache, v_cache, table, 1)
        table = table + cache_leftpad[:, None]
        ends = (capacity if ends is None else ends) - cache_leftpad
    elif table is not None:
        k_cache, v_cache, table = _split_pages(k_cache, v_cache, table, _page_size(k_cache))
    options["page_table"], options["kv_lengths"] = table, ends
    if not return_softmax_lse:
        return attention(q, k_cache, v_cache, **options).transpose(1, 2)
    out, lse = attention(q, k_cache, v_cache, return_lse=True, **options)
    return out.transpose(1, 2), lse


def _heads_first(name: str, x: Tensor, axes: tuple[str, ...] = _DENSE) -> Tensor:
    check_tensor(name, x)
    if x.ndim != len(axes):
        raise ValueError(f"{name} has shape {list(x.shape)}; make it [{', '.join(axes)}]")
    return (x if x.ndim == 4 else x[None]).transpose(1, 2)


def _options(
    q: Tensor,
    sequences: int,
    scale: float | None,
    causal: bool,
    window_size: tuple[int, int],
    softcap: float,
    slopes: Tensor | None,
) -> Options:
    if softcap < 0:
        raise ValueError(f"softcap is {softcap}; make it positive, or 0 for none")
    score_mod = capped(softcap) if softcap > 0 else None
    if slopes is not None:
        heads = q.shape[1]
        if not isinstance(slopes, Tensor) or not slopes.dtype.is_floating_point:
            raise TypeError("alibi_slopes must be a tensor of floats")
        if slopes.shape not in ((heads,), (sequences, heads)) or slopes.device != q.device:
            raise ValueError(
                f"alibi_slopes is {list(slopes.shape)} on {slopes.device}; "
                f"make it [{heads}] or [{sequences}, {heads}] on {q.device}"
            )
        score_mod = chain(score_mod, alibi(slopes if slopes.ndim == 2 else slopes[None]))
    return {"mask": _window(causal, window_size), "score_mod": score_mod, "scale": scale}


def _window(causal: bool, window_size: tuple[int, int]) -> masks.Mask | None:
    if not isinstance(window_size, tuple | list) or len(window_size) != 2:
        raise TypeError(f"window_size must be a pair (left, right), but got {window_size!r}")
    left, right = window_size[0], 0 if causal else window_size[1]
    if left < 0 and right <= 0:
        return masks.causal() if right == 0 else None
    return masks.window(_UNLIMITED if left < 0 else left, _UNLIMITED if right < 0 else right)


def _training_options(dropout_p: float, deterministic: bool, return_attn_probs: bool) -> Options:
    if return_attn_probs and dropout_p > 0:
        raise NotImplementedError(
            "return_attn_probs with dropout asks for the matrix of weights, which is never stored"
        )
    return {"dropout_p": dropout_p, "deterministic": deterministic}


def _check_indices(name: str, x: object, q: Tensor, rows: int | None, rank: int = 1) -> None:
    if not isinstance(x, Tensor) or x.dtype not in INDEX_DTYPES:
        found = x.dtype if isinstance(x, Tensor) else type(x).__name__
        raise TypeError(f"{name} must be a tensor of int32 or int64, but got {found}")
    check_device(name, x, q.device)
    if x.ndim != rank or (rows is not None and x.shape[0] != rows):
        axes = ["sequences + 1" if rows is None else str(rows), "pages"][:rank]
        raise ValueError(f"{name} has shape {list(x.shape)}; make it [{', '.join(axes)}]")


def _check_longest(name: str, bound: int, starts: Tensor) -> None:
    if starts.is_cpu and not torch.compiler.is_compiling() and starts.shape[0] > 1:
        longest = int(starts.diff().max())
        if longest > bound:
            raise ValueError(f"{name} is {bound}, but a sequence has {longest} tokens")


def _check_caches(q: Tensor, keys: Tensor, values: Tensor) -> None:
    """What the attention would find only after the caches had been written."""
    check_operands(q, keys, values)
    heads, dim = keys.shape[1], keys.shape[3]
    if keys.shape[:3] != values.shape[:3] or dim != q.shape[3] or heads == 0 or q.shape[1] % heads:
        shapes = [list(x.transpose(1, 2).shape) for x in (q, keys, values)]
        raise ValueError(
            f"q has shape {shapes[0]}, k_cache {shapes[1]} and v_cache {shapes[2]}; the caches "
            "must agree but for their dim, with heads that divide those of q, and keys of its dim"
        )


def _cache_table(
    q: Tensor, block_table: Tensor | None, entries: Tensor | None, leftpad: Tensor | None
) -> Tensor | None:
    """The page table, in which an entry of a cache without pages counts as one page."""
    batch = q.shape[0]
    if block_table is not None:
        if entries is not None or leftpad is not None:
            raise ValueError("block_table excludes cache_batch_idx and cache_leftpad")
        _check_indices("block_table", block_table, q, batch, rank=2)
        return block_table
    if leftpad is not None:
        _check_indices("cache_leftpad", leftpad, q, batch)
        if leftpad.is_cpu and not torch.compiler.is_compiling() and (leftpad < 0).any():
            raise ValueError(f"cache_leftpad is {leftpad.tolist()}; none may be negative")
    if entries is not None:
        _check_indices("cache_batch_idx", entries, q, batch)
        return entries[:, None]
    if leftpad is None:
        return None
    return torch.arange(batch, dtype=torch.int32, device=q.device)[:, None]


def _store(tokens: Tensor, cache: Tensor, starts: Tensor, table: Tensor | None) -> None:
    """`append` in PyTorch's operators, to the caller's own tensor: a view of it would be copied.

    Where two inputs of a graph are views of one tensor, as caches often are, Inductor corrupts the
    second if a custom operator changes both.
    """
    batch, heads, count, dim = tokens.shape
    if (batch, heads, dim) != (starts.shape[0], cache.shape[2], cache.shape[3]):
        raise ValueError("k and v must have the batch of q, and the heads and dims of the caches")
    rows = starts[:, None] + torch.arange(count, device=starts.device)
    if table is None:
        pages = torch.arange(batch, device=starts.device)[:, None]
    else:
        pages, rows = table.gather(1, rows // cache.shape[1]), rows % cache.shape[1]
    cache[pages, rows] = tokens.transpose(1, 2).to(cache.dtype)


def _page_size(pool: Tensor) -> int:
    """The greatest power of two that divides the size of its pages."""
    size = 1
    while size < pool.shape[2] and pool.shape[2] % (2 * size) == 0:
        size *= 2
    return size


def _split_pages(k: Tensor, v: Tensor, table: Tensor, size: int) -> tuple[Tensor, Tensor, Tensor]:
    """The same keys and values in pages of `size`. They are views if pages follow one another."""
    parts = k.shape[2] // size
    if parts == 1:
        return k, v, table
    k, v = (torch.unflatten(x, 2, (parts, size)).transpose(1, 2).flatten(0, 1) for x in (k, v))
    within = torch.arange(parts, dtype=table.dtype, device=table.device)
    return k, v, torch.add(within, table[:, :, None], alpha=parts).flatten(1)
