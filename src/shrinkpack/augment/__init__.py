"""These are torchvision's transforms for whole batches, with separate random parameters for each sample."""

from shrinkpack.augment.choice import RandomApply, RandomChoice
from shrinkpack.augment.compose import Compose, as_compose
from shrinkpack.augment.ops.affine import RandomAffine, RandomRotation
from shrinkpack.augment.ops.blur import GaussianBlur
from shrinkpack.augment.ops.colour import ColorJitter, Grayscale, RandomGrayscale
from shrinkpack.augment.ops.crop import CenterCrop, Pad, RandomCrop
from shrinkpack.augment.ops.detection import (
    ClampBoundingBoxes,
    ConvertBoundingBoxFormat,
    RandomIoUCrop,
    SanitizeBoundingBoxes,
)
from shrinkpack.augment.ops.distortion import ElasticTransform, RandomPerspective
from shrinkpack.augment.ops.flip import RandomHorizontalFlip, RandomQuarterTurn, RandomVerticalFlip
from shrinkpack.augment.ops.framing import (
    FixedSizeCrop,
    Letterbox,
    RandomResize,
    RandomShortestSize,
    RandomZoomOut,
    ScaleJitter,
)
from shrinkpack.augment.ops.mixing import CutMix, MixUp
from shrinkpack.augment.ops.mosaic import Mosaic
from shrinkpack.augment.ops.noise import GaussianNoise, RandomErasing
from shrinkpack.augment.ops.normalize import Normalize, ToTensor
from shrinkpack.augment.ops.policies import AugMix, AutoAugment, RandAugment, TrivialAugmentWide
from shrinkpack.augment.ops.resize import RandomResizedCrop, Resize
from shrinkpack.augment.ops.steps import (
    RandomAdjustSharpness,
    RandomAutocontrast,
    RandomEqualize,
    RandomInvert,
    RandomPhotometricDistort,
    RandomPosterize,
    RandomSolarize,
)
from shrinkpack.augment.ops.timm_policy import TimmRandAugment
from shrinkpack.augment.transform import TRANSFORMS, Transform

__all__ = [
    "AugMix",
    "AutoAugment",
    "CenterCrop",
    "ClampBoundingBoxes",
    "ColorJitter",
    "Compose",
    "ConvertBoundingBoxFormat",
    "CutMix",
    "ElasticTransform",
    "FixedSizeCrop",
    "GaussianBlur",
    "GaussianNoise",
    "Grayscale",
    "Letterbox",
    "MixUp",
    "Mosaic",
    "Normalize",
    "Pad",
    "RandAugment",
    "RandomAdjustSharpness",
    "RandomAffine",
    "RandomApply",
    "RandomAutocontrast",
    "RandomChoice",
    "RandomCrop",
    "RandomEqualize",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomInvert",
    "RandomIoUCrop",
    "RandomPerspective",
    "RandomPhotometricDistort",
    "RandomPosterize",
    "RandomQuarterTurn",
    "RandomResize",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomShortestSize",
    "RandomSolarize",
    "RandomVerticalFlip",
    "RandomZoomOut",
    "Resize",
    "SanitizeBoundingBoxes",
    "ScaleJitter",
    "TimmRandAugment",
    "ToTensor",
    "TrivialAugmentWide",
    "as_compose",
]


_exported = {name: globals()[name] for name in __all__}
TRANSFORMS.update(
    (name, item) for name, item in _exported.items() if isinstance(item, type) and issubclass(item, Transform)
)
