"""Pillow reads JPEG 2000 in unsigned gray and 8-bit colour. It would change other values, so those need the extra."""

import struct
from typing import BinaryIO

import numpy as np

from shrinkpack.imaging.decoders.pillow import load, open_with_pillow
from shrinkpack.imaging.decoders.quiet import strict_and_quiet
from shrinkpack.imaging.errors import ends_early, import_codec
from shrinkpack.imaging.raster import MODE_OF_BANDS, Opened, Raster, describe_pillow, make_header
from shrinkpack.imaging.spec import PixelSpec

_CODESTREAM = b"\xff\x4f\xff\x51"
_SIZE_SEGMENT = struct.Struct(">8xIIII16xHB")  # far corner, near corner, components, the depth of the first


def open_image(file: BinaryIO, format: str) -> Opened:
    right, bottom, left, top, bands, depth = _SIZE_SEGMENT.unpack(_codestream_start(file))
    height = bottom - top
    width = right - left
    bits = (depth & 0x7F) + 1
    signed = depth > 0x7F
    maximum = None if signed else 2**bits - 1

    if signed or bits > (16 if bands == 1 else 8) or bands > 4:
        what = f"this JPEG 2000 ({bands} x {bits}-bit {'signed' if signed else 'unsigned'})"
        codecs = import_codec("imagecodecs", "tiff", what)
        mode = MODE_OF_BANDS.get(bands, "gray")

        def read_deep(_: PixelSpec) -> Raster:
            file.seek(0)
            with strict_and_quiet():
                values = codecs.jpeg2k_decode(file.read(), planar=False)
            return Raster(values.reshape(height, width, bands), mode, maximum)

        return Opened(make_header(format, height, width, mode, bits, bands=bands), read_deep)

    image = open_with_pillow(file, format)
    mode = describe_pillow(image)[0]

    def read(_: PixelSpec) -> Raster:
        raster = load(image)
        if mode != "gray" or bits in (8, 16):
            return raster
        values = np.asarray(image)[:, :, None]
        return Raster(values >> 8 * values.itemsize - bits, mode, maximum)  # Pillow has shifted them to the top

    return Opened(make_header(format, height, width, mode, bits), read)


def _codestream_start(file: BinaryIO) -> bytes:
    """Return the first bytes of the codestream, which is the whole file or one of its boxes."""
    position = 0
    size = file.seek(0, 2)
    while position + _SIZE_SEGMENT.size <= size:
        file.seek(position)
        start = file.read(_SIZE_SEGMENT.size)
        if start.startswith(_CODESTREAM):
            return start
        length, name, long_length = struct.unpack_from(">I4sQ", start)
        header, length = (16, long_length) if length == 1 else (8, length)
        if position + length > size:
            break
        position += header if name == b"jp2c" else max(length, header)
    raise ends_early(size)
