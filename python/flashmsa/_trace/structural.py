"""PyTorch's operators that make, index, convert and reduce tensors."""

import collections
import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils.hooks import RemovableHandle

from ..errors import TraceError
from . import scalar
from .array import (
    Array,
    Index,
    Operand,
    Size,
    axis_of,
    broadcast_shape,
    convert,
    dtype_of,
    element,
    generate,
    promote,
)
from .number import compute, pinned
from .pointwise import Rule, arithmetic
from .scalar import Scalar
from .stopped import detach

# Reductions are unrolled.
MAX_REDUCTION = 1024


def _integer(value: Size) -> Scalar:
    return scalar.from_number(value, torch.int64)


def _slice_start(size: int, *bounds: int | None) -> int:
    return range(size)[slice(*bounds)].start


def _slice_size(size: int, *bounds: int | None) -> int:
    return len(range(size)[slice(*bounds)])


def _slice(input: Array, axis: int, part: slice) -> Array:
    bounds = part.start, part.stop, part.step
    if all(bound is None for bound in bounds):
        return input
    if any(isinstance(bound, Array) for bound in bounds):
        raise TraceError("a slice has a tensor for a bound; index with start + torch.arange(n)")
    start = compute(_slice_start, input.shape[axis], *bounds)
    size = compute(_slice_size, input.shape[axis], *bounds)

    def at(index: Index) -> Scalar:
        offset = index[axis] if part.step is None else index[axis] * _integer(part.step)
        return input.at((*index[:axis], _integer(start) + offset, *index[axis + 1 :]))

    return generate(input.dtype, (*input.shape[:axis], size, *input.shape[axis + 1 :]), at)


def _gather(input: Array, keys: dict[int, Operand]) -> Array:
    """Indexes some axes by integers or tensors of them, which broadcast together."""
    for key in keys.values():
        if dtype_of(key) not in (torch.int8, torch.int16, torch.int32, torch.int64):
            raise TraceError(f"an index has dtype {dtype_of(key)}; convert it with .long()")
    shape = broadcast_shape(list(keys.values()))
    kept = [axis for axis in range(input.rank) if axis not in keys]
    rows = [axis for axis, key in keys.items() if isinstance(key, Array) and key.rank]
    # The new axes replace the indexed ones if those are adjacent, and come first if not.
    adjacent = rows and not any(rows[0] < axis < rows[-1] for axis in kept)
    first = sum(axis < rows[0] for axis in kept) if adjacent else 0
    last = first + len(shape)

    def at(index: Index) -> Scalar:
        positions = dict(zip(kept, index[:first] + index[last:], strict=True))
        for axis, key in keys.items():
            position = element(key, shape, index[first:last], torch.int64)
            if position.low < 0:
                from_end = position + _integer(input.shape[axis])
                position = scalar.select(position < 0, from_end, position)
            positions[axis] = position
        return input.at(tuple(positions[axis] for axis in range(input.rank)))

    sizes = [input.shape[axis] for axis in kept]
    return generate(input.dtype, [*sizes[:first], *shape, *sizes[first:]], at)


def _getitem(input: Array, key: Any) -> Array:
    parts = key if isinstance(key, tuple) else (key,)
    indexed = sum(part is not None and part is not ... for part in parts)
    if indexed > input.rank:
        raise TraceError(f"{indexed} indices are too many for a tensor with {input.rank} axes")
    skipped, axis, keys = input.rank - indexed, 0, {}
    for part in parts:
        if part is None:
            input = _unsqueeze(input, axis)
        elif isinstance(part, slice):
            input = _slice(input, axis, part)
        elif part is not ...:
            keys[axis] = _tensor(part) if isinstance(part, list) else part
        axis += skipped if part is ... else 1
    return _gather(input, keys)


def _unsqueeze(input: Array, dim: Size) -> Array:
    axis = axis_of(dim, input.rank + 1)
    shape = (*input.shape[:axis], 1, *input.shape[axis:])
    return generate(input.dtype, shape, lambda index: input.at(index[:axis] + index[axis + 1 :]))


def _squeeze(input: Array, dim: Any = None) -> Array:
    return _gather(input, {axis: 0 for axis in _axes(input, dim) if input.shape[axis] == 1})


def _stack(tensors: Sequence[Operand], dim: Size = 0) -> Array:
    dtype, shape = promote(*tensors), broadcast_shape(tensors)
    axis = axis_of(dim, len(shape) + 1)

    def at(index: Index) -> Scalar:
        which, rest = index[axis], index[:axis] + index[axis + 1 :]
        low, high = (min(max(bound, 0), len(tensors) - 1) for bound in (which.low, which.high))
        chosen = element(tensors[low], shape, rest, dtype)
        for n in range(low + 1, high + 1):
            chosen = scalar.select(which >= n, element(tensors[n], shape, rest, dtype), chosen)
        return chosen

    return generate(dtype, (*shape[:axis], len(tensors), *shape[axis:]), at)


def _axes(input: Array, dim: Any) -> list[int]:
    if dim is None or input.rank == 0:
        return list(range(input.rank))
    return sorted(axis_of(d, input.rank) for d in (dim if isinstance(dim, tuple | list) else [dim]))


def _reduce(rule: Rule, empty: int | None, input: Array, dim: Any, keepdim: bool) -> Array:
    axes = _axes(input, dim)
    sizes = [pinned(input.shape[axis]) for axis in axes]
    if math.prod(sizes) > MAX_REDUCTION:
        raise TraceError(
            f"a reduction covers {math.prod(sizes)} elements, and the limit is {MAX_REDUCTION}; "
            "reduce the tensor before the call"
        )
    terms: list[Operand] = [
        _gather(input, dict(zip(axes, index, strict=True)))
        for index in itertools.product(*map(range, sizes))
    ]
    if not terms:
        if empty is None:
            raise TraceError("an empty row has no minimum or maximum")
        shape = [size for axis, size in enumerate(input.shape) if axis not in axes]
        terms = [_full(shape, empty, dtype=input.dtype)]
    shape = list(broadcast_shape(terms))

    def at(index: Index) -> Scalar:
        return functools.reduce(rule, (element(t, shape, index, input.dtype) for t in terms))

    result = generate(input.dtype, shape, at)
    return functools.reduce(_unsqueeze, axes, result) if keepdim else result


def _widened(input: Array) -> Array:
    floor = torch.float32 if input.dtype.is_floating_point else torch.int64
    return convert(input, torch.promote_types(input.dtype, floor))


def _accumulation(rule: Rule, empty: int) -> Callable[..., Array]:
    def op(input: Array, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Array:
        dtype = dtype or (input.dtype if input.dtype.is_floating_point else torch.int64)
        return convert(_reduce(rule, empty, _widened(convert(input, dtype)), dim, keepdim), dtype)

    return op


def _quantifier(rule: Rule, empty: int) -> Callable[..., Array]:
    def op(input: Array, dim: Any = None, keepdim: bool = False) -> Array:
        return _reduce(rule, empty, convert(input, torch.bool), dim, keepdim)

    return op


def _extreme(rule: Rule) -> Callable[..., Array]:
    def op(input: Array, dim: Any = None, keepdim: bool = False) -> Array:
        return convert(_reduce(rule, None, _widened(input), dim, keepdim), input.dtype)

    return op


def _min_or_max(rule: Rule) -> Callable[..., Array]:
    def op(input: Array, other: Any = None) -> Array:
        if other is None:
            return _extreme(rule)(input)
        if not isinstance(other, Array):
            raise TraceError("min and max take no dim here; use amin, amax or clamp")
        return arithmetic(rule, input, other)

    return op


_sum = _accumulation(operator.add, 0)


def _mean(input: Array, dim: Any = None, keepdim: bool = False) -> Array:
    count = math.prod(pinned(input.shape[axis]) for axis in _axes(input, dim))
    total = _sum(_widened(input), dim, keepdim)
    return convert(arithmetic(operator.truediv, total, float(count)), promote(input, 0.0))


def _dot(input: Array, other: Array) -> Array:
    if input.rank != 1 or other.rank != 1:
        raise TraceError("only rows can be multiplied; index both tensors down to one axis")
    products = arithmetic(operator.mul, _widened(input), _widened(other))
    return convert(_sum(products), promote(input, other))


def _tensor(data: Any, dtype: Any = None, device: Any = None) -> Array:
    if isinstance(data, tuple | list):
        data = _stack([_tensor(item, dtype) for item in data])
    return convert(data, dtype or dtype_of(data))


def _copy(data: Any, dtype: Any = None, device: Any = None) -> Array:
    return detach(_tensor(data, dtype))


def _full(
    size: Sequence[Size], fill_value: Operand, dtype: Any = None, device: Any = None
) -> Array:
    value = _copy(fill_value, dtype)
    return generate(value.dtype, size, lambda index: value.at(()))


def _new_full(
    input: Array, size: Sequence[Size], fill_value: Operand, dtype: Any = None, device: Any = None
) -> Array:
    return _full(size, fill_value, dtype or input.dtype)


def _filled(name: str, value: float) -> dict[str, Callable[..., Array]]:
    """`zeros` or `ones`, in its three forms."""

    def make(*sizes: Any, size: Any = None, dtype: Any = None, device: Any = None) -> Array:
        if size is None:
            size = sizes[0] if isinstance(sizes[0], tuple | list) else sizes
        return _full(size, value, dtype)

    def new(input: Array, *sizes: Any, dtype: Any = None, **kwargs: Any) -> Array:
        return make(*sizes, dtype=dtype or input.dtype, **kwargs)

    def like(input: Array, **kwargs: Any) -> Array:
        return new(input, input.shape, **kwargs)

    return {name: make, f"new_{name}": new, f"{name}_like": like}


def _range_size(start: float, end: float, step: float) -> int:
    return max(0, int(-((start - end) // step)))


def _arange(*bounds: Size, dtype: Any = None, device: Any = None) -> Array:
    if any(isinstance(bound, Array) for bound in bounds):
        raise TraceError("torch.arange has a tensor for a bound; write start + torch.arange(n)")
    start, end, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    counts = generate(torch.int64, [compute(_range_size, start, end, step)], lambda index: index[0])
    values = arithmetic(lambda n, first, stride: first + n * stride, counts, start, step)
    return convert(values, dtype or promote(*bounds))


def _to(input: Array, *args: Any, **kwargs: Any) -> Array:
    """Only the dtype matters: a traced tensor is wherever the kernel runs."""
    for argument in (*args, *kwargs.values()):
        if isinstance(argument, Array | torch.dtype | type):
            dtype: Any = argument.dtype if isinstance(argument, Array) else argument
            return convert(input, torch.empty(0, dtype=dtype, device="meta").dtype)
    return input


def _view_as(input: Array, other: Array) -> Array:
    """PyTorch applies it to an input that an autograd function returns."""
    if input.rank != other.rank or input.shape != other.shape:
        raise TraceError("`view_as` cannot change the shape of a traced tensor")
    return input


def _register_hook(input: Array, hook: object) -> RemovableHandle:
    detach(input).at(tuple(scalar.constant(0, torch.int64) for _ in input.shape))
    return RemovableHandle(collections.OrderedDict())


_CASTS = {
    "bool": torch.bool, "byte": torch.uint8, "char": torch.int8, "short": torch.int16,
    "int": torch.int32, "long": torch.int64, "half": torch.float16, "bfloat16": torch.bfloat16,
    "float": torch.float32, "double": torch.float64,
}  # fmt: skip

# Each key lists the names of one operator.
OPERATORS: dict[str, Callable[..., Any]] = {
    "__getitem__": _getitem,
    "unsqueeze": _unsqueeze,
    "squeeze": _squeeze,
    "stack": _stack,
    "sum": _sum,
    "prod": _accumulation(operator.mul, 1),
    "mean": _mean,
    "any": _quantifier(operator.or_, 0),
    "all": _quantifier(operator.and_, 1),
    "amin": _extreme(scalar.minimum),
    "amax": _extreme(scalar.maximum),
    "min": _min_or_max(scalar.minimum),
    "max": _min_or_max(scalar.maximum),
    "dot inner matmul __matmul__": _dot,
    "as_tensor": _tensor,
    "tensor": _copy,
    "scalar_tensor": lambda s, dtype=None, device=None: _tensor(s, dtype or torch.float32),
    "new_tensor": lambda input, data, dtype=None, device=None: _copy(data, dtype or input.dtype),
    "full": _full,
    "new_full": _new_full,
    "full_like": lambda input, fill_value, **rest: _new_full(
        input, input.shape, fill_value, **rest
    ),
    **_filled("zeros", 0.0),
    **_filled("ones", 1.0),
    "arange": _arange,
    "to type_as": _to,
    **{name: functools.partial(convert, dtype=dtype) for name, dtype in _CASTS.items()},
    "clone contiguous positive __pos__": lambda input: input,
    "detach data": detach,
    "view_as": _view_as,
    "register_hook": _register_hook,
    "dtype": lambda input: input.dtype,
    "shape": lambda input: input.shape,
    "size": lambda input, dim=None: input.shape if dim is None else input.shape[dim],
    "__len__": lambda input: pinned(input.shape[0]),
    "dim ndim": lambda input: input.rank,
    "numel": lambda input: math.prod(input.shape),
    "is_floating_point": lambda input: input.dtype.is_floating_point,
}
