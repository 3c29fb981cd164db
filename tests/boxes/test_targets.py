"""Batches for other libraries, and COCO's ground truth, agree with those libraries and with what was painted."""

import contextlib
import io
import json

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.ops import box_convert

from shrinkpack import Loader, PackDataset, UsageError
from tests.boxes.painted import CLASSES, coco, keypoints_of, paint, save, voc, yolo
from tests.support import pack, photos

NAMES = [f"{number}.png" for number in range(8)]
FILLED = 0.6  # Each object's outline is said to hold this share of its box.


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("targets")


@pytest.fixture(scope="module")
def truth(root):
    return paint(root / "raw/val", NAMES)


@pytest.fixture(scope="module")
def document(truth):
    document = coco(truth, keypoints=True)
    for entry in document["annotations"]:
        entry["area"] = FILLED * entry["bbox"][2] * entry["bbox"][3]
    return document


@pytest.fixture(scope="module")
def data(root, document):
    """Return an encoded pack whose train and val are both the painted set."""
    paint(root / "raw/train", NAMES)
    for split in ("train", "val"):
        save(root / f"{split}.json", document)
    pack(root / "raw", root / "pack", boxes=root / "{split}.json", encode="png", allow=["train_copies"])
    return root / "pack"


def objects(truth, loader, index, *, crowds=False):
    _, found = truth[loader.dataset.ids[index].partition("/")[2]]
    return [(label, corners) for label, corners in found if crowds or label != 2]


def score(ground_truth, results):
    with contextlib.redirect_stdout(io.StringIO()):
        real = COCO()
        real.dataset = json.loads(json.dumps(ground_truth))
        real.createIndex()
        scores = COCOeval(real, real.loadRes(results), "bbox")
        scores.evaluate(), scores.accumulate(), scores.summarize()
    return scores.stats[0]


def true_boxes_as_results(loader):
    results = []
    for target in (target for _, targets in loader for target in targets):
        matrix = target["to_source"]
        points = target["boxes"].view(-1, 2, 2) @ matrix[:2, :2].T + matrix[:2, 2]
        boxes = box_convert(torch.cat(points.aminmax(dim=1), 1), "xyxy", "xywh")
        for box, label in zip(boxes.tolist(), target["labels"].tolist(), strict=True):
            category = loader.dataset.category_ids[label - 1]
            results.append({"image_id": int(target["image_id"]), "category_id": category, "bbox": box, "score": 1})
    return results


@pytest.mark.parametrize("split", ["train", "val"])
def test_torchvision_gets_crowds_only_outside_train_and_the_stated_areas(data, truth, split):
    loader = Loader(data, split, 3, augment="Resize((48, 32))", targets="torchvision")
    for target in (target for _, targets in loader for target in targets):
        found = objects(truth, loader, target["index"], crowds=split == "val")
        assert target["labels"].tolist() == [label + 1 for label, _ in found]
        assert target["iscrowd"].tolist() == [label == 2 for label, _ in found]
        torch.testing.assert_close(target["area"], FILLED * box_convert(target["boxes"], "xyxy", "xywh")[:, 2:].prod(1))


def test_an_area_stays_under_a_rotation_and_shrinks_with_a_crop(data):
    def first(augment):
        return next(iter(Loader(data, "val", 8, augment=f"Letterbox(128), {augment}", targets="torchvision")))[1]

    whole, turned, cropped = first("Pad(50)"), first("Pad(50), RandomRotation((30, 30))"), first("CenterCrop(70)")
    torch.testing.assert_close(*(torch.cat([target["area"] for target in each]) for each in (whole, turned)))
    for target in cropped:
        torch.testing.assert_close(target["area"], FILLED * box_convert(target["boxes"], "xyxy", "xywh")[:, 2:].prod(1))


def test_ultralytics_gets_the_lines_of_yolo_files(data, truth):
    loader = Loader(data, "val", 8, augment="Resize((64, 96))", targets="ultralytics", fields=["index"])
    (batch,) = loader
    assert list(batch) == ["img", "batch_idx", "cls", "bboxes", "keypoints", "index"]
    assert batch["img"].shape == (8, 3, 64, 96) and batch["cls"].shape == (len(batch["batch_idx"]), 1)
    for at, index in enumerate(batch["index"]):
        found, is_own = objects(truth, loader, index), batch["batch_idx"] == at
        height, width = loader.dataset.sizes[index].tolist()
        lines = np.array(yolo((height, width), found).split(), float).reshape(-1, 5)
        np.testing.assert_allclose(torch.cat([batch["cls"], batch["bboxes"]], 1)[is_own], lines, atol=1e-6)
        points = np.reshape([keypoints_of(corners) for _, corners in found], (-1, 2, 3)) / [width, height, 1]
        np.testing.assert_allclose(batch["keypoints"][is_own], points, atol=1e-6)


@pytest.mark.parametrize(
    ("size", "augment"),
    [
        ({"height": 48, "width": 64}, "Resize((48, 64))"),
        ({"shortest_edge": 60, "longest_edge": 200}, "Resize(60, max_size=200)"),
    ],
)
def test_transformers_gets_what_detrs_processor_gives(root, data, document, size, augment):
    from transformers import DetrImageProcessor

    processor = DetrImageProcessor(size=size)
    normalize = processor.image_mean, processor.image_std
    loader = Loader(data, "val", 8, augment=augment, normalize=normalize, targets="transformers")
    (batch,) = loader
    assert list(batch) == ["pixel_values", "pixel_mask", "labels"]
    for at, ours in enumerate(batch["labels"]):
        id = int(ours["image_id"])
        entries = [entry for entry in document["annotations"] if entry["image_id"] == id]
        entries = [
            entry | {"category_id": loader.dataset.category_ids.index(entry["category_id"])} for entry in entries
        ]
        image = Image.open(root / f"raw/val/{id - 700}.png")
        theirs = processor(image, annotations={"image_id": id, "annotations": entries}, return_tensors="pt")
        for name in ("class_labels", "boxes", "area", "iscrowd", "image_id", "size", "orig_size"):
            torch.testing.assert_close(ours[name], theirs["labels"][0][name])
        height, width = ours["size"]
        is_own = batch["pixel_mask"][at] == 1
        assert is_own[:height, :width].all() and is_own.sum() == height * width
        assert not batch["pixel_values"][at][:, ~is_own].any()
        pixels = batch["pixel_values"][at, :, :height, :width]
        torch.testing.assert_close(pixels, theirs["pixel_values"][0], atol=0.02, rtol=0)


@pytest.mark.parametrize("before", ["", "RandomHorizontalFlip(0), ColorJitter()"])
@pytest.mark.parametrize("model", ["Detr", "RTDetr"])
def test_a_processors_padding_is_not_in_the_pixel_mask(root, data, document, model, before):
    import transformers

    sizes = {"size": {"max_height": 48, "max_width": 56}, "pad_size": {"height": 52, "width": 64}}
    processor = getattr(transformers, f"{model}ImageProcessor")(**sizes, do_pad=True)
    (batch,) = Loader(data, "val", 8, augment=[before, processor], targets="transformers", workers=0)
    for pixels, mask, ours in zip(*batch.values(), strict=True):
        id = int(ours["image_id"])
        annotations = {"image_id": id, "annotations": [e for e in document["annotations"] if e["image_id"] == id]}
        theirs = processor(Image.open(root / f"raw/val/{id - 700}.png"), annotations=annotations, return_tensors="pt")
        assert torch.equal(mask, theirs["pixel_mask"][0]) and not mask.all() and not pixels[:, mask == 0].any()
        torch.testing.assert_close(pixels, theirs["pixel_values"][0], atol=0.04, rtol=0)
        for name in ("boxes", "area", "size", "orig_size"):
            torch.testing.assert_close(ours[name], theirs["labels"][0][name])


def test_transformers_gets_a_label_or_a_mask_as_its_labels(tmp_path, inline):
    photos(tmp_path / "raw", masks=tmp_path / "masks")
    pack(tmp_path / "raw", tmp_path / "both", size=8, mask=tmp_path / "masks", target="class")
    (plain,) = Loader(tmp_path / "both", batch_size=12, as_dict=True)
    for fields, name in ((None, "mask"), (["label"], "label")):
        (batch,) = Loader(tmp_path / "both", batch_size=12, targets="transformers", fields=fields)
        assert list(batch) == ["pixel_values", "labels"]
        assert torch.equal(batch["pixel_values"], plain["image"]) and torch.equal(batch["labels"], plain[name])
    for library in ("torchvision", "ultralytics"):
        with pytest.raises(UsageError, match=f"targets='{library}' needs boxes"):
            Loader(tmp_path / "both", targets=library)


@pytest.mark.parametrize("spec", ["CenterCrop(70), Resize((35, 20))", "CenterCrop((128, 70)), CenterCrop(70)"])
@pytest.mark.parametrize("least", [0.3, 0.8, 1])
def test_min_visibility_counts_all_that_was_cut_off(data, spec, least):
    def first(augment):
        loader = Loader(data, "val", 8, augment=f"Letterbox(128), {augment}", fields=["boxes", "box_labels"])
        return next(iter(loader))

    boxes, labels = first("Pad(0)")
    shares = box_convert(boxes.clamp(29, 99), "xyxy", "xywh")[..., 2:].prod(2)
    shares /= box_convert(boxes, "xyxy", "xywh")[..., 2:].prod(2)
    _, kept = first(f"{spec}, SanitizeBoundingBoxes(0, 0, min_visibility={least})")
    assert kept[kept >= 0].tolist() == labels[shares >= least].tolist()
    assert 0 < (kept >= 0).sum() < (shares > 0).sum()


def test_a_mosaic_drops_boxes_with_less_than_a_tenth_left(tmp_path, inline):
    grid = [(0, [x, y, x + 10, y + 10]) for x in range(0, 80, 10) for y in range(0, 80, 10)]
    truth = dict.fromkeys(paint(tmp_path / "raw", NAMES, [(80, 80)]), ((80, 80), grid))
    pack(tmp_path / "raw", tmp_path / "pack", boxes=save(tmp_path / "a.json", coco(truth)))
    ((boxes, labels),) = Loader(tmp_path / "pack", batch_size=8, augment="Mosaic(80)", fields=["boxes", "box_labels"])
    areas = box_convert(boxes[labels >= 0], "xyxy", "xywh")[:, 2:].prod(1)
    assert 10 <= areas.min() < 30 and areas.max() == 100


def test_the_ground_truth_of_a_coco_pack_is_its_file(root, document, tmp_path, inline):
    pack(root / "raw/val", tmp_path / "a", boxes=save(tmp_path / "a.json", document), size=50, fit="pad")
    pack(tmp_path / "a", tmp_path / "b", size=30)

    def entries(document):
        names = "image_id", "category_id", "bbox", "area", "iscrowd", "keypoints"
        return sorted(np.hstack([entry[name] for name in names]).tolist() for entry in document["annotations"])

    for name in "ab":
        ours = PackDataset(tmp_path / name).coco()
        assert sorted(ours["images"], key=lambda image: image["id"]) == document["images"]
        assert ours["categories"] == [each | {"flip_idx": [1, 0]} for each in document["categories"][::-1]]
        np.testing.assert_allclose(entries(ours), entries(document), atol=2e-3)
    with pytest.raises(UsageError, match="several images of split 'train' have the image_id"):
        PackDataset([tmp_path / "a", tmp_path / "a"]).coco()


@pytest.mark.parametrize("format", ["voc", "yolo"])
def test_true_boxes_score_in_full_and_keep_their_ids_through_an_update(tmp_path, inline, format):
    truth = paint(tmp_path / "raw/images", NAMES)
    for name, (size, found) in truth.items():
        text, suffix = (voc(size, found), "xml") if format == "voc" else (yolo(size, found), "txt")
        save(tmp_path / f"raw/labels/{name[0]}.{suffix}", text)
    options = {"boxes": tmp_path / "raw/labels", "classes": CLASSES, "size": 40, "fit": "pad"}
    pack(tmp_path / "raw", tmp_path / "pack", **options)
    loader = Loader(
        tmp_path / "pack", "train", 3, augment="RandomHorizontalFlip(), Letterbox(24)", targets="torchvision"
    )
    ground_truth = loader.dataset.coco()
    assert score(ground_truth, true_boxes_as_results(loader)) > 0.99
    names = {image["id"]: image["file_name"] for image in ground_truth["images"]}
    found = [(names[each["image_id"]], each["category_id"], each["bbox"]) for each in ground_truth["annotations"]]
    assert sorted(found) == sorted(
        (f"images/{name}", label, [left, top, right - left, bottom - top])
        for name, (_, painted) in truth.items()
        for label, (left, top, right, bottom) in painted
    )
    (tmp_path / "raw/images/0.png").rename(tmp_path / "raw/images/z.png")
    next((tmp_path / "raw/labels").glob("0.*")).unlink()
    pack(tmp_path / "raw", tmp_path / "pack", **options)
    assert score(PackDataset(tmp_path / "pack").coco(), true_boxes_as_results(loader)) > 0.99


@pytest.mark.parametrize(
    ("name", "boxes", "split"),
    [
        ("coco", "annotations/instances_{split}.json", "val"),
        ("voc", "annotations", "train"),
        ("yolo", "data.yaml", "val"),
    ],
)
def test_the_true_boxes_of_real_sets_score_in_full(samples, out, inline, name, boxes, split):
    pack(samples / name, out, boxes=boxes, size=96, fit="long", encode="jpeg")
    loader = Loader(out, split, 8, augment="Letterbox(64)", targets="torchvision")
    assert score(loader.dataset.coco(), true_boxes_as_results(loader)) > 0.99
