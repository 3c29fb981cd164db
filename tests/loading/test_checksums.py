"""No reader goes on with a shard or a manifest that fails its checksum."""

import json
import os
import pickle
import shutil
import threading
from functools import partial

import pytest
from torch.utils.data import DataLoader

import shrinkpack
from shrinkpack import Loader, PackDataset, PackError
from shrinkpack.loading.rows import checking
from shrinkpack.store import checksums
from tests.loading.handmade import labelled, same, write_pack
from tests.support import manifest_of, snapshot, wait_until

DAMAGED = "checksum does not match"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SHRINKPACK_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def hashed(monkeypatch):
    """The files whose checksums have been computed."""
    paths, check = [], checksums.check
    monkeypatch.setattr(checksums, "check", lambda blob, path, *rest: paths.append(path) or check(blob, path, *rest))
    return paths


@pytest.fixture
def gate(monkeypatch):
    """Every pack counts as large, and its check waits until this is set."""
    gate, is_sound = threading.Event(), checking.is_sound
    monkeypatch.setattr(checking, "_QUICK_BYTES", 0)
    monkeypatch.setattr(checking, "is_sound", lambda *given, **named: gate.wait(60) and is_sound(*given, **named))
    yield gate
    gate.set()


def first_shard(pack):
    return pack / manifest_of(pack)["splits"]["train"]["shards"][0]["path"]


def damage(path):
    """Flip one bit of a pixel in place, and put the file's times back."""
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(2000)
        flipped = file.read(1)[0] ^ 1
        file.seek(2000)
        file.write(bytes([flipped]))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("reader", [Loader, PackDataset])
@pytest.mark.parametrize("was_read", [False, True])
@pytest.mark.parametrize("is_joined", [False, True])
def test_a_flipped_bit_is_refused_on_opening(pack, tmp_path, reader, was_read, is_joined):
    packs = [write_pack(tmp_path / "other", labelled(seed=1)), pack] if is_joined else pack
    if was_read:
        reader(packs)
    damage(first_shard(pack))
    with pytest.raises(PackError, match=f"{first_shard(pack).name}: its {DAMAGED}"):
        reader(packs)


def test_a_shard_is_read_once_and_the_pack_is_not_written_to(pack, hashed):
    before = snapshot(pack)
    for _ in range(2):
        list(Loader(pack, batch_size=9))
    assert len(hashed) == len(set(hashed)) == 3 and snapshot(pack) == before
    first_shard(pack).touch()
    PackDataset(pack)
    assert hashed[3:] == [first_shard(pack)]


def test_without_a_cache_to_write_to_shards_are_still_checked_but_not_in_every_epoch(pack, cache, hashed):
    shutil.rmtree(cache)
    cache.write_text("a file is in the way")
    loader = Loader(pack, batch_size=9)
    assert same(list(loader), list(loader)) and len(hashed) == 3
    damage(first_shard(pack))
    with pytest.raises(PackError, match=DAMAGED):
        Loader(pack)


def test_damage_after_opening_stops_the_next_epoch(pack, monkeypatch):
    monkeypatch.setattr("shrinkpack.loading.dataset._CHECK_SECONDS", 0)
    loader, data = Loader(pack, batch_size=9, placement="disk"), PackDataset(pack)
    pickles = pickle.dumps(loader), pickle.dumps(data)
    assert len(list(loader)) == 6 and len(data[0]) == 2
    damage(first_shard(pack))
    copies = list(map(pickle.loads, pickles))
    for read in (partial(list, loader), data.tensors, lambda: data[0], partial(list, copies[0]), lambda: copies[1][0]):
        with pytest.raises(PackError, match=DAMAGED):
            read()


def test_a_large_pack_gives_batches_at_once_and_stops_when_its_check_fails(pack, gate):
    damage(first_shard(pack))
    loader, data = Loader(pack), PackDataset(pack)
    batches = iter(loader)
    assert len(next(batches)) == len(data[0]) == 2
    gate.set()
    wait_until(lambda: loader._mapped.checker.failure and data._mapped.checker.failure)
    for read in (partial(next, batches), lambda: data[0]):
        with pytest.raises(PackError, match=DAMAGED):
            read()


@pytest.mark.parametrize("batch_size", [25, 50])
def test_no_pass_ends_before_the_check_does(pack, gate, batch_size):
    damage(first_shard(pack))
    batches = iter(Loader(pack, batch_size=batch_size))
    next(batches)
    threading.Timer(0.1, gate.set).start()
    with pytest.raises(PackError, match=DAMAGED):
        next(batches)


def test_a_forked_worker_takes_the_check_up(pack, monkeypatch):
    damage(first_shard(pack))
    with monkeypatch.context() as patch:  # the parent's thread gets nowhere
        patch.setattr(checking, "_QUICK_BYTES", 0)
        patch.setattr(checking, "_check_all", lambda *_: None)
        data = PackDataset(pack)
    with pytest.raises(PackError, match=DAMAGED):
        list(DataLoader(data, num_workers=1, multiprocessing_context="fork"))


def test_a_repair_does_not_vouch_for_the_damaged_file_that_is_mapped(pack, monkeypatch):
    shard, sound = first_shard(pack), first_shard(pack).read_bytes()
    damage(shard)
    with monkeypatch.context() as patch:
        patch.setattr(checking.Checker, "start", lambda self: None)
        loader = Loader(pack)
    shard.unlink()
    shard.write_bytes(sound)
    with pytest.raises(PackError, match="replaced before its checksum was checked"):
        list(loader)


@pytest.mark.parametrize("options", [{}, {"shuffle": True, "seed": 0}])
def test_a_damaged_copy_in_the_cache_is_fetched_again(pack, tmp_path, cache, options):
    pytest.importorskip("fsspec").filesystem("memory").put(str(pack), f"/{tmp_path.name}", recursive=True)
    make = partial(Loader, f"memory://{tmp_path.name}", batch_size=9, **options)
    expected = list(make())
    damage(cache / "files" / manifest_of(pack)["splits"]["train"]["shards"][0]["sha256"])
    assert same(make(), expected)


@pytest.mark.parametrize("reader", [Loader, PackDataset, shrinkpack.preprocess])
@pytest.mark.parametrize("is_remote", [False, True])
def test_a_manifest_that_fails_its_checksum_is_refused(pack, tmp_path, reader, is_remote):
    (pack / "manifest.json").write_text(json.dumps(manifest_of(pack) | {"classes": list("bac")}))
    if is_remote:
        pytest.importorskip("fsspec").filesystem("memory").put(str(pack), f"/{tmp_path.name}", recursive=True)
    with pytest.raises(PackError, match="has been altered"):
        reader(f"memory://{tmp_path.name}" if is_remote else pack)


def test_notes_go_with_their_files(pack, cache):
    Loader(pack)
    write_pack(pack, labelled(seed=1), keep=1)
    Loader(pack)
    assert {note.name for note in cache.glob("checked/*/*")} == set(os.listdir(pack / "shards"))
