"""Each traced operator against PyTorch's own result, dtype included.

A group of expressions shares one program, in which the head chooses the expression and the query
chooses its inputs.
"""

import functools
import math
import operator
from types import SimpleNamespace

import pytest
import torch
from torch.nn import functional
from torch.nn.attention.flex_attention import and_masks, or_masks

import flashmsa

ROWS = 48

# In these, t holds the tables, and n is the query's position.
EXACT = {
    "arithmetic": [
        lambda t, n: t.i[n] + t.j[n] * 3 - n,
        lambda t, n: 5 - t.i[n],
        lambda t, n: torch.add(t.i[n], t.j[n], alpha=2),
        lambda t, n: -t.i[n] + abs(t.j[n]),
        lambda t, n: t.i[n] * 2**40,
        lambda t, n: t.i[n] + t.huge,
        lambda t, n: t.i[n] ** 3 + t.i[n].square(),
        lambda t, n: 2 ** (n % 40),
        lambda t, n: t.j[n] ** (n % 8),
        lambda t, n: t.i[n].sign(),
        lambda t, n: t.i[n].clamp(-3, t.seven),
        lambda t, n: torch.clamp(t.i[n], min=t.j[n]),
        lambda t, n: torch.minimum(t.i[n], n) + torch.max(t.i[n], n),
        lambda t, n: torch.where(t.flag[n], t.i[n], 4),
        lambda t, n: t.i[n].where(t.flag[n], n),
        lambda t, n: t.i[n].masked_fill(t.flag[n], 9),
    ],
    "division": [
        lambda t, n: t.i[n] // 4,
        lambda t, n: t.i[n] // -t.seven,
        lambda t, n: t.i[n] // t.j[n],
        lambda t, n: 100 // t.j[n],
        lambda t, n: t.i[n] % t.seven,
        lambda t, n: t.i[n] % -4,
        lambda t, n: t.i[n] % t.j[n],
        lambda t, n: -100 % t.j[n],
        lambda t, n: (n - 20) % 6,
        lambda t, n: n * 6364136223846793005 % 13,
        lambda t, n: torch.fmod(t.i[n], t.j[n]),
        lambda t, n: torch.div(t.i[n], t.j[n], rounding_mode="trunc"),
        lambda t, n: torch.div(t.i[n], 3, rounding_mode="floor"),
    ],
    "bits": [
        lambda t, n: t.i[n] & 12 | t.j[n] ^ 5,
        lambda t, n: 6 & ~t.i[n],
        lambda t, n: (t.i[n] << 3) + (t.i[n] >> t.seven - 5),
        lambda t, n: 1 << n,
        lambda t, n: t.i[n] << 2 * n,
        lambda t, n: t.i[n] >> 2 * n,
        lambda t, n: t.byte[n] >> 1,
        lambda t, n: ~t.byte[n],
    ],
    "booleans": [
        lambda t, n: (t.i[n] < t.j[n]) | (t.i[n] >= 30),
        lambda t, n: (t.i[n] != 0) & ~t.flag[n] ^ (n > t.seven),
        lambda t, n: t.flag[n] == (n < 20),
        lambda t, n: t.flag[n] > (n < 20),
        lambda t, n: t.flag[n] + (n < 20),
        lambda t, n: t.flag[n] * (n < 20),
        lambda t, n: t.flag[n] & True,
        lambda t, n: torch.logical_xor(t.i[n], t.flag[n]).logical_not(),
        lambda t, n: n.new_ones((), dtype=torch.bool) & t.flag[n],
        lambda t, n: t.x[n] <= 0.25,
        lambda t, n: t.special[n].isnan() + 2 * t.special[n].isinf() + 4 * t.special[n].isfinite(),
        lambda t, n: (t.special[n] != 1) + 2 * (t.special[n] >= 1),
        lambda t, n: and_masks(lambda *i: i[2] > 3, or_masks(lambda *i: t.flag[i[3]]))(n, n, n, n),
    ],
    "types": [
        lambda t, n: t.int32[n] * 2**20,
        lambda t, n: t.int32[n] + n,
        lambda t, n: t.byte[n] + 200,
        lambda t, n: t.byte[n] // 3 + t.byte[n].char(),
        lambda t, n: t.byte[n] > 127,
        lambda t, n: t.flag[n] + t.seven,
        lambda t, n: t.i[n].short().to(torch.uint8),
        lambda t, n: (t.x[n] * 9).long(),
        lambda t, n: t.x[n].bool(),
        lambda t, n: t.flag[n].to(n.device, torch.int32),
        lambda t, n: t.i[n].type_as(t.int32),
        lambda t, n: torch.tensor(3, device=n.device) * torch.ones_like(n),
        lambda t, n: torch.full((), t.seven, dtype=torch.int16) + n.new_zeros(()).int(),
        lambda t, n: n + t.scalar * t.cpu_scalar,
        lambda t, n: operator.iadd(t.int32[n].clone(), n),
    ],
    "indexing": [
        lambda t, n: t.grid[n][n % 5],
        lambda t, n: t.grid[n, -1] + t.grid[-1 - n, 0],
        lambda t, n: t.i[t.j[n]],
        lambda t, n: t.grid[..., 2][n] + t.grid[:, 3][n],
        lambda t, n: t.grid[n, 1:][n % 4] + t.i[::2][n // 2] + t.i[-t.seven :][-1 - n % 7],
        lambda t, n: t.grid[None, n, None][0, 0, 1],
        lambda t, n: (t.grid * 2 + t.i[:, None])[n, 4],
        lambda t, n: t.grid[n, [4, 0]][n % 2],
        lambda t, n: t.grid[t.grid[n].abs() % ROWS, 1][3],
        lambda t, n: torch.tensor([4, t.seven, 1], device=n.device)[n % 3],
        lambda t, n: torch.arange(2, 200, 3, device=n.device)[n],
        lambda t, n: torch.stack([n, t.i[n]])[n % 2],
        lambda t, n: t.i.cumsum(0)[n] + t.grid.T[2, n] + t.grid.view(-1)[n],
        lambda t, n: n + t.grid.shape[1] * t.grid.size(0) + len(t.i),
    ],
    "reductions": [
        lambda t, n: (t.grid[n] == t.j[n].unsqueeze(-1)).any(dim=-1),
        lambda t, n: torch.all(t.grid[n] > -7),
        lambda t, n: t.grid[n].sum() + (t.grid[n] > 0).sum(0),
        lambda t, n: t.grid[n].prod(),
        lambda t, n: t.grid[n].amax(-1) - t.grid[n].min(),
        lambda t, n: (t.grid[n, :, None] * t.grid[0]).sum(1, keepdim=True).squeeze(1)[n % 5],
        lambda t, n: t.grid[n, :0].sum() + t.grid[n, :0].all(),
        lambda t, n: sum(t.grid[n]),
    ],
}

APPROXIMATE = {
    "float_arithmetic": [
        lambda t, n: t.x[n] * t.half + 1 - t.y[n],
        lambda t, n: t.i[n] / t.j[n] + 2 / t.y[n] + n / t.seven,
        lambda t, n: t.i[n] * 0.5,
        lambda t, n: t.x[n] % 0.75 + t.x[n] // 0.75,
        lambda t, n: t.x[n].floor() + 2 * t.x[n].ceil() + 4 * t.x[n].trunc() + (n / 2).round(),
        lambda t, n: t.x[n].clamp(-0.5, t.half) + t.x[n].abs().neg(),
        lambda t, n: t.x[n] ** 2 + t.y[n].reciprocal(),
        lambda t, n: torch.lerp(t.x[n], t.y[n], 0.25),
        lambda t, n: t.bf16[n] * 1.7,
        lambda t, n: t.bf16[n].half() + t.i[n],
        lambda t, n: t.bf16[n] + t.x[n],
        lambda t, n: t.x[n].double() / 3,
        lambda t, n: t.x[n] * math.sqrt(t.seven) + float("-1e-1"),
        lambda t, n: torch.dot(t.rows[n], t.rows[0]) + t.rows[n] @ t.rows[1] + t.rows[n].mean(),
    ],
    "exponentials": [
        lambda t, n: t.x[n].exp() + torch.exp2(-n) + t.x[n].expm1(),
        lambda t, n: t.y[n].log() + torch.log2(n + 1) + t.y[n].log10() + t.y[n].log1p(),
        lambda t, n: t.y[n].sqrt() + t.y[n].rsqrt(),
        lambda t, n: t.y[n] ** t.x[n] + 2 ** t.x[n] + t.y[n] ** -1.5,
        lambda t, n: t.x[n].tanh() + t.x[n].sigmoid(),
    ],
    "activations": [
        lambda t, n: functional.relu(t.x[n]) + functional.leaky_relu(t.x[n], 0.2),
        lambda t, n: functional.silu(t.x[n]) + functional.elu(t.x[n]),
        lambda t, n: functional.softplus(t.x[n], beta=2) + functional.logsigmoid(t.x[n]),
        lambda t, n: functional.gelu(t.x[n]) + functional.gelu(t.x[n], approximate="tanh"),
    ],
    "trigonometry": [
        lambda t, n: t.x[n].sin() + 2 * t.x[n].cos() + (t.x[n] / 4).tan(),
        lambda t, n: (t.x[n] / 4).asin() + 2 * (t.x[n] / 4).acos() + t.x[n].atan(),
        lambda t, n: t.x[n].sinh() + 2 * t.x[n].cosh() + torch.atan2(t.x[n], t.y[n]),
    ],
}


@functools.cache
def tables(device):
    generator = torch.Generator().manual_seed(0)
    integers = functools.partial(torch.randint, generator=generator)
    x, y = torch.rand(2, ROWS, generator=generator)
    tensors = {
        "i": integers(-50, 50, [ROWS]),
        "j": integers(1, 9, [ROWS]) * (2 * integers(2, [ROWS]) - 1),
        "int32": integers(-5000, 5000, [ROWS]).int(),
        "byte": integers(256, [ROWS]).byte(),
        "flag": integers(2, [ROWS]).bool(),
        "grid": integers(-9, 9, [ROWS, 5]),
        "scalar": torch.tensor(11),
        "x": 6 * x - 3,
        "y": 2 * y + 0.5,
        "bf16": (6 * y - 3).bfloat16(),
        "rows": torch.randn(ROWS, 6, generator=generator),
        "special": torch.tensor([math.nan, math.inf, -math.inf, 1.0]).repeat(ROWS // 4),
    }
    moved = {name: tensor.to(device) for name, tensor in tensors.items()}
    return SimpleNamespace(**moved, cpu_scalar=torch.tensor(-3), seven=7, half=0.5, huge=2**45)


def evaluate(expressions, device, compare):
    """`compare(got, expected)` for each expression and row, computed as a score."""
    wanted = [
        torch.stack([expression(tables("cpu"), n) for n in torch.arange(ROWS)]).to(device)
        for expression in expressions
    ]
    t = tables(device)

    def score_mod(score, b, h, n, k):
        results = []
        for expression, expected in zip(expressions, wanted, strict=True):
            got = expression(t, n)
            assert got.dtype == expected.dtype, f"expression {len(results)}"
            results.append(compare(got, expected[n]).float())
        return torch.stack(results)[h]

    q = torch.zeros(1, len(expressions), ROWS, 64, device=device, dtype=torch.bfloat16)
    # With one key, the log-sum-exp is the score.
    one_key = q[:, :, :1]
    return flashmsa.attention(q, one_key, one_key, score_mod=score_mod, return_lse=True)[1][0]


@pytest.mark.parametrize("group", EXACT)
def test_exact(device, group):
    differs = evaluate(EXACT[group], device, operator.ne)
    assert (differs.abs() < 0.5).all(1).logical_not().nonzero().flatten().tolist() == []


@pytest.mark.parametrize("group", APPROXIMATE)
def test_approximate(device, group):
    errors = evaluate(APPROXIMATE[group], device, lambda x, y: (x - y) / (1 + y.abs()))
    # The GPU's tanh instruction is good to 2⁻¹¹.
    tolerance = 2**-11 if device == "cuda" and group in ("exponentials", "activations") else 1e-5
    assert (errors.abs() < tolerance).all(1).logical_not().nonzero().flatten().tolist() == []


def test_reads_are_clamped_and_division_by_zero_is_safe(device):
    table = torch.tensor([1.0, 2.0, 3.0], device=device)
    q = torch.zeros(1, 1, 5, 64, device=device, dtype=torch.bfloat16)
    score_mod = lambda s, b, h, n, k: table[(n - 2) * 10**12] + (n + 1) // k * 10 + n % k
    lse = flashmsa.attention(q, q[:, :, :1], q[:, :, :1], score_mod=score_mod, return_lse=True)[1]
    assert lse.flatten().round().tolist() == [11, 21, 31, 43, 53]
