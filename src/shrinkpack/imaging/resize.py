"""Antialiased resizing: a cheap box reduction does most of the way, and the chosen filter does the rest."""

import numpy as np
from PIL import Image

from shrinkpack.imaging.failure import ImageError
from shrinkpack.imaging.geometry import Box, Placement
from shrinkpack.imaging.raster import FULL_SIZE, Array, Scale, array_to_image, image_to_array
from shrinkpack.imaging.spec import FILTERS, PixelSpec
from shrinkpack.imaging.values import cast

# A reduction leaves at least this many pixels to each output pixel, so that the filter still has a shape to apply.
_GAP = 3

_RESAMPLING = {name: Image.Resampling[name.upper()] for name in FILTERS}


def most_reduction(step: float, spec: PixelSpec) -> int:
    """How far a side may be box-reduced, with `step` source pixels to an output pixel.

    The box and nearest filters have hard edges, which a reduction would move.
    """
    return 1 if spec.exact or spec.filter in ("box", "nearest") else max(1, int(step / _GAP))


def box_factors(height: int, width: int, placement: Placement, spec: PixelSpec) -> Scale:
    """The width and height of the boxes that an image of this size is first reduced by."""
    step_x, step_y = placement.steps
    return _factor(width, most_reduction(step_x, spec)), _factor(height, most_reduction(step_y, spec))


def resize_image(
    image: Image.Image, placement: Placement, spec: PixelSpec, extent: tuple[int, int], scale: Scale
) -> Image.Image:
    """Resize an L, RGB or F image. It shows a source of `extent` (width, height), made `scale` times smaller."""
    resampling = _RESAMPLING[spec.filter]
    step_x, step_y = placement.steps
    across, down = scale
    if scale == FULL_SIZE:  # what a decoder has reduced is small already, and a second reduction would cost accuracy
        across, down = box_factors(image.height, image.width, placement, spec)
        if across * down > 1:
            image = image.reduce((across, down))
    if extent[0] % across:
        image = _mend_edge(image, 0, extent[0] / across, step_x / across, resampling)
    if extent[1] % down:
        image = _mend_edge(image, 1, extent[1] / down, step_y / down, resampling)
    left, top, right, bottom = placement.box
    box = (left / across, top / down, right / across, bottom / down)
    return image.resize((placement.width, placement.height), resampling, box)


def resize_array(values: Array, placement: Placement, spec: PixelSpec, extent: tuple[int, int], scale: Scale) -> Array:
    """Resize H x W x C values of any type, band by band."""
    if spec.filter == "nearest":
        return pick_nearest(values, placement)
    if values.dtype.kind not in "biuf":
        raise ImageError(f"{values.dtype} values cannot be blended. Pass --filter nearest", "unsupported")
    mode, working = ("L", np.uint8) if values.dtype == np.uint8 else ("F", np.float32)
    bands = (array_to_image(values[..., band].astype(working), mode) for band in range(values.shape[2]))
    small = np.dstack([image_to_array(resize_image(band, placement, spec, extent, scale)) for band in bands])
    return small if small.dtype == values.dtype else cast(small, values.dtype)


def pick_nearest(values: Array, placement: Placement) -> Array:
    """Nearest-neighbour resizing of the first two axes. It only copies, so it is exact for every type."""
    left, top, right, bottom = placement.box
    rows = _nearest_indices(values.shape[0], top, bottom, placement.height)
    columns = _nearest_indices(values.shape[1], left, right, placement.width)
    return values[rows][:, columns]


def _nearest_indices(length: int, start: float, stop: float, count: int) -> Array:
    """Pillow resizes the positions themselves, so that ties fall just as they do for an image."""
    positions = array_to_image(np.arange(length, dtype=np.int32)[None], "I")
    return np.asarray(positions.resize((count, 1), Image.Resampling.NEAREST, (start, 0, stop, 1)))[0]


def _factor(side: int, most: int) -> int:
    """The factor to reduce a side by: near the largest allowed, and for choice one that leaves no edge to mend."""
    return next((factor for factor in range(most, most * 2 // 3, -1) if side % factor == 0), most)


def _mend_edge(image: Image.Image, axis: int, length: float, step: float, resampling: Image.Resampling) -> Image.Image:
    """Make up for a last column (axis 0) or row (axis 1) that stands for only a part of a box.

    The filter gives it a whole box's weight, so a thin border would be smeared over the output's edge. Blending it
    towards the value that the filter finds there anyway cancels the weight that it should not have.
    """
    width, height = image.size
    cell: Box
    if axis == 0:
        last, cell, size = (width - 1, 0, width, height), (max(0, length - step), 0, length, height), (1, height)
    else:
        last, cell, size = (0, height - 1, width, height), (0, max(0, length - step), width, length), (width, 1)
    around, share = image.resize(size, resampling, cell), length % 1
    edge = image.resize(size, Image.Resampling.NEAREST, last)  # a crop, but one that Pillow's size limit does not see
    if image.mode == "F":
        blend = array_to_image(np.asarray(around) * (1 - share) + np.asarray(edge) * share, "F")
    else:
        blend = Image.composite(edge, around, Image.new("L", size, round(255 * share)))
    image.paste(blend, last)
    return image
