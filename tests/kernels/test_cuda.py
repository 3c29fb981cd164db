"""The CUDA back end without a GPU: under the sanitizers, through NVRTC and a driver, and when it fails."""

import os
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch

from shrinkpack import Loader, ShrinkpackWarning
from shrinkpack.kernels.cuda import compiling, launching
from shrinkpack.kernels.cuda.program import THREADS
from shrinkpack.loading.backends import choosing, cuda
from shrinkpack.loading.backends.cuda_check import difference_from_torch
from shrinkpack.loading.decode import cutting
from tests.kernels.pipelines import POLICIES, Kernel, assert_close, check_policy, check_random_pipelines, on_torch
from tests.kernels.sanitized import SANITIZERS, SanitizedModule
from tests.loading.handmade import AUGMENT, joined, labelled, write_pack

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's compilers and torch's NVRTC")


@pytest.fixture(scope="module", params=SANITIZERS)
def sanitized(request, tmp_path_factory):
    module = SanitizedModule(cuda.SOURCE, request.param, tmp_path_factory.mktemp(request.param))
    yield module
    module.close()


@pytest.fixture
def poisoned():
    """Fills every new tensor with NaN or its like, so that a value that nothing has written shows."""
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


def test_the_sanitizers_find_nothing(sanitized, cuda_on_cpu, poisoned, tmp_path, monkeypatch):
    monkeypatch.setattr(choosing, "cuda_kernel", lambda device: sanitized)
    for seed in range(100, 100 + int(os.environ.get("SEEDS", 25))):
        check_random_pipelines(Kernel("cuda"), tmp_path / str(seed), seed, count=3)
    for number, spec in enumerate(POLICIES):
        for shape in ((1 + number % 4 // 3 * 3, 9, 13), (3, 67, 66)):
            check_policy(Kernel("cuda"), tmp_path / f"{number}-{shape[1]}", spec, shape)
    monkeypatch.setattr(sanitized, "threads", THREADS)
    monkeypatch.setattr(sanitized, "blocks_at_once", 1)
    assert difference_from_torch(sanitized, torch.device("cpu")) is None


def quick_options():
    """Optimising the augmentation takes NVRTC ten times as long as all the rest. OPTIMISE=1 has it done regardless."""
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    has_the_option = compiling.checked(nvrtc.nvrtcVersion()) >= [12, 9]
    return ["--Ofast-compile=max"] if has_the_option and not os.environ.get("OPTIMISE") else []


@pytest.mark.parametrize("capability", [(7, 5), (8, 0), (8, 6), (8, 9), (9, 0), (10, 0), (12, 0)])
@pytest.mark.parametrize(
    ("source", "kernels"),
    [(cuda.SOURCE, "plan augment"), (cutting.SOURCE, "restore mark decode colour weigh_cuts cut")],
)
def test_nvrtc_compiles_it(capability, source, kernels, monkeypatch):
    pytest.importorskip("cuda.bindings")
    if source == cuda.SOURCE and capability != (9, 0):
        monkeypatch.setattr(compiling, "NVRTC_OPTIONS", compiling.NVRTC_OPTIONS + quick_options())
    code = compiling.cubin(source, capability)
    assert code.startswith(b"\x7fELF") and all(f".text.{name}\0".encode() in code for name in kernels.split())


def test_the_calls_to_the_driver_are_those_that_it_takes(tmp_path):
    pytest.importorskip("cuda.bindings")
    driver = Path(__file__).with_name("fake_driver.cpp")
    compiling.run_cxx(["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", driver, "-o", tmp_path / "libcuda.so.1"])
    (tmp_path / "kernels.so").write_bytes(compiling.cpu_library(cuda.SOURCE))
    code = """if True:
        import ctypes, sys, types, torch
        from shrinkpack.kernels.cuda import compiling
        from shrinkpack.kernels.cuda.launching import GpuModule
        from shrinkpack.loading.backends.cuda_check import difference_from_torch
        ctypes.CDLL(sys.argv[1])
        compiling.NVRTC_OPTIONS += sys.argv[2:]
        torch.cuda.get_device_capability = lambda device: (8, 0)
        torch.cuda.current_stream = lambda device: types.SimpleNamespace(cuda_stream=0x5700)
        module = GpuModule("augment.cu", torch.device("cuda", 1))
        print(difference_from_torch(module, torch.device("cpu")))
        module.launch("plan", 0, 0)
    """
    environment = os.environ | {"KERNELS_FOR_THE_CPU": str(tmp_path / "kernels.so"), "LD_LIBRARY_PATH": str(tmp_path)}
    command = [sys.executable, "-c", code, tmp_path / "libcuda.so.1", *quick_options()]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.stdout == "None\n" and "KernelError: CUDA reports CUDA_ERROR_INVALID_VALUE" in done.stderr, done.stderr


def test_compiled_code_is_kept_until_it_is_damaged_or_out_of_date(tmp_path, monkeypatch):
    pytest.importorskip("cuda.bindings")
    built = []
    monkeypatch.setenv("SHRINKPACK_CACHE", str(tmp_path))
    monkeypatch.setattr(compiling, "run_nvrtc", lambda _, options: (built.append(options[0]) or b"code", ""))
    assert [compiling.cubin(cuda.SOURCE, capability) for capability in ((9, 0), (9, 0), (8, 0))] == [b"code"] * 3
    assert built == ["--gpu-architecture=sm_90", "--gpu-architecture=sm_80"]
    for file in tmp_path.glob("kernels/*"):
        file.write_bytes(b"x" + file.read_bytes()[1:])
    assert compiling.cubin(cuda.SOURCE, (9, 0)) == b"code" and len(built) == 3
    (tmp_path / "new.cuh").write_text("another version")
    monkeypatch.setattr(compiling, "_HEADERS", (*compiling._HEADERS, tmp_path / "new.cuh"))
    assert compiling.cubin(cuda.SOURCE, (9, 0)) == b"code" and len(built) == 4
    monkeypatch.setenv("SHRINKPACK_CACHE", str(tmp_path / "new.cuh"))  # which cannot hold files
    assert compiling.cubin(cuda.SOURCE, (9, 0)) == b"code"


def test_without_nvrtc_the_message_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    with pytest.raises(compiling.KernelError, match=r"shrinkpack\[cuda12\]"):
        compiling.cubin(cuda.SOURCE, (9, 0))


@pytest.mark.parametrize("fault", ["cannot be run", "differ from torch's"])
def test_a_kernel_that_fails_gives_one_warning_and_torchs_batches(cuda_on_cpu, tmp_path, monkeypatch, request, fault):
    class Faulty(launching.CpuModule):
        def launch(self, kernel, blocks, shared_bytes, *arguments):
            super().launch(kernel, blocks, shared_bytes, *arguments)
            if kernel == "augment":
                arguments[7][-1] = 0  # the last sample of the batch

    if fault == "cannot be run":
        monkeypatch.setenv("SHRINKPACK_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("CXX", str(tmp_path / "no-compiler"))
    else:
        monkeypatch.setattr(launching, "CpuModule", Faulty)
    choosing.checked_module.cache_clear()
    request.addfinalizer(choosing.checked_module.cache_clear)
    pack, options = write_pack(tmp_path / "pack", labelled()), {"batch_size": 8, "seed": 0, "augment": AUGMENT}
    with pytest.warns(ShrinkpackWarning, match=fault) as caught:
        got = joined(Loader(pack, device="cpu", **options))
    assert len(caught) == 1
    assert_close(got, on_torch(pack, **options), atol=0)
    with warnings.catch_warnings(action="error"):
        later = Loader(pack, device="cpu")
        assert later.backend == "torch" and fault in later.backend_reason


@pytest.mark.parametrize(
    ("side", "spec", "launches"),
    [
        (32, "RandomCrop(32, 4), RandomHorizontalFlip(), RandAugment(), RandomErasing()", 1),
        (256, "RandomCrop(224), RandomHorizontalFlip(), ColorJitter(0.3, 0.3)", 2),
        (256, "RandomResizedCrop(224), RandomHorizontalFlip(), RandAugment()", 4),
    ],
)
def test_a_block_takes_few_launches_and_all_it_is_given_is_on_the_device(tmp_path, monkeypatch, side, spec, launches):
    """A meta tensor, like a GPU's, cannot be read without an error."""
    launched = []

    class Recorder:
        def launch(self, kernel, blocks, shared_bytes, *arguments):
            launched.append(kernel)
            assert all(x.is_meta and x.is_contiguous() for x in arguments if isinstance(x, torch.Tensor))

    def on_meta(target, views):
        return choosing.BackendChoice(cuda.CudaBackend(target, Recorder()), "")

    monkeypatch.setattr("shrinkpack.loading.pipeline.choose_backend", on_meta)
    pack = write_pack(tmp_path, labelled(3, (3, side, side)))
    batches = list(
        Loader(pack, batch_size=256, indices=[0, 1, 2] * 256, augment=spec, device="meta", placement="device")
    )
    assert launched == ["plan"] + ["augment"] * launches * (1 if side == 32 else 3)
    assert len(batches) == 3 and all(x.is_meta for batch in batches for x in batch)
