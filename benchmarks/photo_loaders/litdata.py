"""LitData's chunks of JPEG bytes, with a persistent worker for each core, simplejpeg and torchvision's uint8 resize."""

import os
from collections.abc import Iterator
from functools import partial
from typing import Any

import litdata
import simplejpeg
import torch
from torchvision.transforms import v2

from benchmarks.harness.cores import CORES
from benchmarks.harness.epochs import Opener
from benchmarks.loaders.job import Epochs
from benchmarks.packers.job import Job
from benchmarks.photo_loaders.recipe import BATCH, CROP, normalised
from benchmarks.photo_loaders.shrinking import shrunk_jpeg

_STEPS = v2.Compose([v2.RandomResizedCrop(CROP), v2.RandomHorizontalFlip()])


def _sample(job: Job, row: int) -> tuple[bytes, int]:
    return shrunk_jpeg(job.files[row]), job.labels[row]


def write(job: Job, chunk_bytes: str = "16MB") -> None:
    os.environ["DATA_OPTIMIZER_CACHE_FOLDER"] = str(job.out / "cache")
    os.environ["DATA_OPTIMIZER_DATA_CACHE_FOLDER"] = str(job.out / "data-cache")
    rows, options = list(range(len(job.files))), {"num_workers": CORES, "start_method": "fork", "verbose": False}
    litdata.optimize(partial(_sample, job), rows, str(job.out / "chunks"), chunk_bytes=chunk_bytes, **options)


def augmented(sample: Any) -> tuple[torch.Tensor, int]:
    file, label = sample
    return _STEPS(torch.from_numpy(simplejpeg.decode_jpeg(file)).permute(2, 0, 1)), label


def prepare(job: Job) -> Iterator[Opener]:
    torch.set_num_threads(1)
    data = litdata.StreamingDataset(str(job.out / "chunks"), shuffle=True, transform=augmented)
    loader = litdata.StreamingDataLoader(data, batch_size=BATCH, num_workers=CORES, persistent_workers=True)
    yield lambda: Epochs(lambda: ((normalised(images), labels) for images, labels in loader))
