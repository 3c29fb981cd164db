"""What Windows does otherwise, by simulation."""

import os
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from shrinkpack import Loader, PackDataset, PackError, StorageError, kernels
from shrinkpack.store import local, open_storage
from shrinkpack.workers.executor import Job
from shrinkpack.workers.pool import Pool
from tests.loading.handmade import AUGMENT, labelled, same, write_pack
from tests.support import pack, photos


@pytest.fixture
def windows(monkeypatch):
    monkeypatch.setattr(local, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(local, "_REPLACE_PAUSES", (0, 0, 0))


def test_stat_and_fstat_give_one_stamp(windows):
    common = {"st_size": 1, "st_mtime_ns": 2, "st_ino": 4, "st_birthtime_ns": 3}
    by_path, by_handle = SimpleNamespace(**common, st_ctime_ns=3), SimpleNamespace(**common, st_ctime_ns=9)
    assert local.stamp_of(by_path) == local.stamp_of(by_handle)


@pytest.mark.parametrize("refusals", [3, 99])
def test_a_swap_waits_for_a_reader_to_close_the_file(windows, tmp_path, monkeypatch, refusals):
    storage, replace, left = open_storage(tmp_path), os.replace, iter(range(refusals))
    storage.write("file", [b"old"])

    def busy(source, target):
        if next(left, None) is not None:
            raise PermissionError(13, "Access is denied")
        replace(source, target)

    monkeypatch.setattr(os, "replace", busy)
    if refusals > 3:
        with pytest.raises(StorageError, match="denied"):
            storage.write("file", [b"new"])
    else:
        storage.write("file", [b"new"])
    assert storage.read("file") == (b"old" if refusals > 3 else b"new")


class ReadsStandardInput(Job):
    def run(self, items, heartbeat):
        return [os.path.samestat(os.fstat(0), os.stat(os.devnull))]


def test_no_thread_of_a_worker_waits_on_standard_input():
    with Pool(1, 60) as pool:
        assert list(pool.map(ReadsStandardInput(), [["item"]])) == [("item", True)]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("use_kernels", [True, False])
def test_shards_are_mapped_read_only(tmp_path, monkeypatch, use_kernels, inline):
    monkeypatch.setattr(kernels, "enabled", kernels.enabled and use_kernels)
    dense = write_pack(tmp_path / "dense", labelled() | {"deep": np.ones((50, 1, 8, 8), np.uint16)})
    pack(photos(tmp_path / "raw"), tmp_path / "encoded", encode="jpeg")
    options = {"batch_size": 8, "augment": AUGMENT, "seed": 0, "device": "cpu", "placement": "disk"}
    expected = {data: list(Loader(data, **options)) for data in (dense, tmp_path / "encoded")}
    monkeypatch.setattr("shrinkpack.loading.rows.mapped._WINDOWS", True)
    for data, batches in expected.items():
        assert same(loader := Loader(data, **options), batches) and loader.dataset.ids and loader.dataset[0]
    assert PackDataset(dense).tensors("meta")[0].shape == (50, 3, 8, 8)
    modes = {
        line.split()[1] for line in Path("/proc/self/maps").read_text().splitlines() if f"{tmp_path}/encoded" in line
    }
    assert "r--s" in modes
    shard = next(dense.glob("shards/*.pt"))
    shard.write_bytes(bytes(shard.stat().st_size))
    with pytest.raises(PackError, match="--repair"):
        PackDataset(dense)
