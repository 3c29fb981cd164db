"""A split at a URL, read while it is fetched: each shard is in the cache from just before its first batch to its last.

A pass is divided wherever a shard comes or goes, and each part is read from the mapped shards that it needs.
"""

from collections.abc import Generator, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import chain, groupby, islice, repeat
from pathlib import Path

import numpy as np

from shrinkpack.errors import StorageError
from shrinkpack.fields import Field
from shrinkpack.loading.draws import Span
from shrinkpack.loading.prefetch import thread_pool
from shrinkpack.loading.rows.host import HostRows, Paging
from shrinkpack.loading.rows.mapped import Columns, MappedSplit
from shrinkpack.loading.rows.source import Reads
from shrinkpack.loading.sampling.order import Indices
from shrinkpack.loading.sampling.ranks import ranks_here
from shrinkpack.store.blobs import RowFacts, parse_facts
from shrinkpack.store.downloads import DownloadCache
from shrinkpack.store.manifest import Blob

_MOST_AHEAD = 4  # shards
_LISTS_AT_ONCE = 16


class RemoteSplit(MappedSplit):
    """Fetches nothing on opening. Whoever asks it for all its shards gets them, if they fit in the cache."""

    def _open(self, verify: bool) -> None:
        pass

    @property
    def cache(self) -> DownloadCache:
        assert self.generation.cache
        return self.generation.cache

    @property
    def blobs(self) -> list[Blob]:
        return [blob for shard in self.split.shards for blob in (*shard.variants, shard.rows)]

    def is_streamed(self) -> bool:
        """Once it is all here, it is read like any other, and may be kept on the device."""
        with suppress(StorageError):
            return "_files" not in vars(self) and not (self.cache.holds(self.blobs) and self._files)
        return True

    def facts(self, numbers: Iterable[int] | None = None) -> Iterator[RowFacts]:
        if "_files" in vars(self):
            yield from super().facts(numbers)
            return
        shards = self.split.shards
        blobs = (shard.rows for shard in (shards if numbers is None else map(shards.__getitem__, numbers)))
        while some := list(islice(blobs, _LISTS_AT_ONCE)):
            with closing(self.cache.renewed()) as lease:
                contents = [path.read_bytes() for path in lease.fetch(some, self.generation.missing)]
            yield from map(parse_facts, contents, some, repeat(self.generation.storage.label))


@dataclass(frozen=True)
class StreamedRows:
    split: RemoteSplit
    copy: int
    fields: Mapping[str, Field]
    batch_size: int
    paging: Paging

    def parts(self, spans: Iterable[Span], size: int) -> Generator[Reads, None, None]:
        spans = iter(spans)
        if not (first := next(spans, None)):
            return
        starts, stops = self._lifetimes(np.concatenate([first.rows, first.draw.later]))
        changes = np.unique([*starts.values(), *stops.values()])
        order = sorted(starts, key=starts.__getitem__)
        with thread_pool(1, "fetch") as thread, closing(_Fetcher(self.split, self.copy, order, thread)) as fetcher:
            for at, part in groupby(_divided(chain([first], spans), changes), lambda entry: entry[0]):
                needed = [number for number in starts if starts[number] <= changes[at] < stops[number]]
                # No name holds the shards, since a file that is still mapped keeps its space on the disk.
                yield from self._only(fetcher.hold(needed)).parts((span for _, span in part), size)

    def _only(self, shards: Mapping[int, Columns]) -> HostRows:
        """For a part that will touch no others."""
        offsets, numbers = self.split.offsets, sorted(shards)
        own_offsets = np.cumsum([0, *np.diff(offsets)[numbers]])
        shifts = np.zeros(len(offsets), np.int64)
        shifts[numbers] = own_offsets[:-1] - offsets[numbers]

        def renumber(rows: Indices) -> Indices:
            return rows + shifts[np.searchsorted(offsets, rows, side="right") - 1]

        held = [shards[number] for number in numbers]
        return HostRows(self.fields, held, own_offsets, is_mapped=True, paging=self.paging, renumber=renumber)

    def _lifetimes(self, rows: Indices) -> tuple[dict[int, int], dict[int, int]]:
        """For each shard that these rows need: where its first batch starts, and where its last one stops."""
        size = self.batch_size
        numbers = np.searchsorted(self.split.offsets, rows, side="right") - 1
        used, first = np.unique(numbers, return_index=True)
        last = len(rows) - 1 - np.unique(numbers[::-1], return_index=True)[1]
        starts, stops = (first // size * size).tolist(), ((last // size + 1) * size).tolist()
        return dict(zip(used.tolist(), starts, strict=True)), dict(zip(used.tolist(), stops, strict=True))


def _divided(spans: Iterable[Span], changes: Indices) -> Iterator[tuple[int, Span]]:
    """The spans, divided at those positions in the pass. Each comes with the number of the last change before it."""
    position = 0
    for span in spans:
        while span.length:
            at = int(np.searchsorted(changes, position, side="right")) - 1
            length = min(span.length, int(changes[at + 1]) - position)
            yield at, span._replace(stop=span.start + length)
            span = span._replace(start=span.start + length)
            position += length


class _Fetcher:
    """Fetches shards in the order in which a pass will need them, as far ahead as the cache has room for."""

    def __init__(self, split: RemoteSplit, copy: int, order: list[int], thread: ThreadPoolExecutor) -> None:
        self._split = split
        self._copy = copy
        self._order = order[::-1]
        self._thread = thread  # one file at a time, over several connections
        self._held: dict[int, tuple[DownloadCache, Future[list[Path]]]] = {}
        self._mapped: dict[int, Columns] = {}

    def hold(self, numbers: list[int]) -> dict[int, Columns]:
        """Wait for these shards, and let go of the earlier ones."""
        for number in self._mapped.keys() - numbers:
            del self._mapped[number]
            self._held.pop(number)[0].close()
        while not self._held.keys() >= set(numbers):
            self._start()
        # Other ranks share the cache, and another loader may start a pass meanwhile.
        share = self._split.cache.limit // ranks_here()
        with suppress(StorageError):
            while self._order and (ahead := len(self._held) - len(numbers)) < _MOST_AHEAD:
                taken = sum(blob.bytes for number in (*self._held, self._order[-1]) for blob in self._blobs(number))
                if taken > (share // 2 if ahead else share * 3 // 4):
                    break
                self._start()
        for number in (number for number in numbers if number not in self._mapped):
            blob, count = self._blobs(number)[0], self._split.split.shards[number].count
            self._mapped[number] = self._split.map_shard(blob, self._held[number][1].result()[0], count)
        return dict(self._mapped)

    def _blobs(self, number: int) -> list[Blob]:
        shard = self._split.split.shards[number]
        return [shard.variants[self._copy], shard.rows]

    def _start(self) -> None:
        lease, blobs = self._split.cache.renewed(), self._blobs(self._order[-1])
        lease.reserve(blobs)
        self._held[self._order.pop()] = (
            lease,
            self._thread.submit(lease.download, blobs, self._split.generation.missing),
        )

    def close(self) -> None:
        for lease, fetching in self._held.values():
            lease.is_abandoned = True
            fetching.cancel()
            fetching.add_done_callback(lambda _, lease=lease: lease.close())  # type: ignore[misc]
