"""The CUDA path without a GPU. Fake tensors raise on mixed devices and on reading a value; the rest is recorded."""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode, unset_fake_temporarily
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from shrinkpack import Loader
from shrinkpack.loading.devices import resolve_device
from shrinkpack.loading.rows import placement as placing
from shrinkpack.loading.rows.mapped import MappedSplit
from shrinkpack.loading.rows.transfer import CudaTransfer
from tests.loading.handmade import AUGMENT, labelled, set_blocks, write_pack
from tests.support import needs_recent_torch


class Recorder(TorchDispatchMode):
    """Lists the operations that do work, those that touch the host, and whether each upload is only queued."""

    def __init__(self):
        super().__init__()
        self.operations, self.on_host, self.uploads = [], [], []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        if operation.namespace != "prim" and not operation.is_view:
            self.operations.append(operation)
            tensors = [leaf for leaf in tree_leaves((args, kwargs, result)) if isinstance(leaf, torch.Tensor)]
            if any(tensor.device.type == "cpu" and tensor.ndim for tensor in tensors):
                self.on_host.append(operation)
                if any(tensor.is_cuda for tensor in tensors):
                    self.uploads.append(result.is_cuda and (kwargs or {}).get("non_blocking"))
        return result


@pytest.fixture
def fake_cuda(monkeypatch):
    monkeypatch.setattr("shrinkpack.loading.loader.resolve_device", lambda _: torch.device("cuda", 0))
    monkeypatch.setattr(placing, "free_on_device", lambda _: 1 << 33)
    monkeypatch.setenv("SHRINKPACK_KERNELS", "0")  # fake tensors have no memory for a kernel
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
    monkeypatch.setattr("shrinkpack.loading.pipeline._DRAW", 8)
    set_blocks(monkeypatch, 1)
    arrays = labelled(20, (3, side, side))
    pack = write_pack(tmp_path, {**arrays, "mask": arrays["image"][:, 0], "deep": arrays["image"].astype("uint16")})
    with fake_cuda:
        loader = Loader(pack, batch_size=4, shuffle=True, fields=("image", "mask", "deep", "label", "index"), **options)
        batches = iter(loader)
        next(batches)
        rest, steps = [], []
        for _ in range(4):
            with Recorder() as recorder:
                rest.append(next(batches))
            steps.append(recorder)
    assert loader.placement == "device"
    assert {tensor.device.type for batch in rest for tensor in batch} == {"cuda"}
    within_draws, at_new_draws = steps[::2], steps[1::2]
    assert all(step.operations and not step.on_host for step in within_draws)
    assert all(step.uploads and all(step.uploads) for step in at_new_draws)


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


def test_a_block_is_copied_on_a_side_stream_and_has_arrived_when_it_is_used(monkeypatch):
    """The side stream here is as slow as one may be: it copies nothing until the main stream waits for it."""
    queued, state, empty = [], SimpleNamespace(stream=None, used_by=[]), torch.empty

    class Pinned(torch.Tensor):
        def to(self, device, non_blocking):
            assert state.stream is side and non_blocking and device == torch.device("cuda", 1)
            copy = torch.zeros(self.shape, dtype=self.dtype)
            copy.record_stream = state.used_by.append
            queued.append(lambda: copy.numpy().__setitem__(..., self.numpy()))
            return copy

    @contextmanager
    def on(stream):
        state.stream = stream
        yield
        state.stream = None

    side = SimpleNamespace(record_event=lambda: list(queued))
    main = SimpleNamespace(wait_event=lambda copies: [copy() for copy in copies])
    monkeypatch.setattr(torch.cuda, "Stream", lambda device: side)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: main)
    monkeypatch.setattr(torch.cuda, "stream", on)
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(torch, "empty", lambda shape, pin_memory, **how: empty(shape, **how).as_subclass(Pinned))

    transfer = CudaTransfer(torch.device("cuda", 1))
    buffer = transfer.buffer((2, 3), torch.uint8)
    buffer.numpy()[:] = values = [[1, 2, 3], [4, 5, 6]]
    assert transfer.send({"image": buffer})()["image"].tolist() == values
    assert state.used_by == [main]


@pytest.mark.parametrize(("current", "local_rank", "index"), [(0, "3", 3), (2, "3", 2), (0, "5", 1)])
def test_each_local_rank_gets_its_own_gpu(monkeypatch, current, local_rank, index):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: current)
    monkeypatch.setenv("LOCAL_RANK", local_rank)
    assert resolve_device("auto") == torch.device("cuda", index)
