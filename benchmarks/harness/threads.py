"""torch's own threads, which spin while they wait and so slow down any worker that shares their cores."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from benchmarks.harness.cores import CORES

BESIDE_WORKERS = max(1, CORES // 2)
ONE_OR_ALL = sorted({1, CORES})


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
