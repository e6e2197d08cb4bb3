"""Checks the values of offsets, lengths and page tables that the host can read without waiting.

Programs clamp them all, so on a GPU a wrong value gives a wrong result but no wild access.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ._parameters import count_sequences, key_capacity


def check_contents(q: Tensor, k: Tensor, given: Mapping[str, Any]) -> None:
    count = count_sequences(q, given)
    for side, capacity in (("q", q.shape[2]), ("kv", key_capacity(k, given))):
        starts, lengths = given.get(f"cu_seqlens_{side}"), given.get(f"{side}_lengths")
        if starts is not None:
            _check_starts(f"cu_seqlens_{side}", starts, capacity)
        if lengths is not None:
            spans = torch.full((count,), capacity) if starts is None else starts.diff()
            is_paged = side == "kv" and "page_table" in given
            _check_lengths(f"{side}_lengths", lengths, spans, is_paged)
    if "page_table" in given:
        _check_pages(given["page_table"], given.get("kv_lengths"), k)


def _first(wrong: Tensor) -> tuple[int, ...] | None:
    return tuple(wrong.nonzero()[0].tolist()) if wrong.any() else None


def _check_starts(name: str, starts: Tensor, total: int) -> None:
    wide = starts.long()
    if at := _first((wide < 0) | (wide > total)):
        raise ValueError(f"{name}{list(at)} is {int(wide[at])}; make it from 0 to the {total} rows")
    if at := _first(wide.diff() < 0):
        before, after = wide[at[0] : at[0] + 2].tolist()
        raise ValueError(f"{name} falls from {before} to {after}; offsets must not decrease")


def _check_lengths(name: str, lengths: Tensor, spans: Tensor, is_paged: bool) -> None:
    if at := _first((lengths < 0) | (lengths > spans)):
        room = "that its row of page_table holds" if is_paged else "that the sequence has room for"
        raise ValueError(
            f"{name}{list(at)} is {int(lengths[at])}; "
            f"make it from 0 to the {int(spans[at])} rows {room}"
        )


def _check_pages(table: Tensor, lengths: Tensor | None, pool: Tensor) -> None:
    pages, _, size, _ = pool.shape
    wrong = (table < 0) | (table >= pages)
    if lengths is not None:
        wrong &= torch.arange(table.shape[1]) * size < lengths[:, None]
    if at := _first(wrong):
        raise ValueError(
            f"page_table{list(at)} is {int(table[at])}, and lies within the sequence's length; "
            f"make it one of the {pages} pages"
        )
