"""The compiler's settings and counters, and the programs that it has produced."""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import functools
import importlib.metadata
import os
import threading
from collections.abc import Iterator

import torch

from . import _cache, _native, _targets
from ._ir import Source
from ._schedule import Schedule

__all__ = [
    "Counters",
    "Simulation",
    "counters",
    "gpu_options",
    "gpu_target",
    "precompile",
    "simulate",
    "target_for",
]


@dataclasses.dataclass
class Counters:
    """What this process has done so far. A warm call changes none of them."""

    traces: int = 0
    compiles: int = 0
    disk_hits: int = 0


counters = Counters()


class Simulation(ctypes.Structure):
    """The simulated GPU's size, and what it has done: `FlashmsaSimulation` of the C API."""

    _fields_ = (
        ("multiprocessors", ctypes.c_int64),
        ("launches", ctypes.c_int64),
        ("boxes_loaded", ctypes.c_int64),
        ("boxes_stored", ctypes.c_int64),
        ("bytes_loaded", ctypes.c_int64),
        ("bytes_stored", ctypes.c_int64),
        ("matrix_instructions", ctypes.c_int64),
        ("bank_conflicts", ctypes.c_int64),
    )


# Further options of the GPU pipelines.
options = os.environ.get("FLASHMSA_OPTIONS", "")

# The chip to compile for, or nothing to take the best for each GPU.
chip = os.environ.get("FLASHMSA_TARGET", "")

_programs: dict[tuple[str, str, str], _native.Program] = {}
# The options that `flashmsa.tune` has found, for a text and a target.
_tuned: dict[tuple[str, str], str] = {}
_lock = threading.Lock()
# Those of the `simulate` blocks that are running, innermost last.
_simulations: list[Simulation] = []


@contextlib.contextmanager
def gpu_options(text: str | Schedule) -> Iterator[None]:
    """Replaces FLASHMSA_OPTIONS for the calls, on any thread, made while the block runs."""
    global options
    before, options = options, str(text)
    try:
        yield
    finally:
        options = before


@contextlib.contextmanager
def gpu_target(name: str) -> Iterator[None]:
    """Replaces FLASHMSA_TARGET for the calls, on any thread, made while the block runs."""
    global chip
    before, chip = chip, name
    try:
        yield
    finally:
        chip = before


@contextlib.contextmanager
def simulate(multiprocessors: int = 3) -> Iterator[Simulation]:
    """Runs a GPU's code in the simulator for the calls on CPU tensors, on any thread, made while
    the block runs. That GPU is sm_90a, unless `gpu_target` names another. A fault or a deadlock
    in a kernel raises `DeviceError`."""
    _simulations.append(Simulation(multiprocessors))
    _native.simulate(_simulations[-1])
    try:
        yield _simulations[-1]
    finally:
        _simulations.pop()
        _native.simulate(*_simulations[-1:])


def program(source: Source, device: torch.device) -> _native.Program:
    """The program for `source`, from memory, from disk or from the compiler."""
    target = target_for(device)
    key = source.text, target, options_for(target) or tuned_options(source, target, device)
    if key not in _programs:
        with _lock:
            if key not in _programs:
                _programs[key] = load(source, *key[1:])
    return _programs[key]


def load(source: Source, target: str, options: str) -> _native.Program:
    """A program of the caller's own, from disk or from the compiler."""
    code = _object_code(source.text, target, options)
    return _native.load(code, source.name, source.element_types)


def tuned_options(source: Source, target: str, device: torch.device) -> str:
    """What `remember` was last given for `source`, in any process. By default nothing."""
    key = source.text, target
    if key not in _tuned:
        _tuned[key] = (_cache.load(_tuning_key(*key, device)) or b"").decode()
    return _tuned[key]


def remember(source: Source, device: torch.device, options: str) -> None:
    key = source.text, target_for(device)
    _tuned[key] = options
    _cache.store(_tuning_key(*key, device), options.encode())


def _tuning_key(text: str, target: str, device: torch.device) -> str:
    card = torch.cuda.get_device_name(device) if device.type == "cuda" else ""
    return _cache.key(text.encode(), f"tuned {target} {card}".encode(), _fingerprint(target))


def target_for(device: torch.device) -> str:
    """The target that calls on tensors of `device` compile for."""
    if device.type == "cpu":
        return f"{chip or 'sm_90a'}:simulated" if _simulations else "cpu"
    return chip if chip and device.type == "cuda" else _targets.best_for(device)


def runs_on_cpu(tensor: torch.Tensor) -> bool:
    """Whether calls on `tensor` go to the CPU's own code, and not to a GPU or the simulator."""
    return tensor.is_cpu and not _simulations


def precompile(text: str, target: str) -> None:
    """Puts the result of `flashmsa.to_mlir` in the disk cache. The target need not be present."""
    _object_code(text, target, options_for(target))


def options_for(target: str) -> str:
    """The pipeline options that calls now use on `target`."""
    return "" if target in ("cpu", "reference") else options


def _object_code(text: str, target: str, options: str) -> bytes:
    key = _cache.key(text.encode(), target.encode(), options.encode(), _fingerprint(target))
    code = _cache.load(key)
    if code is not None:
        counters.disk_hits += 1
        return code
    code = _native.compile(text, target, options, _ptxas())
    counters.compiles += 1
    _cache.store(key, code)
    return code


@functools.cache
def _fingerprint(target: str) -> bytes:
    return _native.fingerprint(target, _ptxas())


@functools.cache
def _ptxas() -> bytes | None:
    """The assembler of NVIDIA's wheel. Without one, the library searches."""
    if os.environ.get("FLASHMSA_PTXAS"):
        return None
    try:
        wheel = importlib.metadata.distribution("nvidia-cuda-nvcc")
    except importlib.metadata.PackageNotFoundError:
        return None
    if tuple(map(int, wheel.version.split(".")[:2])) < (13, 3):
        return None
    paths = (file.locate() for file in wheel.files or [] if file.name == "ptxas")
    return next(map(os.fsencode, paths), None)
