"""What sharding adds to attention's kernels, on one GPU: python -m bench.shards

Threads stand for the ranks, and take turns on the GPU. The time of all their kernels is compared
with that of one call on the whole sequence. Transfers are left out.
"""

import argparse
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch
from torch import Tensor

import flashmsa
from flashmsa import distributed, masks

from .cluster import HEADS, TOLERANCE, operands
from .plan import MASKS
from .profiles import own_times, profile

RUNS = 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--ranks", type=int, default=4)
    add("--shard", type=int, default=8192)
    add("--masks", nargs="+", choices=MASKS, default=list(MASKS))
    args = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this needs a GPU")

    print(f"{args.ranks} shards of {args.shard}, {torch.cuda.get_device_name()}; times in ms\n")
    print("| mask | whole sequence | all shards | ratio |")
    print("|---" * 4 + "|")
    length = args.ranks * args.shard
    for name in args.masks:
        whole, sharded = _measure(
            operands(1, length, HEADS, "cuda"), MASKS[name](length, "cuda"), args.ranks
        )
        print(f"| {name} | {whole:.2f} | {sharded:.2f} | {sharded / whole:.2f} |", flush=True)


def _step(attend: Callable[..., Tensor], *data: Tensor) -> tuple[Tensor, ...]:
    leaves = [x.detach().requires_grad_() for x in data[:3]]
    # A GPU has one thread for backward passes, in which ranks would wait for each other.
    with torch.autograd.set_multithreading_enabled(False):
        out = attend(*leaves)
        return out, *torch.autograd.grad(out, leaves, data[3])


def _measure(data: list[Tensor], mask: masks.MaskFunction, ranks: int) -> list[float]:
    shards = [x.chunk(ranks, 2) for x in data]
    plan = lambda group, *x: distributed.plan_attention(*x, group=group, mask=mask)
    with ThreadPoolExecutor(ranks) as pool:
        plans = pool.map(plan, distributed.Communicator.for_threads(ranks), *shards[:3])
        rings = [partial(distributed.ring_attention, mask=mask, plan=x) for x in plans]
        whole = lambda: _step(partial(flashmsa.attention, mask=mask), *data)
        sharded = lambda: list(pool.map(_step, rings, *shards))
        for expected, *parts in zip(whole(), *sharded(), strict=True):
            error = (torch.cat(parts, 2) - expected).float().norm() / expected.float().norm()
            if not error <= TOLERANCE:
                raise AssertionError(f"wrong result: the shards are off by {error:.3g}")
        return [sum(own_times(profile(work, RUNS))) / RUNS for work in (whole, sharded)]


if __name__ == "__main__":
    main()
