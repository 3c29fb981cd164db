"""shrinkpack's Loader with its defaults."""

from collections.abc import Callable

from benchmarks.harness.epochs import Batches
from benchmarks.loaders.job import BATCH, SIDE, Job
from benchmarks.recipe import spec
from shrinkpack import Loader, pack


def prepare(job: Job) -> Callable[[], Batches]:
    images, labels = job.data()
    pack(images, job.folder, labels=labels)
    augment = spec(SIDE) if job.augment else None
    return lambda: Loader(
        job.folder, batch_size=BATCH, shuffle=True, normalize=True, augment=augment, device=job.device
    )
