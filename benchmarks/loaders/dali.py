"""A DALI pipeline on the CPU, fed whole batches from memory, its output handed to torch without a copy.

It is tried with one thread and with all.
Its contrast turns about mid-gray and not each image's mean, which spares it a pass.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from nvidia.dali import Pipeline, fn, types
from torch.utils.dlpack import from_dlpack

from benchmarks.harness.epochs import Batches, Opener
from benchmarks.harness.threads import ONE_OR_ALL
from benchmarks.loaders.job import BATCH, MEAN, SIDE, STD, Epochs, Job
from benchmarks.recipe import JITTER, PADDING


def prepare(job: Job) -> Iterator[Opener]:
    images, labels = job.data()
    pixels, classes = images.permute(0, 2, 3, 1).contiguous().numpy(), labels.numpy()

    def source() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for rows in job.shuffled_rows():
            yield pixels[rows.numpy()], classes[rows.numpy(), None]

    def open_loader(threads: int) -> Batches:
        with Pipeline(batch_size=BATCH, num_threads=threads, device_id=None, exec_dynamic=True) as pipeline:
            batch, targets = fn.external_source(source, num_outputs=2, cycle="quiet", layout=["HWC", ""])
            mirror = 0
            if job.augment:
                corner = fn.random.uniform(values=list(range(-PADDING, PADDING + 1)), shape=2, dtype=types.INT32)
                batch = fn.slice(batch, start=corner, shape=[SIDE, SIDE], axes=[0, 1], out_of_bounds_policy="pad")
                brightness, contrast = (fn.random.uniform(range=[1 - JITTER, 1 + JITTER]) for _ in range(2))
                batch = fn.brightness_contrast(batch, brightness=brightness, contrast=contrast)
                mirror = fn.random.coin_flip()
            pipeline.set_outputs(fn.crop_mirror_normalize(batch, mirror=mirror, mean=MEAN, std=STD), targets)

        def epoch() -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
            for _ in range(0, job.count, BATCH):
                yield job.deliver(*(from_dlpack(output.as_tensor()) for output in pipeline.run()))

        return Epochs(epoch)

    for threads in ONE_OR_ALL:
        yield partial(open_loader, threads)
