"""libvips' `thumbnail`, which shrinks JPEG on load, in a thread pool with its own threads and cache off."""

import numpy as np
import pyvips

from benchmarks.packers.job import Job
from benchmarks.packers.tensor_file import read, save_from_threads

__all__ = ["read", "write"]


def write(job: Job) -> None:
    pyvips.cache_set_max(0)
    pyvips.concurrency_set(1)
    space = "srgb" if job.channels == 3 else "b-w"

    def shrink(path: str) -> np.ndarray:
        image = pyvips.Image.thumbnail(path, job.size, height=job.size, size="force")
        if image.interpretation != space:
            image = image.colourspace(space)
        return np.atleast_3d(image.numpy())[..., : job.channels]

    save_from_threads(job, shrink)
