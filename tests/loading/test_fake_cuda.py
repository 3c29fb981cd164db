"""The CUDA path without a GPU. Fake tensors raise on mixed devices and on reading a value; the rest is recorded."""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode, unset_fake_temporarily
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from shrinkpack import Loader
from shrinkpack.loading import placement as placing
from shrinkpack.loading.mapping import MappedSplit
from shrinkpack.loading.streaming import transfer_to
from tests.loading.handmade import AUGMENT, labelled, write_pack
from tests.support import needs_recent_torch


class Recorder(TorchDispatchMode):
    """Lists the operations that do work, and those among them that touch the host."""

    def __init__(self):
        super().__init__()
        self.operations, self.on_host = [], []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        if operation.namespace != "prim" and not operation.is_view:
            self.operations.append(operation)
            tensors = [leaf for leaf in tree_leaves((args, kwargs, result)) if isinstance(leaf, torch.Tensor)]
            if any(tensor.device.type == "cpu" and tensor.ndim for tensor in tensors):
                self.on_host.append(operation)
        return result


@pytest.fixture
def fake_cuda(monkeypatch):
    monkeypatch.setattr("shrinkpack.loading.loader.resolve_device", lambda _: torch.device("cuda", 0))
    monkeypatch.setattr(placing, "free_on_device", lambda _: 1 << 33)
    map_all = MappedSplit._map_all

    def really_map(self, verify):
        with unset_fake_temporarily():
            return map_all(self, verify)

    monkeypatch.setattr(MappedSplit, "_map_all", really_map)
    return FakeTensorMode(allow_non_fake_inputs=True)


@pytest.mark.parametrize(
    ("side", "options"),
    [
        (8, {"normalize": True, "dtype": torch.bfloat16, "channels_last": True}),
        (8, {"dtype": None, "weights": "balanced"}),
        (8, {"normalize": True, "augment": AUGMENT}),
        (130, {"augment": "RandomCrop(16), RandomHorizontalFlip()"}),
    ],
)
@needs_recent_torch
def test_a_resident_step_stays_on_the_device(tmp_path, fake_cuda, monkeypatch, side, options):
    monkeypatch.setattr("shrinkpack.loading.batches._DRAW", 8)
    arrays = labelled(20, (3, side, side))
    pack = write_pack(tmp_path, {**arrays, "mask": arrays["image"][:, 0], "deep": arrays["image"].astype("uint16")})
    with fake_cuda:
        loader = Loader(pack, batch_size=4, shuffle=True, fields=("image", "mask", "deep", "label", "index"), **options)
        batches = iter(loader)
        next(batches)
        with Recorder() as recorder:
            rest = list(batches)
    assert (loader.placement, len(rest)) == ("device", 4)
    assert {tensor.device.type for batch in rest for tensor in batch} == {"cuda"}
    assert recorder.operations
    assert not recorder.on_host


@pytest.mark.parametrize(("augment", "most"), [(None, 3), (AUGMENT, 6)])
@needs_recent_torch
def test_a_batch_takes_few_operations(tmp_path, fake_cuda, augment, most):
    pack = write_pack(tmp_path, labelled(256 * 21, (3, 32, 32)))
    with fake_cuda:
        augment = augment and augment.replace("(8,", "(32,")
        batches = iter(Loader(pack, batch_size=256, shuffle=True, normalize=True, augment=augment))
        next(batches)
        with Recorder() as recorder:
            assert len(list(batches)) == 20
    assert len(recorder.operations) <= most * 20


def test_a_block_is_pinned_and_copied_on_a_side_stream(monkeypatch):
    log = []

    @contextmanager
    def on(stream):
        log.append(f"enter {stream.name}")
        yield
        log.append(f"leave {stream.name}")

    def copy(device, non_blocking):
        log.append(f"copy to {device}, non_blocking={non_blocking}")
        return SimpleNamespace(record_stream=lambda stream: log.append(f"used by {stream.name}"))

    side = SimpleNamespace(name="side", record_event=lambda: log.append("record") or "copied")
    main = SimpleNamespace(name="main", wait_event=lambda event: log.append(f"main waits until {event}"))
    monkeypatch.setattr(torch.cuda, "Stream", lambda device: side)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: main)
    monkeypatch.setattr(torch.cuda, "stream", on)
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(torch, "empty", lambda shape, pin_memory=False, **_: pin_memory and SimpleNamespace(to=copy))

    transfer = transfer_to(torch.device("cuda", 1))
    receive = transfer.send({"image": transfer.buffer((2, 3), torch.uint8)})
    assert log == ["enter side", "copy to cuda:1, non_blocking=True", "record", "leave side"]
    assert list(receive()) == ["image"]
    assert log[4:] == ["main waits until copied", "used by main"]


@pytest.mark.parametrize(("current", "local_rank", "index"), [(0, "3", 3), (2, "3", 2), (0, "5", 1)])
def test_each_local_rank_gets_its_own_gpu(monkeypatch, current, local_rank, index):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: current)
    monkeypatch.setenv("LOCAL_RANK", local_rank)
    assert placing.resolve_device("auto") == torch.device("cuda", index)
