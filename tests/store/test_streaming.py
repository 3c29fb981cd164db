"""Reading a pack at a URL while it is fetched, against a moto server on 127.0.0.1."""

import re
import shutil
import threading
import time
import warnings
from itertools import islice

import numpy as np
import pytest
import torch

import shrinkpack
from shrinkpack import GenerationGoneError, Loader, PackError, StorageError, kernels
from tests.loading.handmade import AUGMENT, labelled, same
from tests.loading.test_forks import holds_in_a_fork
from tests.store.test_s3 import s3, server  # noqa: F401
from tests.support import classed, draw, manifest_of, pack, photos, wait_until

pytestmark = pytest.mark.usefixtures("inline")


@pytest.fixture
def bucket(s3, server, out, tmp_path, monkeypatch):  # noqa: F811
    """`upload` copies the pack at `out`. `fetched` lists the shards asked for, and `peak` is the cache's size."""
    monkeypatch.setattr("shrinkpack.packing.sharding.SHARD_ROWS", 10)
    s3.fetched, s3.peak, s3.meddle, lock = [], 0, lambda path: None, threading.Lock()

    def watch(method, path):
        with lock:
            s3.fetched += [path.partition("data/")[2]] if method == "GET" and path.endswith(".pt") else []
            sizes = []
            for file in tmp_path.glob("cache/files/*"):
                sizes += [file.stat().st_size] if file.exists() else []
            s3.peak = max(s3.peak, sum(sizes))
        return s3.meddle(path)

    def upload():
        for path in (*out.glob("shards/*"), out / "manifest.json"):
            s3.put(f"data/{path.relative_to(out).as_posix()}", path.read_bytes())
        server.meddle, s3.shards = watch, manifest_of(out)["splits"]["train"]["shards"]
        s3.largest = max(shard["bytes"] + shard["rows"]["bytes"] for shard in s3.shards)

    s3.upload = upload
    return s3


def dense(out, count=120):
    arrays = labelled(count, (3, 8, 8))
    pack(arrays["image"], out, labels=arrays["label"])


def loader(location, **options):
    return Loader(location, **{"batch_size": 4, "shuffle": "shards", "seed": 1, "device": "cpu", **options})


CASES = {
    "plain": {"shuffle": False},
    "augmented": {"augment": AUGMENT, "normalize": True, "fields": ["image", "index"]},
    "a rank of a subset": {"indices": range(5, 100, 2), "rank": 1, "world_size": 2, "drop_last": True},
    "by torch": {"augment": "ElasticTransform(9, 1), MixUp()"},
}


@pytest.mark.parametrize("use_kernels", [True, False])
@pytest.mark.parametrize("case", CASES)
def test_a_split_larger_than_the_cache_gives_a_local_copys_batches(bucket, out, case, use_kernels, monkeypatch):
    monkeypatch.setattr(kernels, "enabled", kernels.enabled and use_kernels)
    monkeypatch.setattr("shrinkpack.loading.drawing.drawer._DRAW", 48)
    dense(out)
    bucket.upload()
    remote, local = loader(bucket.pack, cache_size=3 * bucket.largest, **CASES[case]), loader(out, **CASES[case])
    assert same(remote, local) and same(remote, local)
    assert bucket.largest < bucket.peak <= 3 * bucket.largest


@pytest.mark.parametrize("options", [{"encode": "jpeg"}, {"size": 16, "augment": "RandomCrop(12)", "copies": 2}])
def test_encoded_and_baked_packs(bucket, src, out, options):
    pack(photos(src, 40), out, **options)
    bucket.upload()
    arguments = {"augment": "RandomResizedCrop(8), RandAugment()"}
    remote, local = loader(bucket.pack, cache_size=3 * bucket.largest, **arguments), loader(out, **arguments)
    assert same(remote, local) and same(remote, local) and remote.dataset.ids == local.dataset.ids
    assert bucket.peak <= 3 * bucket.largest


def test_streamed_photos_are_decoded_on_the_gpu(bucket, src, out, cuda_on_cpu):
    pack(photos(src, 40), out, encode="jpeg")
    bucket.upload()
    remote = loader(bucket.pack, cache_size=3 * bucket.largest, augment="RandomResizedCrop(8)", decode="gpu")
    on_the_cpu = loader(out, augment="RandomResizedCrop(8)", decode="cpu")
    torch.testing.assert_close(list(remote), list(on_the_cpu), rtol=0, atol=1.01 / 255)  # a rare value is a level away
    assert "decoded on the GPU" in remote.backend_reason and bucket.peak <= 3 * bucket.largest


def test_an_appended_pack(bucket, src, out):
    pack(classed(src, 80), out, append=True)
    pack(draw(src, "eel/a.png", "eel/b.png"), out)
    bucket.upload()
    assert same(loader(bucket.pack, cache_size=11 * bucket.largest), loader(out))


def test_the_first_batch_waits_only_for_its_own_shard(bucket, out):
    dense(out)
    bucket.upload()
    gate = threading.Event()
    bucket.meddle = lambda path: path.endswith(".pt") and bucket.shards[0]["path"] not in path and not gate.wait(60)
    batches = iter(loader(bucket.pack, shuffle=False))
    started = time.monotonic()
    assert same([next(batches)], [next(iter(loader(out, shuffle=False)))]) and time.monotonic() - started < 50
    gate.set()
    batches.close()
    assert wait_until(lambda: not any(thread.name.startswith("shrinkpack-fetch") for thread in threading.enumerate()))


def test_resuming_skips_finished_shards_and_ranks_fetch_their_own(bucket, out, tmp_path):
    dense(out)
    bucket.upload()
    local, remote = loader(out), loader(bucket.pack)
    batches = iter(local)
    for _ in range(20):
        next(batches)
    remote.load_state_dict(local.state_dict())
    assert same(remote, batches) and len(bucket.fetched) == 4
    for rank in range(3):
        bucket.fetched.clear()
        list(loader(bucket.pack, rank=rank, world_size=3, cache_dir=tmp_path / str(rank)))
        assert len(bucket.fetched) == 4


def test_a_split_that_fits_is_fetched_once_and_then_kept_like_any_other(bucket, out):
    dense(out)
    bucket.upload()
    remote, local = loader(bucket.pack), loader(out)
    assert remote.placement == "disk" and not bucket.fetched
    assert all(same(remote, local) for _ in range(3)) and (len(bucket.fetched), remote.placement) == (12, "device")


def test_lost_connections_are_retried(bucket, out):
    dense(out)
    bucket.upload()
    bucket.meddle = lambda path: path.endswith(".pt") and len(bucket.fetched) % 3 and "503 Slow Down"
    assert same(loader(bucket.pack), loader(out)) and len(bucket.fetched) == 36


def test_a_damaged_shard_gives_no_batch(bucket, out):
    dense(out)
    bucket.upload()
    bucket.put(f"data/{bucket.shards[2]['path']}", bytes(bucket.shards[2]["bytes"]))
    seen = []
    with pytest.raises(PackError, match="checksum"):
        seen.extend(loader(bucket.pack, shuffle=False, batch_size=5))
    assert len(seen) == 4


def test_a_pruned_generation_and_too_small_a_cache_are_clear_errors(bucket, src):
    shrinkpack.pack(np.zeros((30, 5, 5), np.uint8), bucket.pack, quiet=True)
    with pytest.raises(StorageError, match="cache_size"):
        list(loader(bucket.pack, cache_size=100))
    remote = loader(bucket.pack)
    shrinkpack.pack(np.ones((30, 5, 5), np.uint8), bucket.pack, keep=1, quiet=True)
    with pytest.raises(GenerationGoneError, match="pruned"):
        list(remote)
    assert remote.refresh() and len(list(remote)) == 8


@pytest.mark.parametrize("begun", [0, 3])
def test_a_stream_works_after_a_fork(begun, bucket, out):
    dense(out, 60)
    bucket.upload()
    expected, batches = list(loader(out))[begun:], iter(loader(bucket.pack, cache_size=4 * bucket.largest))
    list(islice(batches, begun))
    assert holds_in_a_fork(lambda: same(batches, expected)) and same(batches, expected)


def test_a_cache_that_is_deleted_is_filled_again(bucket, out, tmp_path):
    dense(out, 60)
    bucket.upload()
    batches = []
    for number, batch in enumerate(loader(bucket.pack, cache_size=5 * bucket.largest)):
        batches.append(batch)
        if number % 4 == 1:
            shutil.rmtree(tmp_path / "cache", ignore_errors=True)
    assert same(batches, loader(out))


@pytest.mark.parametrize("shards", [4, 2])
def test_two_readers_share_a_small_cache(shards, bucket, out, monkeypatch):
    monkeypatch.setattr("shrinkpack.loading.rows.streamed._PATIENCE", 0)
    dense(out, 80)
    bucket.upload()
    readers = [loader(bucket.pack, cache_size=shards * bucket.largest, seed=seed, batch_size=3) for seed in (1, 2)]
    with warnings.catch_warnings(record=True, action="always") as caught:
        both = list(zip(*readers, strict=True))
    assert all(same([pair[at] for pair in both], loader(out, seed=at + 1, batch_size=3)) for at in (0, 1))
    assert any("beyond its limit" in str(warning.message) for warning in caught) == (shards == 2)


def test_a_cache_too_small_for_an_appended_pack_is_refused_at_the_start(bucket, src, out):
    pack(classed(src, 60), out, append=True)
    bucket.upload()
    with pytest.raises(StorageError, match=r"reads at once need [\d,]+ bytes") as error:
        next(iter(loader(bucket.pack, cache_size=2 * bucket.largest)))
    needed = int(re.search(r"need ([\d,]+)", str(error.value))[1].replace(",", ""))
    assert not bucket.fetched and same(loader(bucket.pack, cache_size=needed), loader(out))
