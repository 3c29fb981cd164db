"""A decoder hands over the pixels as stored, with the EXIF orientation that turns them upright."""

import struct
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from shrinkpack.imaging.spec import Header, Notes, PixelSpec

Array = NDArray[Any]
Scale = tuple[int, int]  # how many times smaller than the file's own size a decoder has made an image: across, down
FULL_SIZE = (1, 1)

# The modes of an array, as Pillow names them. The length of such a name is the number of bands.
PILLOW_MODES = {"gray": "L", "gray+alpha": "LA", "RGB": "RGB", "RGBA": "RGBA", "CMYK": "CMYK"}
MODE_OF_BANDS = {1: "gray", 2: "gray+alpha", 3: "RGB", 4: "RGBA"}
ALPHA_MODES = ("gray+alpha", "RGBA")

_MODE_NAMES = {name: mode for mode, name in PILLOW_MODES.items()}
_WIDE_PILLOW_MODES = ("I", "F", "I;16", "I;16L", "I;16B", "I;16N")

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


class Raster(NamedTuple):
    """A raster is an 8-bit Pillow image of any mode, or an H x W x C array whose first bands are as `mode` says."""

    pixels: Image.Image | Array
    mode: str = ""  # of an array: a key of PILLOW_MODES
    maximum: int | None = None  # the value of white, where the file states one below what the dtype can hold
    orientation: int = 1  # the EXIF orientation that is still to be applied
    scale: Scale = FULL_SIZE
    notes: Notes | None = None  # set by a decoder that has applied the options for values and colour itself

    @property
    def upright_size(self) -> tuple[int, int]:
        """Return the height and width once the orientation is applied."""
        height, width = self.pixels.size[::-1] if isinstance(self.pixels, Image.Image) else self.pixels.shape[:2]
        return (width, height) if self.orientation > 4 else (height, width)


class Opened(NamedTuple):
    """This is a file whose header has been read.

    `read(spec)` decodes it, and may apply a part of the spec to save time.
    """

    header: Header
    read: Callable[[PixelSpec], Raster]


@lru_cache(64)
def make_header(
    format: str, height: int, width: int, mode: str, bits: int, *, frames: int = 1, orientation: int = 1, bands: int = 0
) -> Header:
    """Return a header, given the size as stored."""
    if orientation > 4:
        height, width = width, height
    bands = bands or len(PILLOW_MODES.get(mode, "P"))
    return Header(format, height, width, mode, bits, mode.startswith("gray"), bands, frames, orientation)


def describe_pillow(image: Image.Image) -> tuple[str, int]:
    """Return the mode and the bits of a value, as a header gives them."""
    if image.mode == "1":
        return "gray", 1
    if image.mode in _WIDE_PILLOW_MODES:
        return "gray", 16 if "16" in image.mode else 32
    if image.mode in ("P", "PA"):
        return "palette", 8
    return _MODE_NAMES.get(image.mode.upper(), "RGB"), 8


def from_pillow(image: Image.Image, orientation: int = 1) -> Raster:
    """Return an image as a raster, which is an array if it has more than 8 bits.

    Pillow clips such images when it converts them, and garbles big-endian ones when it resizes.
    """
    if image.mode not in _WIDE_PILLOW_MODES:
        return Raster(image, orientation=orientation)
    values = np.asarray(image)[:, :, None]
    if "transparency" in image.info and values.dtype.kind == "u":
        return Raster(key_to_alpha(values, image.info["transparency"]), "gray+alpha", orientation=orientation)
    return Raster(values, "gray", orientation=orientation)


def key_to_alpha(values: Array, key: int | tuple[int, ...]) -> Array:
    """Add an alpha band that hides every pixel equal to `key`."""
    shown = (values != np.asarray(key)).any(axis=2, keepdims=True)
    return np.concatenate([values, shown.astype(values.dtype) * np.iinfo(values.dtype).max], axis=2)


def plain_pillow(image: Image.Image) -> Image.Image:
    """Return the image in one of PILLOW_MODES, with any palette looked up and any transparent colour as alpha."""
    if image.mode in _MODE_NAMES and "transparency" not in image.info:
        return image
    gray = image.mode in ("1", "L", "LA", "La")
    if image.has_transparency_data:
        return image.convert("LA" if gray else "RGBA")
    return image.convert("L" if gray else "RGB")


def image_to_array(image: Image.Image) -> Array:
    """Return an 8-bit or F image as read-only H x W x C. On a small one this takes half the time of `np.asarray`."""
    width, height = image.size
    return np.frombuffer(image.tobytes(), np.float32 if image.mode == "F" else np.uint8).reshape(height, width, -1)


def array_to_image(values: Array, mode: str) -> Image.Image:
    """Return an H x W x C array as an image of this Pillow mode. Most modes then share the array's memory."""
    buffer: Any = np.ascontiguousarray(values)
    return Image.frombuffer(mode, (values.shape[1], values.shape[0]), buffer, "raw", mode, 0, 1)


def planes_to_image(planes: Array) -> Image.Image:
    """Return C x H x W uint8 values as a gray or an RGB image."""
    return array_to_image(planes.transpose(1, 2, 0), "L" if len(planes) == 1 else "RGB")


def as_array(raster: Raster) -> tuple[Array, str]:
    """Return the pixels as H x W x C in the machine's byte order, and their mode."""
    if isinstance(raster.pixels, Image.Image):
        image = plain_pillow(raster.pixels)
        return image_to_array(image), _MODE_NAMES[image.mode]
    return raster.pixels.astype(raster.pixels.dtype.newbyteorder("="), copy=False), raster.mode


def valid_orientation(value: object) -> int:
    return value if isinstance(value, int) and value in _TRANSPOSES else 1


def read_orientation(exif: bytes) -> int:
    """Return the orientation in an EXIF block. A broken block counts as upright, so that the pixels are not lost."""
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
