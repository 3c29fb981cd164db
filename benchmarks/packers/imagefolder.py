"""The usual recipe: ImageFolder with its stock loader (but for 16-bit files) and Resize, in a DataLoader."""

import torch
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets.folder import ImageFolder, default_loader

from benchmarks.harness.cores import CORES
from benchmarks.packers.job import Job
from benchmarks.packers.pillow_open import open_8_bit
from benchmarks.packers.tensor_file import read, save

__all__ = ["read", "write"]


def write(job: Job) -> None:
    gray = [transforms.Grayscale()] if job.channels == 1 else []
    transform = transforms.Compose([*gray, transforms.Resize((job.size, job.size)), transforms.PILToTensor()])
    dataset = ImageFolder(job.source, transform, loader=open_8_bit if job.deep else default_loader)
    save(job, torch.cat([images for images, _ in DataLoader(dataset, batch_size=64, num_workers=CORES)]))
