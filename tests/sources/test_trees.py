"""Each row of the table of trees, through scan, shrink and pack alike."""

import io
import os
import re
import shutil
import tarfile
import unicodedata
import zipfile

import numpy as np
import pytest
from torchvision.datasets import ImageFolder

import shrinkpack
from shrinkpack import DataError
from tests.support import (
    classed,
    column,
    doubts,
    draw,
    encoded,
    expected,
    kinds,
    manifest_of,
    pack,
    read,
    shards_of,
    snapshot,
)

pytestmark = pytest.mark.usefixtures("inline")


def through_all(src, out, **options):
    """Pack, having checked that scan agrees and that the way through shrink gives the very same shards."""
    result = pack(src, out, size=8, **options)
    scanned = shrinkpack.scan(src, quiet=True, **options)
    assert (scanned.samples, list(scanned.classes), scanned.splits) == (result.samples, result.classes, result.splits)
    splitting = {name: options.pop(name) for name in ("split", "stratify") if name in options}
    small, again = out.with_name("small"), out.with_name("again")
    shrinkpack.shrink(src, small, size=8, quiet=True, **options)
    assert pack(small, again, **splitting).classes == result.classes
    assert shards_of(again) == shards_of(out)
    return result


def refused_by_all(src, out, message):
    for attempt in (shrinkpack.scan, lambda s: shrinkpack.shrink(s, out, size=8), lambda s: pack(s, out)):
        with pytest.raises(DataError, match=message):
            attempt(src)
    assert not out.exists()


def test_class_folders_at_any_depth_match_imagefolder(src, out):
    draw(src, "b/1.png", "a/x/y/2.PNG", "a/3.jpg", "Z/4.bmp", "_c/deep/5.Tiff")
    result, folder = through_all(src, out), ImageFolder(src)
    assert result.classes == folder.classes
    assert {id: int(s["label"]) for id, s in read(out).items()} == {
        os.path.relpath(p, src): i for p, i in folder.samples
    }


def test_split_folders_share_one_class_map(src, out):
    draw(src, "Train/a/1.png", "Train/c/2.png", "VALID/b/3.png", "VALID/c/4.png", "test/c/5.png")
    assert through_all(src, out).splits == {"train": 2, "val": 2, "test": 1}
    assert {id[-5]: int(label) for id, label in column(out, "label").items()} == {
        "1": 0,
        "2": 2,
        "3": 1,
        "4": 2,
        "5": 2,
    }


def test_a_class_may_be_called_train(src, out):
    result = through_all(draw(src, "bus/1.png", "train/2.png"), out)
    assert (result.classes, result.splits) == (["bus", "train"], {"train": 2})


@pytest.mark.parametrize("names", [("cat.1.png", "dog_val.png"), ("train/cat.1.png", "val/dog.2.png")])
def test_no_class_folders_means_no_labels(src, out, names):
    assert through_all(draw(src, *names), out).classes == []
    assert all("label" not in sample for sample in read(out).values())


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (("a/1.png", "b/2.png", "stray.png"), r"stray\.png.*--exclude"),
        (("train/a/1.png", "train/b/2.png", "test/3.png"), "train has class folders, but test has none"),
        (("train/a/1.png", "val/a/2.png", "extra/3.png"), "extra"),
        (("seg_train/a/1.png", "seg_test/a/2.png", "seg_pred/3.png"), "beside them: seg_pred"),
        (("set/images/a/1.png", "set/images/b/2.png"), r"shrinkpack \w+ \S+/raw/set/images"),
        (("set/train/a/1.png", "set/val/a/2.png"), r"shrinkpack \w+ \S+/raw/set\b"),
    ],
)
def test_unclear_layouts_are_refused_with_the_way_out(src, out, names, message):
    refused_by_all(draw(src, *names), out, message)


def test_labels_and_groups_from_names(src, out):
    draw(src, *(f"{label}.p{patient}.{i}.jpg" for label in ("cat", "dog") for patient in range(10) for i in range(2)))
    through_all(src, out, label_from=r"^(\w+)\.", group_from=r"\.(p\d+)\.", split="val=0.3", stratify=True)
    samples = read(out)
    assert all([s["class"], s["group"]] == id.split(".")[:2] for id, s in samples.items())
    assert len({(s["group"], s["split"]) for s in samples.values()}) == 10
    assert sum(s["split"] == "val" for s in samples.values()) == 12


def test_a_lopsided_split_gets_a_warning(src, out):
    assert "lopsided_split" in kinds(pack(classed(src), out, group_from="^(cat|dog)", split="val=0.1").warnings)


def test_numbered_classes_keep_imagefolders_order_unless_listed(src, out, tmp_path):
    result = through_all(classed(src, 1, ("0", "1", "2", "10")), out)
    assert result.classes == ["0", "1", "10", "2"] and "--classes" in result.warnings[0].message
    (tmp_path / "classes.txt").write_text("0\n1\n2\n10\n")
    listed = through_all(src, tmp_path / "x" / "data", classes=tmp_path / "classes.txt")
    assert (listed.classes, listed.warnings) == (["0", "1", "2", "10"], [])


def test_an_empty_class_keeps_its_index(src, out):
    (classed(src, 1, ("a", "c")) / "b").mkdir()
    assert "empty_class" in kinds(through_all(src, out).warnings)
    assert column(out, "label")["c/c0.png"] == 2 and (out.with_name("small") / "b").is_dir()


def test_litter_is_counted_and_never_a_class(src, out):
    draw(classed(src, 2), ".ipynb_checkpoints/1.png", "cat/@eaDir/2.png", "__MACOSX/cat/3.png", "$RECYCLE.BIN/4.png")
    for name in ("cat/._cat0.png", "cat/Thumbs.db", ".DS_Store", "cat/notes.txt"):
        (src / name).write_text("no image")
    os.mkfifo(src / "cat/pipe.png")
    result = through_all(src, out)
    assert (result.samples, result.classes, result.skipped) == (4, ["cat", "dog"], [])
    assert result.ignored == {"hidden or system": 7, "not an image": 1, "not a regular file": 1}


def test_links_are_followed_and_loops_are_cut(src, out, tmp_path):
    draw(classed(src, 1, ("cat",)).parent, "elsewhere/1.png")
    (src / "dog").symlink_to(tmp_path / "elsewhere")
    (src / "cat/linked.png").symlink_to(tmp_path / "elsewhere/1.png")
    (src / "cat/loop").symlink_to(src)
    (src / "cat/gone.png").symlink_to(tmp_path / "nothing")
    with pytest.raises(DataError, match=r"cat/gone\.png: it is a dangling link"):
        pack(src, out)
    assert "link_loop" in kinds(through_all(src, out, on_error="skip").warnings)
    assert column(out, "class") == {"cat/cat0.png": "cat", "cat/linked.png": "cat", "dog/1.png": "dog"}


def test_any_name_works(src, out):
    decomposed = unicodedata.normalize("NFD", "café")
    names = [
        "train/café/a b [1].PNG",
        f"val/{decomposed}/猫.png",
        os.fsdecode(b"train/caf\xe9/\xff.png"),
        "train/[b]/=1.png",
    ]
    result = through_all(draw(src, *names), out)
    assert result.classes == ["[b]", "café", os.fsdecode(b"caf\xe9")]
    assert sorted(read(out)) == sorted(names)


@pytest.mark.parametrize("format", ["zip", "tar", "gztar", "bztar", "xztar"])
@pytest.mark.parametrize("wrapped", [False, True])
def test_an_archive_gives_what_its_tree_gives(src, out, tmp_path, format, wrapped):
    draw(src, *(f"{split}/{name}/é{i}.png" for split in ("train", "val") for name in "ab" for i in range(3)))
    (src / "train/empty").mkdir()
    archive = shutil.make_archive(tmp_path / "set", format, *((tmp_path, "raw") if wrapped else (src,)))
    assert through_all(archive, out).classes == ["a", "b", "empty"]
    pack(src, tmp_path / "tree", size=8)
    assert shards_of(out) == shards_of(tmp_path / "tree") and read(out).keys() == read(tmp_path / "tree").keys()
    assert not pack(archive, out).changed


def write_tar(path, members, mode="w"):
    with tarfile.open(path, mode) as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


def test_a_changed_member_is_noticed_although_its_time_and_size_are_not(out, tmp_path):
    members = {f"{name}/1.bmp": encoded(name, "BMP") for name in "ab"}
    pack(write_tar(tmp_path / "set.tar", members), out)
    members["a/1.bmp"] = encoded("other", "BMP")
    assert pack(write_tar(tmp_path / "set.tar", members), out).decoded == 1
    np.testing.assert_array_equal(read(out)["a/1.bmp"]["image"], expected(io.BytesIO(members["a/1.bmp"])))


def test_a_members_name_never_leads_outside(tmp_path):
    names = ["a/1.png", "b/2.png", "../escaped.png", "a/../../escaped.png", f"{tmp_path}/../x/escaped.png"]
    archive = write_tar(tmp_path / "set.tar", {name: encoded(name) for name in names})
    result = shrinkpack.shrink(archive, tmp_path / "deep/small", size=8, on_error="skip", quiet=True)
    assert (result.samples, len(result.skipped)) == (2, 3)
    assert not list(tmp_path.rglob("escaped*"))


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_a_truncated_archive_is_refused(out, tmp_path, mode):
    archive = write_tar(
        tmp_path / "set.tar", {f"{n}/{i}.png": encoded(n + str(i)) for n in "ab" for i in range(20)}, mode
    )
    os.truncate(archive, archive.stat().st_size // 2048 * 1024)
    refused_by_all(archive, out, "damaged or cut short")


def test_archives_that_expand_too_far_are_refused(out, tmp_path, monkeypatch):
    monkeypatch.setattr("shrinkpack.sources.tree.archive._ALWAYS_ALLOWED", 1 << 20)
    members = {"a/1.png": encoded(1), "b/2.png": encoded(2), "b/bomb.png": bytes(8 << 20)}
    refused_by_all(write_tar(tmp_path / "set.tgz", members, "w:gz"), out, "over 200 times")
    with zipfile.ZipFile(tmp_path / "set.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    with pytest.raises(DataError, match=r"bomb\.png: it expands to 8,388,608 bytes"):
        pack(tmp_path / "set.zip", out)


def test_outputs_inside_the_source_are_not_read(src):
    classed(src, 2)
    before = {path: facts for path, facts in snapshot(src).items() if path != src}
    for _ in range(2):
        assert shrinkpack.shrink(src, src / "small", size=8, quiet=True).samples == 4
        assert pack(src, src / "data").samples == 4
    assert manifest_of(src / "data")["classes"] == ["cat", "dog"]
    assert before.items() <= snapshot(src).items()
    with pytest.raises(shrinkpack.UsageError, match="the same as OUT"):
        pack(src, src)


def test_globs_and_lists_leave_files_out(src, out, tmp_path):
    draw(classed(src, 3), "junk/1.png", "cat/thumbs/1.png")
    (tmp_path / "bad.txt").write_text("# found by scan\r\ndog\\dog1.png\r\n")
    result = through_all(src, out, exclude=["junk", "thumbs", "*0.png", tmp_path / "bad.txt", "typo.txt"])
    assert sorted(read(out)) == ["cat/cat1.png", "cat/cat2.png", "dog/dog2.png"] and result.classes == ["cat", "dog"]
    assert result.ignored == {"excluded": 5} and "typo.txt" in result.warnings[0].message
    assert pack(src, tmp_path / "dogs", include="dog/*").classes == ["dog"]


def test_a_missing_or_empty_source_is_named(src, out):
    refused_by_all(src, out, "no such folder")
    src.mkdir()
    refused_by_all(src, out, "no images here")


@pytest.mark.parametrize(
    ("names", "options", "kind"),
    [
        (("train/a/1.png", "train/a/val/2.png", "test/a/3.png"), {}, "hidden_split"),
        (("train/train/1.png", "train/test/2.png"), {}, "hidden_split"),
        (("train/a/1.png", "train/b/2.png", "val/images/3.png"), {}, "foreign_split"),
    ],
)
def test_splits_that_may_be_misread_stop_the_run(src, out, names, options, kind):
    assert doubts(draw(src, *names), out, **options).keys() == {kind}


def test_splits_below_a_lone_folder_are_found_where_labels_come_from_elsewhere(src, out):
    draw(src, "images/train/cat.1.png", "images/test/dog.1.png")
    assert through_all(src, out, label_from="(cat)|(dog)").splits == {"train": 1, "test": 1}


def test_a_refused_run_leaves_nothing_in_the_source(src):
    before = sorted(classed(src).rglob("*"))
    for source, out in (([src / "cat", src / "cat"], src / "dog"), (src, src / "dog"), (src / "dog", src / "dog")):
        with pytest.raises(shrinkpack.UsageError):
            pack(source, out)
    with pytest.raises(shrinkpack.UsageError, match="inside it"):
        shrinkpack.shrink(src / "cat", src, size=8)
    assert sorted(src.rglob("*")) == before


def test_folders_of_annotations_are_no_classes_whatever_the_images_folder_is_called(src, out, tmp_path):
    draw(src, "train/camera_2/1.png", "test/camera_2/2.png")
    (src / "train/objects_2").mkdir()
    (src / "train/objects_2/1.txt").write_text("Car 0 0 5 7 24 30")
    assert "--target none" in doubts(src, out)["not_classes"]
    changes = draw(tmp_path / "changes", *(f"train/{folder}/1.png" for folder in ("A", "B", "label")))
    assert re.search(r"--pair.*--mask '\{split\}/label'", doubts(changes, out)["not_classes"])


@pytest.mark.parametrize("folders", [("images", "images"), ("part_1", "part_2"), ("0", "1")])
def test_folders_that_only_keep_the_files_of_an_unread_table(folders, src, out):
    draw(src, *(f"{folders[number // 2]}/x{number}.png" for number in range(4)))
    (src / "t.csv").write_text("id,label\nx0,cat\nx1,dog\nx2,cat\nx3,dog\n")
    assert "t.csv" in doubts(src, out)["numbered_classes"]
    assert pack(src, out, labels="t.csv").classes == ["cat", "dog"]


@pytest.mark.parametrize("table", ["id,label\nx0,0\nx1,0\nx2,1\n", "x0.png\nx1.png\nx2.png\n", "id,label\ny,0\nz,1\n"])
def test_an_unread_table_that_adds_nothing_to_the_folders(table, src, out):
    (draw(src, "grade_0/x0.png", "grade_0/x1.png", "grade_1/x2.png") / "t.csv").write_text(table)
    assert pack(src, out).classes == ["grade_0", "grade_1"]


def test_an_unread_table_beside_unlabelled_images_is_named(src, out):
    (draw(src, "a.png", "b.png", "c.png") / "t.csv").write_text("id,label\na,cat\nb,dog\nc,cat\n")
    assert [warning.message[:17] for warning in pack(src, out).warnings] == ["t.csv is not read"]


@pytest.mark.parametrize(
    "files", [("1_sat.png", "1_mask.png"), ("a/images/1.png", "a/masks/7.png", "b/images/2.png", "b/masks/8.png")]
)
def test_masks_that_would_be_packed_as_images(files, src, out):
    assert "--mask" in doubts(draw(src, *files), out)["masks_as_images"]


def test_annotations_beside_a_lone_class_are_named(src, out):
    (draw(src, "images/a.png") / "annotations.xml").write_text("<annotations/>")
    (warning,) = pack(src, out).warnings
    assert warning.kind == "no_labels" and "annotations.xml" in warning.message
