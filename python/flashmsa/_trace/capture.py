"""Runs a function with a stand-in for everything that it captures.

A copy of the function gets stand-ins in its cells, globals and defaults, and so does each helper
that it hands a position to. Every way from the function to the state of the process therefore
leads through the replay.
"""

import builtins
import dis
import functools
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from .array import table
from .context import current
from .foreign import equivalent
from .number import NUMBER_TYPES, number, replay_operators
from .replay import IMMUTABLE_TYPES, Replay, StandIn, Variable, is_replayable
from .tensor import Traced, dispatch, operators

_PACKAGE = __name__.partition(".")[0]
# Modules whose compiled functions see nothing but their arguments.
_TRANSPARENT_MODULES = frozenset(["builtins", "math", "_operator", "_functools", "itertools"])
# What would reach past the stand-ins, or tell them from the real objects.
_OPAQUE_BUILTINS = frozenset(["super", "globals", "locals", "vars", "eval", "exec", "__import__"])
_OPAQUE_OPCODES = {
    "IMPORT_NAME": "imports a module",
    "STORE_GLOBAL": "assigns to a global",
    "DELETE_GLOBAL": "deletes a global",
    "LOAD_BUILD_CLASS": "defines a class",
    **dict.fromkeys(["MATCH_CLASS", "MATCH_MAPPING", "MATCH_SEQUENCE"], "matches a pattern"),
}
_END = object()


class Object(StandIn):
    """Stands for anything but a number or a tensor, and records what is done with it."""

    __slots__ = ("__variable",)
    __variable: Variable

    def __init__(self, variable: Variable) -> None:
        object.__setattr__(self, "_Object__variable", variable)

    def __variable__(self) -> Variable:
        return self.__variable

    def __getattr__(self, name: str) -> Any:
        return _capture(current().replay.read("getattr({}, {})", self, name))

    def __setattr__(self, name: str, value: Any) -> None:
        _replay_call(setattr, self, name, value)

    def __getitem__(self, key: Any) -> Any:
        if not is_replayable(key):
            return _special_method(self, "__getitem__")(self, key)
        return _capture(current().replay.read("{}[{}]", self, key))

    def __setitem__(self, key: Any, value: Any) -> None:
        _special_method(self, "__setitem__")(self, key, value)

    def __contains__(self, item: Any) -> bool:
        return bool(_special_method(self, "__contains__")(self, item))

    def __iter__(self) -> Iterator[Any]:
        replay = current().replay
        iterator = replay.call(iter, [self], {})
        while replay.decide("{} is not {}", item := replay.call(next, [iterator, _END], {}), _END):
            yield _capture(item)

    def __len__(self) -> int:
        return int(_replay_call(len, self))

    def __bool__(self) -> bool:
        return current().replay.decide("{}", self)

    def __hash__(self) -> int:
        return int(_replay_call(hash, self))

    def __repr__(self) -> str:
        return str(_replay_call(repr, self))

    def __str__(self) -> str:
        return str(_replay_call(str, self))

    def __instancecheck__(self, instance: Any) -> bool:
        replay = current().replay
        return isinstance(instance, replay.pin(self.__variable))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return _capturer().call(self.__variable, args, kwargs)


class Capturer:
    """Makes the stand-ins of one trace. An object that is reached twice gets one stand-in."""

    def __init__(self, replay: Replay) -> None:
        self._replay = replay
        self._stand_ins: dict[int, tuple[Variable, Any]] = {}
        self._copies: dict[Variable, Callable[..., Any]] = {}
        self._compares_identity = False

    def __call__(self, variable: Variable) -> Any:
        replay, value = self._replay, variable.value
        if type(value) in NUMBER_TYPES:
            return number(variable)
        if type(value) in IMMUTABLE_TYPES:
            replay.require("type({}) is {}", variable, type(value))
            return replay.pin(variable)
        if isinstance(value, type) and issubclass(value, BaseException):
            return replay.pin(variable)  # `except` needs the real class
        if id(value) in self._stand_ins:
            first, stand_in = self._stand_ins[id(value)]
            replay.require("{} is {}", variable, first)
            return stand_in
        stand_in = self._make_stand_in(variable)
        self._stand_ins[id(value)] = variable, stand_in
        return stand_in

    def finish(self) -> None:
        if self._compares_identity:
            distinct = [variable for variable, _ in self._stand_ins.values()]
            self._replay.require("len(set(map(id, {}))) == {}", distinct, len(distinct))

    def call(self, variable: Variable, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        replay, function = self._replay, variable.value
        arguments = [*args, *kwargs.values()]
        is_native = isinstance(function, types.BuiltinFunctionType | type)
        is_transparent = is_native and function.__module__ in _TRANSPARENT_MODULES

        if any(function is known for known in operators()):
            replay.require("{} is {}", variable, function)
            return dispatch(function, args, kwargs)
        if plain := equivalent(function):
            replay.require("{} == {}", variable, function)
            return dispatch(plain, args, kwargs)
        if function is torch.set_grad_enabled or function is torch._C._set_grad_enabled:
            replay.give_up("it changes whether autograd records")
        # A list may be one that the callee fills, which a replay would do to a copy.
        can_replay = is_replayable(arguments) and not any(type(arg) is list for arg in arguments)
        is_constant = is_transparent and not any(map(_holds_stand_in, arguments))
        if can_replay and not is_constant:
            return self(replay.call(variable, args, kwargs))
        if is_transparent and function is not type:
            replay.require("{} is {}", variable, function)
            return function(*args, **kwargs)
        if isinstance(function, types.FunctionType):
            if variable not in self._copies:
                self._copies[variable] = self._copy_function(variable)
            return self._copies[variable](*args, **kwargs)

        def part(name: str) -> Any:
            return self(replay.read("getattr({}, {})", variable, name))

        if isinstance(function, types.MethodType):
            return part("__func__")(part("__self__"), *args, **kwargs)
        if type(function) is functools.partial:
            keywords = dict(iter(part("keywords").items())) | dict(kwargs)
            return part("func")(*part("args"), *args, **keywords)
        if not is_native and isinstance(type(function).__call__, types.FunctionType):
            return _special_method(variable, "__call__")(self(variable), *args, **kwargs)
        if is_replayable(arguments):
            return self(replay.call(variable, args, kwargs))
        replay.give_up(f"it passes a traced tensor to {function!r}")

    def _make_stand_in(self, variable: Variable) -> Any:
        replay, value = self._replay, variable.value
        if isinstance(value, Traced):
            replay.give_up("it captures a traced tensor")
        if isinstance(value, torch.Tensor):
            return Traced.of(table(variable), captured=True)
        replay.require("type({}) is {}", variable, type(value))
        if type(value) in (tuple, torch.Size):
            replay.require("len({}) == {}", variable, len(value))
            return tuple(self(replay.read("{}[{}]", variable, n)) for n in range(len(value)))
        if type(value).__module__ == "numpy" and getattr(value, "ndim", None) == 0:
            return self(replay.read("{}.item()", variable))
        return Object(variable)

    def _copy_function(self, variable: Variable) -> Callable[..., Any]:
        replay, function = self._replay, variable.value
        code = function.__code__
        replay.require("{}.__code__ is {}", variable, code)

        def read(template: str, *operands: Any) -> Any:
            return self(replay.read(template, variable, *operands))

        # This package's globals never change, and through them its functions reach the tracer.
        is_ours = function.__globals__.get("__name__", "").partition(".")[0] == _PACKAGE
        names: dict[str, Any] = function.__globals__ if is_ours else {"__builtins__": builtins}
        for name in [] if is_ours else self._global_names(code):
            if replay.decide("{} in {}.__globals__", name, variable):
                names[name] = read("{}.__globals__[{}]", name)
            elif name in _OPAQUE_BUILTINS:
                replay.give_up(f"`{code.co_name}` uses {name}()")
            else:
                names[name] = read("{}.__builtins__[{}]", name)
        cells = tuple(
            types.CellType(read("{}.__closure__[{}].cell_contents", n))
            for n in range(len(code.co_freevars))
        )
        copy = types.FunctionType(code, names, None, read("{}.__defaults__"), cells)
        if code.co_kwonlyargcount and (defaults := read("{}.__kwdefaults__")):
            copy.__kwdefaults__ = dict(iter(defaults.items()))
        return copy

    def _global_names(self, function: types.CodeType) -> list[str]:
        """The globals that a function reads, in the functions nested in it too."""
        names, pending = [], [function]
        while pending:
            code = pending.pop()
            pending += [inner for inner in code.co_consts if isinstance(inner, types.CodeType)]
            for instruction in dis.get_instructions(code):
                opcode, name = instruction.opname, instruction.argval
                if opcode in _OPAQUE_OPCODES:
                    self._replay.give_up(f"`{function.co_name}` {_OPAQUE_OPCODES[opcode]}")
                if opcode in ("STORE_DEREF", "DELETE_DEREF") and name in function.co_freevars:
                    self._replay.give_up(f"`{function.co_name}` assigns to the nonlocal `{name}`")
                if opcode == "LOAD_GLOBAL":
                    names.append(name)
                self._compares_identity |= opcode == "IS_OP"
        return list(dict.fromkeys(names))


def _capturer() -> Capturer:
    capturer = current().capture
    assert isinstance(capturer, Capturer)
    return capturer


def _capture(variable: Variable) -> Any:
    return _capturer()(variable)


def _holds_stand_in(value: Any) -> bool:
    if type(value) is slice:
        value = value.start, value.stop, value.step
    return any(map(_holds_stand_in, value)) if type(value) is tuple else isinstance(value, StandIn)


def _special_method(owner: Object | Variable, name: str) -> Any:
    return _capture(current().replay.read("getattr(type({}), {})", owner, name))


def _replay_call(function: Callable[..., Any], *args: Any) -> Any:
    replay = current().replay
    if not is_replayable(args):
        replay.give_up("it stores a traced tensor in a captured object")
    return _capture(replay.call(function, args, {}))


def _accept_operand(other: Any) -> bool:
    # Declining would let `==` fall back to comparing identities.
    if not is_replayable(other):
        current().replay.give_up("it applies an operator to a captured object")
    return True


replay_operators(Object, _accept_operand, _capture)
