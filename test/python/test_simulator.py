"""The sm_90a kernels, run in the simulator on CPU tensors."""

import pytest
import torch

import flashmsa
from flashmsa import compiler, masks
from oracle import causal, check, check_gradients, random_qkv
from predicates import Program, run_tool

Q_LEN, KV_LEN = 200, 333
IDS = torch.arange(KV_LEN) // 150
TABLE = torch.tensor([[1, 0, 1], [0, 1, 0]], dtype=torch.bool)
DENSE = torch.rand(Q_LEN, KV_LEN, generator=torch.Generator().manual_seed(0)) < 0.3


@pytest.fixture
def simulation():
    with compiler.simulate() as counted:
        yield counted
    assert counted.launches > 0
    assert counted.bank_conflicts == 0


def aligned(definition):
    """Named masks put the last query on the last key."""
    return lambda b, h, i, j: definition(i + KV_LEN - Q_LEN, j)


def masks_on(device):
    """Each kind of mask, with its definition where the oracle cannot run it."""
    ids, table, dense = (x.to(device) for x in (IDS, TABLE, DENSE))
    return {
        "none": (None, None),
        "causal": (masks.causal(), aligned(lambda p, j: j <= p)),
        "window_and_global": (
            masks.window(40, 9) | masks.global_tokens(3),
            aligned(lambda p, j: (p - 40 <= j) & (j <= p + 9) | (j < 3)),
        ),
        "prefix": (masks.prefix(150), aligned(lambda p, j: (j <= p) | (j < 150))),
        "dilated": (
            masks.dilated(3, 150),
            aligned(lambda p, j: (j <= p) & (p - j <= 150) & ((p - j) % 3 == 0)),
        ),
        "strided": (
            masks.strided(24),
            aligned(lambda p, j: (j <= p) & ((p - j < 24) | ((p - j) % 24 == 0))),
        ),
        "documents": (masks.documents(ids), aligned(lambda p, j: ids[p] == ids[j])),
        "block_table": (lambda b, h, i, j: table[i // 128, j // 128], None),
        "tensor": (dense, None),
        "empty_rows": (lambda b, h, i, j: (j < i - 130) & (h == 0), None),
    }


MASKS = masks_on("cpu")


@pytest.mark.parametrize("name", MASKS)
def test_masks(simulation, name):
    mask, definition = MASKS[name]
    check(*random_qkv("cpu", Q_LEN, KV_LEN, batch=1), mask=mask, definition=definition)


@pytest.mark.parametrize(
    ("name", "dim", "value_dim", "deterministic"),
    [
        ("causal", 128, 128, False),
        ("window_and_global", 64, 64, False),
        ("documents", 128, 128, True),
        ("empty_rows", 96, 20, False),
        ("block_table", 64, 64, True),
        ("tensor", 192, 128, False),
        ("none", 256, 256, False),
    ],
)
def test_gradients(simulation, name, dim, value_dim, deterministic):
    mask, definition = MASKS[name]
    tensors = random_qkv("cpu", Q_LEN, KV_LEN, batch=1, kv_heads=1, dim=dim, value_dim=value_dim)
    options = {"mask": mask, "definition": definition, "deterministic": deterministic}
    check_gradients(*tensors, loss="out and lse", **options)


@pytest.mark.parametrize("deterministic", [False, True])
def test_gradients_of_tables(simulation, deterministic):
    def score(slopes, relative):
        return lambda s, b, h, i, j: torch.tanh(s) + slopes[h] * (j - i) + relative[i - j]

    tables = torch.tensor([0.05, 0.01]), torch.randn(300)
    tensors = random_qkv("cpu", 70, 140, batch=1)
    check_gradients(*tensors, *tables, score=score, mask=causal, deterministic=deterministic)


def test_deterministic_gradient_of_a_bias_for_each_pair(simulation):
    score = lambda bias: lambda s, b, h, i, j: s + bias[i, j]
    tensors = random_qkv("cpu", 40, batch=1, heads=1, dim=128)
    check_gradients(*tensors, torch.randn(40, 40), score=score, deterministic=True)


def test_score_function(simulation):
    slopes = torch.tensor([0.5, 0.01])

    def score(s, b, h, i, j):
        return 20 * torch.tanh(s / 20) - slopes[h] * (i - j).abs()

    check(*random_qkv("cpu", Q_LEN, KV_LEN, batch=1), score_mod=score)


@pytest.mark.parametrize("lengths", [(1, 1), (1, 700), (129, 127), (385, 3)])
def test_ragged_lengths(simulation, lengths):
    check(*random_qkv("cpu", *lengths, kv_heads=1), mask=causal)


@pytest.mark.parametrize(
    ("dim", "value_dim", "dtype"),
    [
        (1, 3, torch.float16),
        (40, 72, torch.bfloat16),
        (97, 97, torch.float16),
        (192, 128, torch.bfloat16),
        (256, 256, torch.bfloat16),
    ],
)
def test_head_dims(simulation, dim, value_dim, dtype):
    operands = random_qkv("cpu", 150, batch=1, dim=dim, value_dim=value_dim, dtype=dtype)
    check(*operands, mask=causal)


def test_misaligned_operands(simulation):
    q, k, v = random_qkv("cpu", 150, batch=1)
    shifted = torch.cat([q.new_zeros(1), q.flatten()])[1:].view_as(q)
    padded = torch.nn.functional.pad(k, (0, 3))[..., :-3]
    check(shifted, padded, v.mT.contiguous().mT, mask=causal)


@pytest.mark.parametrize("multiprocessors", [1, 4, 132])
def test_each_tile_is_dealt_once(multiprocessors):
    q, k, v = random_qkv("cpu", 400, 50, heads=3)
    with compiler.simulate(multiprocessors) as counted:
        check(q, k, v, mask=causal)
    assert counted.bytes_stored == q.nbytes


@pytest.mark.parametrize("options", ["overlap=0 turns=0", "hold-in-registers=1", "rows=64 slots=1"])
def test_schedules(simulation, options):
    with compiler.gpu_options(options):
        check(*random_qkv("cpu", Q_LEN, KV_LEN, batch=1), mask=causal)


def test_backward_with_every_lane_arriving(simulation):
    with compiler.gpu_options("elect-arrivals=0"):
        check_gradients(*random_qkv("cpu", Q_LEN, KV_LEN, batch=1, heads=1, dim=128), mask=causal)


@pytest.mark.parametrize("seed", range(3))
def test_random_predicates(tmp_path, seed):
    program = Program(seed, (1, 2, 300, 400), dim=64)
    program.add_random(4)
    source, inputs = program.write(tmp_path)
    assert "bank conflicts: 0" in run_tool("msa-run", source, "--simulate", "--check", *inputs)


BLOCK_IDS = torch.arange(512) // 128
DIAGONAL = BLOCK_IDS[:, None] == BLOCK_IDS


@pytest.mark.parametrize(
    ("mask", "live_tiles"),
    [
        (None, 16),
        (masks.causal(), 10),
        (masks.window(100), 7),
        (masks.documents(BLOCK_IDS), 4),
        (DIAGONAL, 4),
    ],
)
def test_dead_tiles_are_not_loaded(simulation, mask, live_tiles):
    q, k, v = random_qkv("cpu", 512, batch=1, heads=1)
    with compiler.gpu_options("rows=128 columns=128"):
        flashmsa.attention(q, k, v, mask=mask)
    # A box is a tile of q, k or v. Two warpgroups each take 4 steps for q kᵀ and 8 for p v.
    assert simulation.boxes_loaded == 4 + 2 * live_tiles
    assert simulation.matrix_instructions == 2 * 12 * live_tiles


def test_only_calls_in_the_block_are_simulated():
    operands = random_qkv("cpu", 9)
    check(*operands, mask=causal)
    with compiler.simulate() as outer:
        with compiler.simulate() as inner:
            check(*operands, mask=causal)
        assert (outer.launches, inner.launches) == (0, 1)
        check(*operands, mask=causal)
    check(*operands, mask=causal)
    assert (outer.launches, inner.launches) == (1, 1)


def test_errors():
    with compiler.simulate(0), pytest.raises(ValueError, match="1 to 1024 multiprocessors"):
        flashmsa.attention(*random_qkv("cpu", 9))
