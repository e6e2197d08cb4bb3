"""Random programs on every target against float64, forward and backward.

A seed gives all that selects a program, which then runs on several shapes, strides and tables.
`--programs` and `--cases` widen the search.
"""

import contextlib
import random

import pytest
import torch

from dropout import next_factors
from flashmsa import compiler
from layouts import LAYOUTS
from oracle import random_qkv
from ragged import check_ragged, draw_side, paginate
from random_functions import HEADS, REACH, SEQUENCES, Functions

SIMULATED = ["sm_90a", "sm_80", "sm_86", "gfx942", "gfx950"]
# The seeds of a plain run. Hopper's own code has the most paths. Its last four have masks whose
# tile analysis ptxas would miscompile.
QUICK = {
    "cpu": [0, 1], "sm_90a": [2, 3], "sm_80": [4], "gfx942": [5], "gfx950": [6], "sm_86": [7],
    "cuda": [*range(16), 128, 147, 192, 238], "cuda-mma": range(4),
}  # fmt: skip
DIMS = [(128, 128), (128, 128), (64, 64), (64, 64), (96, 96), (192, 128), (256, 256)]
LAYOUT_KINDS = ["dense"] * 4 + ["lengths", "packed", "packed with lengths"]
PAGED = "pages with lengths"


def pytest_generate_tests(metafunc):
    wanted = metafunc.config.getoption("programs")
    no_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
    metafunc.parametrize(
        ("target", "seed"),
        [
            pytest.param(target, seed, marks=[no_gpu] if "cuda" in target else [])
            for target in ["cpu", *SIMULATED, "cuda", "cuda-mma"]
            for seed in wanted or QUICK.get(target, [])
        ],
    )


@pytest.fixture
def place(target):
    with contextlib.ExitStack() as stack:
        if target in SIMULATED:
            stack.enter_context(compiler.gpu_target(target))
            stack.enter_context(compiler.simulate(12))
        elif target == "cuda-mma":
            own = compiler.target_for(torch.device("cuda"))
            stack.enter_context(compiler.gpu_target(own.removesuffix("a")))
        yield "cuda" if "cuda" in target else "cpu"


class Program:
    def __init__(self, seed):
        rng = random.Random(seed)
        self.functions = Functions(rng)
        odd = rng.randint(1, 256), rng.randint(1, 256)
        self.dim, self.value_dim = rng.choice([*DIMS, odd, (odd[0] // 4 + 1, odd[1] // 4 + 1)])
        self.dtype = rng.choice([torch.bfloat16] * 5 + [torch.float16] * 4 + [torch.float32])
        self.q_kind = rng.choice(LAYOUT_KINDS)
        self.kv_kind = rng.choice([self.q_kind] * 5 + [rng.choice(LAYOUT_KINDS), PAGED])
        self.is_short = rng.random() < 0.2
        self.deterministic = rng.random() < 0.3
        self.has_sinks, self.has_dropout, self.has_offsets = (rng.random() < 0.2 for _ in range(3))

    def __str__(self):
        return "\n".join(f"{name}: {value}" for name, value in vars(self).items())

    def draw_lengths(self, rng):
        """One side may be long enough to be split."""
        near_edge = lambda: rng.choice([128, 192, 256]) + rng.randint(-1, 1)
        usual = lambda: rng.choice([near_edge(), rng.randint(65, 420)])
        long = rng.randint(2200, REACH - 128)
        if self.is_short:
            return rng.choice([1, 4, 16, rng.randint(1, 64)]), rng.choice([usual(), long])
        unequal = [(usual(), usual()), (usual(), rng.randint(8, 64))]
        return rng.choice([(usual(),) * 2] * 3 + unequal * 2 + [(long, 70), (70, long)])

    def run(self, rng, device, precise=False):
        most = self.draw_lengths(rng)
        heads, kv_heads = rng.choice([(1, 1), (2, 2), (2, 1), (3, 1), (4, 2)])
        count = rng.randint(1, SEQUENCES if most[0] * most[1] * heads < 10**5 else 1)
        q_shape, options = draw_side(rng, device, "q", self.q_kind, count, most[0])
        kv_shape, clauses = draw_side(rng, device, "kv", self.kv_kind, count, most[1])
        options |= clauses
        sizes = {"dim": self.dim, "value_dim": self.value_dim, "dtype": self.dtype}
        q = random_qkv(device, q_shape[1], batch=q_shape[0], heads=heads, **sizes)[0]
        _, k, v = random_qkv(device, kv_shape[1], batch=kv_shape[0], heads=kv_heads, **sizes)
        if self.kv_kind == PAGED:
            lengths, size = options["kv_lengths"].tolist(), rng.choice([1, 8, 16, 64, 256])
            k, v, options["page_table"] = paginate(k, v, lengths, size)

        shift = 0, 0, 0
        if self.has_offsets:
            shift = rng.randint(1, HEADS - heads), rng.randint(0, 127), rng.randint(0, 127)
            options |= zip(["head_offset", "q_offset", "kv_offset"], shift, strict=True)
        mask, score, tables = self.functions.bind(rng, device)
        rate = rng.choice([0.1, 0.5]) if self.has_dropout else 0
        layout = rng.choice(["plain"] * 4 + list(LAYOUTS))
        print(f"q {list(q.shape)}, k {list(k.shape)}, {layout}, {options}")

        def definition(b, h, i, j, _):
            return mask(torch.tensor(b, device=device), h + shift[0], i + shift[1], j + shift[2])

        check_ragged(
            q,
            k,
            v,
            torch.randn(heads, device=device) if self.has_sinks else None,
            mask=mask,
            definition=mask and definition,
            score=score,
            tables=tables,
            shift=shift,
            store=LAYOUTS.get(layout, torch.clone),
            backward=self.kv_kind != PAGED,
            deterministic=self.deterministic,
            precise=precise,
            scale=rng.choice([1, 1, 2.5, -0.7]) / self.dim**0.5,
            dropout_p=rate,
            weight=next_factors(rate, device, shift) if rate else None,
            **options,
        )


def test_random_program(place, target, seed, pytestconfig):
    program = Program(seed)
    if target in SIMULATED and program.dtype == torch.float32:
        program.dim, program.value_dim = 5, 3  # Each product is a simulated access to memory.
    print(program)
    misses = {}
    for case in range(pytestconfig.getoption("cases")):
        torch.manual_seed(1000 * seed + case)
        try:
            program.run(random.Random(f"{seed} {case}"), place, pytestconfig.getoption("precise"))
        except AssertionError as miss:
            misses[case] = miss
    report = "; ".join(f"{program.dtype}, case {case}: {miss!r}" for case, miss in misses.items())
    if misses:
        raise AssertionError(report) from misses[min(misses)]
