"""The launches that decode a block's photos on the GPU and cut them for each view, and their scratch memory.

Every table here has a row for each photo. The records that are sent are `Box` and `Cut` in kernels/cuda/.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from shrinkpack.augment.batch_spec import FieldSpec
from shrinkpack.augment.cuts import BOX, FINAL, RESIZED, WINDOW, Table
from shrinkpack.kernels.codes import FILTERS, Flag
from shrinkpack.kernels.cuda.launching import Module
from shrinkpack.kernels.cuda.program import DECODING_SHARED_BYTES, PIXEL_ROWS, SHARED_BYTES, THREADS
from shrinkpack.loading.rows.photos import Photos
from shrinkpack.loading.rows.transfer import upload_array

SOURCE = "photos.cu"

_MOST_SCRATCH = 256 << 20  # bytes. A block that needs more is made in several goes
_MCU = 16  # pixels a side, at most
_MOST_PARTS = 64  # blocks that share a photo


class PhotoCut(NamedTuple):
    """A `Cut` of one field."""

    table: Table
    field: FieldSpec
    mode: str
    antialias: bool


class ViewJob(NamedTuple):
    cuts: Sequence[PhotoCut]
    out: Tensor  # N x C x H x W of uint8


def decode_and_cut(module: Module, photos: Photos, places: Table, positions: Table, views: Sequence[ViewJob]) -> None:
    """Writes the photo at `places[i]` to row `positions[i]` of each view. All views share one decode."""
    channels = views[0].out.shape[1]
    chains = [[view.cuts[0]._replace(table=_tightened(view.cuts[0].table)), *view.cuts[1:]] for view in views]
    layout = _Layout(len(places))
    boxes = _boxes(places, [chain[0].table[:, BOX] for chain in chains], channels, layout)
    records = [_cut_records(chain, boxes, positions, channels, layout) for chain in chains]
    for chosen, starts, size in layout.goes():
        scratch = torch.empty(size, dtype=torch.uint8, device=photos.data.device)
        tables = [_moved(boxes[chosen], starts, (_PLANES, _PIXELS))]
        for view_records in records:
            for record in view_records:
                is_last = record is view_records[-1]
                tables.append(_moved(record[chosen], starts, (_FROM, _WEIGHTS) if is_last else (_FROM, _WEIGHTS, _TO)))
        sent = iter(upload_array(np.concatenate(tables, None), scratch.device).split([table.size for table in tables]))
        _decode(module, photos, next(sent), tables[0], channels, scratch)
        for chain, view in zip(chains, views, strict=True):
            for cut in chain:
                out = view.out if cut is chain[-1] else scratch
                _cut(module, cut._replace(table=cut.table[chosen]), next(sent), channels, scratch, out)


# The columns of the records that are places in the scratch memory.
_PLANES, _PIXELS = 5, 10
_FROM, _WEIGHTS, _TO = 0, 11, 12


class _Layout:
    """Each photo has its own stretch of the scratch memory, and places are at first counted from the start of that."""

    def __init__(self, count: int) -> None:
        self._sizes = np.zeros(count, np.int64)

    def take(self, sizes: Table) -> Table:
        places = self._sizes
        self._sizes = places + (sizes + 15) // 16 * 16
        return places

    def goes(self) -> Iterator[tuple[slice, Table, int]]:
        """Some photos at a time: which, where the stretch of each starts, and the bytes of all."""
        ends = np.cumsum(self._sizes)
        starts, first = ends - self._sizes, 0
        while first < len(ends):
            end = max(int(ends.searchsorted(starts[first] + _MOST_SCRATCH, side="right")), first + 1)
            yield slice(first, end), starts[first:end] - starts[first], int(ends[end - 1] - starts[first])
            first = end


def _moved(records: Table, starts: Table, columns: Sequence[int]) -> Table:
    for column in columns:
        records[:, column] += starts
    return records


def _tightened(table: Table) -> Table:
    """Along an axis that is not resized, the box need not be larger than what the window shows of it."""
    table = table.copy()
    box, resized, window = table[:, BOX], table[:, RESIZED], table[:, WINDOW]
    sides = box[:, 2:]
    is_kept = sides == resized
    first = np.clip(window[:, :2], 0, sides - 1) * is_kept
    lengths = np.clip(window[:, :2] + window[:, 2:], first + 1, sides) - first
    box[:, :2] += first
    window[:, :2] -= first
    np.copyto(sides, lengths, where=is_kept)
    np.copyto(resized, lengths, where=is_kept)
    return table


def _boxes(places: Table, each_view: Sequence[Table], channels: int, layout: _Layout) -> Table:
    """Round the boxes of all views. Upsampling the chroma looks one pixel further."""
    starts = np.minimum.reduce([box[:, :2] for box in each_view])
    ends = np.maximum.reduce([box[:, :2] + box[:, 2:] for box in each_view])
    sides = ends - starts
    plane_starts = np.maximum(starts - 1, 0) // _MCU * _MCU
    plane_sides = (ends // _MCU + 1) * _MCU - plane_starts
    planes = layout.take(channels * plane_sides[:, 0] * plane_sides[:, 1])
    pixels = layout.take(channels * sides[:, 0] * sides[:, 1])
    return np.column_stack([places, starts, sides, planes, plane_starts, plane_sides, pixels])


def _cut_records(
    chain: Sequence[PhotoCut], boxes: Table, positions: Table, channels: int, layout: _Layout
) -> list[Table]:
    corner, size, pixels = boxes[:, 1:3], boxes[:, 3:5], boxes[:, _PIXELS]  # of what the next cut reads
    records = []
    for cut in chain:
        box, final = cut.table[:, BOX], cut.table[:, FINAL]
        top, left = (box[:, :2] - corner).T
        source = pixels + top * size[:, 1] + left, size[:, 0] * size[:, 1], size[:, 1]
        words = (1 + _taps(cut)) * final
        weights = layout.take(4 * (words[:, 0] + words[:, 1]))
        values = channels * final[:, 0] * final[:, 1]
        pixels = positions * values if cut is chain[-1] else layout.take(values)
        records.append(
            np.column_stack([*source, box[:, 2:], cut.table[:, RESIZED], cut.table[:, WINDOW], weights, pixels])
        )
        corner, size = np.zeros_like(corner), final
    return records


def _taps(cut: PhotoCut) -> Table:
    """At most, down and across, as `filter_for` in resize.cuh counts them."""
    sides, counts = cut.table[:, BOX][:, 2:], cut.table[:, RESIZED]
    width = {"bilinear": 2, "bicubic": 4}.get(cut.mode, 1)
    return np.maximum(-(-width * sides // counts) * (cut.antialias and width > 1), width)


def _parts(work: Table, for_a_block: int) -> int:
    return min(-(-int(work.max()) // for_a_block), _MOST_PARTS)


def _decode(module: Module, photos: Photos, sent: Tensor, boxes: Table, channels: int, scratch: Tensor) -> None:
    pixels = boxes[:, 3] * boxes[:, 4]
    parts = _parts(pixels, THREADS * _MCU * _MCU)
    arguments = photos.data, photos.headers, photos.marks, sent, scratch, parts
    module.launch("decode", len(boxes) * parts, DECODING_SHARED_BYTES, *arguments)
    parts = _parts(pixels, 32 * THREADS)
    module.launch("colour", len(boxes) * parts, 0, photos.headers, sent, channels, scratch, parts)


def _cut(module: Module, cut: PhotoCut, sent: Tensor, channels: int, scratch: Tensor, out: Tensor) -> None:
    count, final = len(cut.table), cut.table[:, FINAL]
    settings = FILTERS.index(cut.mode), Flag.LEVELS | Flag.ANTIALIAS * cut.antialias
    fill = int.from_bytes(bytes(map(int, (cut.field.values(torch.uint8) * 3)[:3])), "little")
    parts = _parts(final[:, 0] * final[:, 1], 4 * THREADS * PIXEL_ROWS)
    module.launch("weigh_cuts", count, SHARED_BYTES, sent, scratch, *settings)
    module.launch("cut", count * parts, 0, sent, scratch, out, channels, *settings, fill, parts)
