import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import shrinkpack
from shrinkpack.errors import StorageError, UsageError
from tests.scanning.scenes import encoded, found, scan, scene, write_tree


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def clean_files(mode="RGB"):
    folders = ["train/cat"] * 4 + ["train/dog"] * 3 + ["test/cat"]
    return {f"{folder}/{seed}.png": encoded(scene(seed, (120, 100), mode)) for seed, folder in enumerate(folders)}


def flawed_files():
    files = clean_files()
    return files | {
        "train/cat/cut.png": encoded(scene(20, (120, 100)))[:500],
        "train/cat/empty.jpg": b"",
        "train/cat/blank.png": encoded(Image.new("RGB", (120, 100))),
        "train/dog/copy.png": files["train/cat/0.png"],
        "train/cat/leak.jpg": encoded(scene(7, (100, 100)), "JPEG"),
        "train/cat/night.png": encoded(scene(21, (120, 100)).point(lambda level: level // 10)),
    }


def test_a_plain_scan_describes_the_source(inline):
    files = clean_files()
    write_tree("my pets", files | {"notes.txt": b"", ".DS_Store": b""})
    result = scan("my pets", size="32x48", strict=True)
    report = json.loads(json.dumps(result.to_json()))
    assert report | {
        "ok": True,
        "samples": 8,
        "classes": {"cat": 5, "dog": 3},
        "splits": {"train": 7, "test": 1},
        "class_splits": {"cat": {"train": 4, "test": 1}, "dog": {"train": 3}},
        "sizes": {"100x120": 8},
        "modes": {"8-bit RGB": 8},
        "problems": [],
        "source_bytes": sum(map(len, files.values())),
        "packed_bytes": 8 * (3 * 32 * 48 + 8),
        "command": "shrinkpack pack 'my pets' data --size 32x48",
    } == report  # fmt: skip
    assert sum(result.ignored.values()) == 2


def test_a_plain_scan_reads_only_headers():
    result = scan(write_tree("raw", flawed_files()))
    assert found(result.problems) == [("unreadable", ("train/cat/empty.jpg",))]
    assert result.ok
    assert result.command == "shrinkpack pack raw data --size 100 --on-error skip"


def test_a_deep_scan_finds_the_flaws_wherever_the_files_are():
    write_tree("raw", flawed_files())
    result = scan("raw", deep=True, strict=True)
    assert not result.ok
    assert found(result.problems) == [
        ("unreadable", ("train/cat/cut.png",)),
        ("unreadable", ("train/cat/empty.jpg",)),
        ("split_leak", ("test/cat/7.png", "train/cat/leak.jpg")),
        ("label_conflict", ("train/cat/0.png", "train/dog/copy.png")),
        ("duplicate", ("train/cat/0.png", "train/dog/copy.png")),
        ("near_duplicate", ("test/cat/7.png", "train/cat/leak.jpg")),
        ("blank", ("train/cat/blank.png",)),
        ("dark", ("train/cat/night.png",)),
    ]
    assert scan(shutil.make_archive("raw", "gztar", "raw"), deep=True, workers=2).problems == result.problems


def test_excluding_the_findings_leaves_one_of_each(inline):
    files = flawed_files()
    odd = [
        "train/cat/ [a copy] é.png",
        "train/cat/" + os.fsdecode(b"caf\xe9.png" if sys.platform == "linux" else b"e.png"),
    ]
    write_tree("raw", files | dict.fromkeys(odd, files["train/cat/1.png"]))
    assert "--exclude out/bad.txt" in scan("raw", deep=True, findings="out/bad.txt").command
    result = scan("raw", deep=True, exclude="out/bad.txt")
    assert result.samples == len(clean_files()) + 1
    assert found(result.problems) == [("dark", ("train/cat/night.png",))]


def test_a_name_like_a_comment_is_excluded(inline):
    write_tree("raw", {"#1.png": b"", "a.png": encoded(scene(0))})
    scan("raw", findings="bad.txt")
    assert scan("raw", exclude="bad.txt").problems == []


def test_leaks_follow_the_split_and_the_groups(inline):
    write_tree("raw", {f"cat/{at}.png": encoded(scene(0)) for at in range(12)})
    assert "split_leak" not in dict(found(scan("raw", deep=True, split="val=0.5").problems))  # pack keeps them together
    write_tree("wards", {"train/a/p1_0.png": encoded(scene(0)), "val/a/p1_1.png": encoded(scene(1))})
    result = scan("wards", group_from=r"(p\d)_")
    assert found(result.doubts) == [("split_leak", ("train/a/p1_0.png", "val/a/p1_1.png"))]
    assert shlex.split(result.command)[-4:] == ["--group-from", r"(p\d)_", "--allow", "split_leak"]


def test_gray_in_colour_files(inline):
    write_tree("raw", clean_files("L") | {"train/dog/rgb.png": encoded(scene(9, (120, 100), "L").convert("RGB"))})
    result = scan("raw", deep=True)
    assert found(result.problems) == [("gray_in_colour", ("train/dog/rgb.png",))]
    assert (result.command, result.packed_shape) == ("shrinkpack pack raw data --channels 1", (1, 100, 120))


@pytest.mark.parametrize("deep", [False, True])
def test_partners_are_checked_and_counted(deep, inline):
    write_tree("raw", {f"{at}.png": encoded(scene(at)) for at in range(3)})
    write_tree("depth", {f"{at}.png": encoded(scene(at, mode="L")) for at in range(3)})
    write_tree("masks", {f"{at}.png": encoded(Image.new("L", (128, 128 - at // 2))) for at in range(3)})
    result = scan("raw", mask="masks", pair="depth=depth", size=16, deep=deep)
    assert result.unreadable == [("2.png", "its mask 2.png: it is 127x128, but the image is 128x128")]
    assert result.packed_bytes == 2 * (3 + 1 + 1) * 16 * 16


@pytest.mark.parametrize("shape", [(3, 40, 40), (5, 40, 40), (7,)])
@pytest.mark.parametrize("dtype", ["uint8", "int64", "float32"])
def test_arrays(shape, dtype, inline):
    rows = np.random.default_rng(0).integers(0, 200, (6, *shape)).astype(dtype)
    rows[5] = rows[2]
    result = scan(rows, labels=np.arange(6) % 3, deep=True, html="page.html")
    assert found(result.problems) == [("duplicate", ("2", "5"))]
    assert result.packed_bytes == rows.nbytes + 6 * 8
    assert result.command == "shrinkpack pack SRC data"
    assert scan(rows).packed_bytes == rows.nbytes


@pytest.mark.filterwarnings("ignore::shrinkpack.ShrinkpackWarning")
@pytest.mark.parametrize(
    "options",
    [
        {"dtype": "float32", "size": 64},
        {"size": 64, "augment": "RandomCrop(48)", "copies": 2},
        {"size": 48, "clean_size": 80, "augment": "RandomRotation(5)", "copies": 3},
        {"augment": "RandomCrop(64)", "copies": 3},
    ],
)
def test_the_forecast_is_what_a_pack_takes(options, inline):
    write_tree("raw", clean_files())
    shrinkpack.pack("raw", "data", workers=1, quiet=True, **options)
    files = [path.stat().st_size for path in Path("data/shards").glob("*.pt")]
    assert 0 < sum(files) - scan("raw", **options).packed_bytes < 2_500 * len(files)


def test_nothing_readable(inline):
    result = scan(write_tree("raw", {"cat/a.png": b"<html>"}), deep=True, html="page.html", findings="bad.txt")
    assert (result.samples, result.packed_shape, len(result.problems)) == (0, None, 1)


def test_outputs_are_checked_first():
    write_tree(".", {"labels.csv": b"file,label\n"})
    for options in [{"findings": "labels.csv"}, {"html": "."}, {"html": "a", "findings": "a"}, {"html": "raw/a.png"}]:
        with pytest.raises(UsageError, match=r"--html|--findings"):
            scan("raw", labels="labels.csv", **options)
    with pytest.raises(StorageError, match="not a folder"):
        scan("raw", html="labels.csv/page.html")


def test_a_scan_imports_no_torch():
    write_tree("raw", clean_files())
    program = (
        "import sys; from tests.scanning.scenes import scan; import shrinkpack.scanning.page\n"
        "scan('raw', deep=True, html='a.html', size=8); sys.exit('torch' in sys.modules)"
    )
    subprocess.run(
        [sys.executable, "-c", program], check=True, env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    )


def test_the_real_x_rays_have_no_copies(samples):
    result = scan(samples / "xray" / "images", deep=True, size=32, workers=2)
    assert result.samples == 243
    assert not {"unreadable", "duplicate", "near_duplicate", "blank"} & dict(found(result.problems)).keys()
