"""Sources and packs in object storage, against a moto server on 127.0.0.1."""

import gc
import io
import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote

import boto3
import numpy as np
import pytest
import torch
from moto.server import create_backend_app
from werkzeug.serving import make_server

import shrinkpack
from shrinkpack import GenerationGoneError, LockedError, PackError, ShrinkpackWarning, StorageError, UsageError
from shrinkpack.options import resolve
from shrinkpack.packing import manifest as publishing
from shrinkpack.store import open_storage, remote
from shrinkpack.store.remote import RemoteStorage
from tests.boxes.painted import coco, paint, save, voc
from tests.sources.records import hub_snapshot, tar_shards
from tests.support import classed, column, draw, encoded, expected, pack, photos, run, shards_of, wait_until
from tests.workers.test_cluster import started

pytestmark = pytest.mark.usefixtures("inline")

SECRET = "dummy-secret-0123456789"


@pytest.fixture(scope="module")
def server():
    """`meddle` sees each request first, and may answer it with a status."""
    import s3fs

    s3fs.S3FileSystem.clear_instance_cache()  # the tests share its connections, which are slow to make
    moto = create_backend_app("s3")
    state = SimpleNamespace(meddle=None, directly=moto.test_client())

    def application(environ, respond):
        if state.meddle and (status := state.meddle(environ["REQUEST_METHOD"], environ["PATH_INFO"])):
            respond(status, [("Content-Length", "0"), ("Connection", "close")])
            return [b""]
        return moto(environ, respond)

    http = make_server("127.0.0.1", 0, application, threaded=True)
    http.log = lambda *arguments: None
    threading.Thread(target=http.serve_forever, daemon=True).start()
    state.url = f"http://127.0.0.1:{http.port}"
    yield state
    http.shutdown()


@pytest.fixture
def s3(server, monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    environment = {
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": server.url,
        "FSSPEC_S3_ENDPOINT_URL": server.url,
        "NO_PROXY": "127.0.0.1",
        "SHRINKPACK_CACHE": str(tmp_path / "cache"),
    }
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("shrinkpack.store.remote._PAUSES", (0, 0, 0))
    server.meddle = None
    client, bucket = boto3.client("s3", endpoint_url=server.url), f"b{os.urandom(4).hex()}"
    client.create_bucket(Bucket=bucket)

    def put(key, data):
        """With no socket and no signing, which take most of a request's time."""
        owner = {"Authorization": "dummy"}  # without any, moto lets no object be replaced
        response = server.directly.put(quote(f"/{bucket}/{key}"), base_url=server.url, headers=owner, data=data)
        assert response.status_code == 200

    def upload(folder):
        for path in folder.glob("*/*"):
            put(f"raw/{path.relative_to(folder).as_posix()}", path.read_bytes())
        return f"s3://{bucket}/raw"

    return SimpleNamespace(
        root=f"s3://{bucket}",
        pack=f"s3://{bucket}/data",
        put=put,
        upload=upload,
        get=lambda key: client.get_object(Bucket=bucket, Key=key)["Body"].read(),
        keys=lambda prefix: [
            o["Key"] for o in client.list_objects_v2(Bucket=bucket, Prefix=prefix).get("Contents", [])
        ],
    )


def digests(s3):
    splits = json.loads(s3.get("data/manifest.json"))["splits"]
    return {name: [digest for s in split["shards"] for digest in [s["sha256"]] * 2] for name, split in splits.items()}


def images(location, **options):
    return torch.cat([batch[0] for batch in shrinkpack.Loader(location, batch_size=5, device="cpu", **options)])


@pytest.mark.parametrize(
    ("write", "pattern"),
    [(hub_snapshot, ""), (hub_snapshot, "/data/*.parquet"), (tar_shards, ""), (tar_shards, "/shard-{000..001}.tar")],
)
def test_records_in_a_bucket_are_read_once(s3, server, src, out, tmp_path, write, pattern):
    folder = write(sorted(classed(src).glob("*/*")), tmp_path / "raw-records")
    for path in filter(Path.is_file, folder.rglob("*")):
        s3.put(f"raw/{path.relative_to(folder).as_posix()}", path.read_bytes())
    pack(f"{s3.root}/raw{pattern}", s3.pack, size=8)
    pack(f"{folder}{pattern}", out, size=8)
    assert digests(s3) == shards_of(out)
    asked = []
    server.meddle = lambda method, path: asked.append(path) if method == "GET" else None
    assert pack(f"{s3.root}/raw{pattern}", s3.pack, split="val=0.5").decoded == 0
    assert not [path for path in asked if path.endswith((".parquet", ".tar"))]


def test_export_to_a_bucket_and_back(s3, src, out, tmp_path):
    pack(classed(src), out, split="val=0.3")
    shrinkpack.export(out, f"{s3.root}/images", quiet=True)
    pack(f"{s3.root}/images", tmp_path / "again")
    assert shards_of(tmp_path / "again") == shards_of(out)


def test_encoded_packs(s3, src, out, small_shards):
    options = {"size": 24, "fit": "short", "encode": "jpeg"}
    raw = s3.upload(photos(src))
    pack(raw, s3.pack, **options)
    s3.put("raw/cat/new.png", encoded("new"))
    assert pack(raw, s3.pack).decoded == 1
    (src / "cat/new.png").write_bytes(encoded("new"))
    pack(src, out, **options)
    assert digests(s3) == shards_of(out)
    assert torch.equal(images(s3.pack, augment="CenterCrop(16)"), images(out, augment="CenterCrop(16)"))


@pytest.mark.parametrize("boxes", ["coco/boxes.json", "voc"])
def test_boxes_in_a_bucket(s3, src, out, small_shards, boxes):
    truth = paint(src, [f"images/{i}.png" for i in range(9)])
    save(src / "coco/boxes.json", coco(truth))
    for name, drawn in truth.items():
        save(src / f"voc/{Path(name).stem}.xml", voc(*drawn))
    raw = s3.upload(src)
    pack(raw, s3.pack, boxes=f"{raw}/{boxes}", size=24)
    pack(src, out, boxes=src / boxes, size=24)
    assert digests(s3) == shards_of(out) and not pack(raw, s3.pack).changed
    remote, local = (next(iter(shrinkpack.Loader(each, batch_size=9, device="cpu"))) for each in (s3.pack, out))
    assert len(remote) == 4 and all(map(torch.equal, remote, local))


def test_from_a_bucket_to_a_bucket_and_changes_by_etag(s3, src, out, small_shards):
    raw = s3.upload(classed(src))
    assert shrinkpack.scan(raw, quiet=True).classes == {"cat": 6, "dog": 6}
    pack(raw, s3.pack, size=8, split="val=0.3", keep=1)
    assert not pack(raw, s3.pack).changed
    s3.upload(draw(src, "cat/cat0.png", seed=1))  # every file is written again, but only one differs
    assert shrinkpack.verify(s3.pack, source=raw).stale and pack(raw, s3.pack).decoded == 1
    pack(src, out, size=8, split="val=0.3")
    assert digests(s3) == shards_of(out) and shrinkpack.verify(s3.pack, source=raw).ok
    assert len(s3.keys("data/")) == len([*out.glob("shards/*"), *out.glob("*.settled")]) + 1
    assert torch.equal(images(s3.pack), images(out))


def test_the_commands_work_with_workers_and_show_no_credential(s3, src, out):
    raw, secret = s3.upload(classed(src)), ("--storage-options", f"secret={SECRET}", "--storage-options", "key=dummy")
    runs = [
        run("shrink", raw, f"{s3.root}/small", "--size", 8, "--workers", 1, *secret),
        run("pack", f"{s3.root}/small", s3.pack, "--json", "--workers", 1, *secret),
        run("info", s3.pack, *secret),
    ]
    assert [done.returncode for done in runs] == [0, 0, 0]
    runs.append(run("info", s3.pack.replace("://", f"://dummy:{SECRET}@")))
    assert not any(SECRET in done.stdout + done.stderr for done in runs)
    assert SECRET.encode() not in s3.get("data/manifest.json")
    pack(src, out, size=8)
    assert digests(s3) == shards_of(out)


def test_archives_arrays_and_tables_at_urls(s3, src, tmp_path):
    archive = shutil.make_archive(tmp_path / "set", "zip", classed(src, 2))
    np.save(tmp_path / "x.npy", np.arange(60.0).reshape(2, 5, 6))
    for name in (os.path.basename(archive), "x.npy"):
        s3.put(name, (tmp_path / name).read_bytes())
    s3.put("labels.csv", b"file,label\ncat0,a\ncat1,b\ndog0,b\n")
    assert pack(f"{s3.root}/set.zip", tmp_path / "a", labels=f"{s3.root}/labels.csv").classes == ["a", "b"]
    pack(f"{s3.root}/x.npy", tmp_path / "b")
    assert images(tmp_path / "b").flatten().tolist() == list(range(60))


def test_listings_beyond_a_thousand_keys_are_complete(s3, out):
    for i in range(1010):
        s3.put(f"raw/{'ab'[i % 2]}/{i}.png", encoded(i))
    assert pack(f"{s3.root}/raw", out, dry_run=True).samples == 1010


def test_reads_overlap(s3, server, src, out, monkeypatch):
    monkeypatch.setattr("shrinkpack.packing.plan._PROBES", 1)
    raw, together, met = s3.upload(classed(src, 40)), threading.Barrier(4), threading.Event()

    def meet(method, path):
        if method == "GET" and "cat1" in path and not met.is_set():
            together.wait(60)
            met.set()

    server.meddle = meet
    assert pack(raw, out).samples == 80 and met.is_set()


def test_passing_errors_are_retried_with_a_bound(s3, server, src, out):
    raw, tries = s3.upload(classed(src, 2)), []

    def fail(times):
        def meddle(method, path):
            if method == "GET" and path.endswith("dog1.png"):
                tries.append(path)
                return "503 Slow Down" if len(tries) <= times else None

        tries.clear()
        server.meddle = meddle

    fail(10**6)
    with pytest.raises(StorageError, match=r"dog1\.png.*4 attempts"):
        pack(raw, out)
    assert len(tries) <= 8
    fail(3)
    assert pack(raw, out).samples == 4


@pytest.mark.parametrize("exists", [False, True])
def test_of_two_writers_one_loses_cleanly(s3, src, out, monkeypatch, exists):
    classed(src)
    if exists:
        pack(src, s3.pack, size=6, keep=1)
    real = publishing.publish

    def overtaken(*arguments):
        monkeypatch.setattr(publishing, "publish", real)
        theirs = set(s3.keys("data/shards/"))
        pack(src, s3.pack, size=8, keep=1, split="val=0.3")
        assert len(theirs & set(s3.keys("data/shards/"))) == 2  # the loser's unpublished shard and its rows
        real(*arguments)

    monkeypatch.setattr(publishing, "publish", overtaken)
    with pytest.raises(LockedError, match="another run published first"):
        pack(src, s3.pack, size=8)
    pack(src, out, size=8, split="val=0.3")
    assert digests(s3) == shards_of(out) and shrinkpack.verify(s3.pack).ok

    assert len(shrinkpack.info(s3.pack).generations) == 1
    monkeypatch.setattr("shrinkpack.store.publish.ORPHAN_SECONDS", -60)
    pack(src, s3.pack, size=4)
    assert len([key for key in s3.keys("data/") if not key.endswith("settled")]) == 5 and shrinkpack.verify(s3.pack).ok


def test_shards_are_fetched_once_and_then_work_offline(s3, server, src):
    pack(classed(src), s3.pack)
    fetched = []
    server.meddle = lambda method, path: fetched.append(path) if method == "GET" and path.endswith(".pt") else None
    reading = [sys.executable, "-c", f"import shrinkpack; assert len(shrinkpack.PackDataset({s3.pack!r})) == 12"]
    ranks = [subprocess.Popen(reading) for _ in range(2)]
    first = images(s3.pack)
    assert [rank.wait(240) for rank in ranks] == [0, 0] and len(fetched) == 1
    assert pack(src, s3.pack, size=8).generation == shrinkpack.store.generation.open_generation(s3.pack).number
    server.meddle = lambda method, path: "503 Unavailable"
    with pytest.warns(ShrinkpackWarning, match="cached copy"):
        assert torch.equal(images(s3.pack), first)


def test_a_damaged_or_killed_download_leaves_nothing_that_looks_whole(s3, server, src, tmp_path):
    pack(classed(src), s3.pack)
    (key,) = s3.keys("data/shards/shard-")
    good, release = s3.get(key), threading.Event()
    server.meddle = lambda method, path: (
        release.wait(120) and None if method == "GET" and path.endswith(".pt") else None
    )
    with subprocess.Popen([sys.executable, "-c", f"import shrinkpack; shrinkpack.PackDataset({s3.pack!r})"]) as reader:
        digest = digests(s3)["train"][0]
        wait_until((tmp_path / f"cache/files/{digest}.part").exists)
        reader.kill()
    release.set()
    s3.put(key, good[:-1] + b"!")
    with pytest.raises(PackError, match="checksum"):
        images(s3.pack)
    assert not list(tmp_path.glob(f"cache/files/{digest}*"))
    s3.put(key, good)
    assert len(images(s3.pack)) == 12


def test_the_cache_keeps_to_its_limit_and_never_evicts_what_is_in_use(s3, src, tmp_path):
    size = pack(classed(src), s3.pack).bytes
    pack(classed(src, seed=1), f"{s3.root}/other")
    held = shrinkpack.PackDataset(s3.pack, cache_size=size + 99)
    with pytest.raises(StorageError, match="cache_size"):
        shrinkpack.PackDataset(f"{s3.root}/other", cache_size=size + 99)
    del held
    gc.collect()
    assert len(shrinkpack.PackDataset(f"{s3.root}/other", cache_size=size + 99)) == 12
    assert sum(path.stat().st_size for path in tmp_path.glob("cache/files/*")) <= size + 99


def test_pins_and_pruned_generations(s3, src):
    pack(classed(src), s3.pack, keep=1)
    shrinkpack.pin(s3.pack)
    for size in (8, 4):
        pack(src, s3.pack, size=size)
    assert images(s3.pack, generation=1).shape == (12, 1, 12, 16)
    with pytest.raises(GenerationGoneError):
        images(s3.pack, generation=2)


def test_what_is_missing_is_named(s3, src, monkeypatch):
    with pytest.raises(StorageError, match="no such bucket"):
        pack(classed(src), "s3://no-such-bucket/data")
    with pytest.raises(shrinkpack.DataError, match="nothing at this URL"):
        pack(f"{s3.root}/typo", s3.pack)
    monkeypatch.setitem(sys.modules, "s3fs", None)
    with pytest.raises(UsageError, match=r"shrinkpack\[s3\]"):
        shrinkpack.info(s3.pack)


def test_a_clusters_workers_write_straight_to_the_bucket(s3, src, out, small_shards):
    raw = s3.upload(classed(src))
    with started() as client:
        pack(raw, s3.pack, size=8, scheduler=client)
    pack(src, out, size=8)
    assert digests(s3) == shards_of(out) and not s3.keys("data/.shrinkpack.work")


def test_odd_keys_and_folders_that_only_look_like_ours(s3, out):
    keys = ["/cat/a.png", "cat//b.png", "dog/c.png", "dog//c.png", "dog/shards/shard-000000.tar", "dog/IM1"]
    for key in keys:
        s3.put(f"raw/{key}", encoded(key))
    pack(f"{s3.root}/raw", f"{s3.root}/raw/packed", on_error="skip")
    result = pack(f"{s3.root}/raw", out, on_error="skip")
    assert [skip.path for skip in result.skipped] == ["dog//c.png"]
    assert result.ignored == {"not an image": 1, "shrinkpack output": 1}
    assert np.array_equal(column(out, "image")["cat/b.png"], expected(io.BytesIO(encoded("cat//b.png"))))
    assert sorted(column(out, "image")) == ["cat/a.png", "cat/b.png", "dog/IM1", "dog/c.png"]


def test_a_failed_page_of_a_listing_is_asked_for_again(s3, src, server, monkeypatch):
    raw, pages = s3.upload(classed(src)), []
    monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "2")

    def every_other_page(method, path):
        if method == "GET" and path.strip("/") == s3.root[5:]:
            pages.append(path)
            return "503 Slow Down" if len(pages) % 2 else None

    server.meddle = every_other_page
    assert len(open_storage(raw).find()) == 12 and len(pages) == 12


def test_an_archived_object_is_one_bad_file(s3, src, out, server):
    raw = s3.upload(classed(src))
    client = boto3.client("s3", endpoint_url=server.url)
    client.put_object(Bucket=s3.root[5:], Key="raw/cat/cold.png", Body=encoded(1), StorageClass="GLACIER")
    (skip,) = pack(raw, out, on_error="skip").skipped
    assert skip.path == "cat/cold.png" and "Glacier" in skip.reason


def test_an_object_that_may_not_be_read_is_one_bad_file_and_each_takes_one_request(s3, src, out, server):
    raw, requests = s3.upload(classed(src, 30)), []

    def deny_one(method, path):
        requests.extend([(method, path)] if path.endswith(".png") else [])
        return "403 Forbidden" if path.endswith("cat3.png") else None

    server.meddle = deny_one
    result = pack(raw, out, size=8, on_error="skip")
    assert result.samples == 59 and [(skip.path, "denied" in skip.reason) for skip in result.skipped] == [
        ("cat/cat3.png", True)
    ]
    assert {method for method, _ in requests} == {"GET"}
    assert sum(requests.count(request) == 1 for request in requests) >= 60 - 16  # the others' headers are probed


def test_a_botocore_that_would_drop_if_match_publishes_nothing(s3, src, monkeypatch):
    pack(classed(src), s3.pack)
    storage, before = open_storage(s3.pack), s3.get("data/manifest.json")
    monkeypatch.delitem(storage._fs.s3.meta.service_model.operation_model("PutObject").input_shape.members, "IfMatch")
    with pytest.raises(UsageError, match="this botocore cannot"):
        storage.swap("manifest.json", b"{}", '"stale"')
    assert s3.get("data/manifest.json") == before


@pytest.mark.parametrize("format", ["zip", "tar"])
def test_an_archive_is_fetched_about_once(s3, src, tmp_path, monkeypatch, format):
    data = Path(shutil.make_archive(tmp_path / "raw", format, classed(src, 100, size=(200, 200)))).read_bytes()
    s3.put(f"raw.{format}", data)
    fetched, read_range = [], RemoteStorage.read_range
    monkeypatch.setattr(RemoteStorage, "read_range", lambda *a: fetched.append(read_range(*a)) or fetched[-1])
    assert pack(f"{s3.root}/raw.{format}", s3.pack, size=8).samples == 200
    assert sum(map(len, fetched)) < len(data) * {"zip": 1.2, "tar": 2.2}[format]  # a tar is read for its listing too


def test_an_etag_is_the_same_with_and_without_quotes():
    quoted, bare = ({"size": 1, "etag": tag} for tag in ('"0x8D"', "0x8D"))
    assert remote._stat(quoted) == remote._stat(bare) != remote._stat({"size": 1, "etag": "0x8E"})


def test_storage_options_are_parsed_but_secrets_stay_text():
    given = [
        "anon=false",
        "use_ssl=True",
        "retries=3",
        "secret=123",
        'client_kwargs={"a": "B"}',
        "region_name=1",
        "x=Y",
    ]
    parsed = resolve("info", {"storage_options": given}).storage_options
    assert list(parsed.values()) == [False, True, 3, "123", {"a": "B"}, "1", "Y"]
