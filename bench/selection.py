"""Times selecting apart from attending, beside dense causal attention from cuDNN."""

import argparse
import math
import sys
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

import flashmsa
from flashmsa import masks, selection

from .contenders import DENSE_PEER, SDPA
from .inputs import Inputs, normal
from .reference import SAMPLED_ROWS, OutputReference
from .timing import Timer, Work

DIM, SIZE, COUNT = 128, 128, 16
CAUSAL = masks.causal()
# Sums of float32 may order scores that are this close either way.
NEAR = 1e-4
PEER = f"dense causal {DENSE_PEER}"

# The name of a step, and a call of it. A workload checks its results before it yields.
Steps = Iterator[tuple[str, Work]]


def indexed(args: argparse.Namespace, draw: Callable[..., Tensor]) -> Steps:
    """64 query heads, 4 key heads and 4 index heads keep 16 blocks of 128 keys."""
    length = args.length or 2**17
    q, k, v, index_q, index_k = (draw(1, heads, length, DIM) for heads in (64, 4, 4, 4, 1))
    select = partial(
        selection.select_blocks, index_q, index_k, SIZE, COUNT, mask=CAUSAL, keep_own=1
    )
    lists = select()
    _check_lists(lists, index_q, index_k)
    yield "select", select

    attend = partial(selection.attend_blocks, q, k, v, lists, SIZE)
    mask = lambda b, h, i, j: (j <= i) & _listed(lists)(b, h, i, j)
    OutputReference(Inputs(q, k, v, mask, None)).check([attend()])
    yield "attend", attend
    whole = partial(selection.indexed_attention, q, k, v, index_q, index_k, size=SIZE, count=COUNT)
    if not torch.equal(whole(), attend()):
        raise AssertionError("wrong result: the two steps differ from the whole")
    yield "both", whole
    yield PEER, partial(_dense, q, k, v)


def top_k(args: argparse.Namespace, draw: Callable[..., Tensor]) -> Steps:
    """In each of 16 heads, a causal query keeps its highest scores."""
    q, k, v = (draw(1, 16, args.length or 2**14, DIM) for _ in range(3))
    rows = _sample(q)
    scores = _scores(q, k, rows)
    for count in args.counts:
        find = partial(selection.find_top_k, q, k, count, mask=CAUSAL)
        bounds = find()
        keep = selection.Cutoff(*(x[:, :, rows] for x in bounds)).keeps(scores)
        _check_top(keep, scores, count)
        yield f"select {count}", find
        attend = partial(selection.attend_top_k, q, k, v, bounds, mask=CAUSAL)
        exact = scores.masked_fill(~keep, -math.inf).softmax(3) @ v.double()
        if not (attend()[:, :, rows] - exact).norm() <= 1e-2 * exact.norm():
            raise AssertionError("wrong result: the output is not that of the kept keys")
        yield f"attend {count}", attend
    yield PEER, partial(_dense, q, k, v)


def decode(args: argparse.Namespace, draw: Callable[..., Tensor]) -> Steps:
    """The heads of `indexed`, for a step of several sequences in shuffled pages of 64 keys."""
    length, batch, page = args.length or 2**17, args.batch, 64
    pages = -(-length // page)
    q, index_q = (draw(batch, heads, 1, DIM) for heads in (64, 4))
    k, v, index_k = (draw(batch * pages, heads, page, DIM) for heads in (4, 4, 1))
    table = torch.randperm(batch * pages, device=q.device).view(batch, pages).int()
    paged = {"page_table": table, "kv_lengths": table.new_full((batch,), length)}
    unpage = lambda pool: pool[table].transpose(1, 2).flatten(2, 3)[:, :, :length]
    select = partial(
        selection.select_blocks, index_q, index_k, SIZE, COUNT, mask=CAUSAL, keep_own=1, **paged
    )
    lists = select()
    _check_lists(lists, index_q, unpage(index_k))
    yield "select", select

    attend = partial(selection.attend_blocks, q, k, v, lists, SIZE, **paged)
    OutputReference(Inputs(q, unpage(k), unpage(v), _listed(lists), None)).check([attend()])
    yield "attend", attend
    yield "dense flashmsa", partial(flashmsa.attention, q, k, v, **paged)


def training(args: argparse.Namespace, draw: Callable[..., Tensor]) -> Steps:
    """The heads of `indexed`, forward and backward, with and without the loss of the index."""
    length = args.length or 2**15
    leaves = [draw(1, heads, length, DIM).requires_grad_() for heads in (64, 4, 4, 4, 1)]
    attend = partial(selection.indexed_attention, size=SIZE, count=COUNT)
    dout = draw(1, 64, length, DIM)

    def with_loss() -> object:
        return torch.autograd.grad(attend(*leaves, return_loss=True), leaves, (dout, None))

    start = [x[:, :, : COUNT * SIZE] for x in leaves]
    _check_loss(attend(*start, return_loss=True)[1], *start[:2], *start[3:])
    yield "task alone", lambda: torch.autograd.grad(attend(*leaves), leaves[:3], dout)
    yield "with the loss", with_loss
    yield PEER, lambda: torch.autograd.grad(_dense(*leaves[:3]), leaves[:3], dout)


def router(args: argparse.Namespace, draw: Callable[..., Tensor]) -> Steps:
    """In each of 16 heads, a causal block of 128 queries drops about 70% of the earlier keys."""
    q, k, v = (draw(1, 16, args.length or 2**14, DIM) for _ in range(3))
    torch.manual_seed(0)
    module = flashmsa.nn.SparsityRouter(0.7, causal=True).to(q.device).eval().requires_grad_(False)
    routing = module(q, k)
    mask = lambda b, h, i, j: (j <= i) & routing.keep[b, h, i // SIZE, j]
    OutputReference(Inputs(q, k, v, mask, None)).check([routing.attend(q, k, v)])
    yield "route", partial(module, q, k)
    yield "attend", partial(routing.attend, q, k, v)
    yield PEER, partial(_dense, q, k, v)


WORKLOADS = {
    "indexed": indexed,
    "training": training,
    "decode": decode,
    "top-k": top_k,
    "router": router,
}


def _dense(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    with sdpa_kernel(SDPA[DENSE_PEER] if q.is_cuda else SDPBackend.MATH):
        return torch.nn.functional.scaled_dot_product_attention(
            q, k, v, is_causal=True, enable_gqa=q.shape[1] != k.shape[1]
        )


def _listed(lists: Tensor) -> Callable[..., Tensor]:
    return lambda b, h, i, j: (lists[b, h // 16, i] == j[..., None] // SIZE).any(-1)


def _sample(q: Tensor) -> Tensor:
    return torch.linspace(0, q.shape[2] - 1, SAMPLED_ROWS, device=q.device).long().unique()


def _scores(q: Tensor, k: Tensor, rows: Tensor) -> Tensor:
    """Causal scores in float64, for one key head or one for each query head."""
    scores = q[:, :, rows].double() @ k.double().mT / math.sqrt(DIM)
    future = torch.arange(k.shape[2], device=k.device) > rows[:, None] + k.shape[2] - q.shape[2]
    return scores.masked_fill(future, -math.inf)


def _check_top(keep: Tensor, scores: Tensor, count: int) -> None:
    worst_kept = scores.masked_fill(~keep, math.inf).amin(3)
    best_dropped = scores.masked_fill(keep, -math.inf).amax(3)
    # A bound between two scores that are near may fall on the wrong side of one.
    miscount = (keep.sum(3) - (scores > -math.inf).sum(3).clamp(max=count)).abs()
    if (best_dropped > worst_kept + NEAR).any() or miscount.float().mean() > 0.02:
        raise AssertionError("wrong result: the selection is not the top of the scores")


def _check_lists(lists: Tensor, q: Tensor, k: Tensor) -> None:
    rows = _sample(q)
    scores = torch.nn.functional.pad(_scores(q, k, rows), (0, -k.shape[2] % SIZE), value=-math.inf)
    scores = scores.unflatten(3, (-1, SIZE)).amax(4)
    blocks = torch.arange(scores.shape[3], device=q.device)
    is_own = blocks == (rows[:, None] + k.shape[2] - q.shape[2]) // SIZE
    keep = (lists[:, :, rows, :, None] == blocks).any(3)
    _check_top(keep, scores.masked_fill(is_own, math.inf), COUNT)


@torch.no_grad()
def _check_loss(loss: Tensor, q: Tensor, k: Tensor, index_q: Tensor, index_k: Tensor) -> None:
    """For queries so early that they keep all their blocks."""
    rows = torch.arange(q.shape[2], device=q.device)
    weights = _scores(q, k.repeat_interleave(16, 1), rows).softmax(3)
    teacher = weights.unflatten(1, (-1, 16)).mean(2)
    index = _scores(index_q, index_k, rows).softmax(3)
    exact = (teacher.xlogy(teacher) - teacher.xlogy(index)).sum(3).mean()
    if not abs(loss - exact) <= 2e-3 * exact:
        raise AssertionError(f"wrong result: the loss is {loss:.5f}, not {exact:.5f}")


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.selection", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--length", type=int, help="by default from 16k to 128k, by workload")
    parser.add_argument("--counts", nargs="+", type=int, default=[64, 2048], help="for top-k")
    parser.add_argument("--batch", type=int, default=16, help="for decode")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    args = parser.parse_args(argv)

    draw = partial(normal, torch.Generator(args.device).manual_seed(0))
    timer = Timer(args.device)
    print("| workload | step | ms |\n|---|---|---|")
    for name in args.only:
        times = {}
        for step, run in WORKLOADS[name](args, draw):
            run()
            times[step], _ = timer.median_ms(run)
            print(f"| {name} | {step} | {times[step]:.3f} |", flush=True)
        if "both" in times:
            print(f"| {name} | speed-up of both | {times[PEER] / times['both']:.2f}× |")


if __name__ == "__main__":
    main(sys.argv[1:])
