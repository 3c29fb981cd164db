"""The augmentation that the loading and accuracy benchmarks use, as a SPEC and as torchvision's own pipeline."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from benchmarks.harness.cores import CORES

PADDING = 4
JITTER = 0.3


def spec(side: int) -> str:
    return f"RandomCrop({side}, padding={PADDING}), RandomHorizontalFlip(), ColorJitter({JITTER}, {JITTER})"


class PerSample(Dataset[tuple[torch.Tensor, ...]]):
    """Tensors in memory, the first of them transformed one sample at a time."""

    def __init__(self, transform: Callable[[torch.Tensor], torch.Tensor], *tensors: torch.Tensor) -> None:
        self._transform, (self._images, *self._others) = transform, tensors

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, row: int) -> tuple[torch.Tensor, ...]:
        return self._transform(self._images[row]), *(tensor[row] for tensor in self._others)


def per_sample_dataset(images: torch.Tensor, labels: torch.Tensor) -> PerSample:
    """Augmented as uint8 tensors, which is quicker than as Pillow images. Scaling costs less once they are batched."""
    from torchvision.transforms import v2  # seconds to import, which the other contenders need not pay

    steps = [
        v2.RandomCrop(images.shape[-1], padding=PADDING),
        v2.RandomHorizontalFlip(),
        v2.ColorJitter(JITTER, JITTER),
    ]
    return PerSample(v2.Compose(steps), images, labels)


def on_all_cores(dataset: Dataset[Any], batch_size: int, *, pin: bool = False) -> DataLoader[Any]:
    return DataLoader(dataset, batch_size, shuffle=True, num_workers=CORES, persistent_workers=True, pin_memory=pin)
