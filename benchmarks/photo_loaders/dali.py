"""DALI on the CPU, from a folder of shrunk JPEG files. It is tried decoding only each crop, and decoding all."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch

from benchmarks.harness.cores import CORES
from benchmarks.harness.epochs import Batches, Opener
from benchmarks.loaders.job import Epochs
from benchmarks.packers.job import Job
from benchmarks.photo_loaders.recipe import BATCH, CROP, MEAN, STD
from benchmarks.photo_loaders.shrinking import shrunk_jpeg


def write(job: Job) -> None:
    with ThreadPoolExecutor(CORES) as threads:
        for row, file in enumerate(threads.map(shrunk_jpeg, job.files)):
            (job.out / f"{row}.jpg").write_bytes(file)


def open_pipeline(job: Job, by_region: bool, batch_size: int = BATCH, **decoding: object) -> Batches:
    from nvidia.dali import Pipeline, fn

    count, gpu = len(job.files), None if decoding["device"] == "cpu" else 0
    with Pipeline(batch_size=batch_size, num_threads=CORES, device_id=gpu, exec_dynamic=True) as pipeline:
        paths = [str(job.out / f"{row}.jpg") for row in range(count)]
        files, labels = fn.readers.file(files=paths, labels=job.labels, shuffle_after_epoch=True)
        if by_region:
            images = fn.resize(fn.decoders.image_random_crop(files, **decoding), size=[CROP, CROP])
        else:
            images = fn.random_resized_crop(fn.decoders.image(files, **decoding), size=[CROP, CROP])
        mean, std = ([255 * value for value in values] for values in (MEAN, STD))
        pipeline.set_outputs(fn.crop_mirror_normalize(images, mirror=fn.random.coin_flip(), mean=mean, std=std), labels)

    def epoch() -> Iterator[list[torch.Tensor]]:
        for start in range(0, count, batch_size):
            yield [torch.from_dlpack(output.as_tensor())[: count - start] for output in pipeline.run()]

    return Epochs(epoch)


def prepare(job: Job) -> Iterator[Opener]:
    return (partial(open_pipeline, job, by_region, device="cpu") for by_region in (True, False))
