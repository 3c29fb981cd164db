"""The recipes of the GPU benchmarks, as a SPEC and in kornia's transforms."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn

import shrinkpack

BATCH = 256
CLASSES = 1000


class Shape(NamedTuple):
    stored: int
    side: int

    def __str__(self) -> str:
        return f"3x{self.side}x{self.side}" + f" from {self.stored}x{self.stored}" * (self.stored != self.side)


LARGE, SMALL = Shape(256, 224), Shape(32, 32)


class Recipe(NamedTuple):
    key: str
    title: str
    spec: str
    kornia: Callable[[], list[nn.Module]]  # of the images alone, which spares it the mixing of labels


def recipes(shape: Shape) -> list[Recipe]:
    from kornia import augmentation as k

    side, padding, blur = shape.side, 4 * (shape.stored == shape.side), shape.side // 20 * 2 + 1
    size = side, side

    def resized(*others: nn.Module) -> list[nn.Module]:
        return [k.RandomResizedCrop(size, cropping_mode="resample"), k.RandomHorizontalFlip(), *others]

    start = f"RandomResizedCrop({side}), RandomHorizontalFlip()"
    return [
        Recipe(
            "jitter",
            "Crop, flip and jitter",
            f"RandomCrop({side}, {padding}), RandomHorizontalFlip(), ColorJitter(0.3, 0.3)",
            lambda: [
                k.RandomCrop(size, padding, cropping_mode="resample"),
                k.RandomHorizontalFlip(),
                k.ColorJitter(0.3, 0.3),
            ],
        ),
        Recipe("resized", "RandomResizedCrop and flip", start, resized),
        Recipe("rand", "With RandAugment", f"{start}, RandAugment()", lambda: resized(k.auto.RandAugment(2, 9))),
        Recipe(
            "trivial",
            "With TrivialAugment, erasing and mixing",
            f"{start}, TrivialAugmentWide(), RandomErasing(0.25), RandomChoice([MixUp(0.2), CutMix()])",
            lambda: resized(k.auto.TrivialAugment(), k.RandomErasing(p=0.25), k.RandomMixUpV2()),
        ),
        Recipe(
            "simclr",
            "One view of SimCLR",
            f"{start}, RandomApply([ColorJitter(0.8, 0.8, 0.8, 0.2)], 0.8), RandomGrayscale(0.2), "
            f"RandomApply([GaussianBlur({blur})])",
            lambda: resized(
                k.ColorJitter(0.8, 0.8, 0.8, 0.2, p=0.8), k.RandomGrayscale(p=0.2), k.RandomGaussianBlur(blur, (0.1, 2))
            ),
        ),
    ]


def write_pack(folder: Path, shape: Shape, count: int) -> str:
    """No contender's time depends on the values, so they are noise."""
    generator = torch.Generator().manual_seed(0)
    images = torch.randint(256, (count, 3, shape.stored, shape.stored), dtype=torch.uint8, generator=generator)
    shrinkpack.pack(images, str(folder), labels=torch.arange(count) % (CLASSES if shape == LARGE else 10), quiet=True)
    return str(folder)
