"""A Loader with its defaults."""

from collections.abc import Iterator
from functools import partial

import shrinkpack
from benchmarks.harness.epochs import Opener
from benchmarks.packers.job import Job
from benchmarks.photo_loaders.recipe import BATCH, CROP, MEAN, STD


def prepare(job: Job) -> Iterator[Opener]:
    options = {"augment": f"RandomResizedCrop({CROP}), RandomHorizontalFlip()", "normalize": (MEAN, STD)}
    yield partial(shrinkpack.Loader, job.out, batch_size=BATCH, shuffle=True, device="cpu", **options)
