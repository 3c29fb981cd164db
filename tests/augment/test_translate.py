"""torchvision's objects."""

import warnings

import pytest
import torch
from torch import nn
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2

from shrinkpack import augment as A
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
    ("augment", "message"),
    [
        (v2.Compose([v2.RandomCrop(4), v2.JPEG(50)]), "torchvision's JPEG has no batched equivalent.*pil=True"),
        (v1.RandomApply([v1.FiveCrop(2)]), "FiveCrop"),
        (nn.Sequential(v1.TenCrop(2)), "TenCrop"),
        (v1.Lambda(torch.sqrt), "Lambda was written for one image"),
        (v1.Compose([torch.sqrt]), "sqrt stands among torchvision's transforms"),
        (Subclass(4), "Subclass is built on a torchvision transform"),
        (nn.ModuleDict({"crop": v2.RandomCrop(4)}), "ModuleDict is built on"),
        (v2.ToDtype(torch.float32), "Pass scale=True"),
        (v2.ToDtype(torch.int64), "int64 has no batched equivalent"),
        (v1.ToPILImage("L"), "mode='L'"),
        (v2.RandomRotation(5, expand=True), "expand=True"),
        (v2.RandomHorizontalFlip, r"is a class.*RandomHorizontalFlip\(...\)"),
        (7, "7 is none of those"),
    ],
)
def test_what_cannot_be_translated_is_refused_by_name(augment, message):
    with pytest.raises(UsageError, match=message):
        A.as_compose(augment)
