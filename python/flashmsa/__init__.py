"""Masked attention: write the mask, and the compiler derives the kernel."""

from . import compiler, masks, nn
from ._append import append
from ._attention import attention, to_mlir
from ._merge import merge
from ._quantize import dequantize, quantize
from .errors import CompileError, DeviceError, RetraceWarning, TraceError

__version__ = "0.1.0"

__all__ = [
    "CompileError",
    "DeviceError",
    "RetraceWarning",
    "TraceError",
    "append",
    "attention",
    "compiler",
    "dequantize",
    "masks",
    "merge",
    "nn",
    "quantize",
    "to_mlir",
]
