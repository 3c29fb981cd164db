"""Detection pipelines whose samples differ in size, on the way or to the end, run as torchvision's would."""

from collections import defaultdict

import numpy as np
import pytest
import torch
from torchvision import tv_tensors
from torchvision.io import decode_image
from torchvision.ops import box_convert
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional

from shrinkpack import Loader, UsageError
from tests.boxes.painted import coco, paint, save
from tests.support import pack

NAMES = [f"{number}.png" for number in range(1, 8)]
GRAY = 120.0, 120.0, 120.0


class FixedSizeCrop(torch.nn.Module):
    """This has the name and the attributes of the class in torchvision's reference scripts."""

    crop_height, crop_width, fill, padding_mode = 110, 100, GRAY, "constant"


class DetectionPresetTrain:
    """So has this, and it ends as their presets do."""

    def __init__(self, *steps):
        as_corners = v2.ConvertBoundingBoxFormat(tv_tensors.BoundingBoxFormat.XYXY)
        ending = v2.ToImage(), v2.ToDtype(torch.float, scale=True), as_corners, v2.SanitizeBoundingBoxes()
        self.transforms = v2.Compose([*steps, v2.RandomHorizontalFlip(), *ending, v2.ToPureTensor()])


PRESETS = {
    "hflip": DetectionPresetTrain(),
    "multiscale": DetectionPresetTrain(v2.RandomShortestSize((64, 80, 112), 150)),
    "lsj": DetectionPresetTrain(v2.ScaleJitter((100, 100), (0.6, 2)), FixedSizeCrop()),
    "ssd": DetectionPresetTrain(
        v2.RandomPhotometricDistort(),
        v2.RandomZoomOut(defaultdict(lambda: GRAY, {tv_tensors.Mask: 0})),
        v2.RandomIoUCrop(),
    ),
    "ssdlite": DetectionPresetTrain(v2.RandomIoUCrop()),
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("any-sizes")
    boxes = save(root / "a.json", coco(paint(root / "raw/val", NAMES)))
    pack(root / "raw", root / "encoded", boxes=boxes, encode="png")
    pack(root / "raw", root / "dense", boxes=boxes, size=130, fit="pad")
    return root


def samples_of(loader):
    return [sample for images, targets in loader for sample in zip(images, targets, strict=True)]


def assert_painted(image, boxes, *, has_all=True):
    """The inside of every box is coloured and, with `has_all`, nothing else is."""
    is_coloured = image.amax(0) - image.amin(0) > 0.12
    y, x = (torch.arange(side) + 0.5 for side in is_coloured.shape)
    covered = torch.zeros_like(is_coloured)
    for left, top, right, bottom in boxes.tolist():
        assert is_coloured[(y > top + 2) & (y < bottom - 2)][:, (x > left + 2) & (x < right - 2)].all()
        covered |= ((y > top - 2) & (y < bottom + 2))[:, None] & (x > left - 2) & (x < right + 2)
    assert not has_all or is_coloured[~covered].sum() < 50


@pytest.mark.parametrize("backend", [None, "cuda_on_cpu", "no_kernels"])
@pytest.mark.parametrize(("kind", "name"), [*(("encoded", name) for name in PRESETS), ("dense", "ssd")])
@pytest.mark.filterwarnings("error")
def test_the_reference_presets_run_as_pasted(root, request, kind, name, backend):
    if backend:
        request.getfixturevalue(backend)
    loader = Loader(root / kind, "val", 3, shuffle=True, seed=1, augment=PRESETS[name], targets="torchvision")
    batches = list(loader)
    assert [len(images) for images, _ in batches] == [3, 3, 1] and len(loader) == 3
    samples = samples_of(batches)
    assert sorted(int(target["index"]) for _, target in samples) == list(range(7))
    assert (len({image.shape for image, _ in samples}) == 1) == (name == "lsj")
    for image, target in samples:
        assert_painted(image, target["boxes"], has_all="ssd" not in name)


@pytest.mark.parametrize("name", ["hflip", "multiscale"])
def test_the_pixels_and_boxes_of_a_list_are_torchvisions(root, name):
    loader = Loader(root / "encoded", "val", 4, seed=0, augment=PRESETS[name], targets="torchvision")
    flips = set()
    for image, target in samples_of(loader):
        original = decode_image(root / "raw" / loader.dataset.ids[target["index"]])
        boxes = loader.dataset[target["index"]][1]
        theirs = original, tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=original.shape[1:])
        theirs = [functional.resize(x, image.shape[1:]) for x in theirs]
        flips.add(is_mirrored := bool(target["to_source"][0, 0] < 0))
        theirs = [functional.horizontal_flip(x) if is_mirrored else x for x in theirs]
        torch.testing.assert_close(image, theirs[0] / 255, atol=1.1 / 255, rtol=0)
        torch.testing.assert_close(target["boxes"], theirs[1].data)
    assert flips == {False, True}


def test_the_sizes_and_boxes_of_ssds_preset_have_torchvisions_distribution(root):
    torch.manual_seed(0)
    steps, count = v2.Compose([v2.RandomZoomOut(), v2.RandomApply([v2.RandomIoUCrop()], 0.8)]), 300
    loader = Loader(root / "encoded", "val", 50, sampler=[0] * count, seed=0, augment=steps, targets="torchvision")
    image, boxes, *_ = loader.dataset[0]
    boxes = tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=image.shape[1:])
    theirs = [(x.shape[2], int(kept.any(1).sum())) for x, kept in (steps(image, boxes) for _ in range(count))]
    ours = [(x.shape[2], len(target["boxes"])) for x, target in samples_of(loader)]
    np.testing.assert_allclose(np.mean(ours, 0), np.mean(theirs, 0), rtol=0.12)
    np.testing.assert_allclose(np.std(ours, 0), np.std(theirs, 0), rtol=0.2)


def test_a_fixed_size_crop_pads_at_the_bottom_and_the_right(root):
    loader = Loader(root / "encoded", "val", 7, augment=FixedSizeCrop(), dtype=None, targets="torchvision")
    for image, target in samples_of(loader):
        original = loader.dataset[target["index"]][0]
        left, top = target["to_source"][:2, 2].round().int().tolist()
        assert 0 <= top <= max(original.shape[1] - 110, 0) and 0 <= left <= max(original.shape[2] - 100, 0)
        assert torch.equal(image, functional.pad(original, [0, 0, 99, 99], 120)[:, top : top + 110, left : left + 100])


def test_a_large_photo_that_needs_no_resizing_is_only_padded(tmp_path, inline):
    paint(tmp_path / "raw", ["1.jpg", "2.jpg"], [(210, 320), (320, 251)])
    pack(tmp_path / "raw", tmp_path / "pack", encode="jpeg")
    loader = Loader(tmp_path / "pack", batch_size=2, augment="Letterbox(320, (1, 2, 3))", dtype=None, fields="image")
    ((images,),) = loader
    for image, (original, *_) in zip(images, loader.dataset, strict=True):
        down, across = (320 - side for side in original.shape[1:])
        padding = [across // 2, down // 2, across - across // 2, down - down // 2]
        assert torch.equal(image, functional.pad(original, padding, [1, 2, 3]))


@pytest.mark.parametrize("kind", ["dense", "encoded"])
@pytest.mark.parametrize(
    "steps",
    [
        "RandomApply([RandomIoUCrop()])",
        "RandomApply([RandomZoomOut(side_range=(1, 2), p=1), RandomCrop(90, pad_if_needed=True)])",
        "RandomApply([ScaleJitter(100, (0.7, 1.5))]), RandomHorizontalFlip(), RandomApply([Pad((20, 0, 3, 9))])",
        "RandomApply([RandomResizedCrop(80, (0.4, 1), interpolation='random')]), RandomApply([CenterCrop(70)])",
        "RandomApply([RandomShortestSize([80, 120]), ColorJitter(0.2), RandomVerticalFlip()]), RandomQuarterTurn()",
        "RandomChoice([Resize(90), [Resize(120), RandomCrop(100), RandomApply([Resize(85)])]])",
        "RandomZoomOut(side_range=(1, 2)), RandomAffine(0, (0.1, 0.1)), RandomApply([RandomAdjustSharpness(1)])",
    ],
)
def test_any_step_may_be_chosen_at_random(root, kind, steps):
    options = {"shuffle": True, "seed": 3, "targets": "torchvision"}
    for ending in (", Resize((96, 96))", ""):
        samples = samples_of(Loader(root / kind, "val", 4, augment=steps + ending, **options))
        assert ({image.shape for image, _ in samples} == {(3, 96, 96)}) == bool(ending)
        for image, target in samples:
            assert_painted(image, target["boxes"], has_all="IoU" not in steps)


def test_lists_resume_and_are_shared_among_ranks(root):
    def flat(batches):
        return [(image.tolist(), target["boxes"].tolist()) for image, target in samples_of(batches)]

    options = {"shuffle": True, "seed": 0, "augment": PRESETS["ssdlite"], "targets": "torchvision"}
    first, second = (Loader(root / "encoded", "val", 2, placement=each, **options) for each in ("device", "disk"))
    batches = iter(first)
    next(batches)
    second.load_state_dict(first.state_dict())
    assert flat(second) == flat(batches)
    ranks = (Loader(root / "encoded", "val", 2, rank=rank, world_size=2, **options) for rank in (0, 1))
    assert sorted(int(target["index"]) for loader in ranks for _, target in samples_of(loader)) == list(range(7))


@pytest.mark.parametrize(
    ("augment", "targets"),
    [("RandomShortestSize([64, 80])", "ultralytics"), ("Mosaic(64), RandomShortestSize([64, 80])", "torchvision")],
)
def test_batches_that_need_one_size_are_refused(root, augment, targets):
    with pytest.raises(UsageError, match="RandomShortestSize: it gives each sample another size"):
        Loader(root / "encoded", "val", 4, augment=augment, targets=targets)


@pytest.mark.parametrize("format", ["XYXY", "XYWH", "CXCYWH"])
def test_boxes_come_in_the_format_that_the_pipeline_asks_for(root, format):
    plain = [v2.Resize((50, 60)), v2.RandomHorizontalFlip(1)]
    converting = [plain[0], v2.ConvertBoundingBoxFormat(format), plain[1], v2.ClampBoundingBoxes()]
    ((corners,),), ((boxes,),) = (
        Loader(root / "encoded", "val", 7, augment=each, fields="boxes") for each in (plain, converting)
    )
    torch.testing.assert_close(boxes, box_convert(corners, "xyxy", format.lower()))
