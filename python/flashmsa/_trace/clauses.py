"""Writes the parameters of a call as arguments of the function, and clauses of its op."""

from typing import Any

import torch

from .._ir import Type
from .._parameters import OFFSETS, SCALES
from .context import Trace


def write_parameters(trace: Trace, parameters: dict[str, Any]) -> tuple[list[str], list[str]]:
    """The clauses, and the lines of the weight region."""
    arguments = {name: trace.function.add_argument(_type(x)) for name, x in parameters.items()}
    trace.offsets = {name: x for name, x in arguments.items() if name in (*OFFSETS, "kv_positions")}
    rate, seed = arguments.pop("dropout_p", None), arguments.pop("seed", None)

    clauses, emit = [], trace.function.prologue.emit
    for name, (value, type) in arguments.items():
        if type.shape is not None:
            operand = f"{value} : {type}"
        elif name in OFFSETS:
            operand = emit(f"arith.index_cast {value} : {type} to index")
        elif name in SCALES:
            table = Type(torch.float32, (1, 1))
            empty = f"{emit(f'tensor.empty() : {table}')} : {table}"
            operand = emit(f"linalg.fill ins({value} : {type}) outs({empty}) -> {table}")
            operand += f" : {table}"
        else:
            operand = value
        clauses.append(f"{name}({operand})")

    if rate is None or seed is None:
        return clauses, []
    return clauses, [
        "weight(%b, %h, %i, %j) {",
        f"  %seed = tensor.extract {seed.name}[] : {seed.type}",
        f"  %w = flashmsa.dropout %b, %h, %i, %j rate {rate.name} seed %seed",
        "  flashmsa.yield %w : f32",
        "}",
    ]


def _type(value: Any) -> Type:
    if isinstance(value, torch.Tensor):
        return Type(value.dtype, (None,) * value.ndim)
    return Type(torch.int32 if isinstance(value, int | torch.SymInt) else torch.float32)
