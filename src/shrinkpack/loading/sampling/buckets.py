"""Batches can have a few different shapes, and each sample gets the one that is nearest in aspect ratio."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from shrinkpack.errors import UsageError, some
from shrinkpack.fields import Size
from shrinkpack.loading.common.draws import Indices
from shrinkpack.loading.sampling.sampler import Batches, Run, Sampler


def nearest_buckets(sizes: Indices, buckets: Sequence[Size]) -> Indices:
    """Return the number of each sample's bucket."""
    ratios, wanted = (np.log(each[:, 0] / each[:, 1]) for each in (sizes, np.array(buckets)))
    distinct, which = np.unique(ratios, return_inverse=True)
    return np.abs(distinct[:, None] - wanted).argmin(1).astype(np.min_scalar_type(len(buckets)))[which]


def fill_buckets(sizes: Indices, buckets: Sequence[Size]) -> Indices:
    """Return the number of each sample's bucket, and refuse a bucket that gets none."""
    numbers = nearest_buckets(sizes, buckets)
    counts = np.bincount(numbers, minlength=len(buckets))
    if empty := [bucket for bucket, count in zip(buckets, counts, strict=True) if not count]:
        is_one_shape = len(np.unique(sizes[:, 0] / sizes[:, 1])) == 1
        hint = " All samples have one shape; pack with --encode jpeg to keep their own." if is_one_shape else ""
        raise UsageError(
            f"The bucket{'s' * (len(empty) > 1)} {some(map(str, empty))} would be empty: every sample is at least as "
            f"near to another in aspect ratio. Use buckets={[each for each in buckets if each not in empty]}.{hint}"
        )
    return numbers


@dataclass(frozen=True)
class Buckets(Sampler):
    rows: Indices
    numbers: Indices  # the bucket of each of those
    buckets: Sequence[Size]
    shuffle: bool

    def __post_init__(self) -> None:
        counts = np.bincount(self.numbers)
        if self.drop_last and counts.min() < self.batch_size:
            raise UsageError(
                f"The bucket {self.buckets[int(counts.argmin())]} would be empty: drop_last would always drop all its "
                f"{counts.min()} samples. Leave out that bucket or drop_last, or lower batch_size."
            )

    def batch_count(self) -> int:
        count = sum(map(len, self._lengths()))
        return count // self.world_size if self.drop_last else self.share_of(count)

    def runs(self, seed: int, epoch: int) -> Iterator[Run]:
        rng, lengths = np.random.default_rng(seed), self._lengths()
        order = rng.permutation(len(self.rows)) if self.shuffle else np.arange(len(self.rows))
        members = np.split(order[np.argsort(self.numbers[order], kind="stable")], np.bincount(self.numbers).cumsum())
        rows = np.concatenate([self.rows[each[: sum(own)]] for each, own in zip(members, lengths, strict=False)])
        every = Batches(rows, np.concatenate(lengths), np.repeat(self.buckets, list(map(len, lengths)), 0))
        turns = rng.permutation(len(every.lengths)) if self.shuffle else np.arange(len(every.lengths))
        if self._has_equal_rounds:
            turns = turns[np.argsort(-every.lengths[turns], kind="stable")]
        dealt = every.take(turns[: self.batch_count() * self.world_size] if self.drop_last else turns)
        return self.deal(dealt, dealt)

    @property
    def _has_equal_rounds(self) -> bool:
        return self.is_gathered and self.world_size > 1 and not self.drop_last

    def _lengths(self) -> list[list[int]]:
        """Return the lengths of each bucket's batches. A few are halved, so that the ranks get as many batches each."""
        if self._has_equal_rounds:
            return _in_equal_rounds(np.bincount(self.numbers).tolist(), self.batch_size, self.world_size)
        lengths = [self.lengths_in(count) for count in np.bincount(self.numbers).tolist()]
        for _ in range(0 if self.drop_last else -sum(map(len, lengths)) % self.world_size):
            own = max(lengths, key=max)
            if (longest := max(own)) > 1:
                own.remove(longest)
                own += [longest - longest // 2, longest // 2]
        return lengths


def _in_equal_rounds(counts: list[int], batch_size: int, ranks: int) -> list[list[int]]:
    """Cut buckets of these sizes into batches, so that each length comes once for every rank, or several times so.

    Fewer samples than there are ranks may be left, and each of those is a batch.
    """
    lengths: list[list[int]] = [[] for _ in counts]
    for length in range(batch_size, 0, -1):
        possible = sum(count // length for count in counts)
        wanted = possible if length == 1 else possible - possible % ranks
        for bucket, count in enumerate(counts):
            taken = min(wanted, count // length)
            lengths[bucket] += [length] * taken
            counts[bucket] -= taken * length
            wanted -= taken
    return lengths
