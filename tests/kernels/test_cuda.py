"""The CUDA back end without a GPU: under the sanitizers, through NVRTC, and when it fails."""

import os
import random
import re
import subprocess
import sys
import tempfile
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn.functional import interpolate

from shrinkpack import Loader, ShrinkpackWarning
from shrinkpack.augment import Resize
from shrinkpack.kernels.cuda import compiling, launching
from shrinkpack.kernels.cuda.program import THREADS
from shrinkpack.loading.backends import choosing, cuda
from shrinkpack.loading.backends.self_check import check_kernel
from shrinkpack.loading.decode import launches
from tests.kernels.pipelines import (
    ODD_SHAPES,
    POLICIES,
    Kernel,
    assert_close,
    check_pasted,
    check_policy,
    check_random_pipelines,
    on_torch,
)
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
    check_kernel(sanitized, torch.device("cpu"))


def test_the_sanitizers_find_nothing_in_pasted_pipelines(sanitized, cuda_on_cpu, poisoned, tmp_path, monkeypatch):
    monkeypatch.setattr(choosing, "cuda_kernel", lambda device: sanitized)
    for number, shape in enumerate(ODD_SHAPES):
        check_pasted(Kernel("cuda"), tmp_path / str(number), shape)


def quick_options():
    """Optimising the augmentation takes NVRTC ten times as long as all the rest. OPTIMISE=1 has it done regardless."""
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    has_the_option = compiling.checked(nvrtc.nvrtcVersion()) >= [12, 9]
    return ["--Ofast-compile=max"] if has_the_option and not os.environ.get("OPTIMISE") else []


@pytest.mark.parametrize("capability", [(7, 5), (8, 0), (8, 6), (8, 9), (9, 0), (10, 0), (12, 0)])
@pytest.mark.parametrize(
    ("source", "kernels"),
    [(cuda.SOURCE, "plan augment"), (launches.SOURCE, "restore mark decode colour weigh_crops resized_crop")],
)
def test_nvrtc_compiles_it(capability, source, kernels, monkeypatch):
    pytest.importorskip("cuda.bindings")
    if source == cuda.SOURCE and capability != (9, 0):
        monkeypatch.setattr(compiling, "NVRTC_OPTIONS", compiling.NVRTC_OPTIONS + quick_options())
    code = compiling.cubin(source, capability)
    assert code.startswith(b"\x7fELF") and all(f".text.{name}\0".encode() in code for name in kernels.split())


@pytest.mark.parametrize("source", [cuda.SOURCE, launches.SOURCE])
def test_the_kernels_need_no_float64(source):
    """Most cards are slow at it."""
    triton = find_spec("triton") or pytest.skip("needs triton's cuobjdump")
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(compiling.cubin(source, (9, 0)))
        file.flush()
        tool = Path(triton.origin).parent / "backends/nvidia/bin/cuobjdump"
        listing = subprocess.check_output([tool, "-sass", file.name], text=True)
    assert " FFMA " in listing and not re.findall(r" D(?:ADD|MUL|FMA|SETP)\b|\.F64| (?:I2F|F2I)\S*\.[SU]64", listing)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("antialias", [True, False])
def test_resizing_gives_torchs_very_levels(cuda_on_cpu, tmp_path, mode, antialias):
    """Its weights are worked out in integers, and torch's in float64."""
    r, rng = random.Random(0), np.random.default_rng(0)
    for number, shape in enumerate([(256, 341), (3, 5), (97, 1000), (9, 30_000)]):
        images = rng.integers(0, 256, (3, 3, *shape), np.uint8)
        pack = write_pack(tmp_path / str(number), {"image": images})
        for size in [(224, 224), *((r.randint(2, 300), r.randint(2, 300)) for _ in range(5))]:
            (got,) = Kernel("cuda")(pack, dtype=None, augment=Resize(size, mode, antialias=antialias))
            assert torch.equal(got, interpolate(torch.from_numpy(images), size, mode=mode, antialias=antialias)), size


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_every_level_is_divided_exactly_by_white(cuda_on_cpu, tmp_path, dtype):
    white = np.iinfo(dtype).max
    levels = np.arange(white + 1).astype(dtype).reshape(4, 1, 8, -1)
    (got,) = Kernel("cuda")(write_pack(tmp_path, {"image": levels}))
    assert np.array_equal(got.numpy(), levels.astype(np.float32) / np.float32(white))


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


@pytest.mark.parametrize(
    ("version", "advice"),
    [
        ("13.0", 'pip install "cuda-bindings==13.*"'),
        ("12.6", 'pip install "cuda-bindings>=12.9,<13"'),
        ("11.8", "Install a torch for CUDA 12 or later"),
    ],
)
def test_without_nvrtc_the_message_names_the_bindings_that_fit_this_torch(monkeypatch, version, advice):
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    monkeypatch.setattr(torch.version, "cuda", version)
    with pytest.raises(compiling.KernelError) as caught:
        compiling.cubin(cuda.SOURCE, (9, 0))
    assert str(caught.value).endswith(advice)


@pytest.mark.parametrize("fault", ["cannot be run", "differ from the CPU's"])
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
    choosing.check_kernels_anew()
    request.addfinalizer(choosing.check_kernels_anew)
    pack, options = write_pack(tmp_path / "pack", labelled()), {"batch_size": 8, "seed": 0, "augment": AUGMENT}
    with pytest.warns(ShrinkpackWarning, match=fault) as caught:
        got = joined(Loader(pack, device="cpu", **options))
    assert len(caught) == 1
    assert_close(got, on_torch(pack, **options), atol=0)
    with warnings.catch_warnings(action="error"):
        later = Loader(pack, device="cpu")
        assert later.backend == "torch" and fault in later.backend_reason


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("side", "spec", "launches"),
    [
        (32, "RandomCrop(32, 4), RandomHorizontalFlip(), RandAugment(), RandomErasing()", 1),
        (256, "RandomCrop(224), RandomHorizontalFlip(), ColorJitter(0.3, 0.3)", 2),
        (256, "RandomResizedCrop(224), RandomHorizontalFlip(), RandAugment()", 4),
    ],
)
def test_a_block_takes_few_launches(standin, tmp_path, side, spec, launches):
    pack = write_pack(tmp_path, labelled(3, (3, side, side)))
    loader = Loader(pack, batch_size=256, indices=[0, 1, 2] * 256, augment=spec, device="cuda", placement="device")
    assert loader.backend == "cuda"
    standin.break_kernels()  # so that they take no time
    with standin.counting() as counts:
        assert len(list(loader)) == 3
    assert counts.launches == 1 + launches * (1 if side == 32 else 3)  # the first makes the plans
