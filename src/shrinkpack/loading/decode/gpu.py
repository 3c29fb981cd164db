"""Decoding on the GPU: the JPEG files are there already or are sent there, and only each sample's crop is decoded.

What the GPU does not take, the CPU's threads decode and add to the block: files of other kinds, damaged ones, which
then give their error, and PNG.
"""

import warnings
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from shrinkpack.augment.batch_spec import Block
from shrinkpack.augment.cuts import Cut
from shrinkpack.errors import ShrinkpackWarning, UsageError, is_out_of_memory
from shrinkpack.loading.decode.cutting import PhotoCut, ViewJob, decode_and_cut
from shrinkpack.loading.decode.decoder import decoded
from shrinkpack.loading.decode.threads import StartDecoding, ThreadDecoder
from shrinkpack.loading.draws import Draw, DrawnView, Span
from shrinkpack.loading.prefetch import Job, prefetch
from shrinkpack.loading.rows.photos import Marker, ShardsWithPhotos, with_photos
from shrinkpack.loading.rows.source import Read, Reads, Shards, Tensors
from shrinkpack.loading.rows.transfer import upload_array
from shrinkpack.loading.sampling.sampler import Indices


class GpuDecoder:
    def __init__(self, marker: Marker, threads: ThreadDecoder, *, falls_back: bool) -> None:
        """With `falls_back`, the CPU takes over a block for which the GPU lacks memory."""
        self.marker = marker
        self._threads = threads
        self._falls_back = falls_back
        self._has_warned = False

    def decode(self, reads: Iterable[Read], size: int) -> Reads:
        with closing(self._with_photos(reads, size)) as located, self._threads.opened() as start:
            jobs = (self._start(span, read, start) for read in located for span in read.span.blocks(size))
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

    def _start(self, span: Span, read: Read, start: StartDecoding) -> Job[Read]:
        (rows,) = read.rows
        assert isinstance(rows, Shards)
        if isinstance(rows, ShardsWithPhotos):
            return _Decoding(self, span, rows, start)
        self.ran_out_of_memory()
        return start(span, rows)


class _Decoding:
    """The job of one block. The CPU's part starts at once, and the GPU's is launched when the block is asked for."""

    def __init__(self, decoder: GpuDecoder, span: Span, rows: ShardsWithPhotos, start: StartDecoding) -> None:
        self._decoder = decoder
        self._span = span
        self._rows = rows
        self._start = start
        self._places = rows.places[span.start : span.stop]
        others = {name: field for name, field in rows.fields.items() if name not in rows.photos}
        self._others = start(span, replace(rows, fields=others))
        self._left: dict[str, tuple[Indices, Job[Read]]] = {}  # by field: the samples that the CPU decodes
        for name, photos in rows.photos.items():
            positions = np.flatnonzero(~photos.is_taken[self._places])
            if len(positions):
                self._left[name] = positions, self._on_the_cpu(name, positions)

    def done(self) -> bool:
        return all(job.done() for job in self._jobs())

    def cancel(self) -> None:
        for job in self._jobs():
            job.cancel()

    def result(self) -> Read:
        blocks = _blocks(self._others.result())
        for name in self._rows.photos:
            for block, pixels in zip(blocks, self._pixels(name), strict=True):
                block[name] = pixels
        return decoded(self._span, blocks)

    def _jobs(self) -> list[Job[Read]]:
        return [self._others, *(job for _, job in self._left.values())]

    def _pixels(self, name: str) -> list[Tensor]:
        """One field, for each view."""
        try:
            outs = self._on_the_gpu(name)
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

    def _on_the_gpu(self, name: str) -> list[Tensor]:
        span, photos = self._span, self._rows.photos[name]
        shapes = [(span.length, *cutter.fields[name].shape) for cutter in self._span.draw.cutters]
        outs = [torch.empty(shape, dtype=torch.uint8, device=span.draw.device) for shape in shapes]
        for positions in self._alike(np.flatnonzero(photos.is_taken[self._places])):
            views = []
            for view, out in zip(span.draw.views, outs, strict=True):
                cuts = _cuts_of(view, span.start + positions)
                views.append(ViewJob([PhotoCut(c.table, c.fields[name], c.modes[0], c.antialias) for c in cuts], out))
            decode_and_cut(self._decoder.marker.module, photos, self._places[positions], positions, views)
        return outs

    def _alike(self, positions: Indices) -> list[Indices]:
        """In groups that have the same interpolations, since a launch has one."""
        groups = [positions] if len(positions) else []
        for view in self._span.draw.views:
            for modes in (cut.modes for cut in _cuts_of(view, slice(self._span.start, self._span.stop))):
                groups = [group[modes[group] == mode] for group in groups for mode in set(modes[group].tolist())]
        return groups

    def _on_the_cpu(self, name: str, positions: Indices) -> Job[Read]:
        """As a draw of their own."""
        draw, chosen = self._span.draw, self._span.start + positions
        views = tuple(view._replace(cuts=_cuts_of(view, chosen)) for view in draw.views)
        own = Draw(draw.rows[chosen], draw.rows[:0], len(chosen), draw.device, views)
        rows = replace(self._rows, fields={name: self._rows.fields[name]}, numbers=self._rows.numbers[chosen])
        return self._start(Span(own, 0, len(chosen)), rows)


def _cuts_of(view: DrawnView, samples: Indices | slice) -> list[Cut]:
    assert isinstance(view.cuts, list)
    return [cut.only(samples) for cut in view.cuts]


def _blocks(read: Read) -> list[Block]:
    return [dict(rows.columns) for rows in read.rows if isinstance(rows, Tensors)]
