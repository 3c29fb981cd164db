"""A transform that would leave pixels or targets wrong is refused, and one that would not is let through."""

import numpy as np
import pytest
import torch
from PIL import ImageFilter, ImageOps
from torchvision import transforms as v1
from torchvision.transforms import v2

import shrinkpack
from shrinkpack import Loader, PackDataset, UsageError
from tests.loading.handmade import joined, labelled, write_pack
from tests.support import pack as make_pack

pytestmark = pytest.mark.filterwarnings("error::shrinkpack.ShrinkpackWarning")

OWN = np.random.default_rng(0)  # which no seed reaches


@pytest.fixture(scope="module")
def masked(tmp_path_factory):
    arrays = {"image": labelled(6, (3, 24, 24))["image"], "mask": np.zeros((6, 24, 24), np.uint8)}
    return write_pack(tmp_path_factory.mktemp("masked"), arrays)


MOVING = [
    v2.RandomHorizontalFlip(),
    v1.Compose([v1.ColorJitter(0.3), v1.RandomVerticalFlip(), v1.GaussianBlur(3)]),
    v1.RandomCrop(24, padding=4),
    v2.RandomResizedCrop(24),
    v2.Resize(12),
    v2.RandAugment(),
    lambda x: x.flip(-1) if torch.rand(()) < 0.3 else x,
    lambda x: x.flip(-2) if OWN.random() < 0.5 else x,
    lambda x: x.transpose(-1, -2),
    lambda x: x.roll(3, -1),
]
STAYING = [
    v2.Compose([v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5], [0.2])]),
    v1.Compose([v1.ColorJitter(0.4, 0.4, 0.4, 0.1), v1.GaussianBlur(5), v1.RandomErasing()]),
    v2.Compose([v2.RandomEqualize(), v2.RandomAutocontrast(), v2.RandomChannelPermutation()]),
    v2.Resize(24),
    lambda x: x / 255,
    lambda x: x * (torch.arange(24) // 8 != OWN.integers(6)),
    lambda x: (x - x.float().mean()) / (x.float().std() + 1),
    lambda x: x + torch.randn(x.shape),
    lambda x: x + torch.from_numpy(OWN.normal(size=x.shape)),
    lambda x: x.float().mean(-3, keepdim=True),
]


@pytest.mark.parametrize("transform", MOVING)
def test_what_moves_the_image_alone_is_refused(masked, transform):
    with pytest.raises(UsageError, match="mask would no longer line up"):
        PackDataset(masked, transform=transform)
    with pytest.raises(UsageError, match="mask would no longer line up"):
        PackDataset(masked).transform = transform
    with pytest.raises(UsageError, match="mask would no longer line up"):
        list(Loader(masked, augment=lambda batch: torch.stack([transform(x) for x in batch])))


@pytest.mark.parametrize("transform", STAYING)
def test_what_changes_only_values_is_let_through(masked, transform):
    assert PackDataset(masked, transform=transform)[0][0].shape[1:] == (24, 24)
    assert len(joined(Loader(masked, augment=lambda batch: torch.stack([transform(x) for x in batch])))[0]) == 6


def test_a_known_transform_is_refused_however_seldom_it_runs(masked):
    with pytest.raises(UsageError, match="line up"):
        PackDataset(masked, transform=v1.Compose([lambda x: x, v1.RandomApply([v1.RandomVerticalFlip()], p=0.001)]))


def test_functions_of_pillow_images_are_told_apart_too(masked):
    for fine in (v1.ToTensor(), np.array, lambda image: image.filter(ImageFilter.FIND_EDGES), ImageOps.grayscale):
        assert len(PackDataset(masked, pil=True, transform=fine)[0]) == 2
    with pytest.raises(UsageError, match="line up"):
        PackDataset(masked, pil=True, transform=ImageOps.mirror)


def test_an_image_may_be_scaled_down_beside_its_pair(tmp_path):
    images = labelled(6, (3, 24, 24))["image"]
    pairs = write_pack(tmp_path, {"image": images, "sharp": images})
    small, sharp = joined(Loader(pairs, augment=lambda x: torch.nn.functional.avg_pool2d(x, 2)))
    assert (small.shape[-1], sharp.shape[-1], PackDataset(pairs, transform=v2.Resize(12))[0][0].shape[-1]) == (
        12,
        24,
        12,
    )


def test_a_target_transform_is_not_dropped_in_silence(masked):
    with pytest.raises(UsageError, match="mask would stay unchanged"):
        PackDataset(masked, target_transform=lambda mask: mask > 0)


CLAMPING = [
    "ColorJitter(0.2)",
    "RandomApply([ColorJitter(hue=0.1)])",
    "GaussianNoise()",
    "RandAugment()",
    "AugMix()",
    "RandomInvert()",
    "RandomPhotometricDistort()",
]


@pytest.mark.parametrize("spec", CLAMPING)
@pytest.mark.parametrize(("low", "high", "dtype"), [(0, 255, "float32"), (-1, 1, "float32"), (-900, 900, "int16")])
def test_values_beyond_black_and_white_are_not_cut_off(tmp_path, spec, low, high, dtype):
    data = write_pack(tmp_path, {"image": np.random.default_rng(0).uniform(low, high, (9, 3, 8, 8)).astype(dtype)})
    for refused in (Loader, shrinkpack.preprocess):
        with pytest.raises(UsageError, match="cuts values off at 0 and 1"):
            refused(data, augment=spec)
    for scaling in (f"Normalize({low}, {high - low})", lambda x: (x - low) / (high - low)):
        assert 0.2 < joined(Loader(data, batch_size=9, augment=[scaling, spec], seed=0))[0].mean() < 0.8
    assert joined(Loader(data, augment="RandomHorizontalFlip(), GaussianNoise(clip=False)"))[0].max() > 0.9 * high


def test_floats_within_range_pass_even_at_the_ends(tmp_path):
    data = write_pack(tmp_path, {"image": (labelled()["image"] > 127).astype(np.float32)})
    assert len(list(Loader(data, batch_size=25, augment=CLAMPING))) == 2


def test_such_values_are_not_baked_either(out, inline):
    with pytest.raises(UsageError, match="cuts values off at 0 and 1"):
        make_pack(labelled()["image"].astype(np.float32), out, augment="ColorJitter(0.2)")


def test_normalised_pixels_are_not_cut_off(pack):
    with pytest.raises(UsageError, match="Put it before Normalize"):
        Loader(pack, augment="Normalize(0.5, 0.25), ColorJitter(0.2)")


@pytest.mark.parametrize("options", [{"normalize": (123.7, 58.4)}, {"augment": "Normalize(123.7, 58.4)"}])
def test_statistics_in_stored_levels_are_refused(pack, options):
    with pytest.raises(UsageError, match="Divide the mean and the std by 255"):
        Loader(pack, **options)


@pytest.mark.parametrize(("stored", "given"), [("uint8", "int64"), ("float32", "uint8")])
def test_preprocess_gives_an_array_the_scale_of_the_packs(out, inline, stored, given):
    make_pack(np.full((3, 5), 200, stored), out)
    prepare = shrinkpack.preprocess(out)
    assert torch.equal(prepare(np.full(5, 200, given)), next(iter(Loader(out)))[0][0])
    if stored == "uint8":
        with pytest.raises(UsageError, match="do not fit"):
            prepare(np.full(5, 0.5))
