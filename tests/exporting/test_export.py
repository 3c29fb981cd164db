"""Getting the data back out: ls and export."""

import csv
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import shrinkpack
from shrinkpack import DataError, UsageError
from tests.support import ROOT, call, classed, column, command, draw, expected, manifest_of, pack, photos, read, run

pytestmark = pytest.mark.usefixtures("inline")

TABLE = """file,label,split,patient,caption,age,tags,score
a.png,zebra,train,p1,"=1+1",31,x|y,0.1
b.png,ant,train,p1,"two
lines\t\x1b[2J",,y,-2
=c.png,ant,val,007,plain,45.5,,1e-08
"""


@pytest.fixture
def table(src, tmp_path):
    draw(src, "a.png", "b.png", "=c.png")
    (tmp_path / "t.csv").write_text(TABLE)
    return {"labels": tmp_path / "t.csv", "label_column": "label", "group_by": "patient", "column": ["caption", "age"]}


def test_ls_gives_one_safe_line_a_sample(src, out, table):
    pack(src, out, **table)
    text = call("ls", out).stdout
    assert sorted(csv.reader(text.splitlines(), delimiter="\t")) == [
        ["./=c.png", "val", "ant", "007", "plain", "45.5"],
        ["a.png", "train", "zebra", "p1", "'=1+1", "31.0"],
        ["b.png", "train", "ant", "p1", r"two\nlines\t\u001b[2J", ""],
    ]
    (line,) = call("ls", out, "--json", "--from-split", "val").stdout.splitlines()
    columns = {"caption": "plain", "age": 45.5}
    assert json.loads(line) == {"id": "=c.png", "split": "val", "label": "ant", "group": "007", "columns": columns}
    ids = "".join(line.split("\t")[0] + "\n" for line in text.splitlines())
    assert run("pack", src, out.with_name("listed"), "--files-from", "-", input=ids).returncode == 0


def test_ls_needs_no_torch_and_is_quiet_on_a_closed_pipe(out):
    pack(np.zeros((30_000, 2, 2), np.uint8), out, labels=np.arange(30_000) % 2)
    with subprocess.Popen(command("ls", out), stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"0\ttrain\t0\t\n"
        process.stdout.close()
        assert process.stderr.read() == b""
    code = (
        f"import sys, shrinkpack; shrinkpack.ls({str(out)!r}); sys.exit(bool({{'torch', 'numpy'}} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def assert_round_trip(out, tmp_path):
    shrinkpack.export(out, tmp_path / "images", quiet=True)
    pack(tmp_path / "images", tmp_path / "again")

    def content(data):
        listed = {sample.pop("id"): sample for sample in shrinkpack.ls(data).samples}
        return {id.rpartition(".")[0] or id: sample | listed[id] for id, sample in read(data).items()}

    np.testing.assert_equal(content(tmp_path / "again"), content(out))
    assert manifest_of(tmp_path / "again")["classes"] == manifest_of(out)["classes"]


@pytest.mark.parametrize(
    "options",
    [
        {"classes": ["zebra", "unused", "ant"]},
        {"label_column": "tags", "target": "multilabel", "channels": 3},
        {"label_column": "score", "target": "numeric", "dtype": "uint16"},
        {"label_column": ["score", "age"], "target": "numeric", "dtype": "float32"},
        {"target": "none", "label_column": None, "encode": "png"},
    ],
)
def test_labels_splits_groups_and_columns_come_back(src, out, tmp_path, table, options):
    pack(src, out, **table | options)
    assert_round_trip(out, tmp_path)


@pytest.mark.parametrize("options", [{"size": 16, "fit": "pad"}, {"size": 32, "fit": "short", "encode": "jpeg"}])
def test_masks_and_pairs_come_back(src, out, tmp_path, options):
    photos(src, masks=tmp_path / "m")
    pack(src, out, mask=tmp_path / "m", pair={"cat": photos(tmp_path / "p", suffix="png")}, split="val=0.3", **options)
    assert_round_trip(out, tmp_path)
    if "encode" in options:
        assert all((tmp_path / "images" / id).read_bytes() == file for id, file in column(out, "image").items())


@pytest.mark.parametrize(("channels", "dtype"), [(3, "uint16"), (5, "uint8"), (3, "float32")])
def test_arrays_of_images_come_back(out, tmp_path, channels, dtype):
    images = (np.random.default_rng(0).random((4, channels, 6, 7)) * 250).astype(dtype)
    masks = np.arange(4 * 42, dtype=np.int32).reshape(4, 6, 7) ** 3
    pack(images, out, labels=[3, 0, 1, 1], layout="chw", mask=masks)
    assert_round_trip(out, tmp_path)


def test_the_images_are_a_plain_tree(src, out, tmp_path):
    pack(classed(src), out)
    assert call("export", out, tmp_path / "images").returncode == 0
    for id in read(out):
        np.testing.assert_array_equal(np.asarray(Image.open(tmp_path / "images" / id)), expected(src / id)[0])


def test_other_peoples_files_are_never_touched(src, out, tmp_path):
    pack(classed(src), out)
    theirs = draw(images := tmp_path / "images", "cat/cat0.png", "mine.png", seed=9) / "cat/cat0.png"
    before = theirs.read_bytes()
    with pytest.raises(DataError, match=r"did not write.*cat/cat0\.png"):
        shrinkpack.export(out, images)
    assert theirs.read_bytes() == before and not (images / "dog").exists()
    theirs.unlink()
    shrinkpack.export(out, images)
    for name in ("cat/cat1.png", "cat/cat2.png"):
        (src / name).unlink()
    (images / "cat/cat2.png").write_bytes(b"edited")
    pack(src, out, size=8)
    shrinkpack.export(out, images)
    assert [(images / name).exists() for name in ("cat/cat1.png", "cat/cat2.png", "mine.png")] == [False, True, True]
    assert Image.open(theirs).size == (8, 8)


def test_nothing_is_written_outside(src, out, tmp_path, monkeypatch):
    from shrinkpack.sources import packs

    pack(classed(src, 2), out)
    (tmp_path / "linked").mkdir()
    (tmp_path / "linked/cat").symlink_to(src / "dog")
    with pytest.raises(DataError, match="leads outside"):
        shrinkpack.export(out, tmp_path / "linked")
    with pytest.raises(UsageError, match="same as OUT"):
        shrinkpack.export(out, out)
    read_row_list, ids = packs.read_row_list, ["../up.png", f"{tmp_path}/abs.png", "A.jpg", "a.png"]
    monkeypatch.setattr(
        packs, "read_row_list", lambda *a: (facts := read_row_list(*a)).ids.__setitem__(slice(None), ids) or facts
    )
    shrinkpack.export(out, tmp_path / "images")
    assert not list(tmp_path.glob("*.png")) and pack(tmp_path / "images", tmp_path / "again").samples == 4


def test_an_unfinished_export_is_not_packed_and_can_be_finished(src, out, tmp_path, monkeypatch):
    pack(classed(src), out)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("shrinkpack.exporting.export.label_table", lambda *_: 1 / 0)
        shrinkpack.export(out, tmp_path / "images")
    with pytest.raises(DataError, match="unfinished"):
        pack(tmp_path / "images", tmp_path / "again")
    assert_round_trip(out, tmp_path)


def test_several_splits_are_listed_and_exported_under_their_own_names(src, out, tmp_path):
    pack(draw(src, "train/a/1.png", "val/a/2.png", "test/a/3.png"), out)
    assert [sample["split"] for sample in shrinkpack.ls(out, from_split="train+val").samples] == ["train", "val"]
    assert shrinkpack.export(out, tmp_path / "images", from_split="train+val").samples == 2
    assert pack(tmp_path / "images", tmp_path / "again").splits == {"train": 1, "val": 1}


@pytest.mark.parametrize("command", ["shrink", "export"])
def test_the_files_that_a_release_wrote_are_still_ours(tmp_path, command):
    """The archive has what 1.2.0 wrote for these three images, with their labels in a table."""
    shutil.unpack_archive(ROOT / "tests/fixtures/releases/outputs-1.2.0.tar.gz", tmp_path)
    raw, output = tmp_path / "raw", tmp_path / command
    pack(output, tmp_path / "again")
    assert column(tmp_path / "again", "class") == {"a.png": "x", "b.png": "y", "c.png": "y"}
    draw(output, "mine.png")
    if command == "shrink":
        shrinkpack.shrink(raw, output, size=8, labels=raw / "t.csv", exclude="c.png", quiet=True)
    else:
        shrinkpack.export(tmp_path / "again", output, ids=["a.png", "b.png"], quiet=True)
    assert sorted(path.name for path in output.glob("[!.]*")) == ["a.png", "b.png", "metadata.jsonl", "mine.png"]
