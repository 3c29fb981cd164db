"""What every sampler does: it says which rows are in which batch of a rank's epoch."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from shrinkpack.fields import Size
from shrinkpack.loading.common.draws import Indices


class Run(NamedTuple):
    """Consecutive batches of one shape. Only the last may be short."""

    onward: Indices  # its rows, and after them the rest of the pass as far as that is known
    length: int  # in samples
    batch_size: int
    size: Size | None = None  # of its samples, where that differs between the batches of an epoch


@dataclass(frozen=True, kw_only=True)
class Sampler:
    """Every rank passes the same seed, draws the same epoch and takes its own part."""

    batch_size: int = 1
    drop_last: bool = False
    pad_ranks: bool = True
    halves: bool = False  # without padding, batches are halved where that gives every rank as many
    rank: int = 0
    world_size: int = 1

    def batch_count(self) -> int | None:
        """Of an epoch on this rank, if that is known."""
        raise NotImplementedError

    def runs(self, seed: int, epoch: int) -> Iterator[Run]:
        raise NotImplementedError

    def batches_in(self, samples: int) -> int:
        return samples // self.batch_size if self.drop_last else -(-samples // self.batch_size)

    def lengths_in(self, samples: int) -> list[int]:
        """Of each of those batches."""
        full, rest = divmod(samples, self.batch_size)
        lengths = [self.batch_size] * full
        return [*lengths, rest] if rest and not self.drop_last else lengths

    def share_of(self, count: int) -> int:
        """This rank's part of some things that are dealt in turn."""
        share, extra = divmod(count, self.world_size)
        return share + (extra > 0 if self.pad_ranks else self.rank < extra)


def halved(lengths: list[int], count: int) -> list[int]:
    """Return the lengths of `count` batches of the same samples, as far as halving the last long ones gives so many."""
    lengths = list(lengths)
    while len(lengths) < count and (longest := max(lengths, default=0)) > 1:
        at = len(lengths) - 1 - lengths[::-1].index(longest)
        lengths[at : at + 1] = longest - longest // 2, longest // 2
    return lengths


class Batches(NamedTuple):
    """Batches of any lengths, with their rows end to end."""

    rows: Indices
    lengths: Indices
    sizes: Indices | None = None  # a height and a width for each

    def take(self, numbers: Indices) -> "Batches":
        lengths = self.lengths[numbers]
        shifts = self.lengths.cumsum()[numbers] - lengths.cumsum()
        rows = self.rows[np.repeat(shifts, lengths) + np.arange(lengths.sum())]
        return Batches(rows, lengths, None if self.sizes is None else self.sizes[numbers])

    def runs(self) -> Iterator[Run]:
        shapes = self.lengths[:, None] if self.sizes is None else np.column_stack([self.lengths, self.sizes])
        firsts = np.flatnonzero(np.diff(shapes, axis=0, prepend=0).any(1))
        starts = [*(self.lengths.cumsum() - self.lengths)[firsts].tolist(), len(self.rows)]
        for (start, stop), (batch_size, *size) in zip(pairwise(starts), shapes[firsts].tolist(), strict=True):
            yield Run(self.rows[start:], stop - start, batch_size, (size[0], size[1]) if size else None)
