"""libvips in a thread pool, with its own threads and cache off. JPEG shrinks on load further than `thumbnail` goes."""

import numpy as np
import pyvips

from benchmarks.packers.job import Job
from benchmarks.packers.tensor_file import read, save_from_threads

__all__ = ["read", "write"]


def _shrink(job: Job, path: str) -> np.ndarray:
    factor = job.reduction(path)
    image = pyvips.Image.new_from_file(path, access="sequential", **({"shrink": factor} if factor > 1 else {}))
    image = image.resize(job.size / image.width, vscale=job.size / image.height, kernel="linear")
    space = "srgb" if job.channels == 3 else "b-w"
    if image.interpretation != space:
        image = image.colourspace(space)
    return np.atleast_3d(image.numpy())[..., : job.channels]


def write(job: Job) -> None:
    pyvips.cache_set_max(0)
    pyvips.concurrency_set(1)
    save_from_threads(job, _shrink)
