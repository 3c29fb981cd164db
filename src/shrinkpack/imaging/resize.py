"""An image is resized by a cheap box reduction, and then by the chosen filter.

Images and their masks share the geometry, so they stay aligned.
"""

from math import isqrt
from typing import NamedTuple

import numpy as np
from PIL import Image

from shrinkpack.errors import WithRemedy
from shrinkpack.imaging.errors import ImageError
from shrinkpack.imaging.raster import FULL_SIZE, Array, Scale, array_to_image, image_to_array
from shrinkpack.imaging.resize_kernel import resize_by_kernel
from shrinkpack.imaging.spec import FILTERS, PixelSpec
from shrinkpack.imaging.values import cast

Box = tuple[float, float, float, float]  # left, top, right, bottom

# A reduction leaves at least this many pixels to each output pixel, so that the filter still has a shape to apply.
_GAP = 3
_LARGEST_BOX = 2**15  # pixels. Pillow divides by a 24-bit reciprocal, which darkens the means of larger boxes

_RESAMPLING = {name: Image.Resampling[name.upper()] for name in FILTERS}


class Geometry(NamedTuple):
    """The `box` of the source is resized to `height` x `width`. Padding may then bring it to the full size."""

    box: Box
    height: int
    width: int

    @property
    def steps(self) -> tuple[float, float]:
        """Return how many source pixels make one output pixel, across and down."""
        left, top, right, bottom = self.box
        return (right - left) / self.width, (bottom - top) / self.height


def fit_geometry(height: int, width: int, spec: PixelSpec) -> Geometry:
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
    return Geometry(box, out_height, out_width)


def pad(values: Array, size: tuple[int, int], fill: Array | int) -> Array:
    """Centre values whose first axes are H x W in an array of `size`."""
    height, width = values.shape[:2]
    padded = np.full((*size, *values.shape[2:]), fill, values.dtype)
    top, left = _centred(height, width, size)
    padded[top : top + height, left : left + width] = values
    return padded


def _centred(height: int, width: int, size: tuple[int, int]) -> tuple[int, int]:
    return round((size[0] - height) / 2), round((size[1] - width) / 2)


def shown_window(height: int, width: int, spec: PixelSpec) -> tuple[Box, tuple[int, int]]:
    """Return the (top, left, height, width) that the result shows of a source, padding included, and its size."""
    spec = spec.for_image(height, width)
    geometry = fit_geometry(height, width, spec)
    size = spec.size or (height, width)
    left, top, _, _ = geometry.box
    across, down = geometry.steps
    rows, columns = _centred(geometry.height, geometry.width, size)
    return (top - rows * down, left - columns * across, size[0] * down, size[1] * across), size


def most_reduction(step: float, spec: PixelSpec) -> int:
    """Return how far a side may be box-reduced, with `step` source pixels to an output pixel.

    The box and nearest filters have hard edges, which a reduction would move.
    """
    return 1 if spec.exact or spec.filter in ("box", "nearest") else max(1, int(step / _GAP))


def box_factors(height: int, width: int, geometry: Geometry, spec: PixelSpec) -> Scale:
    """Return the width and height of the boxes by which an image of this size is first reduced."""
    step_x, step_y = geometry.steps
    across, down = _factor(width, most_reduction(step_x, spec)), _factor(height, most_reduction(step_y, spec))
    if across * down > _LARGEST_BOX:
        side = isqrt(_LARGEST_BOX)
        return _factor(width, min(across, side)), _factor(height, min(down, side))
    return across, down


def resize_image(
    image: Image.Image, geometry: Geometry, spec: PixelSpec, extent: tuple[int, int], scale: Scale
) -> Array:
    """Resize an L, RGB or F image to H x W x C values.

    The image shows a source of `extent` (width, height), which a decoder has made `scale` times smaller.
    """
    resampling = _RESAMPLING[spec.filter]
    step_x, step_y = geometry.steps
    across, down = scale
    if scale == FULL_SIZE:  # what a decoder has reduced is small already, and a second reduction would cost accuracy
        across, down = box_factors(image.height, image.width, geometry, spec)
        if across * down > 1:
            image = image.reduce((across, down))
    if extent[0] % across:
        image = _mend_edge(image, 0, extent[0] / across, step_x / across, resampling)
    if extent[1] % down:
        image = _mend_edge(image, 1, extent[1] / down, step_y / down, resampling)
    left, top, right, bottom = geometry.box
    box = (left / across, top / down, right / across, bottom / down)
    if box == (0, 0, *image.size):
        values = resize_by_kernel(image, geometry.height, geometry.width, spec.filter)
        if values is not None:
            return values
    return image_to_array(image.resize((geometry.width, geometry.height), resampling, box))


def resize_array(values: Array, geometry: Geometry, spec: PixelSpec, extent: tuple[int, int], scale: Scale) -> Array:
    """Resize H x W x C values of any type, band by band."""
    if spec.filter == "nearest":
        return pick_nearest(values, geometry)
    if values.dtype.kind not in "biuf":
        raise ImageError(WithRemedy(f"{values.dtype} values cannot be blended. Pass --filter nearest"), "unsupported")
    mode, working = ("L", np.uint8) if values.dtype == np.uint8 else ("F", np.float32)
    bands = (array_to_image(values[..., band].astype(working), mode) for band in range(values.shape[2]))
    small = np.dstack([resize_image(band, geometry, spec, extent, scale) for band in bands])
    return small if small.dtype == values.dtype else cast(small, values.dtype)


def pick_nearest(values: Array, geometry: Geometry) -> Array:
    """Resize the first two axes by nearest neighbour. That only copies, so it is exact for every type."""
    left, top, right, bottom = geometry.box
    rows = _nearest_indices(values.shape[0], top, bottom, geometry.height)
    columns = _nearest_indices(values.shape[1], left, right, geometry.width)
    return values[rows][:, columns]


def _nearest_indices(length: int, start: float, stop: float, count: int) -> Array:
    """Have Pillow resize the positions themselves, so that ties fall just as they do for an image."""
    positions = array_to_image(np.arange(length, dtype=np.int32)[None], "I")
    return np.asarray(positions.resize((count, 1), Image.Resampling.NEAREST, (start, 0, stop, 1)))[0]


def _factor(side: int, most: int) -> int:
    """Return a factor near the largest allowed, and if possible one that divides the side and leaves no edge."""
    return next((factor for factor in range(most, most * 2 // 3, -1) if side % factor == 0), most)


def _mend_edge(image: Image.Image, axis: int, length: float, step: float, resampling: Image.Resampling) -> Image.Image:
    """Make up for a last column (axis 0) or row (axis 1) that stands for only a part of a box.

    The filter gives it a whole box's weight, so a thin border would be smeared over the output's edge. Blending it
    towards the value that the filter finds there anyway cancels the weight that it should not have.
    """
    width, height = image.size
    cell: Box
    if axis == 0:
        last = (width - 1, 0, width, height)
        cell = (max(0, length - step), 0, length, height)
        size = (1, height)
    else:
        last = (0, height - 1, width, height)
        cell = (0, max(0, length - step), width, length)
        size = (width, 1)
    around = image.resize(size, resampling, cell)
    share = length % 1
    edge = image.resize(size, Image.Resampling.NEAREST, last)  # a crop, but one that Pillow's size limit does not see
    if image.mode == "F":
        blend = array_to_image(np.asarray(around) * (1 - share) + np.asarray(edge) * share, "F")
    else:
        blend = Image.composite(edge, around, Image.new("L", size, round(255 * share)))
    image.paste(blend, last)
    return image
