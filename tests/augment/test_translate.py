"""torchvision's objects."""

import warnings

import pytest
import torch
from torch import nn
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2

from shrinkpack import augment as A
from shrinkpack.augment.slow.step import SlowStep
from shrinkpack.errors import UsageError
from tests.augment.running import pictures

CALLS = [
    ("RandomCrop", [8], {}),
    ("RandomCrop", [(8, 9), (1, 2, 3, 4), True, (1, 2, 3), "edge"], {}),
    ("RandomCrop", [8, (1, 2)], {}),
    ("CenterCrop", [8], {}),
    ("Pad", [(1, 2, 3, 4), 9], {}),
    ("Resize", [8], {"max_size": 12, "antialias": False}),
    ("Resize", [(8, 9), InterpolationMode.NEAREST_EXACT], {}),
    ("RandomResizedCrop", [8, (0.5, 1), (1, 2), 3], {}),
    ("RandomHorizontalFlip", [0.3], {}),
    ("RandomVerticalFlip", [], {}),
    ("RandomRotation", [10, InterpolationMode.BILINEAR], {"center": (1, 2), "fill": None}),
    ("RandomAffine", [(0, 9), (0.1, 0.2), (0.5, 2), 5], {"fill": 3}),
    ("RandomAffine", [0], {"shear": (0, 1, 2, 3)}),
    ("ColorJitter", [0.3, (0.5, 1), 0, 0.1], {}),
    ("RandomGrayscale", [], {}),
    ("Grayscale", [3], {}),
    ("GaussianBlur", [(3, 5), 1.5], {}),
    ("RandomErasing", [], {}),
    ("RandomErasing", [0.2], {"value": "random", "inplace": True}),
    ("RandomErasing", [], {"value": (1, 2, 3)}),
    ("Normalize", [torch.tensor([0.5, 0.25]), [1, 2]], {}),
    ("ToTensor", [], {}),
]
V2_CALLS = [
    ("GaussianNoise", [0.1, 0.2, False], {}),
    ("MixUp", [], {"alpha": 0.2, "num_classes": 3}),
    ("CutMix", [], {}),
]


@pytest.mark.parametrize(
    ("module", "name", "args", "kwargs"), [(v1, *c) for c in CALLS] + [(v2, *c) for c in CALLS + V2_CALLS]
)
def test_the_same_call_gives_the_same_transform(module, name, args, kwargs):
    with warnings.catch_warnings(action="ignore"):
        theirs = getattr(module, name)(*args, **kwargs)
    assert A.as_compose(theirs).spec == repr(getattr(A, name)(*args, **kwargs))


@pytest.mark.parametrize("T", [v1, v2])
def test_containers_and_conversions(T):
    pipeline = T.Compose(
        [
            T.ToPILImage(),
            T.RandomApply(nn.ModuleList([T.Pad(1), T.CenterCrop(4)]), 0.2),
            T.RandomChoice([T.Compose([T.Pad(1), T.Pad(2)]), T.Pad(3)]),
            T.PILToTensor(),
            nn.Sequential(T.ConvertImageDtype(torch.float), nn.Identity()),
            A.RandomQuarterTurn(),
        ]
    )
    weights = ", p=[0.5, 0.5]" if T is v2 else ""
    assert A.as_compose(pipeline) == A.as_compose(
        f"RandomApply([Pad(1), CenterCrop(4)], 0.2), RandomChoice([[Pad(1), Pad(2)], Pad(3)]{weights}),"
        "ToTensor(), RandomQuarterTurn()"
    )


def test_a_pasted_pipeline_gives_what_torchvision_gives():
    theirs = v2.Compose(
        [
            v2.ToImage(),
            v2.Pad(2, fill={tv_tensors.Image: 100, tv_tensors.Mask: 255}),
            v2.ToDtype({tv_tensors.Image: torch.float32, "others": None}, scale=True),
            v2.Pad(1, fill=1),
            v2.Normalize([0.5] * 3, [0.2] * 3),
            v2.Pad(1, fill=-3),
        ]
    )
    torch.testing.assert_close(A.as_compose(theirs)(pictures()), theirs(pictures()).as_subclass(torch.Tensor))


class Subclass(v2.RandomCrop):
    pass


@pytest.mark.parametrize(
    ("augment", "name"),
    [
        (v2.Compose([v2.RandomCrop(4), v2.JPEG(50)]), "JPEG"),
        (v1.RandomApply([v1.FiveCrop(2)]), "FiveCrop"),
        (nn.Sequential(v1.TenCrop(2)), "TenCrop"),
        (v1.Lambda(torch.sqrt), "Lambda"),
        (v1.Compose([torch.sqrt, torch.exp]), "sqrt, exp"),
        (Subclass(4), "Subclass"),
        (nn.ModuleDict({"crop": v2.RandomCrop(4)}), "ModuleDict"),
        (v2.ToDtype(torch.float32), "ToDtype"),
        (v2.ToDtype(torch.int64), "ToDtype"),
        (v1.ToPILImage("L"), "ToPILImage"),
        (v2.RandomRotation(5, expand=True), "RandomRotation"),
    ],
)
def test_what_cannot_be_translated_becomes_a_slow_step(augment, name):
    compose = A.as_compose(augment)
    assert [repr(step) for step in compose.walk() if isinstance(step, SlowStep)] == [name]
    assert compose.is_slow and compose.spec is None


@pytest.mark.parametrize(
    "resize",
    [
        lambda **options: v2.ScaleJitter((9, 9), (1, 1), **options),
        lambda **options: v2.RandomShortestSize(9, **options),
        lambda **options: v2.RandomChoice([v2.Resize(9, **options), v2.Compose([v2.Resize(9, **options)])]),
    ],
)
@pytest.mark.parametrize("options", [{"antialias": False}, {"interpolation": v2.InterpolationMode.NEAREST}])
@pytest.mark.filterwarnings("ignore:Anti-alias")
def test_any_resize_before_the_conversion_is_pillows(resize, options):
    theirs, images = v2.Compose([resize(**options), v2.CenterCrop(8), v2.ToImage()]), pictures(3, (3, 32, 32))
    expected = torch.stack([theirs(v2.functional.to_pil_image(x)) for x in images])
    assert (A.as_compose(theirs)(images).int() - expected).abs().max() <= 1


@pytest.mark.parametrize(
    ("augment", "message"),
    [
        (v2.RandomHorizontalFlip, r"is a class.*RandomHorizontalFlip\(...\)"),
        (7, "7 is none of those"),
    ],
)
def test_what_is_no_transform_is_refused_by_name(augment, message):
    with pytest.raises(UsageError, match=message):
        A.as_compose(augment)
