"""The kernels for mma.sync and MFMA, in the simulator and on a GPU, and the choice of target."""

import types
import warnings

import pytest
import torch

import flashmsa
from flashmsa import _targets, compiler, masks, selection
from oracle import causal, check, check_gradients, plain_fp8, random_qkv
from plain_selection import as_lists, coarse, kept, pooled, scores_of
from ragged import check_ragged, ints, last_on_last, paginate
from test_simulator import KV_LEN, MASKS, Q_LEN, masks_on

FP8 = torch.float8_e4m3fn
FNUZ = torch.float8_e4m3fnuz
WIDE = pytest.mark.wide


@pytest.fixture(
    params=[
        *(f"{chip}-simulator" for chip in ("sm_80", "gfx942", "gfx950")),
        *(pytest.param(f"sm_{n}-simulator", marks=WIDE) for n in (86, 89, 100, 120)),
        pytest.param(
            "cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
        ),
    ]
)
def place(request):
    """The device for a test. Hopper runs its mma.sync kernels, and any other GPU its own."""
    if request.param == "cuda":
        with compiler.gpu_target(compiler.target_for(torch.device("cuda")).removesuffix("a")):
            yield "cuda"
        return
    with compiler.gpu_target(request.param.partition("-")[0]), compiler.simulate(12) as counted:
        yield "cpu"
    assert counted.matrix_instructions > 0
    assert counted.bank_conflicts == 0


@pytest.mark.parametrize("name", MASKS)
def test_masks(place, name):
    mask, definition = masks_on(place)[name]
    check(*random_qkv(place, Q_LEN, KV_LEN, batch=1), mask=mask, definition=definition)


@pytest.mark.parametrize(
    ("dim", "value_dim", "dtype", "deterministic"),
    [
        (128, 128, torch.bfloat16, False),
        (40, 20, torch.float16, True),
        pytest.param(64, 64, torch.bfloat16, False, marks=WIDE),
        pytest.param(97, 97, torch.float16, False, marks=WIDE),
        pytest.param(192, 128, torch.bfloat16, False, marks=WIDE),
        pytest.param(256, 256, torch.bfloat16, False, marks=WIDE),
    ],
)
@pytest.mark.sanitize
def test_gradients(place, dim, value_dim, dtype, deterministic):
    shape = {"batch": 1, "kv_heads": 1, "dim": dim, "value_dim": value_dim, "dtype": dtype}
    tensors = random_qkv(place, 150, 131, **shape)
    check_gradients(*tensors, mask=causal, loss="out and lse", deterministic=deterministic)


def test_packed_documents_with_a_learned_bias(place):
    starts = ints([0, 1, 1, 140, 170], place)
    check_ragged(
        *random_qkv(place, 175, batch=1, dim=16),
        mask=masks.causal(),
        definition=last_on_last,
        score=lambda bias: lambda s, b, h, i, j: torch.tanh(s) + bias[i - j],
        tables=[torch.randn(140, device=place)],
        cu_seqlens_q=starts,
        cu_seqlens_kv=starts,
    )


@pytest.mark.sanitize
def test_decoding_from_pages_splits_a_long_sequence(place):
    lengths = [2300, 0, 37]
    k, v, table = paginate(*random_qkv(place, 2300, batch=3, heads=1)[1:], lengths, 16)
    check_ragged(
        random_qkv(place, 2, batch=3, heads=4)[0],
        k,
        v,
        mask=masks.causal(),
        definition=last_on_last,
        backward=False,
        kv_lengths=ints(lengths, place),
        page_table=table,
    )


def test_fp8_products_are_exact(place):
    """With one key for each query there is no weight to round."""
    q, k, v = (x.to(FP8) for x in random_qkv(place, 150, batch=1))
    out, lse = flashmsa.attention(q, k, v, mask=masks.window(0), return_lse=True)
    assert torch.equal(out, v.bfloat16())
    torch.testing.assert_close(lse, (q.float() * k.float()).sum(3) / 8)


def test_gfx942s_own_fp8(place):
    """Each finite code is a value that must come through, and the one NaN spoils its row."""
    q, k, _ = (x.to(FNUZ) for x in random_qkv(place, 150, batch=1))
    codes = torch.arange(q.numel(), device=place).view(q.shape).to(torch.uint8)
    v = codes.masked_fill(codes == 128, 0).view(FNUZ)
    k.view(torch.uint8)[0, 1, 70, 5] = 128
    out, lse = flashmsa.attention(q, k, v, mask=masks.window(0), return_lse=True)
    products = (q.float() * k.float()).sum(3) / 8
    torch.testing.assert_close(lse, products, equal_nan=True)
    assert torch.equal(out[~products.isnan()], v.bfloat16()[~products.isnan()])


@pytest.mark.parametrize("dtype", [FP8, FNUZ], ids=str)
@pytest.mark.parametrize(
    ("dim", "value_dim"),
    [
        (128, 128),
        (72, 40),
        *(pytest.param(*x, marks=WIDE) for x in [(64, 64), (20, 200), (192, 160), (256, 256)]),
    ],
)
def test_fp8_errs_no_more_than_rounded_weights(place, dtype, dim, value_dim):
    shapes = (1, 2, 150, dim), (1, 1, 330, dim), (1, 1, 330, value_dim)
    q, k, v = (torch.randn(shape, device=place).to(dtype) for shape in shapes)
    sinks = torch.randn(2, device=place)
    out = flashmsa.attention(q, k, v, mask=masks.causal(), sinks=sinks)
    exact, rounded = plain_fp8(q, k, v, sinks)
    assert (out - exact).norm() <= 2 * (rounded - exact).norm()


@pytest.mark.parametrize("dtype", [FP8, FNUZ], ids=str)
def test_fp8_queries_read_only_their_rows_of_pages(place, dtype):
    """Unused rows hold NaN. Each query has one key, so its output is that key's value."""
    lengths = [170, 81]
    q, k, v = (x.to(dtype).bfloat16() for x in random_qkv(place, 80, 170))
    *pools, table = paginate(k, v, lengths, 16)
    out = flashmsa.attention(
        *(x.to(dtype) for x in (q, *pools)),
        mask=masks.window(0),
        kv_lengths=ints(lengths, place),
        page_table=table,
    )
    assert torch.equal(
        out, torch.stack([x[:, n - 80 : n] for x, n in zip(v, lengths, strict=True)])
    )


@pytest.mark.parametrize("dtype", [FP8, FNUZ], ids=str)
def test_fp8_weights_stay_in_range_as_the_maximum_grows(place, dtype):
    """Each row's scores climb at a rate of its own, so some end just short of a rescaling."""
    q, k = torch.zeros(2, 1, 1, 256, 32, device=place)
    q[..., 0] = torch.arange(256) % 16 / 16
    q[..., 1] = torch.arange(256) // 16 / 256
    k[..., :2] = (torch.arange(256) // 32)[:, None]
    v = torch.ones_like(k)
    out = flashmsa.attention(q.to(dtype), k.to(dtype), v.to(dtype), scale=0.5)
    assert (out - 1).abs().max() <= 2**-4


@pytest.mark.parametrize("size", [128, pytest.param(48, marks=WIDE)])
def test_selection(place, size):
    q, k = coarse(1, 2, 300, 16, device=place), coarse(1, 1, 300, 16, device=place)
    lists = selection.select_blocks(q, k, size, 2, mask=causal)
    assert torch.equal(lists, as_lists(kept(pooled(scores_of(q, k, causal), size), 2), 2))


def _best_for(monkeypatch, hip=None, **properties):
    gpu = types.SimpleNamespace(name="Some GPU", **properties)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: gpu)
    monkeypatch.setattr(torch.version, "hip", hip)
    return _targets.best_for.__wrapped__(torch.device("cuda:0"))


@pytest.mark.parametrize(
    ("capability", "target"),
    [(80, "sm_80"), (87, "sm_86"), (89, "sm_89"), (90, "sm_90a"), (103, "sm_100"), (121, "sm_120")],
)
def test_each_nvidia_gpu_gets_the_newest_code_of_its_generation(monkeypatch, capability, target):
    with warnings.catch_warnings(action="error"):
        assert _best_for(monkeypatch, major=capability // 10, minor=capability % 10) == target


def test_old_nvidia_gpus(monkeypatch):
    with pytest.warns(UserWarning, match="older than sm_80. It gets plain generated kernels"):
        assert _best_for(monkeypatch, major=7, minor=5) == "sm_75"
    with pytest.raises(flashmsa.DeviceError, match=r"Some GPU \(sm_70\)"):
        _best_for(monkeypatch, major=7, minor=0)


def test_rocm_tensors(monkeypatch):
    assert _best_for(monkeypatch, "7.0", gcnArchName="gfx950:sramecc+:xnack-") == "gfx950"
    with pytest.raises(flashmsa.DeviceError, match=r"\(gfx90a\), and the AMD GPUs"):
        _best_for(monkeypatch, "7.0", gcnArchName="gfx90a")
