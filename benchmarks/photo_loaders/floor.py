"""Decoding the pack's rows and nothing else: libjpeg-turbo on a thread for each core, into a buffer that is reused."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import simplejpeg
import torch

from benchmarks.harness.cores import CORES
from benchmarks.harness.epochs import Opener
from benchmarks.loaders.job import Epochs
from benchmarks.packers.job import Job


def _decode(files: list[np.ndarray]) -> tuple[torch.Tensor]:
    buffer = np.empty(1 << 26, np.uint8)
    for file in files:
        simplejpeg.decode_jpeg(file, "RGBX", buffer=buffer)
    return (torch.empty(len(files)),)


def prepare(job: Job) -> Iterator[Opener]:
    shards = map(torch.load, job.out.glob("shards/*.pt"))
    files = [shard["image"].numpy()[a:b] for shard in shards for a, b in pairwise(shard["image_offsets"].tolist())]
    threads = ThreadPoolExecutor(CORES)
    yield lambda: Epochs(lambda: threads.map(_decode, (files[at::CORES] for at in range(CORES))))
