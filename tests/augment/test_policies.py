"""The policies and their operations against torchvision: what each does, and how often it is drawn."""

from collections import Counter

import pytest
import torch
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.v2 import functional as F

from shrinkpack import UsageError
from shrinkpack import augment as A
from shrinkpack.augment.ops.policies import OPERATIONS
from tests.augment.running import drawn, pictures, run, unit
from tests.support import needs_recent_torch

SHAPE = (3, 27, 34)
NAMES = list(OPERATIONS)


def dull(count=12, shape=SHAPE, dtype=torch.uint8):
    """With a narrow, uneven histogram, so that stretching and equalizing have something to do."""
    values = (pictures(count, shape, torch.float32) ** 2 * 150 + 40).round()
    return values.to(dtype) if dtype == torch.uint8 else values / 255


def misses(result, expected, levels=1.01):
    return ((unit(result) - unit(expected)).abs() > levels / 255).float().mean()


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    "make",
    [
        lambda m, white: m.RandomSolarize(128 if white > 1 else 0.5, p=1),
        lambda m, white: m.RandomPosterize(3, p=1),
        lambda m, white: m.RandomEqualize(p=1),
        lambda m, white: m.RandomAutocontrast(p=1),
        lambda m, white: m.RandomInvert(p=1),
        lambda m, white: m.RandomAdjustSharpness(2.5, p=1),
        lambda m, white: m.RandomAdjustSharpness(0, p=1),
    ],
)
def test_each_operation(make, channels, dtype):
    images = dull(shape=(channels, *SHAPE[1:]), dtype=dtype)
    theirs = make(v2, 255 if dtype == torch.uint8 else 1)
    expected = theirs(images)
    assert misses(images, expected) > 0.2
    is_rounded = dtype == torch.uint8 and isinstance(theirs, v2.RandomAutocontrast | v2.RandomAdjustSharpness)
    assert misses(run(theirs, images)["image"], expected, 1.6 if is_rounded else 0.01) == 0


def test_a_flat_image_survives_stretching():
    flat = torch.full((2, *SHAPE), 77, dtype=torch.uint8)
    assert misses(run("RandomEqualize(1), RandomAutocontrast(1)", flat)["image"], flat, 0.01) == 0


def apply_theirs(policy, image, operation, magnitude):
    name = NAMES[operation]
    magnitude = int(magnitude) if name == "Posterize" else float(magnitude)
    return policy._apply_image_or_video_transform(image, name, magnitude, policy.interpolation, policy._fill)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
@pytest.mark.parametrize("fill", [None, 0.0, (20, 200, 90)])
@pytest.mark.parametrize("interpolation", [InterpolationMode.NEAREST, InterpolationMode.BILINEAR])
def test_every_operation_of_a_policy_at_every_magnitude(interpolation, fill, dtype):
    fill = tuple(level / 255 for level in fill) if fill and dtype == torch.float32 else fill
    theirs, images = v2.TrivialAugmentWide(interpolation=interpolation, fill=fill), dull(300, (3, 28, 34), dtype)
    params, result = drawn(A.as_compose(theirs).transforms[0], images), run(theirs, images)["image"]
    assert len(params["operation"].unique()) == 14
    for image, ours, operation, magnitude in zip(images, result, params["operation"], params["magnitude"], strict=True):
        # A source that lies half way between two pixels may round either way.
        allowed = 0.06 if NAMES[operation].startswith(("Shear", "Rotate")) and interpolation.value == "nearest" else 0
        expected = apply_theirs(theirs, image, operation, magnitude)
        assert misses(ours, expected, 2) <= allowed, (NAMES[operation], magnitude)


def test_augmix_blends_its_chains():
    theirs, images = v2.AugMix(chain_depth=1, mixture_width=2), dull(40, dtype=torch.float32)
    params, result = drawn(A.as_compose(theirs).transforms[0], images), run(theirs, images)["image"]
    for row, image in enumerate(images):
        chains = map(apply_theirs, [theirs] * 2, [image] * 2, params["operation"][row], params["magnitude"][row])
        expected = sum(weight * x for weight, x in zip(params["weights"][row], [image, *chains], strict=True))
        assert misses(result[row], expected, 0.1) == 0
    weights = drawn(A.AugMix(alpha=0.5), dull(1).expand(5000, -1, -1, -1))["weights"]
    torch.testing.assert_close(weights.sum(1), torch.ones(5000))
    assert weights.mean(0).tolist() == pytest.approx([1 / 2, 1 / 6, 1 / 6, 1 / 6], abs=0.02)
    assert weights[:, 0].var() == pytest.approx(1 / 8, abs=0.01)  # of Beta(0.5, 0.5)


@pytest.mark.parametrize(
    "theirs",
    [
        v2.RandAugment(),
        v2.RandAugment(3, 20, 21),
        v2.TrivialAugmentWide(5),
        *map(v2.AutoAugment, v2.AutoAugmentPolicy),
        v2.AugMix(),
        v2.AugMix(10, 2, 2, all_ops=False),
    ],
    ids=lambda policy: type(policy).__name__,
)
def test_operations_and_magnitudes_are_drawn_as_often_as_in_torchvision(theirs, monkeypatch):
    def key(name, magnitude):
        return name, round(float(magnitude), 3) + 0.0

    expected, calls, image = Counter(), 2500, dull(1)
    monkeypatch.setattr(
        theirs, "_apply_image_or_video_transform", lambda x, *step, **_: expected.update([key(*step)]) or x
    )
    torch.manual_seed(0)
    for _ in range(calls):
        theirs(image[0])
    params = drawn(A.as_compose(theirs).transforms[0], image.expand(10 * calls, -1, -1, -1))
    steps = zip(params["operation"].flatten().tolist(), params["magnitude"].flatten().tolist(), strict=True)
    ours = Counter(key(NAMES[operation], magnitude) for operation, magnitude in steps)
    for step in (ours.keys() | expected.keys()) - {("Identity", 0)}:
        assert ours[step] and abs(expected[step] - ours[step] / 10) < 4.5 * (ours[step] / 10) ** 0.5, step


@pytest.mark.parametrize(
    "spec", ["RandAugment(3, 20)", "TrivialAugmentWide()", "RandomPerspective(0.8, 1)", "ElasticTransform(60, 3)"]
)
def test_masks_and_pairs_follow_the_geometry_and_keep_their_ids(spec):
    ids = (torch.arange(27)[:, None] // 9 * 3 + torch.arange(34) // 12 + 1).to(torch.uint8).expand(60, -1, -1)
    result = run(spec, dull(60), mask=ids, pair=ids[:, None] * 20)
    inside = result["mask"] != 255
    assert set(result["mask"].unique().tolist()) == {*range(1, 10), 255}
    assert (result["mask"] != ids).float().mean() > 0.05
    assert (((unit(result["pair"][:, 0]) * 255 / 20).round() == result["mask"])[inside]).float().mean() > 0.85


def test_augmix_refuses_a_mask():
    with pytest.raises(UsageError, match="mask cannot follow"):
        run("AugMix()", dull(), mask=dull()[:, 0])


def test_a_sample_pays_only_for_its_own_operations(monkeypatch):
    from shrinkpack.augment.ops import steps

    seen, equalize = [], steps._CHANGES[steps.Action.EQUALIZE]
    monkeypatch.setitem(steps._CHANGES, steps.Action.EQUALIZE, lambda x, a: seen.append(len(x)) or equalize(x, a))
    run("RandAugment()", dull(140))
    assert sum(seen) == (drawn(A.RandAugment(), dull(140))["operation"] == NAMES.index("Equalize")).sum() < 40


@pytest.mark.parametrize("interpolation", [InterpolationMode.NEAREST, InterpolationMode.BILINEAR])
def test_perspective(interpolation):
    images, ours = dull(20, dtype=torch.float32), A.RandomPerspective(0.6, 1, interpolation, 0.5)
    start = [[0, 0], [33, 0], [33, 26], [0, 26]]
    corners = drawn(ours, images)["corners"].long().tolist()
    expected = [F.perspective(x, start, end, interpolation, 0.5) for x, end in zip(images, corners, strict=True)]
    assert misses(run(ours, images)["image"], torch.stack(expected), 0.1) < 0.002


def test_the_corners_of_a_perspective_are_drawn_as_in_torchvision():
    from torchvision.transforms import RandomPerspective

    torch.manual_seed(0)
    expected = torch.tensor([RandomPerspective.get_params(34, 27, 0.6)[1] for _ in range(1000)]).float().flatten(1)
    ours = drawn(A.RandomPerspective(0.6, 1), dull(1).expand(5000, -1, -1, -1))["corners"].flatten(1)
    assert torch.equal(ours.amin(0), expected.amin(0)) and torch.equal(ours.amax(0), expected.amax(0))
    torch.testing.assert_close(ours.mean(0), expected.mean(0), rtol=0, atol=0.4)


@needs_recent_torch
def test_elastic_moves_pixels_as_torchvision_does_and_as_far():
    images, ours, theirs = (
        dull(60, dtype=torch.float32),
        A.ElasticTransform((40, 20), 2),
        v2.ElasticTransform((40, 20), 2),
    )
    shifts = torch.stack(ours.shifts(drawn(ours, images)["key"], *SHAPE[1:]), -1) * 2 / torch.tensor(SHAPE[:0:-1])
    expected = torch.stack([F.elastic(x, shift[None], fill=0) for x, shift in zip(images, shifts, strict=True)])
    assert misses(run(ours, images)["image"], expected, 0.1) == 0
    torch.manual_seed(0)
    reference = torch.cat([theirs.make_params([images[0]])["displacement"] for _ in images])
    for spread in (lambda x: x.std((0, 1, 2)), lambda x: x.diff(dim=1).std((0, 1, 2))):
        torch.testing.assert_close(spread(shifts), spread(reference), rtol=0.08, atol=0)
