"""Each transform against the functional form in torchvision, and its draws against the draws there."""

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.v2 import functional as F

from shrinkpack import augment as A
from tests.augment.running import drawn, pictures, run, unit

SHAPE = (3, 13, 18)


def compare(transform, reference, images=None, atol=2e-5, misses=0.0):
    """`reference` takes one float image and its parameters as Python values."""
    images = pictures(shape=SHAPE, dtype=torch.float32) if images is None else images
    params = {name: values.tolist() for name, values in drawn(transform, images).items()}
    expected = [reference(x, **{name: p[i] for name, p in params.items()}) for i, x in enumerate(unit(images))]
    result, expected = unit(run(transform, images)["image"]), torch.stack(expected)
    assert result.shape == expected.shape
    assert (~((result - expected).abs() <= atol)).float().mean() <= misses


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
@pytest.mark.parametrize("padding", [0, 4, (1, 3), (1, 2, 3, 0)])
@pytest.mark.parametrize("size", [(13, 18), (7, 9)])
def test_crop_and_pad(mode, padding, size):
    def padded(x):
        return F.pad(x, padding if isinstance(padding, int) else list(padding), padding_mode=mode)

    compare(A.Pad(padding, padding_mode=mode), padded, atol=0)
    crop = A.RandomCrop(size, padding, padding_mode=mode)
    for images in (pictures(40, SHAPE), pictures(40, SHAPE, torch.float32)):
        compare(crop, lambda x, top, left: F.crop(padded(x), top, left, *size), images, atol=0)


@pytest.mark.parametrize("shape", [SHAPE, (3, 120, 90)])
def test_crop_with_a_fill_and_padding_if_needed(shape):
    size, fill = (shape[1] + 12, shape[2] - 8), [10 / 255, 200 / 255, 1.0]
    crop = A.RandomCrop(size, padding=2, pad_if_needed=True, fill=(10, 200, 255))
    compare(crop, lambda x, top, left: F.crop(F.pad(x, [2, 10], fill), top, left, *size), pictures(shape=shape))


@pytest.mark.parametrize("size", [(8, 8), (10, 13), (16, 7), (20, 21)])
def test_centre_crop(size):
    compare(A.CenterCrop(size), lambda x: F.center_crop(x, list(size)), atol=0)


@pytest.mark.parametrize("shape", [SHAPE, (1, 8, 8)])
def test_flips(shape):
    images = pictures(shape=shape)
    compare(A.RandomHorizontalFlip(), lambda x, chosen: F.horizontal_flip(x) if chosen else x, images, atol=0)
    compare(A.RandomVerticalFlip(), lambda x, chosen: F.vertical_flip(x) if chosen else x, images, atol=0)
    compare(A.RandomHorizontalFlip(0), lambda x, chosen: x, images, atol=0)


@pytest.mark.parametrize(("turns", "shape"), [((0, 1, 2, 3), (3, 9, 9)), ((0, 2), SHAPE), ((1, 3), SHAPE)])
def test_quarter_turns(turns, shape):
    compare(A.RandomQuarterTurn(turns), lambda x, turns: F.rotate(x, 90 * turns, expand=True), pictures(30, shape))


@pytest.mark.parametrize("mode", ["bilinear", "bicubic", "nearest", "nearest-exact"])
@pytest.mark.parametrize("antialias", [True, False])
def test_resizing(mode, antialias):
    options = {"interpolation": InterpolationMode(mode), "antialias": antialias}
    compare(A.Resize((7, 25), **options), lambda x: F.resize(x, [7, 25], **options))
    for shape in (SHAPE, (1, 70, 90)):
        crop, images = A.RandomResizedCrop((7, 16), **options), pictures(shape=shape, dtype=torch.float32)
        compare(crop, lambda x, box: F.resized_crop(x, *box, [7, 16], **options), images)


@pytest.mark.parametrize("shape", [SHAPE, (3, 70, 90)])
def test_bicubic_keeps_integer_pixels_in_range(shape):
    result = unit(run(A.RandomResizedCrop(40, interpolation="bicubic"), (pictures(shape=shape) & 1) * 255)["image"])
    assert (result.min(), result.max()) == (0, 1)


@pytest.mark.parametrize(("size", "max_size"), [(8, None), ([20], None), (20, 24), (None, 10)])
@pytest.mark.parametrize("shape", [SHAPE, (1, 18, 13)])
def test_resize_by_the_shorter_side(size, max_size, shape):
    compare(A.Resize(size, max_size=max_size), v2.Resize(size, max_size=max_size), pictures(2, shape, torch.float32))


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
@pytest.mark.parametrize(("fill", "center"), [(0, None), ([0.2, 0.5, 0.9], [3, 8])])
def test_rotation_and_affine(mode, fill, center):
    options = {"interpolation": InterpolationMode(mode), "fill": fill, "center": center}
    misses = 0.002 * (mode == "nearest")  # ties between two pixels
    compare(A.RandomRotation(180, **options), lambda x, angle, matrix: F.rotate(x, angle, **options), misses=misses)
    compare(
        A.RandomAffine(60, (0.2, 0.3), (0.6, 1.5), (-20, 20, -10, 30), **options),
        lambda x, angle, shift, scale, shear, matrix: F.affine(x, angle, shift, scale, shear, **options),
        misses=misses,
    )


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
@pytest.mark.parametrize("amounts", [(1,), (0, 1), (0, 0, 1), (0, 0, 0, 0.5), (0.3, 0.3), (0.5, 0.5, 0.5, 0.2)])
def test_colour_jitter(channels, dtype, amounts):
    def reference(x, **factors):
        for name in ("brightness", "contrast", "saturation", "hue"):
            if name in factors:
                x = getattr(F, f"adjust_{name}")(x, torch.tensor(factors[name]).item())
        return x

    images = pictures(shape=(channels, 13, 18), dtype=dtype)
    images[:, :, 0], images[:, :, 1], images[:, 0, 2] = 0, images[:, :1, 1].clone(), images[:, -1, 2].clone()
    compare(A.ColorJitter(*amounts), reference, images)


def test_jitter_takes_the_mean_of_other_channel_counts_as_gray():
    x = unit(pictures(shape=(5, 6, 6)))
    expected = (x * 1.5).clamp(0, 1)
    expected = (expected + expected.mean((1, 2, 3), keepdim=True)) / 2
    expected = expected * 0.25 + expected.mean(1, keepdim=True) * 0.75
    result = run(A.ColorJitter((1.5, 1.5), (0.5, 0.5), (0.25, 0.25)), pictures(shape=(5, 6, 6)))["image"]
    torch.testing.assert_close(result, expected)


def test_gray():
    compare(A.RandomGrayscale(0.5), lambda x, chosen: F.rgb_to_grayscale(x, 3) if chosen else x)
    for channels in (1, 3):
        compare(A.Grayscale(channels), v2.Grayscale(channels))
        compare(A.Grayscale(3), v2.Grayscale(3), pictures(shape=(channels, 4, 4)))


@pytest.mark.parametrize(("kernel", "sigma"), [((3, 7), (0.1, 2)), ((51, 51), (0.1, 2)), ((61, 1), (5, 20))])
def test_blur(kernel, sigma):
    images = pictures(4, (2, 32, 40), torch.float32)
    compare(A.GaussianBlur(kernel, sigma), lambda x, sigma: F.gaussian_blur(x, list(kernel), [sigma] * 2), images)


def test_a_blur_wider_than_the_image_reflects_again():
    x = pictures(1, (1, 6, 6), torch.float32)
    wide = F.pad(F.pad(x, [5], padding_mode="reflect"), [15], padding_mode="reflect")
    expected = F.center_crop(F.gaussian_blur(wide, [31, 31], [4.0, 4.0]), [6, 6])
    torch.testing.assert_close(run(A.GaussianBlur(31, 4), x)["image"], expected)


def test_noise_is_normal_and_independent():
    noise = run(A.GaussianNoise(0.25, 2, clip=False), torch.zeros(64, 3, 33, 33))["image"].flatten(1)
    torch.manual_seed(0)
    expected = F.gaussian_noise(torch.zeros(64, 3, 33, 33), 0.25, 2, clip=False)
    levels = torch.tensor([0.001, 0.02, 0.2, 0.5, 0.8, 0.98, 0.999])
    torch.testing.assert_close(noise.quantile(levels), expected.quantile(levels), atol=0.15, rtol=0)
    assert (noise.corrcoef() - torch.eye(64)).abs().max() < 0.08
    for lag in (1, 33, 1634):
        assert torch.stack([noise[:, lag:].flatten(), noise[:, :-lag].flatten()]).corrcoef()[0, 1].abs() < 0.012
    clipped = run(A.GaussianNoise(0.25, 2), torch.zeros(64, 3, 33, 33))["image"]
    assert torch.equal(clipped.flatten(1), noise.clamp(0, 1))


@pytest.mark.parametrize(("value", "expected"), [(0, [0.0]), (51, [0.2]), ((0.2, 0.4, 1.0), [0.2, 0.4, 1.0])])
def test_erasing(value, expected):
    colour = torch.tensor(expected)[:, None, None]
    compare(A.RandomErasing(0.7, value=value), lambda x, box, key: F.erase(x, *box, colour), pictures(shape=SHAPE))


def test_erasing_with_noise_changes_only_the_box():
    erasing, images = A.RandomErasing(1, value="random"), torch.full((200, *SHAPE), 9.0)
    result = run(erasing, images)["image"]
    inside = [F.erase(x * 0, *box, 1).bool() for x, box in zip(images, drawn(erasing, images)["box"], strict=True)]
    assert torch.equal(result != 9, torch.stack(inside))
    assert result[result != 9].std() == pytest.approx(1, abs=0.03)


def test_normalize():
    mean, std = [0.4, 0.5, 0.6], [0.2, 0.3, 0.1]
    compare(A.Normalize(mean, std), lambda x, **_: F.normalize(x, mean, std), pictures(shape=SHAPE))


@pytest.mark.parametrize("name", ["MixUp", "CutMix"])
def test_mixing_within_each_batch(name):
    images, labels = pictures(11, SHAPE, torch.float32), torch.arange(11) % 5
    ours, theirs = getattr(A, name)(), getattr(v2, name)(num_classes=5)
    result, params = run(ours, images, label=labels), drawn(ours, images)
    for row in range(11):
        batch = slice(row - row % 4, row - row % 4 + 4)
        share = params["share"][row].item()
        given = {"labels": labels[batch], "batch_size": len(labels[batch]), "lam": share, "lam_adjusted": share}
        if name == "CutMix":
            top, left, height, width = params["box"][row].tolist()
            given["box"] = left, top, left + width, top + height
            assert share == pytest.approx(1 - height * width / (13 * 18))
        torch.testing.assert_close(result["image"][row], theirs.transform(images[batch], given)[row % 4])
        torch.testing.assert_close(result["label"][row], theirs.transform(given["labels"], given)[row % 4])


def box(*names):
    return lambda p: [p[name] for name in names]


@pytest.mark.parametrize(
    ("theirs", "names", "numbers"),
    [
        (v2.RandomCrop(12, padding=(1, 2, 3, 4)), ["top", "left"], box("top", "left")),
        (v2.RandomResizedCrop(8), ["box"], box("top", "left", "height", "width")),
        (v2.RandomResizedCrop(8, (0.99, 1), (0.2, 0.3)), ["box"], box("top", "left", "height", "width")),
        (v2.RandomErasing(1, ratio=(0.3, 1)), ["box"], box("i", "j", "h", "w")),
        (v2.RandomRotation((-10, 50)), ["angle"], box("angle")),
        (
            v2.RandomAffine(10, (0.1, 0.4), (0.5, 2), 7),
            ["angle", "shift", "scale", "shear"],
            lambda p: [p["angle"], *p["translate"], p["scale"], *p["shear"]],
        ),
        (
            v2.ColorJitter(1.5, 0.3, (0.2, 0.5), 0.1),
            ["brightness", "contrast", "saturation", "hue"],
            box("brightness_factor", "contrast_factor", "saturation_factor", "hue_factor"),
        ),
        (v2.GaussianBlur(3), ["sigma"], lambda p: p["sigma"][:1]),
        (v2.MixUp(alpha=0.3), ["share"], box("lam")),
        (v2.CutMix(alpha=2.0), ["share"], box("lam_adjusted")),
    ],
    ids=lambda value: type(value).__name__ if isinstance(value, v2.Transform) else "",
)
def test_draws_are_distributed_as_torchvisions(theirs, names, numbers):
    images = torch.zeros(1, *SHAPE).expand(20_000, -1, -1, -1)
    torch.manual_seed(0)
    expected = torch.tensor([numbers(theirs.make_params([images[0]])) for _ in range(1500)]).float()
    params = drawn(A.as_compose(theirs).transforms[0], images)
    ours = torch.cat([params[name].view(len(images), -1).float() for name in names], 1)
    for mine, reference in zip(ours.T, expected.T, strict=True):
        points = reference[:200, None] + 1e-6
        assert ((mine <= points).float().mean(1) - (reference <= points).float().mean(1)).abs().max() < 0.05


def test_resizing_floats_to_one_column_keeps_each_row():
    images = pictures(2, dtype=torch.float32)
    expected = np.asarray(Image.fromarray(images[1, 2].numpy()).resize((1, 5), Image.BILINEAR))
    np.testing.assert_allclose(run("Resize((5, 1))", images)["image"][1, 2], expected, atol=1e-6)
