"""Runs that nobody watches: loss, files that are only touched, full disks, edited manifests and weak locks."""

import errno
import io
import json
import os
import shutil
import warnings

import pytest

import shrinkpack
from shrinkpack import DataError, LockedError, PackError, ShrinkpackWarning, StorageError, resources
from shrinkpack.packing import manifest as publishing
from shrinkpack.store.local import LocalStorage
from tests.imaging.image_files import dicom_file, noise
from tests.support import (
    call,
    classed,
    column,
    draw,
    expected,
    kinds,
    leftovers,
    manifest_of,
    pack,
    shards_of,
    snapshot,
)

pytestmark = pytest.mark.usefixtures("inline")


@pytest.fixture
def splits(src, out):
    for name, count in (("train", 20), ("val", 5)):
        classed(src / name, count, ("cat", "dog", "eel"), seed=name)
    pack(src, out)
    return src


@pytest.mark.parametrize(("lost", "named"), [("val", "split val"), ("*/eel", "eel"), ("val/eel", "eel in val")])
def test_a_split_or_a_class_that_is_gone_stops_the_run(splits, out, lost, named):
    for folder in splits.glob(lost):
        shutil.rmtree(folder)
    refused = call("pack", splits, out, "--quiet")
    assert refused.returncode == 1 and named in refused.stderr and manifest_of(out)["generation"] == 1
    done = call("pack", splits, out, "--quiet", "--force")
    assert (done.returncode, done.stdout) == (0, "")
    assert call("pack", draw(splits, "train/cat/new.png"), out, "--quiet").stderr == ""


def test_max_loss_is_remembered_and_new_samples_make_up_for_nothing(splits, out):
    pack(splits, out, max_loss="10%")
    (splits / "val/cat/cat0.png").unlink()
    (splits / "val/dog").rename(splits / "val/hound")
    assert pack(splits, out).splits["val"] == 14
    (splits / "val/cat/cat1.png").unlink()
    (splits / "val/cat/cat2.png").write_bytes(b"broken")
    draw(splits, "val/cat/a.png", "val/cat/b.png")
    with pytest.raises(DataError, match="2 of the 14 samples of val"):
        pack(splits, out, on_error="skip")
    assert pack(splits, out, on_error="skip", force=True).splits["val"] == 14


def test_a_following_loader_stays_when_its_split_or_labels_go(splits, out):
    loaders = [shrinkpack.Loader(out, name, 100, follow=True) for name in ("val", "train")]
    shutil.rmtree(splits / "val")
    pack(splits, out, target="none", force=True)
    for loader, count in zip(loaders, (15, 60), strict=True):
        with pytest.warns(ShrinkpackWarning, match="Staying on generation 1"):
            assert [len(labels) for _, labels in loader] == [count]


@pytest.mark.parametrize("options", [{}, {"augment": "ColorJitter(0.3)", "copies": 2}, {"on_error": "skip"}])
def test_touching_a_file_changes_nothing_for_make(src, out, tmp_path, options):
    classed(src)
    if "on_error" in options:
        (src / "cat/bad.png").write_bytes(b"broken")
    pack(src, out, **options)
    before = snapshot(out)[out / "manifest.json"]
    for path in (src / "cat/cat0.png", src / "dog/dog0.png", src / "cat/cat0.png"):
        for touched in (path, *src.glob("*/bad.png")):
            os.utime(touched, ns=(0, touched.stat().st_mtime_ns + 10**9))
        result = pack(src, out)
        assert (result.decoded, result.changed, result.shards_written) == (1, False, 0)
        assert snapshot(out)[out / "manifest.json"] == before and not leftovers(out)
    assert shrinkpack.verify(out, source=src, quiet=True).ok and not pack(src, out).decoded
    result = pack(draw(src, "cat/cat0.png", seed="other"), out)
    assert (result.decoded, result.generation) == (1, 2)
    pack(src, tmp_path / "fresh", **options)
    assert shards_of(out) == shards_of(tmp_path / "fresh")


def test_a_mended_decoder_decodes_only_its_own_format_again(src, out, monkeypatch):
    draw(classed(src), "cat/a.tif", "cat/b.BMP", "dog/c.jpg")
    (src / "dog/d.dcm").write_bytes(dicom_file(noise(12, 16), "MONOCHROME2", 8))
    with monkeypatch.context() as release:
        for module in ("keys", "settings"):
            release.setattr(f"shrinkpack.packing.{module}.REVISIONS", {})
        pack(src, out)
    assert [pack(src, out).decoded for _ in range(2)] == [3, 0]


def test_old_generations_go_before_the_space_is_needed(src, out, monkeypatch):
    for seed in range(4):
        pack(classed(src, seed=seed), out)
    used = sum(path.stat().st_size for path in (out / "shards").iterdir())
    monkeypatch.setattr(
        LocalStorage, "free_bytes", lambda _: used - sum(p.stat().st_size for p in out.glob("shards/*"))
    )
    with pytest.raises(StorageError):
        pack(classed(src, seed="new"), out)
    assert pack(src, out, keep=1).generation == 5


def test_a_run_with_nothing_to_do_prunes(src, out):
    for seed in range(4):
        pack(classed(src, seed=seed), out)
    for record in out.glob("generations/*"):
        os.utime(record, (0, 0))
    assert not pack(src, out).changed
    assert [record.name for record in out.glob("generations/*")] == ["000003.json"] and not leftovers(out)


@pytest.mark.parametrize("edit", [{"classes": ["dog", "cat"]}, {"mean": [0.1]}, {"ignore_index": 0}])
def test_an_edited_manifest_is_noticed(src, out, edit):
    pack(classed(src), out, range="0,255")
    manifest = manifest_of(out)
    (out / "manifest.json").write_text(json.dumps(manifest | {"note": 1}, sort_keys=True).replace("255.0", "255"))
    assert shrinkpack.verify(out).ok
    (out / "manifest.json").write_text(json.dumps(manifest | edit))
    assert kinds(shrinkpack.verify(out).problems) == {"manifest"}
    with pytest.raises(PackError, match="altered"):
        shrinkpack.Loader(out)
    with pytest.raises(PackError, match="altered"):
        pack(src, out)
    assert pack(src, out, fresh=True, range="0,255").decoded == 0 and shrinkpack.verify(out).ok


@pytest.mark.parametrize("has_flock", [False, True])
def test_two_writers_whose_locks_do_not_meet(src, out, monkeypatch, has_flock):
    def flock(*arguments):
        if not has_flock:
            raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", flock)
    pack(classed(src), out)
    assert not leftovers(out)
    publish = publishing.publish

    def after_a_rival(*arguments):
        monkeypatch.setattr(publishing, "publish", publish)
        pack(draw(src, "dog/rival.png"), out)
        publish(*arguments)

    monkeypatch.setattr(publishing, "publish", after_a_rival)
    with pytest.raises(LockedError, match="published first"):
        pack(draw(src, "cat/new.png"), out)
    assert (
        shrinkpack.verify(out).ok and (column(out, "image")["dog/rival.png"] == expected(src / "dog/rival.png")).all()
    )


@pytest.mark.parametrize(
    "files",
    [
        {"cgroup": "0::/slurm/job/step", "/slurm/job/cpu.max": "250000 100000", "/slurm/job/memory.max": "4096"}
        | {"/slurm/job/step/cpu.max": "max 100000", "/slurm/job/step/memory.max": "max", "/slurm/memory.max": "9999"},
        {"cgroup": "4:cpu,cpuacct:/job/step\n3:memory:/job/step", "/memory/job/memory.limit_in_bytes": "4096"}
        | {f"/cpu{group}/cpu.cfs_period_us": "100000" for group in ("", "/job")}
        | {"/cpu/cpu.cfs_quota_us": "-1", "/cpu/job/cpu.cfs_quota_us": "300000"},
    ],
)
def test_a_job_is_sized_by_its_own_cgroup(monkeypatch, files):
    def fake_open(path):
        if (text := files.get(path.removeprefix("/sys/fs/cgroup").removeprefix("/proc/self/"))) is None:
            raise FileNotFoundError(path)
        return io.StringIO(text)

    monkeypatch.setattr(resources, "open", fake_open, raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert (resources.usable_cores(), resources.memory_limit()) == (3, 4096)


def told(*arguments, command=pack, **options):
    """What a run under --quiet says."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        command(*arguments, **{"quiet": True, "workers": 1, **options})
    return " ".join(str(warning.message) for warning in caught if warning.category is ShrinkpackWarning)


def test_images_with_no_row_are_told_once_and_counted_by_verify(src, out, tmp_path):
    (table := tmp_path / "t.csv").write_text("file,label\na.png,cat\nb.png,dog\n")
    assert told(draw(src, "a.png", "b.png"), out, labels=table) == ""
    draw(src, *(f"new{at}.png" for at in range(8)))
    assert "new0.png" in told(src, out, dry_run=True)
    done = call("pack", src, out, "--quiet")
    assert (done.returncode, done.stdout) == (0, "") and "8 images have no row" in done.stderr
    assert told(src, out) == told(draw(src, "a.png", seed=1), out) == ""
    assert told(draw(src, "zebra.png"), out).endswith("New since the last run: zebra.png.")
    assert shrinkpack.verify(out, source=src, quiet=True).ignored == {"no row in the table": 9}
    assert "no row in the table 9" in call("verify", out, "--source", src).stdout


@pytest.mark.parametrize("command", [pack, shrinkpack.shrink])
def test_a_bad_file_is_told_once_and_again_if_it_returns(command, src, out):
    def again():
        return told(src, out, command=command, size=8, on_error="skip")

    classed(src)
    assert again() == ""
    for _ in range(2):
        (src / "cat/bad.png").write_bytes(b"broken")
        assert "cat/bad.png" in again()
        draw(src, "dog/dog0.png", seed=os.urandom(4))
        assert again() == ""
        (src / "cat/bad.png").unlink()
        assert again() == ""


def test_a_mistyped_class_is_told_once_and_a_watched_run_counts(src, out):
    pack(classed(src), out)
    assert "needs 3 outputs" in told(draw(src, "dgo/a.png"), out)
    assert told(draw(src, "dgo/b.png"), out) == ""
    assert "odg" in told(draw(src, "odg/a.png"), out, quiet=False)
    assert told(draw(src, "odg/b.png"), out) == ""


def test_make_sees_neither_a_skipped_file_nor_a_guard_and_both_are_remembered(src, out):
    pack(classed(src), out)
    before = snapshot(out)[out / "manifest.json"]
    (src / "cat/bad.png").write_bytes(b"broken")
    assert not pack(src, out, on_error="skip").changed
    assert not pack(src, out, max_loss="5%", dry_run=True).changed and not pack(src, out, max_loss="5%").changed
    assert snapshot(out)[out / "manifest.json"] == before and not leftovers(out)
    info, verified = shrinkpack.info(out), shrinkpack.verify(out, source=src, quiet=True)
    assert info.recipe["max_loss"] == "5%" and verified.ok
    assert [skip.path for skip in (*info.skipped, *verified.skipped, *pack(src, out).skipped)] == ["cat/bad.png"] * 3
    (src / "cat/cat0.png").rename(src / "kept.bin")
    with pytest.raises(DataError, match="--max-loss 5%"):
        pack(src, out, exclude="kept.bin")
    pack(draw(src, "cat/cat0.png", "cat/new.png"), out, exclude="kept.bin")
    assert manifest_of(out)["recipe"]["max_loss"] == "5%" and manifest_of(out)["skipped"]
