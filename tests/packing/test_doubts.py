"""No leak, loss or wrong pixel under default settings: the run does the right thing, or stops and lists its doubts."""

import io
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import shrinkpack
from shrinkpack import UsageError
from shrinkpack.findings import FINDINGS, NOTE, RIGHT, STOP, STOP_ONCE, stops
from tests.support import (
    ROOT,
    call,
    classed,
    column,
    doubts,
    draw,
    encoded,
    expected,
    kinds,
    manifest_of,
    pack,
    photos,
    picture,
    read,
)

pytestmark = pytest.mark.usefixtures("inline")

SQUARE = np.pad(np.ones((6, 8), np.uint8), ((3, 3), (4, 4)))


def save(path, image, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **options)


def table(header, *rows):
    Path("t.csv").write_text("\n".join([header, *rows]))
    draw("raw", *(row.split(",")[0] for row in rows))
    return ["--labels", "t.csv"]


def ink(colour=0, mode="RGBA"):
    for at in range(3):
        layers = [np.full_like(SQUARE, colour)] * (len(mode) - 1) + [np.roll(SQUARE, at) * 255]
        save(f"raw/{at}.png", np.dstack(layers))
    return []


def patients():
    return [*table("file,label,patient_id", *(f"{n}.png,c{n % 2},P{n // 4}" for n in range(40))), "--split", "val=0.3"]


def patients_in_records():
    Path("raw").mkdir()
    columns = {"image": [encoded(n) for n in range(8)], "label": [0, 1] * 4, "Patient ID": [1, 1, 2, 2, 3, 3, 4, 4]}
    pq.write_table(pa.table(columns), "raw/train.parquet")
    return ["--split", "val=0.5"]


def one_of_three():
    Path("raw").mkdir()
    pq.write_table(pa.table({"image": [encoded(0)], "label": [0]}), "raw/train-00000-of-00003.parquet")
    return []


def twelve_bits():
    save("raw/a.png", np.arange(192, dtype=np.uint16).reshape(12, 16) * 21)
    return []


def pages():
    save("raw/a.tif", picture(0), save_all=True, append_images=[picture(1), picture(2)])
    return []


def mixed_bands():
    draw("raw", "a.png")
    save("raw/b.tif", picture(0, mode="RGBA"))
    return []


def depth():
    draw("raw", "a.png")
    save("depth/a.png", SQUARE.astype(np.uint16) * 3000)
    return ["--pair", "depth=depth"]


def turned():
    (exif := Image.Exif())[0x0112] = 3
    save("raw/a.jpg", picture(0), exif=exif)
    save("masks/a.png", SQUARE)
    return ["--mask", "masks"]


def masks_beside():
    for name in ("a/1", "b/2"):
        draw("raw", f"{name}.png")
        save(f"raw/{name}_mask.png", SQUARE)
    return []


def copies():
    classed("raw/train", 2)
    shutil.copytree("raw/train/cat", "raw/test/cat")
    return []


def tree(*names, flags=()):
    return lambda: draw("raw", *names) and list(flags)


# Each case builds a source in the current folder, and returns its flags. The text is in the remedy.
CASES = {
    "patient column": (patients, "ungrouped", "--group-by patient_id"),
    "patients in records": (patients_in_records, "ungrouped", "--group-by 'Patient ID'"),
    "patient in two splits": (
        lambda: table("file,label,split,patient", "a.png,x,train,1", "b.png,x,test,1", "c.png,x,test,2"),
        "split_leak",
        "several splits: 1",
    ),
    "group in two splits": (tree("train/p1_a.png", "val/p1_b.png", flags=["--group-from", r"p\d"]), "split_leak", "p1"),
    "copies in train and test": (copies, "many_copies", "2 samples of 4"),
    "one of three parquet": (one_of_three, "missing_files", "1 of the 3"),
    "masks beside images": (masks_beside, "masks_as_images", "--mask"),
    "val images folder": (tree("train/a/1.png", "train/b/2.png", "val/images/3.png"), "foreign_split", "--labels"),
    "val inside train": (tree("train/a/1.png", "train/a/val/2.png", "test/a/3.png"), "hidden_split", "--exclude"),
    "numbered splits": (lambda: table("file,label,partition", "a.png,x,0", "b.png,x,2"), "hidden_split", "partition"),
    "flagged splits": (lambda: table("file,label,is_valid", "a.png,x,False", "b.png,x,True"), "hidden_split", "split"),
    "labels with a bar": (lambda: table("file,label", "a.png,x|y", "b.png,x"), "odd_labels", "--target multilabel"),
    "two label columns": (
        lambda: table("file,label,class", "a.png,x,p", "b.png,y,p"),
        "rival_labels",
        "--label-column",
    ),
    "turned photo mask": (turned, "turned_image", "--mask-orientation"),
    "ink on transparency": (ink, "hidden_ink", "--background"),
    "dark gray ink": (lambda: ink(30, "LA"), "hidden_ink", "--background"),
    "white ink": (lambda: [*ink(255), "--background", "white"], "hidden_ink", "--background"),
    "twelve bits": (twelve_bits, "narrow_range", "--range 0,4095"),
    "tiff pages": (pages, "pages", "several pages"),
    "infrared among gray": (mixed_bands, "false_alpha", "--channels keep"),
    "depth pair": (depth, "deep_pair", "--dtype uint16"),
}


@pytest.mark.parametrize("case", CASES)
def test_pack_stops_scan_foresees_it_and_both_name_a_way_on(case, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    build, kind, remedy = CASES[case]
    flags = build()
    for _ in range(2):  # a stop does not wear off
        stopped = call("pack", "raw", "out", *flags, "--json")
        assert stopped.returncode == 1 and not Path("out/manifest.json").exists()
        assert [doubt["kind"] for doubt in json.loads(stopped.stdout)["doubts"]] == [kind]
        assert remedy in stopped.stderr and f"--allow {kind}" in stopped.stderr

    scanned = call("scan", "raw", *flags)
    assert f"{kind}: " in scanned.stdout and call("scan", "raw", *flags, "--strict").returncode == 1
    assert call(*shlex.split(scanned.stdout.splitlines()[-1])[1:]).returncode == 0

    allowed = call("pack", "raw", "out", *flags, "--allow", kind.replace("_", "-"), "--quiet")
    assert allowed.returncode == 0 and kind not in allowed.stderr
    assert call("pack", "raw", "out", "--size", "16").returncode == 0  # it is remembered


def test_a_stop_lists_every_doubt_and_bad_file_and_leaves_the_pack_whole(src, out):
    pack(classed(src), out)
    before = (out / "manifest.json").read_bytes()
    save(src / "Cat/a.tif", picture(0), save_all=True, append_images=[picture(1)])
    (src / "dog/empty.png").touch()
    with pytest.raises(shrinkpack.DataError) as stopped:
        pack(src, out)
    assert kinds(stopped.value.doubts) == {"label_case", "pages"}
    with pytest.raises(shrinkpack.DataError, match=r"(?s)dog/empty\.png.*pages: "):
        pack(src, out, allow="label_case")
    assert (out / "manifest.json").read_bytes() == before and shrinkpack.verify(out, quiet=True).ok
    assert pack(src, out, allow="label_case,pages", on_error="skip").decoded == 0


def test_allowed_kinds_add_up_but_a_loss_is_allowed_only_once(src, out):
    pack(classed(src, 20), out, allow="pages")
    for path in src.glob("cat/cat1*"):
        path.unlink()
    assert pack(src, out, allow=["nan", "lost_samples"]).recipe["allow"] == ["nan", "pages"]
    for path in src.glob("dog/dog1*"):
        path.unlink()
    assert doubts(src, out).keys() == {"lost_samples"}
    assert not pack(src, out, allow="none", force=True).recipe["allow"]
    with pytest.raises(UsageError, match="Did you mean 'pages'"):
        pack(src, out, allow="page")


def test_datasets_and_arrays_raise_the_same_doubts_as_files(out):
    drawn = np.dstack([SQUARE * 0] * 3 + [SQUARE * 255])
    assert doubts(drawn[None], out, channels=3).keys() == {"hidden_ink"}
    for image, kind in ((drawn, "hidden_ink"), (SQUARE.astype(np.uint16) * 4000, "narrow_range")):
        items = [(Image.fromarray(image), 0)]
        assert doubts({"train": items}, out).keys() == {kind}
    pack({"train": [(Image.fromarray(drawn), 0)]}, out, background="white", channels=1)
    assert np.array_equal(column(out, "image")["train/0"][0], 255 - SQUARE * 255)


def test_shrink_stops_again_at_what_it_has_decoded(src, out):
    save(classed(src) / "cat/a.tif", picture(0), save_all=True, append_images=[picture(1)])
    for _ in range(2):
        assert doubts(src, out, shrinkpack.shrink, size=8).keys() == {"pages"}
    assert shrinkpack.shrink(src, out, size=8, allow="pages", quiet=True).decoded == 1


def test_patients_stay_together_in_folds_and_through_shrink(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    patients()
    pack("raw", "data", labels="t.csv")
    data = shrinkpack.PackDataset("data")
    for folds in data.folds(3):
        trained, held_out = ({int(data.ids[row][:-4]) // 4 for row in rows} for rows in folds)
        assert held_out and trained.isdisjoint(held_out)
    shrinkpack.shrink("raw", "small", size=8, labels="t.csv", quiet=True)
    pack("small", "again", split="val=0.5")
    assert len({(int(id[:-4]) // 4, split) for id, split in column("again", "split").items()}) == 10


def splits_of_pictures(out):
    found = {}
    for sample in read(out).values():
        found.setdefault(bytes(sample["image"]), set()).add(sample["split"])
    return found


@pytest.mark.parametrize(
    "options", [{}, {"stratify": True}, {"size": 4}, {"encode": "png"}, {"group_from": r"(\d)\."}], ids=str
)
def test_copies_stay_in_one_split(src, out, options):
    for path in list(classed(src, 15, size=(16, 16)).glob("*/*")):
        shutil.copy(path, path.with_name(f"copy of {path.stem}{7 * int(path.stem[3:]) // 5}.png"))
    assert pack(src, out, split="val=0.4", **options).samples == 60
    splits = list(splits_of_pictures(out).values())
    assert len(splits) == 30 and {len(each) for each in splits} == {1}
    assert "group_from" in options or set().union(*splits) == {"train", "val"}
    assert not pack(src, out, repair=True).changed and shrinkpack.verify(out, source=src, quiet=True).ok


@pytest.mark.parametrize("options", [{}, {"encode": "png"}, {"size": 4}], ids=str)
def test_a_late_copy_joins_its_original_though_the_private_files_are_lost(src, out, options):
    draw(classed(src, 10), "cat/colour.png", mode="RGB")
    pack(src, out, split="val=0.4", **options)
    for private in out.glob(".shrinkpack.*settled"):
        private.unlink()
    before = column(out, "split")
    for id in before:  # in another format, where rows are what is compared
        suffix = "png" if "size" in options else "bmp"
        Image.open(src / id).save(src / f"{id[:-4]}-again.{suffix}")
    assert pack(src, out).decoded == len(before)
    after = column(out, "split")
    assert all(split == before[re.sub(r"-again\..*", ".png", id)] for id, split in after.items())


def test_copies_stay_together_where_train_is_baked_from_larger_rows(src, out):
    for path in list(classed(src, 8).glob("*/*")):
        shutil.copy(path, path.with_name(f"{path.stem}-again.png"))
    pack(src, out, split="val=0.4", size=8, clean_size=12, augment="RandomCrop(8)")
    splits = column(out, "split")
    assert all(split == splits[id.replace("-again", "")] for id, split in splits.items())
    assert pack(src, out, repair=True).decoded == 0


def test_a_few_copies_of_test_images_are_left_out_of_train_and_counted(src, out):
    classed(src / "train", 20), classed(src / "test", 2, seed=1)
    shutil.copy(src / "test/cat/cat0.png", src / "train/cat/leak.png")
    assert kinds(shrinkpack.scan(src, quiet=True).warnings) == {"train_copies"}
    result = pack(src, out, split="val=0.2")
    assert result.ignored == {"copies of held-out images": 1} and "train/cat/leak.png" not in read(out)
    assert pack(draw(src, "train/cat/new.png"), out).decoded == 1 and shrinkpack.verify(out, source=src, quiet=True).ok
    assert pack(src, out, allow="train_copies").samples == 46


@pytest.mark.parametrize("stratify", [False, True])
def test_an_array_that_loses_its_first_row_moves_nothing(out, tmp_path, stratify):
    rows, labels = np.random.default_rng(0).integers(0, 256, (40, 8, 8), np.uint8), [0, 1] * 20
    pack(rows, out, labels=labels, split="val=0.3", stratify=stratify)
    before = splits_of_pictures(out)
    pack(rows[1:], out, labels=labels[1:])
    assert splits_of_pictures(out).items() <= before.items() and len(read(out)) == 39


def test_a_held_out_image_that_returns_under_another_name_is_held_out_again(src, out, tmp_path):
    pack(classed(src, 20), out, split="val=0.3")
    held_out = [id for id, split in column(out, "split").items() if split == "val"][:4]
    for id in held_out:
        (src / id).rename(tmp_path / Path(id).name)
    pack(src, out)
    for at, id in enumerate(held_out):
        shutil.copy(tmp_path / Path(id).name, src / f"cat/back{at}.png")
    pack(src, out)
    assert {split for id, split in column(out, "split").items() if "back" in id} == {"val"}


def test_only_the_runs_own_options_move_held_out_samples_to_train(src, out, tmp_path):
    pack(classed(src, 20), out, split="val=0.3")
    (tmp_path / "c.toml").write_text("size = 8")
    for forgetting in ({"fresh": True}, {"config": tmp_path / "c.toml"}):
        assert "--split again" in doubts(src, out, **forgetting)["held_out_moved"]
    held_out = {id for id, split in column(out, "split").items() if split == "val"}
    pack(src, out, split_seed=1)
    assert held_out - {id for id, split in column(out, "split").items() if split == "val"}
    assert pack(src, out, split="none").splits == {"train": 40}


@pytest.mark.parametrize("command", [pack, shrinkpack.shrink])
@pytest.mark.parametrize(
    ("gone", "arriving", "kind"),
    [
        ("train/*/*[0-3].png", 0, "lost_samples"),
        ("val/*/*", 0, "lost_split"),
        ("*/eel/*", 0, "lost_class"),
        ("train/[cd]*/*", 40, "lost_samples"),
    ],
)
def test_a_loss_stops_every_command_that_would_remove_output(src, out, command, gone, arriving, kind):
    classed(src / "train", 20), classed(src / "train", 2, ["eel"]), classed(src / "val", 2, seed=1)
    command(src, out, size=16, quiet=True)
    files = list(out.rglob("*.p[nt]*"))
    for path in list(src.glob(gone)):
        path.unlink()
    draw(src, *(f"train/{('cat', 'dog')[at % 2]}/new{at}.png" for at in range(arriving)))
    for _ in range(3):
        assert kind in doubts(src, out, command, size=16)
    assert all(path.exists() for path in files)
    assert command(src, out, size=16, force=True, quiet=True).samples == len(list(src.rglob("*.png")))


@pytest.mark.parametrize("command", [pack, shrinkpack.shrink])
def test_tidying_renaming_and_excluding_are_no_loss(src, out, command):
    command(classed(src, 20), out, size=16, quiet=True)
    for path in list(src.glob("*/*")):  # copied, so that only their pixels tell who they are
        (src / f"{path.parent.name}s").mkdir(exist_ok=True)
        shutil.copy(path, src / f"{path.parent.name}s/x{path.name}")
        path.unlink()
    for at in range(5):
        (src / f"cats/xcat{at}.png").unlink()
    assert command(src, out, size=16, quiet=True).samples == 35
    assert command(src, out, size=16, exclude="xdog1*", quiet=True).samples == 24


def test_a_lost_table_moves_nothing_to_train_and_takes_no_label(src, out):
    rows = [f"part{at % 2}/{at}.png,c{at // 10},{'val' if at % 3 else 'train'}" for at in range(20)]
    draw(src, *(row.split(",")[0] for row in rows))
    (src / "metadata.csv").write_text("\n".join(["file_name,label,split", *rows]))
    pack(src, out)
    (src / "metadata.csv").unlink()
    assert doubts(src, out).keys() == {"held_out_moved", "lost_class"}


def test_lost_files_of_boxes_are_not_taken_for_images_without_objects(src, out):
    (src / "labels").mkdir(parents=True)
    for at in range(20):
        draw(src, f"images/{at}.png")
        (src / f"labels/{at}.txt").write_text("0 .5 .5 .5 .5")
    pack(src, out, boxes="labels")
    for at in range(8):
        (src / f"labels/{at}.txt").unlink()
    assert doubts(src, out).keys() == {"lost_boxes"}


def test_an_export_does_not_remove_most_of_an_earlier_one(src, out, tmp_path):
    pack(classed(src, 10), out)
    shrinkpack.export(out, tmp_path / "files", quiet=True)
    pack(src, out, exclude="*[0-3].png")
    assert doubts(out, tmp_path / "files", shrinkpack.export).keys() == {"lost_samples"}
    assert shrinkpack.export(out, tmp_path / "files", force=True, quiet=True).samples == 12


def test_a_pack_of_a_shrunk_tree_keeps_its_size_when_it_is_given_the_originals(src, out, tmp_path):
    shrinkpack.shrink(classed(src), tmp_path / "small", size=8, quiet=True)
    pack(tmp_path / "small", out)
    (stale,) = shrinkpack.verify(out, source=src, quiet=True).problems
    assert call(*shlex.split(stale.message.partition("shrinkpack ")[2])).returncode == 0
    for id, image in column(out, "image").items():
        assert np.abs(image - expected(src / id, 8).astype(int)).max() <= 1
    assert not pack(src, out).changed and shrinkpack.verify(out, source=src, quiet=True).ok


def test_no_update_changes_a_shape_unasked(src, out, tmp_path):
    pack(classed(src), out)
    assert "1x12x16 to 1x20x20" in doubts(classed(src, size=(20, 20)), out)["new_shape"]
    assert pack(src, out, size=10).samples == 12
    pack(src, tmp_path / "model", size=6)
    pack(src, out, like=tmp_path / "model")
    assert column(out, "image")["cat/cat0.png"].shape == (1, 6, 6)


@pytest.mark.parametrize("options", [{}, {"encode": "png"}, {"size": 20, "fit": "pad", "exact": True}], ids=str)
def test_masks_of_0_and_255_become_0_and_1(src, out, tmp_path, options):
    def masks():
        found = column(out, "mask").items()
        return {id: np.asarray(Image.open(io.BytesIO(m))) if isinstance(m, bytes) else m for id, m in found}

    for at in range(20):  # of which most are blank, as with rare lesions
        draw(src, f"{at}.png")
        save(tmp_path / f"masks/{at}.png", SQUARE * 255 * (at == 13))
    assert kinds(pack(src, out, mask=tmp_path / "masks", **options).warnings) == {"binary_masks"}
    save(tmp_path / "masks/new.png", SQUARE * 255)
    assert pack(draw(src, "new.png"), out).decoded == 1 and shrinkpack.verify(out, source=src, quiet=True).ok
    inner = slice(3, -3) if "size" in options else slice(None)  # padding stays the id that is ignored
    assert {id for id, mask in masks().items() if mask[inner].max() == 1} == {"13.png", "new.png"}
    save(tmp_path / "masks/new.png", SQUARE * 2)
    assert doubts(src, out).keys() == {"mixed_masks"}
    pack(src, out, ignore_index=255)
    assert masks()["13.png"][inner].max() == 255


def test_a_stored_jpeg_loses_its_metadata_and_no_pixel(src, out, tmp_path):
    (exif := Image.Exif())[0x013B] = "Private Owner"
    for name, extra in (("a", {}), ("b", {"progressive": True}), ("c", {"keep_rgb": True})):
        save(src / f"{name}.jpg", picture(name, mode="RGB"), exif=exif, comment="Private note", **extra)
        (src / f"{name}.jpg").write_bytes((src / f"{name}.jpg").read_bytes() + b"Private trailer")
    pack(src, out, encode="jpeg")
    for id, file in column(out, "image").items():
        assert b"Private" not in file and np.array_equal(Image.open(io.BytesIO(file)), Image.open(src / id))


def test_the_sources_path_stays_out_of_the_manifest_and_the_page(out, tmp_path):
    src = classed(tmp_path / "patients of dr x" / "raw")
    pack(src, out)
    shrinkpack.scan(src, html=tmp_path / "page.html", quiet=True)
    for path in (out / "manifest.json", *out.glob("generations/*"), tmp_path / "page.html"):
        assert "dr x" not in path.read_text()
    assert shrinkpack.info(out).source == [str(src)]


def test_a_new_encoded_pack_keeps_shapes_and_an_old_one_its_own_ways(src, out, tmp_path):
    pack(photos(src), out, size=32, encode="png", exact=True)
    wide = Image.open(src / "cat/0.jpg").resize((42, 32), Image.LANCZOS)
    assert np.array_equal(Image.open(io.BytesIO(column(out, "image")["cat/0.jpg"])), wide)
    pack(src, tmp_path / "old", size=32, encode="png", fit="stretch", filter="bilinear")
    (tmp_path / "c.toml").write_text('size = 32\nencode = "png"')
    assert not pack(src, tmp_path / "old", config=tmp_path / "c.toml").changed


def test_scan_ends_with_its_best_advice(src, tmp_path):
    for at, size in enumerate([(400, 300), (300, 400), (500, 280)]):
        save(src / f"{at}.jpg", picture(at, (5, 6)).convert("RGB").resize(size))
    flags = "--size 256 --fit short --channels 1 --filter lanczos --encode jpeg"
    assert shrinkpack.scan(src, quiet=True).command.endswith(flags)
    xrays = draw(tmp_path / "xrays", *(f"{patient:05}_{at:03}.png" for patient in range(6) for at in range(2)))
    assert "--group-from" in shrinkpack.scan(xrays, quiet=True).command


def test_an_edited_flip_idx_makes_a_pack_stale(src, out):
    draw(src, "images/train/a.png")
    (src / "labels/train").mkdir(parents=True)
    (src / "labels/train/a.txt").write_text("0 .5 .5 .5 .5 .4 .4 2 .6 .6 2")
    settings = "train: images/train\nnames: [a]\nkpt_shape: [2, 3]\nflip_idx: "
    (src / "data.yaml").write_text(f"{settings}[0, 1]")
    pack(src, out, boxes="data.yaml")
    assert shrinkpack.verify(out, source=src, quiet=True).ok
    (src / "data.yaml").write_text(f"{settings}[1, 0]")
    assert shrinkpack.verify(out, source=src, quiet=True).stale
    assert pack(src, out).changed and manifest_of(out)["boxes"]["flip_idx"] == [1, 0]


def test_an_edited_category_id_makes_a_pack_stale(src, out):
    def write(id):
        images = [{"id": 1, "file_name": "a.png", "height": 12, "width": 16}]
        boxes = [{"id": 1, "image_id": 1, "category_id": id, "bbox": [1, 1, 5, 5]}]
        document = {"images": images, "annotations": boxes, "categories": [{"id": id, "name": "cat"}]}
        (src / "a.json").write_text(json.dumps(document))

    draw(src, "a.png")
    write(1)
    pack(src, out, boxes="a.json")
    assert shrinkpack.verify(out, source=src, quiet=True).ok
    write(7)
    assert shrinkpack.verify(out, source=src, quiet=True).stale


def test_the_manual_and_the_source_know_the_same_kinds():
    sections = (ROOT / "docs/findings.md").read_text().split("\n## ")[-4:]
    for outcome, section in zip((STOP, STOP_ONCE, RIGHT, NOTE), sections, strict=True):
        found = {kind: each for kind, each in FINDINGS.items() if each.outcome == outcome}
        lines = {kind: f"{each.meaning} {each.remedy}" if stops(kind) else each.meaning for kind, each in found.items()}
        assert dict(re.findall(r"^- `(\w+)`: (.*)$", section, re.M)) == lines

    # The checks of scan and verify's faults are their results, and have their own pages.
    folders = ("sources", "labels", "packing", "safeguards", "exporting", "commands", "workers", "oddities")
    paths = [path for folder in folders for path in (ROOT / "src/shrinkpack" / folder).rglob("*.py")]
    code = "".join(path.read_text() for path in [*paths, *(ROOT / "src/shrinkpack").glob("[!f]*.py")])
    raised = re.findall(r'(?:\.warn|Problem|doubt)\(\s*"(\w+)"|yield "(\w+_masks?|mask_ids)"|"(\w+)": _Oddity', code)
    assert set(map("".join, raised)) <= FINDINGS.keys()
    code += "".join(
        path.read_text() for name in ("scanning", "precomputing") for path in ROOT.glob(f"src/*/{name}/*.py")
    )
    assert not [kind for kind in FINDINGS if f'"{kind}"' not in code]
