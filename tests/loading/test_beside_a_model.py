"""A Loader shares its GPU with a model: the memory, a queue that is far behind, and the capture of graphs."""

from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest
import torch

from shrinkpack import Loader
from shrinkpack.loading.common.devices import ignore_graph_captures
from tests.loading.handmade import labelled, same, set_blocks, write_pack
from tests.support import pack, photos

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("inline")]

MIB = 1 << 20
FROM_THE_HOST = ["host", "disk", "photos for the GPU", "photos for the CPU"]


def training_step(size):
    torch.empty(size, dtype=torch.uint8, device="cuda")


def mebibytes(count, seed=0):
    return labelled(count, (1, 1024, 1024), seed)


@pytest.fixture
def from_the_host(request, tmp_path, monkeypatch):
    """Opens a Loader whose rows are sent to the GPU one batch at a time."""
    set_blocks(monkeypatch, 1)
    monkeypatch.setattr("shrinkpack.loading.rows.paging._READ_BYTES", 1)
    monkeypatch.setattr("shrinkpack.loading.rows.photos._SENT_BYTES", 1)
    if request.param in ("host", "disk"):
        data, options = write_pack(tmp_path / "data", labelled(3)), {"placement": request.param}
    else:
        pack(photos(tmp_path / "raw"), data := tmp_path / "data", encode="jpeg")
        options = {"placement": "disk", "decode": request.param[-3:].lower(), "augment": "RandomResizedCrop(16)"}
    options |= {"weights": "balanced", "dtype": None, "seed": 0}
    return lambda batches: Loader(data, num_samples=batches, device="cuda", **options)


@pytest.mark.parametrize("between_epochs", [lambda: None, torch.cuda.empty_cache, torch.cuda.reset_peak_memory_stats])
def test_a_val_loader_leaves_the_model_the_memory_that_its_steps_take(standin, tmp_path, between_epochs):
    val = Loader(write_pack(tmp_path, mebibytes(75)), dtype=None, device="cuda")
    standin.set_free_memory(400 * MIB)
    training_step(340 * MIB)
    between_epochs()
    next(iter(val))
    training_step(340 * MIB)
    assert val.placement == "host" and "too little to share" in val.placement_reason


def test_a_val_loader_stays_on_the_gpu_beside_a_small_model(standin, tmp_path):
    standin.set_free_memory(400 * MIB)
    training_step(60 * MIB)
    assert Loader(write_pack(tmp_path, mebibytes(75)), device="cuda").placement == "device"


@pytest.mark.parametrize(("step", "kept"), [(20, True), (340, False)])
def test_later_baked_copies_are_kept_only_if_the_model_leaves_room(standin, tmp_path, step, kept):
    data = write_pack(tmp_path, *(mebibytes(24, seed) for seed in range(3)))
    standin.set_free_memory(400 * MIB)
    loader, before = Loader(data, dtype=None, device="cuda"), torch.cuda.memory_allocated()
    for _ in range(4):
        next(iter(loader))
        training_step(step * MIB)
    assert (torch.cuda.memory_allocated() - before >= 72 * MIB) == kept


@pytest.mark.parametrize("from_the_host", FROM_THE_HOST, indirect=True)
def test_copies_run_a_bounded_way_ahead_of_a_slow_gpu(standin, from_the_host, monkeypatch):
    def peaks(batches):
        standin.empty_caches()
        before = torch.cuda.memory_allocated()
        with standin.counting() as counts:
            for _ in from_the_host(batches):
                torch.cuda._sleep(1)
        return torch.cuda.memory_stats()["active_bytes.all.peak"] - before, counts.peak_pinned_bytes

    monkeypatch.setattr("shrinkpack.loading.rows.transfer._MOST_BLOCKS_AHEAD", 4)
    monkeypatch.setattr("shrinkpack.loading.drawing.drawer._DRAW", 10)
    standin.set_lag(5000)
    peaks(1)  # in which the kernels check themselves
    (device, pinned), (later_device, later_pinned) = peaks(100), peaks(300)
    assert later_device < 1.5 * device and later_pinned <= 2 * pinned


def test_large_batches_are_bounded_by_their_bytes(standin, tmp_path):
    data = write_pack(tmp_path, mebibytes(3))
    standin.set_lag(500)
    before = torch.cuda.memory_reserved()
    loader = Loader(data, batch_size=32, weights="balanced", num_samples=32 * 20, dtype=None, placement="disk")
    with standin.counting() as counts:
        for _ in loader:
            torch.cuda._sleep(1)
    assert torch.cuda.max_memory_reserved() - before < 10 * 32 * MIB and counts.main_thread_waits == 0


def in_a_thread_that_ignores_captures(work):
    with ThreadPoolExecutor(1, initializer=ignore_graph_captures) as thread:
        return thread.submit(work).result()


@pytest.mark.parametrize("from_the_host", FROM_THE_HOST, indirect=True)
def test_a_graph_can_be_captured_while_the_loaders_threads_allocate(from_the_host):
    """Taking batches in another thread makes sure that the Loader's own threads work during the capture."""
    batches, x = iter(from_the_host(8)), torch.ones(3, device="cuda")
    got = [next(batches)]
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        x += 1
        got += in_a_thread_that_ignores_captures(lambda: list(islice(batches, 4)))
    assert same([*got, *batches], from_the_host(8))
