"""Crops and resizes are plain data here, so that they can be drawn for samples that differ in size.

A crop has, for each sample, a box, the size that it is resized to, and a window of that, which may reach outside.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Generator, Tensor

from shrinkpack.augment.batch_spec import BatchSpec, Colour, FieldSpec, Fill
from shrinkpack.augment.draws import up_to
from shrinkpack.boxes import Boxes, Floats, cropping, scaling
from shrinkpack.fields import Size

Table = NDArray[np.integer[Any]]

# The columns of a crop's table. The box and the window are each a top, a left, a height and a width.
BOX, RESIZED, WINDOW, FINAL = slice(0, 4), slice(4, 6), slice(6, 10), slice(8, 10)
ANY_SIZES = [(15_000, 18_000), (18_000, 15_000), (9_001, 9_001)]  # What gives these one size gives it to all.
_MOST_RESIZED = 1 << 23  # No more pixels of a sample are made only to be cropped.


class CropRange(NamedTuple):
    """Say where the window of a crop can lie. If that is inside the image, only its pixels need be read."""

    size: Size
    first: tuple[int, int]  # This is the least (top, left), and `last` the greatest.
    last: tuple[int, int]

    def draw(self, count: int, generator: Generator) -> Tensor:
        """Return each sample's (top, left), as int64 on the CPU."""
        ends = zip(self.first, self.last, strict=True)
        return torch.stack([up_to(count, last - first, generator) + first for first, last in ends], 1)


class ResizedCrop(NamedTuple):
    table: Table  # It has a row for each sample.
    fields: Mapping[str, FieldSpec]
    modes: NDArray[np.str_]  # Each sample has its own interpolation.
    antialias: bool = True

    def only(self, samples: Table | slice) -> "ResizedCrop":
        return self._replace(table=self.table[samples], modes=self.modes[samples])

    @property
    def resizes(self) -> bool:
        return not np.array_equal(self.table[:, BOX][:, 2:], self.table[:, RESIZED])


class CropChain:
    """Collect the crops of some samples, to which each transform adds its own.

    `sizes` are N x 2, as the crops leave them, and the boxes of `batch` follow.
    """

    def __init__(self, sizes: Table, batch: BatchSpec) -> None:
        self.sizes: Table = sizes.astype(np.int64, order="F")
        self.batch = batch
        self._crops: list[ResizedCrop] = []
        self._has_window = True  # The last crop already shows a window.

    @property
    def crops(self) -> list[ResizedCrop]:
        return self._crops or [self._whole(0)]

    def for_each(self, function: Callable[[Size], Sequence[int]]) -> Table:
        """Return a row for each sample, worked out once for each distinct size."""
        distinct, which = np.unique(self.sizes[:, 0] << 32 | self.sizes[:, 1], return_inverse=True)
        return np.array([function(divmod(size, 1 << 32)) for size in distinct.tolist()])[which]

    def resize(
        self,
        sizes: ArrayLike,
        modes: ArrayLike,
        antialias: bool,
        boxes: Table | None = None,
        *,
        for_masks: str = "nearest-exact",
    ) -> None:
        crop = self._whole(0)._replace(modes=np.broadcast_to(modes, len(self.sizes)), antialias=antialias)
        crop = crop._replace(fields={name: field._replace(nearest=for_masks) for name, field in crop.fields.items()})
        if boxes is not None:
            crop.table[:, BOX] = boxes
        crop.table[:, RESIZED] = crop.table[:, FINAL] = np.maximum(sizes, 1)
        self._move(lambda: cropping(crop.table[:, BOX], crop.table[:, RESIZED]), crop.table[:, RESIZED])
        self._add(crop, has_window=False)

    def crop(self, corners: ArrayLike, sizes: ArrayLike, fill: Colour | Fill = 0) -> None:
        crop = self._whole(fill)
        window = crop.table[:, WINDOW].copy(order="F")
        window[:, :2], window[:, 2:] = corners, sizes
        self._add_window(window, crop)

    @contextmanager
    def of_samples(self, chosen: Table) -> Iterator["CropChain"]:
        """Yield a chain of these samples alone, and then add its crops, in which the other samples stay whole."""
        boxes, before = self.batch.boxes, self.batch
        own = CropChain(self.sizes[chosen], replace(before, boxes=None if boxes is None else boxes.of_samples(chosen)))
        yield own
        self.batch = replace(before, boxes=None)
        for crop in own._crops:
            table = self._whole(0).table
            table[chosen] = crop.table
            if crop.resizes or not np.array_equal(table[:, RESIZED], self.sizes):
                modes = np.full(len(table), crop.modes[0], crop.modes.dtype)
                modes[chosen] = crop.modes
                self.resize(table[:, RESIZED], modes, crop.antialias, table[:, BOX])
            self._add_window(table[:, WINDOW].copy(order="F"), self._whole(0)._replace(fields=crop.fields))
        if boxes is not None and own.batch.boxes is not None:
            samples = np.arange(len(boxes))
            samples[chosen] = len(boxes) + np.arange(len(chosen))
            self.batch = replace(before, boxes=Boxes.end_to_end([boxes, own.batch.boxes]).of_samples(samples))

    def _add_window(self, window: Table, crop: ResizedCrop) -> None:
        """Show a window of each sample. `crop` leaves the samples whole, and has the fill."""
        self._move(lambda: scaling(1, -window[:, :2]), window[:, 2:])
        is_inside = (window[:, :2] >= 0).all() and (window[:, :2] + window[:, 2:] <= self.sizes).all()
        if not self._has_window:
            resize = self._crops.pop()
            fields = {name: field._replace(nearest=resize.fields[name].nearest) for name, field in crop.fields.items()}
            crop = resize._replace(fields=fields)
        elif self._crops and is_inside:
            crop = self._crops.pop()
            window[:, :2] += crop.table[:, WINDOW][:, :2]
        crop.table[:, WINDOW] = window
        self._add(crop if self._has_window else crop._replace(table=_narrowed(crop.table)), has_window=True)

    def _move(self, matrices: Callable[[], Floats], sizes: Table) -> None:
        if self.batch.boxes is not None:
            self.batch = replace(self.batch, boxes=self.batch.boxes.moved(matrices()).clipped(sizes))

    def _add(self, crop: ResizedCrop, *, has_window: bool) -> None:
        self._crops.append(crop)
        self._has_window = has_window
        self.sizes = crop.table[:, FINAL].copy(order="F")

    def _whole(self, fill: Colour | Fill) -> ResizedCrop:
        sizes = self.sizes
        fields = {name: FieldSpec.of(self.batch, name, fill) for name in self.batch.aligned}
        table = np.zeros((len(sizes), 10), np.int64, order="F")  # In this order its columns are quick to work with.
        table[:, BOX][:, 2:] = table[:, RESIZED] = table[:, FINAL] = sizes
        return ResizedCrop(table, fields, np.broadcast_to("bilinear", len(sizes)))


def _narrowed(table: Table) -> Table:
    """A very thin image is enlarged far beyond its window. Then only the part round the window is resized."""
    for row in (table[at] for at in np.flatnonzero(table[:, RESIZED].prod(1) > _MOST_RESIZED)):
        box, resized, window = row[BOX], row[RESIZED], row[WINDOW]
        for axis in (axis for axis in (0, 1) if resized[axis] > box[2 + axis]):
            side, scale = box[2 + axis], resized[axis] / box[2 + axis]
            start, stop = window[axis] // scale - 3, (window[axis] + window[2 + axis]) // scale + 4
            # Each end goes where a source pixel's edge falls most nearly on a resized one's.
            reach = np.arange(max(min(_MOST_RESIZED // resized[1 - axis] // scale // 8, 64), 1))
            ends = np.clip([start - reach, stop + reach], [[0], [1]], [[side - 1], [side]])
            first, last = ends[[0, 1], np.abs(ends * scale - np.round(ends * scale)).argmin(1)]
            box[axis] += int(first)
            box[2 + axis] = last - first
            window[axis] -= round(first * scale)
            resized[axis] = round(last * scale) - round(first * scale)
    return table
