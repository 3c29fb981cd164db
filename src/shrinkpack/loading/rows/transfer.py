"""Rows are brought from the host to the device one read ahead.

The gathering is numpy's, because it runs beside training: that takes one core and starts no thread pool.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from functools import cache, partial
from itertools import groupby
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from shrinkpack.augment.batch_spec import Block
from shrinkpack.fields import Field, as_array, as_tensor
from shrinkpack.loading.common.draws import Span
from shrinkpack.loading.common.prefetch import InThread, prefetch
from shrinkpack.loading.rows.mapped import dense
from shrinkpack.loading.rows.paging import read_length
from shrinkpack.loading.rows.source import Read, Reads, Shards, Tensors

# The training thread may be this far ahead of the GPU. One block is always allowed.
_MOST_BYTES_AHEAD = 64 << 20
_MOST_BLOCKS_AHEAD = 64


class Transfer:
    """This makes a plain copy when the block is needed. On the CPU it does nothing."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def buffer(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        """Return a new host tensor to gather into."""
        return torch.empty(shape, dtype=dtype, device="cpu")

    def send(self, block: Block) -> Callable[[], Block]:
        """Start a block on its way, and return the function with which the training thread gets it on the device."""
        return lambda: {name: tensor.to(self.device) for name, tensor in block.items()}

    def aside(self, work: Callable[[], Block]) -> Callable[[], Block]:
        """Do work that makes tensors on the device beside the training step, and return the function that gets them."""
        made = work()
        return lambda: made


class CudaTransfer(Transfer):
    """This copies from pinned memory on a side stream, so that the copy overlaps the step before it."""

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self._stream = torch.cuda.Stream(device)
        self._backlog = _Backlog()

    def buffer(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        # torch's pinned allocator reuses a buffer only once the copies from it have ended, so ours need no ring.
        with torch.cuda.device(self.device):  # a new thread starts on GPU 0, and pinning would open a context there
            return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=True)

    def send(self, block: Block) -> Callable[[], Block]:
        return self.aside(lambda: {name: tensor.to(self.device, non_blocking=True) for name, tensor in block.items()})

    def aside(self, work: Callable[[], Block]) -> Callable[[], Block]:
        with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            self._backlog.wait_until_short()
            sent = work()
            copied = self._stream.record_event()

        def receive() -> Block:
            stream = torch.cuda.current_stream(self.device)
            stream.wait_event(copied)  # the GPU waits; Python does not
            for tensor in sent.values():
                tensor.record_stream(stream)  # or the next copy could reuse its memory while a step still reads it
            self._backlog.add(stream, sum(tensor.nbytes for tensor in sent.values()))
            return sent

        return receive


class _Backlog:
    """This lists the blocks that the training thread has taken, and that its stream may not have got to.

    Python can queue hundreds of steps ahead of a GPU. Each of their blocks would hold memory of its own until its step
    had run, so the next copy waits for the GPU instead.
    """

    def __init__(self) -> None:
        self._blocks: deque[tuple[torch.cuda.Event, int]] = deque()  # each with its bytes
        self._bytes = 0
        self._lock = Lock()  # several Loaders may share a device

    def add(self, stream: torch.cuda.Stream, size: int) -> None:
        reached = torch.cuda.Event(blocking=True)  # a thread that waits for it sleeps, and does not spin
        reached.record(stream)
        with self._lock:
            self._blocks.append((reached, size))
            self._bytes += size

    def wait_until_short(self) -> None:
        due = []
        with self._lock:
            while len(self._blocks) > (1 if self._bytes > _MOST_BYTES_AHEAD else _MOST_BLOCKS_AHEAD):
                reached, size = self._blocks.popleft()
                self._bytes -= size
                due.append(reached)
        for reached in due:
            if not reached.query():
                reached.synchronize()


@cache
def transfer_to(device: torch.device, purpose: str = "copying") -> Transfer:
    """Return the device's one Transfer for a purpose.

    torch keeps freed memory apart for each stream, so few are made.
    """
    return CudaTransfer(device) if device.type == "cuda" else Transfer(device)


def upload_array(array: NDArray[Any], device: torch.device) -> Tensor:
    """Copy a little data on the current stream. It goes through pinned memory, so the host never waits."""
    buffer = transfer_to(device).buffer(array.shape, getattr(torch, array.dtype.name))
    buffer.numpy()[...] = array
    return buffer.to(device, non_blocking=True)


def fill(column: Tensor, pieces: Iterable[NDArray[Any]]) -> None:
    """Write one piece after another into a column, from its start."""
    start = 0
    for piece in pieces:
        writable = np.require(piece, requirements="W")  # torch warns of a read-only map
        column[start : start + len(piece)].copy_(as_tensor(writable))
        start += len(piece)


def on_device(reads: Iterable[Read], size: int, device: torch.device) -> Reads:
    """Yield the reads as `Tensors`. Rows from the host come gathered, in blocks of at most `size` samples."""
    for is_there, alike in groupby(reads, lambda read: isinstance(read.rows[0], Tensors)):
        if is_there:
            yield from alike
        else:
            yield from _from_the_host(alike, size, device)


def _from_the_host(reads: Iterable[Read], size: int, device: torch.device) -> Reads:
    with closing(prefetch(_sendings(reads, size, transfer_to(device)), ahead=1)) as sendings:
        for sent in sendings:
            blocks = split_block(sent.receive(), sent.span.length, sent.span.draw.whole_batches(size))
            for span, block in zip(sent.span.blocks(size), blocks, strict=True):
                yield Read(span, (Tensors(sent.fields, block),))


def split_block(block: Block, length: int, size: int) -> list[Block]:
    """Split a block into pieces that are not views to autograd, so editing one does not invalidate the others."""
    if length <= size:
        return [block]
    pieces = {name: x.unsafe_split(size) for name, x in block.items()}
    return [{name: each[number] for name, each in pieces.items()} for number in range(-(-length // size))]


class _Sent(NamedTuple):
    span: Span
    fields: Mapping[str, Field]
    receive: Callable[[], Block]


def _sendings(reads: Iterable[Read], size: int, transfer: Transfer) -> Iterator[InThread[_Sent]]:
    for whole, (rows,) in reads:
        assert isinstance(rows, Shards)
        windows = whole.draw.windows
        fields = {name: field.resized(windows.size) if windows else field for name, field in rows.fields.items()}
        for span in whole.blocks(read_length(fields, size)):
            yield InThread(partial(_send, span, rows, fields, transfer))


def _send(span: Span, rows: Shards, fields: Mapping[str, Field], transfer: Transfer) -> _Sent:
    block = {name: transfer.buffer((span.length, *f.shape), getattr(torch, f.dtype)) for name, f in fields.items()}
    gather(span, rows, {name: as_array(tensor) for name, tensor in block.items()})
    return _Sent(span, fields, transfer.send(block))


def gather(span: Span, rows: Shards, out: Mapping[str, NDArray[Any]]) -> None:
    """Fill `out` with those dense fields of the span's samples. Of a row that has a window, only that is touched."""
    windows = span.draw.windows
    for number, at, chosen in rows.by_shard(span):
        for name, target in out.items():
            field = rows.fields[name]
            column = dense(rows.shards[number][name])
            if windows and field.has_size:
                height, width = windows.size
                corners = windows.corners.numpy()[span.start + at].tolist()
                for position, row, (top, left) in zip(at.tolist(), chosen.tolist(), corners, strict=True):
                    target[position] = column[row, ..., top : top + height, left : left + width]
            else:
                field.gather(column, chosen, target, at)
