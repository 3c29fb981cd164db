"""These functions say how much memory is free, and use that of a batch again."""

import weakref
from collections import deque
from functools import cache
from math import prod
from typing import Any

import numpy as np
import psutil
import torch
from numpy.typing import NDArray

from shrinkpack.loading.common.ranks import ranks_here
from shrinkpack.resources import memory_limit

_SMALL = 1 << 15  # bytes, which malloc keeps by itself
_KEPT = 4 << 20  # bytes of each buffer that may wait for the next pass
_ALIGNMENT = 64


def free_on_host() -> int:
    """Return this process's share of the free memory, within its container's limit."""
    free = int(min(psutil.virtual_memory().available, max(0, memory_limit() - psutil.Process().memory_info().rss)))
    return free // ranks_here()


def free_on_device(device: torch.device) -> int:
    """Return the bytes that data could hold for good without crowding out the model, or 0 where torch cannot tell.

    Between two steps a model holds little, but it will need its peak again. torch's idle cache is not free either:
    in a script that resets the peak, it is all that shows what a step takes.
    """
    if device.type == "cuda":
        given_back = max(0, torch.cuda.max_memory_allocated(device) - torch.cuda.memory_reserved(device))
        return max(0, torch.cuda.mem_get_info(device)[0] - given_back)
    if device.type == "mps":
        return max(0, torch.mps.recommended_max_memory() - torch.mps.driver_allocated_memory())
    return 0


@cache
def keep_freed_memory() -> None:
    """Keep glibc from returning the memory of each batch that torch makes to the system.

    glibc keeps up to twice the largest block it has seen freed, if that was under 32 MiB, so show it one. The block
    is never touched, and other allocators are indifferent.
    """
    np.empty(31 << 20, np.uint8)


class Buffers:
    """This uses the memory of a batch again once nothing refers to it.

    Fresh memory costs a page fault for every 4 kB.
    """

    def __init__(self) -> None:
        self._free: deque[NDArray[np.uint8]] = deque(maxlen=32)

    def take(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        """Return an array. Make the tensor from this very one, since a numpy view would not keep its memory in use."""
        size = prod(shape) * dtype.itemsize
        if size < _SMALL:
            return np.empty(shape, dtype)
        try:
            memory = self._free.pop()
        except IndexError:
            memory = None
        if memory is None or len(memory) < size:
            memory = np.empty(size + _ALIGNMENT, np.uint8)
            memory = memory[-memory.ctypes.data % _ALIGNMENT :]
        array = np.ndarray(shape, dtype, memory)
        weakref.finalize(array, self._free.append, memory).atexit = False
        return array

    def trim(self) -> None:
        """Let go of all but a few small buffers, and of those that are still out."""
        self._free = deque([memory for memory in self._free.copy() if len(memory) <= _KEPT][-6:], self._free.maxlen)
