"""Mask and score functions under `torch.compile`, where Dynamo runs their Python.

Dynamo calls a function on stand-in positions, and so writes its operators into the model's graph.
When that graph runs, positions are `Deferred`: whatever is applied to them is noted on a tape and
not computed. The tape is a function again, free of Python, which is traced as any other.

Importing this module imports Dynamo, which takes a second.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.utils import get_current_node
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from ..errors import TraceError
from .named import PRIMITIVES
from .stopped import Modes, note_history
from .tensor import dispatch, placeholder

_Step = tuple[Callable[..., Any], Sequence[Any], Mapping[str, Any]]


class Deferred(Tensor):
    """An argument of a tape, or the result of one of its steps."""

    tape: "_Tape"
    slot: int

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Any = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        return _tape_of((args, kwargs)).append(_apply, (func, args, kwargs or {}), {})


class _Tape:
    def __init__(self, arity: int) -> None:
        self._arity = arity
        self._steps: list[tuple[Modes, _Step]] = []

    def value(self, slot: int) -> Deferred:
        value = placeholder(Deferred)
        value.tape, value.slot = self, slot
        return value

    def append(self, *step: Any) -> Deferred:
        self._steps.append((Modes.now(), step))
        return self.value(self._arity + len(self._steps) - 1)

    def run(self, arguments: Sequence[Tensor], result: Any) -> Any:
        values = list(arguments)

        def look_up(value: Deferred) -> Tensor:
            note_history(value)
            return values[value.slot]

        def resolve(tree: Any) -> Any:
            return tree_map_only(Deferred, look_up, tree)

        for modes, (function, args, kwargs) in self._steps:
            with modes.restored():
                values.append(function(*resolve(args), **resolve(kwargs)))
        return resolve(result)


def _tape_of(tree: Any) -> _Tape:
    tapes = {leaf.tape for leaf in tree_leaves(tree) if isinstance(leaf, Deferred)}
    if len(tapes) != 1:
        raise TraceError("use the positions that this call of the mask or score function is given")
    return tapes.pop()


def _apply(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if function is Tensor.__getitem__ and isinstance(args[0], tuple):
        return operator.getitem(*args)  # of a shape
    return dispatch(function, args, kwargs)


def is_inferring_shapes() -> bool:
    """Whether Dynamo asks for an example of a result, rather than a graph being run."""
    return get_current_node() is not None


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def arguments(q: Tensor, k: Tensor, dtypes: Sequence[torch.dtype]) -> tuple[Tensor, ...]:
    """Starts a tape."""
    if is_inferring_shapes():
        # Dynamo keeps the `backward` of an autograd function only if an input needs a gradient.
        score = q.float().sum() + k.float().sum()
        return tuple(q.new_empty((), dtype=dtype).copy_(score) for dtype in dtypes)
    return tuple(map(_Tape(len(dtypes)).value, range(len(dtypes))))


def function(argument: Deferred, result: Any) -> Callable[..., Any]:
    """The function that leads from the arguments of a tape to `result`."""
    return lambda *arguments: argument.tape.run(arguments, result)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def primitive(name: str, dtype: torch.dtype, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor:
    """Defers one of `PRIMITIVES`, whose result is a single element of `dtype`."""
    if is_inferring_shapes():
        return next(x for x in args if isinstance(x, Tensor)).new_empty((), dtype=dtype)
    return _tape_of(args).append(PRIMITIVES[name], args, kwargs)


class IndexWithoutValues(TorchFunctionMode):
    """PyTorch reads the value of an index that has no axes, and a position has none to read."""

    def __init__(self, argument: Tensor) -> None:
        super().__init__()
        self._argument = argument

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if func is Tensor.__getitem__:
            key = args[1] if isinstance(args[1], tuple) else (args[1],)
            if any(_is_single(part) for part in key):
                return _index(self._argument, args[0], key)
        return func(*args, **(kwargs or {}))


def _is_single(part: object) -> bool:
    return isinstance(part, Tensor) and part.ndim == 0


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _index(argument: Deferred, table: Tensor, key: tuple[Any, ...]) -> Tensor:
    if is_inferring_shapes():
        return table[tuple(0 if _is_single(part) else part for part in key)].clone()
    return argument.tape.append(_apply, (Tensor.__getitem__, (table, key), {}), {})
