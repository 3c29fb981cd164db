"""EXIF orientation: finding it and applying it."""

import struct
from typing import TypeVar

from PIL import Image

from shrinkpack.imaging.raster import Array

Pixels = TypeVar("Pixels", bound=Image.Image | Array)

ORIENTATION_TAG = 274

_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def valid_orientation(value: object) -> int:
    return value if isinstance(value, int) and value in _TRANSPOSES else 1


def read_orientation(exif: bytes) -> int:
    """The orientation in an EXIF block. Broken metadata never costs the pixels: it counts as upright."""
    exif = exif.removeprefix(b"Exif\0\0")
    order = "<" if exif.startswith(b"II") else ">"
    try:
        (start,) = struct.unpack_from(order + "I", exif, 4)
        (count,) = struct.unpack_from(order + "H", exif, start)
        for entry in range(start + 2, start + 2 + 12 * count, 12):
            tag, kind = struct.unpack_from(order + "HH", exif, entry)
            if tag == ORIENTATION_TAG:
                return valid_orientation(struct.unpack_from(order + ("I" if kind == 4 else "H"), exif, entry + 8)[0])
    except struct.error:
        pass
    return 1


def upright(pixels: Pixels, orientation: int) -> Pixels:
    """Turn an image, or an array whose first axes are H x W, the right way up."""
    if orientation == 1:
        return pixels
    if isinstance(pixels, Image.Image):
        return pixels.transpose(_TRANSPOSES[orientation])  # type: ignore[return-value]
    turned = pixels.swapaxes(0, 1) if orientation > 4 else pixels
    down = -1 if orientation in (3, 4, 7, 8) else 1
    across = -1 if orientation in (2, 3, 6, 7) else 1
    return turned[::down, ::across]  # type: ignore[return-value]
