"""Choosing a GPU, MPS's gaps, which are simulated, and `verify --device`."""

import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

import shrinkpack
from shrinkpack import Loader, ShrinkpackWarning, UsageError, kernels
from shrinkpack.errors import is_out_of_memory
from shrinkpack.fields import Field
from shrinkpack.loading.backends import choosing
from shrinkpack.loading.common import mps
from shrinkpack.loading.common.ranks import Ranks
from shrinkpack.loading.decode.self_check import check_decoder
from shrinkpack.loading.rows import placement
from shrinkpack.loading.rows.opening import open_split
from shrinkpack.verifying import device as device_check
from tests.loading.handmade import labelled, same, write_pack
from tests.support import ROOT, call, pack, photos

ON_THE_SECOND_GPU = """
import os, sys, pytest, torch
from shrinkpack import Loader, UsageError

loader = Loader(sys.argv[1], batch_size=8, normalize=True, augment="RandomCrop(4)", placement="disk")
assert (len(loader), "first use" in repr(loader), loader.state_dict()["epoch"]) == (7, True, 0)
with pytest.raises(UsageError, match="no field"):
    Loader(sys.argv[1], fields=["mask"])
assert not torch.cuda.is_initialized()

os.environ["LOCAL_RANK"] = "1"
assert {images.device.index for images, _ in loader} == {1}
assert not torch._C._cuda_hasPrimaryContext(0)
"""


@pytest.mark.gpu
def test_cuda_starts_at_first_use_and_only_on_the_ranks_own_gpu(standin, tmp_path):
    (tmp_path / "script.py").write_text(ON_THE_SECOND_GPU)
    command = [sys.executable, "-m", "tests.standin", tmp_path / "script.py", write_pack(tmp_path / "data", labelled())]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("environment", "current", "index"),
    [
        ({}, 1, 1),
        ({"LOCAL_RANK": "0"}, 1, 1),
        ({"SLURM_LOCALID": "1"}, 0, 1),
        ({"LOCAL_RANK": "3"}, 0, 1),
        ({"LOCAL_RANK": "-1"}, 0, 0),
        ({"LOCAL_RANK": "1", "SLURM_LOCALID": "0"}, 0, 1),
    ],
)
@pytest.mark.parametrize("where", ["device", "host"])
def test_the_gpu_is_chosen_at_first_use(standin, tmp_path, monkeypatch, environment, current, index, where):
    loader = Loader(write_pack(tmp_path, labelled()), batch_size=8, augment="RandomCrop(4)", placement=where)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    with torch.cuda.device(current):
        assert {x.device.index for batch in loader for x in batch} == {index}
    with torch.cuda.device(1 - index):
        assert loader.device == next(iter(loader))[0].device == torch.device("cuda", index)


@pytest.mark.gpu
def test_a_loader_that_was_used_chooses_again_in_another_process(standin, tmp_path, monkeypatch):
    loader = Loader(write_pack(tmp_path, labelled()), batch_size=8)
    assert next(iter(loader))[0].device.index == 0
    sent = pickle.loads(pickle.dumps(loader))
    monkeypatch.setattr("os.getpid", lambda: 1)
    with torch.cuda.device(1):
        assert next(iter(sent))[0].device.index == 1


@pytest.mark.gpu
def test_ranks_talk_through_their_own_gpu(standin, monkeypatch):
    def all_gather_object(values, value):
        values[:] = [torch.cuda.current_device()] * len(values)  # which is the one that NCCL uses

    monkeypatch.setattr("torch.distributed.get_world_size", lambda: 2)
    monkeypatch.setattr("torch.distributed.all_gather_object", all_gather_object)
    assert Ranks(1, 2, True).share(None, torch.device("cuda", 1)) == [1, 1]


@pytest.mark.gpu
def test_profile_waits_for_the_gpu_that_the_batches_are_on(standin):
    for batch in shrinkpack.profile([{"image": torch.ones(1, device="cuda:1")}] * 2):
        batch["image"].square()
        stepped = torch.cuda.current_stream(1).record_event()
        assert not stepped.query()
    assert stepped.query()


@pytest.mark.parametrize(
    ("version", "rows", "result"),
    [("2.13.1", 14_300, "disk"), ("2.13.1", 14_200, "device"), ("2.14.0", 14_300, "device")],
)
def test_mps_is_not_asked_to_gather_from_too_long_a_tensor(tmp_path, monkeypatch, version, rows, result):
    monkeypatch.setattr(torch, "__version__", version)
    refusal = mps.why_not_resident({"image": Field("image", "uint8", (3, 224, 224))}, rows)
    mapped = open_split(write_pack(tmp_path, labelled()), "train")
    placer = placement.Placer(mapped, mapped.split.fields, torch.device("cpu"), "auto", None, False, False, refusal)
    placer.source(0)
    assert placer.choice.placement == result
    if result == "disk":
        with pytest.raises(UsageError, match="wrong rows"):
            replace(placer, asked="device").source(0)


@pytest.mark.parametrize(
    ("dtype", "augment", "version"),
    [("float64", None, "2.14"), ("uint16", None, "2.14"), ("uint8", "Resize(5)", "2.6.0")],
)
def test_what_mps_lacks_is_done_on_the_cpu(tmp_path, monkeypatch, dtype, augment, version):
    data = write_pack(tmp_path, {"image": labelled()["image"].astype(dtype)})
    options = {"batch_size": 16, "augment": augment, "normalize": True, "seed": 0}
    expected, sent = list(Loader(data, device="cpu", **options)), []
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(mps, "_is_before", lambda other: torch.torch_version.TorchVersion(version) < other)
    monkeypatch.setattr(mps, "send", lambda tensor, device: sent.append((device.type, tensor.dtype)) or tensor)
    assert same(Loader(data, **options), expected) and set(sent) == {("mps", torch.float32)}
    with pytest.raises(UsageError, match="MPS has no float64"):
        Loader(data, dtype=torch.float64)
    assert is_out_of_memory(RuntimeError("Invalid buffer size: 9.00 GB"))


def test_verify_compares_every_placement_and_says_how_fast(src, out, tmp_path, inline):
    pack(photos(src, 3, masks=tmp_path / "masks"), out, size=24, mask=tmp_path / "masks")
    done = call("verify", out, "--device", "cpu")
    assert done.returncode == 0 and done.stdout.count("match, ") == done.stdout.count("samples a second")
    assert [done.stdout.count(f"back end {name}:") for name in ("torch", "cpu")] == [12, 12 * kernels.enabled]
    pack(src, out, size=32, fit="short", encode="jpeg")
    assert shrinkpack.verify(out, device="cpu", quiet=True).ok
    pack(np.ones((5, 7), np.complex64), tmp_path / "arrays")
    assert shrinkpack.verify(tmp_path / "arrays", device="cpu", quiet=True).ok
    assert call("verify", out, "--device", "cuda").returncode == 2


@pytest.mark.parametrize("fault", ["black row", "label", "augmented", "raises"])
def test_verify_fails_on_a_device_that_gives_wrong_values(out, monkeypatch, fault, inline):
    class Faulty(Loader):
        def __iter__(self):
            for batch in super().__iter__():
                if self.placement == "device" and fault == "raises":
                    raise NotImplementedError("no such kernel")
                if self.placement == "device" and (fault != "augmented" or self.augment):
                    batch["label" if fault == "label" else "image"][-1] *= 0
                yield batch

    pack(labelled(600)["image"], out, labels=np.arange(600) % 3 + 1)
    monkeypatch.setattr(device_check, "Loader", Faulty)
    result = shrinkpack.verify(out, device="cpu", quiet=True)
    assert not result.ok and {c["placement"] for c in result.device_checks if c["fault"]} == {"device"}
    assert len(result.problems) == (3 if fault == "augmented" else 4) * (1 + kernels.enabled)


@pytest.mark.gpu
@pytest.mark.parametrize("broken", ["kernel", "decoder"])
def test_verify_fails_if_a_kernel_fails_its_own_check(standin, src, out, inline, monkeypatch, request, broken):
    """Every batch is right then, since torch or the CPU takes over. An earlier check in this process does not count."""

    def check_a_decoder_that_writes_nothing(*arguments):
        standin.break_kernels()
        try:
            check_decoder(*arguments)
        finally:
            standin.break_kernels(False)

    pack(photos(src, 1), out, encode="jpeg")
    assert "decoded on the GPU" in Loader(out, device="cuda").backend_reason
    request.addfinalizer(choosing.check_kernels_anew)
    if broken == "kernel":
        standin.break_kernels()
    else:
        monkeypatch.setattr("shrinkpack.loading.decode.choosing.check_decoder", check_a_decoder_that_writes_nothing)
    done = call("verify", out, "--device", "cuda")
    assert done.returncode == 1 and f"the CUDA {broken} fails its check" in done.stdout, done
    assert "match" in done.stdout and ": differ" not in done.stdout


def test_verify_passes_where_there_is_no_compiler_for_the_kernel(
    cuda_on_cpu, out, tmp_path, monkeypatch, request, inline
):
    pack(labelled()["image"], out)
    monkeypatch.setenv("SHRINKPACK_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("CXX", str(tmp_path / "no-compiler"))
    request.addfinalizer(choosing.check_kernels_anew)
    with pytest.warns(ShrinkpackWarning, match="cannot be run"):
        assert shrinkpack.verify(out, device="cpu", quiet=True).ok
