"""Masks, paired images and arrays."""

import pytest
import torch

from shrinkpack.errors import UsageError
from tests.augment.running import EXAMPLES, pictures, run, unit

EXACT = [
    "RandomCrop(16, padding=4)",
    "RandomCrop(16, padding=4, padding_mode='reflect')",
    "CenterCrop((11, 19))",
    "Pad(2)",
    "RandomHorizontalFlip(), RandomVerticalFlip(), RandomQuarterTurn()",
    "RandomRotation(45)",
    "RandomAffine(20, (0.2, 0.2), (0.7, 1.3), 10)",
    "RandomResizedCrop(11, interpolation='nearest')",
    "RandomApply([RandomRotation(45)])",
    "CutMix()",
]
PHOTOMETRIC = ["ColorJitter", "GaussianBlur", "GaussianNoise", "Grayscale", "RandomErasing", "RandomGrayscale"]


@pytest.mark.parametrize("spec", EXACT)
@pytest.mark.parametrize(("dtype", "ignore"), [(torch.uint8, 255), (torch.uint8, -100), (torch.uint16, 65535)])
def test_every_field_gets_the_same_geometry_and_masks_are_padded_with_the_ignore_index(spec, dtype, ignore):
    ids = pictures(shape=(1, 16, 16)) % 100 + 1
    result = run(spec, ids.repeat(1, 3, 1, 1), mask=ids[:, 0].to(dtype), depth=ids.float(), ignore_index=ignore)
    image = result["image"][:, 0].long()
    assert not result["mask"].is_floating_point()
    assert torch.equal(result["mask"].long(), image.masked_fill(image == 0, ignore))
    assert torch.equal(result["depth"][:, 0], image.float())


@pytest.mark.parametrize("spec", ["Resize(8)", "Resize(50)", "RandomResizedCrop(20)", "RandomRotation(40, 'bilinear')"])
@pytest.mark.parametrize("axis", [0, 1])
def test_masks_stay_in_line_with_smoothly_resampled_images_and_gain_no_ids(spec, axis):
    ramp = torch.meshgrid(torch.arange(24), torch.arange(24), indexing="ij")[axis].expand(16, 24, 24)
    result = run(spec, ramp[:, None].float(), mask=(ramp * 10).to(torch.uint8))
    assert set(result["mask"].unique().tolist()) <= {*range(0, 240, 10), 255}
    side = result["mask"].shape[-1]
    middle = (..., slice(side // 4, -side // 4), slice(side // 4, -side // 4))
    assert (result["image"][:, 0] - result["mask"] / 10)[middle].abs().max() <= 0.56


@pytest.mark.parametrize("name", PHOTOMETRIC)
def test_photometric_transforms_change_only_the_main_image(name):
    images, mask = pictures(), pictures(shape=(16, 16))
    result = run(EXAMPLES[name], images, mask=mask, target=images)
    assert torch.equal(result["mask"], mask)
    assert torch.equal(result["target"], images)
    assert not torch.allclose(unit(result["image"]), unit(images))


def test_normalize_takes_paired_images_but_not_masks():
    images, mask = pictures(), pictures(shape=(16, 16))
    result = run("Normalize(0.5, 0.5)", images, mask=mask, target=images[:, :1])
    assert torch.equal(result["mask"], mask)
    torch.testing.assert_close(result["target"], unit(images[:, :1]) * 2 - 1)


def test_mixup_blends_pairs_and_numeric_labels_alike():
    values = torch.arange(8.0)
    images = values.view(8, 1, 1, 1).expand(8, 1, 2, 2)
    result = run("MixUp()", images, target=images, vector=values[:, None], label=values)
    for name in ("image", "target", "vector"):
        torch.testing.assert_close(result[name].flatten(1)[:, 0], result["label"])
    assert not torch.equal(result["label"], values)


@pytest.mark.parametrize("shape", [(6, 6), (2, 3, 6, 6)])
@pytest.mark.parametrize("dtype", [torch.bool, torch.int16, torch.int64, torch.float16, torch.float64])
def test_arrays_move_on_their_last_two_axes_and_keep_their_values(shape, dtype):
    arrays = (pictures(shape=shape, dtype=torch.float32) * 900).to(dtype)
    result = run("RandomHorizontalFlip(1), RandomQuarterTurn(1), RandomCrop(6)", arrays, vector=arrays.flatten(1))
    assert result["image"].dtype == dtype
    assert torch.equal(result["image"], arrays.flip(-1).rot90(1, (-2, -1)))
    assert torch.equal(result["vector"], arrays.flatten(1))


@pytest.mark.parametrize(
    ("spec", "block", "message"),
    [
        ("RandomHorizontalFlip()", {"image": torch.zeros(4, 9)}, r"a height and a width.*shape \(9,\)"),
        ("GaussianBlur(3)", {"image": torch.zeros(4, 3, 3, dtype=torch.complex64)}, "real samples.*complex64"),
        ("ColorJitter(0.1)", {"image": torch.zeros(4, 9, 9)}, "needs C x H x W"),
        ("ColorJitter(hue=0.1)", {"image": pictures(4, (5, 4, 4))}, "5 channels have no hue"),
        ("RandomCrop(4)", {"image": pictures(4), "big": pictures(4, (3, 32, 32))}, "16x16 and 'big' is 32x32"),
        ("MixUp()", {"image": pictures(4), "mask": pictures(4, (16, 16))}, "Use CutMix"),
        ("MixUp(num_classes=2)", {"image": pictures(4), "label": torch.arange(4)}, "is 2, but the data has 5"),
        ("Normalize([0, 0, 0], 1)", {"image": pictures(4), "depth": pictures(4, (1, 16, 16))}, "'depth'.*1 channel"),
        ("Pad(1, fill=(1, 2))", {"image": pictures(4)}, "fill has 2 values, and the images have 3 channels"),
        ("RandomCrop(20)", {"image": pictures(4)}, "20x20 crop does not fit in 16x16.*pad_if_needed"),
        ("RandomQuarterTurn()", {"image": pictures(4, (1, 4, 6))}, r"turns=\(0, 2\)"),
        ("RandomApply([CenterCrop(8)])", {"image": pictures(4)}, "3x16x16 and 3x8x8"),
    ],
)
def test_what_does_not_fit_the_fields_is_refused(spec, block, message):
    with pytest.raises(UsageError, match=message):
        run(spec, **block)


def test_a_callable_beside_a_mask_may_change_values_but_not_move_them():
    images, masks = pictures(), pictures(shape=(16, 16))
    assert torch.equal(run(torch.sqrt, images, mask=masks)["mask"], masks)
    with pytest.raises(UsageError, match=r"gets 'image' alone and moves.*mask"):
        run(lambda x: x.flip(-1), images, mask=masks)
