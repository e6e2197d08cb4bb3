"""The state of the trace in progress."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .._ir import Function, Type, Value
from ..errors import TraceError
from .replay import Replay, Variable

_current: contextvars.ContextVar["Trace"] = contextvars.ContextVar("flashmsa_trace")


class Trace:
    """Joins the function being written to the replay that will supply its arguments."""

    def __init__(
        self, function: Function, device: torch.device, real_numbers: tuple[type, ...]
    ) -> None:
        self.function = function
        self.device = device
        # The arguments that move positions: the offsets, and `kv_positions`.
        self.offsets: dict[str, Value] = {}
        self.replay = Replay()
        self.block = function.prologue
        # Makes the stand-in for a variable. None when the function runs on its real captures.
        self.capture: Callable[[Variable], Any] | None = None
        # The types of the real numbers that become arguments. Others are compiled in.
        self.real_numbers = real_numbers
        # Above 0 while the query positions in use already count from the first key.
        self.aligned = 0
        self.arguments: dict[Variable, Value] = {}
        # Autograd's modes around the call, which a score function may change within itself.
        self.needs_history = torch.is_grad_enabled()
        self.has_forward_mode = torch._C._is_fwd_grad_enabled()
        # The values from outside a region on which the score, and any stopped gradient, depend.
        self.score_inputs: set[str] = set()
        self.detached: set[str] = set()

    def argument(self, variable: Variable, type: Type) -> Value:
        """The argument of the function through which `variable` is passed."""
        if variable not in self.arguments:
            self.arguments[variable] = self.function.add_argument(type)
        return self.arguments[variable]

    @contextlib.contextmanager
    def activated(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


def current() -> Trace:
    try:
        return _current.get()
    except LookupError:
        raise TraceError(
            "named masks and traced tensors have no value outside flashmsa.attention; "
            "pass the mask as its `mask` argument"
        ) from None
