"""Plans attention on shards for clusters of any size, on the CPU: python -m bench.plan"""

import argparse
import csv
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from flashmsa import distributed, masks

WINDOW, GLOBAL_TOKENS = 1024, 16


def _skewed_documents(length: int, device: str) -> masks.MaskFunction:
    """The first document has half of the tokens, the next a quarter, and so on."""
    ids = torch.arange(length, 0, -1, device=device).div(length).log2().neg().int()
    return lambda b, h, i, j: (j <= i) & (ids[i] == ids[j])


# From the whole length and the device to a mask.
MASKS: dict[str, Callable[[int, str], masks.MaskFunction]] = {
    "causal": lambda *_: lambda b, h, i, j: j <= i,
    "window": lambda *_: lambda b, h, i, j: (j <= i) & ((i - j <= WINDOW) | (j < GLOBAL_TOKENS)),
    "documents": _skewed_documents,
}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--ranks", type=int, nargs="+", default=[8, 64, 1024])
    add("--masks", nargs="+", choices=MASKS, default=list(MASKS))
    add("--shard", type=int, help="tokens on each rank (default: 16,384, or 4M in all if fewer)")
    add("--csv", type=Path, help="write each rank's tiles and bytes here")
    args = parser.parse_args(argv)

    rows: list[tuple[object, ...]] = [("mask", "ranks", "rank", *distributed.RankReport._fields)]
    for name in args.masks:
        for ranks in args.ranks:
            shard = args.shard or min(2**14, 2**22 // ranks)
            found = distributed.report([shard] * ranks, mask=MASKS[name](shard * ranks, "cpu"))
            print(f"{name}, {shard} tokens on each of {found}\n", flush=True)
            rows += [(name, ranks, n, *rank) for n, rank in enumerate(found.ranks)]
    if args.csv:
        with args.csv.open("w", newline="") as file:
            csv.writer(file).writerows(rows)


if __name__ == "__main__":
    main()
