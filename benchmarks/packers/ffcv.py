"""FFCV's DatasetWriter on all cores, writing raw pixels that OpenCV has decoded."""

import numpy as np
from ffcv.fields import IntField, NDArrayField
from ffcv.loader import Loader
from ffcv.writer import DatasetWriter

from benchmarks.harness.cores import CORES
from benchmarks.packers.job import Job
from benchmarks.packers.opencv_shrink import shrink


class _Samples:
    def __init__(self, job: Job) -> None:
        self._job, self._labels = job, job.labels

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, row: int) -> tuple[np.ndarray, int]:
        return shrink(self._job, self._job.files[row]), self._labels[row]


def write(job: Job) -> None:
    fields = {"image": NDArrayField(np.dtype(np.uint8), (job.size, job.size, job.channels)), "label": IntField()}
    DatasetWriter(str(job.out / "data.beton"), fields, num_workers=CORES).from_indexed_dataset(_Samples(job))


def read(job: Job, rows: list[int]) -> np.ndarray:
    images, _ = next(iter(Loader(str(job.out / "data.beton"), batch_size=len(rows), indices=rows)))
    return np.array(images).transpose(0, 3, 1, 2)
