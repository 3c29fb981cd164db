"""Using the memory of batches again. Fresh memory costs a page fault for every 4 kB, several times its filling."""

import weakref
from collections import deque
from functools import cache
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

_SMALL = 1 << 15  # bytes, which malloc keeps by itself
_KEPT = 4 << 20  # bytes of each buffer that may wait for the next pass
_ALIGNMENT = 64


class Buffers:
    """For the kernel's batches. A buffer is free once nothing refers to the batch that was in it."""

    def __init__(self) -> None:
        self._free: deque[NDArray[np.uint8]] = deque(maxlen=32)

    def take(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        """Make the tensor from this very array. A numpy view of it would not keep its memory from being used again."""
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


@cache
def keep_freed_memory() -> None:
    """For the batches that torch makes: keeps glibc from returning their memory to the system each time.

    glibc keeps up to twice the largest block it has seen freed, if that was under 32 MiB, so show it one. The block
    is never touched, and other allocators are indifferent.
    """
    np.empty(31 << 20, np.uint8)
