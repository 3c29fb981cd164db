"""These transforms warp by Albumentations' rules, with OpenCV's borders."""

from dataclasses import dataclass, replace
from math import pi

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Generator, Tensor

from shrinkpack.augment.batch_spec import BatchSpec, FieldSpec, Fill, Params
from shrinkpack.augment.draws import chance, uniform, up_to
from shrinkpack.augment.libraries.albumentations.boxes import MIRRORS, with_mirror_images
from shrinkpack.augment.ops.affine import resample, source_places
from shrinkpack.augment.ops.distortion import homography
from shrinkpack.augment.transform import Geometric
from shrinkpack.boxes import Boxes, Floats, undoing
from shrinkpack.fields import Size

Interval = tuple[float, float]
Intervals = tuple[Interval, Interval]  # The first is across, and the second down.

_MOST_INWARDS = 0.32  # A perspective moves a corner by less than this share of a side.


@dataclass(eq=False, repr=False, kw_only=True)
class BorderedWarp(Geometric):
    """Map each pixel to its source by a matrix, in pixels from the middle. `border` is one of the padding modes."""

    interpolation: str
    border: str
    fill: Fill

    def move(self, x: Tensor, params: Params, field: FieldSpec) -> Tensor:
        height, width = x.shape[-2:]
        columns, rows, *depth = (source_places(line, height, width) for line in params["matrix"].unbind(1))
        if depth:
            rows, columns = (places.div_(depth[0]).nan_to_num_(1e6, 1e6, -1e6) for places in (rows, columns))
        rows, columns = _fold(rows, height, self.border), _fold(columns, width, self.border)
        return resample(x, rows, columns, self.interpolation, field, fades=False)

    def matrices(self, params: Params, size: Size) -> Floats:
        return undoing(params["matrix"].numpy(), size)


def _fold(places: Tensor, side: int, border: str) -> Tensor:
    """Bring places, counted from the middle, to those within the sample that the border repeats there."""
    middle = (side - 1) / 2
    if border in MIRRORS:
        mirror = middle + 0.5 * (border == "symmetric")
        period = max(4 * mirror, 1)
        places = places.add_(mirror)
        places = places.sub_(places.mul(1 / period).round_().mul_(period)).abs_().sub_(mirror)
    return places if border == "constant" else places.clamp_(-middle, middle)


@dataclass(eq=False, repr=False, kw_only=True)
class AffineWarp(BorderedWarp):
    """Scale, turn anticlockwise, shear and shift each sample about its middle, in that order.

    `shift` is in whole pixels, or in shares of the sides with `is_shift_relative`. With `is_balanced`, a scale is as
    likely to be below 1 as above. With `are_boxes_round`, a box becomes the bounds of the ellipse within it.
    """

    degrees: Interval
    are_boxes_round: bool = False
    scale: Intervals = ((1, 1), (1, 1))
    keeps_ratio: bool = False
    is_balanced: bool = False
    shear: Intervals = ((0, 0), (0, 0))
    shift: Intervals = ((0, 0), (0, 0))
    is_shift_relative: bool = False

    def draw(self, count: int, batch: BatchSpec, generator: Generator) -> Params:
        scales = [self._scales(count, interval, generator) for interval in self.scale]
        angles = np.radians(_uniform(count, self.degrees, generator))
        cos, sin, one = np.cos(angles), np.sin(angles), np.ones(count)
        across, down = (-np.tan(np.radians(_uniform(count, interval, generator))) for interval in self.shear)
        linear = _matrices(one, across, down, one) @ _matrices(cos, sin, -sin, cos)
        linear *= np.stack([scales[0], scales[0 if self.keeps_ratio else 1]], 1)[:, None]
        (a, b), (c, d) = linear.transpose(1, 2, 0)
        determinants = a * d - b * c
        inverse = _matrices(d, -b, -c, a) / np.where(abs(determinants) < 1e-9, 1e-9, determinants)[:, None, None]
        shifts = [self._shifts(count, *each, generator) for each in zip(self.shift, batch.size[::-1], strict=True)]
        offsets = -inverse @ np.stack(shifts, 1)[:, :, None]
        return {"matrix": torch.from_numpy(np.concatenate([inverse, offsets], 2).astype(np.float32))}

    def _scales(self, count: int, interval: Interval, generator: Generator) -> NDArray[np.float64]:
        if not self.is_balanced:
            return _uniform(count, interval, generator)
        ends = [end for end, counts in zip(interval, (interval[0] < 1, interval[1] > 1), strict=True) if counts] or [1]
        chosen = np.where(chance(count, 0.5, generator).numpy(), ends[0], ends[-1])
        return 1 + (chosen - 1) * _uniform(count, (0, 1), generator)

    def _shifts(self, count: int, interval: Interval, side: int, generator: Generator) -> NDArray[np.float64]:
        if self.is_shift_relative:
            return np.trunc(_uniform(count, interval, generator) * side)
        first, last = map(int, interval)
        return first + up_to(count, last - first, generator).double().numpy()

    def follow(self, boxes: Boxes, params: Params, batch: BatchSpec) -> Boxes:
        matrices = self.matrices(params, batch.size)
        if self.border in MIRRORS:
            boxes = with_mirror_images(boxes, matrices, batch.size, batch.size)
        moved = boxes.moved(matrices)
        if self.are_boxes_round:
            middles = (moved.corners[:, :2] + moved.corners[:, 2:]) / 2
            radii = np.linalg.norm(matrices[boxes.owners, :2, :2] * boxes.sides[:, None], axis=2) / 2
            moved = replace(moved, corners=np.concatenate([middles - radii, middles + radii], 1))
        return moved.clipped(batch.size)


def _uniform(count: int, interval: Interval, generator: Generator) -> NDArray[np.float64]:
    """Draw in float64, so that an interval of one number gives exactly that."""
    return interval[0] + uniform(count, (0, 1), generator).double().numpy() * (interval[1] - interval[0])


def _matrices(*entries: NDArray[np.float64]) -> NDArray[np.float64]:
    """Make N x 2 x 2 matrices from their four entries, row by row."""
    return np.stack(entries, 1).reshape(-1, 2, 2)


@dataclass(eq=False, repr=False, kw_only=True)
class PerspectiveWarp(BorderedWarp):
    """Stretch four points to the corners. They lie inwards by normal amounts, whose spread is drawn from `scale`."""

    scale: Interval

    def draw(self, count: int, batch: BatchSpec, generator: Generator) -> Params:
        radii = np.sqrt(-2 * np.log(_uniform(8 * count, (1, 0), generator)))
        normal = (radii * np.cos(_uniform(8 * count, (0, 2 * pi), generator))).reshape(count, 4, 2)
        inwards = abs(normal * _uniform(count, self.scale, generator)[:, None, None]) % _MOST_INWARDS
        return {"matrix": self.matrix_for(inwards, batch.size)}

    @staticmethod
    def matrix_for(inwards: NDArray[np.float64], size: Size) -> Tensor:
        """Return the matrices for points that lie these shares of the sides inwards, clockwise from the top left."""
        sides, unit = np.array(size[::-1], float), np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
        points = abs(unit - inwards) * sides
        edges = np.linalg.norm(points - np.roll(points, -1, 1), axis=2)
        # Albumentations enlarges the result once more, by as much as the longest edges are shorter than the sides.
        longest = np.floor(np.maximum(edges[:, :2], edges[:, 2:])).clip(2)
        corners = unit * (sides * sides / longest)[:, None]
        return homography(*map(torch.from_numpy, (corners, points, sides - 1)))
