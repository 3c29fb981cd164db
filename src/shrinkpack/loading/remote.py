"""A split at a URL, read while it is fetched: each shard is in the cache from just before its first batch to its last.

A pass is cut wherever a shard comes or goes, and each part is read by an ordinary reader of mapped shards.
"""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import chain, groupby, islice, repeat
from typing import Any

import numpy as np

from shrinkpack.errors import StorageError
from shrinkpack.loading.mapping import Columns, MappedSplit
from shrinkpack.loading.order import Indices
from shrinkpack.loading.sharing import ranks_here
from shrinkpack.loading.spans import BlockReader, Blocks, Span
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

    def with_only(self, shards: Mapping[int, Columns]) -> MappedSplit:
        """A view for a reader that will touch no others. Those have memory that is never touched in their place."""
        counts, fields = np.diff(self.offsets).tolist(), self.split.fields
        blank = {name: field.empty(max(counts)) for name, field in fields.items() if not field.encoding}
        every = [shards.get(at) or {name: x[:count] for name, x in blank.items()} for at, count in enumerate(counts)]
        view = copy.copy(self)
        view.shards = lambda copy=0: every  # type: ignore[method-assign]
        return view


class RemoteReader(BlockReader):
    def __init__(
        self, split: RemoteSplit, copy: int, batch_size: int, open_reader: Callable[[MappedSplit], BlockReader]
    ) -> None:
        self._split, self._copy, self._batch_size, self._open_reader = split, copy, batch_size, open_reader
        self.finishes = open_reader(split.with_only({})).finishes

    def blocks(self, spans: Iterable[Span], size: int) -> Blocks:
        spans = iter(spans)
        if not (first := next(spans, None)):
            return
        starts, stops = self._lifetimes(np.concatenate([first.rows, first.draw.later]))
        cuts = np.unique([*starts.values(), *stops.values()])
        with closing(_Fetcher(self._split, self._copy, sorted(starts, key=starts.__getitem__))) as fetcher:
            for at, part in groupby(_cut(chain([first], spans), cuts), lambda entry: entry[0]):
                shards = fetcher.hold([number for number in starts if starts[number] <= cuts[at] < stops[number]])
                reader = self._open_reader(self._split.with_only(shards))
                with closing(reader.blocks((span for _, span in part), size)) as blocks:
                    yield from blocks
                del shards, reader, blocks  # a file that is still mapped keeps its space on the disk

    def _lifetimes(self, rows: Indices) -> tuple[dict[int, int], dict[int, int]]:
        """For each shard that these rows need: where its first batch starts, and where its last one stops."""
        numbers, size = np.searchsorted(self._split.offsets, rows, side="right") - 1, self._batch_size
        used, first = np.unique(numbers, return_index=True)
        last = len(rows) - 1 - np.unique(numbers[::-1], return_index=True)[1]
        starts, stops = (first // size * size).tolist(), ((last // size + 1) * size).tolist()
        return dict(zip(used.tolist(), starts, strict=True)), dict(zip(used.tolist(), stops, strict=True))


def _cut(spans: Iterable[Span], cuts: Indices) -> Iterator[tuple[int, Span]]:
    """The spans, cut at those positions in the pass. Each comes with the number of the last cut before it."""
    position = 0
    for span in spans:
        while span.start < span.stop:
            at = int(np.searchsorted(cuts, position, side="right")) - 1
            length = min(span.stop - span.start, int(cuts[at + 1]) - position)
            yield at, span._replace(stop=span.start + length)
            span, position = span._replace(start=span.start + length), position + length


class _Fetcher:
    """Fetches shards in the order in which a pass will need them, as far ahead as the cache has room for."""

    def __init__(self, split: RemoteSplit, copy: int, order: list[int]) -> None:
        self._split, self._copy, self._order = split, copy, order[::-1]
        self._thread = ThreadPoolExecutor(1, "shrinkpack-fetch")  # one file at a time, over several connections
        self._held: dict[int, tuple[DownloadCache, Future[Any]]] = {}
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
        self._thread.shutdown(wait=False, cancel_futures=True)
        for lease, fetching in self._held.values():
            lease.is_abandoned = True
            fetching.add_done_callback(lambda _, lease=lease: lease.close())  # type: ignore[misc]
