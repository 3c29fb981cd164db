"""Boxes are filtered by Albumentations' rules here, and repeated wherever a border mirrors the image."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from torch import Generator

from shrinkpack.augment.batch_spec import BatchSpec, Params
from shrinkpack.augment.crops import CropChain
from shrinkpack.augment.ops.detection import OnBoxes
from shrinkpack.boxes import Boxes, Floats, scaling
from shrinkpack.errors import UsageError
from shrinkpack.fields import Size

MIRRORS = ("reflect", "symmetric")

_SLACK = 1e-6  # Rounding may leave a box this far below a limit that it meets.
_MOST_MIRRORS = 16  # Boxes are repeated at most this many times towards each side.


@dataclass(eq=False, repr=False)
class FilterBoxes(OnBoxes):
    """Drop the boxes that are too small or too thin. Visibility is the share that the latest step has left."""

    min_area: float = 0.0
    min_visibility: float = 0.0
    min_width: float = 0.0
    min_height: float = 0.0
    max_accept_ratio: float | None = None

    def follow(self, boxes: Boxes, params: Params, batch: BatchSpec) -> Boxes:
        sides = boxes.sides
        is_kept = (sides + _SLACK >= (self.min_width, self.min_height)).all(1)
        is_kept &= (sides.prod(1) + _SLACK >= self.min_area) & (boxes.last_share + _SLACK >= self.min_visibility)
        if self.max_accept_ratio:
            is_kept &= sides.max(1) <= sides.min(1) * self.max_accept_ratio
        return boxes.only(is_kept)


@dataclass(eq=False, repr=False)
class FormatBoxes(OnBoxes):
    """Have the batches give their boxes in one of Albumentations' formats, of which two need each sample's size."""

    format: str

    def follow(self, boxes: Boxes, params: Params, batch: BatchSpec) -> Boxes:
        return replace(boxes.clipped(batch.size), format=self.format)

    def draw_crops(self, chain: CropChain, generator: Generator) -> None:
        if chain.batch.boxes is not None:
            chain.batch = replace(
                chain.batch, boxes=replace(chain.batch.boxes.clipped(chain.sizes), format=self.format)
            )


@dataclass(eq=False, repr=False)
class KeepOutsideKeypoints(OnBoxes):
    """Have the later steps keep the keypoints that leave the image."""

    def follow(self, boxes: Boxes, params: Params, batch: BatchSpec) -> Boxes:
        return replace(boxes, keeps_outside=True)


@dataclass(eq=False, repr=False)
class FormatKeypoints(OnBoxes):
    """Have the batches give their keypoints in one of Albumentations' formats."""

    format: str

    def follow(self, boxes: Boxes, params: Params, batch: BatchSpec) -> Boxes:
        if self.format != "yx" and boxes.keypoints.shape[1]:
            raise UsageError(
                f"KeypointParams(format={self.format!r}) needs an angle, a scale or a depth, and a pack's keypoints "
                "have only x, y and visibility. Use 'xy' or 'yx', which are followed by the visibility."
            )
        return replace(boxes, keypoint_format=self.format)


def with_mirror_images(boxes: Boxes, matrices: Floats, size: Size, frame: Size) -> Boxes:
    """Add the boxes of each mirror image that the matrices may bring into a frame of that size."""
    matrices = np.broadcast_to(matrices, (len(boxes), 3, 3))
    corners = np.array([[0, frame[1], 0, frame[1]], [0, 0, frame[0], frame[0]], [1, 1, 1, 1]])
    sources = (np.linalg.inv(matrices) @ corners)[:, 1::-1] / np.array(size)[:, None]  # These count in whole images.
    first, last = (np.floor(ends).clip(-_MOST_MIRRORS, _MOST_MIRRORS) for ends in (sources.min(2), sources.max(2)))
    copies = []
    for tile in product(*(range(int(low), int(high) + 1) for low, high in zip(first.min(0), last.max(0), strict=True))):
        if any(tile):
            is_shown = ((first <= tile) & (tile <= last)).all(1)
            is_odd = np.array(tile) % 2
            copies.append(boxes.only(is_shown[boxes.owners]).moved(scaling(1 - 2 * is_odd, (tile + is_odd) * size)))
    return boxes.joined(*copies)
