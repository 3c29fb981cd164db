"""Choosing a GPU, MPS's gaps and `verify --device`, by simulation. The meta device stands in for a GPU."""

import pickle
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import shrinkpack
from shrinkpack import Loader, UsageError, kernels
from shrinkpack.errors import is_out_of_memory
from shrinkpack.fields import Field
from shrinkpack.loading import device_check
from shrinkpack.loading.adapters import mps
from shrinkpack.loading.pipeline import Pipeline
from shrinkpack.loading.rows import placement, resident
from shrinkpack.loading.rows.opening import open_split
from tests.loading.handmade import labelled, same, write_pack
from tests.support import call, pack, photos


@pytest.fixture
def gpus(monkeypatch):
    """Four of them. `started` lists the calls that would have started CUDA."""
    state = SimpleNamespace(started=[], current=0, made_for=[])
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: state.started.append("is_available") or True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: state.started.append("current") or state.current)

    def make(mapped, options):
        state.made_for.append(str(options.device))
        pipeline = Pipeline(mapped, replace(options, device=torch.device("cpu")))
        pipeline.options = options
        return pipeline

    monkeypatch.setattr("shrinkpack.loading.loader.Pipeline", make)
    for name in ("LOCAL_RANK", "SLURM_LOCALID"):
        monkeypatch.delenv(name, raising=False)
    return state


@pytest.mark.parametrize(
    ("environment", "current", "index"),
    [
        ({}, 2, 2),
        ({"SLURM_LOCALID": "3"}, 0, 3),
        ({"LOCAL_RANK": "-1"}, 0, 0),
        ({"LOCAL_RANK": "1", "SLURM_LOCALID": "0"}, 0, 1),
    ],
)
def test_the_gpu_is_chosen_at_first_use(tmp_path, gpus, monkeypatch, environment, current, index):
    loader = Loader(write_pack(tmp_path, labelled()), batch_size=8, normalize=True, augment="RandomCrop(4)")
    assert (len(loader), "first use" in repr(loader), loader.state_dict()["epoch"], gpus.started) == (7, True, 0, [])
    gpus.current = current
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert len(list(loader)) == 7 and gpus.made_for[-1] == f"cuda:{index}"
    gpus.current = 1 + index % 3
    assert loader.device == torch.device("cuda", index)


def test_a_loader_that_was_used_chooses_again_in_another_process(tmp_path, gpus, monkeypatch):
    loader = Loader(write_pack(tmp_path, labelled()), batch_size=8)
    list(loader)
    sent, gpus.current = pickle.loads(pickle.dumps(loader)), 3
    monkeypatch.setattr("os.getpid", lambda: 1)
    assert len(list(sent)) == 7 and gpus.made_for[-2:] == ["cuda:0", "cuda:3"]


def test_wrong_arguments_are_still_refused_at_once(tmp_path, gpus):
    with pytest.raises(UsageError, match="no field"):
        Loader(write_pack(tmp_path, labelled()), fields=["mask"])
    assert not gpus.started


@pytest.mark.parametrize(("free", "uploads"), [(1 << 30, 3), (50_000, 6)])
def test_baked_copies_that_fit_stay_on_the_device(tmp_path, monkeypatch, free, uploads):
    sent, upload = [], resident.upload
    monkeypatch.setattr(resident, "upload", lambda *arguments: sent.append(arguments[2]) or upload(*arguments))
    monkeypatch.setattr(placement, "free_on_device", lambda device: free)
    loader = Loader(write_pack(tmp_path, *(labelled(seed=seed) for seed in range(3))), batch_size=25, device="meta")
    assert [len(list(loader)) for _ in range(6)] == [2] * 6 and sent.count("image") == uploads


def test_profile_waits_for_the_gpu_that_the_batches_are_on(monkeypatch):
    waited = []
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(
        torch.cuda, "current_stream", lambda gpu: SimpleNamespace(synchronize=lambda: waited.append(gpu))
    )
    list(shrinkpack.profile([{"image": SimpleNamespace(is_cuda=True, device="cuda:2")}] * 2))
    assert waited[1:] == ["cuda:2"] * 5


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
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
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
    assert torch.cuda.is_available() or call("verify", out, "--device", "cuda").returncode == 2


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
