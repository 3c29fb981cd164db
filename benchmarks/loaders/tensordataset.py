"""A uint8 TensorDataset in a DataLoader without workers, which would slow it, normalised a batch at a time."""

from collections.abc import Iterator

from torch.utils.data import DataLoader, TensorDataset

from benchmarks.harness.epochs import Opener
from benchmarks.harness.threads import ONE_OR_ALL, torch_threads
from benchmarks.loaders.job import BATCH, Epochs, Job


def prepare(job: Job) -> Iterator[Opener]:
    loader = DataLoader(TensorDataset(*job.data()), BATCH, shuffle=True, pin_memory=job.pin)
    for threads in ONE_OR_ALL:
        with torch_threads(threads):
            yield lambda: Epochs(lambda: (job.deliver(*batch) for batch in loader))
