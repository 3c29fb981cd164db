"""What every loader is asked to do."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass

import torch

BATCH = 256
SIDE = 32
MEAN, STD = 127.5, 73.9  # of uniform bytes


@dataclass(frozen=True)
class Job:
    folder: str  # for the contender's own files
    count: int
    channels: int
    augment: bool
    device: str
    seconds: float

    def __str__(self) -> str:
        return json.dumps(asdict(self))

    @property
    def pin(self) -> bool:
        return self.device.startswith("cuda")

    def data(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Images and labels. No contender compresses them, so noise costs what pictures would."""
        generator = torch.Generator().manual_seed(0)
        images = torch.randint(256, (self.count, self.channels, SIDE, SIDE), dtype=torch.uint8, generator=generator)
        return images, torch.randint(10, (self.count,), generator=generator)

    def shuffled_rows(self, device: str = "cpu") -> Sequence[torch.Tensor]:
        return torch.randperm(self.count, device=device).split(BATCH)

    def deliver(self, images: torch.Tensor, labels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Move a batch to the device, and only there make uint8 into normalised float32, in place."""
        images = images.to(self.device, non_blocking=True)
        if images.dtype == torch.uint8:
            images = images.float().sub_(MEAN).mul_(1 / STD)
        return images, labels.to(self.device, non_blocking=True)


@dataclass(frozen=True)
class Epochs:
    """Makes a generator function something that can be iterated once for each epoch."""

    epoch: Callable[[], Iterator[Sequence[torch.Tensor]]]

    def __iter__(self) -> Iterator[Sequence[torch.Tensor]]:
        return self.epoch()
