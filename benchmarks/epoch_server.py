"""One contender's process in the recipes benchmark. For each request on stdin, it prints the seconds of an epoch.

It stays alive between requests, so that the contenders can take turns quickly on a machine whose speed drifts.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from torch.utils.data import DataLoader, TensorDataset

import shrinkpack
from benchmarks.harness.threads import ONE_OR_ALL, torch_threads
from benchmarks.loaders.job import MEAN, STD
from benchmarks.network import Trainer


@lru_cache(3)
def _epoch(kind: str, pack: str, batch_size: int, augment: str | None, train: bool) -> Callable[[], None]:
    loader = shrinkpack.Loader(pack, batch_size=batch_size, shuffle=True, normalize=True, augment=augment, device="cpu")
    if kind == "floor":
        images, labels = loader.dataset.tensors()
        starts = range(0, len(images), batch_size)
        batches = lambda: ((images[at : at + batch_size].float(), labels[at : at + batch_size]) for at in starts)  # noqa: E731
    elif kind == "tensordataset":
        stock = DataLoader(TensorDataset(*loader.dataset.tensors()), batch_size, shuffle=True)
        batches = lambda: ((x.float().sub_(MEAN).mul_(1 / STD), labels) for x, labels in stock)  # noqa: E731
    else:
        batches = (list(loader) if kind == "ready" else loader).__iter__
    trainer = Trainer(loader.dataset.fields["image"].shape[0], len(loader.classes), 10**6) if train else None

    def epoch() -> None:
        if trainer:
            return trainer.epoch(batches())
        for _ in batches():
            pass

    epoch()
    return epoch


def _median_seconds(epoch: Callable[[], None], seconds: float) -> float:
    times: list[float] = []
    while not times or sum(times) < seconds:
        start = time.perf_counter()
        epoch()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _serve(kind: str, *job: object, seconds: float) -> float:
    epoch = _epoch(kind, *job)
    if kind not in ("floor", "tensordataset"):
        return _median_seconds(epoch, seconds)
    found = []
    for threads in ONE_OR_ALL:  # whichever suits this peer
        with torch_threads(threads):
            found.append(_median_seconds(epoch, seconds / 2))
    return min(found)


if __name__ == "__main__":
    np.empty(31 << 20, np.uint8)  # as in the loading benchmark
    for line in sys.stdin:
        *request, seconds = json.loads(line)
        print(_serve(*request, seconds=seconds), flush=True)
