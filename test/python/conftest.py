import os
import sys

import pytest
import torch

import flashmsa

_NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
_CUDA = pytest.param("cuda", marks=_NO_GPU)

if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)


def pytest_addoption(parser):
    parser.addoption("--wide", action="store_true", help="simulate the cases marked wide too")
    seeds = lambda text: range(*map(int, text.split(":")))
    parser.addoption("--programs", type=seeds, metavar="FIRST:END", help="the fuzzer's seeds")
    parser.addoption("--cases", type=int, default=2, help="the fuzzer's runs of each program")
    parser.addoption("--precise", action="store_true", help="fuzz with precise=True")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("wide"):
        items[:] = [
            x for x in items if not (x.get_closest_marker("wide") and "simulator" in x.name)
        ]


@pytest.fixture(params=["cpu", _CUDA])
def device(request):
    return request.param


@pytest.fixture(params=["cpu", _CUDA, "simulator"])
def backend(request):
    """The device for a test that also runs in the simulator."""
    if request.param != "simulator":
        yield request.param
        return
    with flashmsa.compiler.simulate():
        yield "cpu"


@pytest.fixture(params=[_CUDA, "simulator"])
def gpu(request):
    """The device for a test of the kernels alone. The simulated one is large enough to split."""
    if request.param != "simulator":
        yield request.param
        return
    with flashmsa.compiler.simulate(multiprocessors=12):
        yield "cpu"


@pytest.fixture(params=[_CUDA])
def cuda(request):
    return request.param


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _fresh_dynamo():
    """Dynamo remembers the shapes of earlier tests, and would make those that differ dynamic."""
    if "torch._dynamo" in sys.modules:
        torch.compiler.reset()


@pytest.fixture(autouse=True, scope="session")
def _cache_directory(tmp_path_factory):
    """One cache for the run and all its workers, unless the caller names another."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ.setdefault("FLASHMSA_CACHE_DIR", str(shared / "cache"))
