"""Groups of ranks, and the communicator that stands for each of PyTorch's."""

from __future__ import annotations

import collections
import contextlib
import ctypes
import dataclasses
import weakref
from collections.abc import Iterator
from typing import Any, TypeAlias

import torch
import torch.distributed as dist

from . import _library

_TIMEOUT = 300.0
# Keeps our messages apart from the application's own.
_FIRST_TAG = 0x6D7361 << 7


@dataclasses.dataclass
class Traffic:
    """What this rank has moved in the calls that were given this object, planning included."""

    bytes_sent: int = 0
    bytes_received: int = 0
    messages_sent: int = 0


class Communicator:
    """Ranks that are not a group of `torch.distributed`. Any `group` argument takes one.

    It serves one call at a time, and waits for another rank for at most `timeout` seconds.
    """

    def __init__(self, handle: int, transport: object = None) -> None:
        self.handle = handle
        self.rank: int = _library.function("CommunicatorRank")(handle)
        self.size: int = _library.function("CommunicatorSize")(handle)
        self._transport = transport
        weakref.finalize(self, _library.function("CommunicatorDestroy"), handle).atexit = False

    @classmethod
    def from_mpi(cls, color: int = 0, timeout: float = _TIMEOUT) -> Communicator:
        """Of the processes that `mpiexec` started, which all call this, those with this `color`."""
        return cls(_library.create("CommunicatorFromMpi", color, timeout))

    @classmethod
    def for_threads(cls, size: int, timeout: float = _TIMEOUT) -> list[Communicator]:
        """Every rank of a group, each for a thread of this process."""
        handles = (ctypes.c_int64 * max(size, 0))()
        _library.call("CommunicatorsForThreads", size, timeout, handles)
        return [cls(handle) for handle in handles]

    @contextlib.contextmanager
    def counting(self, traffic: Traffic | None) -> Iterator[None]:
        """Adds to `traffic` what is moved while the block runs."""
        read = _library.function("CommunicatorTraffic")
        before = read(self.handle)
        yield
        if traffic is not None:
            after = read(self.handle)
            traffic.bytes_sent += after.bytes_sent - before.bytes_sent
            traffic.bytes_received += after.bytes_received - before.bytes_received
            traffic.messages_sent += after.messages_sent - before.messages_sent

    @contextlib.contextmanager
    def refusing(self, device: torch.device) -> Iterator[None]:
        """If the block fails before it has sent anything, fails the other ranks' calls too."""
        read = _library.function("CommunicatorTraffic")
        before = read(self.handle).messages_sent
        try:
            yield
        except Exception:
            if read(self.handle).messages_sent == before:
                with current_stream(device) as stream:
                    _library.function("CommunicatorRefuse")(self.handle, stream)
            raise


@contextlib.contextmanager
def current_stream(device: torch.device) -> Iterator[int | None]:
    """Makes a GPU the current one while the block runs."""
    is_gpu = device.type == "cuda"
    with torch.cuda.device(device) if is_gpu else contextlib.nullcontext():
        yield torch.cuda.current_stream().cuda_stream if is_gpu else None


Group: TypeAlias = "dist.ProcessGroup | Communicator | None"

_of_groups: weakref.WeakKeyDictionary[Any, dict[torch.device | None, Communicator]] = (
    weakref.WeakKeyDictionary()
)


def communicator_for(group: Group, device: torch.device) -> Communicator:
    if isinstance(group, Communicator):
        return group
    if group is None:
        if not dist.is_initialized():
            raise ValueError(
                "there is no default group; call torch.distributed.init_process_group, or pass one"
            )
        group = dist.group.WORLD
    if not isinstance(group, dist.ProcessGroup):
        raise TypeError(
            "group must be a Communicator or a ProcessGroup that has this rank, "
            f"but got {type(group).__name__}"
        )
    made = _of_groups.setdefault(group, {})
    key = device if f"{device.type}:nccl" in dist.get_backend_config(group) else None
    if key not in made:
        made[key] = _over_group(group) if key is None else _over_nccl(group, device)
    return made[key]


def _over_nccl(group: dist.ProcessGroup, device: torch.device) -> Communicator:
    """The group only carries NCCL's id, so that no exchange goes through Python."""
    address = torch.zeros(_library.NCCL_ID_BYTES, dtype=torch.uint8)
    if group.rank() == 0:
        _library.call("NcclId", address.data_ptr())
    backend: Any = group._get_backend(device)
    timeout = backend.options._timeout.total_seconds()
    with torch.cuda.device(device):
        address = address.to(device)
        dist.broadcast(address, group=group, group_src=0)
        address = address.cpu()
        return Communicator(
            _library.create(
                "CommunicatorFromNccl", address.data_ptr(), group.rank(), group.size(), timeout
            )
        )


def _over_group(group: dist.ProcessGroup) -> Communicator:
    if "cpu:" not in dist.get_backend_config(group):
        raise ValueError(
            f"a group with the back end {dist.get_backend(group)} cannot carry these tensors; use "
            "Gloo or MPI for any, or NCCL for those on a GPU"
        )
    transport = _GroupTransport(group)
    functions = ctypes.byref(transport.functions)
    handle = _library.create("CommunicatorFromTransport", functions, group.rank(), group.size())
    return Communicator(handle, transport)


class _GroupTransport:
    """Moves host memory with a group's `isend` and `irecv`, under the group's time-out."""

    def __init__(self, group: dist.ProcessGroup) -> None:
        self.functions = _library.Transport(
            None, _library.Start(self._start), _library.Finish(self._finish)
        )
        self._group = weakref.ref(group)
        self._pending: list[tuple[int, Any]] = []
        self._cause = ctypes.create_string_buffer(1024)

    def _start(self, _: object, messages: Any, count: int) -> int | None:
        group: Any = self._group()
        earlier: collections.Counter[tuple[int, int]] = collections.Counter()
        for message in sorted(messages[:count], key=lambda message: message.is_send):
            data = (ctypes.c_char * message.bytes).from_address(message.data)
            tag = _FIRST_TAG + earlier[message.peer, message.is_send]
            earlier[message.peer, message.is_send] += 1
            try:
                post = group.send if message.is_send else group.recv
                work = post([torch.frombuffer(data, dtype=torch.uint8)], message.peer, tag)
            except BaseException as error:
                return self._blame(message.peer, error)
            self._pending.append((message.peer, work))
        return None

    def _finish(self, _: object) -> int | None:
        pending, self._pending = self._pending, []
        for peer, work in pending:
            try:
                with torch.profiler.record_function("flashmsa::wait"):
                    work.wait()
            except BaseException as error:
                return self._blame(peer, error)
        return None

    def _blame(self, peer: int, error: BaseException) -> int:
        """No exception can pass through the compiled function, so it takes the text."""
        text = f"the exchange with rank {peer} failed: {error!r}".encode()
        self._cause.value = text[: len(self._cause) - 1]
        return ctypes.addressof(self._cause)
