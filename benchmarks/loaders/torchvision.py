"""torchvision v2 sample by sample, in a DataLoader with a persistent worker on every core."""

from collections.abc import Iterator

from benchmarks.harness.epochs import Opener
from benchmarks.harness.threads import torch_threads
from benchmarks.loaders.job import BATCH, Epochs, Job
from benchmarks.recipe import on_all_cores, per_sample_dataset


def prepare(job: Job) -> Iterator[Opener]:
    loader = on_all_cores(per_sample_dataset(*job.data()), BATCH, pin=job.pin)
    with torch_threads(1):
        yield lambda: Epochs(lambda: (job.deliver(*batch) for batch in loader))
