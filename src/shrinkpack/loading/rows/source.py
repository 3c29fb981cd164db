"""Every source gives rows and their numbers ungathered, so that a back end can gather as it works."""

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from torch import Tensor

from shrinkpack.fields import Field
from shrinkpack.loading.common.draws import Indices, Span
from shrinkpack.loading.rows.mapped import Columns, parts_of


@dataclass(frozen=True, eq=False)
class Shards:
    """These rows are on the host."""

    fields: Mapping[str, Field]
    shards: Sequence[Columns]
    offsets: Indices  # the number of each shard's first row, and then the count
    numbers: Indices  # for each sample of the draw, its row among these, as int64
    is_mapped: bool

    def by_shard(self, span: Span) -> Iterator[tuple[int, Indices, Indices]]:
        """Yield the number of each shard that the span needs, its samples' places in the span, and their rows in it."""
        rows = self.numbers[span.start : span.stop]
        if len(self.shards) == 1:
            yield 0, np.arange(len(rows)), rows
            return
        numbers = parts_of(rows, self.offsets)
        at = np.argsort(numbers.astype(np.min_scalar_type(len(self.offsets))), kind="stable")  # narrow: a radix sort
        local = (rows - self.offsets[numbers])[at]
        start = 0
        for number, count in enumerate(np.bincount(numbers).tolist()):
            if count:
                yield number, at[start : start + count], local[start : start + count]
                start += count


@dataclass(frozen=True, eq=False)
class Tensors:
    """These dense rows are on the device, in one tensor for each field.

    Without `numbers` they are gathered already: they are the samples of one block, with any windows cut out.
    """

    fields: Mapping[str, Field]
    columns: Mapping[str, Tensor]
    numbers: Tensor | None = None  # for each sample of the draw, its row among these


Rows = Shards | Tensors


class Read(NamedTuple):
    """A read holds the rows of a span, either for each view or once for all."""

    span: Span
    rows: tuple[Rows, ...]

    def of_view(self, view: int) -> Rows:
        return self.rows[view if len(self.rows) > 1 else 0]


Reads = Generator[Read, None, None]


class RowSource(Protocol):
    def parts(self, spans: Iterable[Span], size: int) -> Generator[Reads, None, None]:
        """Yield the reads of a pass, none of which divides a block of `size` samples needlessly.

        They come in parts. The next part may have to be waited for, so all batches of one are handed out first.
        """


def renumbered(rows: Indices, kept: Indices | None) -> Indices:
    """Return the places of these rows among the `kept` ones, which are in ascending order."""
    return rows if kept is None else np.searchsorted(kept, rows).astype(np.int64)
