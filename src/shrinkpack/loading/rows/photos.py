"""JPEG files on the GPU, marked so that any part of one can be decoded: all of a split's, or those of some batches."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from shrinkpack.augment.batch_spec import Block
from shrinkpack.errors import is_out_of_memory
from shrinkpack.fields import Field
from shrinkpack.kernels.cuda.launching import Module
from shrinkpack.kernels.cuda.program import BYTES_FOR_A_MARK, MARKED_AT_ONCE, MARKING_SHARED_BYTES, PHOTO_BYTES
from shrinkpack.loading.draws import Span
from shrinkpack.loading.prefetch import InThread, prefetch
from shrinkpack.loading.rows.host import HostRows, kept_rows
from shrinkpack.loading.rows.mapped import MappedSplit, encoded
from shrinkpack.loading.rows.sizes import RowSizes
from shrinkpack.loading.rows.source import Read, Reads, Shards, renumbered
from shrinkpack.loading.rows.transfer import fill, transfer_to, upload_array
from shrinkpack.loading.sampling.sampler import Indices

_MARGIN = 32  # bytes after the last file, into which a bit reader may look ahead
# Marking takes as long for one file as for thousands, so that many are sent at once.
_SENT_BYTES = 128 << 20
_MARKED_IN_A_LAUNCH = 1 << 15  # files. A GPU that drives a screen ends any launch that takes seconds


class Photos(NamedTuple):
    """Marking rewrites the files, so only the kernels can read them."""

    data: Tensor
    headers: Tensor
    marks: Tensor
    is_taken: NDArray[np.bool_]  # on the host. The other files are of another kind, or damaged


@dataclass(frozen=True, eq=False)
class ShardsWithPhotos(Shards):
    """The shards are still needed for what the GPU does not decode."""

    photos: Mapping[str, Photos]  # by field
    places: Indices  # for each sample of the draw, its file among those


class Marker(NamedTuple):
    """What puts files on a device. `sizes` says how large each picture must be."""

    module: Module
    device: torch.device
    sizes: RowSizes

    def mark(self, data: Tensor, lengths: Indices, rows: Indices, channels: int) -> Photos:
        """The files of these `rows`, which lie end to end in `data`. This waits for the current stream."""
        return mark_files(self.module, data, lengths, self.sizes.of(rows), channels)


def mark_files(module: Module, data: Tensor, lengths: Indices, sizes: NDArray[np.int32], channels: int) -> Photos:
    count, device = len(lengths), data.device
    offsets = upload_array(np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]), device)
    headers = torch.empty((count, PHOTO_BYTES // 8), dtype=torch.int64, device=device)
    marks = torch.empty(len(data) // BYTES_FOR_A_MARK, dtype=torch.int64, device=device)
    is_taken = torch.empty(count, dtype=torch.bool, device=device)
    files = data, offsets, upload_array(sizes, device)
    for first in range(0, count, _MARKED_IN_A_LAUNCH):
        end = min(first + _MARKED_IN_A_LAUNCH, count)
        blocks = -(-(end - first) // MARKED_AT_ONCE)
        module.launch("mark", blocks, MARKING_SHARED_BYTES, *files, first, end, channels, headers, marks, is_taken)
    return Photos(data, headers, marks, is_taken.cpu().numpy())


def room_for(lengths: Indices) -> int:
    """The bytes of the tensor that holds files of these lengths."""
    return int(lengths.sum()) + _MARGIN


def jpeg_fields(fields: Mapping[str, Field]) -> list[str]:
    return [name for name, field in fields.items() if field.encoding == "jpeg"]


def resident_bytes(mapped: MappedSplit, fields: Mapping[str, Field], kept: Indices | None) -> int:
    """What `ResidentPhotos` takes on the device."""
    lengths = [_lengths(mapped, 0, name, kept) for name in jpeg_fields(fields)]
    return sum(
        room_for(each) * (BYTES_FOR_A_MARK + 8) // BYTES_FOR_A_MARK + PHOTO_BYTES * len(each) for each in lengths
    )


def _lengths(mapped: MappedSplit, copy: int, name: str, kept: Indices | None) -> Indices:
    lengths = np.concatenate([np.diff(encoded(shard[name]).offsets) for shard in mapped.shards(copy)])
    return lengths if kept is None else lengths[kept]


def _files(mapped: MappedSplit, copy: int, name: str, kept: Indices | None) -> Iterator[NDArray[np.uint8]]:
    """Those of each shard, end to end."""
    for shard, rows in kept_rows(mapped, copy, kept):
        files = encoded(shard[name])
        yield files.data if rows is None else np.concatenate([files.data[:0], *files.files(rows)])


class ResidentPhotos:
    """The `device` placement of encoded rows. It holds only the `kept` ones, if any are named."""

    def __init__(
        self, mapped: MappedSplit, copy: int, fields: Mapping[str, Field], kept: Indices | None, marker: Marker
    ) -> None:
        self._host = HostRows(fields, mapped.shards(copy), mapped.offsets, is_mapped=True)
        self._kept = kept
        self._photos = {}
        for name in jpeg_fields(fields):
            lengths = _lengths(mapped, copy, name, kept)
            data = torch.empty(room_for(lengths), dtype=torch.uint8, device=marker.device)
            fill(data, _files(mapped, copy, name, kept))
            held = np.arange(len(mapped)) if kept is None else kept
            self._photos[name] = marker.mark(data, lengths, held, fields[name].planes)

    def parts(self, spans: Iterable[Span], size: int) -> Generator[Reads, None, None]:
        yield (Read(span, (self._rows_of(span),)) for span in spans)

    def _rows_of(self, span: Span) -> ShardsWithPhotos:
        places = renumbered(span.draw.rows, self._kept)
        return ShardsWithPhotos(**vars(self._host.rows_of(span)), photos=self._photos, places=places)


def with_photos(reads: Iterable[Read], size: int, marker: Marker) -> Reads:
    """Sends the files of rows on the host to the device, one read ahead. A read for which memory lacks has none."""
    with closing(prefetch(_sendings(reads, size, marker), ahead=1)) as sendings:
        for receive in sendings:
            yield receive()


def _sendings(reads: Iterable[Read], size: int, marker: Marker) -> Iterator[InThread[Callable[[], Read]]]:
    for whole, (rows,) in reads:
        assert isinstance(rows, Shards)
        stored = sum(encoded(shard[name]).data.size for shard in rows.shards for name in jpeg_fields(rows.fields))
        blocks = _SENT_BYTES * int(rows.offsets[-1]) // (size * stored)
        for span in whole.blocks(size * max(1, blocks)):
            yield InThread(partial(_send, span, rows, marker))


def _send(span: Span, rows: Shards, marker: Marker) -> Callable[[], Read]:
    transfer = transfer_to(marker.device, "marking")
    photos: dict[str, Photos] = {}

    def upload_and_mark() -> Block:
        tensors: Block = {}
        for name in jpeg_fields(rows.fields):
            files = [file for number, _, local in groups for file in encoded(rows.shards[number][name]).files(local)]
            lengths = np.array([len(file) for file in files])
            buffer = transfer.buffer((room_for(lengths),), torch.uint8)
            np.concatenate(files, out=buffer.numpy()[:-_MARGIN])
            data = buffer.to(marker.device, non_blocking=True)
            photos[name] = made = marker.mark(data, lengths, span.rows[order], rows.fields[name].planes)
            tensors |= {f"{name} data": made.data, f"{name} headers": made.headers, f"{name} marks": made.marks}
        return tensors

    groups = list(rows.by_shard(span))
    order = np.concatenate([at for _, at, _ in groups])  # of the span's samples, as their files are sent
    places = np.zeros(span.stop, np.int64)
    places[span.start + order] = np.arange(span.length)
    try:
        wait_for_them = transfer.aside(upload_and_mark)
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        return lambda: Read(span, (rows,))

    def receive() -> Read:
        wait_for_them()
        return Read(span, (ShardsWithPhotos(**vars(rows), photos=photos, places=places),))

    return receive
