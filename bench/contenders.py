"""flashmsa and its peers, each as a function of no arguments that computes a workload."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import flashmsa

from .forms import Call
from .inputs import Inputs
from .reference import mask_strips

FLASHMSA = "flashmsa"
# The block size and compile mode of each FlexAttention peer.
FLEX = {"flex128": (128, None), "flex64": (64, "max-autotune-no-cudagraphs")}

# PyTorch's flash back end is FlashAttention-2.
SDPA = {"cudnn": SDPBackend.CUDNN_ATTENTION, "flash": SDPBackend.FLASH_ATTENTION}
DENSE_PEER = "flash" if torch.version.hip else "cudnn"

FORWARD, BACKWARD, DETERMINISTIC = "forward", "backward", "deterministic"


class Pass(NamedTuple):
    direction: str
    mode: str = ""  # a keyword of flashmsa's that is set

    @property
    def keywords(self) -> dict[str, Any]:
        return {self.mode: True} if self.mode else {}


# In a mode, even a forward pass saves what the backward pass needs.
PASSES = {
    FORWARD: Pass(FORWARD),
    BACKWARD: Pass(BACKWARD),
    DETERMINISTIC: Pass(BACKWARD, "deterministic"),
    "precise-forward": Pass(FORWARD, "precise"),
    "precise": Pass(BACKWARD, "precise"),
}

Attend = Callable[[], torch.Tensor]
# Gives the output of a forward pass, or dq, dk and dv.
Run = Callable[[], Sequence[torch.Tensor]]


class Contender(NamedTuple):
    name: str
    options: str = ""
    timed_pass: str = FORWARD


@contextlib.contextmanager
def prepared(contender: Contender, inputs: Inputs, call: Call) -> Iterator[Run]:
    """`call` is flashmsa's form of `inputs`."""
    if contender.name == FLASHMSA:
        inputs = inputs._replace(q=call.q, k=call.k, v=call.v)
    inputs = _for_pass(contender, inputs)
    with _attention(contender, inputs, call.keywords) as attend:
        yield _run(contender, inputs, attend)


def _for_pass(contender: Contender, inputs: Inputs) -> Inputs:
    if contender.timed_pass == FORWARD:
        return inputs
    return Inputs(*(x.detach().requires_grad_() for x in inputs[:3]), *inputs[3:])


def _run(contender: Contender, inputs: Inputs, attend: Attend) -> Run:
    if PASSES[contender.timed_pass].direction == FORWARD:
        return lambda: [attend()]
    out, dout = attend(), inputs.output_gradient()
    return lambda: torch.autograd.grad(out, inputs[:3], dout, retain_graph=True)


@contextlib.contextmanager
def _attention(contender: Contender, inputs: Inputs, keywords: dict[str, Any]) -> Iterator[Attend]:
    q, k, v, mask, _ = inputs
    if contender.name == FLASHMSA:
        keywords = keywords | PASSES[contender.timed_pass].keywords
        with flashmsa.compiler.gpu_options(contender.options):
            yield lambda: flashmsa.attention(q, k, v, **keywords)
    elif contender.name in FLEX:
        yield flex(contender.name, inputs, *live_blocks(inputs, FLEX[contender.name][0]))
    else:
        # These are the peer only where the mask is causal or absent.
        options = {"is_causal": mask is not None, "enable_gqa": q.shape[1] != k.shape[1]}
        with sdpa_kernel(SDPA[contender.name] if q.is_cuda else SDPBackend.MATH):
            yield lambda: torch.nn.functional.scaled_dot_product_attention(q, k, v, **options)


def live_blocks(inputs: Inputs, size: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The partial and the full blocks, each as [heads or 1, query blocks, key blocks]."""
    some, every = [], []
    for strip in mask_strips(inputs, size):
        blocks = strip.unflatten(2, (-1, size)).unflatten(1, (-1, size))
        some.append(blocks.any(2).any(3))
        every.append(blocks.all(2).all(3))
    full = torch.cat(every, 1)
    return torch.cat(some, 1) & ~full, full


def block_mask(inputs: Inputs, size: int, partial: torch.Tensor, full: torch.Tensor) -> Any:
    # Importing FlexAttention takes seconds, which runs without peers should not pay.
    from torch.nn.attention.flex_attention import BlockMask

    def listed(live: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        flags = live[None].int()
        return flags.sum(-1).int(), flags.argsort(dim=-1, descending=True, stable=True).int()

    return BlockMask.from_kv_blocks(
        *listed(partial), *listed(full), BLOCK_SIZE=size, mask_mod=inputs.mask
    )


def flex(name: str, inputs: Inputs, partial: torch.Tensor, full: torch.Tensor) -> Attend:
    from torch._functorch import config
    from torch.nn.attention.flex_attention import flex_attention

    q, k, v, _, score_mod = inputs
    size, mode = FLEX[name]
    blocks = block_mask(inputs, size, partial, full)
    torch.compiler.reset()  # or the ninth workload would pass the limit on recompiles
    config.donated_buffer = False  # or a backward pass could run only once
    backend = "inductor" if q.is_cuda else "eager"
    compiled = torch.compile(flex_attention, backend=backend, mode=mode, dynamic=False)
    grouped = q.shape[1] != k.shape[1]
    return lambda: compiled(q, k, v, score_mod=score_mod, block_mask=blocks, enable_gqa=grouped)


def precompile_flex(contender: Contender, inputs: Inputs) -> None:
    """Fills Inductor's disk cache, for which only the shape of the block mask matters."""
    size, inputs = FLEX[contender.name][0], _for_pass(contender, inputs)
    heads = len(next(mask_strips(inputs)))
    shape = heads, inputs.q.shape[2] // size, inputs.k.shape[2] // size
    empty = torch.zeros(shape, dtype=torch.bool, device=inputs.q.device)
    _run(contender, inputs, flex(contender.name, inputs, empty, empty))()
