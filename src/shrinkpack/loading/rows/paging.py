"""When a pack does not fit in memory, the system is told what will be read from it.

Left alone, each mapped row is one blocking page fault, which also reads many neighbours that a shuffle has no use for.
"""

import ctypes
import mmap
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, partial

import numpy as np

from shrinkpack.fields import Field, row_bytes
from shrinkpack.loading.common.draws import Indices, Span
from shrinkpack.loading.common.prefetch import InThread, prefetch
from shrinkpack.loading.rows.source import Read, Reads, Shards

_READ_BYTES = 8 << 20  # a read visits every shard, so it must take enough rows from each to be worth the visit
_STEP = 1 << 17  # Linux cuts a request down to the disk's read-ahead size, which is at least this by default


def read_length(fields: Mapping[str, Field], size: int) -> int:
    """Return the number of samples in a read, which is a whole number of blocks of `size`."""
    return size * max(1, _READ_BYTES // (size * max(1, row_bytes(fields))))


def paged(reads: Iterable[tuple[Span, Shards]], size: int, *, whole_shards: bool) -> Reads:
    """Ask for all the rows of a read at once, and one read ahead, so that the disk has a queue to work on.

    With `whole_shards`, ask for each shard when the order enters it, so that a slow disk reads it in one sweep.
    """

    def requests() -> Iterator[InThread[Read]]:
        entered: set[int] = set()
        for whole, rows in reads:
            for span in whole.blocks(read_length(rows.fields, size)):
                needed = {number: local for number, _, local in rows.by_shard(span)}
                wanted: Mapping[int, Indices | None] = needed
                if whole_shards:
                    wanted = {number: None for number in needed if number not in entered}
                yield InThread(partial(_request, span, rows, wanted))
                entered = set(needed)

    return prefetch(requests(), ahead=1)


def _request(span: Span, rows: Shards, wanted: Mapping[int, Indices | None]) -> Read:
    """Ask the system for rows. `wanted` has those of each shard, or None for all of them."""
    for number, chosen in wanted.items():
        shard = rows.shards[number]
        for name, field in rows.fields.items():
            for start, stop in [(0, len(shard[name]))] if chosen is None else _runs(chosen):
                _will_need(*field.extent(shard[name], start, stop))
    return Read(span, (rows,))


def _runs(rows: Indices) -> list[tuple[int, int]]:
    """Return the rows as ranges of neighbours."""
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
    """Return the system's madvise, if it has one. That only gives a hint, so reading works without it."""
    if not hasattr(mmap, "MADV_WILLNEED"):
        return None
    function = ctypes.CDLL(None).madvise
    function.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    return function
