"""Checks and converts the keywords of `attention` that become arguments of its program."""

import numbers
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ._checks import INDEX_DTYPES, as_integer, broadcasts_to, check_device, check_tensor
from ._operands import DATA_DTYPES

OFFSETS = ("q_offset", "kv_offset", "head_offset")
SCALES = ("q_scale", "k_scale", "v_scale")

_OFFSET_LIMIT = 2**31


def parameters(
    q: Tensor, k: Tensor, keywords: Mapping[str, Any], draws: bool = True
) -> dict[str, Any]:
    """Those that are given, by their names in the dialect. They follow q, k and v in a program.

    Dropout adds a `seed`, which comes from PyTorch's generator if it `draws`.
    """
    given: dict[str, Any] = {}
    for name in _ORDER:
        value = keywords.get(name)
        if value is None or (name in _ZERO_IF_ABSENT and _is_zero(value)):
            continue
        given[name] = _CONVERTERS[name](name, value, q, k, given)
    if "dropout_p" in given:
        # As a tensor it costs no wait for the device, and each replay of a CUDA graph renews it.
        given["seed"] = (
            torch.randint(2**62, (), device=q.device)
            if draws
            else q.new_empty((), dtype=torch.int64)
        )
    return given


def count_sequences(q: Tensor, given: Mapping[str, Any]) -> int:
    count: int = given["cu_seqlens_q"].shape[0] - 1 if "cu_seqlens_q" in given else q.shape[0]
    return count


def key_capacity(k: Tensor, given: Mapping[str, Any]) -> int:
    """The most keys that a sequence can have."""
    pages: int = given["page_table"].shape[1] if "page_table" in given else 1
    return pages * k.shape[2]


def _is_zero(value: Any) -> bool:
    return type(value) in (int, float) and value == 0


def _tensor(name: str, value: Any, q: Tensor, dtypes: tuple[torch.dtype, ...]) -> Tensor:
    tensor = check_tensor(name, value)
    if tensor.dtype not in dtypes:
        choices = " or ".join(str(dtype).removeprefix("torch.") for dtype in dtypes)
        raise TypeError(f"{name} has dtype {tensor.dtype}; use {choices}")
    check_device(name, tensor, q.device)
    return tensor


def _wrong_shape(name: str, tensor: Tensor, expected: str) -> ValueError:
    return ValueError(f"{name} has shape {list(tensor.shape)}; make it {expected}")


def _is_on_host(value: Any, q: Tensor) -> bool:
    """Whether it is a number, or a tensor that stands for one."""
    return not isinstance(value, Tensor) or (value.ndim == 0 and value.device != q.device)


def _real(name: str, value: Any, advice: str = "") -> float:
    if type(value) is not float and not isinstance(
        value, numbers.Real | torch.SymInt | torch.SymFloat
    ):
        raise TypeError(f"{name} must be a number, but got {type(value).__name__}{advice}")
    return float(value)


def _integer(name: str, value: Any, least: int) -> Any:
    if type(value) not in (int, torch.SymInt):
        value = as_integer(name, value)
    if not least <= value < _OFFSET_LIMIT:
        raise ValueError(f"{name} is {value}; make it at least {least} and below 2**31")
    return value


def _scale(name: str, value: Any, *_: Any) -> float:
    return _real(name, value, "; to scale by a tensor, multiply by it in score_mod")


def _rate(name: str, value: Any, *_: Any) -> float:
    rate = _real(name, value)
    if not 0 <= rate <= 1:
        raise ValueError(f"{name} is {rate}; make it from 0 to 1")
    return rate


def _head_offset(name: str, value: Any, *_: Any) -> Any:
    return _integer(name, value, least=0)


def _offset(name: str, value: Any, q: Tensor, k: Tensor, given: dict[str, Any]) -> Any:
    if _is_on_host(value, q):
        return _integer(name, value, least=-_OFFSET_LIMIT)
    offset, count = _tensor(name, value, q, INDEX_DTYPES), count_sequences(q, given)
    if offset.ndim and offset.shape != (count,):
        raise _wrong_shape(name, offset, f"[] or [{count}]")
    return offset if offset.ndim else offset.expand(count)


def _starts(name: str, value: Any, q: Tensor, k: Tensor, given: dict[str, Any]) -> Tensor:
    starts = _tensor(name, value, q, INDEX_DTYPES)
    if starts.ndim != 1 or starts.shape[0] == 0:
        raise _wrong_shape(name, starts, "[sequences + 1]")
    if name == "cu_seqlens_kv" and starts.shape[0] != count_sequences(q, given) + 1:
        raise _wrong_shape(
            name, starts, f"[{count_sequences(q, given) + 1}], one more than the sequences"
        )
    operand, packed = ("q", q) if name == "cu_seqlens_q" else ("k", k)
    if packed.shape[0] != 1:
        raise _wrong_shape(operand, packed, f"[1, heads, total, dim] to go with {name}")
    return starts


def _lengths(name: str, value: Any, q: Tensor, k: Tensor, given: dict[str, Any]) -> Tensor:
    lengths, count = _tensor(name, value, q, INDEX_DTYPES), count_sequences(q, given)
    if lengths.shape != (count,):
        raise _wrong_shape(name, lengths, f"[{count}], a length for each sequence")
    return lengths


def _page_table(name: str, value: Any, q: Tensor, k: Tensor, given: dict[str, Any]) -> Tensor:
    table, count = _tensor(name, value, q, INDEX_DTYPES), count_sequences(q, given)
    if "cu_seqlens_kv" in given:
        raise ValueError("keys are paged or packed; give page_table or cu_seqlens_kv, not both")
    if table.ndim != 2 or table.shape[0] != count:
        raise _wrong_shape(name, table, f"[{count}, pages], a row for each sequence")
    return table


def _positions(name: str, value: Any, q: Tensor, k: Tensor, given: dict[str, Any]) -> Tensor:
    positions = _tensor(name, value, q, INDEX_DTYPES)
    if "q_offset" not in given or "kv_offset" in given:
        raise ValueError(f"{name} needs a q_offset, and takes the place of kv_offset")
    count, heads, capacity = count_sequences(q, given), k.shape[1], key_capacity(k, given)
    shape = (count, capacity) if positions.ndim == 2 else (count, heads, capacity)
    if positions.ndim != len(shape) or not broadcasts_to(positions.shape, shape):
        raise _wrong_shape(
            name, positions, f"[{count}, {capacity}] or [{count}, {heads}, {capacity}]"
        )
    return positions


def _sinks(name: str, value: Any, q: Tensor, *_: Any) -> Tensor:
    sinks = _tensor(name, value, q, DATA_DTYPES)
    if sinks.shape != (q.shape[1],):
        raise _wrong_shape(name, sinks, f"[{q.shape[1]}], a logit for each query head")
    return sinks


def _operand_scale(name: str, value: Any, q: Tensor, k: Tensor, given: dict[str, Any]) -> Any:
    if _is_on_host(value, q):
        return float(value) if isinstance(value, Tensor) else _real(name, value)
    scales = _tensor(name, value, q, (torch.float32,))
    count, heads = count_sequences(q, given), (q if name == "q_scale" else k).shape[1]
    if not broadcasts_to(scales.shape, (count, heads)):
        raise _wrong_shape(name, scales, f"[], [{heads}] or [{count}, {heads}]")
    return scales.expand(count, heads)


# Each may look at those before it.
_CONVERTERS: dict[str, Any] = {
    "scale": _scale,
    "cu_seqlens_q": _starts,
    "cu_seqlens_kv": _starts,
    "page_table": _page_table,
    "q_lengths": _lengths,
    "kv_lengths": _lengths,
    "q_offset": _offset,
    "kv_offset": _offset,
    "head_offset": _head_offset,
    "kv_positions": _positions,
    "sinks": _sinks,
    **dict.fromkeys(SCALES, _operand_scale),
    "dropout_p": _rate,
}
_ORDER = tuple(_CONVERTERS)
_ZERO_IF_ABSENT = ("head_offset", "dropout_p")
