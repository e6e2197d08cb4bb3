"""Bad input gets an error that names the cause."""

import math

import pytest
import torch
from torch.autograd import forward_ad

import flashmsa
from flashmsa import masks
from oracle import causal, check, random_qkv

TABLE = torch.arange(8)
GRID = torch.ones(8, 2000)

UNTRACEABLE = [
    (lambda b, h, q, k: k <= q if q > 3 else k < 0, r"`if`.*torch\.where"),
    (lambda b, h, q, k: k <= q and k > 0, r"`and`.*use &"),
    (lambda b, h, q, k: 0 <= q - k <= 4, "chained comparison"),
    (lambda b, h, q, k: max(q, k) > 2, r"torch\.maximum"),
    (lambda b, h, q, k: k <= q.item(), "used as a Python number"),
    (lambda b, h, q, k: k <= math.sqrt(q), "in place of math's"),
    (lambda b, h, q, k: k <= [1, 2][h], "index tensors, not lists"),
    (lambda b, h, q, k: torch.erfinv(q) > k, "`erfinv` is not supported"),
    (lambda b, h, q, k: torch.round(q / 3, decimals=1) > k, "`round` is not supported with"),
    (lambda b, h, q, k: q / 2 & k, "need booleans or integers"),
    (lambda q, k: k <= q, r"must take the arguments \(b, h, q_idx, kv_idx\)"),
    (lambda b, h, q, k: None, "must return a tensor, but returned None"),
    (lambda b, h, q, k: q - k, "must return a boolean, but returned torch.int64"),
    (lambda b, h, q, k: k == TABLE, r"returned shape \[8\]"),
    (lambda b, h, q, k: TABLE[q, k] > 0, "2 indices are too many"),
    (lambda b, h, q, k: TABLE[q / 2] > 0, "an index has dtype torch.float32"),
    (lambda b, h, q, k: GRID[q][q:].any(), "a slice has a tensor for a bound"),
    (lambda b, h, q, k: GRID[q].sum() > k, "covers 2000 elements, and the limit is 1024"),
    (lambda b, h, q, k: (GRID[q] + TABLE).any(), "2000 and 8 do not broadcast"),
    (lambda b, h, q, k: TABLE.add_(q)[k] > 0, "captured tensor is changed in place"),
    (lambda b, h, q, k: TABLE.to(torch.complex64)[q] == 0, "complex64 is not supported"),
]


@pytest.mark.parametrize(("mask", "message"), UNTRACEABLE, ids=range(len(UNTRACEABLE)))
def test_untraceable_mask(mask, message):
    with pytest.raises(flashmsa.TraceError, match=message):
        flashmsa.attention(*random_qkv("cpu", 8), mask=mask)


def test_score_function_with_the_arguments_of_a_mask():
    with pytest.raises(flashmsa.TraceError, match=r"\(score, b, h, q_idx, kv_idx\)"):
        flashmsa.attention(*random_qkv("cpu", 8), score_mod=causal)


def test_exception_of_the_function_itself():
    def mask(b, h, q, k):
        raise LookupError("the user's own")

    with pytest.raises(LookupError, match="the user's own"):
        flashmsa.attention(*random_qkv("cpu", 8), mask=mask)


def test_traced_tensor_kept_for_later():
    kept = []

    def mask(b, h, q, k):
        kept.append(q)
        return k <= kept[0]

    with pytest.warns(flashmsa.RetraceWarning):
        flashmsa.to_mlir(*random_qkv("cpu", 8), mask=mask)
    with pytest.raises(flashmsa.TraceError, match="kept from an earlier trace"):
        flashmsa.to_mlir(*random_qkv("cpu", 8), mask=mask)


BAD_ARGUMENTS = {
    "not_a_tensor": (lambda q, k, v: {"q": [1.0]}, TypeError, "q must be a tensor"),
    "q_rank": (lambda q, k, v: {"q": q[0]}, ValueError, r"q has shape \[2, 8, 64\]"),
    "k_rank": (lambda q, k, v: {"k": k[None]}, ValueError, "rank|shape"),
    "float64": (lambda q, k, v: {"q": q.double()}, TypeError, "use float16, bfloat16 or float32"),
    "mixed_dtypes": (lambda q, k, v: {"v": v.half()}, TypeError, "v has dtype torch.float16"),
    "mixed_devices": (lambda q, k, v: {"k": k.to("meta")}, ValueError, "k is on meta"),
    "dim_too_large": (lambda q, k, v: {"v": v.repeat(1, 1, 1, 5)}, ValueError, "from 1 to 256"),
    "dim_zero": (lambda q, k, v: {"v": v[..., :0]}, ValueError, "from 1 to 256"),
    "dims": (lambda q, k, v: {"k": k[..., :32]}, ValueError, "32"),
    "batches": (lambda q, k, v: {"q": q[:1]}, ValueError, "batch"),
    "lengths": (lambda q, k, v: {"v": v[:, :, :5]}, ValueError, "length"),
    "head_ratio": (lambda q, k, v: {"q": q[:, [0, 0, 1]]}, ValueError, "multiple"),
    "too_long": (
        lambda q, k, v: dict.fromkeys("kv", k[:, :, :1].expand(-1, -1, 2**31, -1)) | {"mask": None},
        ValueError,
        "2147483647",
    ),
    "scale": (lambda q, k, v: {"scale": q.sum()}, TypeError, "scale must be a number"),
    "mask_kind": (lambda q, k, v: {"mask": "causal"}, TypeError, "mask must be a function"),
    "score_kind": (lambda q, k, v: {"score_mod": q}, TypeError, "score_mod must be a function"),
    "mask_dtype": (lambda q, k, v: {"mask": q.new_ones(8, 8)}, TypeError, "must be boolean"),
    "mask_shape": (lambda q, k, v: {"mask": q.new_ones(8, 7) > 0}, ValueError, "must broadcast"),
}


@pytest.mark.parametrize("name", BAD_ARGUMENTS)
def test_bad_argument_after_a_good_call(device, name):
    change, error, message = BAD_ARGUMENTS[name]
    q, k, v = random_qkv(device, 8)
    good = {"q": q, "k": k, "v": v, "mask": q.new_ones(8, 8) > 0, "return_lse": True}
    flashmsa.attention(**good)
    with pytest.raises(error, match=message):
        flashmsa.attention(**good | change(q, k, v))


def test_table_on_another_device(device):
    table = torch.arange(8, device="meta" if device == "cpu" else "cpu")
    with pytest.raises(ValueError, match=f"on {table.device}, but q is on {device}"):
        flashmsa.attention(*random_qkv(device, 8), mask=lambda b, h, q, k: table[q] > k)


def test_unsupported_device():
    with pytest.raises(flashmsa.DeviceError, match="these are on meta"):
        flashmsa.attention(*random_qkv("meta", 8))


def test_unknown_chip():
    with pytest.raises(ValueError, match="unknown target 'sm_1'"):
        flashmsa.compiler.precompile(flashmsa.to_mlir(*random_qkv("cpu", 8)), "sm_1")


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: masks.window(-1), ValueError, "left is -1; make it at least 0"),
        (lambda: masks.window(1.5), TypeError, "left must be an integer"),
        (lambda: masks.strided(0), ValueError, "step is 0; make it at least 1"),
        (lambda: masks.global_tokens([3, -1]), ValueError, "position is -1"),
        (lambda: masks.documents([0, 1]), TypeError, "ids must be a tensor"),
        (lambda: masks.documents(GRID), TypeError, "ids has dtype torch.float32"),
        (lambda: masks.blocks(TABLE > 0, 64), ValueError, "table has 1 axes"),
        (lambda: masks.per_document(TABLE, TABLE), TypeError, "mask must be a named mask"),
        (lambda: masks.causal() and masks.window(1), TypeError, "join masks with &"),
        (lambda: masks.causal() & 3, TypeError, "unsupported operand"),
        (lambda: masks.causal()(*TABLE[:4]), flashmsa.TraceError, "outside flashmsa.attention"),
    ],
)
def test_bad_named_mask(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_no_grad(device):
    q, k, v = random_qkv(device, 8)
    with torch.no_grad():
        assert not check(q.requires_grad_(), k, v)[0].requires_grad


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
def test_forward_mode_raises():
    q, k, v = random_qkv("cpu", 8)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        flashmsa.attention(forward_ad.make_dual(q, q), k, v, return_lse=True)
