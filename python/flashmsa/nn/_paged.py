"""A cache whose sequences take pages from one pool."""

import operator
from collections.abc import Sequence

import torch
from torch import Tensor

from .._append import packed_counts
from .._attention import Result, ScoreFunction
from .._checks import INDEX_DTYPES, integer
from .._dispatch import between_graphs
from ..masks import MaskFunction
from ._storage import CAUSAL, Device, Scale, Storage

Integers = Sequence[int] | Tensor


class PagedCache:
    """The keys and values of one layer, for sequences numbered from 0 that share a pool of pages.

    Args:
        sequences: The most sequences that it holds at once.
        kv_heads: The heads of keys and values.
        dim: The dim of a key, and of a value unless `value_dim` is given.
        pages: The size of the pool.
        page_size: The tokens in a page: a power of two.
        max_length: The most tokens in a sequence. By default, all that the pool holds.
        dtype: That of the queries, or float8_e4m3fn.
        k_scale: For float8_e4m3fn, what keys are divided by: a number, or one for each head.
        v_scale: The same for values.

    Attributes:
        lengths: [sequences] of int32, on the device.
        page_table: [sequences, pages_per_sequence] of int32, with −1 where there is no page.
    """

    @torch.inference_mode(False)  # so that calls outside that mode can update it too
    def __init__(
        self,
        sequences: int,
        kv_heads: int,
        dim: int,
        *,
        pages: int,
        page_size: int = 16,
        max_length: int | None = None,
        value_dim: int | None = None,
        dtype: torch.dtype = torch.bfloat16,
        device: Device = None,
        k_scale: Scale = None,
        v_scale: Scale = None,
    ) -> None:
        sequences, pages = integer("sequences", sequences), integer("pages", pages, least=1)
        self.page_size = integer("page_size", page_size, least=1)
        if self.page_size.bit_count() != 1:
            raise ValueError(f"page_size is {page_size}; make it a power of two")
        longest = pages * self.page_size if max_length is None else max_length
        self.max_length = integer("max_length", longest, least=1)
        shape = pages, kv_heads, self.page_size, dim
        self._storage = Storage.allocate(shape, value_dim, dtype, device, (k_scale, v_scale))

        self.lengths = self._storage.keys.new_zeros(sequences, dtype=torch.int32)
        self.page_table = self.lengths.new_full((sequences, self._pages_for(self.max_length)), -1)
        self._room = torch.zeros_like(self.lengths)  # the tokens that a sequence's pages hold

        self._free = list(reversed(range(pages)))
        self._users = [0] * pages
        self._pages: list[list[int]] = [[] for _ in range(sequences)]
        self._known_lengths = [0] * sequences
        self._captured = False  # Once it is, a replay may change `lengths` at any time.

    @property
    def free_pages(self) -> int:
        return len(self._free)

    @property
    def nbytes(self) -> int:
        """The size of the pool."""
        return self._storage.nbytes

    @between_graphs
    def attend(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        *,
        sequences: Integers | None = None,
        cu_seqlens: Integers | None = None,
        mask: MaskFunction | None = CAUSAL,
        score_mod: ScoreFunction | None = None,
        scale: float | None = None,
        sinks: Tensor | None = None,
        return_lse: bool = False,
    ) -> Result:
        """Appends the new tokens, and attends from them to all that their sequences hold.

        It takes the pages that it needs, except while a CUDA graph captures it: `reserve` those
        of all the replays first.

        Args:
            q: [batch, q_heads, tokens, dim], or with `cu_seqlens` [1, q_heads, total, dim].
            k: The keys of the same tokens.
            v: Their values.
            sequences: The sequence of each member of the batch. By default all, in order.
            cu_seqlens: Where each member starts among packed tokens, and where the last ends.

        The other arguments and the result are those of `flashmsa.attention`.
        """
        if sequences is not None:
            _check_integers("sequences", sequences)
        batch = len(self._pages if sequences is None else sequences)
        if cu_seqlens is not None and len(_check_integers("cu_seqlens", cu_seqlens)) != batch + 1:
            raise ValueError(
                f"cu_seqlens has {len(cu_seqlens)} entries; give {batch + 1} for {batch} sequences"
            )
        self._storage.check_step(q, k, v, batch if cu_seqlens is None else 1, mask)

        if self._storage.is_capturing():
            self._captured, added, held, width = True, {}, {}, None
        else:
            added = self._count_tokens(sequences, cu_seqlens, q.shape[2])
            held = {s: len(self._pages[s]) for s in added}
            self._reserve(added)
            width = max([1, *(len(self._pages[s]) for s in added)])

        rows = slice(None) if sequences is None else self._on_device(sequences)
        packing = None if cu_seqlens is None else self._on_device(cu_seqlens)
        starts, table = self.lengths[rows], self.page_table[rows, :width]
        ends = starts + (q.shape[2] if packing is None else packing.diff())
        try:
            self._storage.append(k, v, starts, cu_seqlens=packing, page_table=table)
            result = self._storage.attend(
                q,
                mask=mask,
                score_mod=score_mod,
                scale=scale,
                sinks=sinks,
                return_lse=return_lse,
                q_offset=starts,
                cu_seqlens_q=packing,
                page_table=table,
                kv_lengths=ends.minimum(self._room[rows]) if self._captured else ends,
            )
        except BaseException:
            for s in reversed(held):
                self._release(s, held[s])
            raise
        self.lengths[rows] = ends
        for s, count in added.items():
            self._known_lengths[s] += count
        return result

    def reserve(self, sequence: int, tokens: int) -> None:
        """Takes pages for `tokens` more than the sequence has, or raises `MemoryError`."""
        self._reserve({self._number(sequence): integer("tokens", tokens)})

    def free(self, sequence: int) -> None:
        """Empties the sequence. The pages that no other one shares return to the pool."""
        s = self._number(sequence)
        self._release(s, 0)
        self.lengths[s] = self._known_lengths[s] = 0

    def fork(self, source: int, target: int, length: int | None = None) -> None:
        """Starts the empty sequence `target` with the tokens of `source`, or its first `length`.

        They share the full pages, which are never written again. A partly filled one is copied.
        """
        source, target = self._number(source), self._number(target)
        lengths = self._read_lengths([source])
        if self._pages[target]:
            raise ValueError(f"sequence {target} is in use; free it before forking into it")
        length = (
            lengths[source] if length is None else integer("length", length, 0, lengths[source])
        )
        full, rest = divmod(length, self.page_size)
        pages = self._pages[source][:full]
        if rest:
            pages += self._take(1)
            self._storage.copy_page(self._pages[source][full], pages[-1])
        self._give(target, pages)
        self.lengths[target] = self._known_lengths[target] = length

    def _count_tokens(
        self, sequences: Integers | None, cu_seqlens: Integers | None, tokens: int
    ) -> dict[int, int]:
        numbers = range(len(self._pages)) if sequences is None else _to_list(sequences)
        if cu_seqlens is None:
            counts = [tokens] * len(numbers)
        else:
            counts = packed_counts(_to_list(cu_seqlens), tokens)
        added = dict(zip(map(self._number, numbers), counts, strict=True))
        if len(added) != len(numbers):
            raise ValueError("sequences names a sequence twice; join its tokens")
        return added

    def _reserve(self, added: dict[int, int]) -> None:
        """All or nothing."""
        lengths, needed = self._read_lengths(list(added)), {}
        for s, count in added.items():
            end = lengths[s] + count
            if end > self.max_length:
                raise ValueError(
                    f"sequence {s} would have {end} tokens, and max_length is {self.max_length}"
                )
            needed[s] = max(self._pages_for(end) - len(self._pages[s]), 0)
        pages = self._take(sum(needed.values()))
        for s, count in needed.items():
            self._give(s, pages[:count])
            del pages[:count]

    def _take(self, count: int) -> list[int]:
        if count > len(self._free):
            raise MemoryError(
                f"the pool is exhausted: this needs {count} more pages, and {len(self._free)} of "
                f"{len(self._users)} are free; free a sequence, or make the pool larger"
            )
        return [self._free.pop() for _ in range(count)]

    def _give(self, s: int, pages: list[int]) -> None:
        if not pages:
            return
        for page in pages:
            self._users[page] += 1
        before, after = len(self._pages[s]), len(self._pages[s]) + len(pages)
        self._pages[s] += pages
        self.page_table[s, before:after] = self._on_device(pages)
        self._room[s] = after * self.page_size

    def _release(self, s: int, kept: int) -> None:
        for page in reversed(self._pages[s][kept:]):
            self._users[page] -= 1
            if self._users[page] == 0:
                self._free.append(page)
        del self._pages[s][kept:]
        self.page_table[s, kept:] = -1
        self._room[s] = kept * self.page_size

    def _read_lengths(self, used: list[int]) -> list[int]:
        if self._captured:
            self._known_lengths = self.lengths.tolist()
            for s in used:
                length, room = self._known_lengths[s], len(self._pages[s]) * self.page_size
                if length > room:
                    raise RuntimeError(
                        f"replays of a CUDA graph took sequence {s} to {length} tokens, and those "
                        f"past the {room} reserved were dropped; free it"
                    )
        return self._known_lengths

    def _on_device(self, numbers: Integers) -> Tensor:
        device = self.lengths.device
        if isinstance(numbers, Tensor) and numbers.device == device:
            return numbers.int()
        if self._storage.is_capturing():
            raise ValueError(f"a CUDA graph needs sequences and cu_seqlens as tensors on {device}")
        return torch.tensor(_to_list(numbers), dtype=torch.int32, device="cpu").to(
            device, non_blocking=True
        )

    def _number(self, sequence: int) -> int:
        return integer("the sequence", sequence, 0, len(self._pages) - 1)

    def _pages_for(self, tokens: int) -> int:
        return -(-tokens // self.page_size)


def _check_integers(name: str, numbers: Integers) -> Integers:
    if isinstance(numbers, Tensor):
        valid = numbers.ndim == 1 and numbers.dtype in INDEX_DTYPES
    else:
        valid = isinstance(numbers, Sequence)
    if not valid:
        raise TypeError(f"{name} must be a list of integers, or an int32 or int64 tensor of rank 1")
    return numbers


def _to_list(numbers: Integers) -> list[int]:
    return numbers.tolist() if isinstance(numbers, Tensor) else list(map(operator.index, numbers))
