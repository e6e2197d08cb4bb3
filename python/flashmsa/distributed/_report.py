"""What attention on shards would move and compute, found by planning it on threads."""

import dataclasses
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Unpack

import torch

from .._attention import Options
from ._communicator import Communicator, Traffic
from ._plan import BLOCK_SIZE, plan_attention

# Nominal bytes a second for each GPU, in each direction.
LINKS = {"NVLink": 450e9, "InfiniBand": 50e9, "100 Gb Ethernet": 12.5e9}
# The rate that the model assumes for live tiles.
FLOPS = 500e12


class RankReport(NamedTuple):
    """Live tiles before and after balancing, and bytes."""

    own_tiles: int
    assigned_tiles: int
    planning_sent: int
    forward_sent: int
    forward_received: int
    backward_sent: int
    backward_received: int


@dataclasses.dataclass(frozen=True)
class Report:
    """The result of `report`. Printing it gives a summary."""

    ranks: tuple[RankReport, ...]
    # What all ranks send in the forward pass of a ring that passes every key to every rank.
    full_ring_bytes: int
    # Of a forward and a backward pass.
    flops_per_tile: float

    @property
    def imbalance(self) -> float:
        """The busiest rank's live tiles over the mean."""
        return _over_mean([rank.assigned_tiles for rank in self.ranks])

    @property
    def imbalance_before(self) -> float:
        return _over_mean([rank.own_tiles for rank in self.ranks])

    @property
    def share_of_full_ring(self) -> float:
        """Of planning and the forward pass."""
        sent = sum(rank.planning_sent + rank.forward_sent for rank in self.ranks)
        return sent / self.full_ring_bytes if self.full_ring_bytes else 0.0

    def modelled_seconds(self, bandwidth: float, flops: float = FLOPS) -> tuple[float, float]:
        """A model of the slowest rank's two passes, with all transfers hidden and with none."""
        times = [
            (
                rank.assigned_tiles * self.flops_per_tile / flops,
                max(rank.forward_sent, rank.forward_received) / bandwidth
                + max(rank.backward_sent, rank.backward_received) / bandwidth,
            )
            for rank in self.ranks
        ]
        return max(map(max, times)), max(map(sum, times))

    def __str__(self) -> str:
        most = [max(column) / 1e6 for column in zip(*self.ranks, strict=True)]
        lines = [
            f"{len(self.ranks)} ranks; the busiest has {self.imbalance:.3f} times the mean of "
            f"live tiles, and {self.imbalance_before:.3f} before balancing",
            f"the forward pass sends {self.share_of_full_ring:.2%} of a full ring",
            f"most MB that a rank sends: planning {most[2]:.3f}, forward {most[3]:.1f}, "
            f"backward {most[5]:.1f}",
            f"step time from a model ({FLOPS / 1e12:.0f} TFLOP/s, no latency), not measured:",
        ]
        for link, bandwidth in LINKS.items():
            least, greatest = self.modelled_seconds(bandwidth)
            lines.append(f"  {link}: {least * 1e3:.2f} to {greatest * 1e3:.2f} ms")
        return "\n".join(lines)


def report(
    lengths: Sequence[int],
    *,
    batch: int = 1,
    heads: int = 32,
    kv_heads: int = 8,
    dim: int = 128,
    dtype: torch.dtype = torch.bfloat16,
    balance: bool = True,
    block_size: int = BLOCK_SIZE,
    **options: Unpack[Options],
) -> Report:
    """Plans `ring_attention` for shards of `lengths`, with a thread for each rank.

    It runs the code that a cluster would, on the CPU, and needs no memory for queries and keys.
    """
    groups = Communicator.for_threads(len(lengths))
    query_row, key_row = batch * heads * dim, 2 * batch * kv_heads * dim
    statistic, size = 4 * batch * heads, dtype.itemsize
    output_size = 4 if options.get("precise") else size

    def plan(group: Communicator, length: int) -> tuple[Any, Traffic]:
        q, k = (
            torch.empty((), dtype=dtype).expand(batch, n, length, dim) for n in (heads, kv_heads)
        )
        traffic = Traffic()
        made = plan_attention(
            q, k, k, group=group, balance=balance, block_size=block_size, traffic=traffic, **options
        )
        return made.summary, traffic

    def forward(queries_out: int, queries_back: int, keys_out: int, _: int) -> int:
        out = (queries_out * query_row + keys_out * key_row) * size
        return out + queries_back * (4 * query_row + statistic)

    def backward(queries_out: int, queries_back: int, keys_out: int, keys_back: int) -> int:
        query = query_row * (2 * size + output_size) + 2 * statistic
        out = queries_out * query + keys_out * key_row * size
        return out + 4 * (queries_back * query_row + keys_back * key_row)

    with ThreadPoolExecutor(len(groups)) as pool:
        plans = list(pool.map(plan, groups, lengths))
    ranks = []
    for x, traffic in plans:
        sent = x.queries_sent, x.queries_received, x.keys_sent, x.keys_received
        received = x.queries_received, x.queries_sent, x.keys_received, x.keys_sent
        counted = [count(*rows) for count in (forward, backward) for rows in (sent, received)]
        ranks.append(RankReport(x.own_tiles, x.assigned_tiles, traffic.bytes_sent, *counted))
    full_ring = (len(lengths) - 1) * sum(lengths) * key_row * size
    return Report(tuple(ranks), full_ring, 3.5 * 4 * block_size**2 * dim)


def _over_mean(counts: Sequence[int]) -> float:
    return max(counts) * len(counts) / sum(counts) if any(counts) else 1.0
