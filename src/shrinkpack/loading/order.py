"""Which rows a rank visits in an epoch, and in what order: a pure function of a subset, weights and a seed."""

import hashlib
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.integer[Any]]
Shuffle = bool | Literal["shards"]


class Weights(Protocol):
    def draw(self, rows: Indices, count: int, rng: np.random.Generator) -> Indices: ...


def derive_seed(*parts: object) -> int:
    """One seed from several values. Hashed, because with a sum, seed 1 would repeat seed 0 an epoch early."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8], "little") >> 1


@dataclass(frozen=True)
class Order:
    """`offsets` holds the first row of each shard, then the row count."""

    offsets: Indices
    shuffle: Shuffle = False
    indices: Indices | None = None
    weights: "Weights | None" = None
    num_samples: int | None = None
    rank: int = 0
    world_size: int = 1
    pad_ranks: bool = True
    is_appended: bool = False  # the pack has --append

    @property
    def total(self) -> int:
        """The samples of an epoch over all ranks, before padding."""
        if self.num_samples is not None:
            return self.num_samples
        return int(self.offsets[-1]) if self.indices is None else len(self.indices)

    def __len__(self) -> int:
        """The samples of an epoch on this rank."""
        share, extra = divmod(self.total, self.world_size)
        return share + (extra > 0 if self.pad_ranks else self.rank < extra)

    def rows(self, seed: int) -> Indices:
        """This rank's rows. Every rank passes the same seed, draws the same epoch and takes its own part."""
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
            from shrinkpack.loading.shard_order import by_shards

            return by_shards(rows, self.offsets, rng, is_appended=self.is_appended)
        if self.shuffle:
            rng.shuffle(rows)
        return rows
