"""Which rows a rank visits in an epoch, and in what order: a pure function of a subset, weights and a seed."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from shrinkpack.errors import UsageError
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
        """The samples of an epoch over all ranks, before padding."""
        if self.num_samples is not None:
            return self.num_samples
        return int(self.offsets[-1]) if self.indices is None else len(self.indices)

    def __len__(self) -> int:
        """The samples of an epoch on this rank."""
        return self.share_of(self.total)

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
            yield Run(rows, len(rows), self.batch_size)

    def rows(self, seed: int) -> Indices:
        """This rank's."""
        rows = self._draw(np.random.default_rng(seed))
        if self.world_size == 1:
            return rows
        if self.pad_ranks:
            rows = np.resize(rows, len(self) * self.world_size)
        if self.shuffle == "shards":  # a run each, so that a rank reads only its share of the files
            return np.array_split(rows, self.world_size)[self.rank].copy()
        return rows[self.rank :: self.world_size].copy()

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
    """An order that needs only a few shards at a time. Usually each is a random sample of the split, so one will do.

    But an appended one holds what came together, perhaps a single class. So there the full shards are read a few at a
    time, and the small ones, which are few, are spread over the whole epoch.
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


def chosen_rows(indices: NDArray[Any], count: int) -> Indices:
    """The chosen rows, from row numbers or from a mask with one flag per row."""
    if indices.dtype == bool:
        if indices.shape != (count,):
            raise UsageError(f"indices is a mask of shape {indices.shape}, but the split has {count:,} rows.")
        indices = np.flatnonzero(indices)
    if indices.size == 0:
        raise UsageError("indices selects no row. Leave it out to use the whole split.")
    if indices.ndim != 1 or indices.dtype.kind not in "iu":
        raise UsageError(f"indices must be a flat sequence of row numbers, not {indices.dtype} {indices.shape}.")
    if len(indices) == count > 2 and indices.max() == 1 and not indices.min():
        raise UsageError(
            "indices has a 0 or a 1 for each row, which as row numbers would give only the first two samples. "
            "For a mask, pass it as bool."
        )
    outside = indices[(indices < 0) | (indices >= count)]
    if len(outside):
        raise UsageError(f"indices holds {outside[0]}, but the split's rows are 0 to {count - 1}.")
    return indices.astype(np.int64)
