"""FFCV's JPEG field and its cropping decoder, on all cores. It is tried with its own normalising and with torch's."""

from collections.abc import Iterator
from functools import partial

import cv2
import numpy as np
import torch
from ffcv import transforms
from ffcv.fields import IntField, RGBImageField
from ffcv.fields.decoders import IntDecoder, RandomResizedCropRGBImageDecoder
from ffcv.loader import Loader, OrderOption
from ffcv.writer import DatasetWriter

from benchmarks.harness.cores import CORES
from benchmarks.harness.epochs import Batches, Opener
from benchmarks.loaders.job import Epochs
from benchmarks.packers.job import Job
from benchmarks.photo_loaders.recipe import BATCH, CROP, MEAN, QUALITY, STD, normalised
from benchmarks.photo_loaders.shrinking import shrunk


class _Samples:
    def __init__(self, job: Job) -> None:
        self._files, self._labels = job.files, job.labels

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, row: int) -> tuple[np.ndarray, int]:
        return cv2.cvtColor(shrunk(self._files[row]), cv2.COLOR_BGR2RGB), self._labels[row]


def write(job: Job) -> None:
    fields = {"image": RGBImageField(write_mode="jpg", jpeg_quality=QUALITY), "label": IntField()}
    DatasetWriter(str(job.out / "data.beton"), fields, num_workers=CORES).from_indexed_dataset(_Samples(job))


def _open(job: Job, by_torch: bool) -> Batches:
    steps = [RandomResizedCropRGBImageDecoder((CROP, CROP)), transforms.RandomHorizontalFlip()]
    steps += [] if by_torch else [transforms.NormalizeImage(255 * np.array(MEAN), 255 * np.array(STD), np.float32)]
    pipelines = {
        "image": [*steps, transforms.ToTensor(), transforms.ToTorchImage()],
        "label": [IntDecoder(), transforms.ToTensor(), transforms.Squeeze()],
    }
    path = str(job.out / "data.beton")
    loader = Loader(path, BATCH, num_workers=CORES, order=OrderOption.RANDOM, drop_last=False, pipelines=pipelines)
    return Epochs(lambda: ((normalised(x), labels) for x, labels in loader)) if by_torch else loader


def prepare(job: Job) -> Iterator[Opener]:
    torch.set_num_threads(1)
    return (partial(_open, job, by_torch) for by_torch in (False, True))
