"""Time the epochs of anything that yields batches."""

import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import torch

Batches = Iterable[Sequence[torch.Tensor]]
Opener = Callable[[], Batches]


class Timing(NamedTuple):
    first_batch: float  # seconds from opening the loader
    epoch: float  # median seconds
    samples: int  # in an epoch


def time_epochs(open_loader: Opener, seconds: float) -> Timing:
    """Run one epoch to absorb start-up, such as compiling or forking, then time whole epochs for `seconds`."""
    opened = time.perf_counter()
    loader = open_loader()
    batches = iter(loader)
    images = next(batches)[0]
    first_batch = _when_ready(images) - opened
    samples = len(images) + sum(len(batch[0]) for batch in batches)
    epochs: list[float] = []
    while not epochs or sum(epochs) < seconds:
        start = _when_ready(images)
        for _ in loader:
            pass
        epochs.append(_when_ready(images) - start)
    return Timing(first_batch, statistics.median(epochs), samples)


def _when_ready(images: torch.Tensor) -> float:
    if images.device.type != "cpu":
        torch.accelerator.synchronize(images.device)
    return time.perf_counter()
