"""The `host` and `disk` placements without the kernel: rows are gathered on the host and sent on, one read ahead.

The gathering is numpy's, because it runs beside training: that takes one core and starts no thread pool.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing

import torch
from torch import Tensor

from shrinkpack.fields import Field
from shrinkpack.loading.mapping import Columns
from shrinkpack.loading.order import Indices
from shrinkpack.loading.paging import Pager, by_shard, cut_into_reads, read_ahead
from shrinkpack.loading.spans import Block, BlockReader, Blocks, Span


class StreamingReader(BlockReader):
    """`fields` describes what is read of a sample, so it has the windows' size if there are windows."""

    def __init__(
        self,
        shards: Sequence[Columns],
        offsets: Indices,
        fields: Mapping[str, Field],
        device: torch.device,
        pager: Pager | None = None,
    ) -> None:
        self._shards, self._offsets, self._fields, self._pager = shards, offsets, fields, pager
        self._transfer = transfer_to(device)

    def blocks(self, spans: Iterable[Span], size: int) -> Blocks:
        with closing(read_ahead(self._read, cut_into_reads(spans, size, self._fields))) as results:
            for read, receive in results:
                blocks = {name: tensor.unsafe_split(size) for name, tensor in receive().items()}
                for number, span in enumerate(read.cut(size)):
                    yield span, {name: tensors[number] for name, tensors in blocks.items()}

    def _read(self, span: Span) -> tuple[Span, Callable[[], Block]]:
        block = {}
        for name, field in self._fields.items():
            dtype, shape = field.stored_as(len(span.rows))
            block[name] = self._transfer.buffer(shape, getattr(torch, dtype))
        if self._pager:
            self._pager.request(span)
        self._gather(span, {name: tensor.numpy() for name, tensor in block.items()})
        return span, self._transfer.send(block)

    def _gather(self, span: Span, out: Columns) -> None:
        windows = span.draw.windows
        for number, at, chosen in by_shard(self._offsets, span.rows):
            for name, field in self._fields.items():
                rows = self._shards[number][name]
                if windows and field.has_size:  # only the window of each row is touched
                    (height, width), corners = windows.size, windows.corners.numpy()[span.start + at].tolist()
                    for position, row, (top, left) in zip(at.tolist(), chosen.tolist(), corners, strict=True):
                        out[name][position] = rows[row, ..., top : top + height, left : left + width]
                else:
                    field.gather(rows, chosen, out[name], at)


class Transfer:
    """A plain copy, made when the block is needed. On the CPU it does nothing."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def buffer(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        """A new host tensor to gather into."""
        return torch.empty(shape, dtype=dtype, device="cpu")

    def send(self, block: Block) -> Callable[[], Block]:
        """Called by the reading thread. The thread that trains calls the result, to get the block on the device."""
        return lambda: {name: tensor.to(self.device) for name, tensor in block.items()}


class CudaTransfer(Transfer):
    """Copies from pinned memory on a side stream, so that the copy overlaps the step before it."""

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self._stream = torch.cuda.Stream(device)

    def buffer(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        # torch's pinned allocator reuses a buffer only once the copies from it have ended, so ours need no ring.
        with torch.cuda.device(self.device):  # a new thread starts on GPU 0, and pinning would open a context there
            return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=True)

    def send(self, block: Block) -> Callable[[], Block]:
        with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            sent = {name: tensor.to(self.device, non_blocking=True) for name, tensor in block.items()}
            copied = self._stream.record_event()

        def receive() -> Block:
            stream = torch.cuda.current_stream(self.device)
            stream.wait_event(copied)  # the GPU waits; Python does not
            for tensor in sent.values():
                tensor.record_stream(stream)  # or the next copy could reuse its memory while a step still reads it
            return sent

        return receive


def transfer_to(device: torch.device) -> Transfer:
    return CudaTransfer(device) if device.type == "cuda" else Transfer(device)
