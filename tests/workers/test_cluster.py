"""A real Dask cluster on 127.0.0.1: a scheduler, and workers in processes of their own."""

import json
import os
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest
from distributed import Client, LocalCluster

import shrinkpack
from shrinkpack import StorageError, UsageError
from tests.boxes.painted import coco, paint, save
from tests.sources.records import hub_snapshot, tar_shards
from tests.support import call, classed, draw, leftovers, pack, photos, run, shards_of


@contextmanager
def started(workers=2):
    settings = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard": False}}
    settings["scheduler_kwargs"]["dashboard_address"] = "127.0.0.1:0"
    with (
        LocalCluster(n_workers=workers, threads_per_worker=1, **settings) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def client():
    with started() as client:
        yield client


def test_the_shards_equal_a_local_runs(src, out, tmp_path, client, small_shards):
    options = {"size": 8, "split": "val=0.2", "augment": "ColorJitter(0.3)", "copies": 2}
    pack(classed(src, 20), out, scheduler=client, **options)
    assert pack(draw(src, "cat/new.png"), out, scheduler=client.scheduler.address).decoded == 1
    pack(src, tmp_path / "local", **options)
    assert shards_of(out) == shards_of(tmp_path / "local") and not leftovers(out)
    assert client.status == "running"


def test_encoded_shards_equal_a_local_runs(src, out, tmp_path, client, small_shards):
    options = {"size": 24, "fit": "short", "encode": "jpeg"}
    pack(photos(src), out, scheduler=client, **options)
    pack(src, tmp_path / "local", **options)
    assert shards_of(out) == shards_of(tmp_path / "local") and not leftovers(out)


@pytest.mark.parametrize("options", [{"fit": "pad"}, {"fit": "long", "encode": "png"}])
def test_shards_with_boxes_equal_a_local_runs(src, out, tmp_path, client, small_shards, options):
    boxes = save(tmp_path / "boxes.json", coco(paint(src, [f"{i}.png" for i in range(9)]), keypoints=True))
    pack(src, out, scheduler=client, boxes=boxes, size=24, **options)
    pack(src, tmp_path / "local", boxes=boxes, size=24, **options)
    assert shards_of(out) == shards_of(tmp_path / "local") and not leftovers(out)


@pytest.mark.parametrize("write", [hub_snapshot, tar_shards])
def test_records_and_merged_sources(src, out, tmp_path, client, write):
    sources = [write(sorted(classed(src).glob("*/*")), tmp_path / "records"), classed(tmp_path / "more", seed=1)]
    assert pack(sources, out, scheduler=client, size=8).samples == 24
    pack(sources, tmp_path / "local", size=8)
    assert shards_of(out) == shards_of(tmp_path / "local")


def test_the_commands_take_an_address(src, tmp_path, client):
    classed(src, 10, size=(40, 40))
    (src / "dog/copy.png").write_bytes((src / "cat/cat0.png").read_bytes())
    address = ("--scheduler", client.scheduler.address)
    assert run("shrink", src, tmp_path / "small", "--size", 8, *address).returncode == 0
    assert call("pack", tmp_path / "small", tmp_path / "through", *address).returncode == 0
    pack(src, tmp_path / "local", size=8)
    assert shards_of(tmp_path / "through") == shards_of(tmp_path / "local")
    problems = json.loads(call("scan", src, "--deep", "--json", *address).stdout)["problems"]
    assert problems and problems == shrinkpack.scan(src, deep=True, quiet=True).to_json()["problems"]


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
@pytest.mark.parametrize("action", ["die-once", "die", "hang", "inodes"])
def test_a_file_that_kills_or_hangs_and_a_mount_with_other_inodes(src, out, tmp_path, fault, action):
    classed(src, 40)
    environment = {**fault(f"{action}:dog20.png"), "FAULT_EVERYWHERE": "1"}
    with started(workers=0) as client:
        worker = [sys.executable, "-m", "distributed.cli.dask_worker", client.scheduler.address, "--nthreads=1"]
        worker += ["--host=127.0.0.1", "--no-nanny", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        processes = [subprocess.Popen(worker, env=environment, stderr=subprocess.DEVNULL) for _ in range(2)]
        try:
            client.wait_for_workers(2, timeout=120)
            result = pack(src, out, size=8, scheduler=client, timeout=3, on_error="skip")
            assert [process.poll() for process in processes] == [None, None]
        finally:
            for process in processes:
                process.kill()
                process.wait()
    assert fault.flag.exists() == (action in ("die-once", "hang"))
    assert [skip.path for skip in result.skipped] == (["dog/dog20.png"] if action in ("die", "hang") else [])
    pack(src, tmp_path / "local", size=8, exclude=[skip.path for skip in result.skipped])
    assert shards_of(out) == shards_of(tmp_path / "local")


@pytest.mark.skipif(not os.path.exists("/proc/self/cwd"), reason="needs a path that differs by process")
def test_a_path_that_the_workers_cannot_see(src, tmp_path, client, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(StorageError, match=r"cannot see /proc/self/cwd/data"):
        pack(classed(src), "/proc/self/cwd/data", scheduler=client)


def test_a_worker_of_another_version(src, out, client, monkeypatch):
    monkeypatch.setattr("shrinkpack.workers.cluster.__version__", "0.1")
    with pytest.raises(UsageError, match=f"has shrinkpack {shrinkpack.__version__}, and this is 0.1"):
        pack(classed(src), out, scheduler=client)


def test_an_unreachable_scheduler_and_an_empty_cluster(src, out):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        done = run("pack", classed(src), out, "--scheduler", f"127.0.0.1:{unheard.getsockname()[1]}", "--timeout", 1)
    assert done.returncode == 74 and "cannot reach the Dask scheduler" in done.stderr
    with started(workers=0) as client, pytest.raises(StorageError, match="no worker"):
        pack(src, out, scheduler=client, timeout=0.5)


def test_without_the_extra_the_message_names_it(src, out, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(UsageError, match=r"shrinkpack\[dask\]"):
        pack(classed(src), out, scheduler="127.0.0.1:1")


def test_a_scheduler_without_shrinkpack(src, out, tmp_path):
    (tmp_path / "shrinkpack.py").write_text("raise ModuleNotFoundError(\"No module named 'shrinkpack'\")")
    command = [sys.executable, "-m", "distributed.cli.dask_scheduler", "--host=127.0.0.1", "--port=0", "--no-dashboard"]
    command += ["--dashboard-address=127.0.0.1:0", f"--scheduler-file={tmp_path / 'found.json'}"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as scheduler:
        try:
            with Client(scheduler_file=tmp_path / "found.json", set_as_default=False, timeout=120) as client:
                done = run("pack", classed(src), out, "--scheduler", client.scheduler.address)
        finally:
            scheduler.kill()
    assert done.returncode == 2 and "the scheduler cannot run shrinkpack" in done.stderr
