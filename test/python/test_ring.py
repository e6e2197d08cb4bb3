"""Attention on shards and its planner, with threads for ranks."""

import functools

import pytest
import torch

import flashmsa
from flashmsa import distributed, masks
from flashmsa.distributed import Communicator, Traffic
from ranks import check_ring, documents, local_mask, on_threads, randn


def ring(lengths, ids, *args, **settings):
    """Checks every rank, and returns the bytes that each sent."""
    results = on_threads(len(lengths), lambda g: check_ring(g, lengths, ids, *args, **settings))
    shares, wholes, sent = zip(*results, strict=True)
    tolerance = 2e-2 if "dtype" in settings else 1e-4
    for parts, whole in zip(zip(*shares, strict=True), wholes[0], strict=True):
        assert (sum(parts) - whole).abs().max() <= tolerance * whole.abs().max()
    return sent


@pytest.mark.parametrize(
    "lengths", [[50], [32, 32], [13, 41, 26], [0, 37, 0, 3, 1, 39], [3, 2, 1], [16] * 8]
)
@pytest.mark.parametrize("balance", [False, True])
def test_shards_of_any_lengths(device, lengths, balance):
    total = sum(lengths)
    settings = {"device": device, "balance": balance, "block_size": 8}
    ring(lengths, documents(total), **settings)
    ring(lengths, documents(total // 5, 1, total - total // 5 - 1), 5, 2, **settings)


@pytest.mark.sanitize
def test_kernels(cuda):
    settings = {"device": cuda, "dtype": torch.bfloat16, "dim": 64}
    ring([256] * 4, documents(1024), **settings)
    ring([300, 0, 700, 33], documents(500, 533), 200, 3, **settings)


def whole_and_shards(queries, keys, dtype, device, batch=1, **options):
    """The output and the gradients: from one call, from one in float32, and from the shards."""
    sizes = sum(queries), sum(keys), sum(keys), sum(queries)
    data = [randn(batch, 2, n, 16, seed=seed).to(device, dtype) for seed, n in enumerate(sizes)]

    def run(attend, q, k, v, dout):
        leaves = [x.detach().requires_grad_() for x in (q, k, v)]
        out = attend(*leaves)
        return out, *torch.autograd.grad(out, leaves, dout)

    def on_shard(group):
        cuts = queries, keys, keys, queries
        own = [x.split(cut, 2)[group.rank] for x, cut in zip(data, cuts, strict=True)]
        return run(
            lambda *x: distributed.ring_attention(*x, group=group, block_size=8, **options), *own
        )

    shards = on_threads(len(queries), on_shard)
    attend = lambda *x: flashmsa.attention(*x, **options)
    joined = [torch.cat(parts, 2) for parts in zip(*shards, strict=True)]
    return joined, run(attend, *data), run(attend, *(x.float() for x in data))


@pytest.fixture
def rounds_as_one_rank(device, monkeypatch):
    """Checks that shards in bf16 are as accurate as one call. All cases share one program."""
    # Threads share a generator, where processes would each have theirs.
    monkeypatch.setattr(torch, "randint", lambda *_, device: torch.tensor(7, device=device))

    def check(queries, keys, *, right=0, table=None, starts=None, kv_lengths=None):
        rows, columns = sum(queries), sum(keys)
        table = (torch.ones(rows, columns, dtype=torch.bool) if table is None else table).to(device)
        tensor = functools.partial(torch.tensor, device=device)
        results = whole_and_shards(
            queries, keys, torch.bfloat16, device, dropout_p=0.3,
            mask=masks.window(columns, right) & (lambda b, h, i, j: table[i, j]),
            cu_seqlens_q=tensor(starts or [0, rows]), cu_seqlens_kv=tensor(starts or [0, columns]),
            kv_lengths=tensor(kv_lengths or [columns]),
        )  # fmt: skip
        for ours, single, exact in zip(*results, strict=True):
            assert (ours - exact).norm() <= 1.1 * (single - exact).norm()

    return check


def test_eight_ranks_with_fewer_queries_than_keys(rounds_as_one_rank):
    rounds_as_one_rank([12] * 8, [16] * 8)


def test_packed_sequences(rounds_as_one_rank):
    starts, kv_lengths = [0, 0, 21, 22, 70], [0, 15, 1, 48]
    rounds_as_one_rank([30, 17, 25], [10, 40, 22], starts=starts, kv_lengths=kv_lengths)


def test_tokens_that_see_all_visit_the_keys(rounds_as_one_rank):
    lengths, table = [60, 50, 0, 70], torch.ones(180, 180, dtype=torch.bool).tril(3).triu(-3)
    table[:2] = table[:, :2] = table[100] = True
    rounds_as_one_rank(lengths, lengths, right=180, table=table)


def test_tokens_that_see_all_fetch_no_keys():
    mask = masks.window(1024, 0) | masks.global_tokens(16)
    found = distributed.report([2**14] * 8, mask=mask, kv_heads=32, block_size=64)
    assert found.share_of_full_ring <= 0.01
    assert found.imbalance <= 1.05


def report(length, ids, window=2**20, first=0, ranks=8, **settings):
    mask = local_mask(ids, window, first)
    return distributed.report([length // ranks] * ranks, mask=mask, **settings)


def test_a_window_sends_a_hundredth_of_a_ring():
    assert report(2**17, documents(2**17), 1024, 16).share_of_full_ring <= 0.01


@pytest.mark.parametrize(
    "lengths", [[2**15], [20_000, *[798] * 16], [*[512] * 28, 4096, *[512] * 28]]
)
def test_balance(lengths):
    found = report(2**15, documents(*lengths))
    assert found.imbalance_before > 1.5
    assert found.imbalance <= 1.05
    assert sum(x.own_tiles for x in found.ranks) == sum(x.assigned_tiles for x in found.ranks)


def test_balance_of_a_table_for_each_head():
    """As a learned mask might be: some queries choose far more blocks than others."""
    table = torch.rand(4, 256, 256) < torch.linspace(0.02, 0.9, 256)[:, None] ** 3
    mask = lambda b, h, i, j: table[h, i // 128, j // 128]
    found = distributed.report([2**12] * 8, mask=mask, heads=4, kv_heads=4)
    own = table.view(4, 8, -1).sum((0, 2))
    assert [x.own_tiles for x in found.ranks] == own.tolist()
    assert found.imbalance_before > 2
    assert found.imbalance <= 1.05


@pytest.mark.parametrize(
    "settings", [{}, {"dtype": torch.bfloat16, "precise": True}], ids=["f32", "precise"]
)
def test_the_report_counts_the_bytes_of_a_real_run(settings):
    lengths, ids = [24, 40, 9, 31], documents(70, 34)
    found = distributed.report(
        lengths, mask=local_mask(ids, 50, 2), batch=2, heads=4, kv_heads=2, dim=16,
        block_size=8, **{"dtype": torch.float32} | settings,
    )  # fmt: skip
    assert any(x.own_tiles != x.assigned_tiles for x in found.ranks)
    expected = tuple(x.planning_sent + x.forward_sent + x.backward_sent for x in found.ranks)
    assert ring(lengths, ids, 50, 2, block_size=8, **settings) == expected
    assert "not measured" in str(found)


def operands(length=16, heads=2):
    return [randn(1, heads, length, 16, seed=seed) for seed in range(3)]


def test_second_derivative_raises():
    q, k, v = operands()
    (alone,) = Communicator.for_threads(1)
    mask = local_mask(documents(16), 5, 1)
    out = distributed.ring_attention(q.requires_grad_(), k, v, group=alone, mask=mask, block_size=8)
    (dq,) = torch.autograd.grad(out.sum(), q, create_graph=True)
    with pytest.raises(NotImplementedError, match="no second derivative"):
        (out.sum() + dq.square().sum()).backward()


def test_a_plan_serves_many_calls():
    ids, planners = documents(10, 22), Communicator.for_threads(2)

    def check(group):
        options = {"mask": local_mask(ids, 5, 1), "block_size": 8}
        planning, planned, unplanned = Traffic(), Traffic(), Traffic()
        plan = distributed.plan_attention(
            *operands(),
            group=group,
            planning_group=planners[group.rank],
            traffic=planning,
            **options,
        )
        expected = distributed.ring_attention(
            *operands(), group=group, traffic=unplanned, **options
        )
        for _ in range(2):
            out = distributed.ring_attention(*operands(), plan=plan, traffic=planned, **options)
            assert torch.equal(out, expected)
        assert planning.bytes_sent + planned.bytes_sent / 2 == unplanned.bytes_sent

        for qkv, mask, cause in [
            (operands(), local_mask(ids, 6, 1), "the plan and the call disagree on the mask"),
            (operands(), local_mask(documents(11, 21), 5, 1), "has changed since the plan"),
            (operands(heads=3), options["mask"], "the query's heads: 2 and 3"),
            (operands(length=15), options["mask"], "the plan is for 16 queries and 16 keys"),
        ]:
            with pytest.raises(ValueError, match=cause):
                distributed.ring_attention(*qkv, plan=plan, mask=mask)

    on_threads(2, check)


@pytest.mark.parametrize(
    ("heads", "ids", "window", "cause"),
    [
        (3, documents(48), 5, "the query's heads: 2 and 3"),
        (2, documents(48), 6, "the mask"),
        (2, documents(47, 1), 5, "a table that the mask reads"),
    ],
)
def test_ranks_that_disagree_all_get_an_error(heads, ids, window, cause):
    def check(group):
        h, *mask = (heads, ids, window) if group.rank == 1 else (2, documents(48), 5)
        with pytest.raises(ValueError, match=f"rank 0 and rank 1 disagree on {cause}"):
            distributed.ring_attention(
                *operands(heads=h), group=group, mask=local_mask(*mask, 1), block_size=8
            )

    on_threads(3, check)


def test_ranks_and_plans_must_agree_on_precise():
    def check(group):
        data, options = [x.bfloat16() for x in operands()], {"group": group, "block_size": 8}
        with pytest.raises(ValueError, match=r"rank 0 and rank 1 disagree on .*precise"):
            distributed.ring_attention(*data, precise=group.rank == 1, **options)
        plan = distributed.plan_attention(*data, **options)
        with pytest.raises(ValueError, match=r"disagree on .*precise"):
            distributed.ring_attention(*data, precise=True, plan=plan)

    on_threads(2, check)


@pytest.mark.parametrize(
    ("odd", "cause"),
    [({"block_size": 0}, "block_size is 0"), ({"sinks": torch.ones(7)}, "sinks has shape")],
)
def test_a_call_that_fails_on_one_rank_fails_on_all(odd, cause):
    def check(group):
        options = {"group": group, "mask": local_mask(documents(48), 5, 1), "block_size": 8}
        own, text = (options | odd, cause) if group.rank == 1 else (options, "failed on rank 1")
        with pytest.raises(ValueError, match=text):
            distributed.ring_attention(*operands(), **own)
        assert distributed.ring_attention(*operands(), **options).isfinite().all()

    on_threads(3, check)


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"k_scale": 2.0}, NotImplementedError, "takes no k_scale"),
        ({"cu_seqlens_q": torch.tensor([0, 16])}, ValueError, "both cu_seqlens_q and"),
        ({"precise": True}, NotImplementedError, "or float32, precise=True needs whole rows"),
        ({"block_size": 0}, ValueError, "block_size is 0"),
        ({"plan": 1}, TypeError, "must come from plan_attention"),
        ({"causal": True}, TypeError, "unexpected keyword argument 'causal'"),
    ],
)
def test_bad_arguments(options, error, cause):
    with pytest.raises(error, match=cause):
        distributed.ring_attention(*operands(), group=Communicator.for_threads(1)[0], **options)
