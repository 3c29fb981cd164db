"""shrinkpack's Loader with its defaults."""

from collections.abc import Iterator

from benchmarks.harness.epochs import Opener
from benchmarks.loaders.job import BATCH, SIDE, Job
from benchmarks.recipe import spec
from shrinkpack import Loader, pack


def prepare(job: Job) -> Iterator[Opener]:
    images, labels = job.data()
    pack(images, job.folder, labels=labels)
    augment = spec(SIDE) if job.augment else None
    yield lambda: Loader(job.folder, batch_size=BATCH, shuffle=True, normalize=True, augment=augment, device=job.device)
