"""The distributions of the random parameters, against numpy's and torchvision's own."""

import numpy as np
import pytest
import torch
from torchvision.transforms import v2

from shrinkpack import augment
from shrinkpack.augment import draws
from tests.augment.running import drawn, seeded

COUNT = 20_000


def assert_alike(ours, theirs):
    """By the test of Kolmogorov and Smirnov, which samples of one distribution fail once in a million times."""
    ours, theirs = np.sort(np.asarray(ours, float)), np.sort(np.asarray(theirs, float))
    both = np.concatenate([ours, theirs])
    gap = np.abs(ours.searchsorted(both, "right") / len(ours) - theirs.searchsorted(both, "right") / len(theirs)).max()
    assert gap < 2.7 * np.sqrt(1 / len(ours) + 1 / len(theirs))


@pytest.mark.parametrize("at_once", [100, COUNT])
def test_few_numbers_and_many_have_the_same_distributions(at_once):
    generator, rng = seeded(), np.random.default_rng(0)

    def many(draw, *arguments):
        return torch.cat([draw(at_once, *arguments, generator) for _ in range(COUNT // at_once)]).numpy()

    first, second = many(draws.uniform, (-2, 3)), many(draws.uniform, (-2, 3))
    assert_alike(first, rng.uniform(-2, 3, COUNT))
    assert abs(np.corrcoef([first[1:], first[:-1], second[1:]])[0, 1:]).max() < 0.03
    assert_alike(many(draws.up_to, 6), rng.integers(0, 7, COUNT))
    assert_alike(many(draws.chance, 0.3), rng.random(COUNT) < 0.3)
    assert many(draws.chance, 1).all() and not many(draws.chance, 0).any()


@pytest.mark.parametrize("alpha", [0.001, 0.2, 0.8, 1, 4, 1000])
def test_beta(alpha):
    """Very near 0 and 1, float32 cannot tell values apart."""
    ours, theirs = draws.beta(COUNT, alpha, seeded()).numpy(), np.random.default_rng(0).beta(alpha, alpha, COUNT)
    assert ours.dtype == np.float32 and 0 <= ours.min() <= ours.max() <= 1
    assert_alike(ours.astype(float).clip(1e-5, 1 - 1e-5), theirs.clip(1e-5, 1 - 1e-5))


@pytest.mark.parametrize("size", [(60, 60), (30, 90), (8, 100)])
def test_the_boxes_of_a_resized_crop(size):
    """In the thinnest image, many samples find no box in ten attempts."""
    torch.manual_seed(0)
    images = torch.zeros(1, 1, *size).expand(COUNT, -1, -1, -1)
    theirs = [v2.RandomResizedCrop.get_params(images[0], (0.08, 1), (3 / 4, 4 / 3)) for _ in range(3000)]
    ours = drawn(augment.RandomResizedCrop(8), images)["box"]
    for own, other in zip(ours.T, np.transpose(theirs), strict=True):
        assert_alike(own, other)


def test_the_boxes_of_erasing():
    torch.manual_seed(0)
    images = torch.zeros(1, 1, 20, 70).expand(COUNT, -1, -1, -1)
    theirs = [v2.RandomErasing.get_params(images[0], (0.02, 0.33), (0.3, 3.3), [0])[:4] for _ in range(3000)]
    ours = drawn(augment.RandomErasing(1), images)["box"]
    for own, other in zip(ours.T, np.transpose(theirs), strict=True):
        assert_alike(own, other)
