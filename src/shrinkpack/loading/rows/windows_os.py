"""Mapping files on Windows, which charges torch's copy-on-write maps to the page file, and read-only ones not."""

import mmap
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from shrinkpack.fields import dtype_name, numpy_dtype
from shrinkpack.store.shard import shard_tensors


def map_bytes(path: Path) -> NDArray[np.uint8]:
    return np.frombuffer(_map(path), np.uint8)


def map_arrays(path: Path) -> dict[str, NDArray[Any]]:
    """torch says what the tensors are, without reading them."""
    described = torch.load(path, map_location="meta", weights_only=True)
    return {
        name: data.view(numpy_dtype(dtype_name(tensor.dtype))).reshape(tensor.shape)
        for (name, tensor), data in zip(described.items(), shard_tensors(_map(path)), strict=True)
    }


def _map(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
