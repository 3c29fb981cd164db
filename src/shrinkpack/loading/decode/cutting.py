"""The launches that decode photos on the GPU and cut them for each view, and their scratch memory.

The records that are sent are `Box` and `Cut` in kernels/cuda/. They are worked out for a whole draw at once, a column
at a time, so that a block costs the host little more than its launches.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from shrinkpack.augment.cuts import BOX, FINAL, RESIZED, WINDOW, Cut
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
from shrinkpack.loading.rows.photos import Photos
from shrinkpack.loading.rows.transfer import upload_array

SOURCE = "photos.cu"

_MOST_SCRATCH = 256 << 20  # bytes. A block that needs more is made in several goes
_MCU = 16  # pixels a side, at most
_MOST_PARTS = 64  # blocks that share a photo

Columns = NDArray[np.int64]  # the last axis has an entry for each sample


class _Cut(NamedTuple):
    """What the launches of one cut take."""

    records: Tensor
    flags: int
    fill: int
    parts: int


class Cutting:
    """Decodes and cuts the field `name` of a draw. `chains` has the cuts of each view, which share one decode."""

    def __init__(
        self, module: Module, chains: Sequence[Sequence[Cut]], name: str, channels: int, device: torch.device
    ) -> None:
        self._module, self._channels, self._device = module, channels, device
        self._shapes = [(channels, *chain[-1].table[0, FINAL].tolist()) for chain in chains]
        tables = [[cut.table.T.astype(np.int64, order="C") for cut in chain] for chain in chains]
        corner, size = _decoded_boxes([_tightened(first) for first, *_ in tables])
        self._pixels = size[0] * size[1]

        # Upsampling the chroma looks one pixel further.
        planes_corner = np.maximum(corner - 1, 0) & -_MCU
        planes_size = ((corner + size) & -_MCU) + _MCU - planes_corner
        needs = [channels * planes_size[0] * planes_size[1], channels * self._pixels]
        for chain, own_tables in zip(chains, tables, strict=True):
            for cut, table in zip(chain, own_tables, strict=True):
                needs.append(_weight_bytes(cut, table))
                if table is not own_tables[-1]:
                    needs.append(channels * table[FINAL][0] * table[FINAL][1])
        self._ends, places = _laid_out(needs)
        planes, pixels, *later = places
        self._starts = planes
        self._boxes = _upload([*corner, *size, planes, *planes_corner, *planes_size, pixels], device)

        self._chains: list[list[_Cut]] = []
        for chain, own_tables, shape in zip(chains, tables, self._shapes, strict=True):
            self._chains.append([])
            source, source_corner, (rows, columns) = pixels, corner, size
            for cut, table in zip(chain, own_tables, strict=True):
                top, left = table[:2] - source_corner
                weights = later.pop(0)
                to = np.arange(len(top)) * np.prod(shape) if table is own_tables[-1] else later.pop(0)
                record = [
                    source + top * columns + left,
                    rows * columns,
                    columns,
                    *table[2:],
                    _filters(cut),
                    weights,
                    to,
                ]
                self._chains[-1].append(_cut(cut, name, table, _upload(record, device)))
                source, source_corner, (rows, columns) = to, np.zeros((2, 1), np.int64), table[FINAL]

    def run(self, photos: Photos, places: Tensor, start: int, stop: int) -> list[Tensor]:
        """Return each view of those samples, as uint8. `places` says where each sample's notes are in `photos`."""
        outs = [torch.empty((stop - start, *shape), dtype=torch.uint8, device=self._device) for shape in self._shapes]
        first = start
        while first < stop:
            origin, end = self._starts.item(first), stop
            if self._ends.item(end - 1) - origin > _MOST_SCRATCH:
                end = max(int(self._ends.searchsorted(origin + _MOST_SCRATCH, side="right")), first + 1)
            scratch = torch.empty(self._ends.item(end - 1) - origin, dtype=torch.uint8, device=self._device)
            self._decode(photos, places, first, end, scratch, origin)
            for chain, out in zip(self._chains, outs, strict=True):
                for cut in chain:
                    target = (out, start * out.stride(0)) if cut is chain[-1] else (scratch, origin)
                    source = cut.records, first, scratch, origin
                    self._module.launch("weigh_cuts", end - first, SHARED_BYTES, *source, cut.flags)
                    blocks = (end - first) * cut.parts
                    self._module.launch("cut", blocks, 0, *source, *target, self._channels, cut.fill, cut.parts)
            first = end
        return outs

    def _decode(self, photos: Photos, places: Tensor, first: int, end: int, scratch: Tensor, origin: int) -> None:
        most, boxes = int(self._pixels[first:end].max()), (photos.notes, places, self._boxes, first)
        parts = _parts(most, THREADS * _MCU * _MCU)
        blocks = (end - first) * parts
        self._module.launch("decode", blocks, DECODING_SHARED_BYTES, photos.data, *boxes, scratch, origin, parts)
        parts = _parts(most, 64 * THREADS)
        self._module.launch("colour", (end - first) * parts, 0, *boxes, self._channels, scratch, origin, parts)


def _tightened(table: Columns) -> Columns:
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


def _decoded_boxes(tables: Sequence[Columns]) -> tuple[Columns, Columns]:
    """Return the corners and the sizes of the boxes that hold those of all views, in whole groups of four columns.

    A photo that is too large to be taken would still get scratch memory, so its boxes shrink to one pixel, in place.
    """
    corner = np.minimum.reduce([table[:2] for table in tables])
    end = np.maximum.reduce([table[:2] + table[2:4] for table in tables])
    size = end - corner
    too_large = np.flatnonzero(size[0] * size[1] > MOST_PIXELS)
    for table in tables:
        table[:2, too_large], table[2:4, too_large] = 0, 1
    corner[:, too_large], end[:, too_large] = 0, 1
    corner[1] &= -4
    end[1] = (end[1] + 3) & -4
    return corner, end - corner


def _laid_out(needs: Sequence[Columns]) -> tuple[Columns, list[Columns]]:
    """Give each sample one stretch of memory for all its needs. Return where each ends, and the place of each need."""
    sizes = [(need + 15) & -16 for need in needs]
    ends = np.cumsum(sum(sizes[1:], sizes[0]))
    places = [ends]
    for size in reversed(sizes):
        places.insert(0, places[0] - size)
    return ends, places[:-1]


def _filters(cut: Cut) -> Columns:
    """Return the number of each sample's interpolation, or of the one that all have."""
    modes = cut.modes if cut.modes.strides[0] else cut.modes[:1]
    return np.select([modes == mode for mode in FILTERS], list(range(len(FILTERS))))


def _weight_bytes(cut: Cut, table: Columns) -> Columns:
    (rows, columns), (height, width) = table[2:4], np.minimum(table[RESIZED], table[FINAL])
    return 4 * table_words(rows, columns, height, width, FILTERS[_filters(cut).max()])


def _cut(cut: Cut, name: str, table: Columns, records: Tensor) -> _Cut:
    fill = int.from_bytes(bytes(map(int, (cut.fields[name].values(torch.uint8) * 3)[:3])), "little")
    parts = _parts(int((table[FINAL][0] * table[FINAL][1]).max()), TILE_PIXELS)
    return _Cut(records, int(Flag.LEVELS | Flag.ANTIALIAS * cut.antialias), fill, parts)


def _parts(pixels: int, for_a_block: int) -> int:
    return min(-(-pixels // for_a_block), _MOST_PARTS)


def _upload(columns: Sequence[Columns], device: torch.device) -> Tensor:
    return upload_array(np.array(np.broadcast_arrays(*columns)).T, device)
