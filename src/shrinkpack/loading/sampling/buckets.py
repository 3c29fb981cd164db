"""Batches of a few different shapes, each of the samples that are nearest to it in aspect ratio."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from shrinkpack.errors import UsageError, some
from shrinkpack.fields import Size
from shrinkpack.loading.common.draws import Indices
from shrinkpack.loading.sampling.sampler import Batches, Run, Sampler


def nearest_buckets(sizes: Indices, buckets: Sequence[Size]) -> Indices:
    """The number of each sample's bucket. Refuses a bucket that gets none."""
    ratios, wanted = (np.log(each[:, 0] / each[:, 1]) for each in (sizes, np.array(buckets)))
    distinct, which = np.unique(ratios, return_inverse=True)
    numbers = np.abs(distinct[:, None] - wanted).argmin(1).astype(np.min_scalar_type(len(buckets)))[which]
    counts = np.bincount(numbers, minlength=len(buckets))
    if empty := [bucket for bucket, count in zip(buckets, counts, strict=True) if not count]:
        hint = " All samples have one shape; pack with --encode jpeg to keep their own." * (len(distinct) == 1)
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
        own = np.resize(turns, self.batch_count() * self.world_size + self.rank)[self.rank :: self.world_size]
        return every.take(own[: self.batch_count()]).runs()

    def _lengths(self) -> list[list[int]]:
        """Of each bucket's batches. A few are halved, so that every rank has as many and no sample comes twice."""
        lengths = [self.lengths_in(count) for count in np.bincount(self.numbers).tolist()]
        for _ in range(0 if self.drop_last else -sum(map(len, lengths)) % self.world_size):
            own = max(lengths, key=max)
            if (longest := max(own)) > 1:
                own.remove(longest)
                own += [longest - longest // 2, longest // 2]
        return lengths
