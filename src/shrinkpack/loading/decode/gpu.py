"""The GPU decodes only each sample's crop, from JPEG files that are there already or are sent there.

The CPU's threads decode what the GPU does not take, and add it to the block: PNG files, other kinds of JPEG, and
damaged files, which then give their error.
"""

import warnings
from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import replace
from itertools import groupby

import numpy as np
from torch import Tensor

from shrinkpack.augment.batch_spec import Block
from shrinkpack.augment.crops import ResizedCrop
from shrinkpack.errors import ShrinkpackWarning, UsageError, is_out_of_memory
from shrinkpack.kernels.cuda.launching import Module
from shrinkpack.loading.common.draws import Draw, DrawnView, Indices, Span
from shrinkpack.loading.common.prefetch import Job, prefetch
from shrinkpack.loading.decode.decoder import decoded
from shrinkpack.loading.decode.launches import DecodeLaunches
from shrinkpack.loading.decode.threads import StartDecoding, ThreadDecoder
from shrinkpack.loading.rows.photos import Marker, ShardsWithPhotos, with_photos
from shrinkpack.loading.rows.source import Read, Reads, Tensors
from shrinkpack.loading.rows.transfer import on_device, upload_array


class GpuDecoder:
    def __init__(self, marker: Marker, threads: ThreadDecoder, *, falls_back: bool) -> None:
        """With `falls_back`, the CPU takes over a block for which the GPU lacks memory."""
        self.marker = marker
        self._threads = threads
        self._falls_back = falls_back
        self._has_warned = False

    def decode(self, reads: Iterable[Read], size: int) -> Reads:
        with (
            closing(self._with_photos(reads, size)) as located,
            self._threads.opened() as start,
            closing(self._jobs(located, size, start)) as jobs,
        ):
            yield from prefetch(jobs, self._threads.ahead(size))

    def _with_photos(self, reads: Iterable[Read], size: int) -> Reads:
        for is_there, alike in groupby(reads, lambda read: isinstance(read.rows[0], ShardsWithPhotos)):
            if is_there:
                yield from alike
            else:
                yield from with_photos(alike, size, self.marker)

    def ran_out_of_memory(self) -> None:
        if not self._falls_back:
            raise UsageError("decode='gpu' ran out of memory. Use decode='auto' or 'cpu'.")
        if not self._has_warned:
            message = f"{self.marker.device} has no memory left to decode photos, so the CPU does that while it lasts."
            warnings.warn(message, ShrinkpackWarning, stacklevel=2)
        self._has_warned = True

    def _jobs(self, reads: Iterable[Read], size: int, start: StartDecoding) -> Generator[Job[Read], None, None]:
        drawn = None
        for span, (rows,) in reads:
            if not isinstance(rows, ShardsWithPhotos):
                self.ran_out_of_memory()
                yield from (start(block, rows) for block in span.blocks(size))
                continue
            if drawn is None or drawn.draw is not span.draw:
                drawn = _DrawnPhotos(self.marker.module, span.draw)
            photos = _ReadPhotos(drawn, span, rows)
            dense = replace(rows, fields={name: field for name, field in rows.fields.items() if not field.encoding})
            with closing(on_device([Read(span, (dense,))], size, span.draw.device)) as blocks:
                yield from (_Decoding(self, block, photos, start) for block in blocks)


class _DrawnPhotos:
    """This holds the crops of one draw, and sends them to the GPU when a field first needs them."""

    def __init__(self, module: Module, draw: Draw) -> None:
        self.draw = draw
        self._module = module
        self._launches: dict[str, DecodeLaunches] = {}

    def launches(self, name: str) -> DecodeLaunches:
        if name not in self._launches:
            chains = [_crops_of(view, slice(None)) for view in self.draw.views]
            channels = self.draw.croppers[0].fields[name].planes
            self._launches[name] = DecodeLaunches(self._module, chains, name, channels, self.draw.device)
        return self._launches[name]


class _ReadPhotos:
    """All the blocks of one read share this."""

    def __init__(self, drawn: _DrawnPhotos, span: Span, rows: ShardsWithPhotos) -> None:
        self.rows = rows
        files = rows.places[span.start : span.stop]
        # For each field, these are the samples of the draw that the GPU does not take.
        self.left = {name: span.start + np.flatnonzero(~own.is_taken[files]) for name, own in rows.photos.items()}
        others = {name: field for name, field in rows.fields.items() if field.encoding and name not in rows.photos}
        self.other_files = replace(rows, fields=others) if others else None
        self._drawn = drawn
        self._places: dict[str, Tensor] = {}

    def decode(self, name: str, span: Span) -> list[Tensor]:
        """Return one field of a block, for each view."""
        photos = self.rows.photos[name]
        if name not in self._places:
            self._places[name] = upload_array(photos.places[self.rows.places], span.draw.device)
        return self._drawn.launches(name).run(photos, self._places[name], span.start, span.stop)


class _Decoding:
    """This job decodes one block. The CPU's part starts at once, and the GPU's when the block is asked for."""

    def __init__(self, decoder: GpuDecoder, dense: Read, photos: _ReadPhotos, start: StartDecoding) -> None:
        self._decoder = decoder
        self._span = span = dense.span
        (self._dense,) = _blocks(dense)
        self._photos = photos
        self._start = start
        self._others = start(span, photos.other_files) if photos.other_files else None
        self._left: dict[str, tuple[Indices, Job[Read]]] = {}  # by field: the samples that the CPU decodes
        for name, left in photos.left.items():
            if len(left) and len(positions := left[(left >= span.start) & (left < span.stop)] - span.start):
                self._left[name] = positions, self._on_the_cpu(name, positions)

    def done(self) -> bool:
        return all(job.done() for job in self._jobs())

    def cancel(self) -> None:
        for job in self._jobs():
            job.cancel()

    def result(self) -> Read:
        blocks = [dict(self._dense) for _ in self._span.draw.views]
        for block, others in zip(blocks, _blocks(self._others.result()) if self._others else (), strict=False):
            block |= others
        for name in self._photos.left:
            for block, pixels in zip(blocks, self._pixels(name), strict=True):
                block[name] = pixels
        return decoded(self._span, blocks)

    def _jobs(self) -> list[Job[Read]]:
        return [job for job in (self._others, *(job for _, job in self._left.values())) if job]

    def _pixels(self, name: str) -> list[Tensor]:
        """Return one field, for each view."""
        try:
            outs = self._photos.decode(name, self._span)
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            self._decoder.ran_out_of_memory()
            return [block[name] for block in _blocks(self._on_the_cpu(name, np.arange(self._span.length)).result())]
        if name in self._left:
            positions, job = self._left[name]
            index = upload_array(positions, self._span.draw.device)
            for out, block in zip(outs, _blocks(job.result()), strict=True):
                out.index_copy_(0, index, block[name])
        return outs

    def _on_the_cpu(self, name: str, positions: Indices) -> Job[Read]:
        """Start to decode those samples of the block, as a draw of their own."""
        draw, chosen = self._span.draw, self._span.start + positions
        views = tuple(view._replace(crops=_crops_of(view, chosen)) for view in draw.views)
        own = Draw(draw.rows[chosen], draw.rows[:0], len(chosen), draw.device, views=views)
        rows = self._photos.rows
        rows = replace(rows, fields={name: rows.fields[name]}, numbers=rows.numbers[chosen])
        return self._start(Span(own, 0, len(chosen)), rows)


def _crops_of(view: DrawnView, samples: Indices | slice) -> list[ResizedCrop]:
    return [crop.only(samples) for crop in view.crops]


def _blocks(read: Read) -> list[Block]:
    return [dict(rows.columns) for rows in read.rows if isinstance(rows, Tensors)]
