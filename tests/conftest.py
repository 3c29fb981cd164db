import compileall
import gc
import os
import shutil
from functools import cache
from pathlib import Path

import pytest

# The threads of torch and numpy otherwise wait by spinning, on the cores that the other test processes need.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Importing Albumentations otherwise asks the network for a newer version.
os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")

import torch

import shrinkpack
from shrinkpack.resources import usable_cores

SAMPLES = Path(__file__).resolve().parents[2] / "shared" / "samples"
STANDIN = "tests.standin.plugin"


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail the gpu tests, not skip them, if there is no GPU")


def pytest_configure(config):
    # The other tests expect device="auto" to be the CPU, in their subprocesses too. CUDA reads this only once.
    if not asks_for_gpu_tests(config):
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    # Under PYTHONDONTWRITEBYTECODE, each of the hundreds of processes that tests start would compile the package anew.
    compileall.compile_dir(Path(shrinkpack.__file__).parent, quiet=2)
    # Compiled CUDA kernels are kept from one run to the next, but not among the user's own.
    if hasattr(config, "cache"):
        os.environ["SHRINKPACK_CACHE"] = str(config.cache.mkdir("shrinkpack"))


def pytest_xdist_auto_num_workers():
    return usable_cores() + 1  # many tests wait for a timeout, a server or the disk


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk through all of torch, and every test's record


def asks_for_gpu_tests(config):
    return config.option.markexpr.split()[:1] == ["gpu"]


def why_no_gpu(config):
    if not asks_for_gpu_tests(config):
        return "runs only with -m gpu, as in `make standin` and `make gpu`"
    plugin = config.pluginmanager.get_plugin(STANDIN)
    if plugin and plugin.why_unfit:
        return plugin.why_unfit
    return None if torch.cuda.is_available() else "needs CUDA, or the stand-in for it: `make standin`"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := why_no_gpu(item.config)):
        if item.config.option.require_gpu:
            pytest.fail(reason, pytrace=False)
        pytest.skip(reason)


@pytest.fixture
def standin(request):
    """The stand-in's `Controls`, with torch's caches empty. Mark the test `gpu` too. On a real GPU it is skipped."""
    plugin = request.config.pluginmanager.get_plugin(STANDIN)
    if plugin is None:
        pytest.skip("needs the stand-in GPU: `make standin`")
    plugin.controls.empty_caches()
    return plugin.controls


@pytest.fixture(autouse=True)
def no_mps(request, monkeypatch):
    """Keeps device="auto" from being Apple's GPU, but in tests that name a device of their own."""
    if "device" not in request.fixturenames and torch.backends.mps.is_available():
        monkeypatch.setattr("torch.backends.mps.is_available", cache(lambda: False))  # torch._dynamo unwraps it


@pytest.fixture(scope="session")
def samples():
    """Real data, which is not part of the repository."""
    if not SAMPLES.is_dir():
        pytest.skip("the real samples are not beside this checkout")
    return SAMPLES


@pytest.fixture
def no_kernels(monkeypatch):
    """As if they had not been built. Worker processes still use them."""
    monkeypatch.setattr("shrinkpack.kernels.enabled", False)


@pytest.fixture
def cuda_on_cpu(monkeypatch):
    if not shutil.which("c++"):
        pytest.skip("needs a C++ compiler")
    monkeypatch.setenv("SHRINKPACK_KERNELS", "cuda-on-cpu")


@pytest.fixture
def src(tmp_path):
    return tmp_path / "raw"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def small_shards(monkeypatch):
    """Several shards from a few samples. Planning happens in this process, so the workers need not know."""
    monkeypatch.setattr("shrinkpack.packing.sharding.SHARD_ROWS", 4)


@pytest.fixture
def unchecked(monkeypatch):
    """As in a large pack, whose checksums have not yet been checked when a damaged row is read."""
    monkeypatch.setattr("shrinkpack.loading.rows.checking.Checker.start", lambda self: None)


@pytest.fixture
def inline(monkeypatch):
    """Jobs run in this process, which spares tests of other things the start of the workers."""
    from shrinkpack.workers.executor import Inline

    monkeypatch.setattr("shrinkpack.workers.pool.Pool", lambda workers, timeout: Inline())


@pytest.fixture
def fault(tmp_path):
    """The environment in which a fault happens. `fault.flag` appears when a hang or a single death has begun."""
    (tmp_path / "site").mkdir()
    shutil.copy(Path(__file__).with_name("saboteur.py"), tmp_path / "site/sitecustomize.py")

    def environment(what):
        path = os.pathsep.join(filter(None, [str(tmp_path / "site"), os.environ.get("PYTHONPATH")]))
        return {**os.environ, "PYTHONPATH": path, "FAULT": what, "FAULT_FLAG": str(environment.flag)}

    environment.flag = tmp_path / "flag"
    return environment
