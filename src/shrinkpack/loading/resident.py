"""The `device` placement: the whole split lives on the device, and a block is one gather for each field."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from shrinkpack.loading.shards import MappedSplit
from shrinkpack.loading.span import Blocks, Part, Source, Span

# Not every backend can index the wide unsigned types, and a gather only moves bits.
_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


def upload(mapped: MappedSplit, copy: int, name: str, device: torch.device) -> Tensor:
    """One field of every row in a new tensor. It goes shard by shard, so the host never holds a second copy."""
    if device.type == "cpu":
        return torch.from_numpy(mapped.column(name, copy))  # numpy asks for huge pages, which gather faster
    field = mapped.split.fields[name]
    column = torch.empty((len(mapped), *field.shape), dtype=getattr(torch, field.dtype), device=device)
    for rows, shard in zip(column.split(np.diff(mapped.offsets).tolist()), mapped.shards(copy), strict=True):
        rows.copy_(torch.from_numpy(shard[name]))
    return column


class ResidentSource(Source):
    def __init__(self, mapped: MappedSplit, copy: int, names: Sequence[str], device: torch.device) -> None:
        self._device = device
        self._columns = {name: upload(mapped, copy, name, device) for name in names}

    def blocks(self, spans: Iterable[Span], size: int) -> Blocks:
        if self._device.type != "cpu":
            spans = list(spans)  # every draw of the epoch goes to the device now, so that no step copies anything
        for span in spans:
            for part in span.parts(size):
                index = span.index[part.start : part.stop]
                yield part, {name: _gather(column, index, part, name) for name, column in self._columns.items()}


def _gather(column: Tensor, index: Tensor, part: Part, name: str) -> Tensor:
    if column.dtype in _SIGNED:
        return _gather(column.view(_SIGNED[column.dtype]), index, part, name).view(column.dtype)
    windows = part.span.windows
    if windows is None or name == "label":
        return column.index_select(0, index)
    top, left = windows.corners_on_device[part.start : part.stop].unbind(1)
    (height, width), axis = windows.size, column.ndim - 2
    every_window = column.unfold(axis, height, 1).unfold(axis + 1, width, 1).movedim((axis, axis + 1), (1, 2))
    return every_window[index, top, left]
