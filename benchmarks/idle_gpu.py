"""One version's process in the host benchmark: Loaders that take the GPU's way, with launches that do nothing.

For each request on stdin, it prints the CPU seconds of an epoch in all threads. It stays alive between requests, so
that versions can take turns quickly on a machine whose speed drifts.
"""

import json
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

import shrinkpack
from shrinkpack.kernels.cuda import launching
from shrinkpack.kernels.cuda.launching import Argument, Module
from shrinkpack.loading.backends import choosing
from shrinkpack.loading.decode import choosing as decoder_choosing
from shrinkpack.loading.decode import launches

_LARGE = 1 << 17  # values. torch's allocator for a GPU has such memory at hand, where the system's maps it anew


class Idle:
    """Packs and counts launches, and makes none but those that mark photos."""

    def __init__(self, marking: Module | None = None) -> None:
        self.launches = 0
        self._marking = marking

    def launch(self, kernel: str, blocks: int, shared_bytes: int, *arguments: Argument) -> None:
        if self._marking and kernel in ("restore", "mark"):
            return self._marking.launch(kernel, blocks, shared_bytes, *arguments)
        launching.Arguments(arguments)
        self.launches += 1


@contextmanager
def in_place_of_the_kernel(module: Module, decoder: Module | None = None) -> Iterator[None]:
    with (
        patch.dict(os.environ, SHRINKPACK_KERNELS="cuda-on-cpu"),
        patch.object(choosing, "checked_module", lambda *_: module),
        patch.object(decoder_choosing, "checked_module", lambda *_: decoder),
    ):
        yield


@cache
def _pool(dtype: torch.dtype, empty: Any = torch.empty) -> torch.Tensor:
    return empty(1 << 28, dtype=dtype)


def _pooled(
    shape: int | tuple[int, ...], *, dtype: torch.dtype, empty: Any = torch.empty, **options: Any
) -> torch.Tensor:
    size = torch.Size([shape] if isinstance(shape, int) else shape)
    if size.numel() < _LARGE:
        return empty(shape, dtype=dtype, **options)
    return _pool(dtype).new_empty(0).set_(_pool(dtype).untyped_storage(), 0, size)


@lru_cache(1)
def _loader(pack: str, batch_size: int, augment: str, samples: int) -> shrinkpack.Loader:
    count = len(shrinkpack.PackDataset(pack, "train"))
    rows = {"shuffle": True} if count == samples else {"indices": np.arange(samples) % count}
    options = {"augment": augment, "normalize": True, "seed": 0, "device": "cpu", "placement": "device"}
    loader = shrinkpack.Loader(pack, "train", batch_size, **rows, **options)
    _seconds(loader)
    return loader


def _seconds(loader: shrinkpack.Loader) -> float:
    with patch.object(torch, "empty", _pooled):
        start = time.process_time()
        for _ in loader:
            pass
        return time.process_time() - start


if __name__ == "__main__":
    with in_place_of_the_kernel(Idle(), Idle(launching.load_module(launches.SOURCE, torch.device("cpu")))):
        for line in sys.stdin:
            print(_seconds(_loader(*json.loads(line))), flush=True)
