"""A script's own `sampler` or `batch_sampler` is read a part at a time, since it may never end."""

import random
from array import array
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count, islice
from typing import Any

import numpy as np
import torch

from shrinkpack.augment.arguments import plain
from shrinkpack.augment.slow.seeding import seeded
from shrinkpack.errors import UsageError
from shrinkpack.loading.common.devices import CPU
from shrinkpack.loading.common.draws import Indices
from shrinkpack.loading.common.script_sampler import ScriptSampler
from shrinkpack.loading.common.seeds import derive_seed
from shrinkpack.loading.sampling.sampler import Batches, Run, Sampler, halved

_AHEAD = 1 << 14  # samples for each rank that are read at once


@contextmanager
def _seeded_for_a_sampler(seed: int) -> Iterator[None]:
    """Seed the global generators for a while. Saved states rely on exactly these seeds."""
    with seeded(seed, CPU):
        torch.default_generator.manual_seed(seed)
        random.seed(seed)
        np.random.seed([seed % 2**32, 1])  # with the bare seed, numpy would repeat torch's stream
        yield


@dataclass(frozen=True)
class UserSampler(Sampler):
    """The global generators are seeded while the sampler runs, so one that uses them gives all ranks one epoch."""

    given: ScriptSampler
    row_count: int  # how many rows its numbers count in
    rows: Indices | None  # those rows, unless they are the whole split

    has_exact_length = False  # a sampler may give more or fewer samples than it says

    def batch_count(self) -> int | None:
        if (length := self.given.length()) is None:
            return None
        return self.share_of(length if self.given.gives_batches else len(self._lengths(length)))

    def sample_count(self, seed: int, epoch: int) -> int | None:
        if (length := self.given.length()) is None:
            return None
        if self.given.gives_batches:
            return super().sample_count(seed, epoch)
        if self.world_size == 1:
            return length
        lengths = np.array(self._lengths(length), np.int64)
        every = Batches(np.zeros(lengths.sum(), np.int8), lengths)
        return sum(run.length for run in self.deal(every, every))

    def runs(self, seed: int, epoch: int) -> Iterator[Run]:
        first: Batches | None = None
        for number in count():
            with _seeded_for_a_sampler(derive_seed(seed, number)):
                if not number:
                    items = self.given.start(epoch)
                part, is_last = self._read_batches(items) if self.given.gives_batches else self._read_rows(items)
            self.given.note_counters()
            if first is None:
                first = part
                self._refuse_a_spent_iterator(part)
            yield from self.deal(part, first, is_end=is_last)
            if is_last:
                return

    def _read_rows(self, items: Iterator[Any]) -> tuple[Batches, bool]:
        """Read whole rounds of a batch for each rank, and say whether the epoch ends with them."""
        wanted = self.batch_size * self.world_size * max(_AHEAD // self.batch_size, 1)
        rows = array("q")
        self._append(rows, list(islice(items, wanted)))
        lengths = self._lengths(len(rows))
        return self._as_batches(rows[: sum(lengths)], lengths), len(rows) < wanted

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
                return self._as_batches(rows, lengths), False
        return self._as_batches(rows, lengths), True

    def _append(self, rows: "array[int]", values: list[Any]) -> None:
        try:
            if values and isinstance(values[0], bool):
                raise TypeError
            rows.fromlist(values)
        except (TypeError, OverflowError):
            wrong = next((x for x in values if isinstance(x, bool) or not hasattr(x, "__index__")), values[0])
            hint = " Pass it as batch_sampler." if isinstance(wrong, list) and not self.given.gives_batches else ""
            raise UsageError(
                f"{self.given.argument} must give whole row numbers, and gave {wrong!r:.80}.{hint}"
            ) from None

    def _as_batches(self, given: "array[int]", lengths: list[int]) -> Batches:
        numbers = np.array(given, np.int64)
        if len(outside := numbers[(numbers < 0) | (numbers >= self.row_count)]):
            rows = "the split's rows" if self.rows is None else "its numbers count within the chosen rows, which"
            raise UsageError(f"{self.given.argument} gave {outside[0]}, but {rows} are 0 to {self.row_count - 1}.")
        return Batches(numbers if self.rows is None else self.rows[numbers], np.array(lengths, np.int64))

    def _refuse_a_spent_iterator(self, part: Batches) -> None:
        if not len(part.rows) and isinstance(self.given.source, Iterator):
            raise UsageError(
                f"{self.given.argument} is an iterator, and is used up. Pass a list, or an object whose __iter__ "
                "starts anew."
            )
