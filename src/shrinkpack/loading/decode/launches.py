"""These launches decode photos on the GPU and crop them for each view, in scratch memory that is laid out here.

The records are `Box` and `ResizedCrop` in kernels/cuda/. They are worked out for a whole draw at once, a member
at a time, so that a block costs the host little more than its launches.
"""

from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from shrinkpack.augment.crops import BOX, FINAL, RESIZED, WINDOW, ResizedCrop
from shrinkpack.kernels.codes import FILTERS, Flag
from shrinkpack.kernels.cuda.launching import Module
from shrinkpack.kernels.cuda.program import (
    DECODING_SHARED_BYTES,
    MOST_PIXELS,
    SHARED_BYTES,
    THREADS,
    TILE_PIXELS,
    table_words,
)
from shrinkpack.loading.rows.marking import Photos
from shrinkpack.loading.rows.transfer import transfer_to

SOURCE = "photos.cu"

_MOST_SCRATCH = 256 << 20  # bytes. A block that needs more is made in chunks
_MCU = 16  # pixels a side, at most
_MOST_PARTS = 64  # blocks that share a photo

Members = NDArray[np.int64]  # the last axis has an entry for each sample


class _Picture(NamedTuple):
    """This part of each sample lies in the scratch memory, channel by channel."""

    place: Members
    corner: Members
    size: Members


class _SentCrop(NamedTuple):
    records: Tensor
    flags: int
    fill: int
    parts: int


class DecodeLaunches:
    """This decodes and crops the field `name` of a draw. `chains` has each view's crops, which share one decode."""

    def __init__(
        self, module: Module, chains: Sequence[Sequence[ResizedCrop]], name: str, channels: int, device: torch.device
    ) -> None:
        self._module, self._name, self._channels, self._device = module, name, channels, device
        self._count = len(chains[0][0].table)
        self._shapes = [(channels, *chain[-1].table[0, FINAL].tolist()) for chain in chains]
        tables = [[crop.table.T.astype(np.int64, order="C") for crop in chain] for chain in chains]
        corner, size = _decoded_boxes([_tightened(first) for first, *_ in tables])
        self._pixels = size[0] * size[1]
        planes_corner = np.maximum(corner - 1, 0) & -_MCU  # upsampling the chroma looks one pixel further
        planes_size = ((corner + size) & -_MCU) + _MCU - planes_corner

        needs = [channels * planes_size[0] * planes_size[1], channels * self._pixels]
        for chain, own_tables in zip(chains, tables, strict=True):
            needs += self._needs(chain, own_tables)
        self._starts, pixels, *later, self._ends = _laid_out(needs)
        self._boxes = self._upload([*corner, *size, self._starts, *planes_corner, *planes_size, pixels])
        places, decoded = iter(later), _Picture(pixels, corner, size)
        self._chains = [list(self._sent(*view, decoded, places)) for view in zip(chains, tables, strict=True)]

    def run(self, photos: Photos, places: Tensor, start: int, stop: int) -> list[Tensor]:
        """Return each view of those samples, as uint8. `places` says where each sample's notes are in `photos`."""
        outs = [torch.empty((stop - start, *shape), dtype=torch.uint8, device=self._device) for shape in self._shapes]
        launch, channels, first = self._module.launch, self._channels, start
        while first < stop:
            origin, end = self._starts.item(first), stop
            if self._ends.item(end - 1) - origin > _MOST_SCRATCH:
                end = max(int(self._ends.searchsorted(origin + _MOST_SCRATCH, side="right")), first + 1)
            scratch = torch.empty(self._ends.item(end - 1) - origin, dtype=torch.uint8, device=self._device)
            count, pixels = end - first, self._pixels[first:end]
            most, boxes = pixels.item(pixels.argmax()), (photos.notes, places, self._boxes, self._count, first)
            parts = _parts(most, THREADS * _MCU * _MCU)
            launch("decode", count * parts, DECODING_SHARED_BYTES, photos.data, *boxes, scratch, origin, parts)
            parts = _parts(most, 64 * THREADS)
            launch("colour", count * parts, 0, *boxes, channels, scratch, origin, parts)
            for chain, out, shape in zip(self._chains, outs, self._shapes, strict=True):
                for crop in chain:
                    source = crop.records, self._count, first, scratch, origin
                    target = (out, start * prod(shape)) if crop is chain[-1] else (scratch, origin)
                    launch("weigh_crops", count, SHARED_BYTES, *source, crop.flags)
                    launch("resized_crop", count * crop.parts, 0, *source, *target, channels, crop.fill, crop.parts)
            first = end
        return outs

    def _needs(self, chain: Sequence[ResizedCrop], tables: Sequence[Members]) -> Iterator[Members]:
        """Yield the bytes of each crop's weights, and of its result if another crop follows."""
        for crop, table in zip(chain, tables, strict=True):
            (rows, columns), (height, width) = table[2:4], np.minimum(table[RESIZED], table[FINAL])
            yield 4 * table_words(rows, columns, height, width, FILTERS[_filters(crop).max()])
            if table is not tables[-1]:
                yield self._channels * table[FINAL][0] * table[FINAL][1]

    def _sent(
        self, chain: Sequence[ResizedCrop], tables: Sequence[Members], source: _Picture, places: Iterator[Members]
    ) -> Iterator[_SentCrop]:
        """Send the crops of one view. `places` are those of its `_needs`."""
        for crop, table in zip(chain, tables, strict=True):
            (top, left), (rows, columns) = table[:2] - source.corner, source.size
            pixels, weights = table[FINAL][0] * table[FINAL][1], next(places)
            to = np.arange(self._count) * pixels * self._channels if table is tables[-1] else next(places)
            members = source.place + top * columns + left, rows * columns, columns, *table[2:], _filters(crop)
            fill = int.from_bytes(bytes(map(int, (crop.fields[self._name].values(torch.uint8) * 3)[:3])), "little")
            flags, parts = Flag.LEVELS | Flag.ANTIALIAS * crop.antialias, _parts(int(pixels.max()), TILE_PIXELS)
            yield _SentCrop(self._upload([*members, weights, to]), flags, fill, parts)
            source = _Picture(to, np.zeros((2, 1), np.int64), table[FINAL])

    def _upload(self, members: Sequence[Members]) -> Tensor:
        buffer = transfer_to(self._device).buffer((len(members), self._count), torch.int64)
        for row, values in zip(buffer.numpy(), members, strict=True):
            row[:] = values
        return buffer.to(self._device, non_blocking=True)


def _tightened(table: Members) -> Members:
    """Shrink the box, in place, to what the window shows of it along each axis that is not resized."""
    box, resized, window = table[BOX], table[RESIZED], table[WINDOW]
    for axis in (0, 1):
        kept = np.flatnonzero(box[2 + axis] == resized[axis])
        side, start = resized[axis, kept], window[axis, kept]
        first = np.clip(start, 0, side - 1)
        box[axis, kept] += first
        window[axis, kept] -= first
        box[2 + axis, kept] = resized[axis, kept] = np.clip(start + window[2 + axis, kept], first + 1, side) - first
    return table


def _decoded_boxes(tables: Sequence[Members]) -> tuple[Members, Members]:
    """Return the corners and the sizes of the boxes that hold those of all views, in whole groups of four columns.

    A photo that is too large to be taken would still get scratch memory, so its boxes shrink to one pixel, in place.
    """
    corner, end = tables[0][:2].copy(), tables[0][:2] + tables[0][2:4]
    for table in tables[1:]:
        corner, end = np.minimum(corner, table[:2]), np.maximum(end, table[:2] + table[2:4])
    too_large = np.flatnonzero((end[0] - corner[0]) * (end[1] - corner[1]) > MOST_PIXELS)
    for table in tables:
        table[:2, too_large], table[2:4, too_large] = 0, 1
    corner[:, too_large], end[:, too_large] = 0, 1
    corner[1] &= -4
    end[1] = (end[1] + 3) & -4
    return corner, end - corner


def _laid_out(needs: Sequence[Members]) -> list[Members]:
    """Give each sample one stretch of memory for all its needs. Return the place of each need, and then its end."""
    sizes = [(need + 15) & -16 for need in needs]
    places = [np.cumsum(sum(sizes[1:], sizes[0]))]
    for size in reversed(sizes):
        places.insert(0, places[0] - size)
    return places


def _filters(crop: ResizedCrop) -> Members:
    """Return the number of each sample's interpolation, or of the one that all have."""
    modes = crop.modes if crop.modes.strides[0] else crop.modes[:1]
    return np.array([modes == mode for mode in FILTERS]).argmax(0)


def _parts(pixels: int, for_a_block: int) -> int:
    return min(-(-pixels // for_a_block), _MOST_PARTS)
