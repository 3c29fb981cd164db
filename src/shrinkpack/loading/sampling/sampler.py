"""A sampler says which rows are in which batch of a rank's epoch."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar, NamedTuple

import numpy as np

from shrinkpack.fields import Size
from shrinkpack.loading.common.draws import Indices


class Run(NamedTuple):
    """A run is some consecutive batches of one shape. Only the last may be short."""

    onward: Indices  # its rows, and after them the rest of the pass as far as that is known
    length: int  # in samples
    batch_size: int
    size: Size | None = None  # of its samples, where that differs between the batches of an epoch
    remainder: int = 0  # if the ranks' last batches are gathered and not full, their samples without the repeats


class Batches(NamedTuple):
    """These are batches of any lengths, with their rows end to end."""

    rows: Indices
    lengths: Indices
    sizes: Indices | None = None  # a height and a width for each

    def take(self, numbers: Indices) -> "Batches":
        lengths = self.lengths[numbers]
        shifts = self.lengths.cumsum()[numbers] - lengths.cumsum()
        rows = self.rows[np.repeat(shifts, lengths) + np.arange(lengths.sum())]
        return Batches(rows, lengths, None if self.sizes is None else self.sizes[numbers])

    def followed_by(self, other: "Batches") -> "Batches":
        sizes = None if self.sizes is None or other.sizes is None else np.concatenate([self.sizes, other.sizes])
        return Batches(np.concatenate([self.rows, other.rows]), np.concatenate([self.lengths, other.lengths]), sizes)

    def with_last_length(self, length: int) -> "Batches":
        """Cut the last batch to this length, or lengthen it with repeats of its own rows."""
        head, last = np.split(self.rows, [len(self.rows) - self.lengths[-1]])
        return Batches(np.append(head, np.resize(last, length)), np.append(self.lengths[:-1], length), self.sizes)

    def runs(self, remainder: int = 0) -> Iterator[Run]:
        shapes = self.lengths[:, None] if self.sizes is None else np.column_stack([self.lengths, self.sizes])
        firsts = np.flatnonzero(np.diff(shapes, axis=0, prepend=0).any(1))
        starts = [*(self.lengths.cumsum() - self.lengths)[firsts].tolist(), len(self.rows)]
        for (start, stop), (batch_size, *size) in zip(pairwise(starts), shapes[firsts].tolist(), strict=True):
            yield Run(self.rows[start:], stop - start, batch_size, (size[0], size[1]) if size else None, remainder)


@dataclass(frozen=True, kw_only=True)
class Sampler:
    """Every rank passes the same seed, draws the same epoch and takes its own part."""

    batch_size: int = 1
    drop_last: bool = False
    pad_ranks: bool = True
    halves: bool = False  # without padding, batches are halved where that gives every rank as many
    is_gathered: bool = False  # the ranks' batches are joined, so they must be equally long and end with any repeats
    rank: int = 0
    world_size: int = 1

    has_exact_length: ClassVar[bool] = True

    def batch_count(self) -> int | None:
        """Return the number of batches in an epoch on this rank, if that is known."""
        raise NotImplementedError

    def runs(self, seed: int, epoch: int) -> Iterator[Run]:
        raise NotImplementedError

    def sample_count(self, seed: int, epoch: int) -> int | None:
        """Return the number of samples in an epoch on this rank, if that is known."""
        return sum(run.length for run in self.runs(seed, epoch))

    def batches_in(self, samples: int) -> int:
        return samples // self.batch_size if self.drop_last else -(-samples // self.batch_size)

    def lengths_in(self, samples: int) -> list[int]:
        """Return the length of each batch that so many samples make."""
        full, rest = divmod(samples, self.batch_size)
        lengths = [self.batch_size] * full
        return [*lengths, rest] if rest and not self.drop_last else lengths

    def share_of(self, count: int) -> int:
        """Return how many this rank gets, when so many things are dealt out in turn."""
        share, extra = divmod(count, self.world_size)
        return share + (extra > 0 if self.pad_ranks else self.rank < extra)

    def deal(self, batches: Batches, first: Batches, *, is_end: bool = True) -> Iterator[Run]:
        """Give the ranks whole batches in turn. A last round that is not full is padded with the epoch's `first`."""
        count, ranks = len(batches.lengths), self.world_size
        if not count or (ranks == 1 and not self.is_gathered):
            return batches.runs()
        own = batches.take(np.arange(self.rank, count, ranks))
        last_round = batches.lengths[(count - 1) // ranks * ranks :]
        if len(own.lengths) < self.share_of(count):
            own = own.followed_by(first.take(np.array([(self.rank - len(last_round)) % len(first.lengths)])))
        is_full = len(last_round) == ranks and (last_round == first.lengths[0]).all()
        if is_full or not (self.is_gathered and is_end):
            return own.runs()
        if (last_round[:-1] == last_round.max()).all():  # otherwise, repeats would come between other samples
            own = own.with_last_length(int(last_round.max()))
        return own.runs(int(last_round.sum()))


def halved(lengths: list[int], count: int) -> list[int]:
    """Return the lengths of `count` batches of the same samples, as far as halving the last long ones gives so many."""
    lengths = list(lengths)
    while len(lengths) < count and (longest := max(lengths, default=0)) > 1:
        at = len(lengths) - 1 - lengths[::-1].index(longest)
        lengths[at : at + 1] = longest - longest // 2, longest // 2
    return lengths
