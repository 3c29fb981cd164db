"""OpenCV in a thread pool, with its reduced JPEG modes."""

from benchmarks.packers.job import Job
from benchmarks.packers.opencv_shrink import shrink
from benchmarks.packers.tensor_file import read, save_from_threads

__all__ = ["read", "write"]


def write(job: Job) -> None:
    save_from_threads(job, shrink)
