"""With the `disk` placement, rows are mapped from their shards. With `host`, they are copied to memory."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from shrinkpack.encoded import EncodedRows
from shrinkpack.fields import Field
from shrinkpack.loading.common.draws import Indices, Span
from shrinkpack.loading.rows.mapped import Column, Columns, MappedSplit, dense
from shrinkpack.loading.rows.paging import paged
from shrinkpack.loading.rows.source import Read, Reads, Shards, renumbered

Paging = Literal["rows", "shards"] | None  # what the system is asked to read ahead


@dataclass(frozen=True, eq=False)
class HostRows:
    fields: Mapping[str, Field]
    shards: Sequence[Columns]
    offsets: Indices
    is_mapped: bool
    paging: Paging = None
    renumber: Callable[[Indices], Indices] | None = None  # from the rows of the split to these, if these are fewer

    def parts(self, spans: Iterable[Span], size: int) -> Generator[Reads, None, None]:
        located = ((span, self.rows_of(span)) for span in spans)
        if self.paging:
            yield paged(located, size, whole_shards=self.paging == "shards")
        else:
            yield (Read(span, (rows,)) for span, rows in located)

    def rows_of(self, span: Span) -> Shards:
        numbers = self.renumber(span.draw.rows) if self.renumber else span.draw.rows
        return Shards(self.fields, self.shards, self.offsets, numbers, self.is_mapped)


def in_memory(mapped: MappedSplit, copy: int, fields: Mapping[str, Field], kept: Indices | None) -> HostRows:
    """Copy the `kept` rows, or all of them, to the computer's memory."""
    renumber = partial(renumbered, kept=kept)
    if any(field.encoding for field in fields.values()):
        shards = [
            {name: _copied(shard[name], rows) for name in fields} for shard, rows in kept_rows(mapped, copy, kept)
        ]
        offsets = mapped.offsets if kept is None else kept.searchsorted(mapped.offsets)
        return HostRows(fields, shards, offsets, is_mapped=False, renumber=renumber)
    columns = {name: joined(mapped, copy, name, kept) for name in fields}
    offsets = np.array([0, len(mapped if kept is None else kept)])
    return HostRows(fields, [columns], offsets, is_mapped=False, renumber=renumber)


def _copied(column: Column, rows: Indices | None) -> Column:
    if isinstance(column, EncodedRows):
        return column.copy() if rows is None else EncodedRows.of(column.field, column.files(rows))
    return dense(column).copy() if rows is None else dense(column)[rows]


def joined(mapped: MappedSplit, copy: int, name: str, kept: Indices | None) -> NDArray[Any]:
    """Return one dense field in new memory. numpy asks for huge pages, which gather faster."""
    return mapped.column(name, copy) if kept is None else np.concatenate(list(pieces(mapped, copy, name, kept)))


def pieces(mapped: MappedSplit, copy: int, name: str, kept: Indices | None) -> Iterator[NDArray[Any]]:
    """Yield one dense field of each shard's `kept` rows, which are gathered only when their turn comes."""
    for shard, rows in kept_rows(mapped, copy, kept):
        yield dense(shard[name]) if rows is None else dense(shard[name])[rows]


def kept_rows(mapped: MappedSplit, copy: int, kept: Indices | None) -> Iterator[tuple[Columns, Indices | None]]:
    """Yield each shard, with those of its rows that are `kept`, or with None for all."""
    for shard, first, end in zip(mapped.shards(copy), mapped.offsets, mapped.offsets[1:], strict=False):
        yield shard, None if kept is None else kept[kept.searchsorted(first) : kept.searchsorted(end)] - first
