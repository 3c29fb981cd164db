"""The augmentation that the loading and accuracy benchmarks use, as a SPEC and as torchvision's own pipeline."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset

from benchmarks.harness.cores import CORES

PADDING = 4
JITTER = 0.3


def spec(side: int) -> str:
    return f"RandomCrop({side}, padding={PADDING}), RandomHorizontalFlip(), ColorJitter({JITTER}, {JITTER})"


class _PillowSamples(Dataset[tuple[torch.Tensor, int]]):
    """Keeps pixels in memory and transforms them as Pillow images, as torchvision's own CIFAR10 dataset does."""

    def __init__(self, images: torch.Tensor, labels: torch.Tensor, transform: Callable[[Any], torch.Tensor]) -> None:
        self._images = np.ascontiguousarray(images.permute(0, 2, 3, 1).squeeze(3).numpy())
        self._labels, self._transform = labels.tolist(), transform

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, row: int) -> tuple[torch.Tensor, int]:
        return self._transform(Image.fromarray(self._images[row])), self._labels[row]


def per_sample_dataset(images: torch.Tensor, labels: torch.Tensor) -> Dataset[tuple[torch.Tensor, int]]:
    """Augmented uint8 samples: scaling and normalising cost less once they are batched."""
    from torchvision.transforms import v2  # seconds to import, which the other contenders need not pay

    crop = v2.RandomCrop(images.shape[-1], padding=PADDING)
    steps = [crop, v2.RandomHorizontalFlip(), v2.ColorJitter(JITTER, JITTER), v2.PILToTensor()]
    return _PillowSamples(images, labels, v2.Compose(steps))


def on_all_cores(dataset: Dataset[Any], batch_size: int, *, pin: bool = False) -> DataLoader[Any]:
    return DataLoader(dataset, batch_size, shuffle=True, num_workers=CORES, persistent_workers=True, pin_memory=pin)
