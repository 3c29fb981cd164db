"""The output of the contenders that have no format of their own: one .pt file."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch

from benchmarks.harness.cores import CORES
from benchmarks.packers.job import Job


def save(job: Job, images: torch.Tensor) -> None:
    torch.save({"image": images.contiguous(), "label": torch.tensor(job.labels)}, job.out / "data.pt")


def save_from_threads(job: Job, shrink: Callable[[Job, str], np.ndarray]) -> None:
    """`shrink` gives H x W x C, and releases the GIL."""
    with ThreadPoolExecutor(CORES) as pool:
        save(job, torch.from_numpy(np.stack(list(pool.map(partial(shrink, job), job.files)))).permute(0, 3, 1, 2))


def read(job: Job, rows: list[int]) -> np.ndarray:
    return torch.load(job.out / "data.pt", weights_only=True)["image"][rows].numpy()
