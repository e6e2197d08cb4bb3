"""An oracle for lengths, packed batches and pages: plain attention on each sequence alone."""

import itertools
import math
from functools import partial

import torch

import flashmsa
from oracle import assert_gradients_accurate, assert_results_accurate, count_draws, plain_attention

LAYOUT = ("q_lengths", "kv_lengths", "cu_seqlens_q", "cu_seqlens_kv", "page_table")


def ints(values, device):
    return torch.tensor(values, dtype=torch.int32, device=device)


def last_on_last(b, h, i, j, shift):
    """What `masks.causal()` means. `shift` is the sequence's keys less its queries."""
    return j <= i + shift


def used_rows(data, lengths=None, starts=None, pages=None):
    """For each sequence, the batch and the row of `data` that hold each of its tokens."""
    size = data.shape[2]
    if pages is not None:
        spans = [pages.shape[1] * size] * len(pages)
    else:
        spans = [size] * len(data) if starts is None else starts.diff().tolist()
    for b, length in enumerate(spans if lengths is None else lengths.tolist()):
        n = torch.arange(length, device=data.device)
        if pages is not None:
            yield pages[b].long()[n // size], n % size
        else:
            yield (torch.full_like(n, b), n) if starts is None else (0 * n, n + starts[b])


def sides(q, k, options):
    q_lengths, kv_lengths, cu_q, cu_kv, pages = map(options.get, LAYOUT)
    return list(used_rows(q, q_lengths, cu_q)), list(used_rows(k, kv_lengths, cu_kv, pages))


def spoil(data, rows):
    """A copy with NaN in every row that no sequence uses."""
    spoilt = torch.full_like(data, math.nan)
    for batch, row in rows:
        spoilt[batch, :, row] = data[batch, :, row]
    return spoilt


def draw_side(rng, device, side, kind, count, most):
    """The batch and length of one side's tensors, and its clauses."""
    draw = lambda: rng.choice([0, min(rng.randint(1, 17), most), rng.randint(1, most)])
    spans = [draw() for _ in range(count - 1)]
    spans.insert(rng.randrange(count), most)
    shape, clauses = (count, most), {}
    if "packed" in kind:
        starts = list(itertools.accumulate([rng.choice([0, 5]), *spans]))
        shape, clauses = (1, starts[-1] + rng.choice([0, 40])), {f"cu_seqlens_{side}": starts}
    if "lengths" in kind:
        clauses[f"{side}_lengths"] = [rng.randint(span * 3 // 4, span) for span in spans]
    return shape, {name: ints(values, device) for name, values in clauses.items()}


def paginate(k, v, lengths, size):
    """Pools in a shuffled order, stored [pages, rows, heads, dim], with NaN in unused slots."""
    batch, heads = k.shape[:2]
    columns = -(-k.shape[2] // size) + 1
    table = torch.randperm(batch * columns + 2, device=k.device)[2:].view(batch, columns).int()
    shape = batch * columns + 2, size, heads
    pools = [x.new_full((*shape, x.shape[3]), math.nan).transpose(1, 2) for x in (k, v)]
    for b, length in enumerate(lengths):
        n = torch.arange(length, device=k.device)
        for pool, data in zip(pools, (k, v), strict=True):
            pool[table[b, n // size].long(), :, n % size] = data[b, :, :length].transpose(0, 1)
        table[b, -(-length // size) :] = -1
    return *pools, table


def plain_ragged(
    q, k, v, sinks=None, *, dtype, mask=None, score_mod=None, weight=None, scale=None, **layout
):
    out = q.new_zeros(*q.shape[:3], v.shape[3], dtype=dtype)
    wide = torch.promote_types(dtype, torch.float32)
    lse = q.new_full(q.shape[:3], -math.inf, dtype=wide)
    for b, (queries, keys) in enumerate(zip(*sides(q, k, layout), strict=True)):
        shift = len(keys[0]) - len(queries[0])
        functions = {
            "mask": mask and (lambda _, *hij, b=b, shift=shift: mask(b, *hij, shift)),
            "score_mod": score_mod and (lambda s, _, *hij, b=b: score_mod(s, b, *hij)),
            "weight": weight and (lambda _, *hij, b=b: weight(b, *hij)),
        }
        alone = [
            x[batch, :, row].transpose(0, 1)[None]
            for x, (batch, row) in [(q, queries), (k, keys), (v, keys)]
        ]
        results = plain_attention(*alone, dtype, scale=scale, sinks=sinks, **functions)
        for whole, part in zip((out, lse), results, strict=True):
            whole[queries[0], :, queries[1]] = part[0].transpose(0, 1)
    return out, lse


def check_ragged(
    q,
    k,
    v,
    sinks=None,
    *,
    definition=None,
    weight=None,
    score=None,
    tables=(),
    shift=(0, 0, 0),
    store=lambda x: x,
    backward=True,
    dlse=True,
    **options,
):
    """Runs flashmsa with NaN in all that is unused, and checks its results and gradients.

    `score` makes a score function from `tables`, and the oracle adds `shift` to its h, i and j.
    `store` gives q, k and v their strides. Without `dlse`, the loss leaves the log-sum-exp out.
    """
    queries, keys = sides(q, k, options)
    inputs = [store(spoil(x, rows)) for x, rows in [(q, queries), (k, keys), (v, keys)]]
    inputs += [*tables] if sinks is None else [*tables, sinks]
    # These come from their own generator, which leaves PyTorch's to dropout.
    noise = partial(torch.randn, generator=torch.Generator().manual_seed(1))
    losses = [
        [
            spoil(noise(*q.shape[:3], v.shape[3]).to(q), queries),
            spoil(noise(q.shape[:3]).to(q.device) * dlse, queries),
        ]
        for _ in range(count_draws(q, k, inputs[3:]) if backward else 0)
    ]
    given_score = options.pop("score_mod", None)

    def run(function, inputs):
        leaves = [x.detach().requires_grad_(backward) for x in inputs]
        results = function(
            *leaves[:3],
            sinks=None if sinks is None else leaves[-1],
            score_mod=score(*leaves[3 : 3 + len(tables)]) if score else given_score,
        )
        draws = [torch.autograd.grad(results, leaves, seeds, retain_graph=True) for seeds in losses]
        return [x.detach() for x in results], [torch.stack(x) for x in zip(*draws, strict=True)]

    given = {name: options.get(name) for name in (*LAYOUT, "scale")}

    def oracle(*data, score_mod, **more):
        def shifted(s, b, h, i, j):
            return score_mod(s, b, h + shift[0], i + shift[1], j + shift[2])

        functions = {"mask": definition, "weight": weight, "score_mod": score_mod and shifted}
        return plain_ragged(*data, **functions, **given, **more)

    ours = run(partial(flashmsa.attention, return_lse=True, **options), inputs)
    plain = run(partial(oracle, dtype=q.dtype), inputs)
    exact = run(partial(oracle, dtype=torch.float64), [x.double() for x in inputs])
    assert_results_accurate(ours[0], plain[0], exact[0])
    if backward:
        for gradient, data in zip(ours[1][:3], inputs, strict=False):
            assert not gradient[:, data.isnan()].any()
        assert_gradients_accurate(ours[1], plain[1], exact[1])
    return ours[0], [x[0] for x in ours[1]]
