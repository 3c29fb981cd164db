"""--boxes: what goes in is what is stored."""

import codecs
import json
import shlex
import shutil

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

import shrinkpack
from shrinkpack import DataError, PackDataset, UsageError
from shrinkpack.cli.app import _run
from tests.boxes.painted import CATEGORY_IDS, CLASSES, as_found, coco, keypoints_of, paint, save, voc, yolo
from tests.support import call, doubts, kinds, manifest_of, pack, read, shards_of

pytestmark = pytest.mark.usefixtures("inline")

NAMES = [f"{number}.png" for number in range(6)]


def stored(out, key=lambda sample: sample["boxes"]):
    """By id: each box's class and corners, read with nothing but json and torch."""
    classes = manifest_of(out)["classes"]
    return {
        id: [(classes[label], x) for label, x in zip(sample["box_labels"], key(sample).round(3).tolist(), strict=True)]
        for id, sample in read(out).items()
    }


def splits(out):
    return {id: sample["split"] for id, sample in read(out).items()}


def as_coco(src):
    truth = {}
    for folder in ("train2017", "val2017"):
        truth |= (own := paint(src, [f"{folder}/{name}" for name in NAMES]))
        save(src / f"annotations/instances_{folder}.json", coco(own))
        save(src / f"annotations/captions_{folder}.json", {"images": []})
    return truth, "annotations/instances_{split}.json"


def as_roboflow_coco(src):
    truth = {}
    for folder in ("train", "valid"):
        truth |= (own := paint(src, [f"{folder}/{name}" for name in NAMES]))
        save(src / folder / "_annotations.coco.json", coco(own))
    return truth, "{split}/_annotations.coco.json"


def as_yolo(src, pattern="images/{}/{}", settings="names: {0: red, 1: green, 2: blue}"):
    truth = paint(src, [pattern.format(split, name) for split in ("train", "val") for name in NAMES])
    for name, (size, found) in truth.items():
        if found:
            save(src / name.replace("images", "labels").replace(".png", ".txt"), yolo(size, found))
    save(src / "data.yaml", settings)
    return truth, "data.yaml"


def as_roboflow_yolo(src):
    settings = "train: ../train/images\nval: ../val/images\nnc: 3\nnames: ['red', 'green', 'blue']"
    return as_yolo(src, "{}/images/{}", settings)[0], "{split}/labels"


def as_voc(src):
    truth = paint(src, [f"JPEGImages/{name}" for name in NAMES])
    for name, (size, found) in truth.items():
        save(src / name.replace("JPEGImages", "Annotations").replace(".png", ".xml"), voc(size, found))
    save(src / "ImageSets/Main/train.txt", "0\n1\n2\n3\n")
    save(src / "ImageSets/Main/val.txt", "4\n5\n")
    return truth, "Annotations"


LAYOUTS = [as_coco, as_roboflow_coco, as_yolo, as_roboflow_yolo, as_voc]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("is_zipped", [False, True])
def test_each_layout_gives_its_boxes_and_splits_and_scan_prints_the_command(src, out, layout, is_zipped, monkeypatch):
    truth, boxes = layout(src)
    source = shutil.make_archive(src, "zip", src) if is_zipped else src
    if is_zipped:  # a folder that holds all the images is taken for the archive's wrapping
        truth = {id.removeprefix("images/").removeprefix("JPEGImages/"): each for id, each in truth.items()}
    result = pack(source, out, boxes=boxes, encode="png")
    assert stored(out) == as_found(truth) and kinds(result.warnings) == {"no_objects"}
    held_out = {id for id in truth if "val" in id or (layout is as_voc and id[-5] in "45")}
    assert {id for id, split in splits(out).items() if split == "val"} == held_out
    flags = stored(out, lambda sample: sample["box_ignored"].astype(int))
    assert all(
        flag == (name == "blue" and "yolo" not in layout.__name__) for own in flags.values() for name, flag in own
    )
    assert manifest_of(out)["format_version"] == 3 and shrinkpack.verify(out, source=source, quiet=True).ok

    monkeypatch.chdir(shutil.rmtree(out) or out.parent)
    assert _run([*shlex.split(shrinkpack.scan(source, quiet=True).command)[1:], "--quiet"]) == 0
    assert stored(out) == as_found(truth)


def test_a_new_pack_finds_the_boxes_and_an_old_one_says_how_to_get_them(src, out, tmp_path):
    truth, _ = as_coco(src)
    assert "found_boxes" in kinds(pack(src, out, encode="png").warnings) and stored(out) == as_found(truth)
    assert not pack(src, out).changed
    pack(src, tmp_path / "old", size=8, boxes="none", allow="not_classes")
    message = doubts(src, tmp_path / "old", allow="none")["not_classes"]
    assert "COCO layout" in message and "instances_{split}.json" in message


@pytest.mark.parametrize(
    "options",
    [
        {"size": 64},
        {"size": "50x70", "fit": "crop"},
        {"size": 75, "fit": "pad"},
        {"size": 60, "fit": "short", "encode": "jpeg"},
        {"size": 70, "fit": "long", "encode": "png"},
    ],
)
def test_boxes_lie_on_their_pixels_with_every_fit_and_in_a_pack_of_a_pack(src, out, tmp_path, options):
    truth = paint(src, NAMES)
    pack(src, out, boxes=save(tmp_path / "a.json", coco(truth)), **options)
    pack(out, tmp_path / "again", size=48, fit="pad")
    for each in (out, tmp_path / "again"):
        data = PackDataset(each)
        for (image, boxes, labels, _), id in zip(data, data.ids, strict=True):
            for box, label in zip(boxes, labels, strict=True):
                rows, columns = torch.where((image[label] > 110) & (image.sum(0) < 400))
                found = torch.tensor([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
                assert (found - box).abs().max() < 1.3
                back = box.view(2, 2) @ torch.from_numpy(read(each)[id]["to_source"][:2, :2].T)
                back += torch.from_numpy(read(each)[id]["to_source"][:2, 2])
                assert "crop" in options.values() or back.flatten().round().tolist() == dict(truth[id][1])[label.item()]


def test_the_files_own_ids_can_be_had_back(src, out, tmp_path):
    pack(src, out, boxes=save(tmp_path / "a.json", coco(paint(src, NAMES), keypoints=True)), size=32)
    data = PackDataset(out)
    assert (data.classes, data.category_ids) == (list(CLASSES), list(CATEGORY_IDS))
    assert data.columns["image_id"].tolist() == [700 + int(id[0]) for id in data.ids]
    assert data.keypoint_names == ["left_corner", "right_corner"] and manifest_of(out)["boxes"]["flip_idx"] == [1, 0]
    counts = np.bincount(np.concatenate([sample["box_labels"] for sample in read(out).values()]))
    assert list(shrinkpack.info(out).splits["train"]["classes"].values()) == counts.tolist()


@pytest.mark.parametrize("append", [False, True])
def test_an_edited_annotation_reads_no_image(src, out, tmp_path, append, small_shards, monkeypatch):
    truth, boxes = as_yolo(src)
    pack(src, out, boxes=boxes, encode="png", append=append)
    assert not pack(src, out).changed
    save(src / "labels/train/0.txt", "1 0.5 0.5 0.25 0.5\n")
    assert shrinkpack.verify(out, source=src, quiet=True).stale
    with monkeypatch.context() as patch:
        patch.setattr("shrinkpack.workers.jobs.probe", None)
        result = pack(src, out)
    assert (result.decoded, result.shards_written) == (0, 1) and "1 relabelled" in result.reasons[0]
    assert stored(out) == as_found(truth) | {"images/train/0.png": [("green", [48, 24, 80, 72])]}
    pack(src, tmp_path / "fresh", boxes=boxes, encode="png")
    assert shards_of(out) == shards_of(tmp_path / "fresh")


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("frame", ["upright", "stored"])
def test_boxes_of_a_turned_photo_follow_the_option_unless_the_size_settles_it(src, out, orientation, frame):
    """The boxes are drawn on the upright picture or on the stored one, and must end up on their pixels."""
    (size, found), exif = paint(src, ["1.png"])["1.png"], Image.Exif()
    exif[0x0112] = orientation
    Image.open(src / "1.png").save(src / "1.png", exif=exif)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(src / "1.png")))
    expected = [(label, list(Image.fromarray(upright[..., label]).getbbox())) for label, _ in found]
    drawn = (size, found) if frame == "stored" else (upright.shape[:2], expected)
    save(src / "voc/1.xml", voc(*drawn)), save(src / "yolo/1.txt", yolo(*drawn))
    for boxes, is_settled in (("voc", orientation > 4), ("yolo", False)):
        options = {"boxes": boxes, "classes": CLASSES, "fresh": True}
        assert ("turned_image" in kinds(pack(src, out, allow="turned_image", **options).warnings)) != is_settled
        result = pack(src, out, mask_orientation=None if is_settled else frame, **options)
        assert stored(out)["1.png"] == [(CLASSES[label], corners) for label, corners in expected] and not result.decoded


def test_yolo_edges_polygons_and_poses(src, out):
    paint(src, ["1.png", "2.png"], [(100, 200)])
    save(src / "labels/1.txt", "0 0.0499995 0.5 0.1 0.2\n\n1.0 0.5 0.5 0 0.2\n2 0.5 0.5 0.6 0.4 0.3 0.7 0.45 0.2\n")
    save(src / "labels/2.txt", "")
    result = pack(src, out, boxes="labels")
    assert stored(out) == {"1.png": [("0", [0, 40, 20, 60]), ("2", [60, 20, 120, 70])], "2.png": []}
    assert kinds(result.warnings) == {"empty_boxes", "no_objects"}

    save(src / "labels/1.txt", "0 0.5 0.5 0.5 0.5 0.3 0.4 2 0.7 0.6 0\n")
    with pytest.raises(
        DataError, match=r"line 1 of labels/1\.txt has 10 coordinates, and a box with its kpt_shape has 8"
    ):
        pack(src, out, boxes=save(src / "pose.yaml", "names: [no]\nkpt_shape: [2, 2]"), fresh=True)
    pack(src, out, boxes=save(src / "pose.yaml", "names: [no]\nkpt_shape: [2, 3]\nflip_idx: [1, 0]"), fresh=True)
    assert read(out)["1.png"]["keypoints"].tolist() == [[[60, 40, 2], [0, 0, 0]]]
    assert (manifest_of(out)["classes"], manifest_of(out)["boxes"]["flip_idx"]) == (["no"], [1, 0])


@pytest.mark.parametrize("layout", [as_coco, as_yolo, as_voc])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them_read_the_same(src, out, layout, encoding):
    truth, boxes = layout(src)
    for path in (path for path in src.rglob("*.*") if path.suffix != ".png"):
        path.write_bytes(codecs.encode(path.read_text().replace("\n", "\r\n"), encoding))
    pack(src, out, boxes=boxes, encode="png")
    assert stored(out) == as_found(truth)


def test_all_bad_annotations_are_listed_and_follow_on_error(src, out, tmp_path):
    document = coco(truth := paint(src, [f"{number}.png" for number in range(1, 9)]))
    first = {entry["image_id"] - 699: entry for entry in reversed(document["annotations"])}
    first[1]["bbox"], first[2]["bbox"], first[3]["bbox"] = [500, 5, 20, 20], [30, 30, -9, 9], [1, 2, float("nan"), 4]
    first[4]["category_id"], first[5]["bbox"] = 3, [1, 2, 3]
    document["images"][5]["width"] += 1
    document["images"][6] |= {"height": 0, "width": 0}
    document["images"].append({"id": 1, "file_name": "gone.png"})
    document["annotations"].append(first[8] | {"image_id": 2})
    causes = {
        "1.png": "box 1 in a.json (corners 500, 5, 520, 25) lies mostly outside the image",
        "2.png": "ends before it begins",
        "3.png": "not finite",
        "4.png": "category_id 3, which is not among the categories",
        "5.png": "no bbox of four numbers",
        "6.png": "a.json says that it is 120x91, but it is 120x90",
        "gone.png": "a.json lists it, but it is not in the source",
        "image 2": "no such image",
    }
    with pytest.raises(DataError) as error:
        pack(src, out, boxes=save(tmp_path / "a.json", document), encode="png")
    scanned = shrinkpack.scan(src, boxes=tmp_path / "a.json", quiet=True)
    result = pack(src, out, boxes=tmp_path / "a.json", encode="png", on_error="skip")
    for skipped in (result.skipped, scanned.unreadable):
        assert [path for path, _ in skipped] == list(causes)
        assert all(causes[path] in reason and reason in str(error.value) for path, reason in skipped)
    assert stored(out) == {id: as_found(truth)[id] for id in ("7.png", "8.png")}


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({"labels/1.txt": "0 .5 .5 .1 .1"}, {"boxes": "labels"}, "5 of 6 images have no file here.*wrong path"),
        ({"labels/a.csv": ""}, {"boxes": "labels"}, "no YOLO .txt files or Pascal VOC .xml files"),
        ({"a.json": "{"}, {"boxes": "a.json"}, "a.json: this is not valid JSON"),
        ({"a.json": []}, {"boxes": "a.json"}, "not a COCO file"),
        ({"a.json": {"images": [{"id": 1}]}}, {"boxes": "a.json"}, "lacks 'file_name'"),
        ({"a.json": {"images": [], "annotations": [{"caption": ""}]}}, {"boxes": "a.json"}, "none .* has a 'bbox'"),
        ({"a.json": {"images": [{"id": 1, "file_name": "x.jpg"}]}}, {"boxes": "a.json"}, "names no image of the"),
        ({"a.yaml": "names: 3"}, {"boxes": "a.yaml"}, "not a YOLO data.yaml"),
        ({"x/1.txt": "", "y/1.txt": "", "a.yaml": "nc: 1"}, {"boxes": "a.yaml"}, "1.png has two files"),
        ({}, {"boxes": "a.json", "label_from": "(.)"}, "an image has no label of its own"),
    ],
)
def test_a_wrong_path_or_file_is_named(src, out, files, options, message):
    paint(src, NAMES)
    for name, content in files.items():
        save(src / name, content)
    with pytest.raises((DataError, UsageError), match=message):
        pack(src, out, size=8, **options)


def test_boxes_are_neither_baked_nor_laid_on_shrunk_images(src, out, tmp_path):
    boxes = save(tmp_path / "a.json", coco(paint(src, NAMES)))
    with pytest.raises(UsageError, match="cannot be baked"):
        pack(src, out, boxes=boxes, size=16, augment="RandomHorizontalFlip()")
    shrinkpack.shrink(src, tmp_path / "small", size=16, quiet=True, workers=1)
    with pytest.raises(UsageError, match="Name the originals"):
        pack(tmp_path / "small", out, boxes=boxes)


def test_a_held_out_split_without_annotations_has_no_boxes(src, out):
    truth, boxes = as_coco(src)
    paint(src, ["test2017/1.png"])
    assert "no_boxes" in kinds(pack(src, out, boxes=boxes, size=16).warnings)
    assert list(PackDataset(out, "test").fields) == ["image"] and len(PackDataset(out, ["train", "val"])) == len(truth)


def test_several_sources_and_flat_images_take_their_splits_from_the_files(src, out, tmp_path):
    truth, boxes = as_coco(src)
    pack([src / "train2017", src / "val2017"], out, boxes=src / boxes, encode="png")
    assert stored(out) == as_found(truth)
    flat = paint(tmp_path / "flat", NAMES)
    for split, names in (("train", NAMES[:4]), ("test", NAMES[4:])):
        save(tmp_path / f"{split}.json", coco({name: flat[name] for name in names}))
    pack(tmp_path / "flat", tmp_path / "other", boxes=tmp_path / "{split}.json", size=8)
    assert splits(tmp_path / "other") == dict(zip(NAMES, ["train"] * 4 + ["test"] * 2, strict=True))


def test_ls_gives_the_class_of_each_box(src, out, tmp_path):
    truth = paint(src, NAMES)
    pack(src, out, boxes=save(tmp_path / "a.json", coco(truth)), encode="jpeg")
    lines = [line.split("\t") for line in call("ls", out).stdout.splitlines()]
    wanted = {name: "|".join(CLASSES[label] for label, _ in found) for name, (_, found) in truth.items()}
    assert {line[0]: line[2] for line in lines} == wanted and "|" in max(wanted.values(), key=len)


@pytest.mark.parametrize("options", [{"encode": "jpeg"}, {"size": 50, "fit": "pad"}])
def test_an_export_is_a_coco_set_that_packs_again(src, out, tmp_path, options):
    truth = paint(src, NAMES)
    pack(src, out, boxes=save(tmp_path / "a.json", coco(truth, keypoints=True)), split="val=0.4", **options)
    shrinkpack.export(out, tmp_path / "images", quiet=True)
    pack(tmp_path / "images", again := tmp_path / "again")
    for ours, theirs in zip(read(out).values(), read(again).values(), strict=True):
        assert all(np.array_equal(ours[name], theirs[name]) for name in ours.keys() - {"to_source"})
    assert manifest_of(out)["boxes"] == manifest_of(again)["boxes"]
    if "encode" in options:
        written = json.loads((tmp_path / "images/annotations.json").read_text())["annotations"]
        keys = "image_id", "category_id", "bbox", "iscrowd", "keypoints"
        assert [[e[key] for key in keys] for e in written] == [
            [e[key] for key in keys] for e in coco(truth, keypoints=True)["annotations"]
        ]


def test_preview_draws_boxes_and_keypoints_also_after_augmenting(src, out, tmp_path):
    truth = paint(src, ["1.png"], [(100, 120)])
    Image.new("RGB", (120, 100)).save(src / "1.png")
    pack(src, out, boxes=save(tmp_path / "a.json", coco(truth, keypoints=True)))
    shrinkpack.preview(out, tmp_path / "sheet.png", augment="RandomHorizontalFlip(1)")
    sheet = np.asarray(Image.open(tmp_path / "sheet.png"))[10:110]
    for tile in (sheet[:, 10:130], sheet[:, 132:252][:, ::-1]):
        for _, corners in truth["1.png"][1]:
            left, _, right, bottom = corners
            assert tile[bottom - 1, left:right].any(1).all() and not tile[bottom, left:right].any()
            assert all(tile[y, x - 1 : x + 1].max() > 240 for x, y, _ in keypoints_of(corners))


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("boxes", 1000, "outside its image"),
        ("box_labels", 3, "there are 3 classes"),
        ("boxes_offsets", 1, "rise from 0"),
    ],
)
def test_verify_checks_the_boxes(src, out, tmp_path, monkeypatch, name, change, cause):
    pack(src, out, boxes=save(tmp_path / "a.json", coco(paint(src, NAMES))), size=32)
    load = torch.load
    monkeypatch.setattr(torch, "load", lambda *a, **k: (x := load(*a, **k)) | {name: x[name] + change})
    (problem,) = shrinkpack.verify(out).problems
    assert cause in problem.message


def test_a_split_whose_images_all_show_nothing_is_stored(src, out, tmp_path):
    pack(src, out, boxes=save(tmp_path / "a.json", coco(paint(src, ["0.png"]), keypoints=True)))
    ((_, boxes, _, _, keypoints),) = shrinkpack.Loader(out, augment="RandomRotation(9), MixUp(), Mosaic(20)")
    assert (boxes.shape, keypoints.shape) == ((1, 0, 4), (1, 0, 2, 3)) and shrinkpack.verify(out).ok


def test_preview_prefers_samples_with_boxes(src, out, tmp_path):
    truth = paint(src, [*(f"{folder}/0.png" for folder in "abcdefgh"), "a/1.png"], [(100, 120)])
    for name, (size, found) in truth.items():
        save(src / name.replace(".png", ".txt"), yolo(size, found))
    pack(src, out, boxes=src)
    shrinkpack.preview(out, tmp_path / "sheet.png", count=1)
    shrinkpack.preview(out, tmp_path / "expected.png", ids=["a/1.png"])
    assert Image.open(tmp_path / "sheet.png").tobytes() == Image.open(tmp_path / "expected.png").tobytes()


def test_a_newcomers_slips_are_named(src, out, tmp_path, inline):
    paint(src, ["1.png"])
    save(src / "labels/1.txt", "0 120 130 50 60")
    settings = save(src / "data.yaml", "names: [red]")
    assert "from 0 to 1" in call("pack", src, out, "--boxes", settings).stderr
    assert "as --boxes" in call("pack", settings, out).stderr
    assert "{split}" in call("pack", src, out, "--boxes", "train.json", "--boxes", "val.json").stderr


def test_the_advice_to_start_anew_keeps_the_recipe(src, out, inline):
    paint(src, ["1.png"])
    save(src / "labels/1.txt", "0 0.5 0.5 0.2 0.2")
    pack(src, out, boxes=save(src / "data.yaml", "names: [person]"), size=32)
    save(src / "data.yaml", "names: [human]")
    advice = shlex.split(call("pack", src, out).stderr.partition(", pass ")[2])
    assert call("pack", src, out, *advice).returncode == 0
    data = PackDataset(out)
    assert (data.classes, data[0][0].shape, len(data[0][1])) == (["human"], (3, 32, 32), 1)
