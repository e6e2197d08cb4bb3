"""Times attention on shards and the sparse all-reduce: torchrun --nproc-per-node=8 -m bench.cluster

Each figure is that of the rank on which it is greatest. On a GPU, communication is the time in
NCCL's kernels, which includes waiting for other ranks, and attention is that in all others. They
overlap, so they need not add up to the step. On the CPU, communication is the time that a rank
waits for messages, and attention is the rest.
"""

import argparse
import itertools
import os
from collections.abc import Iterator

import torch
import torch.distributed as dist
from torch import Tensor

from flashmsa import distributed, masks

from .plan import MASKS
from .ranks import WAIT, Clock, join

HEADS, GROUP, DIM = 32, 4, 128
SAMPLED_ROWS = 8
TOLERANCE = 2e-2
SELECTIONS: dict[str, dict[str, float]] = {
    "threshold, 1% kept": {"threshold": 2.576},
    "top 1%": {"top_k": 0.01},
    "top 1% of blocks of 64": {"top_k": 0.01, "block_size": 64},
    "all kept": {},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--lengths", type=_count, nargs="*", default=[1024, 4096, 16384], help="of a rank's shard")
    add("--batches", type=_count, nargs="*", default=[1, 8, 64])
    add("--masks", nargs="*", choices=MASKS, default=list(MASKS))
    add("--heads", type=int, choices=[2**n for n in range(8)], default=HEADS)
    add("--most-tokens", type=_count, help="on all ranks together; a larger case gets fewer heads")
    add("--megabytes", type=_count, nargs="*", default=[256], help="of the all-reduce's input")
    add("--runs", type=_count, default=5)
    add("--device", choices=["cuda", "cpu"], default="cuda")
    args = parser.parse_args()
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("there is no GPU; try --device cpu --heads 1 --lengths 1024 --megabytes 16")
    if "RANK" not in os.environ:
        parser.error("start it with torchrun --nproc-per-node=RANKS -m bench.cluster")
    join(args.device)
    clock = Clock(args.device, args.runs)
    for line in itertools.chain(_attention_table(args, clock), _all_reduce_table(args, clock)):
        if dist.get_rank() == 0:
            print(line, flush=True)
    dist.destroy_process_group()


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _fit_heads(heads: int, tokens: int, most_tokens: int) -> int:
    """Halves the heads, as tensor parallelism would, until the case is no larger than allowed."""
    while heads > 1 and tokens > most_tokens:
        heads, most_tokens = heads // 2, most_tokens * 2
    return heads


def operands(batch: int, length: int, heads: int, device: str) -> list[Tensor]:
    """The queries, keys and values, and the output's gradient."""
    kv_heads = max(heads // GROUP, 1)
    return [
        torch.randn(batch, length, count, DIM, dtype=torch.bfloat16, device=device).transpose(1, 2)
        for count in (heads, kv_heads, kv_heads, heads)
    ]


def _attention_table(args: argparse.Namespace, clock: Clock) -> Iterator[str]:
    ranks = dist.get_world_size()
    where = torch.cuda.get_device_name() if clock.device == "cuda" else "CPU"
    yield f"{ranks} ranks, {where}; times in ms\n"
    yield "| mask | shard | batch | heads | planning | attention | communication | step | MB sent |"
    yield "|---" * 9 + "|"
    # A rank holds its own queries, and may hold the keys of all.
    most_tokens = args.most_tokens or 2**17 * min(ranks, 8)
    for name, length, batch in itertools.product(args.masks, args.lengths, args.batches):
        tokens = batch * length * ranks
        if tokens > most_tokens * HEADS // GROUP:  # even with one key head
            yield _row(name, length, batch, "too large", *[""] * 5)
            continue
        heads = _fit_heads(args.heads, tokens, most_tokens)
        torch.manual_seed(dist.get_rank())
        mask = MASKS[name](length * ranks, clock.device)
        figures = _measure_attention(clock, mask, *operands(batch, length, heads, clock.device))
        yield _row(name, length, batch, heads, *figures)


def _measure_attention(clock: Clock, mask: masks.MaskFunction, *data: Tensor) -> list[float]:
    q, k, v = (x.requires_grad_() for x in data[:3])
    make_plan = lambda: distributed.plan_attention(q, k, v, mask=mask)
    plan, traffic = make_plan(), distributed.Traffic()

    def step(traffic: distributed.Traffic | None = None) -> Tensor:
        out = distributed.ring_attention(q, k, v, mask=mask, plan=plan, traffic=traffic)
        torch.autograd.grad(out, (q, k, v), data[3])
        return out

    _check(step(traffic), q, k, v, mask)
    return clock.greatest(clock.wall_ms(make_plan), *clock.times(step), traffic.bytes_sent / 1e6)


@torch.no_grad()
def _check(out: Tensor, q: Tensor, k: Tensor, v: Tensor, mask: masks.MaskFunction) -> None:
    """Compares a few rows of the last sequence's last head with float64."""
    out, q, k, v = (x[-1, -1].contiguous() for x in (out, q, k, v))
    length = len(q)
    keys, values = (x.new_empty(length * dist.get_world_size(), DIM) for x in (k, v))
    dist.all_gather_into_tensor(keys, k)
    dist.all_gather_into_tensor(values, v)
    rows = torch.linspace(0, length - 1, SAMPLED_ROWS, device=q.device).long()
    i, j = rows[:, None] + dist.get_rank() * length, torch.arange(len(keys), device=q.device)
    scores = q[rows].double() @ keys.double().T / DIM**0.5
    exact = scores.masked_fill(~mask(0, 0, i, j), -torch.inf).softmax(1) @ values.double()
    error = ((out[rows] - exact).norm(dim=1) / exact.norm(dim=1)).max()
    if not error <= TOLERANCE:
        raise AssertionError(f"wrong result: a row is off by {error:.3g}")


def _all_reduce_table(args: argparse.Namespace, clock: Clock) -> Iterator[str]:
    yield "\n| all-reduce of f32 | MB | kernels | communication | call | MB sent |"
    yield "|---" * 6 + "|"
    for megabytes in args.megabytes:
        x = torch.randn(megabytes << 18, device=clock.device)
        for name, selection in SELECTIONS.items():
            yield _row(name, megabytes, *_measure_sparse(clock, x, selection))
        yield _row("PyTorch's own", megabytes, *_measure_dense(clock, x))


def _measure_sparse(clock: Clock, x: Tensor, selection: dict[str, float]) -> list[float]:
    traffic = distributed.Traffic()
    total, residual = distributed.sparse_all_reduce(x, traffic=traffic, **selection)
    kept = x - residual
    dist.all_reduce(kept)
    torch.testing.assert_close(total, kept, rtol=1e-4, atol=1e-4)
    times = clock.times(lambda: distributed.sparse_all_reduce(x, **selection))
    return clock.greatest(*times, traffic.bytes_sent / 1e6)


def _measure_dense(clock: Clock, x: Tensor) -> list[float]:
    def call() -> None:
        with torch.profiler.record_function(WAIT):
            dist.all_reduce(x)

    sent = 2 * x.nbytes * (1 - 1 / dist.get_world_size())
    return clock.greatest(*clock.times(call), sent / 1e6)


def _row(*cells: object) -> str:
    return "| " + " | ".join(f"{x:.2f}" if isinstance(x, float) else str(x) for x in cells) + " |"


if __name__ == "__main__":
    main()
