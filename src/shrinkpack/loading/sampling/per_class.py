"""For metric learning, each batch has a few classes with a few samples each."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from shrinkpack.errors import UsageError
from shrinkpack.loading.common.draws import Indices
from shrinkpack.loading.sampling.sampler import Run, Sampler


@dataclass(frozen=True)
class PerClass(Sampler):
    """All classes are equally likely, and each goes round its own samples in a new order."""

    rows: Indices
    classes: Indices  # of each of those, numbered from 0 without gaps
    per_class: int
    total: int  # the samples of an epoch over all ranks, which is rounded to whole batches

    def __post_init__(self) -> None:
        wanted, extra = divmod(self.batch_size, self.per_class)
        if extra:
            raise UsageError(
                f"batch_size={self.batch_size} is no multiple of per_class={self.per_class}. "
                f"Use {(wanted + 1) * self.per_class}, for {wanted + 1} classes in a batch."
            )
        if wanted > (found := int(self.classes.max()) + 1):
            raise UsageError(
                f"batch_size={self.batch_size} with per_class={self.per_class} needs {wanted} classes, and the rows "
                f"have {found}. Lower batch_size, or raise per_class."
            )

    def batch_count(self) -> int:
        return self.share_of(self._all_batches())

    def runs(self, seed: int, epoch: int) -> Iterator[Run]:
        rng, counts = np.random.default_rng(seed), np.bincount(self.classes)
        batches = -(-self._all_batches() // self.world_size) * self.world_size
        chosen = self._chosen_classes(batches, len(counts), rng)
        shuffled = rng.permutation(len(self.rows))
        by_class = self.rows[shuffled[np.argsort(self.classes[shuffled], kind="stable")]]
        # These steps work in place, to keep within the memory that `num_samples` is allowed.
        places = _earlier_visits(chosen)[:, None] * self.per_class + np.arange(self.per_class)
        places %= counts[chosen, None]
        places += (counts.cumsum() - counts)[chosen, None]
        every = by_class[places].reshape(batches, -1)
        rows = every[self.rank :: self.world_size][: self.batch_count()].reshape(-1)
        yield Run(rows, len(rows), self.batch_size)

    def _all_batches(self) -> int:
        return self.batches_in(self.total)

    def _chosen_classes(self, batches: int, count: int, rng: np.random.Generator) -> Indices:
        """Return each batch's classes, end to end.

        No batch reaches across two shufflings, so none has a class twice.
        """
        in_a_batch = self.batch_size // self.per_class
        in_a_round = count // in_a_batch
        rounds = np.tile(np.arange(count, dtype=self.classes.dtype), (-(-batches // in_a_round), 1))
        return rng.permuted(rounds, axis=1)[:, : in_a_round * in_a_batch].reshape(-1)[: batches * in_a_batch]


def _earlier_visits(chosen: Indices) -> Indices:
    """Return, for each choice of a class, how often that class was chosen before."""
    visits = np.bincount(chosen)
    order = np.argsort(chosen, kind="stable")
    in_order = np.arange(len(chosen))
    in_order -= np.repeat(visits.cumsum() - visits, visits)
    earlier = np.empty_like(in_order)
    earlier[order] = in_order
    return earlier


def numbered(labels: Indices) -> Indices:
    """Renumber the labels from 0 without gaps, in a narrow type, which numpy sorts by radix."""
    numbers = (np.bincount(labels) > 0).cumsum() - 1
    return numbers.astype(np.min_scalar_type(numbers[-1]))[labels]
