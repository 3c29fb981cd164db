"""Pipelines: callables, choices, windows, and use with no pack."""

import random

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torchvision import tv_tensors

from shrinkpack import augment as A
from shrinkpack.errors import UsageError
from tests.augment.running import EXAMPLES, pictures, plan_for, run, seeded, unit


def test_properties_see_into_nested_transforms():
    plain = A.as_compose("RandomCrop(8)")
    assert (plain.normalizes, plain.output_size((9, 9))) == (False, (8, 8))
    nested = A.as_compose(["RandomApply([MixUp(), Normalize(0, 1)])", A.RandomApply([torch.sqrt])])
    assert (nested.normalizes, nested.spec) == (True, None)
    assert A.as_compose([torch.sqrt]).output_size((9, 9)) is None


def test_a_callable_gets_each_batch_as_floats_and_may_change_the_shape():
    seen = []

    def halve(batch):
        seen.append((len(batch), batch.dtype))
        return batch[:, :1, ::2, ::2]

    images = pictures(10)
    result = run([halve, "RandomHorizontalFlip(1), RandomCrop(8)"], images)["image"]
    assert seen == [(4, torch.float32), (4, torch.float32), (2, torch.float32)]
    torch.testing.assert_close(result, unit(images)[:, :1, ::2, ::2].flip(-1))


def test_a_random_callable_follows_the_seed_and_leaves_the_global_generators_alone():
    def shake(batch):
        return batch + torch.rand(()) + random.random() + np.random.rand()

    def states():
        return torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist()

    images, before = torch.zeros(8, 1, 4, 4), states()
    pipeline = [shake, "RandomCrop(4, 1)"]
    whole = run(pipeline, images)["image"]
    assert states() == before
    assert torch.equal(plan_for(pipeline, {"image": images}).apply({"image": images[4:]}, 4)["image"], whole[4:])
    assert whole[:4].max() != whole[4:].max()
    assert whole.max() != run(pipeline, images, seed=1)["image"].max()


@pytest.mark.parametrize(
    ("function", "found"), [(lambda x: x[0], r"shape \(3, 16, 16\)"), (lambda x: None, "NoneType")]
)
def test_a_callable_must_return_the_batch(function, found):
    with pytest.raises(UsageError, match=f"<lambda> got a batch.*returned {found}"):
        run(function, pictures())


@pytest.mark.parametrize(
    ("spec", "shares"),
    [
        ("RandomApply([Normalize(-1, 1)], p=0.2)", [0.8, 0.2, 0]),
        ("RandomApply([Normalize(-1, 1)], p=0)", [1, 0, 0]),
        ("RandomApply([Normalize(-1, 1), Normalize(-1, 1)], p=1)", [0, 0, 1]),
        ("RandomChoice([Identity(), Normalize(-1, 1), Normalize(-2, 1)], p=[1, 3, 4])", [0.125, 0.375, 0.5]),
    ],
)
def test_branches_are_taken_in_their_shares(spec, shares):
    result = run(spec, torch.zeros(8000, 1, 1, 1, dtype=torch.uint8))["image"]
    assert (result.long().flatten().bincount(minlength=3) / 8000).tolist() == pytest.approx(shares, abs=0.02)


def test_labels_that_were_not_mixed_become_one_hot_beside_those_that_were():
    labels = run("RandomApply([MixUp()])", pictures(40), label=torch.arange(40) % 5)["label"]
    torch.testing.assert_close(labels.sum(1), torch.ones(40))
    assert 10 < (labels[torch.arange(40), torch.arange(40) % 5] == 1).sum() < 30


@pytest.mark.parametrize(
    ("spec", "level"),
    [
        ("Pad(1, 51)", 0.2),
        ("Pad(1, 0.2)", 0.2),
        ("Pad(1, 1)", 1 / 255),
        ("ToTensor(), Pad(1, 1)", 1),
        ("Pad(1, 1.0)", 1),
    ],
)
def test_fill_is_in_stored_levels_until_to_tensor(spec, level):
    for prefix in ("", "ColorJitter(0.1), "):
        assert unit(run(prefix + spec, pictures())["image"])[0, 0, 0, 0] == pytest.approx(level)


def test_a_leading_crop_splits_off_as_a_window():
    window, rest = A.as_compose("RandomVerticalFlip(), RandomCrop((4, 6)), ColorJitter(0.1)").split_window((6, 9))
    assert (window.size, rest) == ((4, 6), A.as_compose("RandomVerticalFlip(), ColorJitter(0.1)"))
    corners = window.draw(500, seeded())
    assert corners.dtype == torch.int64
    assert corners.unique(dim=0).tolist() == [[top, left] for top in range(3) for left in range(4)]
    window, rest = A.as_compose("CenterCrop(4)").split_window((7, 9))
    assert (window.draw(1, seeded()).tolist(), rest.transforms) == ([[2, 2]], [])


@pytest.mark.parametrize(
    "spec",
    [
        "",
        "RandomCrop(4, 1)",
        "ColorJitter(0.1), RandomCrop(4)",
        "CenterCrop(12)",
        "RandomVerticalFlip(), CenterCrop(4)",
    ],
)
def test_no_window_where_it_would_change_the_result(spec):
    assert A.as_compose(spec).split_window((7, 9)) is None


def test_cropping_large_images_makes_nothing_larger_than_the_crops():
    sizes = []

    class Sizes(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            if not function.is_view:
                sizes.append(result.nbytes)
            return result

    block = {"image": torch.zeros(4, 3, 1040, 1920, dtype=torch.uint8)}
    with Sizes():
        plan_for("RandomCrop(256), RandomHorizontalFlip()", block).apply(block, 0)
    assert max(sizes) == 4 * 3 * 256 * 256


@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16, torch.bfloat16, torch.float32, torch.float64])
def test_a_direct_call_keeps_the_dtype_and_leaves_its_input_alone(dtype):
    images = pictures(dtype=dtype)
    result = A.Compose([A.RandomHorizontalFlip(1), A.ColorJitter((0.5, 0.5))])(images)
    assert result.dtype == dtype
    assert torch.equal(images, pictures(dtype=dtype))
    torch.testing.assert_close(unit(result), unit(images).flip(-1) / 2, atol=0.6 / 255, rtol=0)


def test_a_direct_call_is_free_of_the_default_dtype_and_device():
    pipeline, images = A.Compose([[spec, "Resize((16, 16))"] for spec in EXAMPLES.values()]), pictures()
    expected = pipeline(images, generator=seeded())
    torch.set_default_dtype(torch.float64)
    try:
        with torch.device("meta"):
            result = pipeline(images, generator=seeded())
    finally:
        torch.set_default_dtype(torch.float32)
    torch.testing.assert_close(result, expected)


def test_a_direct_call_follows_the_global_seed_or_a_generator():
    crop, images = A.RandomCrop(8), pictures()
    torch.manual_seed(3)
    first, second = crop(images), crop(images)
    assert not torch.equal(first, second)
    assert torch.equal(first, crop(images, generator=seeded(3)))


def test_a_direct_call_tells_masks_pairs_and_labels_apart():
    images, ids, labels = pictures(), pictures(shape=(16, 16)) % 5, torch.arange(12)
    others = labels, ids, tv_tensors.Mask(ids[:, None]), images, "names"
    x, y, mask, deep_mask, pair, names = A.Compose("Pad(1), ToTensor()")(images, *others, ignore_index=9)
    torch.testing.assert_close(x[..., 1:-1, 1:-1], unit(images))
    assert (y.tolist(), names) == (labels.tolist(), "names")
    assert mask[:, 0].unique().tolist() == deep_mask[:, 0, 0].unique().tolist() == [9]
    assert torch.equal(pair, x)
    assert A.CutMix(num_classes=12)(images, labels)[1].shape == (12, 12)


def test_a_direct_call_stays_on_the_device_of_its_input():
    pipeline = A.Compose("RandomResizedCrop(8), RandomErasing(), ColorJitter(0.3, 0.3), CutMix(num_classes=3)")
    images = torch.empty(4, 3, 9, 9, dtype=torch.uint8, device="meta")
    results = pipeline(images, torch.empty(4, dtype=torch.int64, device="meta"))
    assert [(x.is_meta, x.shape, x.dtype) for x in results] == [
        (True, (4, 3, 8, 8), torch.uint8),
        (True, (4, 3), torch.float32),
    ]


def test_a_direct_call_takes_one_image():
    image, mask = pictures(1)[0], pictures(1, (16, 16))[0]
    result = A.RandomVerticalFlip(1)(image, mask, 7)
    assert [result[0].tolist(), result[1].tolist(), result[2]] == [image.flip(1).tolist(), mask.flip(0).tolist(), 7]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([np.zeros((1, 3, 4, 4))], "takes a tensor.*not ndarray"),
        ([torch.zeros(4, 4)], r"not shape \(4, 4\)"),
        ([pictures(), torch.zeros(5)], r"12 images, but argument 2 has shape \(5,\)"),
        ([pictures(), torch.arange(12)], "Pass num_classes"),
        ([torch.zeros(2, 1, 4, 4, requires_grad=True)], "requires a gradient"),
    ],
)
def test_a_direct_call_says_what_is_wrong(arguments, message):
    with pytest.raises(UsageError, match=message):
        A.MixUp()(*arguments)
