"""JPEG files are put on the GPU here: either all of a split's, or those of some batches."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from shrinkpack.augment.batch_spec import Block
from shrinkpack.errors import is_out_of_memory
from shrinkpack.fields import Field
from shrinkpack.kernels.cuda.launching import Module
from shrinkpack.loading.common.draws import Indices, Span
from shrinkpack.loading.common.prefetch import InThread, prefetch
from shrinkpack.loading.rows.host import HostRows, kept_rows
from shrinkpack.loading.rows.mapped import MappedSplit, encoded
from shrinkpack.loading.rows.marking import MARGIN, KeptNotes, Photos, mark_files, note_words, room_for
from shrinkpack.loading.rows.sizes import RowSizes
from shrinkpack.loading.rows.source import Read, Reads, Shards, renumbered
from shrinkpack.loading.rows.transfer import fill, transfer_to

# Marking takes as long for one file as for thousands, so that many are sent at once.
_SENT_BYTES = 128 << 20


@dataclass(frozen=True, eq=False)
class ShardsWithPhotos(Shards):
    """The shards are still needed for what the GPU does not decode."""

    photos: Mapping[str, Photos]  # by field
    places: Indices  # for each sample of the draw, its file among those


class Marker(NamedTuple):
    """Putting files on a device takes these. `sizes` says how large each picture must be."""

    module: Module
    device: torch.device
    sizes: RowSizes
    kept: KeptNotes


def jpeg_fields(fields: Mapping[str, Field]) -> list[str]:
    return [name for name, field in fields.items() if field.encoding == "jpeg"]


def resident_bytes(mapped: MappedSplit, fields: Mapping[str, Field], kept: Indices | None) -> int:
    """Return the bytes that `ResidentPhotos` takes on the device."""
    lengths = [_lengths(mapped, 0, name, kept) for name in jpeg_fields(fields)]
    return sum(room_for(each) + 8 * int(note_words(each).sum()) for each in lengths)


def _lengths(mapped: MappedSplit, copy: int, name: str, kept: Indices | None) -> Indices:
    lengths = np.concatenate([np.diff(encoded(shard[name]).offsets) for shard in mapped.shards(copy)])
    return lengths if kept is None else lengths[kept]


def _files(mapped: MappedSplit, copy: int, name: str, kept: Indices | None) -> Iterator[NDArray[np.uint8]]:
    """Yield the files of each shard, end to end."""
    for shard, rows in kept_rows(mapped, copy, kept):
        files = encoded(shard[name])
        yield files.data if rows is None else np.concatenate([files.data[:0], *files.files(rows)])


class ResidentPhotos:
    """This is the `device` placement of encoded rows. It holds only the `kept` ones, if any are named."""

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
            self._photos[name] = mark_files(marker.module, data, lengths, marker.sizes.of(held), fields[name].planes)

    def parts(self, spans: Iterable[Span], size: int) -> Generator[Reads, None, None]:
        yield (Read(span, (self._rows_of(span),)) for span in spans)

    def _rows_of(self, span: Span) -> ShardsWithPhotos:
        places = renumbered(span.draw.rows, self._kept)
        return ShardsWithPhotos(**vars(self._host.rows_of(span)), photos=self._photos, places=places)


def with_photos(reads: Iterable[Read], size: int, marker: Marker) -> Reads:
    """Send the files of rows on the host to the device, one read ahead. A read that does not fit comes without them."""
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
            data = transfer.buffer((room_for(lengths),), torch.uint8)
            np.concatenate(files, out=data.numpy()[:-MARGIN])
            notes = transfer.buffer((int(note_words(lengths).sum()),), torch.int64)
            marker.kept.write(name, sent, lengths, notes.numpy())
            data, notes = (x.to(marker.device, non_blocking=True) for x in (data, notes))
            photos[name] = mark_files(
                marker.module, data, lengths, marker.sizes.of(sent), rows.fields[name].planes, notes
            )
            marker.kept.keep(name, sent, photos[name])
            tensors |= {f"{name} data": data, f"{name} notes": notes}
        return tensors

    groups = list(rows.by_shard(span))
    order = np.concatenate([at for _, at, _ in groups])  # of the span's samples, as their files are sent
    sent = span.rows[order]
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
