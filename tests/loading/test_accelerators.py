"""Runs where there is a GPU. test_fake_cuda.py covers what it can everywhere else."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import torch

from shrinkpack import Loader, PackDataset, profile
from shrinkpack.loading.backends.choosing import torch_only
from tests.loading.handmade import AUGMENT, PLACEMENTS, joined, labelled, same, set_blocks, write_pack

cuda = pytest.mark.gpu
mps = pytest.mark.skipif(not torch.backends.mps.is_available(), reason="needs MPS")


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=cuda), pytest.param("mps", marks=mps)])
@pytest.mark.parametrize("augment", [None, AUGMENT, "RandomCrop(32), RandomHorizontalFlip()"])
def test_batches_match_the_cpus(tmp_path, device, augment, small_steps):
    arrays = labelled(50, (3, 130, 130))
    pack = write_pack(tmp_path, {**arrays, "mask": arrays["image"][:, 0] % 5})
    options = {"batch_size": 4, "shuffle": True, "seed": 0, "normalize": True, "augment": augment}
    runs = [list(profile(Loader(pack, device=device, placement=placement, **options))) for placement in PLACEMENTS]
    assert all(same(run, runs[0]) for run in runs[1:])
    for got, expected in zip(joined(runs[0]), joined(Loader(pack, device="cpu", **options)), strict=True):
        assert got.device.type == device
        torch.testing.assert_close(got.cpu(), expected, atol=1e-4, rtol=0)
    assert same([PackDataset(pack).tensors(device)], [PackDataset(pack).tensors()])
    assert Loader(pack).device.type == device


@cuda
@pytest.mark.parametrize("backend", ["cuda", "torch"])
def test_a_resident_step_never_syncs(pack, small_steps, backend):
    loader = Loader(pack, batch_size=4, shuffle=True, normalize=True, augment=f"{AUGMENT}, MixUp()", device="cuda")
    with torch_only() if backend == "torch" else nullcontext():
        assert loader.backend == backend, loader.backend_reason
    batches = iter(loader)
    next(batches)
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert (loader.placement, len(list(batches))) == ("device", 12)
    finally:
        torch.cuda.set_sync_debug_mode("default")


@cuda
@pytest.mark.parametrize("placement", ["host", "disk"])
def test_copies_do_not_overtake_a_slow_step(tmp_path, placement, monkeypatch):
    set_blocks(monkeypatch, 1)
    monkeypatch.setattr("shrinkpack.loading.rows.paging._READ_BYTES", 1)
    arrays = labelled(400, (3, 64, 64))
    copies = []
    for images, _ in Loader(write_pack(tmp_path, arrays), batch_size=8, dtype=None, device="cuda", placement=placement):
        torch.cuda._sleep(5_000_000)
        copies.append(images.clone())
    assert torch.equal(torch.cat(copies).cpu(), torch.from_numpy(arrays["image"]))


@cuda
def test_the_kernel_runs_on_the_current_stream_of_any_thread(pack):
    options = {"batch_size": 4, "seed": 0, "augment": f"{AUGMENT}, RandAugment()", "device": "cuda"}
    expected = list(Loader(pack, **options))

    def on_a_busy_stream():
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            torch.cuda._sleep(50_000_000)
            batches = list(Loader(pack, **options))
        stream.synchronize()
        return batches

    assert same(ThreadPoolExecutor(1).submit(on_a_busy_stream).result(), expected)


@cuda
def test_a_batch_may_have_more_than_two_billion_values(tmp_path):
    if torch.cuda.mem_get_info()[0] < 6 << 30:
        pytest.skip("needs 6 GiB on the GPU")
    arrays = labelled(3, (3, 1024, 1024))
    options = {"batch_size": 700, "indices": [0] * 699 + [2], "dtype": None, "augment": "RandomHorizontalFlip(1)"}
    ((images, _),) = Loader(write_pack(tmp_path, arrays), device="cuda", **options)
    assert torch.equal(images[-1].cpu(), torch.from_numpy(arrays["image"][2]).flip(-1))
