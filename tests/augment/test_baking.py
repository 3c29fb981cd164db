import random

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter, ImageOps
from torchvision import transforms as v1
from torchvision.transforms import v2

from shrinkpack import augment as A
from shrinkpack.augment.baking import bake, for_baking
from shrinkpack.errors import UsageError
from tests.augment.running import fields_of, pictures
from tests.support import needs_recent_torch


def baked(augment, image, *, seed=0, size=None, ignore_index=255, **others):
    block = {"image": image, **others}
    rows = {name: x.numpy().copy() for name, x in block.items()}
    for array in rows.values():
        array.flags.writeable = False
    result = bake(for_baking(augment), rows, fields_of(block), seed=seed, size=size, ignore_index=ignore_index)
    assert all(
        np.array_equal(rows[name], x.numpy()) and result[name].dtype == rows[name].dtype for name, x in block.items()
    )
    return result


def through_pillow(function, images):
    arrays = [np.array(function(Image.fromarray(x.permute(1, 2, 0).numpy()))) for x in images]
    return np.stack(arrays).transpose(0, 3, 1, 2)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16, torch.float32])
def test_rows_are_rounded_to_their_stored_dtype(dtype):
    images = pictures(dtype=dtype)
    result = baked("ColorJitter((0.7, 0.7)), RandomHorizontalFlip(1)", images)["image"]
    assert np.abs(result - images.numpy()[..., ::-1] * 0.7).max() <= (1e-6 if dtype.is_floating_point else 0.51)


def test_the_bytes_follow_the_seed_and_not_the_threads():
    images, spec = pictures(1, (1, 300, 300)).expand(30, -1, -1, -1), "RandomCrop(280), ColorJitter(0.3, 0.3)"
    threads, results = torch.get_num_threads(), []
    try:
        for count, seed in ((1, 5), (3, 5), (3, 5 + 2**32)):
            torch.set_num_threads(count)
            results.append(baked(spec, images, seed=seed)["image"])
            assert torch.get_num_threads() == count
    finally:
        torch.set_num_threads(threads)
    assert np.array_equal(results[0], results[1])
    assert not np.array_equal(results[0], results[2])
    assert len({row.tobytes() for row in results[0]}) == 30  # over several chunks


@pytest.mark.parametrize("count", [0, 5])
@needs_recent_torch
def test_larger_clean_rows_are_resized_afterwards(count):
    images, mask = pictures(count), pictures(count, (16, 16)) % 2 * 7
    result = baked("CenterCrop(12)", images, mask=mask, size=(4, 6))
    assert (result["image"].shape, result["mask"].shape) == ((count, 3, 4, 6), (count, 4, 6))
    assert np.array_equal(result["image"], v2.Resize((4, 6))(images[..., 2:14, 2:14]))
    assert np.array_equal(result["mask"], mask[:, 3:14:3, 3:14:2])


def test_translatable_transforms_keep_a_spec():
    assert for_baking(v1.Compose([v1.RandomCrop(4), v1.ToTensor()])).spec == "RandomCrop((4, 4)), ToTensor()"
    assert for_baking([v1.RandomCrop(4), v1.RandomOrder([])]).spec is None


@pytest.mark.parametrize(
    ("augment", "reference"),
    [
        (ImageOps.equalize, ImageOps.equalize),
        (ImageFilter.SHARPEN, lambda image: image.filter(ImageFilter.SHARPEN)),
        ([ImageFilter.BoxBlur(1), A.RandomVerticalFlip(1)], lambda i: ImageOps.flip(i.filter(ImageFilter.BoxBlur(1)))),
        (v1.Compose([v1.RandomSolarize(128, p=1), v1.ToTensor(), v1.Lambda(lambda x: x.flip(2))]), None),
        (lambda image: 255 - np.array(image), ImageOps.invert),
        (lambda image: image.convert("L"), lambda image: image.convert("L").convert("RGB")),
    ],
)
def test_any_pillow_or_torchvision_transform_can_be_baked(augment, reference):
    reference = reference or (lambda image: ImageOps.mirror(ImageOps.solarize(image)))
    assert np.array_equal(baked(augment, pictures())["image"], through_pillow(reference, pictures()))


@pytest.mark.parametrize(
    ("channels", "dtype"), [(1, torch.uint8), (1, torch.uint16), (1, torch.float32), (5, torch.uint8)]
)
def test_other_pixel_formats_come_back_exactly(channels, dtype):
    images = pictures(3, (channels, 6, 8), dtype)
    assert np.array_equal(baked(v1.functional.hflip, images)["image"], images.numpy()[..., ::-1])


def test_foreign_randomness_is_seeded_for_each_sample_and_leaves_no_trace():
    augment = [v1.RandomPerspective(p=1), lambda image: image.rotate(random.uniform(0, 90) + np.random.rand() * 90)]
    images, state = pictures(1).expand(6, -1, -1, -1), (torch.get_rng_state().tolist(), random.getstate())
    first, again, other = (baked(augment, images, seed=seed)["image"] for seed in (1, 1, 2))
    assert state == (torch.get_rng_state().tolist(), random.getstate())
    assert np.array_equal(first, again)
    assert len({row.tobytes() for row in (*first, *other)}) == 12


def test_v2_transforms_keep_masks_in_line():
    ids = pictures(6, (1, 16, 16)) % 100 + 1
    result = baked(
        [v2.RandomOrder([v2.RandomZoomOut(side_range=(2, 2), p=1), v2.RandomVerticalFlip()])], ids, mask=ids[:, 0]
    )
    image = result["image"][:, 0]
    assert image.shape == (6, 32, 32)
    assert np.array_equal(result["mask"], np.where(image == 0, 255, image))


@pytest.mark.parametrize(
    ("augment", "options", "message"),
    [
        ("Normalize(0, 1)", {}, r"Normalize cannot be baked.*normalize=True"),
        ("RandomApply([MixUp()])", {}, "MixUp cannot be baked"),
        (v2.Compose([v2.RandAugment(), v2.RandomOrder([v2.CutMix()])]), {}, "CutMix cannot be baked"),
        (type("Own", (v2.MixUp,), {})(num_classes=2), {}, "Own cannot be baked"),
        ([v2.RandAugment(), 7], {}, "7 is none of those"),
        (ImageOps.mirror, {"mask": pictures(shape=(16, 16))}, "mask would no longer line up"),
        (v1.RandomRotation(45, expand=True), {}, "End it with a fixed size"),
        (v1.FiveCrop(4), {}, "returns several images"),
        (lambda image: image.convert("RGBA"), {}, "keeps its channels"),
        ("Pad(1)", {"mask": pictures(shape=(16, 16)), "ignore_index": -1}, "cannot hold the ignore index -1"),
    ],
)
def test_refusals(augment, options, message):
    with pytest.raises(UsageError, match=message):
        baked(augment, pictures(), **options)
