"""Records the Python side of a trace, so that later calls can repeat it without tracing.

Whatever a traced function does that depends on no position (reading a closure cell or an
attribute, arithmetic on captured numbers, a call such as `len(table)`) becomes one step of a
straight-line Python function. Whatever the trace assumed about the results (a type, a rank, the
branch that an `if` took) becomes a requirement. That function either returns the arguments of
the compiled program, or None because the trace does not apply.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import torch

# Values that cannot change and hold nothing that can.
IMMUTABLE_TYPES = frozenset(
    [type(None), type(...), bool, str, bytes, torch.dtype, torch.device, torch.layout]
)

Binder = Callable[..., tuple[Any, ...] | None]


class NotReplayableError(Exception):
    """The function does something that a replay could miss."""


@dataclasses.dataclass(eq=False)
class Variable:
    """A variable of the replay, with the value that it has in this trace."""

    name: str
    value: Any


class StandIn:
    """An object that a traced function gets in place of a real one."""

    __slots__ = ()

    def __variable__(self) -> Variable:
        """The variable that holds the real object."""
        raise NotImplementedError

    def __has_variable__(self) -> bool:
        return True


def is_replayable(value: Any) -> bool:
    """Whether a replay can compute `value`, which is so if it depends on no position."""
    if isinstance(value, StandIn):
        return value.__has_variable__()
    if type(value) in (tuple, list):
        return all(map(is_replayable, value))
    if type(value) is slice:
        return is_replayable((value.start, value.stop, value.step))
    return type(value) in IMMUTABLE_TYPES or type(value) in (int, float)


@dataclasses.dataclass(frozen=True)
class _Step:
    statement: str
    uses: frozenset[str]
    droppable_result: str | None = None


class Replay:
    """Steps are templates with a `{}` for each operand. Operands never become source text."""

    def __init__(self) -> None:
        self.failure: str | None = None
        self._parameters: list[str] = []
        self._variables: list[Variable] = []
        self._constants: dict[str, Variable] = {}
        self._scope: dict[str, Any] = {}
        self._steps: list[_Step] = []
        self._reads: dict[str, Variable] = {}

    def parameter(self, value: Any) -> Variable:
        variable = self._define(value)
        self._parameters.append(variable.name)
        return variable

    def constant(self, value: Any) -> Variable:
        name = f"c{id(value)}"
        self._scope[name] = value
        shared = self._constants.setdefault(name, Variable(name, value))
        # Python makes equal numbers one object as it pleases, which must not change the program.
        return Variable(name, value) if type(value) in (int, float) else shared

    def read(self, template: str, *operands: Any) -> Variable:
        """Evaluates an expression that has no side effect."""
        expression, uses = self._format(template, operands)
        if expression not in self._reads:
            self._reads[expression] = self._assign(expression, uses, droppable=True)
        return self._reads[expression]

    def call(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Variable:
        """Calls a function, which may change what earlier reads saw."""
        keywords = ", ".join(["{}: {}"] * len(kwargs))
        template = "{}(" + "{}, " * len(args) + ("**{{" + keywords + "}})" if kwargs else ")")
        operands = [function, *args, *(part for item in kwargs.items() for part in item)]
        self._reads.clear()
        return self._assign(*self._format(template, operands), droppable=False)

    def require(self, template: str, *operands: Any) -> None:
        """Limits the trace to the calls for which a condition holds."""
        condition, uses = self._format(template, operands)
        self._steps.append(_Step(f"if not ({condition}): return None", uses))

    def decide(self, template: str, *operands: Any) -> bool:
        """Evaluates a condition, and limits the trace to the calls where it comes out the same."""
        holds = bool(self.read(template, *operands).value)
        self.require(template if holds else f"not ({template})", *operands)
        return holds

    def pin(self, variable: Variable) -> Any:
        """The value of `variable`, to which the trace is limited from now on."""
        self.require("{} == {}", variable, variable.value)
        return variable.value

    def give_up(self, reason: str) -> NoReturn:
        """Abandons the replay, even if the traced function catches the exception."""
        self.failure = self.failure or reason
        raise NotReplayableError(reason)

    def compile(self, results: Sequence[Variable]) -> Binder:
        """The function from the parameters to `results`. It keeps no captured value alive."""
        result, uses = self._format("{}", [tuple(results)])
        live, statements = set(uses), [f"return {result}"]
        for step in reversed(dict.fromkeys(self._steps)):
            if step.droppable_result is None or step.droppable_result in live:
                live |= step.uses
                statements.append(step.statement)
        lines = [
            f"def bind({', '.join(self._parameters)}):",
            "  try:",
            *(f"    {statement}" for statement in reversed(statements)),
            "  except Exception:",  # The trace that follows raises it again.
            "    return None",
        ]
        scope = {name: self._scope[name] for name in self._constants if name in live}
        exec("\n".join(lines), scope)
        binder: Binder = scope["bind"]
        return binder

    def release(self) -> None:
        """Lets go of operands and captures. A trace is full of cycles, and is freed only later."""
        self._scope.clear()
        for variable in [*self._variables, *self._constants.values()]:
            variable.value = None

    def _define(self, value: Any) -> Variable:
        name = f"x{len(self._scope)}"
        self._scope[name] = value
        self._variables.append(Variable(name, value))
        return self._variables[-1]

    def _assign(self, expression: str, uses: frozenset[str], droppable: bool) -> Variable:
        try:
            variable = self._define(eval(expression, self._scope))
        except Exception as error:
            self.give_up(f"it meets {error!r}")
        result = variable.name if droppable else None
        self._steps.append(_Step(f"{variable.name} = {expression}", uses, result))
        return variable

    def _format(self, template: str, operands: Sequence[Any]) -> tuple[str, frozenset[str]]:
        uses: set[str] = set()

        def spell(operand: Any) -> str:
            if type(operand) in (tuple, list):
                items = "".join(f"{spell(item)}, " for item in operand)
                return f"({items})" if type(operand) is tuple else f"[{items}]"
            if type(operand) is slice:
                return "slice" + spell((operand.start, operand.stop, operand.step))
            if isinstance(operand, StandIn):
                operand = operand.__variable__()
            elif not isinstance(operand, Variable):
                operand = self.constant(operand)
            uses.add(operand.name)
            return str(operand.name)

        return template.format(*map(spell, operands)), frozenset(uses)
