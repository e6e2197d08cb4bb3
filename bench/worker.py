"""Times jobs in another process, so that a crash or a hung kernel loses no finished result."""

import multiprocessing
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection

import torch

from .contenders import FLASHMSA
from .measure import Problem, Result
from .precompile import Job

START_LIMIT_S = 120
PEER_LIMIT_S = 90  # A peer may have to compile again.
MAX_RESTARTS = 3


class Worker:
    """Starts at once, so that its start-up overlaps with compilation."""

    def __init__(self, device: str) -> None:
        self._device = device
        self.card = "an unknown device"
        self._start()

    def results(self, jobs: Sequence[Job], limit_s: float) -> Iterator[Result]:
        """Stops at the first hang, which others would probably repeat, or after a few crashes."""
        restarts = 0
        try:
            for workload, contender in jobs:
                limit = limit_s if contender.name == FLASHMSA else PEER_LIMIT_S
                try:
                    result, healthy = self._run((workload, contender), limit)
                except TimeoutError as hang:
                    yield Result(workload.name, *contender, failure=str(hang))
                    return
                except (EOFError, ConnectionError):
                    self._process.join()
                    failure = f"the process died with status {self._process.exitcode}"
                    result, healthy = Result(workload.name, *contender, failure=failure), False
                yield result
                if not healthy:
                    restarts += 1
                    if restarts > MAX_RESTARTS:
                        return
                    self._process.kill()
                    self._start()
        finally:
            self._process.kill()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, remote = context.Pipe()
        self._process = context.Process(target=_serve, args=(remote, self._device), daemon=True)
        self._process.start()
        self._ready = False
        remote.close()

    def _run(self, job: Job, limit_s: float) -> tuple[Result, bool]:
        if not self._ready:
            self._wait(START_LIMIT_S)
            self.card, self._ready = self._connection.recv(), True
        self._connection.send(job)
        self._wait(limit_s)
        return self._connection.recv()

    def _wait(self, limit_s: float) -> None:
        if not self._connection.poll(limit_s):
            raise TimeoutError(f"no answer in {limit_s:g} s")


def _serve(connection: Connection, device: str) -> None:
    square = torch.ones(8, 8, dtype=torch.float64, device=device)
    float((square @ square).sum())  # loads the libraries before any job's clock runs
    connection.send("CPU" if device == "cpu" else torch.cuda.get_device_name())
    problem = None
    while True:
        workload, contender = connection.recv()
        try:
            if problem is None or problem.workload.name != workload.name:
                problem = None  # frees its memory first
                problem = Problem(workload, device)
            result = problem.measure(contender)
        except Exception as error:
            result = Result(workload.name, *contender, failure=f"{type(error).__name__}: {error}")
        connection.send((result, _is_healthy(device)))


def _is_healthy(device: str) -> bool:
    """After a fault in a kernel, a CUDA context refuses all further work."""
    try:
        return bool(torch.ones((), device=device))
    except RuntimeError:
        return False
