"""FFCV's Loader on raw pixels in the page cache, with its compiled transforms.

Its image transforms need three channels, so gray images are stored as RGB when augmented, and as arrays when not.
"""

from collections.abc import Callable

import numpy as np
from ffcv import transforms
from ffcv.fields import IntField, NDArrayField, RGBImageField
from ffcv.fields.decoders import IntDecoder, NDArrayDecoder, SimpleRGBImageDecoder
from ffcv.loader import Loader, OrderOption
from ffcv.writer import DatasetWriter

from benchmarks.harness.cores import CORES
from benchmarks.harness.epochs import Batches
from benchmarks.loaders.job import BATCH, Epochs, Job
from benchmarks.recipe import JITTER, PADDING


def prepare(job: Job) -> Callable[[], Batches]:
    images, labels = job.data()
    if job.augment:
        pixels = images.expand(-1, 3, -1, -1).permute(0, 2, 3, 1).contiguous().numpy()
        field = RGBImageField(write_mode="raw")
        steps = [
            SimpleRGBImageDecoder(),
            transforms.RandomTranslate(PADDING),
            transforms.RandomHorizontalFlip(),
            transforms.RandomBrightness(JITTER, p=1),
            transforms.RandomContrast(JITTER, p=1),
            transforms.ToTensor(),
            transforms.ToTorchImage(),
        ]
    else:
        pixels = images.numpy()
        field = NDArrayField(np.dtype(np.uint8), pixels.shape[1:])
        steps = [NDArrayDecoder(), transforms.ToTensor()]
    path = f"{job.folder}/data.beton"
    writer = DatasetWriter(path, {"image": field, "label": IntField()}, num_workers=CORES)
    writer.from_indexed_dataset(list(zip(pixels, labels.tolist(), strict=True)))

    def open_loader() -> Batches:
        pipelines = {"image": steps, "label": [IntDecoder(), transforms.ToTensor(), transforms.Squeeze()]}
        loader = Loader(path, BATCH, num_workers=CORES, order=OrderOption.RANDOM, drop_last=False, pipelines=pipelines)
        return Epochs(lambda: (job.deliver(*batch) for batch in loader))

    return open_loader
