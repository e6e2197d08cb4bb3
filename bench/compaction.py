"""Times the sparse collectives' kernels against a copy, on one GPU: python -m bench.compaction

Compaction is all that a rank does before it sends: it selects, writes the residual, and packs the
kept entries. Like a copy, it reads and writes the whole tensor once.
"""

import argparse
import statistics
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from flashmsa import distributed

from .profiles import own_times, profile

RUNS = 7
# After compacting, an all-gather clears its output and then scatters the entries.
EXPANDING_KERNELS = 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=256)
    parser.add_argument("--verbose", action="store_true", help="give each kernel's time too")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this needs a GPU")

    x = torch.randn(args.megabytes << 18, device="cuda")
    copy = sum(ms for _, ms in _kernel_ms(x.clone))
    print(f"{torch.cuda.get_device_name()}; a copy of {args.megabytes} MB takes {copy:.3f} ms\n")
    print("| selection | compaction, ms | of a copy's bandwidth | expansion, ms |")
    print("|---" * 4 + "|")
    profiles = {name: _measure(data, selection) for name, data, selection in _cases(x)}
    for name, kernels in profiles.items():
        times = [ms for _, ms in kernels]
        compaction, expansion = sum(times[:-EXPANDING_KERNELS]), sum(times[-EXPANDING_KERNELS:])
        print(f"| {name} | {compaction:.3f} | {copy / compaction:.0%} | {expansion:.3f} |")
    if args.verbose:
        for name, kernels in profiles.items():
            print(f"\n{name}, each kernel in ms:")
            print("\n".join(f"  {ms:.4f} {kernel}" for kernel, ms in kernels))


def _cases(x: Tensor) -> Iterator[tuple[str, Tensor, dict[str, Any]]]:
    yield "f32, threshold, 1% kept", x, {"threshold": 2.576}
    yield "f32, threshold, 10% kept", x, {"threshold": 1.645}
    yield "f32, threshold, 40% kept", x, {"threshold": 0.842}
    yield "f32, all kept", x, {}
    halves = torch.cat([x, x.flip(0)]).bfloat16()
    yield "bf16, threshold, 1% kept", halves, {"threshold": 2.576}
    yield "bf16, threshold, 10% kept", halves, {"threshold": 1.645}
    for share in (0.01, 0.4):
        mask = torch.rand(len(x) // 256, device=x.device) < share
        yield f"f32, mask, {share:.0%} of blocks of 256", x, {"mask": mask, "block_size": 256}
    yield "f32, all blocks of 256", x, {"block_size": 256}
    yield "bf16, threshold, 15% of blocks of 64", halves, {"threshold": 3, "block_size": 64}
    yield "f32, top 1% of blocks of 256", x, {"top_k": 0.01, "block_size": 256}
    yield "f32, top 1%", x, {"top_k": 0.01}
    yield "bf16, top 1%", halves, {"top_k": 0.01}


def _measure(x: Tensor, selection: dict[str, Any]) -> list[tuple[str, float]]:
    (alone,) = distributed.Communicator.for_threads(1)
    call = lambda: distributed.sparse_all_gather(x, group=alone, **selection)
    kept, residual = call()
    if not kept.any() or not torch.equal(kept + residual, x) or (kept * residual).any():
        raise AssertionError("wrong result: the output and the residual do not split the input")
    return _kernel_ms(call)


def _kernel_ms(work: Callable[[], object]) -> list[tuple[str, float]]:
    """The name and the median time of each kernel, in their order."""
    work()
    spans = profile(work, RUNS)
    times = own_times(spans)
    kernels, lost = divmod(len(times), RUNS)
    if lost or not kernels:
        raise RuntimeError(f"the profile has {len(times)} kernels for {RUNS} equal calls")
    return [(spans[n].name, statistics.median(times[n::kernels])) for n in range(kernels)]


if __name__ == "__main__":
    main()
