"""The sparse collectives, with threads for ranks."""

import math

import pytest
import torch

import flashmsa
from flashmsa import distributed
from flashmsa.distributed import Communicator
from ranks import (
    assert_same,
    check_all_reduce,
    check_scatter_and_gather,
    on_threads,
    randn,
    split,
    sum_in_order,
)


def all_reduce(inputs, device="cpu", **selection):
    """Checks every rank, and returns the bytes sent as a share of a dense all-reduce's."""
    sent = on_threads(len(inputs), lambda g: check_all_reduce(g, inputs, device, **selection))
    return sum(sent) / max(2 * (len(inputs) - 1) * inputs[0].nbytes, 1)


@pytest.mark.parametrize("size", [1, 2, 3, 5])
@pytest.mark.parametrize("length", [0, 1, 4, 1025, 10_000])
def test_sizes(device, size, length):
    inputs = randn(size, length)
    for threshold in (0, 0.7, 2, math.inf):
        all_reduce(inputs, device, threshold=threshold)
    for top_k in (0, 1, length // 7, length + 3):
        all_reduce(inputs, device, top_k=top_k)


def test_chunks_of_many_segments(device):
    all_reduce(randn(2, 600_000), device, threshold=2)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_thresholds_between_two_values_of_the_type(device, dtype):
    """The chunks start within a run of 16 bytes, and have whole segments."""
    inputs = randn(3, 3 * 4501).to(dtype)
    for threshold in (1e-46, 0.3, 1.0, 1.003, 1.007, 2.3, 1e6):
        all_reduce(inputs, device, threshold=threshold)
    all_reduce(inputs, device, top_k=700)


@pytest.mark.parametrize("chip", ["sm_90a", "gfx942"])
def test_simulated_ranks(chip):
    with flashmsa.compiler.gpu_target(chip), flashmsa.compiler.simulate() as counted:
        all_reduce(randn(3, 1500), threshold=2.5, block_size=64)
    assert counted.launches > 0


@pytest.mark.sanitize
def test_the_kernels_of_a_gpu(gpu):
    inputs = randn(1, 4400)
    all_reduce(inputs.bfloat16(), gpu, top_k=300)
    for threshold in (0.1, 1):
        all_reduce(inputs, gpu, threshold=threshold)
        all_reduce(inputs, gpu, threshold=3 * threshold, block_size=64)


@pytest.mark.parametrize("block_size", [1, 48])
def test_any_stride_and_address(device, block_size):
    data = randn(20_000).bfloat16().to(device)
    (alone,) = Communicator.for_threads(1)
    for x in (data[1:], data[8:], data[::2], data[:1].expand(5000)):
        for threshold in (0.1, 2.5):
            selection = {"threshold": threshold, "block_size": block_size}
            results = distributed.sparse_all_gather(x, group=alone, **selection)
            for actual, expected in zip(results, split(x.cpu(), **selection), strict=False):
                assert_same(actual, expected)


@pytest.mark.parametrize("block_size", [1, 4])
@pytest.mark.parametrize("sampled", [0, 1])
def test_when_a_sample_misleads_about_density(device, sampled, block_size):
    """The kernel's sample takes multiples of the golden ratio."""
    inputs = torch.full([2, 2, 5000, block_size], 1.0 - sampled)
    inputs[:, :, torch.arange(512) * 0x9E3779B9 % 2**32 * 5000 >> 32] = sampled
    share = all_reduce(inputs.flatten(1), device, block_size=block_size)
    assert share < (0.25 if sampled else 1.02)


@pytest.mark.parametrize("length", [2, 1000, 4096 + 37])
def test_blocks(device, length):
    all_reduce(randn(3, length).half(), device, block_size=3, threshold=1.5)
    all_reduce(randn(3, length).bfloat16(), device, block_size=48, top_k=5)


def test_ties_go_to_the_lower_index(device):
    inputs = randn(3, 5000).round()
    for top_k in (1, 30, 700, 4000):
        all_reduce(inputs, device, top_k=top_k)
    all_reduce(torch.ones(2, 300_000), device, top_k=270_001)


def test_top_k_when_a_sample_misleads(device):
    """The kernel's sample takes every 257th entry."""
    for factor in (100, 0.01):
        inputs = randn(1, 100_000)
        inputs[:, ::257] *= factor
        all_reduce(inputs, device, top_k=5000)


def test_a_rank_with_nothing_to_send(device):
    inputs = randn(3, 3000)
    inputs[1] = 0
    all_reduce(inputs, device, threshold=1)
    all_reduce(inputs, device, top_k=20)


def test_what_is_not_finite_is_never_dropped(device):
    inputs = randn(3, 600)
    inputs[0, 5], inputs[1, 300], inputs[2, 300:303] = math.nan, math.inf, -math.inf
    nothing = torch.zeros(150, dtype=torch.bool, device=device)
    for selection in ({"threshold": math.inf}, {"top_k": 0}, {"mask": nothing, "block_size": 4}):
        all_reduce(inputs, device, **selection)


def test_sums_that_overflow_exceed_the_quota(device):
    inputs = randn(4, 4000).half()
    inputs[:2, :50] = 40_000
    inputs[2:] = 0
    all_reduce(inputs, device, top_k=50)


@pytest.mark.parametrize("block_size", [1, 4])
def test_sums_that_cancel_leave_padding(device, block_size):
    inputs = randn(1, 9000).repeat(2, 1)
    inputs[1, ::3] *= -1
    inputs[1, :5000] = -inputs[0, :5000]
    all_reduce(inputs, device, threshold=2, block_size=block_size)


@pytest.mark.sanitize
def test_scatter_and_gather(device):
    inputs = randn(3, 3 * 1100)
    for top_k in (0, 40, 3000):
        on_threads(3, lambda g, k=top_k: check_scatter_and_gather(g, inputs, device, top_k=k))


def test_shapes_strides_and_a_share_for_top_k(device):
    inputs = randn(2, 10, 20).to(device)

    def check(group):
        x = inputs[group.rank].T
        total, residual = distributed.sparse_all_reduce(x, group=group)
        assert_same(total, inputs.sum(0).T.cpu())
        assert not residual.any()
        joined, residual = distributed.sparse_all_gather(x, top_k=0.07, group=group)
        assert (joined.shape, residual.shape) == ((40, 10), (20, 10))
        assert joined.count_nonzero() == 2 * 14
        total, _ = distributed.sparse_all_reduce(x[:, 3], group=group)
        assert_same(total, inputs.sum(0)[3].cpu())

    on_threads(2, check)


def test_bytes_of_shared_empty_blocks():
    inputs = randn(8, 2000, 48).bfloat16()
    inputs[:, torch.randperm(2000)[:1200]] = 0
    assert all_reduce(inputs.flatten(1), block_size=48, top_k=2000) <= 0.45
    assert all_reduce(inputs.flatten(1), block_size=48) <= 0.45


@pytest.mark.parametrize("blocks", [2000, 33_000, 100_000])
@pytest.mark.parametrize("missing", [0, 0.001, 0.03, 0.3])
def test_bytes_of_nearly_equal_patterns(blocks, missing):
    """Each rank lacks a share of the other blocks too. With many, owners see only a sample."""
    inputs = randn(1, blocks, 48).bfloat16().repeat(8, 1, 1)
    inputs[:, torch.randperm(blocks)[: blocks * 6 // 10]] = 0
    inputs[torch.rand(8, blocks) < missing] = 0
    expected = sum_in_order(inputs).flatten()

    def send(group):
        traffic = distributed.Traffic()
        x = inputs[group.rank].flatten()
        total, _ = distributed.sparse_all_reduce(x, block_size=48, group=group, traffic=traffic)
        assert torch.equal(total, expected)
        return traffic.bytes_sent

    assert sum(on_threads(8, send)) <= 0.45 * 14 * inputs[0].nbytes


def test_bytes_of_equal_patterns_have_no_padding():
    inputs = randn(4, 400_000) * (torch.arange(400_000) % 1000 == 7)
    assert all_reduce(inputs) <= 0.002 + 3 * 632 / (1.5 * inputs[0].nbytes) + 1e-9


def test_bytes_of_top_one_percent():
    assert all_reduce(randn(8, 200_000), top_k=2000) <= 0.03


def test_bytes_never_pass_those_of_a_dense_sum():
    assert all_reduce(randn(4, 100_000), threshold=0.01) <= 1.005


@pytest.mark.parametrize(
    ("odd", "cause"),
    [
        (lambda g: distributed.sparse_all_reduce(torch.ones(9), group=g), "the length: 8 and 9"),
        (lambda g: distributed.sparse_all_reduce(torch.ones(2, 4), group=g), "the shape"),
        (lambda g: distributed.sparse_all_reduce(torch.ones(8), top_k=2, group=g), "how entries"),
        (
            lambda g: distributed.sparse_all_gather(torch.ones(8), top_k=2, group=g),
            "what to run: sparse_all_reduce and sparse_all_gather",
        ),
    ],
)
def test_ranks_that_disagree_all_get_an_error(odd, cause):
    def check(group):
        usual = lambda g: distributed.sparse_all_reduce(torch.ones(8), group=g)
        with pytest.raises(ValueError, match=f"rank 0 and rank 2 disagree on {cause}"):
            (odd if group.rank == 2 else usual)(group)
        assert_same(usual(group)[0], torch.full([8], 3.0))

    on_threads(3, check)


@pytest.mark.parametrize("call", [distributed.sparse_all_reduce, distributed.sparse_reduce_scatter])
@pytest.mark.parametrize(
    ("odd", "cause"),
    [
        ({"mask": torch.ones(5, dtype=torch.bool)}, "one for each of 6 entries"),
        ({"tensor": torch.ones(6, dtype=torch.int32)}, "dtype torch.int32"),
    ],
)
def test_a_call_that_fails_on_one_rank_fails_on_all(device, call, odd, cause):
    def check(group):
        usual = {"tensor": torch.ones(6)}
        own, text = (usual | odd, cause) if group.rank == 1 else (usual, "failed on rank 1")
        with pytest.raises((ValueError, TypeError), match=text):
            call(**{name: x.to(device) for name, x in own.items()}, group=group)
        assert call(torch.full([6], 2.0, device=device), group=group)[0].unique().item() == 6

    on_threads(3, check)


def test_a_failure_in_the_compiled_function_reaches_all_ranks():
    def check(group):
        x = torch.ones(8 + 2 * group.rank)
        with pytest.raises(ValueError, match=["failed on rank 1", "not a multiple"][group.rank]):
            distributed.sparse_reduce_scatter(x, block_size=4, group=group)

    on_threads(2, check)


def test_an_all_reduce_that_meets_other_calls_is_an_error():
    q = torch.ones(1, 1, 8, 16)
    calls = [
        lambda g: distributed.sparse_all_reduce(torch.ones(8), group=g),
        lambda g: distributed.ring_attention(q, q, q, group=g),
        lambda g: distributed.sparse_reduce_scatter(torch.ones(10), group=g),
        lambda g: distributed.sparse_all_reduce(torch.ones(90_000), group=g),
        lambda g: distributed.sparse_all_reduce(torch.ones(8), top_k=2, group=g),
    ]

    def check(group):
        with pytest.raises(ValueError, match="to run: sparse_all_reduce and sharded attention"):
            calls[group.rank](group)
        assert_same(calls[0](group)[0], torch.full([8], 5.0))

    on_threads(5, check)


def test_a_silent_rank_is_an_error_for_good():
    group, _ = Communicator.for_threads(2, timeout=0.05)
    for cause in (r"rank 1 did not answer within 0\.05 seconds", "failed earlier"):
        with pytest.raises(flashmsa.CommunicationError, match=cause):
            distributed.sparse_all_reduce(torch.ones(8), group=group)


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"threshold": 1, "top_k": 1}, ValueError, "at most one"),
        ({"threshold": math.nan}, ValueError, "at least 0"),
        ({"top_k": -1}, ValueError, "top_k is -1"),
        ({"top_k": 2.5}, ValueError, "a float from 0 to 1"),
        ({"block_size": 0}, ValueError, "block_size is 0"),
        ({"mask": torch.ones(3, dtype=torch.bool)}, ValueError, "one for each of 8 entries"),
        ({"tensor": torch.ones(8, dtype=torch.int32)}, TypeError, "dtype torch.int32"),
        ({"group": None}, ValueError, "no default group"),
        ({"group": 3}, TypeError, "group must be"),
    ],
)
def test_bad_arguments(options, error, cause):
    usual = {"tensor": torch.ones(8), "group": Communicator.for_threads(1)[0]}
    with pytest.raises(error, match=cause):
        distributed.sparse_all_reduce(**usual | options)
