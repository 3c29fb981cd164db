"""timm's training recipe, against timm."""

import random
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image

from shrinkpack import UsageError
from shrinkpack.augment import RandomResizedCrop, TimmRandAugment, as_compose
from shrinkpack.augment.baking import for_baking
from shrinkpack.augment.ops.timm_policy import OPERATION_SETS
from tests.augment.running import drawn, pictures, run, unit
from tests.support import picture

timm = pytest.importorskip("timm.data")
policies = pytest.importorskip("timm.data.auto_augment")

FILL = (124, 116, 104)
PHOTO = picture(0, (6, 7), "RGB").resize((52, 40), Image.BICUBIC).point(lambda level: level * 3 // 4 + 20)


def as_batch(image, count):
    return torch.from_numpy(np.array(image)).permute(2, 0, 1).expand(count, -1, -1, -1).contiguous()


def alike(ours, theirs):
    """Kolmogorov and Smirnov's test, at about one in ten thousand."""
    ours, theirs = np.sort(np.round(ours, 4)), np.sort(np.round(theirs, 4))
    gap = max(
        abs(ours.searchsorted(x, "right") / len(ours) - theirs.searchsorted(x, "right") / len(theirs)) for x in theirs
    )
    return gap < 2.2 * (1 / len(ours) + 1 / len(theirs)) ** 0.5


@pytest.fixture(autouse=True)
def seeded_timm():
    random.seed(0), np.random.seed(0), torch.manual_seed(0)


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("operations", ["inc0", "inc1", "t3a"])
def test_each_operation_gives_timms_pixels(operations, interpolation, monkeypatch):
    policy, images = TimmRandAugment(f"rand-n1-p1-m9-mstd101-{operations}", interpolation, FILL), as_batch(PHOTO, 120)
    params, names = drawn(policy, images), list(OPERATION_SETS[operations])
    assert len(params["operation"].unique()) == len(names)
    settings = {"img_mean": FILL, "interpolation": getattr(Image, interpolation.upper())}
    results = run(policy, images)["image"] * 255
    for result, number, strength in zip(results, params["operation"], params["strength"], strict=True):
        errors = []
        for sign in (1, -1):
            monkeypatch.setattr(policies, "_randomly_negate", lambda value, sign=sign: sign * value)
            expected = policies.AugmentOp(names[number], 1, 10 * strength.item(), settings)(PHOTO)
            errors.append((result - as_batch(expected, 1)[0]).abs())
        error = min(errors, key=torch.mean)
        is_blurred = names[number] == "GaussianBlur"  # Pillow's is three box blurs, and repeats the edge
        assert error[:, 4:-4, 4:-4].max() < 4 if is_blurred else (error > 2).float().mean() < 0.002, names[number]


@pytest.mark.parametrize("config", ["rand-m9-mstd0.5-inc1", "rand-m20-n3-mmax25-mstd4-p0.8", "rand-mstd101-tweights"])
def test_operations_and_magnitudes_are_drawn_as_timm_draws_them(config):
    theirs, seen = policies.rand_augment_transform(config, {"img_mean": FILL}), []
    ours = as_compose(theirs).transforms[0]
    for op in theirs.ops:
        op.level_fn, op.aug_fn = (
            lambda level, _: (level,),
            lambda _, level, name=op.name, **__: seen.append((name, level)),
        )
    for _ in range(4000):
        theirs(None)
    params = drawn(ours, as_batch(PHOTO, 4000))
    names = list(OPERATION_SETS[ours.config.rpartition("-")[2]])
    is_taken = params["action"] > 0
    counts = Counter(names[number] for number in params["operation"][is_taken].tolist())
    for name, expected in Counter(name for name, _ in seen).items():
        assert abs(counts[name] - expected) < 5.5 * expected**0.5, name
    assert alike(10 * params["strength"][is_taken].double().numpy(), [level for _, level in seen])


@pytest.mark.parametrize(
    "options",
    [
        {"auto_augment": "rand-m9-mstd0.5-inc1", "interpolation": "bicubic", "re_prob": 0.25, "re_mode": "pixel"},
        {"auto_augment": "rand-m7-n3", "interpolation": "random", "re_prob": 0.6, "re_mode": "rand", "re_count": 3},
        {"color_jitter": 0.4, "vflip": 0.3, "grayscale_prob": 0.2, "re_prob": 0.5},
    ],
)
def test_whole_recipes_give_the_same_distribution(options):
    recipe, count = timm.create_transform(24, is_training=True, **options), 1000
    compose = as_compose(recipe)
    assert as_compose(compose.spec) == compose
    ours, theirs = run(compose, as_batch(PHOTO, count))["image"], torch.stack([recipe(PHOTO) for _ in range(count)])
    for measure in (
        lambda x: x[:, 0].mean((1, 2)),
        lambda x: x.std((1, 2, 3)),
        lambda x: x.diff(dim=3).abs().mean((1, 2, 3)),
        lambda x: (x == 0).float().mean((1, 2, 3)),
    ):
        assert alike(measure(ours).numpy(), measure(theirs).numpy())


def test_random_interpolation_is_bilinear_or_bicubic_for_each_sample():
    images = unit(as_batch(PHOTO, 200))
    mixed, bilinear, bicubic = (
        run(RandomResizedCrop(30, interpolation=mode), images)["image"] for mode in ("random", "bilinear", "bicubic")
    )
    is_bilinear, is_bicubic = ((mixed == each).flatten(1).all(1) for each in (bilinear, bicubic))
    assert (is_bilinear | is_bicubic).all() and 70 < is_bicubic.sum() < 130


@pytest.mark.parametrize("policy", ["original", "augmix-m5-w4"])
def test_its_other_policies_run_one_sample_at_a_time(policy):
    compose = as_compose(timm.create_transform(24, is_training=True, auto_augment=policy))
    assert [step.is_slow for step in compose.transforms] == [False, False, True, False, False]
    assert compose(pictures(3, (3, 30, 30))).shape == (3, 3, 24, 24)


@pytest.mark.parametrize("config", ["rand-x3", "auto-m9", "rand-tfoo", "rand-n30-tweights"])
def test_a_wrong_config_is_refused(config):
    with pytest.raises(UsageError, match="TimmRandAugment"):
        TimmRandAugment(config)


def test_a_baked_policy_has_a_spec_and_so_is_not_baked_anew():
    assert for_baking(policies.rand_augment_transform("rand-m9", {})).spec.startswith("TimmRandAugment")
