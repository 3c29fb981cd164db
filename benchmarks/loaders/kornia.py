"""kornia's batched transforms, on batches gathered by one index from data on the device, with no DataLoader."""

from collections.abc import Iterator

import torch
from kornia import augmentation

from benchmarks.harness.epochs import Opener
from benchmarks.loaders.job import MEAN, SIDE, STD, Epochs, Job
from benchmarks.recipe import JITTER, PADDING


def prepare(job: Job) -> Iterator[Opener]:
    images, labels = (tensor.to(job.device) for tensor in job.data())
    transform = torch.nn.Sequential(
        augmentation.RandomCrop((SIDE, SIDE), padding=PADDING),
        augmentation.RandomHorizontalFlip(),
        augmentation.ColorJitter(JITTER, JITTER),
    )

    @torch.no_grad()
    def epoch() -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        for rows in job.shuffled_rows(job.device):
            batch = transform(images.index_select(0, rows).float().mul_(1 / 255))
            yield batch.sub_(MEAN / 255).mul_(255 / STD), labels[rows]

    yield lambda: Epochs(epoch)
