"""What a workload should compute, and how much of that work is useful."""

import math
from collections.abc import Iterator

import torch

from .workloads import Inputs

SAMPLED_ROWS = 48
# For the worst sampled row. Rounding the weights and the output to bf16 gives about 3e-3.
TOLERANCE = 1e-2
STRIP_PAIRS = 2**27


def mask_strips(inputs: Inputs, multiple: int = 1) -> Iterator[torch.Tensor]:
    """The mask as [heads or 1, rows, keys], a multiple of `multiple` queries at a time."""
    assert inputs.mask
    _, heads, q_len, _ = inputs.q.shape
    kv_len, device = inputs.k.shape[2], inputs.q.device
    b = torch.zeros((), dtype=torch.int64, device=device)
    h = torch.arange(heads, device=device)[:, None, None]
    q = torch.arange(q_len, device=device)[None, :, None]
    k = torch.arange(kv_len, device=device)[None, None, :]
    distinct_heads = len(inputs.mask(b, h, q[:, :1], k[..., :1]))
    rows = max(STRIP_PAIRS // (distinct_heads * kv_len * multiple), 1) * multiple
    for strip in q.split(rows, dim=1):
        yield inputs.mask(b, h, strip, k).expand(distinct_heads, strip.shape[1], kv_len)


def useful_flops(inputs: Inputs) -> int:
    """Both products, on the unmasked pairs only."""
    batch, heads, q_len, dim = inputs.q.shape
    pairs = heads * q_len * inputs.k.shape[2]
    if inputs.mask:
        pairs = int(sum(strip.sum() * (heads // len(strip)) for strip in mask_strips(inputs)))
    return 2 * batch * pairs * (dim + inputs.v.shape[3])


class Reference:
    """Attention in float64 for some rows of the first, a middle and the last head."""

    def __init__(self, inputs: Inputs) -> None:
        batch, heads, q_len, _ = inputs.q.shape
        drawn = torch.randint(q_len, [SAMPLED_ROWS], generator=torch.Generator().manual_seed(0))
        self._rows = torch.tensor(sorted({0, q_len - 1, *drawn.tolist()}), device=inputs.q.device)
        sampled = {(0, 0), (batch // 2, heads // 2), (batch - 1, heads - 1)}
        self._expected = {(b, h): self._attend(inputs, b, h) for b, h in sampled}

    def _attend(self, inputs: Inputs, b: int, h: int) -> torch.Tensor:
        q, k, v, mask, score_mod = inputs
        kv_head = h // (q.shape[1] // k.shape[1])
        keys = torch.arange(k.shape[2], device=q.device)
        positions = keys.new_tensor(b), keys.new_tensor(h), self._rows[:, None], keys[None, :]
        scores = q[b, h, self._rows].double() @ k[b, kv_head].double().T / math.sqrt(q.shape[3])
        if score_mod:
            scores = score_mod(scores, *positions)
        if mask:
            scores = scores.masked_fill(~mask(*positions), -math.inf)
        return scores.softmax(-1).nan_to_num() @ v[b, kv_head].double()

    def check(self, out: torch.Tensor) -> float:
        """The relative error of the worst sampled row. Raises if the result is wrong."""
        if not out.isfinite().all():
            raise AssertionError("wrong result: it is not finite")
        errors = [
            (out[b, h, self._rows] - rows).norm(dim=-1) / rows.norm(dim=-1).clamp(min=1e-30)
            for (b, h), rows in self._expected.items()
        ]
        worst = float(torch.stack(errors).max())
        if worst > TOLERANCE:
            raise AssertionError(f"wrong result: a row has relative error {worst:.2e}")
        return worst
