"""Seeded random pipelines, on a kernel and on torch, which tests/augment holds against torchvision."""

import random
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch

from shrinkpack import Loader, augment
from shrinkpack.loading.backends.choosing import torch_only
from tests.loading.handmade import PLACEMENTS, joined, write_pack

SIDES = (1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 31, 32, 33, 40, 67, 131)

_BY_TORCH = {}  # by a random pipeline's seed and number, since every kernel is given the same ones


def on_torch(pack, **options):
    with torch_only():
        return joined(Loader(pack, device="cpu", **options))


class Kernel(NamedTuple):
    """Calling it makes an epoch, with each field in one tensor on the CPU."""

    backend: str
    device: str = "cpu"

    def __call__(self, pack, **options):
        loader = Loader(pack, device=self.device, **options)
        assert loader.backend == self.backend, loader.backend_reason
        return [x.cpu() for x in joined(loader)]


def assert_close(got, expected, *, atol=2e-5, ties=0, note=""):
    """Labels and masks are equal. Values may be rounded either way to their dtype, and `ties` of them to a level."""
    for x, y in zip(got, expected, strict=True):
        assert (x.dtype, x.shape, x.is_contiguous()) == (y.dtype, y.shape, y.is_contiguous()), note
        if x.dtype == torch.int64:
            assert torch.equal(x, y), note
        else:
            white = {torch.uint8: 255, torch.uint16: 65535}.get(x.dtype)
            largest = y.double().abs().max().clamp(min=1)
            most = 1 + atol * white if white else (atol + torch.finfo(x.dtype).eps) * largest
            errors = (x.double() - y.double()).abs()
            assert (errors > most).sum() <= ties and errors.max() <= most + 2 * largest / 255, note


def fields(rng, shape, dtype="uint8", mask="uint8", count=6):
    values = rng.random((count, *shape), np.float32)
    image = values if dtype == "float32" else (values * (np.iinfo(dtype).max + 0.99)).astype(dtype)
    ids = rng.integers(0, np.iinfo(mask).max, (count, *shape[-2:]), mask, endpoint=True)
    pair = rng.integers(0, 256, (count, 2, *shape[-2:]), np.uint8)
    return {"image": image, "mask": ids, "pair": pair, "label": np.arange(count) % 3}


def random_transform(r, size, channels, has_mask, depth=0):
    """With parameters from the usual to the extreme."""
    side = r.choice(SIDES[:-1]), r.choice(SIDES[:-1])
    fill = r.choice([0, 77, 0.3, 999, tuple(r.randrange(256) for _ in range(channels))])
    mode = r.choice(["constant", "constant", "edge", "reflect", "symmetric"])
    padding = tuple(r.choice([0, 1, 4, 50]) for _ in range(4))
    smooth = r.choice(["nearest", "bilinear"])
    resizing = {"interpolation": r.choice(["bilinear", "bicubic", "nearest", "nearest-exact"])}
    resizing["antialias"] = r.random() < 0.7

    def amount(most):
        return r.choice([None, 0.4 * most, most, (0, 0)])

    def varying():
        return r.choice([augment.ScaleJitter(side, (0.3, 2), **resizing), augment.RandomZoomOut(fill, (1, 2.5))])

    def inner():
        while (each := random_transform(r, size, channels, has_mask, depth + 1)).output_size(size) != size:
            pass
        return each

    makers = [
        lambda: augment.RandomCrop(side, padding, True, fill, mode),
        lambda: augment.RandomCrop(size, r.randrange(5), fill=fill, padding_mode=mode),
        lambda: augment.RandomCrop((r.randint(1, size[0]), r.randint(1, size[1]))),
        lambda: augment.CenterCrop(side),
        lambda: augment.Pad(padding, fill, mode),
        lambda: augment.RandomHorizontalFlip(r.choice([0.5, 1])),
        lambda: augment.RandomVerticalFlip(),
        lambda: augment.RandomQuarterTurn((0, 1, 2, 3) if size[0] == size[1] else r.choice([(0, 2), (1, 3)])),
        lambda: augment.Resize(side, **resizing),
        lambda: augment.RandomResizedCrop(side, r.choice([(0.08, 1), (0, 0.01), (2, 3)]), **resizing),
        lambda: augment.RandomResizedCrop(side, interpolation="random"),
        lambda: augment.Letterbox(side[::-1], fill),
        lambda: augment.Compose([varying(), varying(), r.choice([augment.Resize(side), augment.CenterCrop(side)])]),
        lambda: augment.Compose([varying(), augment.RandomCrop(side, None, True, fill)]),
        lambda: augment.RandomRotation(r.choice([10, 720, (90, 90), (45, 45)]), smooth, fill=fill),
        lambda: augment.RandomAffine(30, (0.3, 1), r.choice([(0.5, 2), (0.01, 0.02)]), 40, smooth, fill, (1, 2)),
        lambda: augment.RandomAffine(0, (0.3, 1), r.choice([(0.3, 3), (0.01, 0.02)]), None, "bilinear", fill),
        lambda: augment.ColorJitter(amount(1), amount(1), amount(1), amount(0.5) if channels in (1, 3) else None),
        lambda: augment.RandomGrayscale(0.5),
        lambda: augment.RandomErasing(0.8, value=r.choice([fill, "random", "random-color"])),
        lambda: augment.ToTensor(),
        lambda: augment.RandomInvert(),
        lambda: augment.RandomAdjustSharpness(r.choice([0, 1.7])),
        lambda: augment.Normalize(0.4, 0.9),
        lambda: augment.GaussianBlur((r.choice([1, 3, 23]), r.choice([1, 5, 41])), r.choice([(0.1, 2), 0.01, 9])),
        lambda: augment.GaussianNoise(r.choice([0, 0.2]), 0.3, r.random() < 0.5),
        lambda: r.choice([augment.CutMix(), augment.CutMix(0.2) if has_mask else augment.MixUp()]),
    ]
    if depth < 2:
        makers += [lambda: augment.RandomApply([inner(), inner()]), lambda: augment.RandomChoice([inner(), inner()])]
    return r.choice(makers)()


# The kernels must agree with torch on values beyond 0..1 too, which no statistics need reveal.
@mock.patch("shrinkpack.loading.pipeline.check_value_range", lambda *_: None)
def check_random_pipelines(on_kernel, tmp_path, seed, count=12):
    r, rng = random.Random(seed), np.random.default_rng(seed)
    shape = r.choice([1, 3, 3, 4]), r.choice(SIDES), r.choice(SIDES)
    shape = r.choice([shape, shape, (*shape[:2], shape[1])])
    dtype = r.choice(["uint8", "uint8", "uint16", "float32"])
    arrays = fields(rng, shape, dtype, r.choice(["uint8", "uint16", "int32"]))
    if r.random() < 0.4:
        del arrays["mask"]
    if r.random() < 0.3:
        arrays["label"] = rng.random((6, *r.choice([(), (4,)])), np.float32)
    pack = write_pack(tmp_path, arrays)
    for number in range(count):
        transforms, size = [], shape[1:]
        for _ in range(r.randrange(5)):
            transforms.append(random_transform(r, size, shape[0], "mask" in arrays))
            size = transforms[-1].output_size(size)
        compose = augment.Compose(transforms)
        options = {"batch_size": 4, "shuffle": True, "seed": seed, "augment": compose}
        options |= {"placement": r.choice(PLACEMENTS), "channels_last": r.random() < 0.3}
        options["dtype"] = r.choice([torch.float32] * 4 + [torch.float16, torch.bfloat16])
        if not compose.normalizes:
            options |= r.choice([{}, {}, {"normalize": True}, {"dtype": None}])
        if (seed, number) not in _BY_TORCH:
            _BY_TORCH[seed, number] = on_torch(pack, **options)
        expected = _BY_TORCH[seed, number]
        # Coordinates are float32 in torch, so on noise the error of a resampled value grows with the side.
        atol = 1e-3 if compose.resizes or "'bilinear'" in compose.spec else 2e-5
        ties = int(compose.resizes)  # torch sums levels as integers, and the kernels in float32
        assert_close(on_kernel(pack, **options), expected, atol=atol, ties=ties, note=f"{shape} {dtype} {options}")


POLICIES = (
    "RandAugment(4, 14)",
    "RandAugment(3, interpolation='bilinear', fill=90)",
    "RandomCrop(SIZE, 3), RandomHorizontalFlip(), RandAugment(), RandomErasing(), RandomChoice([MixUp(), CutMix()])",
    "TimmRandAugment('rand-m7-n3-p0.9-mstd2'), TimmRandAugment('rand-p1-t3a')",
    "TrivialAugmentWide(), RandomVerticalFlip(), AutoAugment('cifar10')",
    "AugMix(), RandomHorizontalFlip(), RandomApply([AugMix(9, 2, 2)]), RandomQuarterTurn((1, 3))",
    "RandomEqualize(1), RandomAutocontrast(1), ColorJitter(0, 0.4), RandomSolarize(0.5), RandomPosterize(3)",
    "RandomResizedCrop(SIZE), RandomPerspective(p=0.8), RandomPerspective(0.9, 1, 'nearest', 0.5)",
    "Grayscale(), RandomEqualize(), RandomErasing(1, value='random'), Grayscale(3), ColorJitter(0.3, 0.3, 0.3, 0.3)",
    "Grayscale(3), RandomErasing(1, value='random-color'), RandomPhotometricDistort(p=0.9)",
)


def check_policy(on_kernel, tmp_path, spec, shape):
    """These have steps at which the last bit of a value, or of a place, can change a level or a pixel."""
    arrays = fields(np.random.default_rng(0), shape, count=14)
    arrays = {"image": arrays["image"] // 2 + 40, "label": arrays["label"]}
    pack, options = (
        write_pack(tmp_path, arrays),
        {"batch_size": 7, "seed": 1, "augment": spec.replace("SIZE", str(shape[1:]))},
    )
    for got, expected in zip(on_kernel(pack, **options), on_torch(pack, **options), strict=True):
        errors = (got - expected).abs().reshape(14, -1)
        assert got.shape == expected.shape and (errors > 1e-4).float().mean() < 0.01
        assert (errors > 0.01).float().mean(1).max() < 0.02


ODD_SHAPES = [(1, 1, 1), (3, 2, 5), (1, 7, 3), (3, 33, 17), (3, 90, 101)]
PASTED = (
    "HorizontalFlip(p=0.5), CLAHE(p=0.7), VerticalFlip(p=0.5), CLAHE(tile_grid_size=(3, 5), p=0.7), ToGray(1)",
    "Transpose(), Affine((0.2, 1.3), rotate=(-30, 30), border_mode=REFLECT, p=0.8), Perspective(border_mode=SYMMETRIC)",
    "RandomResizedCrop((70, 67)), Rotate(fill=99, fill_mask=3), ColorJitter(p=0.7), CLAHE(p=0.5), Normalize(0, 1)",
    "HueSaturationValue(), RandomGamma(p=0.5), GaussianBlur(p=0.5), GaussNoise(p=0.5), CoarseDropout(fill_mask=0)",
)


def check_pasted(on_kernel, tmp_path, shape):
    """CLAHE magnifies a value that is rounded the other way, so only the mean error is small."""
    from tests.augment.pasted import made

    arrays = fields(np.random.default_rng(0), shape)
    pack = write_pack(tmp_path, {"image": arrays["image"], "mask": arrays["mask"]})
    for text in PASTED:
        options = {"batch_size": 6, "seed": 0, "augment": made(text)}
        (images, masks), (expected, expected_masks) = on_kernel(pack, **options), on_torch(pack, **options)
        assert images.shape == expected.shape and (images - expected).abs().mean() < 0.003, text
        assert (masks != expected_masks).float().mean() < 0.001, text
