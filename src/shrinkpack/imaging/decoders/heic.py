"""HEIC is read through pillow-heif. Pillow's own list of formats is left alone."""

from typing import BinaryIO

import numpy as np

from shrinkpack.imaging.decoders.quiet import strict_and_quiet
from shrinkpack.imaging.errors import import_codec
from shrinkpack.imaging.raster import MODE_OF_BANDS, Opened, Raster, make_header
from shrinkpack.imaging.spec import PixelSpec


def open_image(file: BinaryIO, format: str) -> Opened:
    pillow_heif = import_codec("pillow_heif", "heic", "HEIC")
    with strict_and_quiet():
        heif = pillow_heif.open_heif(file, convert_hdr_to_8bit=False, hdr_to_16bit=False)
    # libheif applies the container's rotation itself, and the EXIF orientation only repeats it.
    width, height = heif.size
    mode = MODE_OF_BANDS[len(heif.mode.split(";")[0])]
    bits = heif.info["bit_depth"]

    def read(_: PixelSpec) -> Raster:
        with strict_and_quiet():
            values = np.asarray(heif)
        # Rows may be padded, and then the array is wider than the image.
        return Raster(np.atleast_3d(values)[:, : heif.size[0]], mode, 2**bits - 1)

    return Opened(make_header(format, height, width, mode, bits, frames=len(heif)), read)
