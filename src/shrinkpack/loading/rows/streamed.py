"""A split at a URL is read while it is fetched, and each shard is cached only while batches need it.

A pass is divided wherever a shard comes or goes, and each part is read from the mapped shards that it needs.
"""

import time
import warnings
from collections.abc import Generator, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import accumulate, chain, groupby, islice, repeat
from pathlib import Path

import numpy as np

from shrinkpack.errors import ShrinkpackWarning, StorageError
from shrinkpack.fields import Field
from shrinkpack.loading.common.draws import Indices, Span
from shrinkpack.loading.common.prefetch import thread_pool
from shrinkpack.loading.common.ranks import ranks_here
from shrinkpack.loading.rows.checking import Checker
from shrinkpack.loading.rows.host import HostRows, Paging
from shrinkpack.loading.rows.mapped import Columns, MappedSplit, parts_of
from shrinkpack.loading.rows.source import Reads
from shrinkpack.store.blobs import RowList, parse_row_list
from shrinkpack.store.downloads import DownloadCache
from shrinkpack.store.manifest import Blob

_MOST_AHEAD = 4  # shards
_LISTS_AT_ONCE = 16
_PATIENCE = 10  # seconds of waiting for room in the cache


class RemoteSplit(MappedSplit):
    """Opening this fetches nothing. Whoever asks it for all its shards gets them, if they fit in the cache."""

    def _open(self, verify: bool) -> None:
        pass

    @property
    def cache(self) -> DownloadCache:
        assert self.generation.cache
        return self.generation.cache

    def is_streamed(self) -> bool:
        """Say whether shards remain to be fetched. Once all are here, it is read like any other split."""
        if self.split.has_features and (self.split.copies > 1 or len(self.split.shapes) > 1):
            return False  # any batch may need any of its files
        with suppress(StorageError):
            return "_files" not in vars(self) and not (self.cache.holds(self.blobs) and self._files)
        return True

    @property
    def checker(self) -> Checker:
        """A stream's shards are checked as each is taken from the cache."""
        return super().checker if "_files" in vars(self) else Checker([])

    def row_lists(self, numbers: Iterable[int] | None = None) -> Iterator[RowList]:
        if "_files" in vars(self):
            yield from super().row_lists(numbers)
            return
        shards = self.split.shards
        blobs = (shard.rows for shard in (shards if numbers is None else map(shards.__getitem__, numbers)))
        while some := list(islice(blobs, _LISTS_AT_ONCE)):
            with closing(self.cache.renewed()) as lease:
                contents = [path.read_bytes() for path in lease.fetch(some, self.generation.missing)]
            yield from map(parse_row_list, contents, some, repeat(self.label))


@dataclass(frozen=True)
class StreamedRows:
    split: RemoteSplit
    copy: int
    fields: Mapping[str, Field]
    paging: Paging

    def parts(self, spans: Iterable[Span], size: int) -> Generator[Reads, None, None]:
        spans = iter(spans)
        if not (first := next(spans, None)):
            return
        starts, stops = self._lifetimes(np.concatenate([first.rows, first.draw.later]), first.draw.batch_size)
        changes = np.unique([*starts.values(), *stops.values()])
        order = sorted(starts, key=starts.__getitem__)
        with thread_pool(1, "fetch") as thread, closing(_Fetcher(self.split, self.copy, order, thread)) as fetcher:
            fetcher.check_room(starts, stops)
            for at, part in groupby(_divided(chain([first], spans), changes), lambda entry: entry[0]):
                needed = [number for number in starts if starts[number] <= changes[at] < stops[number]]
                # No name holds the shards, since a file that is still mapped keeps its space on the disk.
                yield from self._only(fetcher.hold(needed)).parts((span for _, span in part), size)

    def _only(self, shards: Mapping[int, Columns]) -> HostRows:
        """Return the rows for a part of a pass that touches only these shards."""
        offsets, numbers = self.split.offsets, sorted(shards)
        own_offsets = np.cumsum([0, *np.diff(offsets)[numbers]])
        shifts = np.zeros(len(offsets), np.int64)
        shifts[numbers] = own_offsets[:-1] - offsets[numbers]

        def renumber(rows: Indices) -> Indices:
            return rows + shifts[parts_of(rows, offsets)]

        held = [shards[number] for number in numbers]
        return HostRows(self.fields, held, own_offsets, is_mapped=True, paging=self.paging, renumber=renumber)

    def _lifetimes(self, rows: Indices, size: int) -> tuple[dict[int, int], dict[int, int]]:
        """Return where the first batch of each shard that these rows need starts, and where its last one stops."""
        numbers = parts_of(rows, self.split.offsets)
        used, first = np.unique(numbers, return_index=True)
        last = len(rows) - 1 - np.unique(numbers[::-1], return_index=True)[1]
        starts, stops = (first // size * size).tolist(), ((last // size + 1) * size).tolist()
        return dict(zip(used.tolist(), starts, strict=True)), dict(zip(used.tolist(), stops, strict=True))


def _divided(spans: Iterable[Span], changes: Indices) -> Iterator[tuple[int, Span]]:
    """Divide the spans at these positions in the pass. Each piece comes with the number of the change before it."""
    position = 0
    for span in spans:
        while span.length:
            at = int(np.searchsorted(changes, position, side="right")) - 1
            length = min(span.length, int(changes[at + 1]) - position)
            yield at, span._replace(stop=span.start + length)
            span = span._replace(start=span.start + length)
            position += length


class _Fetcher:
    """This fetches shards in the order in which a pass will need them, as far ahead as the cache has room for."""

    def __init__(self, split: RemoteSplit, copy: int, order: list[int], thread: ThreadPoolExecutor) -> None:
        self._split = split
        self._copy = copy
        self._order = order[::-1]
        self._thread = thread  # one file at a time, over several connections
        self._ahead: dict[int, tuple[DownloadCache, Future[list[Path]]]] = {}
        self._held: dict[int, tuple[DownloadCache, Columns]] = {}
        self._has_overflowed = False

    def check_room(self, starts: Mapping[int, int], stops: Mapping[int, int]) -> None:
        """Refuse a cache that could not hold the shards of some batch, given when each comes and goes."""
        steps = sorted((at, sign * self._bytes(n)) for sign, ats in ((1, starts), (-1, stops)) for n, at in ats.items())
        if (peak := max(accumulate(change for _, change in steps))) > self._split.cache.limit:
            raise self._split.cache.too_small(peak, "the shards that this epoch reads at once need")

    def hold(self, numbers: list[int]) -> dict[int, Columns]:
        """Wait for these shards, and let go of the earlier ones."""
        for number in self._held.keys() - numbers:
            self._held.pop(number)[0].close()
        leases = {number: self._reserve(number) for number in numbers if number not in self._held}
        self._order = [number for number in self._order if number not in leases]
        for number in (number for number in leases if number not in self._ahead):
            self._ahead[number] = self._start(self._split.cache.renewed(), number)
        self._read_ahead(numbers)
        for number, lease in leases.items():
            self._held[number] = lease, self._mapped(number, lease)
        return {number: columns for number, (_, columns) in self._held.items()}

    def _reserve(self, number: int) -> DownloadCache:
        """Make room for a shard.

        If other readers do not soon let go of theirs, training matters more than the limit.
        """
        lease, blobs = self._split.cache.renewed(), self._blobs(number)
        deadline = time.monotonic() + _PATIENCE * (not self._has_overflowed)
        while True:
            try:
                lease.reserve(blobs)
                return lease
            except StorageError as error:
                if time.monotonic() >= deadline:
                    lease.reserve(blobs, "forced")
                    if not self._has_overflowed:
                        warnings.warn(f"The cache goes beyond its limit. {error}", ShrinkpackWarning, stacklevel=2)
                    self._has_overflowed = True
                    return lease
                time.sleep(0.05)

    def _read_ahead(self, needed: list[int]) -> None:
        # Other ranks share the cache, and another loader may start a pass meanwhile.
        share = self._split.cache.limit // ranks_here()
        with suppress(StorageError):
            while self._order and (ahead := len(self._ahead.keys() - needed)) < _MOST_AHEAD:
                taken = sum(map(self._bytes, {*needed, *self._ahead, self._order[-1]}))
                if taken > (share // 2 if ahead else share * 3 // 4):
                    break
                lease = self._split.cache.renewed()
                lease.reserve(self._blobs(self._order[-1]), "ahead")
                number = self._order.pop()
                self._ahead[number] = self._start(lease, number)

    def _start(self, lease: DownloadCache, number: int) -> tuple[DownloadCache, Future[list[Path]]]:
        return lease, self._thread.submit(lease.download, self._blobs(number), self._split.generation.missing)

    def _mapped(self, number: int, lease: DownloadCache) -> Columns:
        """Map a fetched shard. One that was fetched ahead and has been evicted since is fetched again."""
        blobs, (early, fetching) = self._blobs(number), self._ahead[number]
        path = fetching.result()[0]
        del self._ahead[number]
        early.close()
        if not path.exists():
            path = lease.download(blobs, self._split.generation.missing)[0]
        return self._split.map_shard(self._split.split.shards[number], blobs[0], path)

    def _blobs(self, number: int) -> list[Blob]:
        shard = self._split.split.shards[number]
        return [shard.variants[self._copy], shard.rows]

    def _bytes(self, number: int) -> int:
        return sum(blob.bytes for blob in self._blobs(number))

    def close(self) -> None:
        for lease, _ in self._held.values():
            lease.close()
        for lease, fetching in self._ahead.values():
            lease.is_abandoned = True
            fetching.cancel()
            fetching.add_done_callback(lambda _, lease=lease: lease.close())  # type: ignore[misc]
