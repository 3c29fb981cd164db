"""Every file is packed, ignored or skipped, and a tree that is probably misread says so."""

import gzip
import io
import os
import pickle
import shlex
import shutil
import subprocess
import tarfile
import warnings
import zipfile

import numpy as np
import pytest

import shrinkpack
from shrinkpack import DataError, ShrinkpackError, UsageError
from shrinkpack.cli.app import _run
from shrinkpack.sources.listing import Listing
from tests.imaging.image_files import dicom_file, noise
from tests.support import classed, column, doubts, draw, encoded, expected, kinds, manifest_of, pack, run

pytestmark = pytest.mark.usefixtures("inline")


def tar_of(*members):
    """Each is a name with the seed of an image, or with a kind of link and its target."""
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name, *what in members:
            member, data = tarfile.TarInfo(name), encoded(what[0]) if len(what) == 1 else b""
            member.size = len(data)
            member.type, member.linkname = (tarfile.REGTYPE, "") if data else what
            archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


def pixels(seed):
    return expected(io.BytesIO(encoded(seed))).tolist()


def images(out):
    return {id: image.tolist() for id, image in column(out, "image").items()}


@pytest.mark.parametrize("slash", ["/", "\\"])
@pytest.mark.parametrize(
    ("encoding", "names"), [("cp932", ["ソファ", "ソース", "犬"]), ("big5", ["功夫", "功能", "貓咪"])]
)
def test_a_backslash_inside_a_character(tmp_path, out, encoding, names, slash):
    raw = [f"{name}{slash}0.png".encode(encoding) for name in names]
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for number, name in enumerate(raw):
            archive.writestr("xyz"[number] * len(name), encoded(number))
    data = file.getvalue()
    for number, name in enumerate(raw):
        data = data.replace(b"xyz"[number : number + 1] * len(name), name)
    (tmp_path / "raw.zip").write_bytes(data)
    if slash == "/" or encoding == "cp932":
        result = pack(tmp_path / "raw.zip", tmp_path / "guessed")
        assert len(result.classes) == 3 and "--name-encoding" in result.warnings[0].message
    assert pack(tmp_path / "raw.zip", out, name_encoding=encoding).classes == sorted(names)


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_members_of_one_name(tmp_path, out):
    with zipfile.ZipFile(tmp_path / "raw.zip", "w") as archive:
        for seed, name in enumerate(["cat/a.png", "./cat/a.png", "dog/a.png", "dog/a.png"]):
            archive.writestr(name, encoded(seed))
    result = pack(tmp_path / "raw.zip", out)
    assert kinds(result.warnings) == {"replaced_member"} and result.ignored == {"replaced by a later member": 2}
    assert images(out) == {"cat/a.png": pixels(1), "dog/a.png": pixels(3)}


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("first", ["PKU", "BZh9"])
def test_joined_tars_with_any_first_name(tmp_path, out, compress, first):
    data = compress(tar_of((f"{first}/a.png", 1))) + compress(tar_of(("dog/b.png", 2)))
    (tmp_path / "raw.tar").write_bytes(data)
    assert not pack(tmp_path / "raw.tar", out).warnings
    assert images(out) == {f"{first}/a.png": pixels(1), "dog/b.png": pixels(2)}
    (tmp_path / "raw.tar").write_bytes(data + compress(b"something else"))
    assert doubts(tmp_path / "raw.tar", out).keys() == {"joined_archive"}


def test_joined_zips_are_reported(src, tmp_path, out):
    data = (tmp_path / shutil.make_archive(tmp_path / "one", "zip", classed(src))).read_bytes()
    (tmp_path / "raw.zip").write_bytes(data * 2)
    assert doubts(tmp_path / "raw.zip", out).keys() == {"joined_archive"}


@pytest.mark.skipif(not shutil.which("tar"), reason="needs tar")
def test_links_in_a_tar_give_what_unpacking_gives(tmp_path, src, out):
    soft, hard = tarfile.SYMTYPE, tarfile.LNKTYPE
    members = [
        *[
            ("cat/a.png", 1),
            ("dog/hard.png", hard, "cat/a.png"),
            ("cat/a.png", 2),
            ("dog/soft.png", soft, "../cat/a.png"),
        ],
        *[("eel", soft, "dog"), ("fox/b.png", soft, "../eel/hard.png"), ("gone", soft, "nowhere")],
        *[("cat/up", soft, ".."), ("cat/self.png", soft, "self.png"), ("fox/c.png", soft, "x"), ("fox/c.png", 3)],
    ]
    (tmp_path / "raw.tar").write_bytes(tar_of(*members))
    src.mkdir()
    subprocess.run(["tar", "xf", tmp_path / "raw.tar", "-C", src], check=True)
    ours, theirs = pack(tmp_path / "raw.tar", out, on_error="skip"), pack(src, tmp_path / "tree", on_error="skip")
    assert images(out) == images(tmp_path / "tree") and images(out)["eel/hard.png"] == pixels(1)
    assert ours.skipped == theirs.skipped and [skip.path for skip in ours.skipped] == ["cat/self.png", "gone"]


@pytest.mark.parametrize("as_zip", [False, True])
def test_files_with_no_extension_count_by_content(src, out, tmp_path, as_zip):
    scan = dicom_file(noise(12, 16), "MONOCHROME2", 8)
    files = {"a/IM001": scan, "a/x.IMA": scan, "b/1.2.840.7": scan, "b/photo": encoded(1), "DICOMDIR": scan}
    for name, data in (files | {"a/notes": b"text", "b/photo.png.1": encoded(1)}).items():
        (src / name).parent.mkdir(parents=True, exist_ok=True)
        (src / name).write_bytes(data)
    result = pack(shutil.make_archive(tmp_path / "z", "zip", tmp_path, "raw") if as_zip else src, out)
    assert result.ignored == {"not an image": 3} and images(out).keys() == files.keys() - {"DICOMDIR"}
    assert images(out)["b/1.2.840.7"] == [noise(12, 16).tolist()]


def test_two_files_with_one_name_and_one_stamp(src, out, monkeypatch):
    monkeypatch.setattr("shrinkpack.sources.tree.folder.stamp_of", lambda status: bytes(32))
    pack(draw(src, "cat/1.bmp", "dog/1.bmp"), out)
    assert images(out) == {id: expected(src / id).tolist() for id in ("cat/1.bmp", "dog/1.bmp")}


def test_a_file_that_goes_missing_from_the_account_stops_the_run(src, out, monkeypatch):
    monkeypatch.setattr(Listing, "refuse", lambda *arguments: None)
    (classed(src) / "cat/lost.png").symlink_to("nowhere")
    with pytest.raises(ShrinkpackError, match="does not add up"):
        pack(src, out)


def test_no_exception_from_one_file_ends_a_run(src, out, monkeypatch):
    monkeypatch.setattr("shrinkpack.imaging.convert._to_size", lambda *arguments: 1 / 0)
    draw(classed(src), "cat/odd.png", size=(5, 5))
    (skip,) = pack(src, out, size=(12, 16), on_error="skip").skipped
    assert skip.path == "cat/odd.png" and "ZeroDivisionError" in skip.reason


@pytest.mark.parametrize("line", ["cat/cat0.png", "raw/cat/cat0.png", "./raw/cat/cat0.png", "{src}/cat/cat0.png"])
@pytest.mark.parametrize("end", ["\n", "\0"])
def test_a_list_to_exclude_takes_any_path(src, out, tmp_path, monkeypatch, line, end):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "list.txt").write_text(line.format(src=classed(src)) + end)
    result = pack("raw", out, exclude="list.txt")
    assert (result.samples, result.warnings) == (11, []) and "cat/cat0.png" not in images(out)
    (tmp_path / "list.txt").write_text("other/cat/cat0.png\n")
    assert kinds(pack("raw", out).warnings) == {"unused_pattern"}


@pytest.mark.skipif(os.name == "nt", reason="needs /dev/stdin")
@pytest.mark.parametrize("name", ["/dev/stdin", "-"])
def test_a_piped_list_is_read_and_never_forgotten_in_silence(src, out, name):
    assert run("pack", classed(src), out, "--exclude", name, input="cat/cat0.png\n").returncode == 0
    assert len(images(out)) == 11
    with pytest.raises(UsageError, match="from a pipe"):
        pack(src, out)


def test_an_exclude_that_replaces_the_remembered_one(src, out):
    pack(classed(src), out, exclude="cat0*")
    assert not pack(src, out, exclude=["cat0*", "cat1*"]).warnings
    assert doubts(src, out, exclude="dog0*").keys() == {"exclude_replaced"}
    (warning,) = pack(src, out, exclude="dog0*", force=True).warnings
    assert warning.paths == ("cat/cat0.png", "cat/cat1.png") and "cat0*" in warning.message


def test_findings_hold_any_name_and_stay_text(src, out, tmp_path, capsys):
    classed(src)
    for name in ("a\nb.png", "\x1b[2Jc.png", "#d.png", os.fsdecode(b"\xff.png")):
        (src / "cat" / name).write_bytes(b"broken")
    _run(["scan", str(src), "--findings", str(tmp_path / "bad.txt")])
    shown = capsys.readouterr().out
    assert "\x1b" not in (tmp_path / "bad.txt").read_text() + shown and "\nb.png" not in shown
    assert pack(src, out, exclude=tmp_path / "bad.txt").samples == 12


def test_findings_never_drop_held_out_samples_in_silence(src, out, tmp_path):
    draw(src, "train/a.png", "val/b.png", "test/c.png", "test/d.png")
    for copy in ("train/e.png", "test/copy.png"):
        shutil.copy(src / "test/c.png", src / copy)
    options = {"deep": True, "findings": tmp_path / "bad.txt", "quiet": True}
    assert not shrinkpack.scan(src, **options).warnings
    assert pack(src, out, exclude=tmp_path / "bad.txt").splits == {"train": 1, "val": 1, "test": 3}
    shutil.copy(src / "test/d.png", src / "val/leak.png")
    assert [warning.paths for warning in shrinkpack.scan(src, **options).warnings] == [("val/leak.png",)]


@pytest.mark.parametrize(
    ("files", "named", "samples", "fields"),
    [
        ("train/images/1.png train/labels/1.txt valid/images/2.png valid/labels/2.txt", "YOLO", 2, ["image"]),
        ("JPEGImages/1.png Annotations/1.xml", "VOC", 1, ["image"]),
        ("images/1.png masks/1.png", "masks", 1, ["image", "mask"]),
        ("train/images/1.png train/masks/1.png", "masks", 1, ["image", "mask"]),
        ("a/1.png a/1_mask.png b/2.png b/2_mask.png", "masks", 2, ["image", "mask", "label"]),
    ],
)
def test_a_known_layout_is_named_with_a_command_that_works(src, out, files, named, samples, fields, monkeypatch):
    monkeypatch.setattr(warnings, "showwarning", warnings.showwarning)
    for name in files.split():
        (src / name).parent.mkdir(parents=True, exist_ok=True)
        (src / name).write_bytes(encoded(name) if name.endswith(".png") else b"0")
    (message,) = [message for message in doubts(src, out, boxes="none").values() if "shrinkpack pack" in message]
    assert named in message and _run(shlex.split(message.partition("shrinkpack ")[2])) == 0
    manifest = manifest_of(out)
    assert (manifest["count"], [field["name"] for field in manifest["splits"]["train"]["fields"]]) == (samples, fields)


def test_classes_with_such_names_are_left_alone(src, out):
    assert not pack(draw(src, "mask/1.png", "no_mask/1.png", "no_mask/2_mask.png", "labels/3.png"), out).warnings


def test_a_download_that_nests_a_second_copy(src, out, tmp_path):
    shutil.copytree(classed(src), tmp_path / "copy")
    shutil.move(tmp_path / "copy", src / "animals")
    assert "--exclude 'animals/*'" in doubts(src, out)["nested_copy"]
    result = pack(src, out, exclude="animals/*")
    assert (result.classes, result.samples, result.warnings) == (["cat", "dog"], 12, [])


@pytest.mark.parametrize(
    ("name", "way"),
    [("0.h5", "Dataset"), ("0.zip", "Name those files"), ("0.pkl", "Pickles"), ("t10k-images-idx3-ubyte.gz", "MNIST")],
)
def test_other_data_is_named_with_its_way(src, out, name, way):
    src.mkdir()
    data = pickle.dumps(np.arange(999))
    (src / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    for source in (src, *[src / name] * (name != "0.zip")):
        with pytest.raises(DataError, match=f"{name}.*{way}"):
            pack(source, out)


def test_a_list_may_mix_names_that_are_utf_8_with_others(src, out, tmp_path):
    names = ["cat/é.png", os.fsdecode(b"cat/\xfc.png")]
    draw(classed(src), *names)
    (tmp_path / "bad.txt").write_bytes(os.fsencode("\n".join(names)))
    assert pack(src, out, exclude=tmp_path / "bad.txt").samples == 12
