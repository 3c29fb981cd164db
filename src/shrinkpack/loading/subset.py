"""Holding only the rows that `indices` chooses, where rows are copied to a device or to memory."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from shrinkpack.loading.mapping import Columns, MappedSplit
from shrinkpack.loading.order import Indices
from shrinkpack.loading.spans import BlockReader, Blocks, Draw, Span


class Subset(MappedSplit):
    """A split as if it had only the `kept` rows, which are in ascending order."""

    def __init__(self, mapped: MappedSplit, kept: Indices) -> None:
        self._whole, self.split = mapped, mapped.split
        self.offsets = np.searchsorted(kept, mapped.offsets)
        self._rows = [
            kept[a:b] - first for a, b, first in zip(self.offsets, self.offsets[1:], mapped.offsets, strict=False)
        ]

    def shards(self, copy: int = 0) -> list[Columns]:
        return list(map(_Chosen, self._whole.shards(copy), self._rows))


class _Chosen(Mapping[str, NDArray[Any]]):
    """Gathers on being asked, so that an upload holds one shard's rows at a time."""

    def __init__(self, shard: Columns, rows: Indices) -> None:
        self._shard, self._rows = shard, rows

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._shard[name][self._rows]

    def __iter__(self) -> Iterator[str]:
        return iter(self._shard)

    def __len__(self) -> int:
        return len(self._shard)


class SubsetReader(BlockReader):
    """Lets a reader of a Subset be asked by the rows of the whole split."""

    def __init__(self, reader: BlockReader, kept: Indices) -> None:
        self._reader, self._kept, self.finishes = reader, kept, reader.finishes

    def blocks(self, spans: Iterable[Span], size: int) -> Blocks:
        asked: dict[int, tuple[Draw, Draw]] = {}  # by the id of the draw that stands in for it

        def renumbered(span: Span) -> Span:
            rows = np.searchsorted(self._kept, span.draw.rows).astype(np.int64)
            moved: Any = {"rows": rows, "rows_on_device": torch.from_numpy(rows).to(span.rows_on_device.device)}
            own = span.draw._replace(**moved)
            asked[id(own)] = own, span.draw
            return span._replace(draw=own)

        with closing(self._reader.blocks(map(renumbered, spans), size)) as blocks:
            for span, block in blocks:
                while (oldest := next(iter(asked))) != id(span.draw):
                    del asked[oldest]
                yield span._replace(draw=asked[oldest][1]), block
