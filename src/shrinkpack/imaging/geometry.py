"""Which part of an image goes where. Images and their masks share this, so they stay aligned."""

from typing import NamedTuple

import numpy as np

from shrinkpack.imaging.raster import Array
from shrinkpack.imaging.spec import PixelSpec

Box = tuple[float, float, float, float]  # left, top, right, bottom


class Placement(NamedTuple):
    """The `box` of the source is resized to `height` x `width`. Padding may then bring it to the full size."""

    box: Box
    height: int
    width: int

    @property
    def steps(self) -> tuple[float, float]:
        """Source pixels to one output pixel, across and down."""
        left, top, right, bottom = self.box
        return (right - left) / self.width, (bottom - top) / self.height


def place(height: int, width: int, spec: PixelSpec) -> Placement:
    """Fit an image to `spec.size`. Cropping is as in Pillow's ImageOps.fit, and padding as in ImageOps.pad."""
    out_height, out_width = spec.size or (height, width)
    box: Box = (0, 0, width, height)
    wider = width * out_height - out_width * height  # than the target: positive, zero or negative
    if spec.fit == "crop" and wider > 0:
        margin = (width - out_width / out_height * height) / 2
        box = (margin, 0, width - margin, height)
    elif spec.fit == "crop" and wider < 0:
        margin = (height - width / (out_width / out_height)) / 2
        box = (0, margin, width, height - margin)
    elif spec.fit == "pad" and wider > 0:
        out_height = max(1, round(height / width * out_width))
    elif spec.fit == "pad" and wider < 0:
        out_width = max(1, round(width / height * out_height))
    return Placement(box, out_height, out_width)


def pad(values: Array, size: tuple[int, int], fill: Array | int) -> Array:
    """Centre values whose first axes are H x W on a canvas of `size`."""
    height, width = values.shape[:2]
    canvas = np.full((*size, *values.shape[2:]), fill, values.dtype)
    top, left = round((size[0] - height) / 2), round((size[1] - width) / 2)
    canvas[top : top + height, left : left + width] = values
    return canvas
