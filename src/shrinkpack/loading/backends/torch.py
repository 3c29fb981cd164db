"""The torch back end runs anything anywhere, and is the reference for the two kernels."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing

import torch
from torch import Tensor

from shrinkpack.augment.batch_spec import Block
from shrinkpack.loading.backends.backend import BackendName, Made, Target
from shrinkpack.loading.common.draws import Span
from shrinkpack.loading.common.memory import keep_freed_memory
from shrinkpack.loading.rows.source import Read, Tensors
from shrinkpack.loading.rows.transfer import on_device, split_block

# A block has about this many values. The CPU wants it in cache, and a GPU wants few launches.
_CPU_BLOCK = 1 << 21
_ACCELERATOR_BLOCK = 1 << 23

# Not every device can index the wide unsigned types, and a gather only moves bits.
_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


class TorchBackend:
    name: BackendName = "torch"
    draws_ahead = 0

    def __init__(self, target: Target) -> None:
        self._target = target
        self.block_values = _CPU_BLOCK if target.device.type == "cpu" else _ACCELERATOR_BLOCK
        keep_freed_memory()

    def make(self, reads: Iterable[Read], size: int) -> Generator[Made, None, None]:
        with closing(on_device(reads, size, self._target.device)) as blocks:
            for read in blocks:
                for span in read.span.blocks(size):
                    yield from self._made(read._replace(span=span))

    def _made(self, read: Read) -> Iterator[Made]:
        """On the CPU each batch is cast only when its turn comes, so that it is still in the cache when it is used."""
        span, views = read.span, read.span.draw.views
        size = span.draw.batch_size if self._target.device.type == "cpu" else span.length
        augmented = [split_block(_augmented(read, view), span.length, size) for view in range(len(views))]
        for piece, *blocks in zip(span.split(size), *augmented, strict=True):
            yield Made(piece, [self._target.finish(block, read.rows[0].fields) for block in blocks])


def _augmented(read: Read, view: int) -> Block:
    span, rows = read.span, read.of_view(view)
    assert isinstance(rows, Tensors)
    if rows.numbers is None:
        is_shared = len(read.rows) < len(span.draw.views)
        block = {name: x.clone() if is_shared else x for name, x in rows.columns.items()}
    else:
        index = rows.numbers[span.start : span.stop]
        block = {
            name: _windows(x, index, span) if span.draw.windows and rows.fields[name].has_size else select(x, index)
            for name, x in rows.columns.items()
        }
    augmentation = span.draw.views[view].augmentation
    return augmentation.apply(block, span.start) if augmentation and augmentation.operations else block


def select(column: Tensor, index: Tensor) -> Tensor:
    if column.dtype in _SIGNED:
        return column.view(_SIGNED[column.dtype]).index_select(0, index).view(column.dtype)
    return column.index_select(0, index)


def _windows(column: Tensor, index: Tensor, span: Span) -> Tensor:
    assert span.draw.windows
    top, left = span.draw.windows.corners_on_device[span.start : span.stop].unbind(1)
    height, width = span.draw.windows.size
    axis = column.ndim - 2
    bits = column.view(_SIGNED.get(column.dtype, column.dtype))
    every_window = bits.unfold(axis, height, 1).unfold(axis + 1, width, 1).movedim((axis, axis + 1), (1, 2))
    return every_window[index, top, left].view(column.dtype)
