"""Pixels are encoded here as JPEG or PNG files."""

import struct
import zlib
from io import BytesIO
from typing import Literal

import numpy as np
from PIL import Image

from shrinkpack.errors import UsageError, WithRemedy
from shrinkpack.imaging.decoders.jpeg_markers import without_metadata
from shrinkpack.imaging.errors import ImageError
from shrinkpack.imaging.raster import Array, array_to_image
from shrinkpack.imaging.spec import Encoding, Header, PixelSpec
from shrinkpack.imaging.values import has_colour

_MAX_JPEG_SIDE = 65_500


def encode(pixels: Array, format: Literal["png", "jpeg"], quality: int = 95, subsampling: int = 0) -> bytes:
    """Encode C x H x W pixels of one or three channels. PNG is lossless, for uint8 and uint16.

    By default a JPEG keeps all its colour resolution, which small images cannot spare.
    """
    channels = pixels.shape[0]
    if channels not in (1, 3):
        raise UsageError(f"An image file holds 1 or 3 channels, not {channels}. Pass --channels 1 or 3, or use pack.")
    if format == "png" and pixels.dtype == np.uint16:
        return _wide_png(pixels)
    if pixels.dtype != np.uint8:
        raise UsageError(f"{format.upper()} cannot hold {pixels.dtype} pixels. Pass --dtype uint8, or use pack.")
    planes = [array_to_image(plane[..., None], "L") for plane in pixels]
    image = planes[0] if channels == 1 else Image.merge("RGB", planes)
    file = BytesIO()
    image.save(file, format, **({"quality": quality, "subsampling": subsampling} if format == "jpeg" else {}))
    return file.getvalue()


def encode_row(pixels: Array, encoding: Encoding, source: object, header: Header | None, spec: PixelSpec) -> bytes:
    """Return an image as a pack stores it. A `source` JPEG that needs no change is not encoded again."""
    if header and header.gray and not (has_colour(spec.background) or spec.channels == "keep"):
        pixels = pixels[:1]  # which decoding repeats
    if header and isinstance(source, bytes) and encoding.format == "jpeg" and not spec.range:
        is_plain = (header.format, header.bits, header.orientation, header.frames) == ("JPEG", 8, 1, 1)
        if is_plain and pixels.shape == (header.bands, header.height, header.width) and header.mode != "CMYK":
            return without_metadata(source)
    if pixels.dtype not in (np.uint8, np.uint16) or len(pixels) not in (1, 3):
        raise ImageError(
            WithRemedy(f"{len(pixels)} channels of {pixels.dtype} cannot be encoded. Pass --dtype and --channels"),
            "unsupported",
        )
    if encoding.format == "jpeg" and (pixels.dtype != np.uint8 or max(pixels.shape) > _MAX_JPEG_SIDE):
        raise ImageError(
            WithRemedy(f"JPEG holds 8 bits and {_MAX_JPEG_SIDE:,} pixels a side. Pass --encode png"), "unsupported"
        )
    return encode(pixels, encoding.format, encoding.quality, subsampling=2)  # 4:2:0


def encode_mask(ids: Array) -> bytes:
    if ids.min() < 0 or ids.max() > 65535:
        raise ImageError(
            WithRemedy("an encoded mask holds ids from 0 to 65535. Renumber them, or pass --encode none"), "range"
        )
    return encode(ids[None] if ids.dtype == np.uint8 else ids[None].astype(np.uint16), "png")


def _wide_png(pixels: Array) -> bytes:
    """Return a 16-bit PNG, which Pillow cannot write in colour."""
    channels, height, width = pixels.shape
    rows = pixels.transpose(1, 2, 0).astype(">u2", order="C").reshape(height, -1).view(np.uint8)
    filtered = np.insert(np.diff(rows, axis=0, prepend=np.uint8(0)), 0, 2, axis=1)  # filter 2: minus the row above
    chunks = (
        b"IHDR" + struct.pack(">IIBBxxx", width, height, 16, 0 if channels == 1 else 2),
        b"IDAT" + zlib.compress(filtered.tobytes()),
        b"IEND",
    )
    framed = ((len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)
