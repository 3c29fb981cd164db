"""The small network that the story and accuracy benchmarks train."""

from collections.abc import Iterable, Sequence

import torch
from torch import nn


def _block(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())


class Trainer:
    """Three convolutions, sized so that many epochs fit in seconds on a CPU, under SGD with a one-cycle schedule."""

    def __init__(self, channels: int, classes: int, steps: int) -> None:
        self._network = nn.Sequential(
            _block(channels, 32, 6, stride=4),
            _block(32, 64, 3, stride=2),
            _block(64, 64, 3),
            nn.AdaptiveAvgPool2d(4),
            nn.Flatten(),
            nn.Linear(64 * 4 * 4, classes),
        ).to(memory_format=torch.channels_last)
        self._optimiser = torch.optim.SGD(self._network.parameters(), lr=0.1, momentum=0.9, weight_decay=5e-4)
        self._schedule = torch.optim.lr_scheduler.OneCycleLR(self._optimiser, 0.1, total_steps=steps)

    def epoch(self, batches: Iterable[Sequence[torch.Tensor]]) -> None:
        self._network.train()
        for images, labels in batches:
            self._optimiser.zero_grad()
            nn.functional.cross_entropy(self._logits(images), labels).backward()
            self._optimiser.step()
            self._schedule.step()

    @torch.no_grad()
    def accuracy(self, batches: Iterable[Sequence[torch.Tensor]]) -> float:
        self._network.eval()
        return torch.cat([self._logits(images).argmax(1) == labels for images, labels in batches]).float().mean().item()

    def _logits(self, images: torch.Tensor) -> torch.Tensor:
        return self._network(images.contiguous(memory_format=torch.channels_last))
