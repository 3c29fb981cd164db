"""ImageFolder on the originals, with a persistent worker for each core. It is tried on Pillow images and on tensors."""

from collections.abc import Iterator
from functools import partial

import torch
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from benchmarks.harness.cores import CORES
from benchmarks.harness.epochs import Batches, Opener
from benchmarks.loaders.job import Epochs
from benchmarks.packers.job import Job
from benchmarks.photo_loaders.recipe import BATCH, CROP, normalised


def _open(job: Job, steps: list[v2.Transform]) -> Batches:
    data = ImageFolder(job.source, v2.Compose(steps))
    loader = DataLoader(data, BATCH, shuffle=True, num_workers=CORES, persistent_workers=True)
    return Epochs(lambda: ((normalised(images), labels) for images, labels in loader))


def prepare(job: Job) -> Iterator[Opener]:
    torch.set_num_threads(1)
    steps = [v2.RandomResizedCrop(CROP), v2.RandomHorizontalFlip()]
    yield partial(_open, job, [*steps, v2.PILToTensor()])
    yield partial(_open, job, [v2.PILToTensor(), *steps])
