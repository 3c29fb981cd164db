"""Pillow reads BMP, GIF, WebP and AVIF in full, and a part of what other decoders are given."""

from functools import cache
from importlib import import_module
from io import BytesIO
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageFile

from shrinkpack.imaging.decoders.quiet import strict_and_quiet
from shrinkpack.imaging.errors import ImageError, ends_early, unsupported
from shrinkpack.imaging.raster import Opened, Raster, describe_pillow, from_pillow, make_header, read_orientation

_PLUGINS = {
    "AVIF": ("AvifImagePlugin", "AvifImageFile"),
    "BMP": ("BmpImagePlugin", "BmpImageFile"),
    "GIF": ("GifImagePlugin", "GifImageFile"),
    "JPEG2000": ("Jpeg2KImagePlugin", "Jpeg2KImageFile"),
    "TIFF": ("TiffImagePlugin", "TiffImageFile"),
    "WEBP": ("WebPImagePlugin", "WebPImageFile"),
}


def open_image(file: BinaryIO, format: str) -> Opened:
    try:
        image = open_with_pillow(file, format)
    except (OSError, SyntaxError, RuntimeError) as error:
        # libwebp and libavif give one reason for every failure, so look for the commonest cause here.
        if (size := file.seek(0, 2)) < _stated_length(file, format, size):
            raise ends_early(size) from error
        raise
    with strict_and_quiet():
        frames = getattr(image, "n_frames", 1)
    orientation = read_orientation(image.info.get("exif") or b"")
    mode, bits = describe_pillow(image)
    header = make_header(format, image.height, image.width, mode, bits, frames=frames, orientation=orientation)
    if format == "BMP" and image.mode in ("1", "L"):
        return Opened(header, lambda _: _load_gray_bmp(file, image.mode))
    return Opened(header, lambda _: load(image, orientation))


def _load_gray_bmp(file: BinaryIO, mode: str) -> Raster:
    """Pillow guesses the depth from a gray palette, and may be wrong. Given a tinted one, it reads indices."""
    file.seek(0)
    data = bytearray(file.read())
    data[14 + int.from_bytes(data[14:18], "little")] = 1  # the blue of the first colour, which was black
    indices = np.asarray(load(open_with_pillow(BytesIO(data), "BMP")).pixels)
    return Raster(Image.fromarray(indices != 0 if mode == "1" else indices))


def open_with_pillow(file: BinaryIO, format: str) -> Image.Image:
    """Open a file with the one plugin for its format: `Image.open` would import them all, and hide why it failed."""
    plugin = _plugin(format)
    file.seek(0)
    try:
        with strict_and_quiet():
            return plugin(file)
    except OSError as error:
        if str(error).startswith("Unsupported"):
            raise unsupported(f"this kind of {format} ({error})") from error
        raise


def load(image: Image.Image, orientation: int = 1) -> Raster:
    with strict_and_quiet():
        image.load()
    return from_pillow(image, orientation)


def _stated_length(file: BinaryIO, format: str, size: int) -> int:
    """Return how long a WebP or AVIF container says that it is."""
    if format == "WEBP":
        file.seek(4)
        return int.from_bytes(file.read(4), "little") + 8
    end = 0
    while format == "AVIF" and file.seek(end) < size and (box := int.from_bytes(file.read(4))) >= 8:
        end += box
    return end


@cache
def _plugin(format: str) -> type[ImageFile.ImageFile]:
    module_name, class_name = _PLUGINS[format]
    module = import_module(f"PIL.{module_name}")
    if not getattr(module, "SUPPORTED", True):
        raise ImageError(f"this build of Pillow cannot read {format}. Install Pillow from its wheel", "unsupported")
    return getattr(module, class_name)
