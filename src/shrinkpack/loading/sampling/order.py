"""The plain order of an epoch is a pure function of the chosen rows, their weights and a seed."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from shrinkpack.loading.common.draws import Indices
from shrinkpack.loading.options import Shuffle
from shrinkpack.loading.sampling.sampler import Batches, Run, Sampler, halved

_TOGETHER = 4  # of the full shards of a pack that is appended to


class Weights(Protocol):
    def draw(self, rows: Indices, count: int, rng: np.random.Generator) -> Indices: ...


@dataclass(frozen=True)
class Order(Sampler):
    """`offsets` holds the first row of each shard, then the row count."""

    offsets: Indices
    shuffle: Shuffle = False
    indices: Indices | None = None
    weights: Weights | None = None
    num_samples: int | None = None
    is_appended: bool = False  # the pack has --append

    @property
    def total(self) -> int:
        """Return the number of samples in an epoch over all ranks, before padding."""
        if self.num_samples is not None:
            return self.num_samples
        return int(self.offsets[-1]) if self.indices is None else len(self.indices)

    def __len__(self) -> int:
        """Return the number of samples in an epoch on this rank."""
        return self.share_of(self.total)

    def sample_count(self, seed: int, epoch: int) -> int:
        return len(self)

    def batch_count(self) -> int:
        if not self.halves:
            return self.batches_in(len(self))
        least, extra = divmod(self.total, self.world_size)
        return self.batches_in(least) if self.drop_last else min(self.batches_in(least + bool(extra)), len(self))

    def runs(self, seed: int, epoch: int) -> Iterator[Run]:
        rows = self.rows(seed)[: self.batch_count() * self.batch_size]
        if self.batches_in(len(rows)) < self.batch_count():
            yield from Batches(rows, np.array(halved(self.lengths_in(len(rows)), self.batch_count()))).runs()
        else:
            yield Run(rows, len(rows), self.batch_size, remainder=self._remainder())

    def rows(self, seed: int) -> Indices:
        """Return this rank's rows, in order."""
        rows = self._draw(np.random.default_rng(seed))
        if self.world_size == 1:
            return rows
        if self.pad_ranks:
            rows = np.resize(rows, len(self) * self.world_size)
        # The last batches are dealt out rank by rank, so that the repeats come last when they are gathered.
        last = self._last_length() if self.is_gathered and len(rows) > self.total else 0
        head, tail = np.split(rows, [len(rows) - last * self.world_size])
        if self.shuffle == "shards":  # each rank gets a run, and so reads only its share of the files
            own = np.array_split(head, self.world_size)[self.rank]
        else:
            own = head[self.rank :: self.world_size]
        return np.concatenate([own, np.split(tail, self.world_size)[self.rank]])

    def _last_length(self) -> int:
        return (len(self) - 1) % self.batch_size + 1

    def _remainder(self) -> int:
        is_dropped = self.drop_last and self._last_length() < self.batch_size
        return self.total % (self.batch_size * self.world_size) if self.is_gathered and not is_dropped else 0

    def _draw(self, rng: np.random.Generator) -> Indices:
        # The order is the only thing that an epoch holds for every sample, so it is kept narrow.
        dtype = np.int32 if self.offsets[-1] < 2**31 else np.int64
        rows: Indices = np.arange(self.offsets[-1], dtype=dtype) if self.indices is None else self.indices.astype(dtype)
        if self.weights is not None:
            return self.weights.draw(rows, self.total, rng)
        if self.shuffle == "shards":
            return _by_shards(rows, self.offsets, rng, is_appended=self.is_appended)
        if self.shuffle:
            rng.shuffle(rows)
        return rows


def _by_shards(rows: Indices, offsets: Indices, rng: np.random.Generator, *, is_appended: bool) -> Indices:
    """Return an order that needs only a few shards at a time.

    Usually each shard is a random sample of the split, so one will do. But an appended one holds what came together,
    perhaps a single class. There, full shards are read a few at a time, and the small ones are spread over the epoch.
    """
    rows.sort()
    shards = np.split(rows, np.searchsorted(rows, offsets[1:-1].astype(rows.dtype)))
    for shard in shards:
        rng.shuffle(shard)
    turns = rng.permutation(len(shards))
    if not is_appended:
        return np.concatenate([shards[number] for number in turns])
    sizes = np.diff(offsets)
    ranked = np.sort(sizes)[::-1]
    is_small = 2 * sizes < ranked[np.searchsorted(ranked.cumsum(), sizes.sum() / 2)]  # the size round the middle row
    full = [shards[number] for number in turns if not is_small[number]]
    runs = np.array_split(np.arange(len(full)), max(len(full) // _TOGETHER, 1))
    order = np.concatenate([rng.permutation(np.concatenate([full[at] for at in run])) for run in runs])
    small = rng.permutation(np.concatenate([rows[:0], *(shards[number] for number in np.flatnonzero(is_small))]))
    return np.insert(order, rng.integers(0, len(order) + 1, len(small)), small)
