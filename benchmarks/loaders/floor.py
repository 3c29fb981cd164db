"""The floor: uint8 to float32 in order, from data already on the device. No shuffling or normalising."""

from collections.abc import Iterator

from benchmarks.harness.epochs import Opener
from benchmarks.harness.threads import ONE_OR_ALL, torch_threads
from benchmarks.loaders.job import BATCH, Epochs, Job


def prepare(job: Job) -> Iterator[Opener]:
    images, labels = (tensor.to(job.device) for tensor in job.data())
    starts = range(0, job.count, BATCH)
    for threads in ONE_OR_ALL:
        with torch_threads(threads):
            yield lambda: Epochs(lambda: ((images[at : at + BATCH].float(), labels[at : at + BATCH]) for at in starts))
