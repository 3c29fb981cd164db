"""The transforms that give each sample a scale of its own, against torchvision."""

import pytest
import torch
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional

from shrinkpack import UsageError
from shrinkpack.augment import RandomPhotometricDistort, as_compose
from shrinkpack.augment.ops.steps import Action
from tests.augment.running import drawn, pictures, plan_for, run

SCALES = [
    v2.ScaleJitter((40, 30), (0.3, 2.0)),
    v2.RandomResize(12, 50, interpolation=v2.InterpolationMode.BICUBIC),
    v2.RandomShortestSize([15, 24, 45], 50),
    v2.RandomZoomOut({tv_tensors.Image: (9, 80, 200), "others": 0}, (1.0, 3.0), 0.7),
]
CROP = v2.RandomCrop((25, 28), pad_if_needed=True, fill=40)


@pytest.mark.parametrize("scale", SCALES[:3], ids=repr)
def test_pixels_and_masks_are_torchvisions_for_the_same_draw(scale):
    block = {"image": pictures(20, (3, 21, 33)), "mask": pictures(20, (21, 33)) % 7}
    (crop,) = plan_for([scale, CROP], block).operations[0].crops
    result = run([scale, CROP], **block)
    for at, (*_, height, width, top, left, _, _) in enumerate(crop.table.tolist()):
        image = functional.resize(block["image"][at], (height, width), scale.interpolation)
        mask = functional.resize(block["mask"][at][None], (height, width), v2.InterpolationMode.NEAREST_EXACT)
        for name, x, fill in (("image", image, 40), ("mask", mask, 255)):
            expected = functional.crop(functional.pad(x, 50, fill), top + 50, left + 50, 25, 28)
            assert torch.equal(result[name][at], expected.squeeze(0)), name


@pytest.mark.parametrize("scale", SCALES, ids=repr)
def test_sizes_and_places_have_torchvisions_distribution(scale):
    """On a canvas that holds every result, the extent of a white image shows its size and its place."""
    torch.manual_seed(0)
    white, recipe = torch.full((1500, 3, 20, 32), 255, dtype=torch.uint8), v2.Compose([scale, v2.CenterCrop(100)])
    ours, theirs = run(recipe, white)["image"], torch.stack([recipe(tv_tensors.Image(x)) for x in white])
    for axis in (1, 2):
        for level in (255, 9):
            profiles = [(x[:, 0] == level).any(axis).float().mean(0) for x in (ours, theirs)]
            assert (profiles[0] - profiles[1]).abs().max() < 0.07


def test_a_letterbox_keeps_the_shape_and_pads_evenly():
    images, masks = pictures(2, (3, 20, 50)), pictures(2, (20, 50)) % 3
    result = run("Letterbox(25)", images, mask=masks)
    assert torch.equal(result["image"], functional.pad(functional.resize(images, (10, 25)), [0, 7, 0, 8], 114))
    assert (result["mask"][:, :7] == 255).all() and (result["mask"][:, 7:17] < 3).all()


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("ScaleJitter(30)", "ScaleJitter: it gives each sample another size.*RandomCrop"),
        ("RandomZoomOut(), Resize(20)", "RandomZoomOut: it gives each sample another size"),
        ("RandomResize(9, 20), MixUp(), CenterCrop(9)", r"MixUp\(.* cannot come before.*Move it after"),
        ("RandomResize(5, 9), RandomCrop(12)", "does not fit.*pad_if_needed"),
        ("ScaleJitter(60000), CenterCrop(9)", "enlarges a sample"),
    ],
)
def test_what_cannot_share_a_batch_is_refused(spec, message):
    with pytest.raises(UsageError, match=message):
        as_compose(spec).most_pixels((16, 16))
        run(spec, pictures())


def test_photometric_distortion_is_torchvisions_for_the_same_draw():
    theirs, images = v2.RandomPhotometricDistort(), pictures(300, (3, 6, 6), torch.float32)
    assert as_compose(theirs).transforms == [RandomPhotometricDistort()]
    params, results = drawn(RandomPhotometricDistort(), images), run(theirs, images)["image"]
    for image, result, actions, amounts in zip(images, results, params["action"], params["amounts"], strict=True):
        taken = {Action(action.item()): amount for action, amount in zip(actions, amounts, strict=True)}
        factors = {
            "brightness": Action.BRIGHTEN,
            "contrast": Action.CONTRAST,
            "saturation": Action.SATURATE,
            "hue": Action.TURN_HUE,
        }
        own = {f"{name}_factor": taken[key][0].item() if key in taken else None for name, key in factors.items()}
        order = taken[Action.PERMUTE][:3].long() if Action.PERMUTE in taken else None
        expected = theirs.transform(image, own | {"contrast_before": bool(actions[1]), "channel_permutation": order})
        torch.testing.assert_close(result, expected, rtol=0, atol=1e-4)
    shares = (params["action"] > 0).float().mean(0)
    torch.testing.assert_close(shares, torch.tensor([0.5, 0.25, 0.5, 0.5, 0.25, 0.5]), rtol=0, atol=0.09)
