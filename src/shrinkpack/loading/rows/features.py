"""Precomputed rows may have several variants, and may differ in shape. This source serves them in any placement.

All variants of the rows of one shape form one table, so drawing a variant is only choosing another row of that table.
"""

from collections.abc import Collection, Generator, Iterable, Iterator
from dataclasses import replace
from itertools import pairwise, product

import numpy as np
import torch

from shrinkpack.augment.pixels import to_device
from shrinkpack.errors import UsageError
from shrinkpack.fields import Field, as_array
from shrinkpack.loading.common.devices import CPU
from shrinkpack.loading.common.draws import Draw, Indices, Span
from shrinkpack.loading.rows.host import Paging, kept_rows
from shrinkpack.loading.rows.mapped import MappedSplit, dense
from shrinkpack.loading.rows.paging import paged
from shrinkpack.loading.rows.source import Read, Reads, Rows, Shards, Tensors
from shrinkpack.loading.rows.transfer import fill


def shape_numbers(mapped: MappedSplit) -> Indices:
    """Return for each row the place of its shapes in `mapped.split.shapes`."""
    places = {shapes: place for place, shapes in enumerate(mapped.split.shapes)}
    numbers = np.array([places[shard.shapes] for shard in mapped.split.shards], np.int32)
    return np.repeat(numbers, np.diff(mapped.offsets))


class FeatureRows:
    """Unless the rows stay on the disk, only the `kept` ones are copied."""

    def __init__(
        self,
        mapped: MappedSplit,
        names: Collection[str],
        placement: str,
        device: torch.device,
        kept: Indices | None,
        paging: Paging,
    ) -> None:
        self._mapped = mapped
        self._placement = placement
        self._device = device
        self._kept = None if placement == "disk" else kept
        self._paging = paging if placement == "disk" else None
        self._table_of = shape_numbers(mapped)
        self._places = np.zeros(len(mapped), np.int64)  # of each row's first variant in its table
        self._strides = np.zeros(len(mapped.split.shapes), np.int64)  # from one variant of a row to the next
        self._tables: list[Rows] = []
        rows = np.arange(len(mapped)) if self._kept is None else self._kept
        for number, shapes in enumerate(mapped.split.shapes):
            members = rows[self._table_of[rows] == number]
            self._places[members] = np.arange(len(members))
            self._strides[number] = len(members)
            shards = [at for at, shard in enumerate(mapped.split.shards) if shard.shapes == shapes]
            fields = mapped.split.fields_of(mapped.split.shards[shards[0]])
            self._tables.append(self._table({name: fields[name] for name in names}, shards, len(members)))

    def parts(self, spans: Iterable[Span], size: int) -> Generator[Reads, None, None]:
        located = (piece for span in spans for piece in self._locate(span))
        if self._paging:
            yield paged(located, size, whole_shards=self._paging == "shards")  # type: ignore[arg-type]
        else:
            yield (Read(span, (rows,)) for span, rows in located)

    def _table(self, fields: dict[str, Field], shards: list[int], count: int) -> Rows:
        """Return the table of these shards, without the numbers of any draw."""
        mapped, copies = self._mapped, range(self._mapped.split.copies)
        no_rows = np.zeros(0, np.int64)
        if self._placement == "disk":
            offsets = np.cumsum([0, *np.tile(np.diff(mapped.offsets)[shards], len(copies))])
            columns = [mapped.shards(copy)[number] for copy, number in product(copies, shards)]
            return Shards(fields, columns, offsets, no_rows, is_mapped=True)
        by_copy = [list(kept_rows(mapped, copy, self._kept)) for copy in copies]
        pieces = [by_copy[copy][number] for copy, number in product(copies, shards)]
        device, length = self._device if self._placement == "device" else CPU, count * len(copies)
        tensors = {}
        for name, field in fields.items():
            tensors[name] = torch.empty((length, *field.shape), dtype=getattr(torch, field.dtype), device=device)
            fill(tensors[name], (dense(shard[name])[slice(None) if rows is None else rows] for shard, rows in pieces))
        if self._placement == "device":
            return Tensors(fields, tensors)
        arrays = {name: as_array(tensor) for name, tensor in tensors.items()}
        return Shards(fields, [arrays], np.array([0, length]), no_rows, is_mapped=False)

    def _locate(self, whole: Span) -> Iterator[tuple[Span, Rows]]:
        """Divide a span wherever the shape changes, and yield each part with its rows."""
        draw = whole.draw
        tables, numbers = self._table_of[draw.rows], self._numbers(draw)
        on_device = to_device(torch.from_numpy(numbers), draw.device) if self._placement == "device" else None
        changes = np.flatnonzero(np.diff(tables[whole.start : whole.stop])) + whole.start + 1
        if (changes % draw.batch_size).any():
            raise UsageError(
                "These features differ in shape, and the sampler puts several shapes into one batch. "
                "Leave it out, and the Loader forms batches of one shape."
            )
        for start, stop in pairwise([whole.start, *changes.tolist(), whole.stop]):
            table = self._tables[tables[start]]
            rows = replace(table, numbers=on_device) if isinstance(table, Tensors) else replace(table, numbers=numbers)
            yield Span(draw, start, stop), rows

    def _numbers(self, draw: Draw) -> Indices:
        """Draw a variant of each sample, and return its row in its table."""
        variants = np.random.default_rng(draw.seed).integers(self._mapped.split.copies, size=len(draw.rows))
        return self._places[draw.rows] + variants * self._strides[self._table_of[draw.rows]]
