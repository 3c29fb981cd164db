"""A memory-mapped TensorDict, indexed a whole batch at a time, with no DataLoader."""

from collections.abc import Iterator

import torch
from tensordict import TensorDict

from benchmarks.harness.epochs import Batches, Opener
from benchmarks.harness.threads import ONE_OR_ALL, torch_threads
from benchmarks.loaders.job import Epochs, Job


def prepare(job: Job) -> Iterator[Opener]:
    images, labels = job.data()
    TensorDict({"image": images, "label": labels}, batch_size=[job.count]).memmap_(job.folder)

    def open_loader() -> Batches:
        data = TensorDict.load_memmap(job.folder)

        def epoch() -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
            for rows in job.shuffled_rows():
                batch = data[rows]
                yield job.deliver(batch["image"], batch["label"])

        return Epochs(epoch)

    for threads in ONE_OR_ALL:
        with torch_threads(threads):
            yield open_loader
