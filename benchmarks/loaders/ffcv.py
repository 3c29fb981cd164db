"""FFCV's Loader on raw pixels in the page cache, with its compiled transforms.

Its image transforms need three channels, so gray images are stored as RGB when augmented. Without augmentation it is
tried on plain arrays that torch normalises, with one worker and with all, and on RGB with its own NormalizeImage.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from ffcv import transforms
from ffcv.fields import Field, IntField, NDArrayField, RGBImageField
from ffcv.fields.decoders import IntDecoder, NDArrayDecoder, SimpleRGBImageDecoder
from ffcv.loader import Loader, OrderOption
from ffcv.pipeline.operation import Operation
from ffcv.writer import DatasetWriter

from benchmarks.harness.cores import CORES
from benchmarks.harness.epochs import Batches, Opener
from benchmarks.harness.threads import ONE_OR_ALL, torch_threads
from benchmarks.loaders.job import BATCH, MEAN, STD, Epochs, Job
from benchmarks.recipe import JITTER, PADDING


def _write(path: str, field: Field, images: torch.Tensor, labels: torch.Tensor) -> str:
    samples = list(zip(images.contiguous().numpy(), labels.tolist(), strict=True))
    DatasetWriter(path, {"image": field, "label": IntField()}, num_workers=CORES).from_indexed_dataset(samples)
    return path


def _open(job: Job, path: str, steps: list[Operation], workers: int) -> Batches:
    pipelines = {"image": steps, "label": [IntDecoder(), transforms.ToTensor(), transforms.Squeeze()]}
    loader = Loader(path, BATCH, num_workers=workers, order=OrderOption.RANDOM, drop_last=False, pipelines=pipelines)
    return Epochs(lambda: (job.deliver(*batch) for batch in loader))


def _rgb_steps(job: Job) -> list[Operation]:
    steps = [SimpleRGBImageDecoder()]
    if job.augment:
        steps += [transforms.RandomTranslate(PADDING), transforms.RandomHorizontalFlip()]
        steps += [transforms.RandomBrightness(JITTER, p=1), transforms.RandomContrast(JITTER, p=1)]
    if job.device == "cpu":  # a GPU is sent uint8, and normalises it itself
        steps.append(transforms.NormalizeImage(np.full(3, MEAN), np.full(3, STD), np.float32))
    return [*steps, transforms.ToTensor(), transforms.ToTorchImage()]


def prepare(job: Job) -> Iterator[Opener]:
    images, labels = job.data()
    if job.augment or job.channels == 3:
        rgb = images.expand(-1, 3, -1, -1).permute(0, 2, 3, 1)
        path = _write(f"{job.folder}/rgb.beton", RGBImageField(write_mode="raw"), rgb, labels)
        yield partial(_open, job, path, _rgb_steps(job), CORES)
    if not job.augment:
        field = NDArrayField(np.dtype(np.uint8), tuple(images.shape[1:]))
        path = _write(f"{job.folder}/arrays.beton", field, images, labels)
        for workers in ONE_OR_ALL:
            with torch_threads(workers):
                yield partial(_open, job, path, [NDArrayDecoder(), transforms.ToTensor()], workers)
