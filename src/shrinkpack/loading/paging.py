"""Tells the kernel what will be read from a mapped pack that does not fit in memory.

Left alone, each row is one blocking page fault, which also reads many neighbours that a shuffle has no use for.
"""

import ctypes
import mmap
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from shrinkpack.loading.gathering import by_shard
from shrinkpack.loading.order import Rows
from shrinkpack.loading.shards import Arrays

_STEP = 1 << 17  # Linux cuts a request down to the disk's read-ahead size, which is at least this by default


class Pager:
    """Asks for all the rows of a read at once, so that the disk has a queue to work on.

    With `whole_shards` it asks for each shard when the order enters it, which a slow disk reads in one sweep.
    """

    def __init__(self, shards: Sequence[Arrays], offsets: Rows, names: Sequence[str], whole_shards: bool) -> None:
        self._shards, self._offsets, self._names, self._whole_shards = shards, offsets, names, whole_shards
        self._entered: set[int] = set()

    def request(self, rows: Rows) -> None:
        groups = list(by_shard(self._offsets, rows))
        for number, _, local in groups:
            if self._whole_shards and number in self._entered:
                continue
            for name in self._names:
                array = self._shards[number][name]
                runs = [(0, len(array))] if self._whole_shards else _runs(local)
                size = array.nbytes // len(array)
                for start, stop in runs:
                    _will_need(array.ctypes.data + start * size, (stop - start) * size)
        self._entered = {number for number, _, _ in groups}


def _runs(rows: Rows) -> list[tuple[int, int]]:
    """The rows as ranges of neighbours."""
    rows = np.unique(rows)
    breaks = np.flatnonzero(np.diff(rows) > 1)
    return list(zip(rows[np.r_[0, breaks + 1]].tolist(), (rows[np.r_[breaks, -1]] + 1).tolist(), strict=True))


def _will_need(address: int, length: int) -> None:
    if madvise := _madvise():
        end = address + length
        for start in range(address - address % mmap.PAGESIZE, end, _STEP):
            madvise(start, min(_STEP, end - start), mmap.MADV_WILLNEED)


@cache
def _madvise() -> Callable[[int, int, int], int] | None:
    """None where there is no such call. It is only a hint, so reading works without it."""
    if not hasattr(mmap, "MADV_WILLNEED"):
        return None
    function = ctypes.CDLL(None).madvise
    function.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    return function
