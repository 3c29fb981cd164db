"""A step with no batched equivalent runs on one sample at a time, and gives what its own library gives."""

import os
import pickle
import random
import re
import threading

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter, ImageOps
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

import shrinkpack
from shrinkpack import Loader, PackDataset, UsageError
from shrinkpack.augment.slow.albumentations import AlbumentationsStep
from shrinkpack.encoded import EncodedField
from shrinkpack.errors import DataError, ShrinkpackError, ShrinkpackWarning
from tests.boxes.painted import coco, keypoints_of, paint, save
from tests.loading.handmade import PLACEMENTS, joined, labelled, same, write_pack
from tests.support import pack, photos

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
A = pytest.importorskip("albumentations")

pytestmark = pytest.mark.filterwarnings("ignore:There is no batched equivalent")

ROWS = labelled(10, (3, 12, 16))
PICTURES = [Image.fromarray(x.transpose(1, 2, 0)) for x in ROWS["image"]]


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return write_pack(tmp_path_factory.mktemp("plain"), ROWS)


@pytest.fixture(scope="module")
def masked(tmp_path_factory):
    """Each mask holds the levels of its image, and so does the pair."""
    ids = labelled(6, (1, 16, 16))["image"] % 200 + 1
    image = ids.repeat(3, 1)
    return write_pack(tmp_path_factory.mktemp("masked"), {"image": image, "mask": ids[:, 0], "clean": image})


@pytest.fixture(scope="module")
def encoded(tmp_path_factory):
    root = tmp_path_factory.mktemp("encoded")
    pack(photos(root / "raw", 3), root / "pack", encode="jpeg")
    return root / "pack"


@pytest.fixture(scope="module")
def painted(tmp_path_factory):
    root = tmp_path_factory.mktemp("painted")
    truth = paint(root / "raw", [f"{number}.jpg" for number in range(6)])
    pack(root / "raw", root / "pack", boxes=save(root / "a.json", coco(truth, keypoints=True)), encode="jpeg")
    return root / "pack", truth


def slow(step):
    """Keep a step of Albumentations from being translated."""
    return AlbumentationsStep(step)


class Flip(v2.RandomHorizontalFlip):
    pass


class Crop(v2.RandomCrop):
    pass


def mirror_both(image, target):
    return ImageOps.mirror(image), ImageOps.mirror(target)


EXACT = {
    "pillow": v1.Compose([v1.CenterCrop(10), v1.Lambda(ImageOps.equalize), v1.ToTensor(), v1.Normalize(0.5, 0.2)]),
    "floats": v1.Compose([v1.ToTensor(), v1.Normalize(0.5, 0.2), lambda x: x * 3, v1.CenterCrop(6)]),
    "levels": v2.Compose([v2.ToImage(), v2.JPEG((60, 60)), v2.ToDtype(torch.float32, scale=True)]),
    "levels again": v2.Compose(
        [v1.ToTensor(), v2.ToDtype(torch.uint8, scale=True), v2.JPEG((60, 60)), v2.ToDtype(torch.float32, scale=True)]
    ),
    "pillow again": v1.Compose([v1.ToTensor(), v1.ToPILImage(), lambda image: image.convert("L"), v1.ToTensor()]),
    "arrays": v1.Compose([np.array, lambda array: array[::2, :, ::-1].copy(), v1.ToTensor()]),
    "unscaled": v2.Compose([v2.PILToTensor(), v2.ToDtype(torch.float32), v2.Normalize([120] * 3, [60] * 3)]),
    "flat": v1.Compose([v1.ToTensor(), v1.Lambda(torch.flatten)]),
    "crops": v1.Compose([v1.TenCrop(8), v1.Lambda(lambda crops: torch.stack(list(map(v1.ToTensor(), crops))))]),
    "argument": v1.Compose([v1.Resize(6, v1.InterpolationMode.LANCZOS), v1.ToTensor()]),
    "two": v1.Compose([ImageOps.invert, v1.Pad(2, 9), v1.ToTensor(), lambda x: x - 2, v1.Pad(1), lambda x: x / 2]),
    "branch": v1.Compose([v1.RandomApply([v1.CenterCrop(8), ImageOps.flip], p=1), v1.ToTensor()]),
}


@pytest.mark.parametrize("name", EXACT)
def test_a_step_gets_what_it_was_written_for(plain, name):
    expected = torch.stack([EXACT[name](picture) for picture in PICTURES])
    images, labels = joined(Loader(plain, batch_size=4, augment=EXACT[name], workers=0))
    assert labels.tolist() == ROWS["label"].tolist()
    for found in (images, shrinkpack.preprocess(plain_with_steps(plain), augment=EXACT[name])(PICTURES)):
        torch.testing.assert_close(found, expected, atol=0.02 if name == "levels again" else 1e-4, rtol=0)


def plain_with_steps(plain):
    """A handmade pack does not say how its images were decoded, which `preprocess` needs."""
    if not (folder := plain.parent / "from-files").exists():
        folder.mkdir()
        PICTURES[0].save(folder / "0.png")
        pack(folder, plain.parent / "packed")
    return plain.parent / "packed"


def test_a_function_for_tensors_needs_no_conversion_before_it(plain):
    found = joined(Loader(plain, augment=v1.Compose([lambda x: x / 255, v1.Normalize(0.5, 0.5)]), workers=0))[0]
    torch.testing.assert_close(found, torch.tensor(ROWS["image"]) / 127.5 - 1)


OWN = np.random.default_rng(0)
NOISE = A.Compose([A.GaussNoise(p=1)])


def drawing(image):
    """Write a draw from each generator into a row of its own."""
    pixels = NOISE(image=np.array(image))["image"]
    pixels[:4, 0, 0] = [256 * each for each in (random.random(), np.random.rand(), torch.rand(()), OWN.random())]
    return pixels


def test_batches_depend_on_the_seed_and_the_epoch_alone(plain):
    def epochs(seed=1, **options):
        augment = v1.Compose([v1.RandomCrop(12), drawing, v1.ToTensor(), v1.RandomErasing(0.2, (0.01, 0.02))])
        loader = Loader(plain, batch_size=3, seed=seed, augment=augment, **options)
        return [list(loader), list(loader)]

    def states():
        return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().tolist(), OWN))

    before, (first, second) = states(), epochs(workers=0)
    assert states() == before
    for workers, placement in zip((1, 2, 3), PLACEMENTS, strict=True):
        assert all(map(same, epochs(workers=workers, placement=placement), (first, second)))
    images = torch.cat([joined(each)[0] for each in (first, second, epochs(2, workers=0)[0])])
    assert all(len(images[:, 0, row, 0].unique()) > 20 for row in range(4))


class Stamp(A.ImageOnlyTransform):
    def __init__(self):
        super().__init__(p=1)
        self.own = np.random.default_rng()

    def apply(self, image, **_):
        return np.full_like(image, self.own.integers(128) + self.py_random.randrange(128))


def test_a_subclass_of_albumentations_is_seeded_with_its_own_generator(plain):
    first, again = (list(Loader(plain, batch_size=2, seed=1, augment=Stamp(), workers=n)) for n in (0, 2))
    assert same(first, again) and len(joined(first)[0].unique()) > 7


def test_an_epoch_resumes(plain):
    def loader():
        return Loader(plain, batch_size=2, shuffle=True, seed=1, augment=v1.Compose([drawing]), workers=2)

    first, resumed = loader(), loader()
    batches = iter(first)
    next(batches), next(batches)
    resumed.load_state_dict(first.state_dict())
    assert same(batches, resumed)


@pytest.mark.parametrize("can_fork", [True, False])
def test_workers_share_the_batches_and_leave_this_process_its_generators(plain, can_fork, monkeypatch):
    monkeypatch.setattr("shrinkpack.loading.slow.pool._CAN_FORK", can_fork and hasattr(os, "fork"))
    augment = v1.Lambda(lambda image: torch.tensor([[[float(os.getpid())]]]))
    processes = set(joined(Loader(plain, batch_size=1, augment=augment, workers=1))[0].flatten().tolist())
    assert len(processes) == 1 and os.getpid() not in processes


def test_loaders_on_several_threads_take_turns_with_the_generators(plain):
    def run():
        results.append(list(Loader(plain, batch_size=1, seed=1, augment=v1.Compose([drawing]), workers=0)))

    results, threads = [], [threading.Thread(target=run) for _ in range(3)]
    for act in (threading.Thread.start, threading.Thread.join):
        list(map(act, threads))
    assert same(results[0], results[1]) and same(results[0], results[2])


@pytest.mark.parametrize("backend", ["cuda_on_cpu", "no_kernels"])
def test_every_back_end_should_continue_from_a_slow_step(masked, backend, request):
    augment = ["RandomCrop(12)", Flip(), "ColorJitter(0.3), RandomVerticalFlip(), Normalize(0.5, 0.2)"]
    expected = joined(Loader(masked, batch_size=4, seed=0, augment=augment, workers=0))
    request.getfixturevalue(backend)
    torch.testing.assert_close(joined(Loader(masked, batch_size=4, seed=0, augment=augment, workers=0)), expected)


@pytest.mark.gpu
def test_a_gpu_should_continue_from_a_slow_step(masked):
    options = {"batch_size": 4, "seed": 0, "augment": [Flip(), "ColorJitter(0.3), RandomCrop(12)"], "workers": 2}
    loader = Loader(masked, device="cuda", **options)
    found = [x.cpu() for x in joined(loader)]
    assert loader.backend == "cuda"
    torch.testing.assert_close(found, joined(Loader(masked, device="cpu", **options)), atol=1e-4, rtol=0)


def test_one_warning_and_the_reason_name_the_step(plain):
    with pytest.warns(ShrinkpackWarning, match=r"JPEG, RandomRotation \(expand") as warned:
        loader = Loader(plain, augment=[v2.JPEG(50), v2.RandomRotation(9, expand=True), "Resize((8, 8))"], workers=0)
        loader.batch_size = 3
        list(loader), list(loader)
    assert sum(each.category is ShrinkpackWarning for each in warned) == 1 and "JPEG" in loader.backend_reason


def test_each_sample_chooses_its_own_branch(plain):
    augment = v1.RandomChoice([v1.Compose([ImageOps.mirror, v1.Pad(1)]), v1.RandomVerticalFlip(1)])
    loader = Loader(plain, batch_size=10, seed=0, augment=[augment, "CenterCrop((12, 16))"], dtype=None, workers=0)
    images, stored = joined(loader)[0], torch.tensor(ROWS["image"])
    is_mirrored, is_flipped = ((images == stored.flip(axis)).flatten(1).all(1) for axis in (3, 2))
    assert (is_mirrored ^ is_flipped).all() and 1 < is_mirrored.sum() < 9


def test_mixing_may_come_before_or_after(plain):
    for augment in (["MixUp()", v2.JPEG(90)], [v2.JPEG(90), "MixUp()"], v2.RandomChoice([v2.MixUp(), v2.JPEG(90)])):
        labels = joined(Loader(plain, batch_size=10, seed=0, augment=augment, workers=0))[1]
        torch.testing.assert_close(labels.sum(1), torch.ones(10))


def test_views_share_a_slow_step_or_have_their_own(plain):
    options = {"batch_size": 10, "dtype": None, "workers": 0}
    loader = Loader(plain, augment=[Crop(8), "RandomCrop(6)"], views=[[], v1.Lambda(ImageOps.invert)], **options)
    (((weak, strong), _),) = loader
    assert torch.equal(weak, 255 - strong)
    (((first, second), _),) = Loader(plain, augment=Crop(8), views=2, **options)
    assert not torch.equal(first, second)


MOVING = {
    "subclass": Crop(12, padding=4),
    "order": v2.RandomOrder([v2.RandomRotation(40), v2.RandomHorizontalFlip()]),
    "expand": [v2.RandomRotation(40, expand=True), "RandomCrop(14)"],
    "lambda": v2.Lambda(lambda x: x.flip(-1)),
    "albumentations": slow(A.OneOf([A.D4(), A.RandomGridShuffle((2, 2))], p=1)),
    "pasted": A.Compose([A.RandomCrop(12, 12), A.RandomGridShuffle((2, 2), p=1), A.ToTensorV2()]),
}


@pytest.mark.parametrize("name", MOVING)
def test_masks_and_pairs_follow(masked, name):
    augment = MOVING[name]
    from_dataset = [torch.stack(parts) for parts in zip(*PackDataset(masked, transforms=[augment]), strict=True)]
    for image, mask, clean in (joined(Loader(masked, augment=augment, dtype=None, workers=0)), from_dataset):
        assert torch.equal(image, clean) and mask.dtype == torch.int64
        assert torch.equal(mask, torch.where(image[:, 0] == 0, 255, image[:, 0].long()))
        assert not torch.equal(image, PackDataset(masked).tensors()[0])


def test_a_function_of_an_image_and_a_mask_gets_both(tmp_path):
    ids = labelled(4, (1, 8, 8))["image"]
    image, mask = joined(Loader(write_pack(tmp_path, {"image": ids, "mask": ids[:, 0]}), augment=mirror_both))
    assert np.array_equal(mask, ids[:, 0, :, ::-1]) and torch.equal((image[:, 0] * 255).round().long(), mask)


@pytest.mark.parametrize(
    "augment",
    [v2.JPEG(10), v2.Lambda(lambda x: x // 2), ImageFilter.BLUR, v1.Lambda(ImageOps.invert), A.GlassBlur(p=1)],
)
def test_a_step_for_values_changes_the_image_alone(masked, augment):
    found, stored = joined(Loader(masked, augment=augment, dtype=None, workers=0)), PackDataset(masked).tensors()
    assert list(map(torch.equal, found, stored)) == [False, True, True]


@pytest.mark.parametrize(
    "augment",
    [
        v1.Lambda(ImageOps.mirror),
        v1.RandomApply([v1.RandomRotation(9, expand=True)], p=0.001),
        v1.Compose([v1.ToTensor(), lambda x: x.flip(1)]),
        v2.Lambda(lambda x: x.flip(-1), tv_tensors.Image),
        A.Lambda(image=lambda x, **_: x[::-1]),
    ],
)
def test_what_a_mask_cannot_follow_is_refused_at_once(masked, augment):
    with pytest.raises(UsageError, match=r"mask.* would no longer line up"):
        Loader(masked, augment=augment)


def test_a_slow_resize_may_head_the_pipeline_of_an_encoded_pack(encoded):
    theirs = v1.Compose([v1.Resize(20, v1.InterpolationMode.LANCZOS), v1.CenterCrop(18), v1.ToTensor()])
    expected = torch.stack([image for image, _ in PackDataset(encoded, transform=theirs)])
    for data, augment in ((encoded, theirs), (PackDataset(encoded, transform=theirs), None)):
        torch.testing.assert_close(joined(Loader(data, batch_size=4, augment=augment, workers=2))[0], expected)


def test_sizes_that_stay_different_need_single_samples_or_buckets(encoded):
    augment, sizes = v1.Lambda(ImageOps.invert), PackDataset(encoded).sizes.tolist()
    assert [list(x.shape[2:]) for x, _ in Loader(encoded, batch_size=1, augment=augment, workers=0)] == sizes
    buckets = [(16, 24), (24, 16)]
    assert {x.shape[2:] for x, _ in Loader(encoded, batch_size=2, augment=augment, buckets=buckets)} == set(buckets)
    with pytest.raises(UsageError, match="End it with a fixed size"):
        list(Loader(encoded, batch_size=6, augment=augment, workers=1))


WITH_BOXES = {
    "v2": [Flip(), Crop(70), "RandomVerticalFlip(), Resize((90, 80))"],
    "choice": [v2.RandomChoice([Flip(1), v2.Resize(70, v2.InterpolationMode.BICUBIC)]), v2.JPEG(95), "Letterbox(99)"],
    "albumentations": ["RandomZoomOut(0, (1, 1.5))", slow(A.D4()), slow(A.RandomResizedCrop((90, 90), (0.5, 1)))],
    "crops first": ["Letterbox(100), Mosaic(100, 0)", Flip(), slow(A.ColorJitter(0, 0, 0, 0))],
    "any sizes": [Flip(), "RandomShortestSize([70, 90])"],
}


@pytest.mark.parametrize("name", WITH_BOXES)
def test_boxes_and_keypoints_follow(painted, name):
    loader = Loader(painted[0], batch_size=4, seed=3, augment=WITH_BOXES[name], targets="torchvision", workers=1)
    seen = 0
    for image, target in (sample for batch in loader for sample in zip(*batch, strict=True)):
        originals = dict(painted[1][loader.dataset.ids[target["index"]]][1])
        for label, box, points in zip(target["labels"] - 1, target["boxes"], target["keypoints"], strict=True):
            y, x = (image[label] > 0.5).nonzero().T
            if len(x):
                assert (box - torch.stack([x.min(), y.min(), x.max() + 1, y.max() + 1])).abs().max() < 2.5
            expected, is_seen = torch.tensor(keypoints_of(originals[int(label)])).float(), points[:, 2] > 0
            expected = expected.flip(0) if target["to_source"][:2, :2].det() < 0 else expected
            in_source = torch.cat([points[:, :2], torch.ones(2, 1)], 1) @ target["to_source"][:2].T
            assert torch.allclose(in_source[is_seen], expected[is_seen, :2], atol=0.1)
            assert torch.equal(points[is_seen, 2], expected[is_seen, 2])
            seen += int(is_seen.sum())
    assert seen > 5


def test_albumentations_keeps_its_own_filter_and_format_of_boxes(painted):
    theirs = A.Compose([A.NoOp(p=1)], A.BboxParams("yolo", label_fields=["classes"], min_area=700.5))
    for (image, boxes, labels, *_), (_, all_boxes, all_labels, *_) in zip(
        PackDataset(painted[0], transform=theirs), PackDataset(painted[0]), strict=True
    ):
        is_large = (all_boxes[:, 2:] - all_boxes[:, :2]).prod(1) > 700.5
        starts, ends = all_boxes[is_large].split(2, 1)
        expected = torch.cat([(starts + ends) / 2, ends - starts], 1) / torch.tensor(image.shape[:0:-1] * 2)
        assert torch.allclose(boxes, expected, atol=1e-4) and torch.equal(labels, all_labels[is_large])


def test_the_error_of_a_step_reaches_the_caller_and_a_crash_is_named(plain):
    with pytest.raises(ZeroDivisionError) as raised:
        list(Loader(plain, augment=v1.Lambda(lambda image: 1 / 0), workers=1))
    assert "Lambda" in raised.value.__notes__[0]
    with pytest.raises(ShrinkpackError, match="A worker died while it ran Lambda"):
        list(Loader(plain, augment=v1.Lambda(lambda image: os._exit(1)), workers=1))


def test_the_first_crop_is_made_while_reading_or_decoding(encoded, tmp_path):
    large = write_pack(tmp_path, labelled(4, (1, 128, 128)))
    for data, first in ((encoded, "Resize(20), CenterCrop(18)"), (large, "CenterCrop(18)")):
        expected = 255 - joined(Loader(data, augment=first, dtype=None))[0]
        for placement in PLACEMENTS:
            options = {"batch_size": 4, "dtype": None, "workers": 0, "placement": placement}
            assert torch.equal(
                joined(Loader(data, augment=[first, v1.Lambda(ImageOps.invert)], **options))[0], expected
            )


def test_photos_may_be_normalised_before_they_have_one_size(encoded):
    theirs = v1.Compose([v1.ToTensor(), v1.Normalize(0.5, 0.1), v1.Resize((12, 14))])
    expected = torch.stack([image for image, _ in PackDataset(encoded, transform=theirs)])
    loader = Loader(encoded, batch_size=4, augment=theirs, workers=0)
    assert "before the samples have one size" in loader.backend_reason
    torch.testing.assert_close(joined(loader)[0], expected, atol=1e-4, rtol=0)


def test_a_damaged_row_is_named(encoded, monkeypatch):
    def decode(self, file):
        raise DataError("it ends early")

    loader = Loader(encoded, augment=[v2.JPEG(50), "Resize((8, 8))"], workers=0)
    monkeypatch.setattr(EncodedField, "decode", decode)
    with pytest.raises(ShrinkpackError, match=re.escape(loader.dataset.ids[0])):
        list(loader)
