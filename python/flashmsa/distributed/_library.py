"""The functions and structures of flashmsa-c/Cluster.h."""

import ctypes
import functools
from ctypes import c_char_p, c_double, c_int32, c_int64, c_void_p
from pathlib import Path
from typing import Any

from .. import _native
from ..errors import CommunicationError, DeviceError

NCCL_ID_BYTES = 128


class Message(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("bytes", c_int64), ("peer", c_int32), ("is_send", c_int32))


Start = ctypes.CFUNCTYPE(c_void_p, c_void_p, ctypes.POINTER(Message), c_int64)
Finish = ctypes.CFUNCTYPE(c_void_p, c_void_p)


class Transport(ctypes.Structure):
    _fields_ = (("context", c_void_p), ("start", Start), ("finish", Finish))


class Counted(ctypes.Structure):
    _fields_ = (("bytes_sent", c_int64), ("bytes_received", c_int64), ("messages_sent", c_int64))


class PlanSummary(ctypes.Structure):
    _fields_ = tuple(
        (name, c_int64)
        for name in (
            *("queries", "keys", "own_tiles", "assigned_tiles"),
            *("queries_sent", "queries_received", "keys_sent", "keys_received"),
        )
    )


# The result and then the parameters.
_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "LastError": (c_char_p,),
    "CommunicatorFromMpi": (c_int32, c_int32, c_double, c_void_p),
    "NcclId": (c_int32, c_void_p),
    "CommunicatorFromNccl": (c_int32, c_void_p, c_int32, c_int32, c_double, c_void_p),
    "CommunicatorsForThreads": (c_int32, c_int32, c_double, c_void_p),
    "CommunicatorFromTransport": (c_int32, c_void_p, c_int32, c_int32, c_void_p),
    "CommunicatorDestroy": (None, c_void_p),
    "CommunicatorRank": (c_int32, c_void_p),
    "CommunicatorSize": (c_int32, c_void_p),
    "CommunicatorTraffic": (Counted, c_void_p),
    "CommunicatorSetShapeHash": (None, c_void_p, c_int64),
    "CommunicatorRefuse": (c_int32, c_void_p, c_void_p),
    "PlanCreate": (c_int32, c_void_p, c_void_p, c_int64, c_int64, c_int32, c_void_p, c_void_p),
    "PlanDestroy": (None, c_void_p),
    "PlanSummary": (PlanSummary, c_void_p),
}

_ERRORS = {1: ValueError, 4: MemoryError, 6: CommunicationError}


@functools.cache
def function(name: str) -> Any:
    library = ctypes.CDLL(str(Path(_native.__file__).with_name("libflashmsa.so")))
    found = getattr(library, f"flashmsa{name}")
    found.restype, *parameters = _PROTOTYPES[name]
    found.argtypes = parameters
    return found


def call(name: str, *arguments: Any) -> None:
    """Calls a function that returns a status."""
    if status := function(name)(*arguments):
        raise _ERRORS.get(status, DeviceError)(function("LastError")().decode(errors="replace"))


def create(name: str, *arguments: Any) -> int:
    """Calls a function whose last parameter receives a handle."""
    handle = c_void_p()
    call(name, *arguments, ctypes.byref(handle))
    return handle.value or 0
