"""Runs where there is a GPU. test_fake_cuda.py covers what it can everywhere else."""

import pytest
import torch

from shrinkpack import Loader, PackDataset, profile
from tests.loading.handmade import AUGMENT, PLACEMENTS, joined, labelled, same, set_blocks, write_pack

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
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
def test_a_resident_step_never_syncs(pack, small_steps):
    loader = Loader(pack, batch_size=4, shuffle=True, normalize=True, augment=AUGMENT, device="cuda")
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
