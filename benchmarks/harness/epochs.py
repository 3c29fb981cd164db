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
    """Run whole epochs for at least `seconds`. No epoch is charged for start-up, such as compiling or forking."""
    opened = time.perf_counter()
    loader = open_loader()
    batches = iter(loader)
    images = next(batches)[0]
    start = _when_ready(images)
    first_batch, samples = start - opened, len(images)
    samples += sum(len(batch[0]) for batch in batches)
    epochs = [_when_ready(images) - start]
    while sum(epochs) < seconds:
        start = time.perf_counter()
        for _ in loader:
            pass
        epochs.append(_when_ready(images) - start)
    return Timing(first_batch, statistics.median(epochs[1:] or epochs), samples)


def _when_ready(images: torch.Tensor) -> float:
    if images.device.type != "cpu":
        torch.accelerator.synchronize(images.device)
    return time.perf_counter()
