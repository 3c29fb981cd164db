"""Boxes and keypoints follow the pixels: by torchvision's formulas, and by finding painted rectangles again."""

import contextlib
import io
import pickle

import numpy as np
import pytest
import torch
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional

import shrinkpack
from shrinkpack import Loader, PackDataset, UsageError
from shrinkpack.augment import Mosaic, as_compose
from shrinkpack.boxes import Boxes
from tests.augment.running import pictures, plan_for, seeded
from tests.boxes.painted import coco, keypoints_of, paint, save
from tests.loading.handmade import PLACEMENTS, same
from tests.support import pack

NAMES = [f"{number}.jpg" for number in range(14)]
FIELDS = ["image", "boxes", "box_labels", "box_ignored", "keypoints", "to_source", "index"]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("painted")
    boxes = save(root / "a.json", coco(paint(root / "raw", NAMES), keypoints=True))
    pack(root / "raw", root / "encoded", boxes=boxes, encode="jpeg")
    pack(root / "raw", root / "dense", boxes=boxes, size=130, fit="pad")
    return root


@pytest.fixture(scope="module")
def truth(root):
    return paint(root / "again", NAMES)


@pytest.fixture(params=["cpu", "cuda_on_cpu", "no_kernels"])
def backend(request):
    if request.param != "cpu":
        request.getfixturevalue(request.param)


def samples_of(loader):
    """Each as a dict, without its padding."""
    for batch in loader:
        for at, labels in enumerate(batch["box_labels"]):
            count = int((labels >= 0).sum())
            assert (labels[count:] == -1).all() and not batch["boxes"][at, count:].any()
            yield {
                name: x[at] if name in ("image", "to_source", "index") else x[at, :count] for name, x in batch.items()
            }


def mapped(points, matrix):
    points = torch.cat([points, torch.ones(len(points), 1)], 1) @ matrix.T
    return points[:, :2] / points[:, 2:]


UPRIGHT = [
    "Resize((70, 90)), RandomHorizontalFlip(), RandomVerticalFlip()",
    "RandomHorizontalFlip(), RandomCrop(72), RandomQuarterTurn()",
    "RandomResizedCrop(80, (0.3, 1)), Pad((3, 9), padding_mode='edge'), CenterCrop((90, 70))",
    "Letterbox((90, 110)), RandomApply([RandomCrop((90, 110), 20)]), RandomAffine(0, (0.2, 0.2), (0.7, 1.2))",
    "ScaleJitter(100, (0.6, 1.6)), RandomHorizontalFlip(), RandomCrop(90, pad_if_needed=True)",
    "RandomZoomOut(0, (1, 2)), RandomIoUCrop(), RandomHorizontalFlip(), SanitizeBoundingBoxes(), Resize((96, 96))",
    "RandomAdjustSharpness(1), RandomResize(70, 110), Mosaic(100, 0.7)",
    "Mosaic(120), RandomHorizontalFlip(), RandomChoice([MixUp(90), Pad(0)])",
]
SLANTED = [
    "Letterbox(110), RandomRotation(50, center=(40, 60)), RandomHorizontalFlip()",
    "Resize((100, 120)), RandomAffine(20, (0.1, 0.1), (0.8, 1.3), (-15, 15, -9, 9), 'bilinear')",
    "Letterbox(120), RandomPerspective(0.4, 0.8)",
]


@pytest.mark.parametrize("kind", ["dense", "encoded"])
@pytest.mark.parametrize("augment", UPRIGHT + SLANTED)
def test_painted_rectangles_are_found_in_their_boxes(root, truth, kind, augment, backend):
    loader = Loader(root / kind, batch_size=5, shuffle=True, seed=2, augment=augment, fields=FIELDS, as_dict=True)
    is_mixed, seen = "Mosaic" in augment, 0
    for sample in samples_of(loader):
        image, boxes = sample["image"], sample["boxes"]
        colours = image - image.amin(0)  # so that gray counts for nothing
        y, x = (torch.arange(side) + 0.5 for side in image.shape[1:])
        covered = torch.zeros_like(image, dtype=torch.bool)
        for box, label, points in zip(boxes, sample["box_labels"], sample["keypoints"], strict=True):
            covered[label] |= (
                ((y > box[1] - 1.5) & (y < box[3] + 1.5))[:, None] & (x > box[0] - 1.5) & (x < box[2] + 1.5)
            )
            inner = image[label][(y > box[1] + 1.5) & (y < box[3] - 1.5)][:, (x > box[0] + 1.5) & (x < box[2] - 1.5)]
            assert augment in SLANTED or (inner > 0.3).all()
            for across, down, _ in points[points[:, 2] > 0].long():
                assert image[label, max(down - 1, 0) : down + 2, max(across - 1, 0) : across + 2].max() > 0.3
                seen += 1
        strays = (colours > 0.4) & ~covered  # A mosaic drops the boxes of slivers.
        assert "IoU" in augment or "edge" in augment or strays.sum() <= (150 if is_mixed else 0)
        assert torch.equal(sample["box_ignored"], sample["box_labels"] == 2)
        originals = dict(truth[loader.dataset.ids[sample["index"]]][1])
        for label, points in zip(sample["box_labels"].tolist(), sample["keypoints"], strict=True):
            if not is_mixed:
                expected = torch.tensor(keypoints_of(originals[label])).float()
                expected = expected.flip(0) if sample["to_source"][:2, :2].det() < 0 else expected
                is_seen = points[:, 2] > 0
                assert torch.equal(points[is_seen, 2], expected[is_seen, 2]) and not points[~is_seen].any()
                torch.testing.assert_close(
                    mapped(points[is_seen, :2], sample["to_source"]), expected[is_seen, :2], atol=0.01, rtol=0
                )
    assert seen > 10


def by_torchvision(name, boxes, params):
    """With the parameters that we drew for one sample."""
    match name:
        case "RandomCrop":
            return functional.crop(functional.pad(boxes, 9), int(params["top"]), int(params["left"]), 30, 41)
        case "RandomResizedCrop":
            return functional.resized_crop(boxes, *params["box"].tolist(), (30, 20))
        case "RandomHorizontalFlip":
            return functional.horizontal_flip(boxes) if params["chosen"] else boxes
        case "RandomRotation":
            return functional.rotate(boxes, params["angle"].item())
        case "RandomAffine":
            amounts = (params[key].tolist() for key in ("angle", "shift", "scale", "shear"))
            return functional.affine(boxes, *amounts, center=[20, 9])
        case "RandomPerspective":
            return functional.perspective(boxes, [[0, 0], [63, 0], [63, 47], [0, 47]], params["corners"].int().tolist())
        case "RandAugment":
            for number, magnitude in zip(params["operation"].tolist(), params["magnitude"].tolist(), strict=True):
                operation = ("ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate")[number - 1 : number]
                if number and operation:
                    policy = v2.RandAugment()
                    arguments = operation[0], magnitude, policy.interpolation, {"others": None}
                    boxes = policy._apply_image_or_video_transform(boxes, *arguments)
            return boxes
    return functional.resize(boxes, [30]) if name == "Resize" else functional.center_crop(boxes, [21, 70])


@pytest.mark.parametrize(
    "spec",
    [
        "RandomCrop((30, 41), 9)",
        "RandomResizedCrop((30, 20))",
        "RandomHorizontalFlip()",
        "RandomRotation(180)",
        "RandomAffine(40, (0.3, 0.3), (0.5, 1.5), (-20, 20, -10, 10), center=(20, 9))",
        "RandomPerspective(p=1)",
        "RandAugment(1, 20)",
        "Resize(30)",
        "CenterCrop((21, 70))",
    ],
)
def test_coordinates_are_torchvisions(spec):
    count, corners = 40, np.array([[3, 4, 20, 17], [30.5, 20.25, 64, 48], [25, 1, 33, 40]])
    owners, labels = np.repeat(np.arange(count), 3), np.tile(np.arange(3), count)
    given = Boxes(
        owners, corners[labels], labels, labels > 1, np.zeros((3 * count, 0, 3)), np.tile(np.eye(3), (count, 1, 1))
    )
    plan = plan_for(spec, {"image": torch.zeros(count, 1, 48, 64)}, boxes=given)
    for at in range(count):
        theirs = tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=(48, 64), dtype=torch.float32)
        params = {name: values[at] for name, values in plan.operations[0].params.items()}
        theirs = functional.clamp_bounding_boxes(by_torchvision(spec.partition("(")[0], theirs, params))
        kept = (theirs[:, 2:] > theirs[:, :2] + 0.01).all(1)
        ours = plan.result.boxes.of_samples(np.array([at]))
        assert ours.labels.tolist() == kept.nonzero()[:, 0].tolist()
        np.testing.assert_allclose(ours.corners, theirs[kept], atol=2e-3)


def test_iou_crops_have_torchvisions_distribution():
    torch.manual_seed(0)
    count, corners = 1500, np.array([[5.0, 5, 40, 30], [35, 20, 60, 44]])
    labels = np.tile(np.arange(2), count)
    given = Boxes(
        np.repeat(np.arange(count), 2),
        corners[labels],
        labels,
        labels > 1,
        np.zeros((2 * count, 0, 3)),
        np.tile(np.eye(3), (count, 1, 1)),
    )
    crop = v2.RandomIoUCrop(0.4, sampler_options=[0.1, 0.5, 1.0])
    ours = plan_for([crop, v2.Resize((48, 64))], {"image": torch.zeros(count, 1, 48, 64)}, boxes=given).result.boxes
    inputs = [torch.zeros(1, 48, 64), tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=(48, 64))]
    theirs = [crop.make_params(inputs) or {"width": 64, "is_within_crop_area": torch.ones(2)} for _ in range(count)]
    widths = 64 * ours.to_source[:, 0, 0], [params["width"] for params in theirs]
    np.testing.assert_allclose(*(np.quantile(each, [0.1, 0.3, 0.5, 0.8]) for each in widths), atol=2.5)
    kept = torch.stack([params["is_within_crop_area"].float() for params in theirs]).mean(0)
    np.testing.assert_allclose(np.bincount(ours.labels) / count, kept, atol=0.06)


def test_a_keypoint_that_has_left_stays_invisible_and_small_boxes_can_be_dropped(root):
    options = {"batch_size": 14, "fields": FIELDS, "as_dict": True}
    (batch,) = Loader(root / "dense", augment="CenterCrop(60), Pad(35)", **options)
    places = batch["keypoints"][..., :2][batch["keypoints"][..., 2] > 0]
    assert 35 <= places.min() < places.max() <= 95
    (clean,) = Loader(root / "dense", augment=["CenterCrop(60), Pad(35)", v2.SanitizeBoundingBoxes(15)], **options)
    is_large = (batch["boxes"][..., 2:] - batch["boxes"][..., :2]).amin(2) >= 15
    assert 0 < is_large.sum() < (batch["box_labels"] >= 0).sum()
    assert torch.equal(clean["keypoints"][clean["box_labels"] >= 0], batch["keypoints"][is_large])


@pytest.mark.parametrize("kind", ["dense", "encoded"])
def test_placements_ranks_resuming_views_and_buckets_keep_boxes_with_their_images(root, kind):
    options = {"batch_size": 3, "shuffle": True, "seed": 0, "rank": 1, "world_size": 2, "augment": UPRIGHT[-1]}
    first, *others = (Loader(root / kind, placement=placement, **options) for placement in PLACEMENTS)
    batches = iter(first)
    epoch, state = [next(batches)], first.state_dict()
    epoch += batches
    assert first.fields == tuple(FIELDS[:5]) and all(same(epoch, other) for other in others)
    resumed = pickle.loads(pickle.dumps(others[0]))
    resumed.load_state_dict(state)
    assert same(resumed, epoch[1:])
    views = {"views": [[], "RandomHorizontalFlip(1)"], "buckets": [(50, 50)], "augment": "RandomCrop(40)"}
    for _, (plain, mirrored), (labels, _), *_ in Loader(root / kind, batch_size=4, **views):
        torch.testing.assert_close(mirrored[labels >= 0][:, [2, 0]], 40 - plain[labels >= 0][:, [0, 2]])


def test_several_packs_merge_the_classes_of_their_boxes(root, tmp_path, inline):
    pack(root / "raw", tmp_path / "b", boxes=root / "a.json", encode="jpeg", classes=["blue", "grey", "red", "green"])
    loader = Loader([root / "encoded", tmp_path / "b"], batch_size=14, augment="Letterbox(32)")
    assert loader.classes == ["red", "green", "blue", "grey"] and same(*([batch] for batch in loader))


@pytest.mark.parametrize(
    ("augment", "message"),
    [
        ("ElasticTransform()", "ElasticTransform: boxes cannot follow it"),
        ("RandomApply([CutMix()])", "CutMix: boxes cannot follow it"),
        ("AugMix()", "AugMix: .* boxes cannot follow"),
        ("RandomCrop(100, 4, padding_mode='reflect')", "RandomCrop: .* shows objects a second time"),
        ([torch.sqrt, "RandomHorizontalFlip()"], r"Boxes cannot follow RandomHorizontalFlip\(\) after a function"),
    ],
)
@pytest.mark.filterwarnings("ignore:The callable")
def test_what_boxes_cannot_follow_is_refused_at_once_by_name(root, augment, message):
    with pytest.raises(UsageError, match=message):
        Loader(root / "dense", augment=augment)


@pytest.mark.parametrize("function", [lambda x: x[..., 1:], lambda x: x.flip(-1)])
def test_a_function_may_not_move_pixels(root, function):
    with pytest.raises(UsageError, match="boxes would no longer line up"):
        Loader(root / "dense", augment=function)
    with pytest.raises(UsageError, match="boxes would no longer line up"):
        PackDataset(root / "encoded", transform=function)


def posed(folder, names, flip_idx=None, shift=0, **options):
    """Return a pack whose keypoints have these names, and whose category ids are raised by `shift`."""
    document = coco(paint(folder / "raw", ["1.png"]), keypoints=True)
    for category in document["categories"]:
        category |= {"keypoints": names, "id": category["id"] + shift} | ({"flip_idx": flip_idx} if flip_idx else {})
    for entry in document["annotations"]:
        entry |= {"keypoints": entry["keypoints"] * (len(names) // 2), "category_id": entry["category_id"] + shift}
    pack(folder / "raw", folder / "pack", boxes=save(folder / "a.json", document), **options)
    return folder / "pack"


@pytest.mark.parametrize("names", [["a", "b"], ["left_eye", "right_eye", "lhip", "rhip"]])
@pytest.mark.parametrize("options", [{}, {"encode": "png"}])
def test_a_mirror_is_refused_unless_all_keypoints_are_paired(names, options, tmp_path, inline):
    data = posed(tmp_path, names, **options)
    for spec in ("RandomHorizontalFlip(), Resize((9, 9))", "Letterbox(9), RandomApply([RandomVerticalFlip()])"):
        with pytest.raises(UsageError, match="cannot swap left and right"):
            Loader(data, augment=spec)
    assert len(list(Loader(data, augment="RandomRotation(10), Resize((9, 9))"))) == 1


@pytest.mark.parametrize("flip_idx", [[1, 0, 3, 2], [0, 1, 2, 3]])
def test_a_stated_flip_idx_settles_it(flip_idx, tmp_path, inline):
    data = posed(tmp_path, ["left_eye", "right_eye", "lhip", "rhip"], flip_idx)
    (plain,), (mirrored,) = (
        next(iter(Loader(data, augment=f"RandomHorizontalFlip({p})", fields="keypoints"))) for p in "01"
    )
    assert torch.equal(mirrored[..., 0], 128 - plain[:, :, flip_idx, 0])


def test_torchvisions_flips_are_refused_for_keypoints(root):
    with pytest.raises(UsageError, match="RandomHorizontalFlip does not swap"):
        PackDataset(root / "dense", transforms=v2.Compose([v2.RandomApply([v2.RandomHorizontalFlip()])]))


def test_packs_that_mirror_or_number_differently_are_not_joined_by_position(tmp_path, inline):
    first = posed(tmp_path / "first", ["a", "b"], [1, 0])
    with pytest.raises(UsageError, match="flip_idx"):
        Loader([first, posed(tmp_path / "unswapped", ["a", "b"], [0, 1])])
    both = PackDataset([first, posed(tmp_path / "shifted", ["a", "b"], [1, 0], shift=3)])
    assert torch.equal(both[0][2], both[1][2])
    with pytest.raises(UsageError, match="number their categories differently"):
        _ = both.category_ids
    assert PackDataset([first, first]).category_ids == [2, 5, 9]


def test_targets_for_torchvision(root, truth):
    loader = Loader(root / "encoded", batch_size=4, augment="Letterbox(64)", targets="torchvision")
    for images, targets in loader:
        assert isinstance(images, list) and images[0].shape == (3, 64, 64) and len(images) == len(targets)
        for target in targets:
            id = loader.dataset.ids[target["index"]]
            found = [(label, corners) for label, corners in truth[id][1] if label != 2]  # The others are crowds.
            assert target["labels"].tolist() == [label + 1 for label, _ in found]
            assert target["image_id"] == 700 + int(id[:-4]) and not target["iscrowd"].any()
            back = mapped(target["boxes"].view(-1, 2), target["to_source"]).view(-1, 4)
            assert back.round().tolist() == [corners for _, corners in found]


@pytest.mark.parametrize("kind", ["dense", "encoded"])
def test_preprocess_gives_the_loaders_matrix(root, kind):
    augment = "Resize(70), CenterCrop(64)"
    loader = Loader(root / kind, batch_size=14, augment=augment, fields=["image", "to_source"])
    prepare = shrinkpack.preprocess(root / kind, augment=augment, to_source=True)
    ((images, matrices),), ours = loader, prepare([root / "raw" / id for id in loader.dataset.ids])
    torch.testing.assert_close(ours[1], matrices)
    torch.testing.assert_close(ours[0], images, atol=0.01, rtol=0)


@pytest.mark.parametrize("pil", [False, True])
@pytest.mark.filterwarnings("ignore:torchvision's flips")
def test_a_dataset_hands_torchvision_its_boxes(root, pil):
    transforms = v2.Compose([v2.CenterCrop(50), v2.SanitizeBoundingBoxes(), v2.PILToTensor()])
    data, loader = (
        PackDataset(root / "encoded", pil=pil, transforms=transforms),
        Loader(root / "encoded", augment="CenterCrop(50)", dtype=None),
    )
    assert sum(len(sample[1]) for sample in data) < sum(len(sample[1]) for sample in PackDataset(root / "encoded"))
    for sample, batch in zip(data, loader, strict=True):
        assert all(type(x) is torch.Tensor and torch.equal(x, y[0]) for x, y in zip(sample, batch, strict=True))


def test_a_dataset_gives_its_boxes_padded_as_a_loader_does(root):
    assert same([PackDataset(root / "dense").tensors()], Loader(root / "dense", batch_size=14, dtype=None))


def test_a_mosaic_can_be_called_outside_a_compose():
    images = pictures(8)
    direct, composed = (each(images, generator=seeded()) for each in (Mosaic(20), as_compose("Mosaic(20)")))
    assert direct.shape == (8, 3, 20, 20) and torch.equal(direct, composed)


def test_specs_of_the_transforms_for_boxes_round_trip():
    compose = as_compose([v2.RandomIoUCrop(0.5), v2.SanitizeBoundingBoxes(2), "Mosaic((30, 40), 0.5)"])
    assert as_compose(compose.spec) == compose == pickle.loads(pickle.dumps(compose))


@pytest.mark.parametrize(
    ("file", "kind", "options"),
    [
        ("instances", "bbox", {"size": 320, "fit": "long", "encode": "jpeg"}),
        ("instances", "bbox", {"size": 96}),
        ("person_keypoints", "keypoints", {"size": 128, "fit": "pad"}),
    ],
)
def test_cocos_own_boxes_score_in_full_when_they_are_mapped_back(samples, out, inline, file, kind, options):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    pack(samples / "coco", out, boxes=f"annotations/{file}_{{split}}.json", **options)
    flips = "RandomHorizontalFlip(), " * (kind == "bbox")
    loader, results = Loader(out, "val", 8, augment=f"{flips}Letterbox(200)", targets="torchvision"), []
    for target in (target for _, targets in loader for target in targets):
        for at in np.flatnonzero(target["iscrowd"] == 0):
            low, high = mapped(target["boxes"][at].view(2, 2), target["to_source"]).aminmax(dim=0)
            result = {"image_id": int(target["image_id"]), "score": 1, "bbox": [*low.tolist(), *(high - low).tolist()]}
            result["category_id"] = loader.dataset.category_ids[target["labels"][at] - 1]
            if kind == "keypoints":
                points = target["keypoints"][at]
                result["keypoints"] = (
                    torch.cat([mapped(points[:, :2], target["to_source"]), points[:, 2:]], 1).flatten().tolist()
                )
                result["score"] = int(points.any())
            results.append(result)
    with contextlib.redirect_stdout(io.StringIO()):
        real = COCO(samples / f"coco/annotations/{file}_val2017.json")
        scores = COCOeval(real, real.loadRes(results), kind)
        scores.evaluate(), scores.accumulate(), scores.summarize()
    assert scores.stats[0] > 0.99


def test_the_real_yolo_and_voc_sets(samples, tmp_path, inline):
    for name, boxes in (("boxes", "data.yaml"), ("polygons", "polygons")):
        pack(samples / "yolo", tmp_path / name, boxes=boxes, size=100)
    boxes, polygons = (PackDataset(tmp_path / name, "val") for name in ("boxes", "polygons"))
    assert boxes.classes[:2] == ["person", "bicycle"] and polygons.classes[:2] == ["0", "1"]
    distances = [torch.cdist(ours[1], theirs[1]).amin(1) for ours, theirs in zip(boxes, polygons, strict=True)]
    assert torch.cat(distances).quantile(0.9) < 1  # an object in several pieces has a polygon for each
    pack(samples / "voc", tmp_path / "voc", boxes="annotations", encode="jpeg")
    data = PackDataset(tmp_path / "voc")
    assert data[data.ids.index("images/raccoon-1.jpg")][1].tolist() == [
        [80, 87, 522, 408]
    ]  # its file has 81 and 88, counted from 1
