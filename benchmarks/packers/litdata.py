"""LitData's `optimize` on all cores, forked so that no worker imports torch again, with OpenCV decoding."""

import os
from functools import partial

import litdata
import numpy as np

from benchmarks.harness.cores import CORES
from benchmarks.packers.job import Job
from benchmarks.packers.opencv_shrink import shrink


def _sample(job: Job, row: int) -> dict[str, object]:
    return {"image": shrink(job, job.files[row]), "label": job.labels[row], "row": row}


def write(job: Job) -> None:
    os.environ["DATA_OPTIMIZER_CACHE_FOLDER"] = str(job.out / "cache")
    os.environ["DATA_OPTIMIZER_DATA_CACHE_FOLDER"] = str(job.out / "data-cache")
    # Given row numbers and not paths, it reads the files where they are instead of copying them to its cache.
    litdata.optimize(
        partial(_sample, job),
        list(range(len(job.files))),
        str(job.out / "chunks"),
        chunk_bytes="64MB",
        num_workers=CORES,
        start_method="fork",
        verbose=False,
    )


def read(job: Job, rows: list[int]) -> np.ndarray:
    images = {sample["row"]: sample["image"] for sample in litdata.StreamingDataset(str(job.out / "chunks"))}
    return np.stack([images[row] for row in rows]).transpose(0, 3, 1, 2)
