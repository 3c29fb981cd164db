"""From pixels to the bytes of a file."""

import struct
import zlib
from io import BytesIO
from typing import Literal

import numpy as np

from shrinkpack.errors import UsageError
from shrinkpack.imaging.raster import Array, array_to_image


def encode(pixels: Array, format: Literal["png", "jpeg"], quality: int = 95) -> bytes:
    """Encode C x H x W pixels of one or three channels. PNG is lossless, for uint8 and uint16."""
    channels = pixels.shape[0]
    if channels not in (1, 3):
        raise UsageError(f"An image file holds 1 or 3 channels, not {channels}. Pass --channels 1 or 3, or use pack.")
    if format == "png" and pixels.dtype == np.uint16:
        return _wide_png(pixels)
    if pixels.dtype != np.uint8:
        raise UsageError(f"{format.upper()} cannot hold {pixels.dtype} pixels. Pass --dtype uint8, or use pack.")
    image = array_to_image(pixels.transpose(1, 2, 0), "L" if channels == 1 else "RGB")
    file = BytesIO()
    # Small images cannot spare half of their colour resolution.
    image.save(file, format, **({"quality": quality, "subsampling": 0} if format == "jpeg" else {}))
    return file.getvalue()


def _wide_png(pixels: Array) -> bytes:
    """Pillow cannot write 16-bit colour."""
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
