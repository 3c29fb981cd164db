import tracemalloc
from types import SimpleNamespace

import pytest
import torch

from shrinkpack import Loader, UsageError
from shrinkpack.loading.backends import cpu
from shrinkpack.loading.common import memory
from shrinkpack.loading.rows import paging
from shrinkpack.loading.rows import placement as placing
from shrinkpack.loading.rows.mapped import MappedSplit
from shrinkpack.loading.rows.placement import choose_placement
from tests.loading.handmade import labelled, same, write_pack
from tests.support import pack as make_pack
from tests.support import photos

MB, GB = 10**6, 10**9


@pytest.mark.parametrize(
    ("size", "host", "copies", "expected"),
    [
        (60 * MB, 64 * GB, 1, "device"),
        (60 * MB, 100 * MB, 1, "disk"),
        (60 * MB, 64 * GB, 4, "disk"),
        (GB, 64 * GB, 1, "disk"),
    ],
)
def test_auto_chooses_by_the_hosts_free_memory(monkeypatch, size, host, copies, expected):
    monkeypatch.setattr(placing, "free_on_host", lambda: host)
    assert choose_placement(size, torch.device("cpu"), windows=False, copies=copies).placement == expected


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("size", "windows", "copies", "expected"),
    [
        (1 * GB, True, 2, "device"),
        (6 * GB, False, 1, "host"),  # it fits, but leaves no room for a model
        (6 * GB, True, 1, "disk"),
        (6 * GB, False, 2, "disk"),
        (60 * GB, False, 1, "disk"),
    ],
)
def test_auto_chooses_by_the_gpus_free_memory(standin, monkeypatch, size, windows, copies, expected):
    standin.set_free_memory(8 * GB)
    monkeypatch.setattr(placing, "free_on_host", lambda: 64 * GB)
    placement, reason = choose_placement(size, torch.device("cuda", 0), windows=windows, copies=copies)
    assert placement == expected and "8.0 GB free" in reason


@pytest.mark.gpu
@pytest.mark.parametrize(("encode", "frugal"), [(None, "host"), ("jpeg", "disk")])
def test_auto_takes_a_gpu_only_if_it_has_room(standin, src, out, inline, encode, frugal):
    make_pack(photos(src), out, size=64, encode=encode)
    assert Loader(out, device="cuda").placement == "device"
    standin.set_free_memory(10_000)
    assert Loader(out, device="cuda").placement == frugal


@pytest.mark.gpu
def test_auto_should_continue_if_another_process_fills_the_gpu_meanwhile(standin, tmp_path, monkeypatch):
    data = write_pack(tmp_path, labelled(40, (1, 1024, 1024)))
    monkeypatch.setattr(placing, "free_on_device", lambda _: GB)
    standin.set_free_memory(30 * MB)
    loader = Loader(data, device="cuda")
    assert loader.placement == "host" and "'device' ran out of memory" in loader.placement_reason
    with pytest.raises(UsageError, match="ran out of memory"):
        list(Loader(data, device="cuda", placement="device"))


def test_the_hosts_memory_is_a_share_of_the_containers(monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: 1000)
    assert memory.free_on_host() == 0


@pytest.mark.parametrize(
    ("name", "value", "share"),
    [("LOCAL_WORLD_SIZE", "4", 250), ("OMPI_COMM_WORLD_LOCAL_SIZE", "2", 500), ("LOCAL_WORLD_SIZE", "", 1000)],
)
def test_the_ranks_of_a_machine_share_its_memory(monkeypatch, name, value, share):
    monkeypatch.setattr(memory.psutil, "virtual_memory", lambda: SimpleNamespace(available=1000))
    monkeypatch.setenv(name, value)
    assert memory.free_on_host() == share


@pytest.mark.parametrize("error", [MemoryError(), torch.OutOfMemoryError(), RuntimeError("MPS backend out of memory")])
def test_auto_falls_back_when_an_allocation_fails(pack, monkeypatch, error, no_kernels):
    def fail(*_):
        raise error

    expected = list(Loader(pack, batch_size=8))
    monkeypatch.setattr("shrinkpack.loading.rows.resident.upload", fail)
    assert Loader(pack).placement == "host"
    with pytest.raises(UsageError, match="ran out of memory"):
        Loader(pack, placement="device")
    monkeypatch.setattr(MappedSplit, "column", fail)
    loader = Loader(pack, batch_size=8)
    assert loader.placement == "disk"
    assert "'host' ran out of memory" in loader.placement_reason in repr(loader)
    assert same(loader, expected)


def test_a_copy_that_does_not_fit_leaves_the_shards_mapped(pack, monkeypatch):
    expected = list(Loader(pack, batch_size=8))
    monkeypatch.setattr(MappedSplit, "column", lambda *_: bytearray(2**62))
    loader = Loader(pack, batch_size=8)
    assert loader.placement == "disk" and same(loader, expected)


def test_another_error_is_not_taken_for_lack_of_memory(pack, monkeypatch, no_kernels):
    monkeypatch.setattr("shrinkpack.loading.rows.resident.upload", lambda *_: torch.ones(2).view(3))
    with pytest.raises(RuntimeError, match="shape"):
        Loader(pack)


def test_a_disk_epoch_holds_little_beyond_its_order(tmp_path, monkeypatch):
    monkeypatch.setattr(cpu, "_MOST_AHEAD", 1)  # or it would depend on how busy the machine is
    monkeypatch.setattr("shrinkpack.loading.drawing.drawer._DRAW", 1 << 14)  # so that both packs fill several draws
    peaks = []
    for count in (40_000, 200_000):
        pack = write_pack(tmp_path / str(count), labelled(count, (1, 8, 8)), shards=8)
        tracemalloc.start()
        try:
            loader = Loader(pack, batch_size=1024, shuffle=True, placement="disk")
            batches = iter(loader)
            next(batches)
            tracemalloc.reset_peak()
            assert sum(1 for _ in batches) == len(loader) - 1
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    assert (peaks[1] - peaks[0]) / 160_000 < 10  # bytes a sample, of the 72 that it takes


@pytest.mark.parametrize("shuffle", [True, "shards"])
def test_a_pack_larger_than_memory_is_asked_for_ahead(pack, arrays, monkeypatch, shuffle, small_steps):
    expected = list(Loader(pack, batch_size=4, shuffle=shuffle))
    asked, will_need = [], paging._will_need
    monkeypatch.setattr(placing, "free_on_host", lambda: 1000)
    monkeypatch.setattr(paging, "_will_need", lambda start, size: (asked.append(size), will_need(start, size)))
    assert same(Loader(pack, batch_size=4, shuffle=shuffle), expected)
    assert sum(asked) == sum(array.nbytes for array in arrays.values())
    assert (len(asked) == 6) == (shuffle == "shards")
