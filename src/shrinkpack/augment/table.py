"""Every transform that a SPEC can name and that torchvision's are translated to."""

from shrinkpack.augment.affine import RandomAffine, RandomRotation
from shrinkpack.augment.blur import GaussianBlur
from shrinkpack.augment.choice import RandomApply, RandomChoice
from shrinkpack.augment.colour import ColorJitter, Grayscale, RandomGrayscale
from shrinkpack.augment.compose import Compose
from shrinkpack.augment.crop import CenterCrop, Pad, RandomCrop
from shrinkpack.augment.erasing import RandomErasing
from shrinkpack.augment.flip import RandomHorizontalFlip, RandomQuarterTurn, RandomVerticalFlip
from shrinkpack.augment.mixing import CutMix, MixUp
from shrinkpack.augment.noise import GaussianNoise
from shrinkpack.augment.normalize import Normalize, ToTensor
from shrinkpack.augment.resize import RandomResizedCrop, Resize
from shrinkpack.augment.transform import Transform

TRANSFORMS: dict[str, type[Transform]] = {
    transform.__name__: transform
    for transform in (
        CenterCrop,
        ColorJitter,
        Compose,
        CutMix,
        GaussianBlur,
        GaussianNoise,
        Grayscale,
        MixUp,
        Normalize,
        Pad,
        RandomAffine,
        RandomApply,
        RandomChoice,
        RandomCrop,
        RandomErasing,
        RandomGrayscale,
        RandomHorizontalFlip,
        RandomQuarterTurn,
        RandomResizedCrop,
        RandomRotation,
        RandomVerticalFlip,
        Resize,
        ToTensor,
    )
}
