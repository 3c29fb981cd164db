"""The user's own `sampler` or `batch_sampler`, which is read a part at a time, since it may never end."""

from array import array
from collections.abc import Iterable, Iterator, Sized
from contextlib import suppress
from dataclasses import dataclass
from itertools import count, islice
from typing import Any

import numpy as np

from shrinkpack.augment.arguments import plain
from shrinkpack.augment.callables import seeded
from shrinkpack.errors import UsageError
from shrinkpack.loading.common.devices import CPU
from shrinkpack.loading.common.seeds import derive_seed
from shrinkpack.loading.sampling.sampler import Batches, Run, Sampler, halved

_AHEAD = 1 << 14  # samples for each rank that are read at once


@dataclass(frozen=True)
class UserSampler(Sampler):
    """The global generators are seeded while it runs. So one that uses them gives every rank the same epoch."""

    source: Iterable[Any]
    gives_batches: bool
    row_count: int

    def __post_init__(self) -> None:
        if self.world_size > 1 and any(getattr(each, "num_replicas", 1) > 1 for each in self._parts):
            raise UsageError(
                f"This {self._name} already divides the data among the ranks, and the Loader would divide it again. "
                "Pass world_size=1, and a seed of its own for each rank."
            )

    def batch_count(self) -> int | None:
        with suppress(TypeError, NotImplementedError):  # a BatchSampler has no length if its sampler has none
            if isinstance(self.source, Sized):
                length = len(self.source)
                if self.gives_batches:
                    return self.share_of(length)
                return self.share_of(len(self._lengths(length)) if self.halves else self.batches_in(length))
        return None

    def runs(self, seed: int, epoch: int) -> Iterator[Run]:
        first: Batches | None = None
        for number in count():
            with seeded(derive_seed(seed, number), CPU):
                if not number:
                    items = self._start(epoch)
                part, is_last = self._read_batches(items) if self.gives_batches else self._read_rows(items)
            if first is None:
                first = part
                self._refuse_a_spent_iterator(part)
            yield from self._own(part, first).runs()
            if is_last:
                return

    @property
    def _name(self) -> str:
        return "batch_sampler" if self.gives_batches else "sampler"

    @property
    def _parts(self) -> list[Any]:
        """torch's BatchSampler keeps the sampler that it wraps under this name."""
        return [self.source, getattr(self.source, "sampler", None)]

    def _start(self, epoch: int) -> Iterator[Any]:
        for each in self._parts:
            if hasattr(each, "set_epoch"):
                each.set_epoch(epoch)
        return iter(plain(self.source))

    def _read_rows(self, items: Iterator[Any]) -> tuple[Batches, bool]:
        """Whole rounds of a batch for each rank, and whether the epoch ends with them."""
        wanted = self.batch_size * self.world_size * max(_AHEAD // self.batch_size, 1)
        rows = array("q")
        self._append(rows, list(islice(items, wanted)))
        lengths = self._lengths(len(rows))
        return self._checked(rows[: sum(lengths)], lengths), len(rows) < wanted

    def _lengths(self, samples: int) -> list[int]:
        lengths = self.lengths_in(samples)
        return halved(lengths, len(lengths) + -len(lengths) % self.world_size) if self.halves else lengths

    def _read_batches(self, items: Iterator[Any]) -> tuple[Batches, bool]:
        rows, lengths = array("q"), []
        for batch in items:
            if not isinstance(batch := plain(batch), Iterable) or not (batch := list(batch)):
                raise UsageError(f"batch_sampler must give lists of at least one row number, and gave {batch!r:.80}.")
            self._append(rows, batch)
            lengths.append(len(batch))
            if len(rows) >= _AHEAD * self.world_size and len(lengths) % self.world_size == 0:
                return self._checked(rows, lengths), False
        return self._checked(rows, lengths), True

    def _append(self, rows: "array[int]", values: list[Any]) -> None:
        try:
            if values and isinstance(values[0], bool):
                raise TypeError
            rows.fromlist(values)
        except (TypeError, OverflowError):
            wrong = next((x for x in values if isinstance(x, bool) or not hasattr(x, "__index__")), values[0])
            hint = " Pass it as batch_sampler." * (not self.gives_batches and isinstance(wrong, list))
            raise UsageError(f"{self._name} must give whole row numbers, and gave {wrong!r:.80}.{hint}") from None

    def _checked(self, rows: "array[int]", lengths: list[int]) -> Batches:
        numbers = np.array(rows, np.int64)
        if len(outside := numbers[(numbers < 0) | (numbers >= self.row_count)]):
            raise UsageError(f"{self._name} gave {outside[0]}, but the split's rows are 0 to {self.row_count - 1}.")
        return Batches(numbers, np.array(lengths, np.int64))

    def _refuse_a_spent_iterator(self, part: Batches) -> None:
        if not len(part.rows) and isinstance(self.source, Iterator):
            raise UsageError(
                f"{self._name} is an iterator, and is used up. Pass a list, or an object whose __iter__ starts anew."
            )

    def _own(self, part: Batches, first: Batches) -> Batches:
        """A last round that is not full is filled with the epoch's first batches."""
        if self.world_size == 1:
            return part
        own = part.take(np.arange(self.rank, len(part.lengths), self.world_size))
        if len(own.lengths) == self.share_of(len(part.lengths)):
            return own
        repeat = first.take(np.array([(self.rank - len(part.lengths) % self.world_size) % len(first.lengths)]))
        return Batches(np.concatenate([own.rows, repeat.rows]), np.concatenate([own.lengths, repeat.lengths]))
