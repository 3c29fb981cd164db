"""Reading ahead of a training step, and telling the system what will be read from a pack that does not fit in memory.

Left alone, each mapped row is one blocking page fault, which also reads many neighbours that a shuffle has no use for.
"""

import ctypes
import mmap
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from functools import cache
from threading import Thread, current_thread
from typing import Generic, TypeVar

import numpy as np

from shrinkpack.fields import Field, row_bytes
from shrinkpack.loading.mapping import Columns
from shrinkpack.loading.order import Indices
from shrinkpack.loading.spans import Span

_READ_BYTES = 8 << 20  # a read visits every shard, so it must take enough rows from each to be worth the visit
_STEP = 1 << 17  # Linux cuts a request down to the disk's read-ahead size, which is at least this by default

Request = TypeVar("Request")
Result = TypeVar("Result")


class Pager:
    """Asks for all the rows of a read at once, so that the disk has a queue to work on.

    With `whole_shards` it asks for each shard when the order enters it, which a slow disk reads in one sweep.
    """

    def __init__(
        self, shards: Sequence[Columns], offsets: Indices, fields: Mapping[str, Field], whole_shards: bool
    ) -> None:
        self._shards, self._offsets, self._fields, self._whole_shards = shards, offsets, fields, whole_shards
        self._entered: set[int] = set()

    def ahead(self, spans: Iterable[Span], size: int) -> Generator[Span, None, None]:
        """The spans cut into reads, each of which has been asked for."""
        return read_ahead(self.request, cut_into_reads(spans, size, self._fields))

    def request(self, span: Span) -> Span:
        groups = list(by_shard(self._offsets, span.rows))
        for number, _, local in groups:
            if self._whole_shards and number in self._entered:
                continue
            for name, field in self._fields.items():
                array = self._shards[number][name]
                runs = [(0, len(array))] if self._whole_shards else _runs(local)
                for start, stop in runs:
                    _will_need(*field.extent(array, start, stop))
        self._entered = {number for number, _, _ in groups}
        return span


def _runs(rows: Indices) -> list[tuple[int, int]]:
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


def cut_into_reads(spans: Iterable[Span], size: int, fields: Mapping[str, Field]) -> Iterator[Span]:
    """Each read is a whole number of blocks of `size` samples."""
    blocks = max(1, _READ_BYTES // (size * max(1, row_bytes(fields))))
    return (read for span in spans for read in span.cut(size * blocks))


def read_ahead(read: Callable[[Request], Result], requests: Iterable[Request]) -> Generator[Result, None, None]:
    """`map(read, requests)`, one result ahead.

    Each read has a thread of its own, which ends with it. So no thread is ever idle, and none is left behind even
    by an iterator that is abandoned but kept.
    """
    waiting = iter(requests)
    pending = next((_Read(read, request) for request in waiting), None)
    try:
        while pending is not None:
            pending.wait()
            result = pending.future.result()
            pending = next((_Read(read, request) for request in waiting), None)
            yield result
    finally:
        if pending is not None:
            pending.wait()


class _Read(Generic[Result]):
    def __init__(self, read: Callable[[Request], Result], request: Request) -> None:
        self.future: Future[Result] = Future()
        self._thread = Thread(target=self._run, args=(read, request), name="shrinkpack-read")
        self._thread.start()

    def _run(self, read: Callable[[Request], Result], request: Request) -> None:
        try:
            self.future.set_result(read(request))
        except BaseException as error:  # raised again where the result is asked for
            self.future.set_exception(error)

    def wait(self) -> None:
        if self._thread is not current_thread():  # the garbage collector can close the iterator from any thread
            self._thread.join()


def by_shard(offsets: Indices, rows: Indices) -> Iterator[tuple[int, Indices, Indices]]:
    """For each shard that holds some of `rows`: its number, their positions in `rows`, and their rows within it."""
    if len(offsets) == 2:
        yield 0, np.arange(len(rows)), rows
        return
    numbers = np.searchsorted(offsets, rows, side="right") - 1
    at = np.argsort(numbers.astype(np.min_scalar_type(len(offsets))), kind="stable")  # narrow: a radix sort
    local = (rows - offsets[numbers])[at]
    start = 0
    for number, count in enumerate(np.bincount(numbers).tolist()):
        if count:
            yield number, at[start : start + count], local[start : start + count]
            start += count
