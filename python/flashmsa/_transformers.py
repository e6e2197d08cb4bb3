"""`attn_implementation="flashmsa"` for Hugging Face Transformers, which this module imports.

Transformers describes each mask as a function of positions before it builds a tensor from it. Here
the function itself travels to the attention.
"""

import functools
import sys
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import prepare_padding_mask
from transformers.utils import generic

from . import masks
from ._attention import ScoreFunction, attention
from ._flex import ANY_LENGTH, from_block_mask
from ._modifiers import both, capped, chain, from_tensor
from .masks import MaskFunction

_NAME = "flashmsa"
# Models hand on every keyword of `forward`. These would change the attention or its results.
_UNSUPPORTED = ("output_attentions", "head_mask", "indices", "block_indices", "sinks")


@functools.cache
def register() -> None:
    AttentionInterface.register(_NAME, _attend)
    AttentionMaskInterface.register(_NAME, _describe_mask)
    _tell_apart_from_flash_attn()


def _tell_apart_from_flash_attn() -> None:
    """Transformers takes any name that contains "flash" for flash-attn.

    It would try to load that package, and leave out the masks that flash-attn cannot take.
    """
    original = generic.is_flash_attention_requested

    def is_flash_attention_requested(
        config: Any = None, requested_attention_implementation: Any = None, *args: Any, **rest: Any
    ) -> bool:
        name = requested_attention_implementation
        is_flash = original(config, name, *args, **rest)
        return bool(is_flash) and (name if config is None else config._attn_implementation) != _NAME

    for name, module in list(sys.modules.items()):
        if name.startswith("transformers"):
            names = getattr(module, "__dict__", {})
            if names.get("is_flash_attention_requested") is original:
                names["is_flash_attention_requested"] = is_flash_attention_requested


class _FunctionMask(BlockMask):
    """One partial block. A BlockMask is what Transformers hands through its layers untouched."""

    ndim = 4
    has_padding = False

    def __radd__(self, scores: Tensor) -> NoReturn:
        raise NotImplementedError(
            "this model adds its mask to scores of its own, outside Transformers' attention "
            f'interface, so it cannot use attn_implementation="{_NAME}"'
        )


def _describe_mask(
    *,
    batch_size: int,
    q_length: int,
    kv_length: int,
    mask_function: MaskFunction,
    q_offset: int | Tensor = 0,
    kv_offset: int = 0,
    attention_mask: Tensor | None = None,
    device: torch.device | str = "cpu",
    **hints: Any,
) -> BlockMask:
    # A static cache advances its offset in place, before the attention reads it.
    first = q_offset.clone() if isinstance(q_offset, Tensor) else q_offset
    is_token = prepare_padding_mask(attention_mask, kv_length, kv_offset)

    def mask(b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
        keep = mask_function(b, h, i + first, j + kv_offset)
        return keep if is_token is None else keep & is_token[b, j + kv_offset]

    counts = torch.ones(batch_size, 1, 1, dtype=torch.int32, device=device)
    indices = counts.new_zeros(batch_size, 1, 1, 1)
    lengths, size = (q_length, kv_length), (ANY_LENGTH, ANY_LENGTH)
    result = _FunctionMask(lengths, counts, indices, None, None, None, None, None, None, size, mask)
    result.has_padding = is_token is not None
    return result


def _attend(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: BlockMask | Tensor | None,
    dropout: float = 0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    position_bias: Tensor | None = None,
    s_aux: Tensor | None = None,
    **extra: Any,
) -> tuple[Tensor, None]:
    for name in _UNSUPPORTED:
        if extra.get(name) is not None and extra[name] is not False:
            raise NotImplementedError(
                f'attn_implementation="{_NAME}" does not support {name}; use "eager" for that'
            )
    is_causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
    shape = (*query.shape[:3], key.shape[2])
    score_mod: ScoreFunction | None = None if softcap is None else capped(softcap)
    if position_bias is not None:
        score_mod = chain(score_mod, from_tensor("position_bias", position_bias, shape)[1])

    mask: MaskFunction | None
    if attention_mask is None:
        mask = _implied_mask(bool(is_causal), sliding_window)
    elif isinstance(attention_mask, _FunctionMask):
        mask = attention_mask.mask_mod
    elif isinstance(attention_mask, BlockMask):
        mask = from_block_mask(attention_mask, query, key)
    else:
        mask, bias = from_tensor("attention_mask", attention_mask[..., : shape[3]], shape)
        score_mod = chain(score_mod, bias)

    if extra.get("cu_seq_lens_q") is not None:
        mask = both(mask, _packed_by_offsets(extra["cu_seq_lens_q"], extra["cu_seq_lens_k"], shape))
    elif is_causal and isinstance(attention_mask, _FunctionMask) and not attention_mask.has_padding:
        mask = both(mask, _packed_by_positions(extra.get("position_ids"), shape))

    out = attention(
        query,
        key,
        value,
        mask=mask,
        score_mod=score_mod,
        scale=scaling,
        sinks=s_aux,
        dropout_p=dropout,
    )
    return out.transpose(1, 2).contiguous(), None


def _implied_mask(is_causal: bool, window: int | None) -> MaskFunction | None:
    if window is None:
        return masks.causal() if is_causal else None
    return masks.window(window - 1, 0 if is_causal else window - 1)


def _packed_by_offsets(q_starts: Tensor, k_starts: Tensor, shape: tuple[int, ...]) -> MaskFunction:
    batch, _, q_length, kv_length = shape
    if batch != 1 or q_length != kv_length:
        raise NotImplementedError(
            f"cu_seq_lens_q needs one row of packed tokens and an empty cache, but there are "
            f"{batch} rows of {q_length} queries and {kv_length} keys"
        )
    tokens = torch.arange(q_length, dtype=q_starts.dtype, device=q_starts.device)
    q_ids, k_ids = (torch.searchsorted(x, tokens, right=True) for x in (q_starts, k_starts))
    return lambda b, h, i, j: q_ids[i] == k_ids[j]


def _packed_by_positions(positions: Tensor | None, shape: tuple[int, ...]) -> MaskFunction | None:
    """Transformers' own masks miss packing once there is a cache, even an empty one."""
    if positions is None or positions.ndim != 2 or not positions.shape[1] == shape[2] == shape[3]:
        return None
    ids = (positions == 0).cumsum(1, dtype=torch.int32)
    return lambda b, h, i, j: ids[b, i] == ids[b, j]
