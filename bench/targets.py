"""The forward speed that each workload must reach, and the speed aimed for."""

from typing import NamedTuple


class Target(NamedTuple):
    """Speed-ups over a peer. Where no peer can run the workload, times in milliseconds."""

    peer: str | None
    must: float
    goal: float


TARGETS = {
    "full-8k": Target("cudnn", 1.04, 1.15),
    "causal-1k-b1": Target("cudnn", 1.18, 1.30),
    "causal-4k-b1": Target("cudnn", 1.17, 1.29),
    "causal-4k-b16": Target("cudnn", 1.06, 1.17),
    "causal-16k": Target("cudnn", 1.09, 1.21),
    "causal-8k-gqa": Target("cudnn", 1.10, 1.22),
    "causal-8k-d64": Target("cudnn", 1.14, 1.27),
    "causal-8k-d96": Target("cudnn", 1.25, 1.38),
    "causal-8k-d256": Target("cudnn", 1.17, 1.30),
    "causal-8k-d192v128": Target("cudnn", 0.95, 1.05),
    "causal-8k-softcap": Target("flex128", 2.69, 3.34),
    "causal-8k-alibi": Target("flex128", 1.67, 2.01),
    "window256-32k": Target("flex128", 1.80, 2.43),
    "window1024-32k": Target("flex128", 1.69, 1.98),
    "window-global-8k": Target("flex128", 1.64, 1.99),
    "window-global-32k": Target("flex128", 1.76, 2.09),
    "window-global-128k": Target("flex128", 1.75, 2.08),
    "local-global-40k": Target("flex128", 1.71, 2.02),
    "block-hybrid-16k": Target("flex64", 1.35, 1.74),
    "dilated-32k": Target("flex128", 6.61, 8.36),
    "strided-16k": Target("flex128", 9.40, 19.47),
    "prefix-16k": Target("flex128", 1.70, 1.92),
    "documents-32k": Target("flex128", 1.80, 2.07),
    "blocks128-40pct-16k": Target("flex128", 1.62, 1.90),
    "blocks64-10pct-16k": Target("flex64", 1.32, 1.89),
    "columns-40pct-16k": Target("flex128", 3.01, 4.52),
    "top16-blocks-32k": Target("flex128", 17.94, 31.65),
    "decode-b1-128k": Target("cudnn", 0.95, 1.05),
    "decode-b64-8k": Target("cudnn", 0.95, 1.05),
    "decode-b16-window-global-128k": Target(None, 0.035, 0.022),
}
