"""torchvision's transforms for whole batches, with separate random parameters for each sample."""

from shrinkpack.augment.affine import RandomAffine, RandomRotation
from shrinkpack.augment.blur import GaussianBlur
from shrinkpack.augment.choice import RandomApply, RandomChoice
from shrinkpack.augment.colour import ColorJitter, Grayscale, RandomGrayscale
from shrinkpack.augment.compose import Compose, as_compose
from shrinkpack.augment.crop import CenterCrop, Pad, RandomCrop, Window
from shrinkpack.augment.erasing import RandomErasing
from shrinkpack.augment.flip import RandomHorizontalFlip, RandomQuarterTurn, RandomVerticalFlip
from shrinkpack.augment.mixing import CutMix, MixUp
from shrinkpack.augment.noise import GaussianNoise
from shrinkpack.augment.normalize import Normalize, ToTensor
from shrinkpack.augment.plan import Plan
from shrinkpack.augment.resize import RandomResizedCrop, Resize

__all__ = [
    "CenterCrop",
    "ColorJitter",
    "Compose",
    "CutMix",
    "GaussianBlur",
    "GaussianNoise",
    "Grayscale",
    "MixUp",
    "Normalize",
    "Pad",
    "Plan",
    "RandomAffine",
    "RandomApply",
    "RandomChoice",
    "RandomCrop",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomQuarterTurn",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomVerticalFlip",
    "Resize",
    "ToTensor",
    "Window",
    "as_compose",
]
