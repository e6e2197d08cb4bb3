"""Real processes, on loopback. One launch of cluster_worker.py runs all its cases for a device."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import flashmsa

RANKS = 4
LIMIT_SECONDS = 1200
MPIEXEC = [
    *("mpiexec.mpich", "-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo"),
    *("-disable-auto-cleanup", "-n", str(RANKS)),
]
LOOPBACK = {
    "UCX_TLS": "self,sm",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
}
TORCHRUN = [
    *(sys.executable, "-m", "torch.distributed.run", "--rdzv-backend=c10d"),
    *("--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"),
]
HERE = Path(__file__).parent
SHARED = ["mesh", "fsdp", "ddp", "compiled", "death"]


def environment():
    paths = HERE.parents[1], Path(flashmsa.__file__).parents[1]
    return os.environ | LOOPBACK | {"PYTHONPATH": os.pathsep.join(map(str, paths))}


def launch(directory, device):
    """Runs the workers until they have ended, or one has failed and the others might wait."""
    worker = [sys.executable, HERE / "cluster_worker.py", directory, device]
    # NCCL lets ranks share a GPU if it takes them for different hosts.
    jobs = (
        [([*MPIEXEC, *worker], {})]
        if device == "cpu"
        else [(worker, {"PMI_RANK": str(n), "NCCL_HOSTID": f"host{n}"}) for n in range(RANKS)]
    )
    with (directory / "log").open("w") as log:
        processes = [
            subprocess.Popen(
                command, env=environment() | own, stdout=log, stderr=log, start_new_session=True
            )
            for command, own in jobs
        ]
    deadline = time.monotonic() + LIMIT_SECONDS
    try:
        while time.monotonic() < deadline and any(x.poll() is None for x in processes):
            if any("failure" in path.read_text() for path in directory.glob("*.[0-9]")):
                break
            time.sleep(0.5)
    finally:
        for process in processes:
            if process.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGTERM)
                process.wait()
    return directory


def assert_passed(directory, case):
    paths = sorted(directory.glob(f"{case}.[0-9]"))
    for path in paths:
        outcome = json.loads(path.read_text())
        assert "failure" not in outcome, outcome["failure"]
    assert len(paths) == RANKS, f"not every rank got here:\n{(directory / 'log').read_text()}"


@pytest.fixture(scope="module")
def on_cpu(tmp_path_factory):
    if not shutil.which(MPIEXEC[0]):
        pytest.skip("needs MPICH, which scripts/setup installs")
    return launch(tmp_path_factory.mktemp("cpu"), "cpu")


@pytest.fixture(scope="module")
def on_gpu(tmp_path_factory):
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return launch(tmp_path_factory.mktemp("cuda"), "cuda")


@pytest.mark.parametrize(
    "case", ["simulator", *(f"{way}-{n}" for way in ("gloo", "mpi") for n in (2, 3, 4)), *SHARED]
)
def test_on_cpu(on_cpu, case):
    assert_passed(on_cpu, case)


@pytest.mark.parametrize("case", ["nccl-2", "nccl-3", "nccl-4", *SHARED])
def test_on_gpu(on_gpu, case):
    assert_passed(on_gpu, case)


def test_benchmark_under_torchrun(device):
    sizes = "--lengths 256 --batches 1 3 5 17 --heads 4 --most-tokens 1024 --megabytes 1 --runs 1"
    command = [*TORCHRUN, "--nproc-per-node=2", "-m", "bench.cluster", f"--device={device}"]
    command += ["--masks=window", *sizes.split()]
    done = subprocess.run(
        command, env=environment(), capture_output=True, text=True, timeout=LIMIT_SECONDS
    )
    assert done.returncode == 0, done.stderr
    rows = [line[2:-2].split(" | ") for line in done.stdout.splitlines() if line.startswith("| ")]
    heads = {int(row[2]): row[3] for row in rows if row[0] == "window"}
    assert heads == {1: "4", 3: "2", 5: "1", 17: "too large"}
    assert all(float(figure) > 0 for row in rows[1:4] for figure in row[4:])
    sent = {row[0]: float(row[-1]) for row in rows[6:]}
    assert 0 < sent["top 1%"] < 0.03 * sent["PyTorch's own"]
    assert sent["all kept"] == sent["PyTorch's own"] == 1.05
